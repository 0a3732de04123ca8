"""Fits the order of turns, for templates that want the user first and the two sides to alternate."""

from itertools import groupby, pairwise

from sidecar.engines import REASONING_FIELDS, Shape
from sidecar.jsonio import as_objects, as_text
from sidecar.planner.history.conversation import Conversation, Message, has_calls, joined, merged, read

# The least that makes a turn: some templates refuse an empty one.
_USERS_FILLER = "Continue."
_ASSISTANTS_FILLER = "OK."
_NOTE = "turns_fitted"


def merge_neighbours(conversation: Conversation, role: str) -> None:
    if (role, role) not in pairwise(conversation.roles):
        return
    fitted: list[Message] = []
    for run_role, run in groupby(zip(conversation.roles, conversation.messages, strict=True), lambda pair: pair[0]):
        messages = [message for _, message in run]
        if run_role == role and len(messages) > 1:
            fitted.append(_one_turn(messages))
        else:
            fitted += messages
    conversation.replace(fitted, _NOTE)


def _one_turn(messages: list[Message]) -> Message:
    turn = merged(messages)
    for name in REASONING_FIELDS:
        if reasoning := joined(*(as_text(read(message, name)) for message in messages)):
            turn[name] = reasoning
    if calls := [call for message in messages for call in as_objects(read(message, "tool_calls"))]:
        turn["tool_calls"] = calls
    return turn


def open_with_user(conversation: Conversation, unfit: frozenset[Shape]) -> None:
    messages, roles = conversation.messages, conversation.roles
    first = next((place for place, role in enumerate(roles) if role not in ("system", "developer")), len(roles))
    if first == len(roles):
        is_unfit = bool(roles) and Shape.SYSTEM_ALONE in unfit
    elif roles[first] == "tool" or has_calls(messages[first]):
        is_unfit = not unfit.isdisjoint((Shape.NO_USER, Shape.ASSISTANT_FIRST))  # also once a user has spoken
    elif roles[first] == "assistant":
        is_unfit = Shape.ASSISTANT_FIRST in unfit or (Shape.NO_USER in unfit and "user" not in roles)
    else:
        return
    if is_unfit:
        conversation.replace([*messages[:first], {"role": "user", "content": _USERS_FILLER}, *messages[first:]], _NOTE)


def answer_results(conversation: Conversation) -> None:
    """Put a turn of the assistant's between a result and a user's message.

    Such templates count neither calls nor results, so a result that follows a plain answer needs none.
    """
    if ("tool", "user") not in pairwise(conversation.roles):
        return
    fitted: list[Message] = []
    has_answered, previous = False, ""
    for message, role in zip(conversation.messages, conversation.roles, strict=True):
        if (previous, role) == ("tool", "user") and not has_answered:
            fitted.append({"role": "assistant", "content": _ASSISTANTS_FILLER})
        if role != "tool":
            has_answered = role == "assistant" and not has_calls(message)
        fitted.append(message)
        previous = role
    if len(fitted) > len(conversation.messages):
        conversation.replace(fitted, _NOTE)
