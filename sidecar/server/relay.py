"""Writes a reply to the client as it arrives: one write for each read, and no faster than the client reads."""

import asyncio
from time import perf_counter

from aiohttp import HttpVersion11, web

from sidecar.response import Rewriter
from sidecar.server.connection import Reply
from sidecar.server.record import Record

MAX_UNSENT = 256 * 1024
COMMENT_SECONDS = 2.0
COMMENT = b": keep-alive\n\n"


class Relay:
    """The body of one streamed response. aiohttp sends its head and its end; the rest goes straight to the socket."""

    def __init__(self, request: web.BaseRequest, response: web.StreamResponse, record: Record) -> None:
        if request.transport is None:
            raise ConnectionResetError
        self._request = request
        self._response = response
        self._record = record
        self._transport = request.transport
        self._chunked = response.content_length is None and request.version >= HttpVersion11
        self._comment_timer: asyncio.TimerHandle | None = None
        self._last = b""
        self._fault: Exception | None = None

    async def start(self) -> None:
        if self._response.content_length is None and not self._chunked:
            self._response.force_close()  # in HTTP/1.0 only the close can end a body of unknown length
        await self._response.prepare(self._request)

    async def pump(self, reply: Reply, rewriter: Rewriter | None = None) -> None:
        """Send `reply` on until it ends, well or badly, or the rewriter stops it. A rewriter's bug is raised here."""
        self._reply, self._rewriter = reply, rewriter
        try:
            reply.divert(self._on_read if self._record.first_token else self._on_first_read)
            while not reply.ended:
                if self._transport.get_write_buffer_size() > MAX_UNSENT:
                    await self._request.writer.drain()
                reply.resume()
                if not reply.ended:
                    await reply.changed()
        finally:
            reply.close()
        if self._fault is not None:
            raise self._fault

    def _on_first_read(self, data: bytes) -> None:
        self._record.first_token = perf_counter()
        self._reply.divert(self._on_read)
        self._on_read(data)

    def _on_read(self, data: bytes) -> None:
        """Runs for every token, when each call that it makes is felt."""
        rewriter = self._rewriter
        if rewriter is not None:
            began = perf_counter()
            try:
                data = rewriter.feed(data)
            except Exception as fault:
                self._fault = fault
                self._reply.close()
                return
            self._record.overhead += perf_counter() - began
            if rewriter.stopped:
                self._reply.close()
        if not data:
            self.keep_alive()
            return
        self.write(data)
        if self._transport.get_write_buffer_size() > MAX_UNSENT:
            self._reply.pause()

    def write(self, data: bytes) -> None:
        if self._comment_timer is not None:
            self.stop_comments()
        if data and not self._transport.is_closing():
            self._last = data
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def keep_alive(self) -> None:
        """Send SSE comments until the next write, so that nothing in front takes a held call for a dead stream."""
        if self._comment_timer is None:
            self._comment_timer = asyncio.get_running_loop().call_later(COMMENT_SECONDS, self._comment)

    def stop_comments(self) -> None:
        if self._comment_timer is not None:
            self._comment_timer.cancel()
            self._comment_timer = None

    def _comment(self) -> None:
        self._comment_timer = None
        if not self._transport.get_write_buffer_size():
            self.write(COMMENT)
        self.keep_alive()

    @property
    def said_done(self) -> bool:
        """Clients hang up on reading `[DONE]`, which can be before the engine's body ends."""
        return self._last[-32:].rstrip().endswith(b"[DONE]")

    def break_off(self) -> None:
        """Close without ending the body, so that the client cannot take it for whole."""
        self._transport.close()
