"""What the sidecar says about itself: its own routes, each request's line and count, and warnings given once."""

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from aiohttp import web

from sidecar.apis.chat.errors import error_body
from sidecar.planner import unmatched_blocks, unmet_rules
from sidecar.rules.source import places_in
from sidecar.server import routes
from sidecar.server.report import metrics
from sidecar.server.report.access import KeyCheck, without_names
from sidecar.server.report.log import log_fault, log_request
from sidecar.server.report.preview import Preview
from sidecar.server.report.record import Record
from sidecar.server.settings import Address
from sidecar.server.watch.engine import EngineWatch
from sidecar.server.watch.rules import LiveRules

log = logging.getLogger(__name__)

MEND_SECONDS = 0.5
MAX_UNMET = 1000  # lines kept for the status; a line may depend on a client's request
LONGEST_UNMET = 1000
_PUBLIC_FACTS = ("kind",)  # which the wording of its 401 shows


class Monitor:
    """`in_flight` counts the requests between `began` and `ended`. What is unmet or unmatched is so now."""

    def __init__(
        self, address: Address, rules: LiveRules, watch: EngineWatch, shared: Path | None, preview: Preview | None
    ) -> None:
        """`shared` is a folder that all workers see."""
        self.draining = False
        self.in_flight = 0
        self.preview = preview
        self._address = address
        self._rules = rules
        self._watch = watch
        self._keys = KeyCheck(address.url)
        self._shared = shared
        self._metrics = metrics.Metrics(shared)
        self._unmet: dict[str, None] = {}
        self._unmatched: list[str] = []
        self._warned: set[str] = set()
        rules.on_reload.append(self._reloaded)
        watch.on_change.append(self._review)
        self._review()

    async def keep_files(self) -> None:
        """Put this worker's metrics back if the temporary folder is cleaned away."""
        while self._shared is not None:
            await asyncio.sleep(MEND_SECONDS)
            self._metrics.mend()

    def began(self) -> None:
        self.in_flight += 1
        if self._shared:  # another worker may be the one that is scraped
            self._metrics.in_flight.set(self.in_flight)

    def ended(self, record: Record) -> None:
        self.in_flight -= 1
        if self._shared:
            self._metrics.in_flight.set(self.in_flight)
        self._metrics.count(record)
        routine = record.path in routes.POLLED and record.outcome == "ok"
        log_request(logging.DEBUG if routine else logging.INFO, record)
        if "markers_without_format" in record.notes:
            self._warn_once(
                f"a reply from {record.model!r} shows reasoning markers, but no format is set for that model, so "
                f"they stay in `content`. For the cure, run: sidecar doctor --upstream {self._address.url}"
            )

    def report_unmet(self, unmet: Iterable[str]) -> None:
        if not self._watch.engine.models:
            return  # a line would be about whatever name a client has sent
        for line in (line[:LONGEST_UNMET] for line in unmet):
            if line not in self._unmet and len(self._unmet) < MAX_UNMET:
                self._unmet[line] = None
                self._metrics.unmet.set(len(self._unmet))
                self._warn_once(f"this engine cannot honour {line}")

    async def accepts(self, authorization: str | None) -> bool | None:
        """Whether the engine would serve a client with these credentials. None: it cannot say now."""
        return not self._watch.may_want_key or await self._keys.accepts(authorization)

    async def answer(self, method: str, name: str, authorization: str | None) -> web.Response:
        """Answer `/_sidecar/NAME`."""
        name = name.rstrip("/")
        if name not in ("health", "ready", "status", "metrics"):
            return _json(error_body("The sidecar's routes are health, ready, status and metrics.", 404), 404)
        if method not in ("GET", "HEAD"):
            response = _json(error_body("The sidecar's routes take GET.", 405), 405)
            response.headers["allow"] = "GET, HEAD"
            return response
        if name == "metrics":
            return web.Response(body=await self._scrape(authorization), headers={"content-type": metrics.CONTENT_TYPE})
        if name == "status":
            is_trusted = await self._may_see_models(authorization)
            report = self._status() if is_trusted else self._strangers_status()
            report["preview"] = self.preview and self.preview.status(shows_traffic=is_trusted)
            return _json(json.dumps(report, indent=2).encode() + b"\n", 200)
        if name == "health":
            return _json(b'{"status": "ok"}\n', 200)
        state = self._state()
        status = 200 if state == "ready" else 503
        return _json(b'{"status": "%b"}\n' % state.encode(), status)

    async def _may_see_models(self, authorization: str | None) -> bool:
        return not self._rules.current.hides(routes.MODELS) and bool(await self.accepts(authorization))

    async def _scrape(self, authorization: str | None) -> bytes:
        shows_names = await self._may_see_models(authorization)
        self._set_gauges()
        text = self._metrics.render()
        return text if shows_names else without_names(text)

    def _state(self) -> str:
        if self.draining:
            return "draining"
        if not self._watch.up:
            return "engine_down"
        if self._watch.probing:
            return "probing"
        if not self._watch.ready:
            return "engine_not_ready"
        return "ready"

    def _status(self) -> dict[str, Any]:
        """Any client may read this, so it holds no text from a rule file."""
        rules, facts = self._rules.current, self._watch.engine.facts()
        if rules.hides("/version"):
            facts["version"] = None
        return {
            "status": self._state(),
            "pid": os.getpid(),
            "requests_in_flight": self.in_flight,
            "rules": {
                "hash": rules.digest,
                "files": list(rules.files),
                "loaded_at": datetime.fromtimestamp(self._rules.loaded_at, UTC).isoformat(timespec="milliseconds"),
                "last_reload_error": self._rules.error_places,
                "unmet": list(self._unmet),
                "unmatched": self._unmatched,
            },
            "engine": {"url": self._address.url, "up": self._watch.up, **facts},
            "learned": self._watch.learning,
        }

    def _strangers_status(self) -> dict[str, Any]:
        """The same members, with nothing that was learned from the engine."""
        status, files = self._status(), self._rules.current.files
        for name in ("unmet", "unmatched"):
            status["rules"][name] = places_in("\n".join(status["rules"][name]), files)
        for name in self._watch.engine.facts().keys() - _PUBLIC_FACTS:
            status["engine"][name] = None
        status["engine"]["models"] = []
        status["learned"] = "shown only to a client that may list the engine's models"
        return status

    def _reloaded(self, success: bool) -> None:
        if success:
            self._metrics.reloads.labels("ok").inc()
            self._review()
        else:
            self._metrics.reloads.labels("error").inc()
        self._set_gauges()

    def _review(self) -> None:
        """The rules or the engine changed, so what cannot be honoured may have too."""
        if self._watch.up and not self._watch.probing:
            self._unmet = {}
            try:
                self.report_unmet(unmet_rules(self._rules.current, self._watch.engine))
                self._report_unmatched(unmatched_blocks(self._rules.current, self._watch.engine))
            except Exception as fault:
                log_fault(log, "checking the rules against the engine failed", fault)
        self._set_gauges()

    def _report_unmatched(self, unmatched: list[str]) -> None:
        self._unmatched = [line[:LONGEST_UNMET] for line in unmatched[:MAX_UNMET]]
        for line in self._unmatched:
            if line not in self._unmet:
                self._warn_once(line)

    def _set_gauges(self) -> None:
        self._metrics.info.rules = self._rules.current.digest
        self._metrics.in_flight.set(self.in_flight)
        self._metrics.engine_up.set(self._watch.up)
        self._metrics.reload_ok.set(self._rules.error is None)
        self._metrics.loaded_at.set(self._rules.loaded_at)
        self._metrics.unmet.set(len(self._unmet))

    def _warn_once(self, message: str) -> None:
        if message in self._warned:
            return
        if len(self._warned) > 2 * MAX_UNMET:
            self._warned.clear()
        self._warned.add(message)
        if self._shared is not None:
            try:
                (self._shared / f"{hashlib.sha256(ascii(message).encode()).hexdigest()}.said").touch(exist_ok=False)
            except FileExistsError:
                return  # another worker has said it
            except OSError:
                pass
        log.warning("%s", message)


def _json(body: bytes, status: int) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")
