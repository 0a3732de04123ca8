"""One request for each member that an engine adds to OpenAI's chat, and for each loose spelling that it takes."""

import json

from tests.real.differential.cases import WEATHER, Case, Wish
from tests.real.setups import ARGUMENTS

_COUNTED_STOP = {"stop": ["there"], "stream_options": {"include_usage": True}}
_OF_BOTH = [
    _COUNTED_STOP,
    {"logit_bias": {"70": -5}, "presence_penalty": 0.1, "top_k": 5, "min_p": 0.05, "repetition_penalty": 1.01},
    {"min_tokens": 3},
    {"ignore_eos": True, "max_tokens": 60},
    {"stop_token_ids": [70]},
    {"skip_special_tokens": False},
    {"skip_special_tokens": True},
    {"cache_salt": "salt", "priority": 0},
    {"add_generation_prompt": True, "continue_final_message": False},
    {"stream_options": {"include_usage": True, "continuous_usage_stats": True}},
]
_OWN = {
    "sglang": [
        {"return_cached_tokens_details": True, "return_spec_tokens_details": True},
        {"return_prompt_token_ids": True},
        {"return_meta_info": True},
        {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True},
        {"stop": ["there"], "return_output_ids_in_sglext": True},
        {"stop": ["there"], "return_cached_tokens_details": True},
        {"stop_regex": "the[r]e"},
        {"stop": ["there"], "no_stop_trim": True},
        {"stop": ["ZZZ"], "no_stop_trim": True},
        {"separate_reasoning": False},
        {"stream_reasoning": False},
        {"regex": "Hi [a-z]+!"},
        {"ebnf": 'root ::= "Hi there!"'},
        {"extra_key": "key"},
        {"input_ids": [70, 71, 72]},
    ],
    "vllm": [
        {"thinking_token_budget": 2},
        {"include_reasoning": False},
        {"stop": ["there"], "include_stop_str_in_output": True},
        {"stop": ["ZZZ"], "include_stop_str_in_output": True},
        {"spaces_between_special_tokens": False},
        {"truncate_prompt_tokens": 8},
        {"prompt_logprobs": 1},
        {"logprobs": True, "return_tokens_as_token_ids": True},
        {"bad_words": ["zebra"]},
        {"add_special_tokens": True},
        {"echo": True},
        {"documents": [{"title": "a", "text": "b"}]},
        {"structured_outputs": {"choice": ["Hi there!", "No"]}},
        {"structured_outputs": {"regex": "Hi [a-z]+!"}},
        {"structured_outputs": {"grammar": 'root ::= "Hi there!"'}},
        {"return_prompt_text": True, "return_weight_versions": True},
        {"return_token_ids": True, "return_token_offsets": True},
        {"repetition_detection": {"max_pattern_size": 4, "min_count": 4}},
        {"stream_interval": 4},
        {**_COUNTED_STOP, "stream_interval": 4},
        {**_COUNTED_STOP, "truncate_prompt_tokens": 8},
        {"kv_transfer_params": {"prompt_token_ids": [70, 71, 72]}},
    ],
}
UNREADABLE_SWITCHES = [
    {"thinking": "lots"},
    {"thinking": {"type": "lots"}},
    {"reasoning": "lots"},
    {"enable_thinking": "lots"},
    {"chat_template_kwargs": {"thinking": "lots"}},
]
_LOOSE = [
    {"max_tokens": "80", "temperature": "0", "n": 1.0, "parallel_tool_calls": "false"},
    {"stop": [], "tools": [], "tool_choice": "none", "response_format": None, "chat_template_kwargs": None},
    {"tools": [WEATHER, {"type": "function", "function": {"name": ""}}]},
    {"thinking": "enabled"},
    {"thinking": {}},
    {"thinking": {"type": "enabled", "budget_tokens": -1}},
    {"chat_template_kwargs": {"thinking": {"type": "enabled"}}},
    {"reasoning": True},
    {"reasoning": "high"},
    {"reasoning": {"max_tokens": 100, "summary": "auto"}},
    {"reasoning": {"enabled": "true", "effort": None}},
    {"thinking": None, "reasoning": None, "reasoning_effort": None},
    {"thinking": 1},
    {"thinking": "True"},
    {"thinking": {"type": "auto"}},
    {"thinking": {"type": "enabled", "budget_tokens": "1024"}},
    {"thinking": {"type": "enabled", "budget_tokens": None, "clear_thinking": False}},
    {"enable_thinking": "yes"},
    {"chat_template_kwargs": {"thinking": None, "reasoning_effort": "deep"}},
    *UNREADABLE_SWITCHES,
]
_BODY = {"messages": [{"role": "user", "content": "Go on."}], "max_tokens": 100, "temperature": 0}
_GREETING = Wish("Let me see.", "Hi there!")
_CALL = Wish("Let me see.", calls=(("get_weather", ARGUMENTS),))
_USES = {
    "plain": ({}, _GREETING),
    "auto": ({"tools": [WEATHER]}, _CALL),
    "required": ({"tools": [WEATHER], "tool_choice": "required"}, _CALL),
}


def engines_members(kind):
    cases = []
    for members in (*_OF_BOTH, *_OWN[kind]):
        for stream in (False, True):
            for use, (fields, wish) in _USES.items():
                body = {**_BODY, **fields, **members, "stream": stream}
                cases.append(Case(f"{use}, stream {stream}, {json.dumps(members)}", body, wish))
    return cases


def loose_spellings():
    return [Case(json.dumps(members), _BODY | members, _GREETING) for members in _LOOSE]
