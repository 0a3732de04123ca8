"""Requests for the engines' other routes, above all their own Responses and Messages."""

import json

from tests.real.differential.cases import QUESTION, WEATHER, Case, Wish, both_ways
from tests.real.setups import ARGUMENTS, kimi_calls, say

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"


def _asking_for(*segments):
    return {"role": "user", "content": say(*segments)}


_GREET = _asking_for("Hm.", "</think>", "Hi there!")
_RESPONSE = {"input": [_GREET], "max_output_tokens": 60, "temperature": 0}
_MESSAGE = {"messages": [_GREET], "max_tokens": 60, "temperature": 0}


def responses_members():
    """Members of the API, of the engines, and of chat, which this route ignores."""
    members = {
        "cache options": {"prompt_cache_retention": "24h", "prompt_cache_key": "a"},
        "labels": {"metadata": {"a": "b"}, "user": "u-1", "instructions": "Be brief."},
        "a least length": {"min_tokens": 3},
        "a handover": {"kv_transfer_params": {"do_remote_decode": True}},
        "a prompt in a handover": {"kv_transfer_params": {"prompt_token_ids": [70, 71, 72]}},
        "chat's length": {"max_tokens": 2, "max_completion_tokens": 2},
        "chat's choices and format": {"n": 2, "response_format": {"type": "json_object"}},
    }
    cases = [case for name, fields in members.items() for case in both_ways(name, _RESPONSE | fields, path=RESPONSES)]
    for stream in (False, True):  # SGLang refuses an id that is in use
        fields = {"request_id": f"resp_mine_{stream}", "store": False, "stream": stream}
        cases.append(Case(f"an id of the client's, stream {stream}", _RESPONSE | fields, path=RESPONSES))
    return cases


def messages_members():
    unthinking = {"messages": [_asking_for("Hi there!")], "thinking": {"type": "disabled"}}
    members = {
        "a stop at the first word": {**unthinking, "stop_sequences": ["Hi"]},
        "a stop in the answer": {"stop_sequences": ["there"]},
        "one token": {"max_tokens": 1},
        "labels": {"metadata": {"user_id": "u-1"}, "system": "Be brief."},
        "chat's members": {"stop": ["there"], "n": 2, "max_completion_tokens": 2},
    }
    return [case for name, fields in members.items() for case in both_ways(name, _MESSAGE | fields, path=MESSAGES)]


