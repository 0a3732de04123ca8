"""vLLM, as 0.35.0 behaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from msgspec import Raw

from sidecar.body import Body
from sidecar.engines.base import Engine, Quirks, stop_strings
from sidecar.engines.errors import Refusal
from sidecar.engines.releases import vllm_efforts, vllm_shares_one_backend, vllm_takes_budget, vllm_usage_is_opt_in
from sidecar.jsonio import Json, as_object

_QUIRKS = {
    "deepseek_v41": Quirks(efforts=("low", "high", "xhigh", "max"), takes_whole_effort=True),
    "glm45": Quirks(offers_own_tag=True),
    "glm47": Quirks(offers_own_tag=True),
    "kimi_k3": Quirks(prints_arguments=True),
    "kimi_k31": Quirks(prints_arguments=True),
}
_NOT_ON_MESSAGES = (
    *("seed", "n", "stop_token_ids", "logit_bias", "ignore_eos"),
    *("min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"),
)
_HOSTED_TOOLS = frozenset({"web_search_preview", "code_interpreter", "mcp"})
_LONGEST_LISTS = {"stop": 4, "stop_token_ids": 128}  # unless its environment raises them, which no route shows


@dataclass(frozen=True, eq=False)
class VLLM(Engine):
    kind: ClassVar[str] = "vllm"
    title: ClassVar[str] = "vLLM"
    constraint_fields: ClassVar[tuple[str, ...]] = ("structured_outputs",)
    history_reasoning: ClassVar[str | None] = "reasoning"
    budgets_everywhere: ClassVar[bool] = True
    streams_token_ids: ClassVar[bool] = True
    health_may_generate: ClassVar[bool] = False
    tag_flags: ClassVar[str] = "--structured-outputs-config.backend xgrammar"
    quirks: ClassVar[Mapping[str, Quirks]] = _QUIRKS
    unread_settings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "/v1/responses": ("min_tokens", "n"),
        "/v1/messages": _NOT_ON_MESSAGES,
    }
    unplanned_routes: ClassVar[tuple[str, ...]] = ("/v1/chat/completions/batch", "/inference/v1/generate")

    tools_in_kwargs: bool = False
    """Under `tool_choice: none` its prompt loses the tools, or tells the model not to use them."""

    @property
    def efforts(self) -> tuple[str, ...]:
        return vllm_efforts(self.version)

    @property
    def has_budget(self) -> bool:
        return bool(self.parses_reasoning) and vllm_takes_budget(self.version)

    @property
    def is_upset_by_a_grammar(self) -> bool:
        return vllm_shares_one_backend(self.version) and not self.takes_tags

    @property
    def stream_options_imply_usage(self) -> bool:
        return not vllm_usage_is_opt_in(self.version)

    @property
    def forces_calls(self) -> bool:
        # Where all grammars share one backend, the engine's own way is the only one that is safe.
        return self.parses_tools is not False and (self.takes_tags or vllm_shares_one_backend(self.version))

    @property
    def longest_lists(self) -> Mapping[str, int]:
        return _LONGEST_LISTS

    def hosted_tools(self, format_name: str | None) -> frozenset[str]:
        can_parse = format_name == "harmony" or (self.parses_reasoning and self.parses_tools)
        return _HOSTED_TOOLS if can_parse else frozenset()

    def is_contradicted_by(self, refusal: Refusal) -> bool:
        return self.parses_tools is not False and refusal.is_for_vllms_missing_tool_parser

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

    def set_tag_beside_arguments(self, body: Body, tag: Raw) -> None:
        body.set("structured_outputs", {"structural_tag": bytes(tag).decode()})  # `response_format` would beat them

    def prepare_parsing(self, body: Body, fields: Mapping[str, object]) -> tuple[str, ...]:
        body.update(fields)
        stop = body.get("stop")
        parses_stream = self.parses_tools and "tools" in body and body.get("stream")
        if not stop or not parses_stream or body.get("include_stop_str_in_output"):
            return ()
        # Otherwise it holds text back for the stop strings, and its tool parsers leak pieces of their markers.
        body.set("include_stop_str_in_output", True)
        return stop_strings(stop)

    def brings_prompt(self, body: Body) -> bool:
        return "prompt_token_ids" in as_object(body.get("kv_transfer_params"))

    def set_budget(self, body: Body, tokens: int) -> None:
        body.set("thinking_token_budget", tokens)


def _not_strict(tool: Json) -> Json:
    if not isinstance(function := tool.get("function"), dict):
        return tool
    return {**tool, "function": {key: value for key, value in function.items() if key != "strict"}}
