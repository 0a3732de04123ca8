"""Keeps the facts about the engine current: it may start late, want a key, hang, or come back with other flags.

Four things run side by side, so that none waits for another: a look at the model list, a check of the engine's
health, at most one probe, and the learning of the model's format.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import replace
from enum import Enum, auto

from sidecar.engines import Engine, product_of
from sidecar.engines.client import Client, Listing, ProbeClient, bearer, new_session
from sidecar.engines.probe import complete_facts, probe_facts, with_models
from sidecar.errors import EngineError, EngineGoneError, EngineLockedError, EngineTimeoutError
from sidecar.learn import Learned
from sidecar.planner import describe_format
from sidecar.profile import describe_learning, profile_for
from sidecar.rules import RuleSet
from sidecar.server.report.log import log_fault
from sidecar.server.watch.health import EngineHealth
from sidecar.server.watch.learning import FormatLearning

log = logging.getLogger("sidecar.engine")

POLL_SECONDS = 1.0  # far less than any restart takes
RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 30.0
FIRST_PROBE_SECONDS = 30.0
RESTART_PROBE_SECONDS = 10.0
GENERATION_SECONDS = 1.0  # for which requests wait on a probe that generates; an idle engine needs less
UNREADY_SECONDS = 10.0  # for which readiness does
PROGRESS_SECONDS = 10.0
TRIES_BEFORE_PARTIAL_FACTS = 3
_MOST_UNAWAITED_KEYS = 16


class _Facts(Enum):
    ASSUMED = auto()
    """No probe has ended yet."""
    OF_A_DEAD_PROCESS = auto()
    """After the last probe the engine's port was closed, or another engine answered."""
    PROVISIONAL = auto()
    """The probe has all that it can learn without generating."""
    PROBED = auto()


