"""The recorded output, and which take of it answers a request."""

import json
from functools import cache
from pathlib import Path

from sidecar.errors import RequestError
from sidecar.jsonio import Json, as_object, as_objects

PATH = Path(__file__).with_name("recording.json")
GREETING = "Hi, how are you?"
WEATHER = "What is the weather in Tokyo?"
_TOOL = "get_weather"
_PARAMETERS = {
    "type": "object",
    "properties": {
        "location": {"type": "string", "enum": ["Paris", "Tokyo"]},
        "unit": {"type": "string", "enum": ["celsius", "fahrenheit"]},
    },
    "required": ["location", "unit"],
}
TOOLS = [{"type": "function", "function": {"name": _TOOL, "parameters": _PARAMETERS}}]


@cache
def recording() -> Json:
    """`routes` holds the replies to a probe; `takes` each generation, in the pieces in which it was streamed."""
    loaded: Json = json.loads(PATH.read_text(encoding="utf-8"))
    return loaded


def take_name(request: Json) -> str:
    """A request as SGLang reads it: it obeys `chat_template_kwargs.thinking`, and no other spelling."""
    messages = request.get("messages")
    if not isinstance(messages, list) or not messages:
        raise RequestError("messages must be an array with at least one message", "messages")
    topic, thinking = "greeting", "on"
    if "weather" in str(as_object(messages[-1]).get("content")).lower():
        topic = "weather"
    if as_object(request.get("chat_template_kwargs")).get("thinking") is False:
        thinking = "off"
    return f"{topic}, thinking {thinking}, {_tools(request)}"


def _tools(request: Json) -> str:
    choice = request.get("tool_choice") or "auto"
    grammar = as_object(request.get("response_format")).get("type")
    tools = request.get("tools")
    offers_tools = bool(tools) and choice != "none"
    has_tag = offers_tools and grammar == "structural_tag"
    if grammar not in (None, "text") and not has_tag:
        raise RequestError("the demo engine has no recording with this response_format", "response_format")
    if not offers_tools:
        return "no tools"
    if _TOOL not in (as_object(tool.get("function")).get("name") for tool in as_objects(tools)):
        raise RequestError(f"the demo engine has recordings only for a tool named {_TOOL}", "tools")
    if has_tag:
        return "a structural tag"
    if choice == "auto":
        return "auto"
    return "required"
