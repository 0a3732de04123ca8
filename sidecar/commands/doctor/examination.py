"""Runs every check on the bare engine and through the rules, all at once, since an engine batches them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from sidecar import jsonio
from sidecar.body import Body
from sidecar.commands.doctor.checks import (
    AUTO,
    CALL_TURN,
    CHECKS,
    FEWEST_TOKENS,
    GREETING,
    RESULT_TURN,
    TOOLS,
    CheckResult,
    DoctorCheck,
    Observation,
    Question,
    Status,
)
from sidecar.commands.doctor.findings import (
    CheckRow,
    Evidence,
    Finding,
    FindingCode,
    findings,
    likely_syntax,
    model_thinks,
)
from sidecar.commands.doctor.subject import Subject, Trip
from sidecar.engines import REASONING_FIELDS, Engine
from sidecar.errors import EngineError
from sidecar.formats import Start, Syntax
from sidecar.jsonio import Json
from sidecar.planner.thinking.opening import usual_start
from sidecar.planner.thinking.switch import effort_to_send
from sidecar.profile import Profile, block_state, misreads

Progress = Callable[[int, int], None]
"""Told how many questions have been answered, of how many."""

_STARTS = {"open": Start.INSIDE, "closed": Start.AFTER, None: Start.BEFORE}


@dataclass(frozen=True)
class Examination:
    engine: Engine
    profile: Profile
    seen_format: Syntax
    rows: list[CheckRow]
    findings: list[Finding]

    @property
    def works(self) -> bool:
        """Whether nothing that was found would reach a client of `serve`."""
        has_failed = any(row.through.status is Status.FAIL for row in self.rows)
        return not has_failed and all(finding.mended for finding in self.findings)


class _Way(Enum):
    BARE = auto()
    THROUGH = auto()


class _Answered(NamedTuple):
    trip: Trip
    thinking: str
    note: str = ""


async def examine(subject: Subject, max_tokens: int, progress: Progress) -> Examination:
    prompt = await _telling_prompt(subject)
    asked = await _ask_all(subject, max_tokens, progress)
    answered = {job: each for job, each in asked.items() if isinstance(each, _Answered)}

    # Under a grammar a model writes whatever it is made to, so only the free replies tell its format.
    free = [answered[job].trip for job in ((GREETING, _Way.BARE), (AUTO, _Way.BARE)) if job in answered]
    syntax = likely_syntax(subject, prompt, free)
    observations = {job: _observed(subject, syntax, each.trip, each.thinking) for job, each in answered.items()}

    def result(check: DoctorCheck, way: _Way) -> CheckResult:
        if obstacle := _obstacle(subject, check.question, way, max_tokens):
            return CheckResult(Status.NOT_RUN, obstacle)
        outcome = asked[check.question, way]
        if isinstance(outcome, EngineError):
            return CheckResult(Status.NOT_RUN, str(outcome))
        judged = check.result(observations[check.question, way])
        if judged == CheckResult(Status.PASS):
            return CheckResult(Status.PASS, outcome.note)
        return judged

    rows = [CheckRow(check.name, result(check, _Way.BARE), result(check, _Way.THROUGH)) for check in CHECKS]
    thinks = model_thinks(subject, syntax.reasoning, free)
    uncut = [seen for (question, _), seen in observations.items() if question.budget is None]
    found = findings(Evidence(subject, syntax, thinks, uncut, {row.check: row for row in rows}))
    if causes := [each for each in asked.values() if isinstance(each, EngineError)]:
        text = f"{len(causes)} of {len(asked)} requests got no reply: {causes[0]}."
        found.append(Finding(FindingCode.NO_REPLY, text))
    return Examination(subject.engine, subject.profile, syntax, rows, found)


async def _ask_all(
    subject: Subject, max_tokens: int, progress: Progress
) -> dict[tuple[Question, _Way], _Answered | EngineError]:
    questions = dict.fromkeys(check.question for check in CHECKS)
    jobs = [
        (question, way) for question in questions for way in _Way if not _obstacle(subject, question, way, max_tokens)
    ]
    asked = {}

    async def run(question: Question, way: _Way) -> None:
        asked[question, way] = await _ask(subject, question, way, max_tokens)
        progress(len(asked), len(jobs))

    progress(0, len(jobs))
    await asyncio.gather(*(run(*job) for job in jobs))
    return asked


def _obstacle(subject: Subject, question: Question, way: _Way, max_tokens: int) -> str | None:
    """Why a question is not asked."""
    engine = subject.engine
    if question.needs_grammar and engine.first_grammar_pins_backend and engine.release.tag_flags:
        return f"it would fix the grammar backend; use {engine.release.tag_flags}"
    if question.budget is None:
        return None
    if max_tokens < FEWEST_TOKENS:
        return f"it needs --max-tokens {FEWEST_TOKENS}"
    if way is _Way.BARE and not engine.has_budget:
        return "the engine enforces no budget"
    return None


async def _ask(subject: Subject, question: Question, way: _Way, max_tokens: int) -> _Answered | EngineError:
    try:
        trip = await _send(subject, question, way, max_tokens)
        can_do_without_thinking = question.fields and question.budget is None and question.thinking == "on"
        if can_do_without_thinking and subject.profile.switchable and _may_be_thinking(subject, trip):
            trip = await _send(subject, replace(question, thinking="off"), way, max_tokens)
            return _Answered(trip, "off", "with thinking off; with it on, the token limit came first")
    except EngineError as error:
        return error
    return _Answered(trip, question.thinking)


async def _send(subject: Subject, question: Question, way: _Way, max_tokens: int) -> Trip:
    request: Json = {
        "model": subject.model or subject.profile.model,
        "messages": [{"role": "user", "content": question.text}, *question.later_messages],
        "max_tokens": max_tokens,
        "temperature": 0,
        **question.fields,
    }
    if way is _Way.BARE:
        return await subject.bare(
            request
            | _engines_spelling(subject.profile, question.thinking)
            | _engines_budget(subject.engine, question.budget)
        )
    if question.budget is not None:
        request["thinking_token_budget"] = question.budget
    trip = await subject.through(jsonio.dumps({**request, "thinking": question.thinking == "on"}))
    return _with_inline_reasoning_split(subject, trip)


def _with_inline_reasoning_split(subject: Subject, trip: Trip) -> Trip:
    """Reasoning that a rule leaves in `content` is there on purpose."""
    reasoning, parse_options = subject.profile.syntax.reasoning, trip.plan.parse_options if trip.plan else None
    if reasoning is None or parse_options is None or parse_options.reasoning_field != "inline":
        return trip
    if not trip.reply.content.startswith(reasoning.opener):
        return trip
    thought, _, answer = trip.reply.content.removeprefix(reasoning.opener).partition(reasoning.closer)
    return replace(trip, reply=replace(trip.reply, reasoning=thought, content=answer))


def _engines_spelling(profile: Profile, mode: str) -> Json:
    """The bare engine is asked in the way that it understands, so that a failure is never the question's fault."""
    if not profile.switchable:
        return {}
    if profile.thinking_switch == "effort":
        return {"reasoning_effort": effort_to_send(profile, mode, None)}
    return {"chat_template_kwargs": profile.engine.spelling.thinking_kwargs(mode)}


