"""Follows the engine's own word on whether it should get traffic, without making it generate.

| Engine | Route | 503 while it |
|---|---|---|
| SGLang 1.0.1 | `/ready` | warms up, is paused or drains |
| vLLM 0.17.1 and 0.35.0 | `/health` | has lost its engine core |
| SGLang 0.5.9 | `/health` | warms up or drains |

SGLang's `/health` generates a token if the scheduler is idle, and nothing if it is running a request. So once such a
route has said yes, it is asked only while requests are in flight, which is also the only time that a drain lasts.
"""

import time
from enum import Enum, auto

from sidecar.engines.client import Client
from sidecar.errors import EngineError, EngineTimeoutError

PATIENCE_SECONDS = 8.0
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
        self.good = False
        self._route = _Route.READY

    @property
    def vouches(self) -> bool:
        """Whether a route that is asked all the time says that the engine is well."""
        return self.good and self._route in (_Route.READY, _Route.HEALTH)

    def forget(self) -> None:
        """The engine has gone, and the next one may be another release."""
        self.good = False
        self._route = _Route.READY

    async def check(self, client: Client, *, may_generate: bool, busy: bool) -> None:
        """`may_generate` is False for an engine whose `/health` is known to be free; `busy`, while it has requests."""
        is_costly = may_generate and self._route is _Route.GENERATING_HEALTH
        if is_costly and self.good and not busy:
            return
        try:
            self.good = await self._ask(client, may_generate)
        except EngineTimeoutError:
            if not is_costly:  # a generating route also waits out a long prefill
                self.good = False
        except EngineError:
            self.good = False

    async def _ask(self, client: Client, may_generate: bool) -> bool:
        if self._route is _Route.READY:
            status = await client.status_of("/ready", PATIENCE_SECONDS)
            if _is_verdict(status):
                return status < 500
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


def _is_verdict(status: int) -> bool:
    """Any other status means that the route is missing, or closed to us. A 429 is a busy engine's yes."""
    return status < 300 or status == 429 or status >= 500
