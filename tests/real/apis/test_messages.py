"""The Messages API and agents' histories, on the real engines."""

import json

import anthropic
import pytest

from tests.real.setups import ARGUMENTS, CALL, FOUR, REQUIRED

FUNCTION = REQUIRED["tools"][0]["function"]
TOOLS = [{"name": FUNCTION["name"], "input_schema": FUNCTION["parameters"]}]
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}


@pytest.fixture
async def messages(serve):
    async with anthropic.AsyncAnthropic(base_url=(await serve()).url, api_key="unused", max_retries=0) as client:
        yield client.messages


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


async def test_the_anthropic_stream_helper_runs_a_tool_loop_whose_tokens_can_be_counted(setup, messages):
    asked = {"model": setup.model, "tools": TOOLS, "messages": [QUESTION], "thinking": {"type": "adaptive"}}

    async def turn(*segments):
        async with messages.stream(**asked, max_tokens=200, extra_body=setup.wishing(*segments)) as stream:
            start = await anext(stream)
            first_count = prompt_tokens(start.message)
            message = await stream.get_final_message()
        assert first_count == prompt_tokens(message)
        assert (await messages.count_tokens(**asked)).input_tokens == prompt_tokens(message)
        return message

    first = await turn("Look it up.", "</think>", CALL)
    thought, call = first.content
    assert (thought.thinking, call.input, first.stop_reason) == ("Look it up.", ARGUMENTS, "tool_use")
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "21"}
    asked["messages"] += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = await turn("Got it.", "</think>", "It is 21.")
    assert (second.content[1].text, second.stop_reason) == ("It is 21.", "end_turn")


async def test_a_prefilled_answer_goes_on_to_its_stop_sequence(setup, messages):
    asked = {"model": setup.model, "messages": [QUESTION, {"role": "assistant", "content": "It is"}]}
    script = setup.wishing(" warm; and dry")
    message = await messages.create(**asked, max_tokens=30, stop_sequences=[";"], extra_body=script)
    assert ([block.text for block in message.content], message.stop_sequence) == ([" warm"], ";")
    assert (await messages.count_tokens(**asked)).input_tokens == prompt_tokens(message)


async def test_a_stream_that_a_stop_sequence_ends_has_its_tokens_counted(setup, messages):
    script = setup.wishing("Hm.", "</think>", "One, two, three; four, five, six, seven")
    asked = {"model": setup.model, "messages": [QUESTION], "stop_sequences": [";"]}
    async with messages.stream(**asked, max_tokens=60, extra_body=script) as stream:
        message = await stream.get_final_message()
    assert message.stop_sequence == ";"
    assert message.usage.output_tokens > 6


@pytest.mark.on(FOUR[0], FOUR[2])
async def test_an_overflow_asks_claude_code_to_compact(setup, messages):
    context = setup.post("/tokenize", {"model": setup.model, "prompt": "Hi"})["max_model_len"]
    long = [{"role": "user", "content": "é7 " * min(context, 2**17)}]
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > \d+ maximum"):
        await messages.create(model=setup.model, messages=long, max_tokens=1000, stream=True)


@pytest.mark.on(FOUR[0], FOUR[2])
async def test_a_history_that_the_engine_refuses_or_loses_reaches_the_model(setup, serve):
    caller = await serve()
    given = ['{"location": "Cut', json.dumps('{"location": "Twice"}'), {"location": "Object"}, ""]
    calls = [
        {"id": str(place), "type": "function", "function": {"name": FUNCTION["name"], "arguments": arguments}}
        for place, arguments in enumerate(given)
    ]
    turn = {"role": "assistant", "content": [{"type": "reasoning", "text": "Thought"}], "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": place, "content": f"Result{place}"} for place in "3120"]
    shows_prompt = {"return_token_ids": True} if setup.kind == "vllm" else {"return_prompt_token_ids": True}
    body = {"model": setup.model, "messages": [QUESTION, turn, *results], "max_tokens": 1, **shows_prompt}
    reply = await (await caller.sidecar.ask(body)).json()

    tokens = reply.get("prompt_token_ids") or reply["choices"][0]["prompt_token_ids"]
    text = setup.post("/detokenize", {"model": setup.model, "tokens": tokens})
    prompt = text.get("prompt") or text["text"]
    places = [prompt.index(word) for word in ("Thought", "Cut", "Twice", "Object", *map("Result{}".format, range(4)))]
    assert places == sorted(places)
