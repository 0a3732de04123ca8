"""The recorded output, and which take of it answers a request."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from sidecar.errors import RequestError
from sidecar.jsonio import Json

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
    topic = "weather" if "weather" in str(_member(messages[-1], "content")).lower() else "greeting"
    thinking = "off" if _member(request.get("chat_template_kwargs"), "thinking") is False else "on"
    return f"{topic}, thinking {thinking}, {_tools(request)}"


def _tools(request: Json) -> str:
    choice, grammar = request.get("tool_choice") or "auto", _member(request.get("response_format"), "type")
    tools = request.get("tools") if choice != "none" else None
    if grammar not in (None, "text") and not (tools and grammar == "structural_tag"):
        raise RequestError("the demo engine has no recording with this response_format", "response_format")
    if not tools:
        return "no tools"
    if not isinstance(tools, list) or _TOOL not in (_member(_member(tool, "function"), "name") for tool in tools):
        raise RequestError(f"the demo engine has recordings only for a tool named {_TOOL}", "tools")
    return "a structural tag" if grammar == "structural_tag" else "auto" if choice == "auto" else "required"


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
