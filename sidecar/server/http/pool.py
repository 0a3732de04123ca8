"""The connections to the engine: reused while they are fresh, and as many as there are requests."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable

from sidecar.errors import EngineError
from sidecar.server.http.connection import Connection, Reply
from sidecar.server.settings import Address, Settings

# Both engines close an idle connection at 5 s. Ours go after one to two sweeps, so that the two never race.
SWEEP_SECONDS = 1.0
CONNECT_SECONDS = 10.0
# A peer that closes idle connections sooner than we do would race our requests, so it gets new ones for this long.
NO_REUSE_SECONDS = 10.0
SAFE_TO_REPEAT = (b"GET ", b"HEAD ", b"OPTIONS ")


class Pool:
    """Every idle connection is also in `_open`, and carries no request. After `close`, none is made."""

    def __init__(self, address: Address, suspect: Callable[[], None], max_reply: int = Settings.max_reply) -> None:
        """`suspect` is called when the engine cannot be reached or drops a request."""
        self.suspect = suspect
        self._address = address
        self._loop = asyncio.get_running_loop()
        self._tls = ssl.create_default_context() if address.tls else None
        self._open: set[Connection] = set()
        self._idle: dict[Connection, float] = {}  # since when; the newest is last
        self._sweeper: asyncio.TimerHandle | None = None
        self._max_reply = max_reply
        self._reuse_from = 0.0
        self.closed: str | None = None

    async def send(self, head: bytes, body: bytes) -> Reply:
        """Send a request and wait for its reply's head. `head` lacks only the length and the blank line."""
        is_safe_to_repeat = not body and head.startswith(SAFE_TO_REPEAT)
        if is_safe_to_repeat:
            head += b"\r\n"
        else:
            head += b"content-length: %d\r\n\r\n" % len(body)
        reused = self._take_idle()
        reply = await _head_of((reused or await self._connect()).send(head, body))
        if reused and reply.unanswered:
            self._reuse_from = self._loop.time() + NO_REUSE_SECONDS
            # A generation is sent again only when the engine cannot have read it, so that it never runs twice.
            if reply.unread or is_safe_to_repeat:
                reply = await _head_of((await self._connect()).send(head, body))
        if not reply.status:
            self.suspect()
            raise EngineError(reply.error)
        return reply

    def close(self, reason: str) -> None:
        """Break off every reply, and refuse new requests, for this reason."""
        self.closed = reason
        if self._sweeper is not None:
            self._sweeper.cancel()
        for connection in list(self._open):
            connection.fail(reason)

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection, since = self._idle.popitem()
            if self._loop.time() - since < SWEEP_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def _connect(self) -> Connection:
        if self.closed:
            raise EngineError(self.closed)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                _, connection = await self._loop.create_connection(
                    self._new_connection, self._address.host, self._address.port, ssl=self._tls
                )
        except OSError as error:
            self.suspect()
            raise EngineError(f"cannot connect to the engine: {_cause(error)}") from None
        if connection.transport.is_closing():
            self.suspect()
            raise EngineError("the engine closed the connection without a reply")
        self._open.add(connection)
        return connection

    def _new_connection(self) -> Connection:
        return Connection(self._keep, self._forget, self._max_reply)

    def _keep(self, connection: Connection) -> None:
        if self._loop.time() < self._reuse_from:
            connection.transport.abort()
            return
        self._idle[connection] = self._loop.time()
        if self._sweeper is None:
            self._sweeper = self._loop.call_later(SWEEP_SECONDS, self._sweep)

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        peer_closed_it_idle = self._idle.pop(connection, None) is not None
        if peer_closed_it_idle:
            self._reuse_from = self._loop.time() + NO_REUSE_SECONDS

    def _sweep(self) -> None:
        oldest = self._loop.time() - SWEEP_SECONDS
        for connection in [connection for connection, since in self._idle.items() if since <= oldest]:
            del self._idle[connection]
            connection.transport.abort()
        self._sweeper = None
        if self._idle:
            self._sweeper = self._loop.call_later(SWEEP_SECONDS, self._sweep)


async def _head_of(reply: Reply) -> Reply:
    try:
        await reply.changed()
    except asyncio.CancelledError:
        reply.close()
        raise
    return reply


def _cause(error: OSError) -> str:
    """Why a connection failed, without the engine's address, since clients read it."""
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, socket.gaierror):
        return "its host name does not resolve"
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if error.errno:
        return os.strerror(error.errno).lower()
    return "connection refused"
