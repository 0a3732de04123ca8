"""How a request is written for vLLM."""

from collections.abc import Mapping

from msgspec import Raw

from sidecar.body import Body
from sidecar.engines.spelling import Spelling, stop_strings
from sidecar.jsonio import Json, as_object


class VLLMSpelling(Spelling):
    def flags(self, reasoning_parser: str | None, tool_parser: str | None) -> str:
        return super().flags(reasoning_parser, tool_parser) + (" --enable-auto-tool-choice" if tool_parser else "")

    def offer_tools(self, body: Body, *, constrained: bool) -> None:
        if self._engine.parses_tools is False:
            body.set("tool_choice", "none")  # every other choice is a 400
            if self._engine.tools_in_kwargs:
                body.merge("chat_template_kwargs", {"tools": body.raw("tools")})
                body.remove("tools")
            return
        body.set("tool_choice", "auto")
        tools = body.raw("tools")
        if constrained and tools is not None and b'"strict"' in bytes(tools):
            # For a strict tool it offers its own tag as an alternative to ours, which would let other calls through.
            body.set("tools", [_not_strict(tool) for tool in body.get("tools")])

    def set_tag_beside_arguments(self, body: Body, tag: Raw) -> None:
        body.set("structured_outputs", {"structural_tag": bytes(tag).decode()})  # `response_format` would beat them

    def prepare_parsing(self, body: Body, fields: Mapping[str, object]) -> tuple[str, ...]:
        body.update(fields)
        stop = body.get("stop")
        parses_stream = self._engine.parses_tools and "tools" in body and body.get("stream")
        if not stop or not parses_stream or body.get("include_stop_str_in_output"):
            return ()
        # Otherwise it holds text back for the stop strings, and its tool parsers leak pieces of their markers.
        body.set("include_stop_str_in_output", True)
        return stop_strings(stop)

    def brings_prompt(self, body: Body) -> bool:
        names_tokens = "prompt_token_ids" in as_object(body.get("kv_transfer_params"))
        return names_tokens and not self._engine.ignores_prompt_ids

    def set_budget(self, body: Body, tokens: int) -> None:
        body.set("thinking_token_budget", tokens)


def _not_strict(tool: Json) -> Json:
    if not isinstance(function := tool.get("function"), dict):
        return tool
    return {**tool, "function": {key: value for key, value in function.items() if key != "strict"}}
