"""Replays one request the way `serve` would send it, and keeps what a bug report needs."""

import json
import re
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from sidecar.doctor.replies import Output, parsed
from sidecar.doctor.subject import Subject, Trip
from sidecar.doctor.verdict import Verdict, judge
from sidecar.formats import Start
from sidecar.jsonio import Json

_SECRET_NAME = re.compile(r"key|token(?![si])|secret|auth|credential|passw|cookie|headers", re.IGNORECASE)
_KEY_SHAPE = re.compile(r"\b(?:sk-|hf_|Bearer )[\w.~+/-]{16,}")
_SHORTEST_KEY = 5
_SCHEMAS_AND_TEXT = ("messages", "tools", "response_format", "structured_outputs")
_REMOVED = "[removed]"


@dataclass(frozen=True)
class Replay:
    subject: Subject
    request: bytes
    trip: Trip
    truth: Output | None
    """The raw generation, as the sidecar's parser reads it."""
    verdict: Verdict

    def report(self, api_key: str | None) -> Json:
        """It holds the prompt, and no key: neither the probe's, nor one that was saved along with the request."""
        trip, plan = self.trip, self.trip.plan
        secrets = [api_key] if api_key else []
        decisions = None
        if plan:
            decisions = {name: f"{each.value} ({each.why})" for name, each in plan.decisions.items()}
        report = {
            "sidecar": version("reasoning-sidecar"),
            "engine": self.subject.engine.facts(),
            "rules": self.subject.rules.digest,
            "at_fault": self.verdict.at_fault,
            "verdict": self.verdict.text,
            "request": _without_keys(json.loads(self.request), secrets),
            "decisions": decisions,
            "sent": _without_keys(json.loads(trip.sent), secrets) if trip.sent else None,
            "raw": trip.raw,
            "raw_parsed": self.truth.summary() if self.truth else None,
            "engine_reply": trip.engines.summary() if plan else None,
            "sidecar_reply": trip.reply.summary(),
            "outcome": trip.outcome,
        }
        return {name: _blotted(value, secrets) for name, value in report.items()}


async def replay(subject: Subject, request: bytes) -> Replay:
    if subject.model:
        request = json.dumps({**json.loads(request), "model": subject.model}).encode()
    model = json.loads(request).get("model")
    subject = replace(subject, model=model if isinstance(model, str) else None)
    trip = await subject.through(request, once=True)
    truth = _raw_parsed(subject, trip)
    return Replay(subject, request, trip, truth, judge(subject, trip, truth))


def _raw_parsed(subject: Subject, trip: Trip) -> Output | None:
    if trip.plan is None or trip.raw is None:
        return None
    reading, syntax = trip.plan.reading, subject.profile.syntax
    if reading is None:
        return parsed(trip.raw, syntax, Start.BEFORE, None, trip.engines)
    # The Plan's own start is that of `content`, which is past the reasoning when the engine has split that off.
    start, inside = reading.start, trip.plan.decisions.get("starts_in_reasoning")
    if inside and inside.value and reading.engine_parses_reasoning:
        start = Start.INSIDE
    return parsed(trip.raw, syntax, start, reading.tools, trip.engines)


def _without_keys(value: Any, found: list[str]) -> Any:
    """Blots out members that are named like credentials, and adds their values to `found`."""
    if isinstance(value, list):
        return [_without_keys(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if _SECRET_NAME.search(name) and (texts := _texts(item)):
            found += [text.split()[-1] for text in texts if len(text.strip()) >= _SHORTEST_KEY]
            kept[name] = _REMOVED
        elif name in _SCHEMAS_AND_TEXT:
            kept[name] = item
        else:
            kept[name] = _without_keys(item, found)
    return kept


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def _blotted(value: Any, secrets: list[str]) -> Any:
    """A key can also stand inside text: an engine's error may quote the request."""
    if isinstance(value, dict):
        return {name: _blotted(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_blotted(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    for secret in secrets:
        value = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", _REMOVED, value)
    return _KEY_SHAPE.sub(_REMOVED, value)
