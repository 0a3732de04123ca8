"""One HTTP/1.1 connection to the engine, and the reply that is arriving on it.

A reply's bytes go to a plain function from inside `data_received`. No task wakes for them, which is most of what an
ordinary HTTP client costs a token.
"""

import asyncio
import fcntl
import sys
import termios
from collections.abc import Callable
from typing import cast

import httptools

from sidecar.errors import EngineError
from sidecar.reply.sse import EVENT_END
from sidecar.server.http.shortcut import Shortcut
from sidecar.server.settings import MB

Header = tuple[bytes, bytes]


class Reply:
    """The engine's answer to one request. Whoever asked for it closes it.

    `status` is 0 until the head has come. The body is held, up to a limit, until `read` takes it or `divert` gives it a
    sink. Once `ended` is set nothing more arrives, and `error` says whether the body is whole.
    """

    def __init__(self, connection: "Connection", max_held: int) -> None:
        self.status = 0
        self.headers: list[Header] = []
        """Names are in lower case."""
        self.fields: dict[bytes, bytes] = {}
        """The same, by name."""
        self.is_event_stream = False
        self.ended = False
        self.error: str | None = None
        self.unanswered = False
        """It failed before the engine's first byte."""
        self.unread = False
        """It failed, and the engine cannot have read the whole request."""
        self._connection = connection
        self._body: list[bytes] = []
        self._held = 0
        self._max_held = max_held
        self._waiter: asyncio.Future[None] | None = None
        self.sink: Callable[[bytes], None] = self._hold
        self.shortcut: Shortcut | None = None
        """The sink leaves one here each time that the next reads may go to it instead."""

    def take_head(self, status: int, headers: list[Header]) -> None:
        self.status, self.headers, self.fields = status, headers, dict(headers)
        self.is_event_stream = self.fields.get(b"content-type", b"").lower().startswith(b"text/event-stream")
        self.wake()

    @property
    def is_compressed(self) -> bool:
        return self.fields.get(b"content-encoding", b"").lower() not in (b"", b"identity")

    @property
    def ends_at_close(self) -> bool:
        return b"content-length" not in self.fields and b"transfer-encoding" not in self.fields

    def changed(self) -> asyncio.Future[None]:
        """Done when the head arrives, the reply ends or it is paused."""
        self._waiter = asyncio.Future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def end(self) -> None:
        self.ended = True
        self.sink = self._body.append  # a relay's sink points back here, and a cycle would wait for the collector
        self.shortcut = None
        self.wake()

    async def peek(self) -> bytes:
        """The body, as far as it came, left in place for `read`."""
        while not self.ended:
            await self.changed()
        return b"".join(self._body)

    async def read(self) -> bytes:
        while not self.ended:
            await self.changed()
        if self.error:
            raise EngineError(self.error)
        return self._take()

    def divert(self, sink: Callable[[bytes], None]) -> None:
        """Give `sink` the body so far, and then each read as it happens."""
        if not self.ended:
            self.sink = sink
        if self._body:
            sink(self._take())

    def _hold(self, data: bytes) -> None:
        self._held += len(data)
        if self._held <= self._max_held:
            self._body.append(data)
            return
        self._body.clear()
        limit = f"{self._max_held / MB:g} MB (--max-reply-mb)"
        self._connection.fail(f"the engine's reply is over the sidecar's limit of {limit}; ask for a stream")

    def _take(self) -> bytes:
        body = b"".join(self._body)
        self._body.clear()
        return body

    def pause(self) -> None:
        if not self.ended:
            self._connection.transport.pause_reading()
            self.wake()

    def resume(self) -> None:
        if not self.ended:
            self._connection.transport.resume_reading()

    def close(self) -> None:
        """Stop a reply that has not ended. Closing its connection is what makes the engine stop generating."""
        if not self.ended:
            self._connection.fail("the request was abandoned")


