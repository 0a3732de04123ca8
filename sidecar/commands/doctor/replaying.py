"""Replays one request the way `serve` would send it, says whose fault a bad reply is, and keeps what a report needs.

The raw generation is the witness, and each parser's reading is held against it.
"""

import json
from dataclasses import dataclass, replace
from enum import Flag, StrEnum, auto
from importlib.metadata import version
from typing import NamedTuple

import msgspec

from sidecar.captured import Captured, blotted, without_keys
from sidecar.commands.doctor.replies import Output, WrittenCall, parsed, read_reply
from sidecar.commands.doctor.subject import Subject, Trip
from sidecar.engines import Engine
from sidecar.formats import Start
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions, Plan
from sidecar.reply.stops import without_end_token

_FACTS = ("native_thinking", "reasoning_starts")


class Culprit(StrEnum):
    REQUEST = "request"
    ENGINE = "engine"
    MODEL = "model"
    ENGINE_PARSER = "engine_parser"
    SIDECAR = "sidecar"
    UNKNOWN = "unknown"


class Verdict(NamedTuple):
    at_fault: Culprit | None
    """None if the reply is right."""
    text: str


class _Part(Flag):
    """Content is what the other two leave, so it can be judged only where both of them can."""

    REASONING = auto()
    CONTENT = auto()
    CALLS = auto()


_EVERY_PART = _Part.REASONING | _Part.CONTENT | _Part.CALLS


def _judge(subject: Subject, trip: Trip, truth: Output | None) -> Verdict:
    """`truth`: the raw generation as the sidecar's parser reads it."""
    if trip.plan is None:
        return Verdict(Culprit.REQUEST, f"The request is refused: {trip.reply.error}.")
    if trip.engines.error:
        at_fault = Culprit.REQUEST if 400 <= trip.engines.status < 500 else Culprit.ENGINE
        return Verdict(at_fault, f"The engine gave no reply: {trip.engines.error}")
    if trip.raw is None or truth is None:
        return Verdict(
            Culprit.UNKNOWN, "The engine gives neither token ids nor logprobs, so the raw generation is hidden."
        )
    parse_options = trip.plan.parse_options
    verdict = (
        _unread_markers(subject, trip, truth)
        or _unexpected_reasoning(subject, trip.plan, truth)
        or _by_sidecars_parser(trip, truth)
        or _by_limit(truth)
        or _by_model(truth, parse_options)
        or _by_parsers(subject, trip, truth, parse_options)
    )
    return verdict or Verdict(None, "This reply came out right. A fault that comes and goes may need more replays.")


def _unread_markers(subject: Subject, trip: Trip, truth: Output) -> Verdict | None:
    """Markup that does its job in a format that the rules did not choose."""
    syntax, catalog, content = subject.profile.syntax, subject.rules.catalog, trip.reply.content
    reasoning, calls = catalog.recognise(content)
    offers_tools = trip.plan is not None and trip.plan.situation.tool_choice != "none"
    missed = []
    if reasoning and reasoning.closer in content:
        is_known = syntax.reasoning is not None and syntax.reasoning.closer == reasoning.closer
        was_split = bool(truth.reasoning or trip.engines.reasoning)
        if not (is_known or was_split):
            missed.append(f"reasoning_parser {reasoning.name}")
    if calls and calls is not syntax.calls and offers_tools:
        in_that_format = parsed(content, catalog.syntax(None, calls), Start.AFTER, (), trip.reply)
        if in_that_format.calls:
            missed.append(f"tool_parser {calls.name}")
    if not missed:
        return None
    return Verdict(
        Culprit.SIDECAR, f"The sidecar's rules do not match the model's markup. Give it {' and '.join(missed)}."
    )


def _unexpected_reasoning(subject: Subject, plan: Plan, truth: Output) -> Verdict | None:
    """A block that closes where the Plan saw none open."""
    reasoning = subject.profile.syntax.reasoning
    if reasoning is None or truth.reasoning or reasoning.closer not in truth.content:
        return None
    thinking = plan.decisions["thinking"]
    if plan.situation.thinking == "off" and subject.profile.switchable and subject.engine.prompts:
        return Verdict(Culprit.MODEL, f"The model closed a reasoning block, though thinking was off ({thinking.why}).")
    facts = (f"{fact} {plan.decisions[fact]}" for fact in _FACTS)
    return Verdict(Culprit.SIDECAR, f"The sidecar expected no open reasoning block. Check {' and '.join(facts)}.")


def _by_sidecars_parser(trip: Trip, truth: Output) -> Verdict | None:
    whole_calls = [call for call in trip.engines.calls if call.values]
    if truth.malformed and not truth.cut and len(whole_calls) > len(truth.calls):
        return Verdict(
            Culprit.SIDECAR, "The sidecar's parser refuses a call that the engine's parser reads. Please report it."
        )
    return None


def _by_limit(truth: Output) -> Verdict | None:
    limit = "a stop string" if truth.stop_string else "the token limit"
    if truth.cut_off and truth.cut:
        return Verdict(Culprit.REQUEST, f"The model was stopped inside a tool call by {limit}.")
    if truth.cut and truth.reasoning and not truth.answered:
        return Verdict(Culprit.REQUEST, f"The model was stopped inside its reasoning by {limit}.")
    if truth.finish == "length":
        return Verdict(Culprit.REQUEST, "The token limit cut the answer short.")
    return None


