"""Follows the engine's own word on whether it should get traffic, without making it generate.

| Engine | Route | 503 while it |
|---|---|---|
| SGLang 1.0.1 | `/ready` | warms up, is paused or drains |
| vLLM 0.17.1 and 0.35.0 | `/health` | has lost its engine core |
| SGLang 0.5.9 | `/health` | warms up or drains |

SGLang's `/health` generates a token if the scheduler is idle, and nothing if it is running a request. So once such a
route has said yes, it is asked only while requests are in flight, which is also the only time that a drain lasts.

SGLang's `/ready` learns of a stuck scheduler only from a failed `/health`, and of its recovery only from one that
passes. So `/health` is asked beside it when requests have been in flight for a while, and then until it passes.
"""

import time
from enum import Enum, auto

from sidecar.engines.client import Client
from sidecar.errors import EngineError, EngineTimeoutError

PATIENCE_SECONDS = 8.0
DOUBT_SECONDS = 5.0  # of requests in flight before /health is asked, since asking may cost a token
STUCK_SECONDS = 30.0  # SGLang 1.0.1 gives its scheduler 20
# SGLang 0.5.9 and 1.0.1 sleep for a second on the way that generates, and answer at once if that is switched off.
_GENERATING_SECONDS = 0.95


class _Route(Enum):
    READY = auto()
    HEALTH = auto()
    GENERATING_HEALTH = auto()
    NONE = auto()


class EngineHealth:
    """`good` is the engine's last word. The route only moves down `_Route`, until `forget` starts over."""

    def __init__(self) -> None:
        self.forget()

    @property
    def vouches(self) -> bool:
        """Whether a route that is asked all the time says that the engine is well."""
        return self.good and self._route in (_Route.READY, _Route.HEALTH)

    def forget(self) -> None:
        """The engine has gone, and the next one may be another release."""
        self.good = False
        self._route = _Route.READY
        self._was_ready = self._is_stuck = False
        self._trusted_at = time.monotonic()

    async def check(self, client: Client, *, may_generate: bool, busy: bool) -> None:
        """`may_generate` is False for an engine whose `/health` is known to be free; `busy`, while it has requests."""
        is_costly = may_generate and self._route is _Route.GENERATING_HEALTH
        if is_costly and self.good and not busy:
            return
        try:
            self.good = await self._ask(client, may_generate, busy)
        except EngineTimeoutError:
            if not is_costly:  # a generating route also waits out a long prefill
                self.good = False
        except EngineError:
            self.good = False

    async def _ask(self, client: Client, may_generate: bool, busy: bool) -> bool:
        if self._route is _Route.READY:
            status = await client.status_of("/ready", PATIENCE_SECONDS)
            if _is_verdict(status):
                is_ready = status < 500
                if may_generate:
                    await self._check_scheduler(client, is_ready, busy)
                return is_ready and not self._is_stuck
            self._route = _Route.HEALTH
        if self._route is _Route.NONE:
            return True
        began = time.monotonic()
        status = await client.status_of("/health", PATIENCE_SECONDS)
        if not _is_verdict(status):
            self._route = _Route.NONE
        elif may_generate and time.monotonic() - began >= _GENERATING_SECONDS:
            self._route = _Route.GENERATING_HEALTH
        return status < 500

    async def _check_scheduler(self, client: Client, is_ready: bool, busy: bool) -> None:
        """An engine that was never seen ready may still hold a verdict from before the sidecar started."""
        self._was_ready |= is_ready
        is_in_doubt = busy if is_ready else not self._was_ready
        if self._is_stuck or (is_in_doubt and time.monotonic() - self._trusted_at >= DOUBT_SECONDS):
            try:
                self._is_stuck = await client.unwatched().status_of("/health", STUCK_SECONDS) >= 500
            except EngineTimeoutError:
                self._is_stuck = True
            self._trusted_at = time.monotonic()
        elif not is_in_doubt:
            self._trusted_at = time.monotonic()


def _is_verdict(status: int) -> bool:
    """Any other status means that the route is missing, or closed to us. A 429 is a busy engine's yes."""
    return status < 300 or status == 429 or status >= 500
