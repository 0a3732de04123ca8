"""Fits the assistant's earlier turns: its calls, their arguments, and its reasoning."""

import json
from typing import Any

from sidecar.body import Body
from sidecar.engines import REASONING_FIELDS, Shape
from sidecar.formats import CallFormat
from sidecar.jsonio import Json, as_object, as_objects, as_text
from sidecar.planner.history.arguments import arguments_text
from sidecar.planner.history.call_text import EarlierCall, before_calls, calls_text
from sidecar.planner.history.conversation import (
    Conversation,
    content_of,
    has_calls,
    has_parts,
    joined,
    read,
    reasoning_of,
)
from sidecar.planner.history.parts import THINKING_TYPES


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
            if function and shape not in taken and (needed := arguments_text(given)) != given:
                function["arguments"], message["tool_calls"] = needed, calls
                conversation.note("arguments_fitted")


def write_calls_as_text(conversation: Conversation, syntax: CallFormat | None) -> None:
    """For a template that does not show calls. A model that cannot see its call makes it again, for ever."""
    for message in filter(has_calls, conversation.messages):
        given = read(message, "tool_calls")
        calls = [call for entry in as_objects(given) if (call := _earlier_call(entry))]
        if not calls or len(calls) != len(given):
            continue
        text = content_of(message)
        if isinstance(text, str):
            text = text.rstrip()
        written = before_calls(syntax, after_text=bool(text)) + calls_text(calls, syntax)
        message["content"] = joined(text, written, gap="")
        del message["tool_calls"]
        conversation.turns_with_calls_in_text.append(message)
        conversation.note("calls_fitted")


def _earlier_call(call: Json) -> EarlierCall | None:
    function = as_object(call.get("function"))
    if not (name := as_text(function.get("name"))):
        return None
    try:
        return EarlierCall(as_text(call.get("id")), name, json.loads(arguments_text(function.get("arguments"))))
    except ValueError:  # a number of thousands of digits
        return None


def write_reasoning_as_text(conversation: Conversation) -> None:
    """For a template that shows the text of a turn with calls as its reasoning, and not the reasoning field."""
    for message in filter(has_calls, conversation.messages):
        thought = reasoning_of(message)
        if not thought:
            continue
        message["content"] = joined(thought, content_of(message))
        for name in REASONING_FIELDS:
            message.pop(name, None)
        conversation.note("reasoning_fitted")


def lift_thinking_parts(conversation: Conversation, field: str) -> None:
    for message, role in zip(conversation.messages, conversation.roles, strict=True):
        if role != "assistant" or not has_parts(message):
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


def _is_thinking(part: Any) -> bool:
    return as_object(part).get("type") in THINKING_TYPES


def _thought(part: Json) -> str:
    given = part.get("thinking") or part.get("text") or part.get("reasoning")
    if isinstance(given, list):  # Mistral's API nests text parts
        return "".join(as_text(inner.get("text")) for inner in as_objects(given))
    return as_text(given)


def offer_as_tools(body: Body, conversation: Conversation) -> None:
    """Both engines accept OpenAI's older `functions`, and show none to the model."""
    if body.get("tools") or not (functions := body.get("functions", list)):
        return
    choice = body.get("function_call")
    body.remove("functions", "function_call")
    body.set("tools", [{"type": "function", "function": function} for function in functions])
    body.set("parallel_tool_calls", False)  # that API has one call a turn
    if isinstance(choice, dict):
        body.set("tool_choice", {"type": "function", "function": choice})
    elif choice is not None:
        body.set("tool_choice", choice)
    conversation.uses_legacy_functions = True
    conversation.note("functions_offered")


def rewrite_function_calls(conversation: Conversation) -> None:
    """Such calls have no ids, so each gets one from its place. It has the nine characters that Mistral wants."""
    call_id = "call00000"
    for place, message in enumerate(conversation.messages):
        if conversation.roles[place] == "function":
            message["role"] = conversation.roles[place] = "tool"
            message["tool_call_id"] = call_id
            conversation.note("functions_fitted")
        elif "function_call" in message and as_object(read(message, "function_call")) and not has_calls(message):
            call_id = f"call{place:05}"
            message["tool_calls"] = [{"id": call_id, "type": "function", "function": read(message, "function_call")}]
            del message["function_call"]
            conversation.note("functions_fitted")