def agents_histories():
    """Items, tools and members that at least one engine's own Responses or Messages route takes."""
    function = WEATHER["function"]
    tool = {"type": "function", **function}
    call = {"type": "function_call", "call_id": "a", "name": function["name"], "arguments": json.dumps(ARGUMENTS)}
    sunny = {"type": "input_text", "text": "Sunny"}
    encrypted = {"type": "encrypted_content", "encrypted_content": "Go on."}
    report = {"type": "agent_message", "author": "a", "recipient": "b", "content": [sunny, encrypted]}

    def after_result(*parts):
        return {"input": [QUESTION, call, {"type": "function_call_output", "call_id": "a", "output": parts}, _GREET]}

    def allowing(*tools):
        return {"tools": [tool], "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": tools}}

    responses = {
        "a picture in a result": after_result(
            sunny, {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
        ),
        "a PDF in a result": after_result(sunny, {"type": "input_file", "filename": "a.pdf", "file_data": "AA=="}),
        "an encrypted part in a result": after_result(sunny, encrypted),
        "a file in a result": after_result(sunny, {"type": "input_file", "file_id": "f"}),
        "a part with no type in a result": after_result(sunny, {"id": 5}),
        "a result with no call": {"input": [QUESTION, {"type": "function_call_output", "output": "x"}, _GREET]},
        "an agent's message": {"input": [report, _GREET]},
        "a function's message": {"input": [QUESTION, {"role": "function", "name": "f", "content": "x"}, _GREET]},
        "a reminder": {"input": [{"role": "latest_reminder", "content": "x"}, _GREET]},
        "a thinking part": {
            "input": [QUESTION, {"role": "assistant", "content": [{"type": "thinking", "thinking": "So."}]}, _GREET]
        },
        "a clock": {"tools": [{"type": "clock"}, tool]},
        "a video reader": {"tools": [{"type": "video_read"}, tool]},
        "programmatic calls": {"tools": [{"type": "programmatic_tool_calling"}, tool]},
        "a web search": {"tools": [{"type": "web_search"}, tool]},
        "a file search": {"tools": [{"type": "file_search", "vector_store_ids": ["a"]}, tool]},
        "an allowed tool that is absent": allowing({"type": "function", "name": "gone"}),
        "an allowed namespace": allowing({"type": "namespace", "name": "sky"}),
    }
    use = {"type": "tool_use", "id": "a", "name": function["name"], "input": ARGUMENTS}
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}

    def after_block(block):
        result = {"type": "tool_result", "tool_use_id": "a", "content": [block]}
        turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        return {"messages": [QUESTION, *turns, _GREET]}

    messages = {
        "a picture in a result": after_block(picture),
        "a block with no type in a result": after_block({"id": 5}),
        "a picture in the system prompt": {"system": [picture]},
        "the bash tool": {"tools": [{"type": "bash_20250124", "name": "bash"}]},
    }
    counted = {"messages": [{"role": "user", "content": [picture]}]}
    return [
        *(Case(name, _RESPONSE | fields, path=RESPONSES, is_fitted=True) for name, fields in responses.items()),
        *(Case(name, _MESSAGE | fields, path=MESSAGES, is_fitted=True) for name, fields in messages.items()),
        Case("a picture to count", counted, path="/v1/messages/count_tokens", is_fitted=True),
    ]


def other_routes(setup):
    """Responses and Messages take no script, so there the prompt holds it or the trained toy answers unaided."""
    greeting = "Hi, how are you?" + setup.in_prompt("Hm.", "</think>", "Hi there!")
    weather = "What is the weather in Paris?" + setup.in_prompt(
        "Hm.", "</think>", kimi_calls(("get_weather", ARGUMENTS))
    )
    function = WEATHER["function"]
    completion = {"prompt": "Once", "max_tokens": 30, "temperature": 0}
    response = {"max_output_tokens": 100, "temperature": 0}
    message = {"max_tokens": 100, "temperature": 0}
    with_tool = {"messages": [{"role": "user", "content": weather}]}
    with_tool["tools"] = [{"name": function["name"], "input_schema": function["parameters"]}]
    story = Wish(content=" upon a <think>time</think>")
    cases = [
        *both_ways("a completion", completion, story, "/v1/completions"),
        *both_ways("an echo with logprobs", {**completion, "echo": True, "logprobs": 1}, story, "/v1/completions"),
        *both_ways("a response", {**response, "input": greeting}, path=RESPONSES),
        *both_ways(
            "a response with a call",
            {**response, "input": weather, "tools": [{"type": "function", **function}]},
            path=RESPONSES,
        ),
        *both_ways("a message", {**message, "messages": [{"role": "user", "content": greeting}]}, path=MESSAGES),
        *both_ways("a message with a call", message | with_tool, path=MESSAGES),
        Case("a count of tokens", {"messages": [QUESTION]}, path="/v1/messages/count_tokens"),
        Case("tokens", {"prompt": "Grüße"}, path="/tokenize"),
        Case("text", {"tokens": [70, 71]}, path="/detokenize"),
        Case("embeddings from a chat model", {"input": "Hi"}, path="/v1/embeddings"),
        Case("an unknown route", {}, path="/v1/nothing"),
        *(Case(path, {}, path=path, method="GET") for path in ("/v1/models", "/health", "/version", "/model_info")),
    ]
    if setup.kind == "sglang":
        generation = {"text": "Hi", "sampling_params": {"max_new_tokens": 8, "temperature": 0}}
        cases.append(Case("a generation", generation, path="/generate"))
    return cases
