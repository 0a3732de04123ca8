"""A client that costs little enough to load several proxies from the same two cores."""

import asyncio
import contextlib
from dataclasses import dataclass, field

import httptools

CHAT = "/v1/chat/completions"
HEAD = b"POST %b HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"


@dataclass
class Answer:
    status: int = 0
    pieces: list[bytes] = field(default_factory=list)
    complete: bool = False

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces)


class Caller:
    """One client, which keeps its connection for as long as it lasts."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._line: _Line | None = None

    async def connect(self) -> None:
        if self._line is None or self._line.transport.is_closing():
            _, self._line = await asyncio.get_running_loop().create_connection(_Line, "127.0.0.1", self._port)

    async def ask(self, body: bytes, patience: float = 120, path: str = CHAT) -> Answer:
        """What arrived before the reply ended, the connection broke, or patience ran out and the caller hung up."""
        answer = Answer()
        with contextlib.suppress(OSError):
            async with asyncio.timeout(patience):
                await self.connect()
                await self._line.send(body, answer, path)
        if not answer.complete:
            self.close()
        return answer

    def close(self) -> None:
        if self._line is not None:
            self._line.transport.abort()
            self._line = None


class _Line(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self._parser = httptools.HttpResponseParser(self)
        self._ended = None

    def send(self, body, answer, path):
        self._answer, self._ended = answer, asyncio.get_running_loop().create_future()
        self.transport.writelines((HEAD % (path.encode(), len(body)), body))
        return self._ended

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_headers_complete(self):
        self._answer.status = self._parser.get_status_code()

    def on_body(self, body):
        self._answer.pieces.append(body)

    def on_message_complete(self):
        self._answer.complete = True
        if not self._parser.should_keep_alive():
            self.transport.close()
        self._end()

    def connection_lost(self, exc):
        self._end()

    def _end(self):
        if self._ended is not None and not self._ended.done():
            self._ended.set_result(None)
