"""Prometheus metrics. Every label's values come from a fixed set, the rules or the engine, and never from a client."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
    multiprocess,
    values,
)
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sidecar.server import routes
from sidecar.server.report.record import TURN_RESULTS, Record
from sidecar.server.shared import MetricFiles

log = logging.getLogger(__name__)

_Metric = TypeVar("_Metric", Counter, Histogram)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_DURATIONS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600)
_NO_CALLER = "none"
_COSTS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


class _Info(Collector):
    """Of the worker that is scraped. A gauge would keep a series for every hash that the rules ever had."""

    def __init__(self) -> None:
        self.rules = ""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        meaning = "The release, and the hash of the live rules."
        info = GaugeMetricFamily("sidecar_info", meaning, labels=["version", "rules"])
        info.add_metric([release(), self.rules], 1)
        yield info


@cache
def release() -> str:
    from importlib.metadata import version  # slow to import, and the start does not need it

    return version("reasoning-sidecar")


class Metrics:
    def __init__(self, shared: Path | None = None) -> None:
        """With `shared`, values live in files there, and any worker reports the sum over all of them."""
        self._files = _choose_storage(shared)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()

        requests = self._counter("requests", "Finished requests.", "route", "model", "outcome")
        notes = self._counter("notes", "Things that happened to a request besides its outcome.", "model", "note")
        first_token = self._histogram("time_to_first_token", "From a request to its stream's first bytes.", _WAITS)
        overhead = self._histogram("overhead", "Time that a request spent being planned and rewritten.", _COSTS)
        self._requests, self._notes = self._series_of(requests), self._series_of(notes)
        self._first_token, self._overhead = self._series_of(first_token), self._series_of(overhead)
        tokens = self._counter(
            "tokens", "Tokens. Those of `reasoning` and `recovery` are among `completion`.", "model", "caller", "kind"
        )
        duration = self._histogram("request_duration", "From a request to the end of its reply.", _DURATIONS)
        self._tokens, self._duration = self._series_of(tokens), self._series_of(duration)
        turns = self._counter(
            "turns", "Turns, each once, by what it took to deliver them.", "model", "caller", "result"
        )
        series = self._series_of(turns)
        # All the results start together, at 0: Prometheus sees no increase in a series that starts at 1.
        self._turns_of = cache(lambda model, caller: {each: series(model, caller, each) for each in TURN_RESULTS})
        self.info = _Info()
        self._registry.register(self.info)

        self.in_flight = Gauge(
            "sidecar_requests_in_flight", "Open requests.", registry=self._registry, multiprocess_mode="livesum"
        )
        self.reloads = self._counter("rule_reloads", "Attempts to reload the rules.", "result")
        self.reloads.labels("ok")
        self.reloads.labels("error")
        self.reload_ok = self._gauge("rules_last_reload_successful", "0 while a broken edit is being ignored.")
        self.loaded_at = self._gauge("rules_loaded_timestamp_seconds", "When the live rules were loaded.")
        self.unmet = self._gauge("rules_unmet", "Rules that this engine cannot honour.")
        self.engine_up = self._gauge("engine_up", "1 while the engine answers.")

    def count(self, record: Record) -> None:
        with contextlib.suppress(OSError):  # a new series has no room on the disk, and is tried again next time
            self._count(record)

    def _count(self, record: Record) -> None:
        route = record.path if record.path in routes.KNOWN else "other"
        self._requests(route, record.model, record.outcome).inc()
        for note in record.notes:
            self._notes(record.model, note).inc()
        if record.planned:
            self._overhead(record.model).observe(record.overhead)
            if record.first_token:
                self._first_token(record.model).observe(record.first_token - record.began)
            self._duration(record.model).observe(perf_counter() - record.began)
            caller = record.caller or _NO_CALLER
            self._count_tokens(record, caller)
            if result := record.turn_result():
                self._turns_of(record.model, caller)[result].inc()

    def _count_tokens(self, record: Record, caller: str) -> None:
        for kind, count in (
            ("prompt", record.prompt_tokens),
            ("completion", record.completion_tokens),
            ("reasoning", record.reasoning_tokens),
            ("recovery", record.recovery_tokens),
        ):
            if count:
                self._tokens(record.model, caller, kind).inc(count)

    def mend(self) -> None:
        if self._files is not None:
            self._files.mend()

    def render(self) -> bytes:
        if self._files is None:
            return generate_latest(self._registry)
        self._files.mend()
        registry = CollectorRegistry()
        registry.register(self.info)
        try:
            multiprocess.MultiProcessCollector(registry, str(self._files.folder))  # type: ignore[no-untyped-call]
            return generate_latest(registry)
        except (OSError, ValueError):  # the folder is being cleaned at this moment
            return generate_latest(self._registry)

    def _series_of(self, metric: _Metric) -> Callable[..., _Metric]:
        """`metric.labels`, remembered: it checks its arguments under a lock, which costs more than the count."""

        @cache
        def series(*labels: str) -> _Metric:
            if self._files is not None:
                self._files.mend()  # a first series opens its file by name
                self._files.make_room()
            return metric.labels(*labels)

        return series

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"sidecar_{name}", meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"sidecar_{name}", meaning, registry=self._registry, multiprocess_mode="livemostrecent")

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"sidecar_{name}_seconds", meaning, ["model"], registry=self._registry, buckets=buckets)


def _choose_storage(shared: Path | None) -> MetricFiles | None:
    """The library chooses at import, by a variable that an engine in the same environment may have set."""
    values.ValueClass = values.MutexValue
    if shared is None:
        return None
    try:
        files = MetricFiles(shared)
    except OSError as error:
        log.warning("this worker's metrics are not added to the others': %s; set TMPDIR to a writable folder", error)
        return None
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(shared)
    values.ValueClass = values.MultiProcessValue(lambda: files.identifier)  # type: ignore[no-untyped-call]
    return files
