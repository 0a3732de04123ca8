"""Fits the instructions: `developer` messages, several system messages, and those that come late."""

from sidecar.engines import Shape
from sidecar.planner.history.conversation import Conversation, Message, content_of, has_calls, joined, merged, read

INSTRUCTING = ("system", "developer")
NOTE = "roles_fitted"


def fit_roles(conversation: Conversation, unfit: frozenset[Shape]) -> None:
    places = [place for place, role in enumerate(conversation.roles) if role in INSTRUCTING]
    if not places or any("tools" in conversation.messages[place] for place in places):
        return  # the role and the place of a message that declares tools are part of its meaning
    _rename_developers(conversation, places, unfit)
    leading = _count_leading(conversation.roles)
    if has_late_system(conversation.roles) and not unfit.isdisjoint((Shape.LATE_SYSTEM, Shape.SYSTEM)):
        conversation.replace(with_late_system_folded(conversation.messages, conversation.roles), NOTE)
    head = conversation.messages[:leading]
    system_count = conversation.roles[:leading].count("system")
    if system_count and Shape.SYSTEM in unfit:
        _give_to_user(conversation, head)
    elif system_count and leading > 1 and Shape.SECOND_SYSTEM in unfit:
        conversation.replace([merged(head), *conversation.messages[leading:]], NOTE)


def _rename_developers(conversation: Conversation, places: list[int], unfit: frozenset[Shape]) -> None:
    for place in places:
        is_unfit = Shape.DEVELOPER in unfit or (place > 0 and Shape.LATER_DEVELOPER in unfit)
        if is_unfit and conversation.roles[place] == "developer":
            conversation.messages[place]["role"] = conversation.roles[place] = "system"
            conversation.note(NOTE)


def has_late_system(roles: list[str]) -> bool:
    return "system" in roles[_count_leading(roles) :]


def with_late_system_folded(messages: list[Message], roles: list[str]) -> list[Message]:
    """Puts each late system message where it stood, at the end of the user's message or the result before it.

    At the top it would change the whole prompt. As a user's message of its own it would end the model's turn, and
    many templates then drop that turn's reasoning.
    """
    leading = _count_leading(roles)
    fitted = messages[:leading]
    notes: list[str | list[object]] = []  # for the last of `fitted`
    for message, role in zip(messages[leading:], roles[leading:], strict=True):
        if role == "system":
            notes.append(joined("<system>", content_of(message), "</system>", gap="\n"))
            continue
        would_part_call_from_result = bool(notes) and role == "tool" and has_calls(fitted[-1])
        if notes and not would_part_call_from_result:
            _attach(fitted, notes)
            notes = []
        fitted.append(message)
    if notes:
        _attach(fitted, notes)
    return fitted


def _count_leading(roles: list[str]) -> int:
    return next((place for place, role in enumerate(roles) if role not in INSTRUCTING), len(roles))


def _attach(fitted: list[Message], notes: list[str | list[object]]) -> None:
    last = fitted[-1]
    if read(last, "role") in ("user", "tool"):
        fitted[-1] = {**last, "content": joined(content_of(last), *notes)}
    else:
        fitted.append({"role": "user", "content": joined(*notes)})


def _give_to_user(conversation: Conversation, head: list[Message]) -> None:
    """For a template with no place for a system message."""
    opening = len(head) + (conversation.roles[len(head) : len(head) + 1] == ["user"])
    first = {"role": "user", "content": joined(*map(content_of, conversation.messages[:opening]))}
    conversation.replace([first, *conversation.messages[opening:]], NOTE)
