"""Fits the assistant's earlier turns: the arguments of its calls, and reasoning that came as a content part."""

from typing import Any

from msgspec import Raw

from sidecar import jsonio
from sidecar.engines.base import REASONING_FIELDS
from sidecar.engines.histories import Shape
from sidecar.jsonio import Json, as_object, as_objects, as_text
from sidecar.request.conversation import Conversation, Message, read
from sidecar.request.fitting.arguments import as_object_text

_THINKING_TYPES = ("thinking", "reasoning")


def fit_arguments(conversation: Conversation, taken: frozenset[Shape]) -> None:
    """SGLang 1.0.1 refuses arguments that are no object's text. vLLM 0.35 empties them, and refuses an object."""
    for message in conversation.messages:
        if "tool_calls" not in message:
            continue
        calls = read(message, "tool_calls")
        for call in as_objects(calls):
            function = as_object(call.get("function"))
            given = function.get("arguments")
            shape = Shape.OBJECT_ARGUMENTS if isinstance(given, dict) else Shape.BROKEN_ARGUMENTS
            if function and shape not in taken and (needed := _arguments_text(given)) != given:
                function["arguments"], message["tool_calls"] = needed, calls
                conversation.note("arguments_fitted")


def _arguments_text(given: Any) -> str:
    return as_object_text(given if isinstance(given, str) else jsonio.dumps(given).decode())


def lift_thinking_parts(conversation: Conversation, field: str) -> None:
    for message, role in zip(conversation.messages, conversation.roles, strict=True):
        if role != "assistant" or not _has_parts(message):
            continue
        parts = read(message, "content")
        thoughts = [_thought(part) for part in parts if _is_thinking(part)]
        if not thoughts:
            continue
        lifted = "".join(thoughts)
        in_fields = [as_text(read(message, name)) for name in REASONING_FIELDS]
        for name in REASONING_FIELDS:
            message.pop(name, None)
        message[field] = "\n".join(filter(None, dict.fromkeys([*in_fields, lifted])))
        message["content"] = [part for part in parts if not _is_thinking(part)] or ""
        conversation.note("reasoning_fitted")


def add_empty_reasoning(conversation: Conversation, field: str) -> None:
    for message, role in zip(conversation.messages, conversation.roles, strict=True):
        if role == "assistant" and read(message, field) is None:
            message[field] = next(filter(None, (read(message, name) for name in REASONING_FIELDS)), "")
            conversation.note("reasoning_fitted")


def _has_parts(message: Message) -> bool:
    content = message.get("content")
    if isinstance(content, Raw):
        return memoryview(content)[0] == ord("[")
    return isinstance(content, list)


def _is_thinking(part: Any) -> bool:
    return as_object(part).get("type") in _THINKING_TYPES


def _thought(part: Json) -> str:
    given = part.get("thinking") or part.get("text") or part.get("reasoning")
    if isinstance(given, list):  # Mistral's API nests text parts
        return "".join(as_text(inner.get("text")) for inner in as_objects(given))
    return as_text(given)