class Connection(asyncio.Protocol):
    """Carries one request at a time. The `on_*` methods are httptools' callbacks.

    `_reply` is set from `send` until that reply ends; bytes that arrive outside that span close the connection.
    `_begun` and `_complete` say whether its first and its last byte have been parsed.
    """

    transport: asyncio.Transport

    def __init__(
        self, idle: Callable[["Connection"], None], lost: Callable[["Connection"], None], max_reply: int
    ) -> None:
        self._max_reply = max_reply
        self._idle = idle
        self._lost = lost
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # runs no Python for each HTTP chunk
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._reply: Reply | None = None
        self._headers: list[Header] = []
        self._bodiless = self._begun = self._complete = self._reusable = False

    def send(self, head: bytes, body: bytes) -> Reply:
        self._reply = Reply(self, self._max_reply)
        self._bodiless = head.startswith(b"HEAD ")
        self._begun = self._complete = False
        self.transport.writelines((head, body))
        return self._reply

    def fail(self, reason: str, unread: bool = False) -> None:
        """Drop the connection, and with it any reply that has not ended."""
        self._leave_shortcut()
        self.transport.abort()
        reply, self._reply = self._reply, None
        if reply is not None:
            reply.error = reason
            reply.unanswered = not self._begun
            reply.unread = unread and not self._begun
            reply.end()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        reply = self._reply
        if reply is None or self._parser is None:
            self.transport.abort()
            return
        garbled = False
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            garbled = self._begun = True
            self._reusable = False
        if body := b"".join(self._pieces):
            self._pieces.clear()
            reply.sink(body)
        shortcut, reply.shortcut = reply.shortcut, None
        if self._complete:
            self._finish()
        elif garbled:
            self.fail("the engine's reply is not valid HTTP")
        # A line end that follows an event and is no part of the body can only be the end of an HTTP chunk.
        elif shortcut and not reply.ended and body.endswith(EVENT_END) and data.endswith(b"\n\n\r\n"):
            self._enter(shortcut)

    def _enter(self, shortcut: Shortcut) -> None:
        shortcut.refuse = self._take_refused
        vars(self)["data_received"] = shortcut.take
        self.transport.set_protocol(self)  # uvloop looks the method up only then

    def _leave_shortcut(self) -> None:
        if vars(self).pop("data_received", None) and not self.transport.is_closing():
            self.transport.set_protocol(self)

    def _take_refused(self, data: bytes) -> None:
        self._leave_shortcut()
        self.data_received(data)

    def eof_received(self) -> None:
        reply = self._reply
        if reply is not None and reply.status and reply.ends_at_close:
            self._reusable = False
            self._finish()
        else:
            self.fail(self._how_it_broke(), unread=reply is not None and self._request_undelivered())

    def connection_lost(self, exc: Exception | None) -> None:
        # A reset proves nothing: it looks the same whether or not the peer had read the request.
        self.fail(self._how_it_broke())
        self._parser = None  # it points back here, and a cycle would wait for the collector
        self._lost(self)

    def on_message_begin(self) -> None:
        self._begun = True
        self._headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        assert self._parser is not None and self._reply is not None
        if self._complete:
            raise EngineError("a second reply to one request")
        status = self._parser.get_status_code()
        if status < 200:
            return
        self._reply.take_head(status, self._headers)
        self._headers = []
        # httptools cannot be told that a reply to HEAD has no body, so its connection is not used again.
        self._complete = self._bodiless
        # After the 500 of an exception, uvicorn closes the connection without saying that it will.
        self._reusable = self._parser.should_keep_alive() and not self._bodiless and status != 500

    def on_message_complete(self) -> None:
        self._complete = self._reply is not None and self._reply.status != 0

    def _finish(self) -> None:
        reply, self._reply = self._reply, None
        if reply is None:
            return
        reply.end()
        if self._reusable and not self.transport.get_write_buffer_size():
            self.transport.resume_reading()
            self._idle(self)
        else:
            self.transport.abort()

    def _how_it_broke(self) -> str:
        if self._begun:
            return "the engine closed the connection in the middle of its reply"
        return "the engine closed the connection without a reply"

    def _request_undelivered(self) -> bool:
        """Whether the engine's close crossed our request: a close acknowledges every byte that arrived before it."""
        if self.transport.get_extra_info("ssl_object") is not None:
            return False  # the unacknowledged bytes may be TLS's own farewell
        return self.transport.get_write_buffer_size() > 0 or unacknowledged_bytes(self.transport) > 0


def unacknowledged_bytes(transport: asyncio.Transport) -> int:
    """What the kernel has taken to send and the peer has not confirmed; 0 where the system does not say."""
    sock = transport.get_extra_info("socket")
    try:
        return int.from_bytes(fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except (OSError, ValueError, AttributeError):
        return 0
