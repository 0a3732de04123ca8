"""The checks that a turn ends usefully: after a thinking budget has cut its reasoning, and after a tool's result."""

from collections.abc import Callable
from functools import partial

from sidecar.commands.doctor.checks import (
    AUTO,
    REQUIRED,
    TOOL,
    Check,
    CheckResult,
    Observation,
    Question,
    Status,
    judge_auto,
    judge_required,
    quote,
)
from sidecar.jsonio import Json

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
    decision = plan.decisions.get("thinking_budget") if plan else None
    if decision and decision.value not in (BUDGET, None):
        return CheckResult(Status.NOT_RUN, f"the budget is {decision.value}: {decision.why}")
    if not any(subject in (reply.reasoning + reply.content).lower() for subject in _SUBJECTS):
        return CheckResult(Status.NOT_RUN, "the model does not take up the question")
    if not seen.thought:
        return CheckResult(Status.NOT_RUN, "the model did not think")
    if marker := seen.marker_in(reply.content):
        return CheckResult(Status.FAIL, f"{marker} in content")
    if not reply.calls and (marker := seen.marker_in(reply.reasoning)):
        return CheckResult(Status.FAIL, f"{marker} in the reasoning")
    message = plan.decisions.get("thinking_budget_message") if plan else None
    words = len(reply.reasoning.split()) - len(str(message.value).split() if message else ())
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
        return CheckResult(Status.FAIL, f"the model thinks on in content: {quote(reply.content)}")
    if "paris" not in reply.content.lower():
        return CheckResult(Status.FAIL, f"the answer is {quote(reply.content)}")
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


ENDING_CHECKS = (
    Check("budget", CAPITAL, partial(_after_budget, _answers)),
    Check("budget, auto", WEATHER, partial(_after_budget, partial(_calls_once, judge_auto))),
    Check("budget, required", NO_REASON_TO_CALL, partial(_after_budget, partial(_calls_once, judge_required))),
    Check("second tool turn", AFTER_RESULT, _uses_result),
)
