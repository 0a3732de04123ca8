"""Well-formed parts of Responses and Messages requests, to be combined and spoiled."""

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
_REFERRING = {"type": "object", "properties": {"a": {"$ref": "#/$defs/b"}}, "$defs": {"b": {"enum": [1, "x"]}}}
_FUNCTION = {"type": "function", "name": "f", "description": "d", "parameters": SCHEMA, "strict": True}
_LARK = {"type": "grammar", "syntax": "lark", "definition": 'start: "a" B+\nB: /[b-c]/'}
_REGEX = {"type": "grammar", "syntax": "regex", "definition": "a(b|c){1,2}"}
_SHARED = {"stream": [True], "temperature": [0.5], "top_p": [1], "chat_template_kwargs": [{"thinking": False}]}

RESPONSES_TURNS = [
    {"role": "user", "content": "§1"},
    {"role": "developer", "content": "§2"},
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "§3"}]},
    {"role": "user", "content": [{"type": "input_image", "image_url": "data:,", "detail": "original"}]},
    {"role": "user", "content": [{"type": "input_file", "file_data": "data:text/plain;base64,YQ==", "filename": "a"}]},
    {"role": "user", "content": [{"type": "input_audio", "data": "YQ==", "format": "wav"}]},
    {"role": "assistant", "status": "incomplete", "content": [{"type": "output_text", "text": "§4"}]},
    {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}], "reasoning_content": "r"},
    {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "c", "name": "f", "content": "§5"},
    {"type": "reasoning", "id": "r", "content": [{"type": "reasoning_text", "text": "§6"}], "summary": []},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "s"}], "encrypted_content": "YQ=="},
    {"type": "function_call", "call_id": "c", "name": "f", "namespace": "n", "arguments": '{"a": "b"}'},
    {"type": "function_call_output", "call_id": "c", "output": "§7"},
    {"type": "custom_tool_call", "call_id": "d", "name": "g", "input": "ab"},
    {"type": "custom_tool_call_output", "call_id": "d", "output": [{"type": "input_text", "text": "§8"}]},
    {"type": "tool_search_call", "call_id": "s", "arguments": {"query": "q"}},
    {"type": "tool_search_output", "call_id": "s", "tools": [_FUNCTION]},
    {"type": "additional_tools", "tools": [{"type": "custom", "name": "g"}]},
    {"type": "web_search_call", "id": "w"},
]
RESPONSES_MEMBERS = {
    **_SHARED,
    "instructions": ["§9"],
    "tools": [
        [_FUNCTION, {"type": "web_search"}],
        [{"type": "function", "name": "f", "parameters": _REFERRING}],
        [{"type": "custom", "name": "f", "format": _LARK}],
        [{"type": "custom", "name": "f", "format": _REGEX}],
        [{"type": "namespace", "name": "n", "description": "d", "tools": [_FUNCTION]}],
        [{"type": "tool_search", "execution": "client"}, {**_FUNCTION, "defer_loading": True}],
    ],
    "tool_choice": [
        *("auto", "required", {"type": "function", "name": "f"}, {"type": "custom", "name": "f"}),
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "f"}]},
    ],
    "text": [{"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}, {"format": {"type": "json_object"}}],
    "reasoning": [{"effort": "low", "summary": "auto"}, {"effort": "none"}],
    "include": [["reasoning.encrypted_content", "message.output_text.logprobs"]],
    "max_output_tokens": [2000],
    "top_logprobs": [2],
    "truncation": ["auto"],
    "parallel_tool_calls": [False],
    "metadata": [{"a": "b"}],
    "store": [False],
    "background": [False],
    "user": ["u"],
}

_TOOL = {"name": "f", "description": "d", "input_schema": SCHEMA, "strict": True}
_TEXT = {"type": "text", "text": "§1"}
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "YQ=="}}
MESSAGES_TURNS = [
    {"role": "user", "content": "§2"},
    {"role": "user", "content": [_TEXT, _IMAGE]},
    {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "data:,"}}]},
    {"role": "user", "content": [{"type": "document", "title": "t", "source": {"type": "text", "data": "d"}}]},
    {"role": "user", "content": [{"type": "document", "source": {"type": "content", "content": [_TEXT]}}]},
    {"role": "user", "content": [{"type": "search_result", "source": "s", "title": "t", "content": [_TEXT]}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "§3", "is_error": True}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [_TEXT, _IMAGE]}]},
    {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "f"}]}]},
    {"role": "assistant", "content": "§4"},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "§5", "signature": "s"}, _TEXT]},
    {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "d"}]},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"a": "b"}}]},
    {"role": "system", "content": "§6", "clear_at": "next_user_message", "output_config": {"effort": "high"}},
    {"role": "system", "content": [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "f"}}]},
    {
        "role": "system",
        "content": [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": _TOOL}}],
    },
]
MESSAGES_MEMBERS = {
    **_SHARED,
    "system": ["§7", [{"type": "text", "text": "x-anthropic-billing-header: a"}, {"type": "text", "text": "§8"}]],
    "tools": [
        [_TOOL, {"type": "web_search_20250305", "name": "web_search"}],
        [{"name": "f", "input_schema": _REFERRING}],
        [{**_TOOL, "defer_loading": True}, {"name": "g", "input_schema": {}}],
    ],
    "tool_choice": [
        {"type": "any"},
        {"type": "tool", "name": "f"},
        {"type": "auto", "disable_parallel_tool_use": True},
    ],
    "thinking": [{"type": "enabled", "budget_tokens": 1024}, {"type": "adaptive"}, {"type": "disabled"}],
    "output_config": [{"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}}],
    "output_format": [{"type": "json_schema", "schema": SCHEMA}],
    "context_management": [{"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}],
    "stop_sequences": [["a", "</think>"]],
    "metadata": [{"user_id": "u"}],
    "max_tokens": [2000],
    "top_k": [5],
}
