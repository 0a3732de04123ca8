"""Puts the parts together on a socket, and takes them down in order."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sidecar.errors import SidecarError
from sidecar.server.http.clients import ClientConnection, close_stalled
from sidecar.server.proxy import Proxy
from sidecar.server.report.log import log_fault
from sidecar.server.report.monitor import Monitor
from sidecar.server.report.preview import Preview
from sidecar.server.settings import Address, Settings, bracketed
from sidecar.server.watch.engine import EngineWatch
from sidecar.server.watch.rules import WatchedRules

log = logging.getLogger(__name__)

BACKLOG = 4096
MAX_HEADER = 64 * 1024
LAST_WORDS_SECONDS = 1.0

# A client's broken HTTP gets a 400 from aiohttp, and is no error of the sidecar's.
_http_log = logging.getLogger(f"{__name__}.http")
_http_log.addFilter(lambda entry: not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError)))


class Sidecar:
    """One server on the running event loop."""

    def __init__(self, settings: Settings, watched: WatchedRules, listener: socket.socket, shared: Path | None = None):
        address = Address.parse(settings.upstream)
        self.url = url_of(listener)
        self.rules = rules = watched.live
        self.preview_rules = watched.preview
        self._preview = Preview(rules, watched.preview, shared) if watched.preview else None
        self.watch = EngineWatch(address.url, settings.engine, settings.api_key, lambda: rules.current)
        self._listener = listener
        self._monitor = Monitor(address, rules, self.watch, shared, self._preview)
        self._proxy = Proxy(settings, address, rules, self.watch, self._monitor, shared)
        # Cancelling its handler is how a client's leaving reaches the engine.
        self._http = web.Server(self._proxy.handle, handler_cancellation=True)
        self._clients: set[ClientConnection] = set()
        self._engine_changed = asyncio.Event()
        self.watch.on_change.append(self._engine_changed.set)
        self.watch.is_busy = lambda: self._monitor.in_flight > 0

    async def __aenter__(self) -> "Sidecar":
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(self._new_client, sock=self._listener, backlog=BACKLOG)
        jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "watching the engine": self.watch.run,
            "watching the rules": self.rules.watch,
            "closing stalled connections": lambda: close_stalled(self._clients),
            "keeping the metrics' files": self._monitor.keep_files,
            "sweeping the store": self._proxy.responses.keep_sweeping,
            "asking which pages the engine allows": self._follow_cors,
        }
        if self.preview_rules and self._preview:
            jobs["watching the preview rules"] = self.preview_rules.watch
            jobs["sharing the preview's counts"] = self._preview.keep_sharing
        self._tasks = [asyncio.create_task(_keep_running(job, what)) for what, job in jobs.items()]
        return self

    def _new_client(self) -> ClientConnection:
        return ClientConnection(
            self._http,
            self._clients,
            auto_decompress=False,
            access_log=None,
            logger=_http_log,
            max_line_size=MAX_HEADER,
            max_field_size=MAX_HEADER,
        )

    async def _follow_cors(self) -> None:
        while True:
            await self._engine_changed.wait()
            self._engine_changed.clear()
            if self.watch.ready:
                await self._proxy.cors.learn_default()

    async def drain(self, seconds: float) -> None:
        """Turn readiness off and new requests away, and wait this long at most for those in flight."""
        self._monitor.draining = True
        if self._monitor.in_flight:
            log.info("stopping: waiting up to %g s for %d requests", seconds, self._monitor.in_flight)
        await self._until_quiet(seconds)

    async def __aexit__(self, *error: object) -> None:
        self._monitor.draining = True
        self._server.close()
        for task in self._tasks:
            task.cancel()
        self._proxy.pool.close("the sidecar is shutting down")
        await self._until_quiet(LAST_WORDS_SECONDS)  # for each broken stream's held text and error event
        for client in list(self._clients):
            client.wire.abort()
        await self._http.shutdown(LAST_WORDS_SECONDS)
        await self._proxy.responses.close()
        if self._proxy.captures:
            await asyncio.to_thread(self._proxy.captures.close)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _until_quiet(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while loop.time() < deadline:
            await asyncio.sleep(0.01)
            if self._monitor.in_flight:
                continue
            if not any(client.wire.get_write_buffer_size() for client in self._clients):
                return


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Sidecar]:
    """Serve on the running loop, without touching signals or the log's set-up."""
    rules = WatchedRules.load(settings.rules, settings.preview_rules)
    with listen(settings) as listener:
        async with Sidecar(settings, rules, listener) as sidecar:
            yield sidecar


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    everywhere = settings.host == "::" and socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            (settings.host, settings.port), family=family, backlog=BACKLOG, dualstack_ipv6=everywhere
        )
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise SidecarError(f"cannot listen on {bracketed(settings.host)}:{settings.port}: {cause}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{bracketed(host)}:{port}"


async def _keep_running(job: Callable[[], Awaitable[None]], what: str) -> None:
    """A watcher that died in silence would leave stale rules or facts in force for good."""
    while True:
        try:
            return await job()
        except Exception as fault:
            log_fault(log, f"{what} failed, and starts again", fault)
            await asyncio.sleep(1)
