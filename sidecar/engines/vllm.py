"""vLLM, as 0.35.0 behaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from sidecar.body import Body
from sidecar.engines.base import Engine
from sidecar.engines.releases import vllm_efforts
from sidecar.jsonio import Json


@dataclass(frozen=True, eq=False)
class VLLM(Engine):
    kind: ClassVar[str] = "vllm"
    title: ClassVar[str] = "vLLM"
    constraint_fields: ClassVar[tuple[str, ...]] = ("structured_outputs",)
    history_reasoning: ClassVar[str | None] = "reasoning"
    budgets_everywhere: ClassVar[bool] = True
    streams_token_ids: ClassVar[bool] = True
    tag_flags: ClassVar[str] = "--structured-outputs-config.backend xgrammar"

    tools_in_kwargs: bool = False
    """Under `tool_choice: none` its prompt loses the tools, or tells the model not to use them."""

    @property
    def efforts(self) -> tuple[str, ...]:
        return vllm_efforts(self.version)

    @property
    def has_budget(self) -> bool:
        return bool(self.parses_reasoning)

    def flags(self, reasoning_parser: str | None, tool_parser: str | None) -> str:
        return super().flags(reasoning_parser, tool_parser) + (" --enable-auto-tool-choice" if tool_parser else "")

    def offer_tools(self, body: Body, *, constrained: bool) -> None:
        if self.parses_tools is False:
            body.set("tool_choice", "none")  # every other choice is a 400
            if self.tools_in_kwargs:
                body.merge("chat_template_kwargs", {"tools": body.raw("tools")})
                body.remove("tools")
            return
        body.set("tool_choice", "auto")
        tools = body.raw("tools")
        if constrained and tools is not None and b'"strict"' in bytes(tools):
            # For a strict tool it offers its own tag as an alternative to ours, which would let other calls through.
            body.set("tools", [_not_strict(tool) for tool in body.get("tools")])

    def prepare_parsing(self, body: Body, fields: Mapping[str, object]) -> tuple[str, ...]:
        body.update(fields)
        stop = body.get("stop")
        if not (stop and self.parses_tools and "tools" in body and body.get("stream")):
            return ()
        if body.get("include_stop_str_in_output"):
            return ()
        # Otherwise it holds text back for the stop strings, and its tool parsers leak pieces of their markers.
        body.set("include_stop_str_in_output", True)
        return tuple(word for word in (stop if isinstance(stop, list) else [stop]) if isinstance(word, str) and word)

    def set_budget(self, body: Body, tokens: int) -> None:
        body.set("thinking_token_budget", tokens)


def _not_strict(tool: Json) -> Json:
    if not isinstance(function := tool.get("function"), dict):
        return tool
    return {**tool, "function": {key: value for key, value in function.items() if key != "strict"}}
