"""Joins the contents of messages, each of which is a string, a list of parts or nothing."""

from typing import Any

from sidecar.jsonio import Json, as_object
from sidecar.planner.history.conversation import Message, read

_GAP = "\n\n"


def content_of(message: Message) -> str | list[Any]:
    """A string if it is all text, so that it reads the same in whichever form the client sends it next."""
    content = read(message, "content")
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return [content]
    if all(_is_text(part) for part in content):
        return "\n".join(part["text"] for part in content)
    return content


def joined(*contents: str | list[Any], gap: str = _GAP) -> str | list[Any]:
    filled = [content for content in contents if content]
    texts = [content for content in filled if isinstance(content, str)]
    if len(texts) == len(filled):
        return gap.join(texts)
    return [part for content in filled for part in _parts(content)]


def merged(messages: list[Message]) -> Message:
    """The first message, with the contents of all."""
    if len(messages) == 1:
        return messages[0]
    return {**messages[0], "content": joined(*map(content_of, messages))}


def _is_text(part: Any) -> bool:
    part = as_object(part)
    return part.get("type") in ("text", "input_text") and isinstance(part.get("text"), str)


def _parts(content: str | list[Any]) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content