class EngineWatch:
    """What always holds:

    - `engine` is usable. Until a probe has facts it holds cautious assumptions, and after that the last facts.
    - No request waits for a generation of the probe's beyond `GENERATION_SECONDS`.
    - No request waits while the facts are `PROBED`, even if a new probe is running.
    - A probe that met a 5xx is repeated, and never replaces the facts of the same process and models.
    - Only a model with no format waits for learning.
    - Only a key that the engine has accepted is kept, and only until the engine refuses it.
    """

    def __init__(self, upstream: str, kind: str, api_key: str | None, rules: Callable[[], RuleSet]) -> None:
        # No tag goes out before a probe has allowed it: one can make vLLM up to 0.20.2 exit.
        self.engine = Engine(product_of(kind), takes_tags=False)
        self.up = False
        self.health = EngineHealth()
        self.on_change: list[Callable[[], None]] = []
        self.is_busy: Callable[[], bool] = lambda: False
        """Whether requests are in flight."""
        self._upstream = upstream
        self._kind = kind
        self._rules = rules

        self._own_key = self._key = bearer(api_key)
        self._locked = False
        self.may_want_key = api_key is not None
        """False only while the engine has never refused a look that had no key."""
        self._key_trials: dict[str, asyncio.Task[None]] = {}

        self._facts = _Facts.ASSUMED
        self._listing: Listing | None = None
        self._probed_listing: Listing | None = None
        self._answering_since = self._provisional_since = 0.0
        self._first_findings: str | None = None
        """What the last probe found before it generated, by which the next one tells the same engine from another."""
        self._probe: asyncio.Task[None] | None = None
        self._probe_wanted = True
        self._learning = FormatLearning(rules, lambda: self._client(self._key), self._start, self._publish_learned)

        self._looks_begun = self._looks_ended = 0
        self._look_now = asyncio.Event()
        self._check_now = asyncio.Event()
        self._news = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._announced = (self.engine, self.up, self.ready)
        self._said: str | None = None

    @property
    def settled(self) -> bool:
        """Whether a request has no reason to call `settle`."""
        return self._facts is _Facts.PROBED and not self._locked

    @property
    def probing(self) -> bool:
        """A keyed engine does not count as probing, because only a client's request can bring the key."""
        if self._facts is _Facts.PROVISIONAL:
            return time.monotonic() < self._provisional_since + UNREADY_SECONDS
        return not self._has_facts and not self._locked

    @property
    def _has_facts(self) -> bool:
        return self._facts in (_Facts.PROVISIONAL, _Facts.PROBED)

    @property
    def ready(self) -> bool:
        return self.up and self.health.good and not self.probing

    @property
    def learning(self) -> str:
        return describe_learning(profile_for(None, self._rules(), self.engine))

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as loops:
                loops.create_task(self._keep_looking())
                loops.create_task(self._keep_checking())
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def suspect(self) -> None:
        """Something broke on the way to the engine, so it may be restarting."""
        self._probe_wanted = True
        self._look_now.set()

    def disbelieve(self, engine: Engine) -> None:
        """A reply has contradicted these facts. Requests wait for new ones, unless those have come already."""
        if self._has_facts and engine.describe() == self.engine.describe():
            self._lose_process()
            self._look_now.set()
            self._check_now.set()

    async def look_again(self) -> None:
        """Wait for the end of a look that begins after this call."""
        wanted = self._looks_begun + 1
        self._look_now.set()
        while self._looks_ended < wanted:
            await self._news.wait()

    async def settle(self, authorization: str | None) -> None:
        """Lend a request's key to a keyed engine's probe, and wait a bounded time if there are no facts to plan on."""
        if not self._has_facts:
            await self._wait_for_facts(authorization)
        elif self._locked and authorization and len(self._key_trials) < _MOST_UNAWAITED_KEYS:
            self._trial_of(authorization)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._provisional_since + GENERATION_SECONDS - time.monotonic()):
                while self._facts is _Facts.PROVISIONAL:
                    await self._news.wait()

    async def _wait_for_facts(self, authorization: str | None) -> None:
        patience = FIRST_PROBE_SECONDS if self._facts is _Facts.ASSUMED else RESTART_PROBE_SECONDS
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                if not self.up:
                    await self.look_again()
                if self._locked and authorization:
                    await asyncio.wait([self._trial_of(authorization)])
                # All requests share one deadline, so that a probe that hangs does not cost each of them the wait.
                async with asyncio.timeout(self._answering_since + patience - time.monotonic()):
                    while self.up and not self._has_facts and not self._locked:
                        await self._news.wait()

    async def _keep_looking(self) -> None:
        while True:
            self._look_now.clear()
            self._looks_begun += 1
            await self._look()
            self._looks_ended = self._looks_begun
            self._announce()
            await _pause(self._look_now, POLL_SECONDS if self.up else RETRY_SECONDS)

    async def _keep_checking(self) -> None:
        while True:
            self._check_now.clear()
            if self.up:
                async with self._client(self._key) as client:
                    await self.health.check(
                        client, may_generate=self.engine.release.health_may_generate, busy=self.is_busy()
                    )
                self._announce()
            await _pause(self._check_now, POLL_SECONDS)

    async def _look(self) -> None:
        key = self._key
        try:
            async with self._client(key) as client:
                await client.list_models()
        except EngineLockedError:
            if key == self._key:  # or a client has brought a good one meanwhile
                self._found_locked()
        except EngineError as error:
            is_only_slow = isinstance(error, EngineTimeoutError) and self.health.vouches
            if not is_only_slow:
                self._found_down(error)
        else:
            self._found_models(client)

    def _found_locked(self) -> None:
        self.may_want_key = True
        self._key, self._locked = self._own_key, True
        self._found_up()
        if not self._has_facts:
            self._say(logging.INFO, "the engine wants a key: it will be probed with the first that it accepts")

    def _found_up(self) -> None:
        if not self.up:
            self.up = True
            self._check_now.set()

    def _found_down(self, error: EngineError) -> None:
        self.up = self._locked = False
        self._abandon_probe()
        if isinstance(error, EngineGoneError):
            self._lose_process()
        self._say(logging.WARNING, f"waiting for the engine: {error}; start it, or correct --upstream")

    def _abandon_probe(self) -> None:
        self._probe_wanted = True
        if self._probe is not None:
            self._probe.cancel()
            self._probe = None

    def _lose_process(self) -> None:
        self._abandon_probe()
        self._learning.restart()
        self.health.forget()
        self._probed_listing = None
        self._answering_since = time.monotonic()
        if self._has_facts:
            self._facts = _Facts.OF_A_DEAD_PROCESS

    def _found_models(self, client: Client) -> None:
        if self._locked or not self.up:
            self._answering_since = time.monotonic()
        self._locked = False
        self._found_up()
        listing = client.listing
        if listing != self._listing:
            if self._listing and listing and set(self._listing).isdisjoint(listing):
                self._lose_process()
            self._listing, self._probe_wanted = listing, True
            if self._has_facts:
                self.engine = with_models(self.engine, client)
        if self._probe_wanted and (self._probe is None or self._probe.done()):
            self._probe = self._start(self._probe_until_sure())
        elif self._has_facts:
            self._learning.begin(self.engine)  # new rules may leave more to learn

    def _trial_of(self, key: str) -> asyncio.Task[None]:
        """Each key is tried by itself, so that wrong ones never stand before a good one."""
        if key not in self._key_trials:
            self._key_trials[key] = self._start(self._try_key(key))
        return self._key_trials[key]

    async def _try_key(self, key: str) -> None:
        try:
            with contextlib.suppress(EngineError, ValueError):  # ValueError: a key that no header can hold
                async with self._client(key) as client:
                    await client.list_models()
                if self._locked:
                    self._key = key
                    self._found_models(client)
                    self._announce()
        finally:
            del self._key_trials[key]

    async def _probe_until_sure(self) -> None:
        tries, pause = 0, RETRY_SECONDS
        while not self._locked:
            self._probe_wanted = False
            tries += 1
            if await self._probe_once(accept_partial=tries >= TRIES_BEFORE_PARTIAL_FACTS):
                await asyncio.sleep(POLL_SECONDS)  # a run of broken connections must not become a run of probes
                return
            self._probe_wanted = True
            await self._pause_unless_models_change(pause)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    async def _pause_unless_models_change(self, seconds: float) -> None:
        listing = self._listing
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._listing == listing:
                    await self._news.wait()

    async def _probe_once(self, accept_partial: bool) -> bool:
        """Whether the engine answered every question."""
        try:
            async with self._client(self._key) as client:
                await self._ask_questions(client, accept_partial)
        except EngineError as error:
            self._say(logging.WARNING, f"the probe will be repeated: {error}; see the engine's log")
            return False
        except Exception as fault:
            log_fault(log, "the probe failed, and will be repeated", fault)
            return False
        if client.failed_route is not None:
            self._say(logging.WARNING, f"the probe will be repeated: {client.failed_route} fails; see the engine's log")
        return client.failed_route is None

    async def _ask_questions(self, client: ProbeClient, accept_partial: bool) -> None:
        engine = await probe_facts(client, self._kind)
        listing, first_findings = client.listing, engine.describe()
        # A route that always fails must not keep a working engine out of service.
        is_best_so_far = accept_partial and listing != self._probed_listing
        if engine.is_provisional:
            is_news = not self._has_facts or first_findings != self._first_findings
            if is_news and (client.failed_route is None or not self._has_facts):
                await self._adopt(engine)
                self._first_findings = first_findings
            progress = self._start(self._log_progress())
            try:
                engine = await complete_facts(client, engine)
            finally:
                progress.cancel()
        if client.failed_route is None or is_best_so_far:
            await self._adopt(engine)
            self._first_findings, self._probed_listing = first_findings, listing
            self._say(logging.INFO, f"{engine.describe()}; {describe_format(self._rules(), self.engine)}")

    async def _adopt(self, engine: Engine) -> None:
        self.engine = self._learning.carry_over(engine)
        self._learning.begin(self.engine)
        if not self._has_facts:
            await self._learning.wait_if_unknown(self.engine)
            self._provisional_since = time.monotonic()
        self._facts = _Facts.PROVISIONAL if engine.is_provisional else _Facts.PROBED
        self._announce()

    async def _log_progress(self) -> None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            waited = f"the probe has waited {time.monotonic() - began:.0f} s for the engine to generate"
            log.info("%s; meanwhile requests are planned for %s", waited, self.engine.describe())

    def _publish_learned(self, learned: Learned) -> Engine:
        self.engine = replace(self.engine, learned=learned)
        self._announce()
        return self.engine

    @contextlib.asynccontextmanager
    async def _client(self, key: str | None) -> AsyncIterator[ProbeClient]:
        async with new_session() as session:
            yield ProbeClient(session, self._upstream, key)

    def _start(self, job: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _announce(self) -> None:
        """Wake whoever waits for a look or a probe, and tell the listeners if anything has changed."""
        self._news.set()
        self._news.clear()
        state = (self.engine, self.up, self.ready)
        if state != self._announced:
            self._announced = state
            for callback in self.on_change:
                callback()

    def _say(self, level: int, line: str) -> None:
        if line != self._said:
            self._said = line
            log.log(level, "%s", line)


async def _pause(wake: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()
