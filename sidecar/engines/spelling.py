"""How a request is written for an engine. Each engine's folder overrides what it spells in its own way."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Raw

from sidecar.body import Body
from sidecar.jsonio import Json

if TYPE_CHECKING:
    from sidecar.engines.engine import Engine

THINKING_KWARGS = ("thinking", "enable_thinking", "thinking_mode")
REASONING_FIELDS = ("reasoning_content", "reasoning")
PROMPT_MEMBERS = (
    *("model", "messages", "tools", "tool_choice", "thinking", "reasoning_effort"),
    *("chat_template", "chat_template_kwargs", "continue_final_message", "add_generation_prompt"),
    "task",  # SGLang 1.0.1 gives it to DeepSeek V4's encoder
)
"""The members of a chat that shape its prompt."""


def thinking_kwargs(mode: str, *, with_mode_word: bool = True) -> Json:
    """A thinking mode in the spelling of every chat template; see `Engine.takes_mode_word`."""
    if mode == "adaptive":
        return {"thinking_mode": "adaptive"} if with_mode_word else {}
    on = mode == "on"
    switches: Json = {"thinking": on, "enable_thinking": on}
    if with_mode_word:
        switches["thinking_mode"] = "enabled" if on else "disabled"
    return switches


def stop_strings(stop: object) -> tuple[str, ...]:
    """The strings in a request's `stop`, which is one or a list."""
    words = stop if isinstance(stop, list) else [stop]
    return tuple([word for word in words if isinstance(word, str) and word])


class Spelling:
    """As it stands, this is for a frontend that the probe does not recognise."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def flags(self, reasoning_parser: str | None, tool_parser: str | None) -> str:
        """The command-line flags that give it these parsers."""
        pairs = (("--reasoning-parser", reasoning_parser), ("--tool-call-parser", tool_parser))
        return " ".join(f"{flag} {name}" for flag, name in pairs if name)

    def thinking_kwargs(self, mode: str) -> Json:
        return thinking_kwargs(mode, with_mode_word=self._engine.takes_mode_word)

    def prompt_members(self, chat: Body) -> Json:
        """The request that makes its tokenize route render this chat's prompt."""
        return {name: raw for name in PROMPT_MEMBERS if (raw := chat.raw(name)) is not None}

    def offer_tools(self, body: Body, *, constrained: bool) -> None:
        """Show the model its tools, with no grammar of the engine's own. `constrained`: the request has ours."""
        body.set("tool_choice", "auto")

    def set_tag_beside_arguments(self, body: Body, tag: Raw) -> None:
        """Write a structural tag so that a `response_format` among the template's arguments is still printed."""
        body.set("response_format", tag)

    def prepare_parsing(self, body: Body, fields: Mapping[str, object]) -> tuple[str, ...]:
        """Ask for text with its markers in place, given the `fields` that the format needs.

        Returns the stop strings that will now be left in the text.
        """
        body.update(fields)
        return ()

    def skip_reasoning_parser(self, body: Body) -> None:
        """Only where `Release.gives_raw_text`."""

    def lift_gate(self, body: Body) -> None:
        """Only where `Release.lifts_gate`."""

    def brings_prompt(self, body: Body) -> bool:
        """Whether a chat names the tokens of its prompt, so that no template runs."""
        return False

    def own_budget(self, body: Body) -> tuple[str, int] | None:
        """The name and value of a thinking budget that the request gives in a spelling of this engine alone."""
        return None

    def set_budget(self, body: Body, tokens: int) -> None:
        """Only where `Engine.has_budget`."""

    def set_messages_thinking(self, body: Body, mode: str) -> None:
        """Write a thinking mode into a /v1/messages request."""
        asked = body.get("thinking", dict) or {}
        if mode == "off":
            body.set("thinking", {"type": "disabled"})
        elif asked.get("type") == "disabled" or not self._engine.has_budget:
            body.remove("thinking")  # `enabled` only sets a budget, which is an error on an engine that has none
