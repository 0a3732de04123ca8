"""The questions that the doctor asks, and how it judges each answer. What proves nothing is `not run`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial
from typing import NamedTuple

from sidecar.commands.doctor.replies import Output, parsed
from sidecar.commands.doctor.subject import Trip
from sidecar.formats import Start, Syntax, Tool
from sidecar.jsonio import Json, object_in

_LONGEST_QUOTE = 40

# Every value is an enum, so that under a grammar any model comes to an end within a few tokens.
_PLACE = {"location": {"enum": ["Paris", "Tokyo"]}, "unit": {"enum": ["celsius", "fahrenheit"]}}
_SCHEMA: Json = {
    "type": "object",
    "properties": {name: {"type": "string", **values} for name, values in _PLACE.items()},
    "required": list(_PLACE),
    "additionalProperties": False,
}
_FUNCTION = {"name": "get_weather", "description": "Get the current weather in a given location", "parameters": _SCHEMA}
TOOL = Tool("get_weather", _SCHEMA)
TOOLS = [{"type": "function", "function": _FUNCTION}]


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    NOT_RUN = "not run"


class CheckResult(NamedTuple):
    status: Status
    detail: str = ""


class Misplaced(CheckResult):
    """A failure in which text arrived in the wrong field, as it does under the wrong parser."""


@dataclass(frozen=True, eq=False)
class Question:
    text: str
    thinking: str = "on"
    fields: Json = field(default_factory=dict)
    budget: int | None = None
    later_messages: tuple[Json, ...] = ()

    @property
    def needs_grammar(self) -> bool:
        return "response_format" in self.fields or self.fields.get("tool_choice") == "required"


GREETING = Question("Hi, how are you?")
UNTHINKING = Question(GREETING.text, "off")
AUTO = Question("What is the weather in Paris?", fields={"tools": TOOLS, "tool_choice": "auto"})
REQUIRED = Question(
    GREETING.text,
    fields={"tools": [{"type": "function", "function": {**_FUNCTION, "strict": True}}], "tool_choice": "required"},
)
IN_SCHEMA = Question(
    "Name a city and a unit of temperature, in JSON.",
    fields={"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": _SCHEMA}}},
)


@dataclass(frozen=True)
class Observation:
    """A trip, with what is needed to judge it."""

    trip: Trip
    syntax: Syntax
    """The format that the model really writes, as far as that is known."""
    start: Start
    thinking: str | None

    @property
    def reply(self) -> Output:
        return self.trip.reply

    @cached_property
    def truth(self) -> Output | None:
        """What the raw generation holds."""
        if self.trip.raw is None:
            return None
        return parsed(self.trip.raw, self.syntax, self.start, [TOOL], self.trip.engines)

    @property
    def thought(self) -> bool:
        """Whether the model reasoned, wherever that text ended up."""
        source, reasoning = self.truth or self.reply, self.syntax.reasoning
        if reasoning is None:
            return bool(self.reply.reasoning.strip())
        before, closer, _ = source.content.partition(reasoning.closer)
        return self.has_words(source.reasoning) or (bool(closer) and self.has_words(before))

    def has_words(self, text: str) -> bool:
        for marker in self._markers():
            text = text.replace(marker, "")
        return bool(text.strip())

    def stray_marker(self) -> str | None:
        """One that should have done a job. A marker that the model wrote where it means nothing is just text."""
        reply, truth, reasoning = self.reply, self.truth or Output(), self.syntax.reasoning
        for marker in self._markers():
            if reply.content.count(marker) > truth.content.count(marker):
                return f"{marker} in content"
        if reasoning and reasoning.closer in reply.reasoning:
            return f"{reasoning.closer} in the reasoning"
        return None

    def marker_in(self, text: str) -> str | None:
        return next((marker for marker in self._markers() if marker and marker in text), None)

    def _markers(self) -> list[str]:
        markers: list[str] = []
        if reasoning := self.syntax.reasoning:
            markers += (reasoning.closer, reasoning.opener)
        if calls := self.syntax.calls:
            markers += calls.openers
        return [marker.strip() for marker in markers]


def _split(seen: Observation) -> CheckResult:
    reply, truth = seen.reply, seen.truth
    if marker := seen.stray_marker():
        return Misplaced(Status.FAIL, marker)
    if truth and truth.answered and reply.reasoning and not reply.answered:
        return Misplaced(Status.FAIL, "the answer is in the reasoning")
    if seen.has_words(reply.reasoning):
        return CheckResult(Status.PASS, "" if reply.answered else "no answer within the token limit")
    if not seen.thought:
        return CheckResult(Status.NOT_RUN, "the model did not think")
    if reply.answered:
        return Misplaced(Status.FAIL, "the reasoning is in content")
    return CheckResult(Status.FAIL, "the reasoning is lost")


def _thinks(seen: Observation) -> CheckResult:
    if seen.thought:
        return CheckResult(Status.PASS)
    return CheckResult(Status.NOT_RUN, "the model did not think")


def _does_not_think(seen: Observation) -> CheckResult:
    if seen.thought:
        return CheckResult(Status.FAIL, "the model still thinks")
    if seen.reply.reasoning.strip():
        return Misplaced(Status.FAIL, "the answer is in the reasoning")
    if seen.syntax.reasoning is None:
        return CheckResult(Status.NOT_RUN, "no known reasoning markers to look for")
    if not seen.has_words(seen.reply.content):
        return CheckResult(Status.NOT_RUN, "the model wrote no answer")
    return CheckResult(Status.PASS)


def _auto(seen: Observation) -> CheckResult:
    reply, truth = seen.reply, seen.truth
    if not reply.calls and truth and truth.calls:
        return CheckResult(Status.FAIL, "the call is in content" if reply.content.strip() else "the call is lost")
    if marker := seen.stray_marker():
        return Misplaced(Status.FAIL, marker)
    if not reply.calls:
        return CheckResult(
            Status.NOT_RUN, "no call within the token limit" if reply.cut else "the model chose not to call"
        )
    if reply.calls[0].values is None:
        return CheckResult(Status.FAIL, "the arguments are not JSON")
    return CheckResult(Status.PASS)


def _required(seen: Observation) -> CheckResult:
    reply = seen.reply
    if reply.content.strip():
        lead = "stray" if reply.calls else "no call;"
        return CheckResult(Status.FAIL, f"{lead} content {_quoted(reply.content)}")
    if reply.calls and reply.calls[0].name == TOOL.name and _fits(reply.calls[0].values):
        return CheckResult(Status.PASS)
    if reply.cut:
        return CheckResult(Status.NOT_RUN, "no call within the token limit")
    return CheckResult(Status.FAIL, "the call does not fit the tool" if reply.calls else "no call")


def _in_schema(seen: Observation) -> CheckResult:
    reply = seen.reply
    if _fits(object_in(reply.content)):
        return _reasoned_first(seen)
    may_become_json = reply.content.lstrip()[:1] in ("", "{")
    if reply.cut and may_become_json:
        return CheckResult(Status.NOT_RUN, "no answer within the token limit")
    if _fits(object_in(reply.reasoning)):
        return Misplaced(Status.FAIL, "the answer is in the reasoning")
    return CheckResult(Status.FAIL, f"content {_quoted(reply.content)}" if reply.content else "no answer")


def _reasoned_first(seen: Observation) -> CheckResult:
    """A prompt that opens a reasoning block which the output never closes shows a grammar with no owner."""
    reasoning, raw = seen.syntax.reasoning, seen.trip.raw
    skipped = reasoning and raw is not None and reasoning.closer not in raw and not seen.reply.reasoning
    if skipped and seen.start is Start.INSIDE:
        return CheckResult(Status.FAIL, "the grammar keeps the model from thinking")
    return CheckResult(Status.PASS)


def _fits(values: object) -> bool:
    if not isinstance(values, dict) or values.keys() != _PLACE.keys():
        return False
    return all(values[name] in allowed["enum"] for name, allowed in _PLACE.items())


def _quoted(text: str) -> str:
    text = " ".join(text.split())
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return f"`{text}`"


@dataclass(frozen=True)
class DoctorCheck:
    name: str
    question: Question
    judge: Callable[[Observation], CheckResult]

    @property
    def is_about_thinking(self) -> bool:
        return not self.question.fields or self.question.budget is not None

    def result(self, seen: Observation) -> CheckResult:
        if seen.reply.error:
            return CheckResult(Status.FAIL, seen.reply.error)
        if self.is_about_thinking and seen.thinking not in (self.question.thinking, None):
            why = seen.trip.plan.decisions["thinking"].why if seen.trip.plan else "the model has no switch"
            return CheckResult(Status.NOT_RUN, f"thinking stays {seen.thinking}: {why}")
        return self.judge(seen)


BUDGET = 20
FEWEST_TOKENS = 3 * BUDGET
"""The `max_tokens` that leave room for a call after the budget."""
_FEWEST_WORDS_AT_BUDGET = BUDGET // 3
_MOST_WORDS_AT_BUDGET = 2 * BUDGET  # the sidecar's watch on a stream may be late
_MOST_WORDS_IN_ANSWER = 40  # to a question that asks for one
_SUBJECTS = ("paris", "france")
_DEGREES = "17"

_CALL: Json = {
    "id": "call00001",  # Mistral's templates want nine letters or digits
    "type": "function",
    "function": {"name": TOOL.name, "arguments": '{"location": "Paris", "unit": "celsius"}'},
}
CALL_TURN: Json = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
RESULT_TURN: Json = {"role": "tool", "tool_call_id": _CALL["id"], "content": f"Sunny, {_DEGREES} degrees."}

CAPITAL = Question("What is the capital of France? Answer with one word.", budget=BUDGET)
WEATHER = Question("What is the weather in Paris, in celsius?", fields=AUTO.fields, budget=BUDGET)
NO_REASON_TO_CALL = Question("Hi, I live in Paris.", fields=REQUIRED.fields, budget=BUDGET)
AFTER_RESULT = Question(AUTO.text, "off", AUTO.fields, later_messages=(CALL_TURN, RESULT_TURN))


def _after_budget(judge: Callable[[Observation], CheckResult], seen: Observation) -> CheckResult:
    """What follows the cut is judged only if there was one, in a thought about the question."""
    reply, plan = seen.reply, seen.trip.plan
    budget = plan.budget if plan else None
    if plan and budget and budget.tokens != BUDGET:
        return CheckResult(Status.NOT_RUN, f"the budget is {budget.tokens}: {plan.decisions['thinking_budget'].why}")
    if not any(subject in (reply.reasoning + reply.content).lower() for subject in _SUBJECTS):
        return CheckResult(Status.NOT_RUN, "the model does not take up the question")
    if not seen.thought:
        return CheckResult(Status.NOT_RUN, "the model did not think")
    if marker := seen.marker_in(reply.content):
        return CheckResult(Status.FAIL, f"{marker} in content")
    if not reply.calls and (marker := seen.marker_in(reply.reasoning)):
        return CheckResult(Status.FAIL, f"{marker} in the reasoning")
    words = len(reply.reasoning.split()) - len(budget.message.split() if budget else ())
    if words > _MOST_WORDS_AT_BUDGET:
        return CheckResult(Status.FAIL, f"{words} words of reasoning, under a budget of {BUDGET} tokens")
    result = judge(seen)
    if result.status is Status.PASS and words < _FEWEST_WORDS_AT_BUDGET:
        return CheckResult(Status.NOT_RUN, "the model ended its reasoning within the budget")
    return result


def _answers(seen: Observation) -> CheckResult:
    reply = seen.reply
    if not reply.content.strip():
        return CheckResult(Status.FAIL, "no answer")
    if reply.cut or len(reply.content.split()) > _MOST_WORDS_IN_ANSWER:
        return CheckResult(Status.FAIL, f"the model thinks on in content: {_quoted(reply.content)}")
    if "paris" not in reply.content.lower():
        return CheckResult(Status.FAIL, f"the answer is {_quoted(reply.content)}")
    return CheckResult(Status.PASS)


def _calls_once(judge: Callable[[Observation], CheckResult], seen: Observation) -> CheckResult:
    reply = seen.reply
    if len(set(reply.calls)) < len(reply.calls):
        return CheckResult(Status.FAIL, "the same call more than once")
    if reply.cut and not reply.calls:
        return CheckResult(Status.FAIL, "no call within the token limit")
    return judge(seen)


def _uses_result(seen: Observation) -> CheckResult:
    reply = seen.reply
    if any(call.name == TOOL.name for call in (*reply.calls, *(seen.truth or reply).calls)):
        return CheckResult(Status.FAIL, "the model calls again, so a tool loop would not end")
    if _DEGREES not in reply.content:
        return CheckResult(Status.NOT_RUN, "the reply does not use the result")
    if marker := seen.stray_marker():
        return CheckResult(Status.FAIL, marker)
    return CheckResult(Status.PASS)


CHECKS = (
    DoctorCheck("reasoning split", GREETING, _split),
    DoctorCheck("thinking on", GREETING, _thinks),
    DoctorCheck("thinking off", UNTHINKING, _does_not_think),
    DoctorCheck("tool_choice auto", AUTO, _auto),
    DoctorCheck("tool_choice required", REQUIRED, _required),
    DoctorCheck("JSON schema", IN_SCHEMA, _in_schema),
    DoctorCheck("budget", CAPITAL, partial(_after_budget, _answers)),
    DoctorCheck("budget, auto", WEATHER, partial(_after_budget, partial(_calls_once, _auto))),
    DoctorCheck("budget, required", NO_REASON_TO_CALL, partial(_after_budget, partial(_calls_once, _required))),
    DoctorCheck("second tool turn", AFTER_RESULT, _uses_result),
)
