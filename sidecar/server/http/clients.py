"""The clients' connections, and the one time limit on every wait for a client."""

import asyncio
import time
from typing import Any, cast

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from sidecar.server.http.connection import unacknowledged_bytes

STALL_SECONDS = 50.0
SWEEP_SECONDS = 2.0
LEAST_UPLOAD_PROGRESS = 32 * 1024  # bytes in STALL_SECONDS, so that a trickle counts as a stall


class UploadStalledError(HttpProcessingError):
    """A request's body has stopped arriving."""


class ClientConnection(web.RequestHandler):
    """aiohttp's protocol, and what it is waiting for.

    At any time it waits for one of: the client to read, the rest of a body, the engine, or the next request's head.
    `_waiting_since` is when that wait began or last made progress. Only the wait for the engine has no limit.
    """

    def __init__(self, server: web.Server, connections: set["ClientConnection"], **options: Any) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **options)
        self._connections = connections
        self._waiting_since = time.monotonic()
        self._is_answering = False
        self._upload: StreamReader | None = None
        self._uploaded = 0
        self._unread = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # aiohttp forgets its transport on closing it, though a close waits for the client to read.
        self.wire = cast(asyncio.Transport, transport)
        self._connections.add(self)
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._connections.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._upload is not None:
            self._fail_broken_upload(self._upload)

    def begin_request(self, upload: StreamReader) -> None:
        self._is_answering = True
        if not upload.is_eof():
            self._upload, self._uploaded, self._waiting_since = upload, 0, time.monotonic()
            self._fail_broken_upload(upload)

    def end_request(self) -> None:
        self._is_answering, self._upload, self._waiting_since = False, None, time.monotonic()

    def close_if_stalled(self, now: float) -> None:
        if self._made_progress():
            self._waiting_since = now
        elif now - self._waiting_since < STALL_SECONDS:
            return
        elif self._upload is not None and not self._upload.is_eof():
            self._upload.set_exception(UploadStalledError())
            self._upload = None
        else:
            self.wire.abort()

    def _made_progress(self) -> bool:
        unread_before, self._unread = self._unread, self.wire.get_write_buffer_size()
        if self._unread:
            # The kernel takes more only when much of its own buffer is free, so a slow reader shows there first.
            self._unread += unacknowledged_bytes(self.wire)
        if self._unread or unread_before:
            return self._unread != unread_before
        if self._upload is None or self._upload.is_eof():
            return self._is_answering
        if self._upload.total_bytes - self._uploaded < LEAST_UPLOAD_PROGRESS:
            return False
        self._uploaded = self._upload.total_bytes
        return True

    def _fail_broken_upload(self, upload: StreamReader) -> None:
        """aiohttp 3.14 queues a bad chunk's error as the next request, and leaves the body's reader waiting."""
        if self._messages and not upload.is_eof():
            upload.set_exception(HttpProcessingError())


async def close_stalled(connections: set[ClientConnection]) -> None:
    """One sweep for all connections, which costs a request no timer."""
    while True:
        await asyncio.sleep(SWEEP_SECONDS)
        now = time.monotonic()
        for connection in list(connections):
            connection.close_if_stalled(now)