def _by_model(truth: Output, parse_options: ParseOptions | None) -> Verdict | None:
    if truth.malformed or truth.cut_off:
        return Verdict(
            Culprit.MODEL, "The model wrote a malformed call. `structural_tag always` holds it to its syntax."
        )
    if parse_options is None:
        return None
    offered = {tool.name: tool.parameters or {} for tool in parse_options.tools or ()}
    for call in truth.calls:
        if call.name not in offered:
            return Verdict(Culprit.MODEL, f"The model called {call.name!r}, which the request does not offer.")
        if absent := _absent_keys(call, offered[call.name]):
            return Verdict(Culprit.MODEL, f"The model left {absent[0]!r} out of its call. A strict tool prevents that.")
    if parse_options.needs_call and not (truth.calls or parse_options.call_array):
        return Verdict(
            Culprit.MODEL, "The model stopped with no call. While serving, `on_missing_call retry` asks again."
        )
    if truth.answered:
        return None
    if truth.reasoning:
        return Verdict(Culprit.MODEL, "The model stopped inside its reasoning, and wrote no answer.")
    return Verdict(Culprit.MODEL, "The model wrote no answer.")


def _absent_keys(call: WrittenCall, schema: Json) -> list[str]:
    required = schema.get("required")
    if not isinstance(required, list):
        return []
    return [key for key in required if isinstance(key, str) and key not in (call.values or {})]


def _by_parsers(subject: Subject, trip: Trip, truth: Output, parse_options: ParseOptions | None) -> Verdict | None:
    if parse_options is None or parse_options.call_array:
        return None
    judged = _parts_known(trip, parse_options)
    sidecar_wrong = _wrong_parts(trip.reply, truth, judged & _parts_shown(parse_options))
    engine_wrong = _wrong_parts(trip.engines, truth, judged & _parts_parsed_by_engine(parse_options))
    if engine_wrong:
        text = f"The engine's parser gets the {_listed(engine_wrong)} wrong."
        if not sidecar_wrong:
            return Verdict(Culprit.ENGINE_PARSER, f"{text} The sidecar mends this reply.")
        cure = (
            "Add `in sidecar` to the parser rules"
            if subject.engine.release.gives_raw_text
            else "Start it with no parsers"
        )
        return Verdict(Culprit.ENGINE_PARSER, f"{text} {cure}, so that the sidecar gets the raw text.")
    if sidecar_wrong:
        return Verdict(Culprit.SIDECAR, f"The sidecar gets the {_listed(sidecar_wrong)} wrong. Please report it.")
    if missing := _missing_parsers(subject.engine, truth):
        text = f"The engine has no {' or '.join(missing)} parser, so it leaves that markup in `content`."
        return Verdict(Culprit.ENGINE_PARSER, f"{text} The sidecar mends this reply.")
    return None


def _parts_known(trip: Trip, parse_options: ParseOptions) -> _Part:
    """Of a part that the rules leave to the engine, the sidecar has no reading to hold anything against."""
    parts = _EVERY_PART
    if parse_options.syntax.reasoning is None and trip.engines.reasoning:
        parts &= _Part.CALLS
    if parse_options.syntax.calls is None and trip.engines.calls:
        parts &= _Part.REASONING
    return parts


def _parts_shown(parse_options: ParseOptions) -> _Part:
    """Those that the client gets as the parser read them."""
    if parse_options.reasoning_field == "inline":
        return _Part.CALLS
    if parse_options.reasoning_field == "hidden":
        return _Part.CALLS | _Part.CONTENT
    return _EVERY_PART


def _parts_parsed_by_engine(parse_options: ParseOptions) -> _Part:
    parts = _EVERY_PART
    if not parse_options.engine_parses_reasoning:
        parts &= _Part.CALLS
    if not parse_options.engine_parses_calls:
        parts &= _Part.REASONING
    return parts


def _wrong_parts(output: Output, truth: Output, among: _Part) -> _Part:
    wrong = _Part(0)
    if output.reasoning.split() != truth.reasoning.split():
        wrong |= _Part.REASONING
    # A request may ask for what ended the reply to stay in it.
    trimmed = without_end_token(output.content).removesuffix(truth.stop_string or "")
    if truth.content.split() not in (trimmed.split(), output.content.split()):
        wrong |= _Part.CONTENT
    if [(call.name, call.values) for call in output.calls] != [(call.name, call.values) for call in truth.calls]:
        wrong |= _Part.CALLS
    return wrong & among


def _missing_parsers(engine: Engine, truth: Output) -> list[str]:
    missing = []
    if engine.parses_reasoning is False and truth.reasoning:
        missing.append("reasoning")
    if engine.parses_tools is False and truth.calls:
        missing.append("tool")
    return missing


def _listed(parts: _Part) -> str:
    *others, last = (str(part.name).lower() for part in parts)
    return f"{', '.join(others)} and {last}" if others else last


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
        report = {
            "sidecar": version("reasoning-sidecar"),
            "engine": self.subject.engine.facts(),
            "rules": self.subject.rules.digest,
            "at_fault": self.verdict.at_fault,
            "verdict": self.verdict.text,
            "request": without_keys(json.loads(self.request), secrets),
            "decisions": {name: str(each) for name, each in plan.decisions.items()} if plan else None,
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
    return Replay(subject, request, trip, truth, _judge(subject, trip, truth), captured)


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
    start = parse_options.start
    if trip.plan.starts_in_reasoning and parse_options.engine_parses_reasoning:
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
