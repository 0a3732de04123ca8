"""Runs every check on the bare engine and through the rules, all at once, since an engine batches them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from sidecar import jsonio
from sidecar.doctor.checks import AUTO, CHECKS, GREETING, NOT_RUN, PASS, TOOL, TOOLS, Check, Question, Result, Seen
from sidecar.doctor.findings import Evidence, Finding, findings, likely_syntax
from sidecar.doctor.subject import Subject, Trip
from sidecar.engines import Engine
from sidecar.engines.base import thinking_kwargs
from sidecar.errors import EngineError
from sidecar.formats import Start, Syntax
from sidecar.jsonio import Json
from sidecar.request.facts import block_state
from sidecar.request.opening import usual_start
from sidecar.request.profile import Profile, misreads
from sidecar.request.spellings import effort_to_send

Progress = Callable[[int, int], None]
"""Told how many questions have been answered, of how many."""

_STARTS = {"open": Start.INSIDE, "closed": Start.AFTER, None: Start.BEFORE}


class Row(NamedTuple):
    check: str
    bare: Result
    through: Result


@dataclass(frozen=True)
class Examination:
    engine: Engine
    profile: Profile
    seen_format: Syntax
    rows: list[Row]
    findings: list[Finding]


class _Asked(NamedTuple):
    trip: Trip | None
    """None: the engine gave no reply."""
    thinking: str
    note: str = ""


async def examine(subject: Subject, max_tokens: int, progress: Progress) -> Examination:
    jobs = [(question, bare) for question in dict.fromkeys(c.question for c in CHECKS) for bare in (True, False)]
    asked: dict[tuple[Question, bool], _Asked] = {}

    async def run(question: Question, bare: bool) -> None:
        asked[question, bare] = await _ask(subject, question, bare, max_tokens)
        progress(len(asked), len(jobs))

    progress(0, len(jobs))
    prompt = await _telling_prompt(subject)
    await asyncio.gather(*(run(*job) for job in jobs))

    # Under a grammar a model writes whatever it is made to, so only the free replies tell its format.
    free = [trip for question in (GREETING, AUTO) if (trip := asked[question, True].trip)]
    syntax = likely_syntax(subject, [prompt, *(trip.raw or trip.reply.content for trip in free)])
    seen = {job: _seen(subject, syntax, each.trip, each.thinking) for job, each in asked.items() if each.trip}

    def result(check: Check, bare: bool) -> Result:
        note = asked[check.question, bare].note
        if (check.question, bare) not in seen:
            return Result(NOT_RUN, note)
        status, detail = check.result(seen[check.question, bare])
        return Result(status, detail or (note if status == PASS else ""))

    rows = [Row(check.name, result(check, True), result(check, False)) for check in CHECKS]
    evidence = Evidence(subject, syntax, list(seen.values()), {row.check: (row.bare, row.through) for row in rows})
    silent = [each.note for each in asked.values() if each.trip is None]
    unanswered = (
        [Finding("no_reply", f"{len(silent)} of {len(jobs)} requests got no reply: {silent[0]}.")] if silent else []
    )
    return Examination(subject.engine, subject.profile, syntax, rows, findings(evidence) + unanswered)


async def _ask(subject: Subject, question: Question, bare: bool, max_tokens: int) -> _Asked:
    try:
        trip = await _send(subject, question, bare, max_tokens)
        if question.fields and subject.profile.switchable and _may_be_thinking(subject, trip):
            trip = await _send(subject, replace(question, thinking="off"), bare, max_tokens)
            return _Asked(trip, "off", "with thinking off; with it on, the token limit came first")
    except EngineError as error:
        return _Asked(None, question.thinking, str(error))
    return _Asked(trip, question.thinking)


async def _send(subject: Subject, question: Question, bare: bool, max_tokens: int) -> Trip:
    request = {
        "model": subject.model or subject.profile.model,
        "messages": [{"role": "user", "content": question.text}],
        "max_tokens": max_tokens,
        "temperature": 0,
        **question.fields,
    }
    if bare:
        return await subject.bare({**request, **_engines_spelling(subject.profile, question.thinking)})
    trip = await subject.through(jsonio.dumps({**request, "thinking": question.thinking == "on"}))
    reasoning, reading = subject.profile.syntax.reasoning, trip.plan.reading if trip.plan else None
    if (
        reasoning
        and reading
        and reading.reasoning_field == "inline"
        and trip.reply.content.startswith(reasoning.opener)
    ):
        thought, _, answer = trip.reply.content.removeprefix(reasoning.opener).partition(reasoning.closer)
        return replace(trip, reply=replace(trip.reply, reasoning=thought, content=answer))  # it is there on purpose
    return trip


def _engines_spelling(profile: Profile, mode: str) -> Json:
    """The bare engine is asked in the way that it understands, so that a failure is never the question's fault."""
    if not profile.switchable:
        return {}
    if profile["thinking_switch"] == "effort":
        return {"reasoning_effort": effort_to_send(profile, mode, None)}
    return {"chat_template_kwargs": thinking_kwargs(mode)}


def _may_be_thinking(subject: Subject, trip: Trip) -> bool:
    """Whether the token limit may have come before the reasoning ended."""
    reply, engine, reasoning = trip.reply, subject.engine, subject.profile.syntax.reasoning
    splits = (trip.plan and reasoning) or (engine.parses_reasoning and not misreads(engine, reasoning))
    return reply.finish == "length" and not reply.calls and not (splits and reply.content.strip())


async def _telling_prompt(subject: Subject) -> str:
    """A prompt in which the template shows its tools, a call and a reasoning block, as far as it does."""
    call = {"id": "call00001", "type": "function", "function": {"name": TOOL.name, "arguments": '{"location": "Oslo"}'}}
    question = {"role": "user", "content": AUTO.text}
    history = [
        question,
        {"role": "assistant", "content": "", "reasoning": "Look.", "reasoning_content": "Look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "21"},
    ]
    try:
        prompts = [await subject.render({"messages": messages, "tools": TOOLS}) for messages in (history, [question])]
    except EngineError:
        prompts = []
    return "\n".join(filter(None, (*prompts, *subject.engine.prompts.values())))


def _seen(subject: Subject, syntax: Syntax, trip: Trip, asked: str) -> Seen:
    profile, reasoning = subject.profile, syntax.reasoning
    thinking = asked if profile.switchable else profile.unasked or asked
    if trip.plan:
        thinking = trip.plan.decisions["thinking"].value
    if reasoning is profile.syntax.reasoning and not subject.engine.prompts:
        return Seen(trip, syntax, usual_start(profile, thinking), thinking)
    prompt = subject.engine.prompts.get(thinking or "unasked", "")
    return Seen(trip, syntax, _STARTS[block_state(prompt, reasoning) if reasoning else None], thinking)
