"""Who may see, on the sidecar's own routes, what a keyed engine keeps from strangers."""

import hashlib
from collections.abc import Iterator
from http import HTTPStatus

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from sidecar.engines.client import Client, new_session
from sidecar.errors import EngineError
from sidecar.server.routes import MODELS

PATIENCE_SECONDS = 2.0
_MOST_REMEMBERED_KEYS = 1024
_NAMING_LABELS = ("model", "caller")
_HIDDEN = "hidden"


class KeyCheck:
    """The engine is asked each time, so that a revoked key stops working. In an outage its last word holds."""

    def __init__(self, upstream: str) -> None:
        self._upstream = upstream
        self._accepted: set[bytes] = set()

    async def accepts(self, authorization: str | None) -> bool | None:
        """None: the engine cannot say now, and has not accepted this key before."""
        digest = hashlib.sha256(ascii(authorization).encode()).digest()
        status = await self._ask(authorization)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            self._accepted.discard(digest)
            return False
        if status == HTTPStatus.OK:
            if len(self._accepted) >= _MOST_REMEMBERED_KEYS:
                self._accepted.clear()
            self._accepted.add(digest)
        return True if digest in self._accepted else None

    async def _ask(self, authorization: str | None) -> int | None:
        try:
            async with new_session() as session:
                return await Client(session, self._upstream, authorization).status_of(MODELS, PATIENCE_SECONDS)
        except (EngineError, ValueError):  # ValueError: a key that no header can hold
            return None


def without_names(metrics: bytes) -> bytes:
    """The same metrics, summed over all models and callers."""
    registry = CollectorRegistry()
    registry.register(_Summed(metrics.decode()))
    return generate_latest(registry)


class _Summed(Collector):
    def __init__(self, text: str) -> None:
        self._text = text

    def collect(self) -> Iterator[Metric]:
        for family in text_string_to_metric_families(self._text):
            sums: dict[tuple[str, tuple[tuple[str, str], ...]], float] = {}
            for sample in family.samples:
                hidden = {label: _HIDDEN for label in _NAMING_LABELS if sample.labels.get(label)}
                series = (sample.name, tuple((sample.labels | hidden).items()))
                sums[series] = sums.get(series, 0) + sample.value
            family.samples = [Sample(name, dict(labels), value) for (name, labels), value in sums.items()]
            yield family
