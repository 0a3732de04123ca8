"""Replays one request the way `serve` would send it, and keeps what a bug report needs."""

import json
from dataclasses import dataclass, replace
from importlib.metadata import version

import msgspec

from sidecar.captured import Captured, blotted, without_keys
from sidecar.commands.doctor.replies import Output, parsed, read_reply
from sidecar.commands.doctor.subject import Subject, Trip
from sidecar.commands.doctor.verdict import Verdict, judge
from sidecar.formats import Start
from sidecar.jsonio import Json


@dataclass(frozen=True)
class Replay:
    subject: Subject
    request: bytes
    trip: Trip
    truth: Output | None
    """The raw generation, as the sidecar's parser reads it."""
    verdict: Verdict
    captured: Captured | None = None
    """Where the request came from. A replay samples anew, so only this shows the reply that went wrong."""

    @property
    def works(self) -> bool:
        return self.verdict.at_fault is None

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
            "request": without_keys(json.loads(self.request), secrets),
            "decisions": decisions,
            "sent": without_keys(json.loads(trip.sent), secrets) if trip.sent else None,
            "raw": trip.raw,
            "raw_parsed": self.truth.summary() if self.truth else None,
            "engine_reply": trip.engines.summary() if plan else None,
            "sidecar_reply": trip.reply.summary(),
            "outcome": trip.outcome,
        }
        if self.captured:
            replies = [reply.summary() for reply in captured_replies(self.captured)]
            report["captured"] = {**msgspec.to_builtins(self.captured), "engine_replies": replies}
        return {name: blotted(value, secrets) for name, value in report.items()}


async def replay(subject: Subject, request: bytes, captured: Captured | None = None) -> Replay:
    if captured:
        thinking = subject.default_thinking or captured.default_thinking
        subject = replace(subject, default_thinking=thinking, caller=captured.caller_among(subject.rules))
    if subject.model:
        request = json.dumps({**json.loads(request), "model": subject.model}).encode()
    model = json.loads(request).get("model")
    subject = replace(subject, model=model if isinstance(model, str) else None)
    trip = await subject.through(request, once=True)
    truth = _raw_parsed(subject, trip)
    return Replay(subject, request, trip, truth, judge(subject, trip, truth), captured)


def captured_replies(captured: Captured) -> list[Output]:
    """What the engine answered at the time, to each attempt at a generation."""
    replies = []
    for attempt in captured.attempts:
        if attempt.purpose not in ("answer", "recover"):
            continue
        if attempt.status:
            replies.append(read_reply(attempt.status, attempt.reply.encode(errors="replace")))
        else:
            replies.append(Output(error="the engine did not answer"))
    return replies


def _raw_parsed(subject: Subject, trip: Trip) -> Output | None:
    if trip.plan is None or trip.raw is None:
        return None
    parse_options, syntax = trip.plan.parse_options, subject.profile.syntax
    if parse_options is None:
        return parsed(trip.raw, syntax, Start.BEFORE, None, trip.engines)
    # The Plan's own start is that of `content`, which is past the reasoning when the engine has split that off.
    start, inside = parse_options.start, trip.plan.decisions.get("starts_in_reasoning")
    if inside and inside.value and parse_options.engine_parses_reasoning:
        start = Start.INSIDE
    return parsed(
        trip.raw,
        syntax,
        start,
        parse_options.tools,
        trip.engines,
        mends=parse_options.mends,
        json_answer=parse_options.json_answer,
    )
