"""Whose fault one bad reply is: the raw generation is the witness, and each parser's reading is held against it."""

from typing import NamedTuple

from sidecar.doctor.replies import Reply
from sidecar.doctor.subject import Subject, Trip
from sidecar.request import Reading


class Verdict(NamedTuple):
    at_fault: str | None
    """request, engine, model, engine_parser or sidecar; "unknown" with no raw text; None if the reply is right."""
    text: str


def judge(subject: Subject, trip: Trip, truth: Reply | None) -> Verdict:
    """`truth`: the raw generation as the sidecar's parser reads it."""
    if trip.plan is None:
        return Verdict("request", f"The request is refused: {trip.reply.error}.")
    if trip.engines.error:
        at_fault = "request" if trip.engines.error.startswith("HTTP 4") else "engine"
        return Verdict(at_fault, f"The engine gave no reply: {trip.engines.error}")
    if trip.raw is None or truth is None:
        return Verdict("unknown", "The engine gives neither token ids nor logprobs, so the raw generation is hidden.")
    reading = trip.plan.reading
    verdict = _unread_markers(subject, trip, truth) or _by_sidecars_parser(trip, truth) or _by_model(truth, reading)
    if verdict is None and reading is not None:
        verdict = _by_parsers(subject, trip, truth, reading)
    return verdict or Verdict(None, "This reply came out right. A fault that comes and goes may need more replays.")


def _unread_markers(subject: Subject, trip: Trip, truth: Reply) -> Verdict | None:
    """Markup of a format that the rules did not choose."""
    syntax = subject.profile.syntax
    reasoning, calls = subject.rules.catalog.recognise(trip.reply.content)
    offers_tools = trip.plan is not None and trip.plan.decisions["tool_choice"].value != "none"
    missed = []
    if reasoning and not (syntax.reasoning and syntax.reasoning.closer == reasoning.closer) and not truth.reasoning:
        missed.append(f"reasoning_parser {reasoning.name}")
    if calls and offers_tools and not (syntax.calls and set(syntax.calls.openers) & set(calls.openers)):
        missed.append(f"tool_parser {calls.name}")
    if not missed:
        return None
    return Verdict("sidecar", f"The sidecar's rules do not match the model's markup. Give it {' and '.join(missed)}.")


def _by_sidecars_parser(trip: Trip, truth: Reply) -> Verdict | None:
    whole_calls = [call for call in trip.engines.calls if call.values]
    if truth.malformed and not truth.cut and len(whole_calls) > len(truth.calls):
        return Verdict(
            "sidecar", "The sidecar's parser refuses a call that the engine's parser reads. Please report it."
        )
    return None


def _by_model(truth: Reply, reading: Reading | None) -> Verdict | None:
    limit = "a stop string" if truth.stop_string else "the token limit"
    if truth.cut_off and truth.cut:
        return Verdict("request", f"The model was stopped inside a tool call by {limit}.")
    if truth.cut and truth.reasoning and not truth.answered:
        return Verdict("request", f"The model was stopped inside its reasoning by {limit}.")
    if truth.malformed or truth.cut_off:
        return Verdict("model", "The model wrote a malformed call. `structural_tag always` holds it to its syntax.")
    if reading is None:
        return None
    offered = {tool.name: tool.parameters or {} for tool in reading.tools or ()}
    for call in truth.calls:
        if call.name not in offered:
            return Verdict("model", f"The model called {call.name!r}, which the request does not offer.")
        required = offered[call.name].get("required")
        if absent := [name for name in required if name not in (call.values or {})] if type(required) is list else []:
            return Verdict("model", f"The model left {absent[0]!r} out of its call. A strict tool prevents that.")
    if reading.needs_call and not (truth.calls or reading.call_array):
        return Verdict("model", "The model stopped with no call. While serving, `on_missing_call retry` asks again.")
    if truth.reasoning and not truth.answered:
        return Verdict("model", "The model stopped inside its reasoning, and wrote no answer.")
    return None


def _by_parsers(subject: Subject, trip: Trip, truth: Reply, reading: Reading) -> Verdict | None:
    if reading.call_array:
        return None
    shows_reasoning = reading.reasoning_field not in ("inline", "hidden")
    ours = _differences(trip.reply, truth, reasoning=shows_reasoning, content=reading.reasoning_field != "inline")
    parses_reasoning, parses_calls = reading.engine_parses_reasoning, reading.engine_parses_calls
    theirs = _differences(
        trip.engines, truth, reasoning=parses_reasoning, calls=parses_calls, content=parses_reasoning and parses_calls
    )
    if theirs:
        text = f"The engine's parser gets the {_listed(theirs)} wrong."
        if not ours:
            return Verdict("engine_parser", f"{text} The sidecar mends this reply.")
        cure = "Add `in sidecar` to the parser rules" if subject.engine.gives_raw_text else "Start it with no parsers"
        return Verdict("engine_parser", f"{text} {cure}, so that the sidecar gets the raw text.")
    if ours:
        return Verdict("sidecar", f"The sidecar gets the {_listed(ours)} wrong. Please report it.")
    return None


def _differences(reply: Reply, truth: Reply, *, reasoning: bool, content: bool, calls: bool = True) -> list[str]:
    differs = {
        "reasoning": reasoning and reply.reasoning.split() != truth.reasoning.split(),
        "content": content and reply.content.split() != truth.content.split(),
        "calls": calls and [(c.name, c.values) for c in reply.calls] != [(c.name, c.values) for c in truth.calls],
    }
    return [part for part, holds in differs.items() if holds]


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
