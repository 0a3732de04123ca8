"""What each release of vLLM can do. A change stands at the oldest release whose source was seen to have it."""

from sidecar.engines.release import (
    COMMON_CONTENT_PARTS,
    SEVEN_EFFORTS,
    THREE_EFFORTS,
    Quirks,
    Release,
    Releases,
    ReplyStyle,
)

_NOT_ON_MESSAGES = (
    *("seed", "n", "stop_token_ids", "logit_bias", "ignore_eos"),
    *("min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"),
)

_OLDEST = Release(
    constraint_fields=("structured_outputs",),
    takes_full_tags=False,
    shares_one_backend=True,  # up to 0.20.2, a tag that then meets the guidance backend makes the server exit
    falls_back_to_other_backend=True,
    tag_flags="--structured-outputs-config.backend xgrammar",
    hiding_reasoning_lifts_gate=True,
    efforts=THREE_EFFORTS,
    budgets_everywhere=True,
    refuses_tools_without_parser=True,
    history_reasoning="reasoning",
    content_parts=(
        *COMMON_CONTENT_PARTS,
        *("input_text", "output_text", "refusal", "input_image", "image_pil"),
        *("image_embeds", "audio_embeds", "video_embeds", "prompt_embeds"),
    ),
    quirks={
        "deepseek_v41": Quirks(efforts=("low", "high", "xhigh", "max"), takes_whole_effort=True),
        "glm45": Quirks(offers_own_tag=True),
        "glm47": Quirks(offers_own_tag=True),
        "kimi_k3": Quirks(prints_arguments=True),
        "kimi_k31": Quirks(prints_arguments=True),
    },
    reply_style=ReplyStyle(
        "stop_reason", fingerprints_last_chunk=True, nulls_at_finish=("weight_versions",), tokenize_route="/tokenize"
    ),
    streams_token_ids=True,
    stream_options_imply_usage=True,
    forced_usage_is_running=True,
    longest_lists={"stop": 4, "stop_token_ids": 128},  # unless its environment raises them, which no route shows
    unread_settings={"/v1/responses": ("min_tokens", "n"), "/v1/messages": _NOT_ON_MESSAGES},
    unplanned_routes=("/v1/chat/completions/batch", "/inference/v1/generate"),
    health_may_generate=False,
    hosted_tools=frozenset({"web_search_preview", "code_interpreter", "mcp"}),
    hosts_tools_with_parsers=True,
)

RELEASES = Releases(
    _OLDEST,
    {
        "0.18.0": {"efforts": ("none", *THREE_EFFORTS)},
        "0.20.2": {"takes_budget": True},  # older ones ignore the member in silence
        "0.22.0": {"efforts": SEVEN_EFFORTS},
        "0.28.0": {"usage_shows_reasoning_parser": True},
        "0.33.0": {"takes_full_tags": True},  # xgrammar 0.2.8; older ones allow a range, so theirs may be any
        "0.35.0": {"shares_one_backend": False, "forces_calls_by_tag": True, "stream_options_imply_usage": False},
        "0.36.0": {
            "hiding_reasoning_lifts_gate": False,
            "may_ignore_prompt_ids": True,  # with no KV connector, and without --enable-prompt-token-ids
            "model_parsers": ("qwen4",),
            "unread_settings": {"/v1/responses": ("n",), "/v1/messages": _NOT_ON_MESSAGES},
        },
    },
    # To narrow a client's effort on a guess would change its request. A build from source may be of any age.
    unnumbered={"efforts": SEVEN_EFFORTS, "hiding_reasoning_lifts_gate": False, "is_unseen": True},
    hidden={},
)
