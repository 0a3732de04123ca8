"""What no grammar holds is checked, and a stream that the sidecar ends has the engine's own counts."""

import openai
import pytest

from tests.real.setups import FOUR, kimi_calls

HUNDREDS = {
    "type": "object",
    "properties": {"n": {"type": "integer", "multipleOf": 100}},
    "required": ["n"],
    "additionalProperties": False,
}


async def test_a_call_that_breaks_its_strict_schema_twice_is_an_error(setup, serve, stream):
    tool = {"type": "function", "function": {"name": "pay", "parameters": HUNDREDS, "strict": True}}
    fields = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False, "thinking": False}
    caller = await serve()
    with pytest.raises(openai.APIError, match="multipleOf"):
        await caller.ask(stream, **fields, **setup.wishing(kimi_calls(("pay", {"n": 150}))))
    await caller.sidecar.counted("call_invalid")


@pytest.mark.on(FOUR[0])
async def test_an_answer_is_checked_for_what_the_grammar_left_out(setup, serve, stream):
    caller, as_json = await serve(), {"type": "json_schema", "json_schema": {"name": "a", "schema": HUNDREDS}}
    with pytest.raises(openai.APIError, match="multipleOf"):
        await caller.ask(stream, response_format=as_json, **setup.wishing("Hm.", "</think>", '{"n": 7}'))
    reply = await caller.ask(stream, response_format=as_json, **setup.wishing("Hm.", "</think>", '{"n": 700}'))
    assert reply.content == '{"n": 700}'


async def test_the_usage_at_a_stop_string_is_the_engines(setup, serve):
    fields = {"stop": ["there"], "stream_options": {"include_usage": True}}
    fields |= setup.wishing("This is a simple greeting.", "</think>", "Hi there! How can I help?")
    through = await (await serve()).ask(True, **fields)
    by_engine = await (await serve("stop_applies everywhere")).ask(True, **fields)
    assert through.content == by_engine.content
    assert through.usage.prompt_tokens == by_engine.usage.prompt_tokens
    assert through.usage.completion_tokens == pytest.approx(by_engine.usage.completion_tokens, abs=1)
