"""What each release of SGLang can do. A change stands at the oldest release whose source was seen to have it."""

import re

from sidecar.engines.release import (
    COMMON_CONTENT_PARTS,
    SEVEN_EFFORTS,
    THREE_EFFORTS,
    Quirks,
    Release,
    Releases,
    ReplyStyle,
)

# 1.0.1 enforces a budget with the filter that keeps some tokens out of the reasoning. Other parsers name no such token.
_PARSERS_WITH_BUDGET = (
    *("deepseek-v3", "deepseek-v4", "deepseek-v41", "dots", "ernie55", "flint", "glm45", "interns1", "kimi_k2"),
    *("kimi_k3", "ling3", "mimo", "minimax", "nanbeige", "poolside_v1", "qwen3", "qwen3-thinking", "qwen4", "xing4_0"),
)
_NOT_ON_RESPONSES = ("min_tokens", "seed", "n", "stop_token_ids", "logit_bias", "ignore_eos")
_NOT_ON_MESSAGES = (
    *_NOT_ON_RESPONSES,
    *("min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "chat_template_kwargs"),
)

_OLDEST = Release(
    constraint_fields=("regex", "ebnf"),
    takes_tags=False,
    takes_full_tags=False,
    shares_one_backend=False,
    tag_flags="--grammar-backend xgrammar",
    reads_require_reasoning=True,
    gates_adaptive=False,
    efforts=THREE_EFFORTS,
    takes_budget=True,
    budget_flags="--enable-strict-thinking",
    budget_parsers=_PARSERS_WITH_BUDGET,
    gives_raw_text=True,
    garbling_parsers=("minimax-append-think",),  # which only puts an opener before the text
    readable_tool_names={"kimi_k2": re.compile(r"[\w.]+")},  # so 0.5.9 loses a call to `get-time`
    forces_calls_without_parser=True,
    history_reasoning="reasoning_content",
    appends_continuation=True,
    reads_message_tools=True,
    validates_schemas=True,
    content_parts=(*COMMON_CONTENT_PARTS, "reasoning"),
    quirks={
        "deepseek_v4": Quirks(prints_response_format=True, renders_continued_reasoning=True),
        "deepseek_v41": Quirks(prints_response_format=True, renders_continued_reasoning=True, takes_whole_effort=True),
        "harmony": Quirks(parsers_need_each_other=True),
        "kimi_k3": Quirks(prints_arguments=True),
        "kimi_k31": Quirks(prints_arguments=True),
        "minimax_m3": Quirks(efforts=(*THREE_EFFORTS, "xhigh", "max")),
        "mistral": Quirks(gate_needs_effort=True),
    },
    reply_style=ReplyStyle(
        "matched_stop", counts_markers=True, tokenize_route="/tokenize", weights_route="/model_info"
    ),
    unread_settings={"/v1/responses": _NOT_ON_RESPONSES, "/v1/messages": _NOT_ON_MESSAGES},
    unplanned_routes=("/api/chat", "/api/generate", "/vertex_generate"),
    messages_efforts=("minimal", *THREE_EFFORTS, "xhigh", "max"),
    # That route ignores template arguments. With no reasoning parser it also ignores `disabled`,
    # and answers every other type with a 400.
    messages_thinking_needs_parser=True,
    implies_responses_effort=True,
    hosted_tools=frozenset({"web_search", "web_search_preview", "code_interpreter"}),
)
_SINCE_ONE = {
    "efforts": (),
    "takes_token_ids": True,
    "readable_tool_names": {},
    "forces_calls_by_tag": True,
    "checks_responses_model": True,
}

RELEASES = Releases(
    _OLDEST,
    {
        "0.5.9": {"takes_tags": True},
        "0.5.10": {"efforts": ("none", *THREE_EFFORTS)},
        "0.5.12": {"efforts": ("none", *THREE_EFFORTS, "max")},
        "0.5.16": {"efforts": SEVEN_EFFORTS},
        "0.5.23": {"takes_full_tags": True},  # xgrammar 0.2.7
        "1.0.0": _SINCE_ONE,
        "1.0.1": {"lifts_gate": True},
    },
    # A tag that SGLang refuses harms nothing, and to narrow a client's effort on a guess would change its request.
    unnumbered={**_SINCE_ONE, "takes_tags": True},
    hidden={"takes_token_ids": False, "checks_responses_model": False},
)
