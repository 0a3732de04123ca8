"""The Responses API on real engines, through the official client."""

import json

import pytest
from openai import BadRequestError, NotFoundError

from tests.real.differential.routes import agents_histories
from tests.real.setups import ARGUMENTS, CALL, END, FOUR, kimi_calls
from tests.responses.support import ROUTE, response_in, said

WEATHER = {"type": "function", "name": "get_weather", "parameters": {"type": "object"}}


async def streamed(caller, setup, wish, **fields):
    fields = {"model": setup.model, "temperature": 0, "max_output_tokens": 200, **fields}
    async with caller.openai.responses.stream(extra_body=setup.wishing(*wish), **fields) as stream:
        return await stream.get_final_response()


async def test_a_tool_loop_of_two_turns(setup, serve):
    caller = await serve()
    first = await streamed(caller, setup, ["Hm.", "</think>", CALL], input="Weather?", tools=[WEATHER])
    thought, call = first.output
    assert (thought.content[0].text, call.name, json.loads(call.arguments)) == ("Hm.", "get_weather", ARGUMENTS)

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Cold"}
    turn = {"input": [result], "tools": [WEATHER], "previous_response_id": first.id}
    second = await streamed(caller, setup, ["So.", "</think>", "It is cold."], **turn)
    assert second.output_text == "It is cold."
    assert second.usage.input_tokens > first.usage.input_tokens
    assert 0 < second.usage.output_tokens_details.reasoning_tokens < second.usage.output_tokens


@pytest.mark.on(FOUR[0], FOUR[2])
async def test_the_engine_holds_a_custom_tool_to_its_grammar(setup, serve):
    caller = await serve()
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "say \\"" ("yes" | "no") "\\"\\n"'}
    tools = [{"type": "custom", "name": "run", "format": grammar}]
    inputs = []
    for wanted in ('say "no"\n', "shout"):
        wish = ["Hm.", "</think>", kimi_calls(("run", {"input": wanted})), END]
        fields = {"input": "Go.", "tools": tools, "tool_choice": {"type": "custom", "name": "run"}}
        inputs.append((await streamed(caller, setup, wish, **fields)).output[-1].input)
    assert inputs[0] == 'say "no"\n'
    assert inputs[1] in ('say "no"\n', 'say "yes"\n')


@pytest.mark.on(FOUR[1], FOUR[3])
async def test_an_overflow_has_its_code(setup, serve, stream):
    with pytest.raises(BadRequestError) as refusal:
        await (await serve()).openai.responses.create(model=setup.model, input="Hi there. " * 6000, stream=stream)
    assert refusal.value.code == "context_length_exceeded"


async def test_an_unserved_name_is_not_found_as_on_the_engines_own_route(serve):
    with pytest.raises(NotFoundError):
        await (await serve()).openai.responses.create(model="my-lora", input="Hi", max_output_tokens=16)


async def test_an_unfinished_answer_is_continued(setup, serve):
    last = {"type": "message", "role": "assistant", "content": "It is", "status": "incomplete"}
    history = [{"role": "user", "content": "Weather?"}, last]
    assert (await streamed(await serve(), setup, [" warm.", END], input=history)).output_text == " warm."


@pytest.mark.on(FOUR[0], FOUR[2])
async def test_a_reply_is_parsed_beside_a_tool_that_the_engine_cannot_run(setup, serve):
    tools = [{"type": "web_search_preview"}, WEATHER]
    response = await streamed(await serve(), setup, ["Hm.", "</think>", CALL], input="Weather?", tools=tools)
    assert [item.type for item in response.output] == ["reasoning", "function_call"]


_TURN = [
    {"role": "user", "content": [{"type": "input_text", "text": "Weather"}, {"type": "input_text", "text": "now?"}]},
    {"type": "function_call", "call_id": "functions.get_weather:0", "name": "get_weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "functions.get_weather:0", "output": "Cold"},
]
_ANSWER = ["Hm.", "</think>", "It is cold.", END]
_JSON = ["Hm.", "</think>", '{"a": 1}', END]
ALIKE = [
    ({"instructions": "Be brief.", "top_k": 5, "metadata": {"a": "b"}, "service_tier": "auto"}, _ANSWER),
    ({"input": _TURN, "tools": [WEATHER], "parallel_tool_calls": True, "max_tool_calls": 3}, _ANSWER),
    ({"tools": [WEATHER], "tool_choice": "required"}, ["Hm.", "</think>", CALL, END]),
    ({"tool_choice": "auto", "tools": [], "truncation": "auto", "prompt_cache_key": "a", "user": "b"}, _ANSWER),
    ({"text": {"format": {"type": "json_object"}}}, _JSON),
    ({"text": {"format": {"type": "json_schema", "name": "a", "schema": {"type": "object"}}}}, _JSON),
    ({"include": ["message.output_text.logprobs"], "top_logprobs": 1}, _ANSWER),
    ({"max_tokens": 2}, _ANSWER),
    ({"max_output_tokens": 16}, ["Hm.", "</think>", "It is cold. " * 20, END]),
]


@pytest.mark.on(FOUR[1], FOUR[3])
async def test_the_translation_says_what_the_engines_own_route_says(setup, serve):
    """SGLang's own route cannot be scripted, so there only the prompts are compared."""
    caller = await serve()
    for fields, wish in ALIKE:
        body = {"model": setup.model, "input": "Hi", "temperature": 0, "max_output_tokens": 60, **fields}
        body |= setup.wishing(*wish)
        bare, through = setup.post(ROUTE, body), response_in((await caller.sidecar.ask(body, ROUTE)).data)
        prints_tools_otherwise = setup.kind == "sglang" and fields.get("tools")
        if not prints_tools_otherwise:
            assert through["usage"]["input_tokens"] == bare["usage"]["input_tokens"], fields
        if setup.kind == "vllm":
            assert (through["status"], said(through)) == (bare["status"], said(bare)), fields


async def test_nothing_in_a_history_ends_a_run(setup, serve):
    """On Responses and on Messages."""
    caller, refused = await serve(), {}
    for case in agents_histories():
        reply = await caller.sidecar.ask({"model": setup.model, **case.body}, case.path)
        if reply.status != 200:
            refused[case.path, case.name] = reply.data[:300]
    assert refused == {}
