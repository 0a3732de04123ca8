"""SGLang, as 1.0.1 behaves. `releases` has what differs in older ones."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from sidecar.body import Body
from sidecar.engines.base import Engine, Quirks
from sidecar.engines.errors import Refusal
from sidecar.engines.releases import before_one, sglang_efforts
from sidecar.jsonio import as_object

# A private parameter, so it is sent only on an operator's word, and only to releases that were seen to read it.
_LIFT_GATE = "__sglang_reasoning_in_grammar"
_RELEASES_THAT_LIFT = ("1.0.1",)

# 1.0.1 enforces a budget with the filter that keeps some tokens out of the reasoning. Other parsers name no such token.
_PARSERS_WITH_BUDGET = (
    *("deepseek-v3", "deepseek-v4", "deepseek-v41", "dots", "ernie55", "flint", "glm45", "interns1", "kimi_k2"),
    *("kimi_k3", "ling3", "mimo", "minimax", "nanbeige", "poolside_v1", "qwen3", "qwen3-thinking", "qwen4", "xing4_0"),
)
_QUIRKS = {
    "deepseek_v4": Quirks(prints_response_format=True, renders_continued_reasoning=True),
    "deepseek_v41": Quirks(prints_response_format=True, renders_continued_reasoning=True, takes_whole_effort=True),
    "harmony": Quirks(parsers_need_each_other=True),
    "kimi_k3": Quirks(prints_arguments=True),
    "kimi_k31": Quirks(prints_arguments=True),
    "minimax_m3": Quirks(efforts=("low", "medium", "high", "xhigh", "max")),
    "mistral": Quirks(gate_needs_effort=True),
}
_NAME_THAT_OLD_KIMI_READS = re.compile(r"[\w.]+")  # in 0.5.9, which so loses `get-time`
_HOSTED_TOOLS = frozenset({"web_search", "web_search_preview", "code_interpreter"})
_NOT_ON_RESPONSES = ("min_tokens", "seed", "n", "stop_token_ids", "logit_bias", "ignore_eos")
_NOT_ON_MESSAGES = (
    *_NOT_ON_RESPONSES,
    *("min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "chat_template_kwargs"),
)


@dataclass(frozen=True, eq=False)
class SGLang(Engine):
    kind: ClassVar[str] = "sglang"
    title: ClassVar[str] = "SGLang"
    constraint_fields: ClassVar[tuple[str, ...]] = ("regex", "ebnf")
    reads_require_reasoning: ClassVar[bool] = True
    appends_continuation: ClassVar[bool] = True
    gives_raw_text: ClassVar[bool] = True
    gates_adaptive: ClassVar[bool] = False
    history_reasoning: ClassVar[str | None] = "reasoning_content"
    validates_schemas: ClassVar[bool] = True
    budget_flags: ClassVar[str] = "--enable-strict-thinking"
    tag_flags: ClassVar[str] = "--grammar-backend xgrammar"
    reads_message_tools: ClassVar[bool] = True
    quirks: ClassVar[Mapping[str, Quirks]] = _QUIRKS
    unread_settings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "/v1/responses": _NOT_ON_RESPONSES,
        "/v1/messages": _NOT_ON_MESSAGES,
    }
    unplanned_routes: ClassVar[tuple[str, ...]] = ("/api/chat", "/api/generate", "/vertex_generate")
    messages_efforts: ClassVar[tuple[str, ...]] = ("minimal", "low", "medium", "high", "xhigh", "max")
    implies_responses_effort: ClassVar[bool] = True

    strict_thinking: bool = False

    @property
    def efforts(self) -> tuple[str, ...]:
        return sglang_efforts(self.version)

    @property
    def lifts_gate(self) -> bool:
        return self.version is not None and self.version.partition(".post")[0] in _RELEASES_THAT_LIFT

    @property
    def forces_calls(self) -> bool:
        return self.takes_tags or self.parses_tools is False or before_one(self.version)

    @property
    def is_upset_by_a_grammar(self) -> bool:
        return False

    @property
    def takes_token_ids(self) -> bool:
        return self.version is not None and not before_one(self.version)

    @property
    def has_budget(self) -> bool:
        parser_may_count = self.reasoning_parser is None or self.reasoning_parser in _PARSERS_WITH_BUDGET
        return self.strict_thinking and bool(self.parses_reasoning) and parser_may_count

    @property
    def garbles_reasoning(self) -> bool:
        return self.reasoning_parser == "minimax-append-think"  # which only puts an opener before the text

    @property
    def switches_messages_thinking(self) -> bool:
        # That route ignores template arguments. With no reasoning parser it also ignores `disabled`,
        # and answers every other type with a 400.
        return self.parses_reasoning is not False

    @property
    def checks_responses_model(self) -> bool:
        return self.version is not None and not before_one(self.version)

    def hosted_tools(self, format_name: str | None) -> frozenset[str]:
        return _HOSTED_TOOLS if format_name == "harmony" else frozenset()

    def is_contradicted_by(self, refusal: Refusal) -> bool:
        return refusal.is_for_vllms_missing_tool_parser

    def parser_loses_call(self, format_name: str, tool_name: str) -> bool:
        has_old_parser = before_one(self.version) and format_name == "kimi_k2"
        return has_old_parser and not _NAME_THAT_OLD_KIMI_READS.fullmatch(tool_name)

    def prepare_parsing(self, body: Body, fields: Mapping[str, object]) -> tuple[str, ...]:
        for name, value in fields.items():
            if name == "spaces_between_special_tokens":  # its chat route reads this among the template arguments
                body.merge("chat_template_kwargs", {name: value})
            else:
                body.set(name, value)
        return ()

    def skip_reasoning_parser(self, body: Body) -> None:
        body.set("separate_reasoning", False)

    def lift_gate(self, body: Body) -> None:
        body.merge("custom_params", {_LIFT_GATE: True})

    def brings_prompt(self, body: Body) -> bool:
        return body.raw("input_ids") is not None

    def own_budget(self, body: Body) -> tuple[str, int] | None:
        tokens = as_object(body.get("custom_params")).get("thinking_budget")
        if not isinstance(tokens, int):
            return None
        return "custom_params.thinking_budget", tokens

    def set_budget(self, body: Body, tokens: int) -> None:
        body.merge("custom_params", {"thinking_budget": tokens})

    def set_messages_thinking(self, body: Body, mode: str, *, kwargs: bool) -> bool:
        if not self.switches_messages_thinking:
            body.remove("thinking")
            return False
        asked = body.get("thinking", dict) or {}
        if mode == "off":
            body.set("thinking", {"type": "disabled"})
        elif asked.get("type") not in ("enabled", "adaptive"):
            body.set("thinking", {"type": "enabled" if mode == "on" else "adaptive"})
        return True
