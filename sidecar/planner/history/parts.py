"""Puts a line of text in place of each content part that the model cannot take.

An agent sends its whole history with every request, so one such part would otherwise end its run for good.
"""

from itertools import islice
from typing import Any

from sidecar.engines import Histories
from sidecar.jsonio import Json, as_text
from sidecar.planner.history.conversation import Conversation, has_parts, read

_NOUNS = {"image": "A picture", "audio": "A sound recording", "video": "A video", "file": "A file"}
_LEFT_OUT = "[{} was left out here, because this model cannot take it.]"
THINKING_TYPES = ("thinking", "reasoning")  # an assistant's go to its reasoning field


def replace_parts(conversation: Conversation, histories: Histories, *, spared: int | None = None) -> None:
    """The message at the place `spared` is left for the engine to judge."""
    if not histories.refused_parts and not histories.known_parts:
        return
    for place, message in enumerate(conversation.messages):
        if place == spared or not has_parts(message):
            continue
        parts, role = read(message, "content"), conversation.roles[place]
        fitted = [part if _is_taken(part, role, histories) else _as_text_part(part) for part in parts]
        if fitted != parts:
            message["content"] = fitted
            conversation.note("parts_fitted")


def place_of_question(roles: list[str]) -> int | None:
    """The user's message that this turn answers. An answer that ignored its picture would be no answer.

    One that follows a result is not counted: the translated APIs put the result's pictures there.
    """
    from_the_end = (place for place in reversed(range(len(roles))) if roles[place] not in ("system", "developer"))
    places = [*islice(from_the_end, 3)][::-1]
    if places and roles[places[-1]] == "assistant":
        places.pop()  # the start of the answer
    last_roles = [roles[place] for place in places[-2:]]
    if last_roles[-1:] != ["user"] or "tool" in last_roles:
        return None
    return places[-1]


def _is_taken(part: Any, role: str, histories: Histories) -> bool:
    if not isinstance(part, dict):
        return True
    names = _names_of(part)
    if not histories.refused_parts.isdisjoint(names):
        return False
    if role == "assistant" and part.get("type") in THINKING_TYPES:
        return True
    return not histories.known_parts or not histories.known_parts.isdisjoint(names)


def _names_of(part: Json) -> list[str]:
    """vLLM 0.35 tells a part with no type by its members."""
    if kind := as_text(part.get("type")):
        return [kind]
    return [name for name in part if name != "text"]


def _as_text_part(part: Json) -> Json:
    for name in ("text", "refusal"):
        if isinstance(part.get(name), str):
            return {"type": "text", "text": part[name]}
    names = " ".join(_names_of(part))
    noun = next((noun for word, noun in _NOUNS.items() if word in names), "An attachment")
    return {"type": "text", "text": _LEFT_OUT.format(noun)}
