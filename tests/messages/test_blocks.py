"""The blocks of a reply, and its usage."""

import json

import pytest

from sidecar import jsonio
from tests.messages.support import ROUTE, WEATHER, events_in, request, result, text, user
from tests.messages.test_replies import ask, both_ways, completion
from tests.planner.planning import CALL, CLOSES, OPENS, kimi_call


@both_ways
async def test_omitted_thinking_is_not_shown_and_comes_back_in_its_signature(engine, client, stream):
    engine.say("Look", " it", " up", " 思考.", "</think>", CALL)
    asked = {"thinking": {"type": "adaptive", "display": "omitted"}, "tools": [WEATHER]}
    first = await ask(client, stream, **asked)
    thought, call = first.content
    assert thought.thinking == ""

    turns = [user(text("Hi")), {"role": "assistant", "content": first.content}, user(result(call_id=call.id))]
    await ask(client, stream, messages=turns, **asked)
    assert engine.requests[-1].json["messages"][1]["reasoning_content"] == "Look it up 思考."


@both_ways
async def test_a_reply_with_nothing_in_it_has_one_empty_text_block(engine, client, stream):
    engine.say("", finish="length")
    message = await ask(client, stream, thinking={"type": "disabled"})
    assert [(block.type, block.text) for block in message.content] == [("text", "")]


@both_ways
async def test_tokens_written_to_the_cache_are_not_input_tokens(engine, client, stream):
    cache = {"cached_tokens": 64, "created_cache_tokens": 128}
    usage = {"prompt_tokens": 200, "completion_tokens": 2, "prompt_tokens_details": cache}
    engine.script(completion(stream, {"content": "</think>a"}, usage=usage))
    counts = (await ask(client, stream)).usage
    assert (counts.input_tokens, counts.cache_read_input_tokens, counts.cache_creation_input_tokens) == (8, 64, 128)


@pytest.mark.parametrize("deferred", ["mcp__backup__delete_file", "DeleteFile"])
async def test_a_call_to_a_deferred_tool_is_never_given_to_another(engine, client, deferred):
    engine.say("</think>", OPENS, kimi_call(deferred), CLOSES)
    tools = [{**WEATHER, "name": "delete_file"}, {**WEATHER, "name": deferred, "defer_loading": True}]
    [call] = json.loads((await client.ask(request(tools=tools), ROUTE)).data)["content"]
    assert call["name"] == deferred


async def test_a_stream_begins_with_the_prompts_tokens(engine, client):
    usage = {"prompt_tokens": 100, "completion_tokens": 1}
    choice = {"index": 0, "delta": {"content": "</think>a"}, "finish_reason": "stop"}
    role = {"index": 0, "delta": {"role": "assistant", "content": ""}}
    chunks = [{"choices": [role]}, {"choices": [choice], "usage": usage}, {"choices": [], "usage": usage}]
    engine.raw(*(b"data: %b\n\n" % jsonio.dumps(chunk) for chunk in chunks), b"data: [DONE]\n\n")
    start = events_in((await client.ask(request(stream=True), ROUTE)).data)[0]
    assert start["message"]["usage"]["input_tokens"] == 100
    assert engine.requests[0].json["stream_options"]["continuous_usage_stats"]
