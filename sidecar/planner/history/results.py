"""Pairs results with their calls: in the calls' order, one call a turn, and as a user's text if the call is gone."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from sidecar.engines import Shape
from sidecar.formats import CallFormat
from sidecar.jsonio import Json, as_objects, as_text
from sidecar.planner.history.conversation import Conversation, Message, content_of, has_calls, joined, read

SHAPES = frozenset({Shape.STRAY_RESULT, Shape.RESULT_ORDER, Shape.PARALLEL_CALLS})
_AS_TEXT = "The result of the tool call:"
_STRAY = "The result of an earlier tool call:"


@dataclass(slots=True)
class _Round:
    """A message, and the results that come right after it. Only a history that opens with results has no message."""

    message: Message | None
    results: list[Message] = field(default_factory=list)


def fit_results(conversation: Conversation, unfit: frozenset[Shape]) -> None:
    if "tool" not in conversation.roles:
        return
    before: list[Message] = [{}, *conversation.messages]
    if all(has_calls(before[place]) for place, role in enumerate(conversation.roles) if role == "tool"):
        return  # no turn has two results, and each result has a call
    fitted: list[Message] = []
    known_ids: set[str] = set()
    for each in _rounds(conversation):
        calls = as_objects(read(each.message or {}, "tool_calls"))
        known_ids.update(as_text(call.get("id")) for call in calls)
        fitted += _fitted_round(each, calls, known_ids, unfit)
    if list(map(id, fitted)) != list(map(id, conversation.messages)):
        conversation.replace(fitted, "results_fitted")


def mark_results(conversation: Conversation, syntax: CallFormat) -> None:
    """A template that knows nothing of calls shows a result as the user's words, and the model calls again."""
    opener, closer = syntax.result_opener, syntax.result_closer
    for message, role in zip(conversation.messages, conversation.roles, strict=True):
        if role != "tool" or not opener:
            continue
        content = content_of(message)
        if not (isinstance(content, str) and content.startswith(opener.strip())):
            message["content"] = joined(opener, content, closer, gap="")
            conversation.note("results_fitted")


def give_results_to_user(conversation: Conversation) -> None:
    """For a template that has no role for them."""
    if "tool" not in conversation.roles:
        return
    fitted: list[Message] = []
    for each in _rounds(conversation):
        if each.message is not None:
            fitted.append(each.message)
        if each.results:
            texts = [joined(_AS_TEXT, content_of(result), gap="\n") for result in each.results]
            fitted.append({"role": "user", "content": joined(*texts)})
    conversation.replace(fitted, "results_fitted")


def _rounds(conversation: Conversation) -> list[_Round]:
    rounds = [_Round(None)]
    for message, role in zip(conversation.messages, conversation.roles, strict=True):
        if role == "tool":
            rounds[-1].results.append(message)
        else:
            rounds.append(_Round(message))
    return rounds


def _fitted_round(given: _Round, calls: list[Json], known_ids: set[str], unfit: frozenset[Shape]) -> list[Message]:
    head = [] if given.message is None else [given.message]
    is_plain = len(calls) == len(given.results) <= 1
    if is_plain or not given.results:
        return head + given.results
    answers, others = _paired(calls, given.results)
    if others and len(answers) < len(calls):
        return head + given.results  # the ids do not say which call these answer, so their order has to

    strays = []
    if Shape.STRAY_RESULT in unfit:
        strays = [result for result in others if _call_id(result) not in known_ids]
        others = [result for result in others if _call_id(result) in known_ids]
    if Shape.PARALLEL_CALLS in unfit and len(answers) == len(calls) > 1:
        fitted = _one_call_a_turn(head[0], calls, answers) + others
    elif Shape.RESULT_ORDER in unfit or strays:
        fitted = head + answers + others
    else:
        fitted = head + given.results
    if strays:
        texts = [joined(_STRAY, content_of(result), gap="\n") for result in strays]
        fitted.append({"role": "user", "content": joined(*texts)})
    return fitted


def _paired(calls: list[Json], results: list[Message]) -> tuple[list[Message], list[Message]]:
    """The results that answer these calls, in the calls' order; and the others."""
    waiting: dict[str, deque[Message]] = defaultdict(deque)
    for result in results:
        waiting[_call_id(result)].append(result)
    answers = [queue.popleft() for call in calls if (queue := waiting[as_text(call.get("id"))])]
    paired = set(map(id, answers))
    return answers, [result for result in results if id(result) not in paired]


def _one_call_a_turn(turn: Message, calls: list[Json], answers: list[Message]) -> list[Message]:
    fitted: list[Message] = []
    for call, answer in zip(calls, answers, strict=True):
        fitted += [{**turn, "tool_calls": [call]}, answer]
        turn = {"role": "assistant", "content": ""}
    return fitted


def _call_id(result: Message) -> str:
    return as_text(read(result, "tool_call_id"))
