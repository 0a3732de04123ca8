"""Each recovery, on real engines.

A second generation is scripted from inside the first one's reasoning. So it says the right thing only if that
reasoning has reached its prompt.
"""

import json

import openai
import pytest

from tests.real.setups import ARGUMENTS, CALL, END, FOUR, REQUIRED, WRONG, kimi_calls, say

TOOLS = REQUIRED["tools"]
BROKEN = CALL.replace('": "Paris", ', '" "Paris" ] ')
USAGE = {"stream_options": {"include_usage": True}}


def with_usage(stream):
    return USAGE if stream else {}


async def test_an_empty_answer_is_asked_for(serve, stream):
    caller, thought = await serve(), "Hm " + say("Hello")
    for first in ([thought], [thought, "</think>"]):
        reply = await caller.ask(stream, say(*first))
        assert (reply.reasoning, reply.content, reply.finish) == (thought, "Hello", "stop")


async def test_a_bad_call_is_written_again(serve, stream):
    thought = "Hm " + say(CALL)
    reply = await (await serve()).ask(stream, say(thought, "</think>", BROKEN), tools=TOOLS, max_tokens=800)
    assert (reply.content, reply.calls, reply.finish) == ("", [("get_weather", ARGUMENTS)], "tool_calls")


@pytest.mark.on(FOUR[1], FOUR[2])
async def test_a_loop_is_closed(setup, serve, stream):
    """A loop is too long for a script in the prompt. So the answer is the same text, which a stop string ends."""
    caller, loop = await serve("on_loop watch"), " This is a simple greeting." * 200
    reply = await caller.ask(stream, stop=[" simple"], max_tokens=1800, **setup.wishing(loop), **with_usage(stream))
    assert (reply.content.strip(), reply.finish) == ("This is a", "stop")
    assert len(reply.reasoning) < len(loop)
    assert 0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens <= 1800


@pytest.mark.on(FOUR[0], FOUR[3])
async def test_a_call_that_is_written_over_and_over_arrives_once(setup, serve, stream):
    wish = setup.wishing("Hm.", "</think>", kimi_calls(*[("get_weather", ARGUMENTS)] * 20))
    reply = await (await serve()).ask(stream, tools=TOOLS, tool_choice="required", max_tokens=400, **wish)
    assert (reply.calls, reply.finish) == ([("get_weather", ARGUMENTS)], "tool_calls")


async def test_a_json_answer_cannot_idle_in_whitespace(setup, serve, stream):
    schema = {"type": "object", "properties": {"kind": {"enum": ["a"]}}, "required": ["kind"]}
    fields = {"response_format": {"type": "json_schema", "json_schema": {"name": "kind", "schema": schema}}}
    wish = setup.wishing('{"kind":', *[" "] * 400)
    reply = await (await serve()).ask(stream, thinking=False, max_tokens=300, **fields, **wish)
    assert (json.loads(reply.content), reply.finish) == ({"kind": "a"}, "stop")


async def test_a_stop_string_ends_only_the_answer(setup, serve, stream):
    caller = await serve()
    wish = setup.wishing("A greeting. Yes.", "</think>", "Hi there. How can I help?")
    reply = await caller.ask(stream, stop=["."], **wish, **with_usage(stream))
    assert (reply.reasoning, reply.content, reply.finish) == ("A greeting. Yes.", "Hi there", "stop")
    assert reply.usage.prompt_tokens > 0
    reply = await caller.ask(stream, stop=["Paris"], tools=TOOLS, **setup.wishing("Hm", "</think>", CALL))
    assert reply.calls == [("get_weather", ARGUMENTS)]


async def test_a_budget_as_a_share(setup, serve, stream):
    caller = await serve("default thinking_budget 5%")
    wish = setup.naturally("This is a simple greeting and no more.", "</think>", "Hi")
    reply = await caller.ask(stream, max_tokens=60, **wish)
    assert (reply.reasoning.strip(), bool(reply.content)) == ("This is a", True)


@pytest.mark.on(FOUR[1], FOUR[2])
async def test_a_budget_holds_with_no_tag(serve, stream):
    caller = await serve("structural_tag off\ndefault thinking_budget 50")
    reply = await caller.ask(stream, say(say("Hello"), " This is a simple greeting." * 20))
    assert (reply.content, reply.reasoning.count("greeting") < 15) == ("Hello", True)


@pytest.mark.on(FOUR[1], FOUR[2])
async def test_it_holds_for_each_of_several_choices(serve, stream):
    caller = await serve("structural_tag off\ndefault thinking_budget 50")
    text = say(say("Hello"), " This is a simple greeting." * 20)
    replies = await caller.choices(stream, text, n=2, **with_usage(stream))
    assert [(reply.content, reply.finish) for reply in replies] == [("Hello", "stop")] * 2
    assert all(reply.reasoning.count("greeting") < 15 for reply in replies)
    assert 2 * 50 <= replies[0].usage.completion_tokens < 2 * 200


@pytest.mark.on(FOUR[0])
async def test_a_whole_chat_that_is_fetched_as_a_stream_names_the_weights(setup, serve):
    chat = {"model": setup.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 600}
    response = await (await serve("on_loop watch")).openai.chat.completions.create(**chat)
    assert response.metadata["weight_version"] == setup.post("/v1/chat/completions", chat)["metadata"]["weight_version"]


@pytest.mark.on(FOUR[3])
async def test_cached_tokens_are_kept_when_repeated_calls_are_ended(setup, serve):
    wish = setup.wishing("Hm.", "</think>", kimi_calls(*[("get_weather", {"location": "A"})] * 40))
    caller = await serve()
    reply = await caller.ask(True, tools=TOOLS, max_tokens=1800, **wish, **USAGE)
    assert len(reply.calls) == 1
    assert reply.usage.prompt_tokens_details.cached_tokens is not None


@pytest.mark.on(WRONG[1])
@pytest.mark.parametrize("thinking", [True, False])
async def test_a_required_call_behind_a_gate_that_never_opens_is_an_error(setup, serve, stream, thinking):
    """From vLLM 0.36.0 no request can lift the gate, so no grammar ever holds the model."""
    wish = setup.wishing(*["Hm."] * thinking, "</think>", "Hello", END, CALL)
    caller = await serve()
    with pytest.raises(openai.APIError, match="requires a tool call"):
        await caller.ask(stream, **REQUIRED | {"thinking": thinking}, **wish)
    await caller.sidecar.counted("required_call_missing")


async def test_reasoning_tokens_are_counted(setup, serve, stream):
    thought = "This is a simple greeting."
    reply = await (await serve()).ask(stream, **setup.wishing(thought, "</think>", "Hi"), **with_usage(stream))
    tokens = setup.post("/tokenize", {"model": setup.model, "prompt": thought, "add_special_tokens": False})["count"]
    assert reply.usage.completion_tokens_details.reasoning_tokens in (tokens, tokens + 1)
