"""Whose fault one bad reply is: the raw generation is the witness, and each parser's reading is held against it."""

from typing import NamedTuple

from sidecar.doctor.replies import Reply, parsed
from sidecar.doctor.subject import Subject, Trip
from sidecar.formats import Start
from sidecar.request import Plan, Reading
from sidecar.response.stops import without_end_token

_FACTS = ("native_thinking", "reasoning_starts")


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
    verdict = (
        _unread_markers(subject, trip, truth)
        or _unexpected_reasoning(subject, trip.plan, truth)
        or _by_sidecars_parser(trip, truth)
        or _by_model(truth, reading)
        or (_by_parsers(subject, trip, truth, reading) if reading else None)
    )
    return verdict or Verdict(None, "This reply came out right. A fault that comes and goes may need more replays.")


def _unread_markers(subject: Subject, trip: Trip, truth: Reply) -> Verdict | None:
    """Markup that does its job in a format that the rules did not choose."""
    syntax, catalog, content = subject.profile.syntax, subject.rules.catalog, trip.reply.content
    reasoning, calls = catalog.recognise(content)
    offers_tools = trip.plan is not None and trip.plan.decisions["tool_choice"].value != "none"
    missed = []
    known = reasoning and syntax.reasoning and syntax.reasoning.closer == reasoning.closer
    if reasoning and reasoning.closer in content and not (known or truth.reasoning or trip.engines.reasoning):
        missed.append(f"reasoning_parser {reasoning.name}")
    is_other = calls and offers_tools and calls is not syntax.calls
    if calls and is_other and parsed(content, catalog.syntax(None, calls), Start.AFTER, (), trip.reply).calls:
        missed.append(f"tool_parser {calls.name}")
    if not missed:
        return None
    return Verdict("sidecar", f"The sidecar's rules do not match the model's markup. Give it {' and '.join(missed)}.")


def _unexpected_reasoning(subject: Subject, plan: Plan, truth: Reply) -> Verdict | None:
    """A block that closes where the Plan saw none open."""
    reasoning = subject.profile.syntax.reasoning
    if reasoning is None or truth.reasoning or reasoning.closer not in truth.content:
        return None
    thinking = plan.decisions["thinking"]
    if thinking.value == "off" and subject.profile.switchable and subject.engine.prompts:
        return Verdict("model", f"The model closed a reasoning block, though thinking was off ({thinking.why}).")
    facts = (f"{fact} {plan.decisions[fact].value} ({plan.decisions[fact].why})" for fact in _FACTS)
    return Verdict("sidecar", f"The sidecar expected no open reasoning block. Check {' and '.join(facts)}.")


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
    if truth.finish == "length":
        return Verdict("request", "The token limit cut the answer short.")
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
    if not truth.answered:
        return Verdict(
            "model", f"The model {'stopped inside its reasoning, and ' * bool(truth.reasoning)}wrote no answer."
        )
    return None


def _by_parsers(subject: Subject, trip: Trip, truth: Reply, reading: Reading) -> Verdict | None:
    if reading.call_array:
        return None
    # Of a half that the rules leave to the engine, the sidecar has no reading to hold anything against.
    engine, syntax = subject.engine, reading.syntax
    knows_reasoning = syntax.reasoning is not None or not trip.engines.reasoning
    knows_calls = syntax.calls is not None or not trip.engines.calls
    field, knows_all = reading.reasoning_field, knows_reasoning and knows_calls
    shows_reasoning = knows_reasoning and field not in ("inline", "hidden")
    ours = _differences(trip.reply, truth, shows_reasoning, knows_calls, knows_all and field != "inline")
    parses_reasoning, parses_calls = reading.engine_parses_reasoning, reading.engine_parses_calls
    parts = parses_reasoning and knows_reasoning, parses_calls and knows_calls
    theirs = _differences(trip.engines, truth, *parts, all(parts))
    lacks = {
        "reasoning": engine.parses_reasoning is False and truth.reasoning,
        "tool": engine.parses_tools is False and truth.calls,
    }
    if not (ours or theirs) and (missing := [role for role, holds in lacks.items() if holds]):
        text = f"The engine has no {' or '.join(missing)} parser, so it leaves that markup in `content`."
        return Verdict("engine_parser", f"{text} The sidecar mends this reply.")
    if theirs:
        text = f"The engine's parser gets the {_listed(theirs)} wrong."
        if not ours:
            return Verdict("engine_parser", f"{text} The sidecar mends this reply.")
        cure = "Add `in sidecar` to the parser rules" if subject.engine.gives_raw_text else "Start it with no parsers"
        return Verdict("engine_parser", f"{text} {cure}, so that the sidecar gets the raw text.")
    if ours:
        return Verdict("sidecar", f"The sidecar gets the {_listed(ours)} wrong. Please report it.")
    return None


def _differences(reply: Reply, truth: Reply, reasoning: bool, calls: bool, content: bool) -> list[str]:
    """Among the parts asked about. A request may ask for what ended the reply to stay in it."""
    text = without_end_token(reply.content).removesuffix(truth.stop_string or "")
    differs = {
        "reasoning": reasoning and reply.reasoning.split() != truth.reasoning.split(),
        "content": content and truth.content.split() not in (text.split(), reply.content.split()),
        "calls": calls and [(c.name, c.values) for c in reply.calls] != [(c.name, c.values) for c in truth.calls],
    }
    return [part for part, holds in differs.items() if holds]


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