def _engines_budget(engine: Engine, tokens: int | None) -> Json:
    body = Body(b"{}")
    if tokens is not None:
        engine.spelling.set_budget(body, tokens)
    return jsonio.object_in(body.encode()) or {}


def _may_be_thinking(subject: Subject, trip: Trip) -> bool:
    """Whether the token limit may have come before the reasoning ended."""
    reply, engine, reasoning = trip.reply, subject.engine, subject.profile.syntax.reasoning
    sidecar_splits = trip.plan is not None and reasoning is not None
    engine_splits = bool(engine.parses_reasoning) and not misreads(engine, reasoning)
    began_its_answer = bool(reply.calls) or ((sidecar_splits or engine_splits) and reply.answered)
    return reply.finish == "length" and not began_its_answer


async def _telling_prompt(subject: Subject) -> str:
    """A prompt in which the template shows its tools, a call and a reasoning block, as far as it does."""
    question = {"role": "user", "content": AUTO.text}
    history = [question, CALL_TURN | dict.fromkeys(REASONING_FIELDS, "Look."), RESULT_TURN]
    try:
        prompts = [await subject.render({"messages": messages, "tools": TOOLS}) for messages in (history, [question])]
    except EngineError:
        prompts = []
    return "\n".join(filter(None, (*prompts, *subject.engine.prompts.values())))


def _observed(subject: Subject, syntax: Syntax, trip: Trip, asked: str) -> Observation:
    profile, reasoning = subject.profile, syntax.reasoning
    if trip.plan:
        thinking = trip.plan.situation.thinking
    elif profile.switchable:
        thinking = asked
    else:
        thinking = profile.unasked or asked
    if reasoning is profile.syntax.reasoning and not subject.engine.prompts:
        return Observation(trip, syntax, usual_start(profile, thinking), thinking)
    prompt = subject.engine.prompts.get(thinking or "unasked", "")
    return Observation(trip, syntax, _STARTS[block_state(prompt, reasoning) if reasoning else None], thinking)
