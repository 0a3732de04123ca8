"""Keeps the facts about the engine current: it may start late, want a key, or come back with other flags."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from sidecar.engines import KINDS, Engine
from sidecar.engines.client import Client, bearer, new_session
from sidecar.engines.probe import probe
from sidecar.errors import EngineError, EngineLockedError
from sidecar.request import describe_format
from sidecar.rules import RuleSet

log = logging.getLogger("sidecar.engine")

_POLL = 1.0  # seconds between looks at an engine that answers; far less than any restart takes
_RETRY = 0.25
_SETTLE = 30.0  # the longest that a request waits for a probe


class EngineWatch:
    """`engine` is always usable: until a probe succeeds it holds the cautious assumptions."""

    def __init__(self, upstream: str, kind: str, api_key: str | None, rules: Callable[[], RuleSet]) -> None:
        self.engine: Engine = KINDS.get(kind, Engine)()
        self.up = False
        self.settled = False
        """Whether `engine` describes the process that is running now."""
        self.on_change: list[Callable[[], None]] = []
        self._upstream = upstream
        self._kind = kind
        self._authorization = bearer(api_key)
        self._rules = rules
        self._locked = False
        self._identity: object = None
        self._said: str | None = None
        self._wake = asyncio.Event()
        self._busy = asyncio.Lock()
        self._looks: set[asyncio.Task[None]] = set()

    @property
    def ready(self) -> bool:
        """A keyed engine counts as ready, because only a client's request can bring the key."""
        return self.up and (self._identity is not None or self._locked)

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                await self._look(self._authorization)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), _POLL if self.up else _RETRY)
        finally:
            for task in self._looks:
                task.cancel()

    def suspect(self) -> None:
        """Something broke on the way to the engine, so it may be restarting."""
        self.settled = False
        self._wake.set()

    async def settle(self, authorization: str | None) -> None:
        """Probe now, for a request that must not be planned on stale facts. The probe outlives an impatient client."""
        task = asyncio.create_task(self._look_for(authorization))
        self._looks.add(task)
        task.add_done_callback(self._looks.discard)
        await asyncio.wait([task], timeout=_SETTLE)

    async def _look_for(self, authorization: str | None) -> None:
        if not self._locked:
            await self._look(self._authorization, unless_settled=True)
        if self._locked and authorization:
            await self._look(authorization, unless_settled=True)

    async def _look(self, authorization: str | None, *, unless_settled: bool = False) -> None:
        async with self._busy:
            if unless_settled and self.settled:
                return
            before = (self.engine, self.up, self.ready)
            try:
                await self._refresh(authorization)
            except EngineLockedError:
                self.up = self._locked = True
                if not self.settled:
                    self._say(logging.INFO, "the engine wants a key: it will be probed with the first that it accepts")
            except EngineError as error:
                self.up = self.settled = self._locked = False
                self._identity = None
                self._say(logging.WARNING, f"waiting for the engine: {error}")
            if before != (self.engine, self.up, self.ready):
                for callback in self.on_change:
                    callback()

    async def _refresh(self, authorization: str | None) -> None:
        async with new_session() as session:
            client = Client(session, self._upstream, authorization)
            identity = await self._identify(client)
            if not self.settled or identity != self._identity:
                self.settled = False
                self.engine = await probe(client, self._kind)
                self._identity, self.settled = identity, True
                self._say(logging.INFO, f"{self.engine.describe()}; {describe_format(self._rules(), self.engine)}")
        self.up = True

    async def _identify(self, client: Client) -> object:
        """What shows a change cheaply, such as a new adapter or a restart that fell between two looks."""
        await client.list_models()
        return [(card["id"], card.get("root"), card.get("owned_by")) for card in client.cards]

    def _say(self, level: int, line: str) -> None:
        if line != self._said:
            self._said = line
            log.log(level, "%s", line)
