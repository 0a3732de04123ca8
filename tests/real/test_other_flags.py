"""Engines started with the wrong parsers, another family's template, or flags that move the gate."""

import json

import pytest

from sidecar.engines.probe import probe_url
from tests.real.setups import (
    ARGUMENTS,
    CALL,
    END,
    FOUR,
    NO_TAGS,
    OFF_BY_DEFAULT,
    REQUIRED,
    RUST_FRONTEND,
    SMOLLM3,
    UNGATED,
    WRONG,
    WRONG_FOR_TOOLS,
)

TOOLS = REQUIRED["tools"]
HERMES_CALL = f"<tool_call>\n{json.dumps({'name': 'get_weather', 'arguments': ARGUMENTS})}\n</tool_call>"
THOUGHT = ("<think>", "\nHm.\n", "</think>")
NO_THINK = [{"role": "system", "content": "/no_think"}, *REQUIRED["messages"]]


def parts(reply):
    return reply.reasoning.strip(), reply.content.strip(), reply.calls


@pytest.mark.on(*WRONG, WRONG_FOR_TOOLS)
async def test_markup_that_the_wrong_parsers_miss_is_recovered(setup, serve, stream):
    caller = await serve()
    reply = await caller.ask(stream, tools=TOOLS, **setup.wishing("Hm.", "</think>", "Sure.", CALL))
    assert parts(reply) == ("Hm.", "Sure.", [("get_weather", ARGUMENTS)])
    await caller.sidecar.counted("markup_recovered")


@pytest.mark.on(WRONG[0], WRONG_FOR_TOOLS)
async def test_a_required_call_arrives_despite_the_wrong_parsers(setup, serve, stream):
    """Another family's reasoning parser never opens its gate. SGLang's can be lifted; vLLM's cannot."""
    rules = "reasoning_grammar sidecar" if setup.kind == "sglang" else None
    reply = await (await serve(rules)).ask(stream, **REQUIRED, **setup.greeting())
    assert (reply.finish, reply.content, bool(reply.reasoning)) == ("tool_calls", "", True)


@pytest.mark.on(*SMOLLM3)
async def test_a_model_that_opens_its_own_block(setup, serve, stream):
    caller = await serve()
    for fields in ({"tool_choice": "auto"}, {"tool_choice": "required"}, {"stop": ["ZZZ ZZZ"]}):
        reply = await caller.ask(stream, tools=TOOLS, **fields, **setup.wishing(*THOUGHT, "\n", HERMES_CALL))
        assert parts(reply) == ("Hm.", "", [("get_weather", ARGUMENTS)])
    reply = await caller.ask(stream, tools=TOOLS, stop=["ZZZ ZZZ"], **setup.wishing(*THOUGHT, "\nHello"))
    assert parts(reply) == ("Hm.", "Hello", [])


@pytest.mark.on(*SMOLLM3)
async def test_no_think_does_not_leave_the_gate_waiting(setup, serve, stream):
    caller = await serve("on_missing_call pass")
    plain = await caller.ask(stream, messages=NO_THINK, **setup.wishing("Hello"))
    assert parts(plain) == ("", "Hello", [])
    wish = setup.naturally("Hello", END, HERMES_CALL) or setup.wishing(
        "Hello" + HERMES_CALL.removeprefix("<tool_call>")
    )
    # Once the wish is masked, random weights write the call, so the grammar has to leave them no way to run on.
    clock = {"type": "function", "function": {"name": "get_time"}}
    fields = {"tools": [clock], "tool_choice": clock, "max_tokens": 500}
    forced = await caller.ask(stream, messages=NO_THINK, **fields, **wish)
    assert (forced.reasoning, forced.content, forced.finish) == ("", "", "tool_calls")


@pytest.mark.on(*SMOLLM3)
async def test_a_prefilled_answer_is_continued_as_content(setup, serve, stream):
    messages = [*REQUIRED["messages"], {"role": "assistant", "content": "I am"}]
    fields = {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}
    reply = await (await serve()).ask(stream, **fields, **setup.wishing(" fine."))
    assert (reply.reasoning, reply.content) == ("", " fine.")


@pytest.mark.on(OFF_BY_DEFAULT)
async def test_the_engines_own_default_is_followed_until_a_rule_beats_it(setup, serve, stream):
    for rules, thinks in ((None, False), ("default thinking on", True)):
        reply = await (await serve(rules)).ask(stream, **REQUIRED)
        assert (reply.finish, reply.content, bool(reply.reasoning)) == ("tool_calls", "", thinks)


@pytest.mark.on(OFF_BY_DEFAULT)
async def test_sglangs_own_budget(setup, serve, stream):
    reply = await (await serve()).ask(stream, thinking={"type": "enabled", "budget_tokens": 3})
    assert reply.reasoning == "This is a"


@pytest.mark.on(UNGATED)
async def test_with_enable_in_reasoning_the_sidecar_owns_the_section(setup, serve, stream):
    caller = await serve("on_missing_call pass")
    assert (await caller.sidecar.status())["engine"]["gate"] is False
    reply = await caller.ask(stream, **REQUIRED, **setup.greeting())
    assert parts(reply) == ("This is a simple greeting.", "", [("get_weather", ARGUMENTS)])


@pytest.mark.on(UNGATED)
async def test_tools_reach_a_prompt_that_drops_them_under_none(setup, serve):
    body = {**REQUIRED, "max_tokens": 1, "return_prompt_text": True}
    assert "get_weather" in (await (await (await serve()).sidecar.ask(body)).json())["prompt_text"]


@pytest.mark.on(NO_TAGS)
async def test_forced_calls_work_on_a_backend_with_no_structural_tags(setup, serve, stream):
    array = json.dumps([{"name": "get_weather", "parameters": ARGUMENTS}])
    reply = await (await serve()).ask(stream, **REQUIRED, **setup.wishing("Hm.", "</think>", array))
    assert parts(reply) == ("Hm.", "", [("get_weather", ARGUMENTS)])


@pytest.mark.on(*FOUR, OFF_BY_DEFAULT, UNGATED)
async def test_the_probe_tells_whether_usage_is_forced(setup):
    assert (await probe_url(setup.url)).forces_usage == (setup in (OFF_BY_DEFAULT, UNGATED))


@pytest.mark.on(OFF_BY_DEFAULT, UNGATED)
async def test_forced_usage_reaches_the_client_of_a_forced_call(setup, serve):
    reply = await (await serve()).ask(True, **REQUIRED, **setup.greeting())
    assert reply.calls
    assert reply.usage.completion_tokens > 0


@pytest.mark.on(RUST_FRONTEND)
async def test_the_rust_frontend_with_no_tool_parser(setup, serve, stream):
    caller = await serve()
    assert (await caller.sidecar.status())["engine"]["tool_parser"] is False
    for choice in ("auto", "required"):
        reply = await caller.ask(stream, tools=TOOLS, tool_choice=choice, **setup.wishing("Hm.", "</think>", CALL))
        assert parts(reply) == ("Hm.", "", [("get_weather", ARGUMENTS)])
