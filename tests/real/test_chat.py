"""Reasoning, content and calls come out right on each engine, with and without parser flags."""

import asyncio
import json

import jsonschema
import pytest

from tests.real.setups import ARGUMENTS, CALL, END, FOUR, REQUIRED, kimi_calls
from tests.support.serving import eventually

TOOLS = REQUIRED["tools"]
WEATHER = "What is the weather in Paris?"
CLOCK = {"type": "function", "function": {"name": "get_time"}}


async def test_the_probe_tells_which_parsers_and_gate_the_engine_has(setup, serve):
    facts = (await (await serve()).sidecar.status())["engine"]
    assert facts["kind"] == setup.kind
    assert bool(facts["reasoning_parser"]) == bool(facts["tool_parser"]) == facts["gate"] == setup.has_parsers
    assert facts["renders_prompts"]


async def test_a_required_call_arrives_twenty_times_of_twenty(setup, serve, stream):
    caller = await serve()
    # From the tail of its distribution the toy now and then writes stray closers, which are text, into its reasoning.
    fields = {**REQUIRED, **setup.greeting(), "temperature": 1, "top_p": 0.9}
    replies = await asyncio.gather(*(caller.ask(stream, **fields) for _ in range(20)))
    for reply in replies:
        assert (reply.finish, reply.content, bool(reply.reasoning)) == ("tool_calls", "", True)
        assert "<" not in reply.reasoning
        for name, arguments in reply.calls:
            assert name == "get_weather"
            jsonschema.validate(arguments, TOOLS[0]["function"]["parameters"])


async def test_plain_chat(setup, serve, stream):
    reply = await (await serve()).ask(stream, **setup.greeting())
    assert (reply.reasoning, reply.finish) == ("This is a simple greeting.", "stop")
    assert reply.content.startswith("Hi there!")
    assert "<" not in reply.content


async def test_keeping_a_stop_string_does_not_show_the_end_token(setup, serve, stream):
    keeps = {"stop": ["ZZZ"], "no_stop_trim": True, "include_stop_str_in_output": True}
    reply = await (await serve()).ask(stream, **keeps, **setup.wishing("Hm.", "</think>", "Hi"))
    assert (reply.reasoning, reply.content, reply.finish) == ("Hm.", "Hi", "stop")


async def test_auto(setup, serve, stream):
    wish = setup.naturally("The user wants the weather.", "</think>", CALL)
    reply = await (await serve()).ask(stream, WEATHER, tools=TOOLS, **wish)
    assert (reply.reasoning, reply.content, reply.finish) == ("The user wants the weather.", "", "tool_calls")
    assert [name for name, _ in reply.calls] == ["get_weather"]
    assert reply.ids == ["functions.get_weather:0"]


async def test_none(setup, serve, stream):
    wish = setup.naturally("The user wants the weather.", "</think>", "I cannot check that.")
    reply = await (await serve()).ask(stream, WEATHER, tools=TOOLS, tool_choice="none", **wish)
    assert (reply.content, reply.calls, reply.finish) == ("I cannot check that.", [], "stop")


async def test_named_overrules_the_call_that_the_model_wants(setup, serve, stream):
    named = {"type": "function", "function": {"name": "get_time"}}
    wish = setup.wishing("Hm.", "</think>", CALL)
    reply = await (await serve()).ask(stream, tools=[*TOOLS, CLOCK], tool_choice=named, max_tokens=400, **wish)
    assert (reply.reasoning, reply.content, reply.finish) == ("Hm.", "", "tool_calls")
    assert reply.calls == [("get_time", {})]


@pytest.mark.parametrize(
    "spelling", [{"thinking": False}, {"reasoning_effort": "none"}, {"chat_template_args": {"enable_thinking": False}}]
)
async def test_thinking_off(setup, serve, stream, spelling):
    caller = await serve()
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    thinking = await caller.ask(stream, max_tokens=1, **usage)
    reply = await caller.ask(stream, **spelling, **usage, **setup.naturally("Hi there!"))
    assert reply.reasoning == ""
    assert reply.content.startswith("Hi there!")
    assert reply.usage.prompt_tokens == thinking.usage.prompt_tokens + 1  # the template has closed the block


async def test_editing_the_default_changes_the_next_reply(setup, serve):
    caller = await serve("default thinking on")
    before = await caller.ask(False, **setup.greeting())
    live = (await caller.sidecar.status())["rules"]["hash"]
    caller.rules.write_text("default thinking off")

    async def reloaded():
        return (await caller.sidecar.status())["rules"]["hash"] != live

    await eventually(reloaded)
    after = await caller.ask(False, **setup.naturally("Hi there!"))
    assert (bool(before.reasoning), after.reasoning) == (True, "")
    assert after.usage.prompt_tokens == before.usage.prompt_tokens + 1


async def test_each_of_several_choices_is_parsed(setup, serve, stream):
    replies = await (await serve()).choices(stream, tools=TOOLS, n=3, **setup.wishing("Hm.", "</think>", "Sure.", CALL))
    assert [(reply.reasoning, reply.content, reply.calls) for reply in replies] == [
        ("Hm.", "Sure.", [("get_weather", ARGUMENTS)])
    ] * 3


async def test_a_call_that_is_cut_off_is_not_sent(setup, serve, stream):
    caller = await serve("stop_applies everywhere")
    wish = setup.wishing("Hm.", "</think>", CALL)
    whole = await caller.ask(False, tools=TOOLS, **wish)
    cut = await caller.ask(stream, tools=TOOLS, max_tokens=whole.usage.completion_tokens - 7, **wish)
    assert (cut.reasoning, cut.content, cut.calls, cut.finish) == ("Hm.", "", [], "length")
    stopped = await caller.ask(stream, tools=TOOLS, stop=["celsius"], **wish)
    assert (stopped.content, stopped.calls, stopped.finish) == ("", [], "stop")
    if not setup.has_parsers:  # an engine's parser may drop the call before the sidecar sees it
        await caller.sidecar.counted("call_cut_off", 2)


async def test_stop_strings_leak_neither_markers_nor_themselves(setup, serve, stream):
    caller = await serve()
    fields = {"tools": TOOLS, "stop": ["ZZZ ZZZ"]}
    called = await caller.ask(stream, **fields, **setup.wishing("Hm.", "</think>", "Hi", CALL))
    assert (called.content, called.calls) == ("Hi", [("get_weather", ARGUMENTS)])
    stopped = await caller.ask(stream, **fields, **setup.wishing("Hm.", "</think>", "Hi,ZZZ ZZZ there"))
    assert (stopped.content, stopped.finish) == ("Hi,", "stop")
    ended = await caller.ask(stream, **fields, **setup.wishing("Hm.", "</think>", "Hi Z"))
    assert (ended.content, ended.finish) == ("Hi Z", "stop")


async def test_history_reaches_the_template_with_the_familys_ids(setup, serve, stream):
    call = {"id": "call_x", "type": "function", "function": {"name": "get_weather", "arguments": json.dumps(ARGUMENTS)}}
    messages = [
        {"role": "user", "content": WEATHER},
        {
            "role": "assistant",
            "content": None,
            "reasoning": "Look.",
            "reasoning_content": "Look.",
            "tool_calls": [call],
        },
        {"role": "tool", "tool_call_id": "call_x", "content": "21"},
    ]
    caller = await serve()
    reply = await caller.ask(stream, messages=messages, tools=TOOLS, **setup.wishing("Again.", "</think>", CALL))
    assert reply.ids == ["functions.get_weather:1"]

    shown = {"return_prompt_token_ids" if setup.kind == "sglang" else "return_prompt_text": True}
    body = {"model": setup.model, "messages": messages, "tools": TOOLS, "max_tokens": 1, **shown}
    answer = await (await caller.sidecar.ask(body)).json()
    if setup.kind == "sglang":
        tokens = {"tokens": answer["choices"][0]["prompt_token_ids"], "skip_special_tokens": False}
        answer["prompt_text"] = setup.post("/v1/detokenize", tokens)["text"]
    assert "<think>Look.</think>" in answer["prompt_text"]
    assert "<|tool_call_begin|>functions.get_weather:0<|" in answer["prompt_text"]


async def test_a_forced_call_streams_as_it_is_written_and_says_when_it_was_cut(setup, serve):
    caller, wish = await serve(), setup.wishing("Hm.", "</think>", CALL)
    fields = {"tools": TOOLS, "tool_choice": "required", "stream_options": {"include_usage": True}, **wish}
    reply = await caller.ask(True, **fields)
    assert (reply.calls, reply.finish) == ([("get_weather", ARGUMENTS)], "tool_calls")
    assert reply.pieces > 1
    cut = await caller.ask(True, **fields, max_tokens=reply.usage.completion_tokens - 7)
    assert cut.finish == "length"


async def test_incremental_calls(setup, serve):
    wish = setup.wishing("Hm.", "</think>", kimi_calls(("get_weather", ARGUMENTS), ("get_time", {})))
    reply = await (await serve("tool_stream incremental")).ask(True, tools=[*TOOLS, CLOCK], **wish)
    assert reply.calls == [("get_weather", ARGUMENTS), ("get_time", {})]


@pytest.mark.on(FOUR[1])
async def test_in_sidecar_goes_round_sglangs_parsers(setup, serve, stream):
    """SGLang's own parsers would take the draft for a call."""
    caller = await serve("reasoning_parser kimi_k2 in sidecar\ntool_parser kimi_k2 in sidecar")
    reply = await caller.ask(stream, tools=TOOLS, **setup.wishing("Draft: ", CALL, "</think>", "No.", END))
    assert (reply.reasoning, reply.content, reply.calls) == ("Draft: " + CALL, "No.", [])
    reply = await caller.ask(stream, WEATHER, tools=TOOLS)
    assert [name for name, _ in reply.calls] == ["get_weather"]  # so the tools were in the prompt


@pytest.mark.on(FOUR[3])
async def test_in_sidecar_is_reported_where_the_engine_cannot_give_raw_text(setup, serve):
    caller = await serve("tool_parser kimi_k2 in sidecar")
    assert "sidecar.rules:1: tool_parser kimi_k2 in sidecar" in json.dumps(await caller.sidecar.status())


@pytest.mark.parametrize("translates", ["on", "off"])
async def test_a_forced_default_holds_on_the_other_routes(setup, serve, translates):
    caller = await serve(f'translate_apis {translates}\nalias "fast" = "{setup.model}" {{ force thinking off }}')
    question = [{"role": "user", "content": "Hi"}]
    requests = {
        "/v1/responses": {"input": "Hi", "max_output_tokens": 16, "reasoning": {"effort": "high"}},
        "/v1/messages": {"messages": question, "max_tokens": 16},
    }
    for path, fields in requests.items():
        usual, fast = [
            await (await caller.sidecar.ask({"model": m, **fields}, path)).json() for m in (setup.model, "fast")
        ]
        assert fast["model"] == "fast"
        grew = sum(fast["usage"].get(key) or 0 for key in _PROMPT) - sum(
            usual["usage"].get(key) or 0 for key in _PROMPT
        )
        if (path, setup.name, translates) == ("/v1/messages", "sglang", "off"):
            assert grew == 0
            assert await caller.sidecar.metric("sidecar_notes_total", note="thinking_ignored") == 1
        else:
            assert grew == 1, path


_PROMPT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


async def test_a_limit_that_the_prompt_leaves_no_room_for_does_not_fail_the_request(setup, serve, stream):
    caller = await serve(f"limit max_tokens {4090 if setup.kind == 'sglang' else 2040}")
    reply = await caller.ask(stream, max_tokens=None, **setup.wishing("Hm.", "</think>", "Hi"))
    assert (reply.reasoning, reply.content) == ("Hm.", "Hi")


@pytest.mark.on(FOUR[3])
async def test_a_budget_holds_on_the_responses_route(setup, serve):
    body = {"model": setup.model, "input": "Hi", "max_output_tokens": 40, **setup.greeting()}
    reply = await (await (await serve("force thinking_budget 2")).sidecar.ask(body, "/v1/responses")).json()
    assert reply["output"][0]["content"][0]["text"] in ("This", "This is")


@pytest.mark.parametrize("effort", ["ultra", 0.5])
async def test_any_effort_reaches_the_engine_as_one_that_it_takes(setup, serve, effort):
    reply = await (await serve()).ask(False, reasoning={"effort": effort}, **setup.greeting())
    assert reply.reasoning == "This is a simple greeting."


@pytest.mark.on(FOUR[3])
@pytest.mark.parametrize("rules", ["force thinking_budget 1024", "force thinking_budget 1500", "limit max_tokens 8"])
async def test_budgets_and_limits_earn_no_400_on_the_messages_route(setup, serve, rules):
    question = "Hi SAY:" + json.dumps(["Hm.", "</think>", "Hi"]).encode().hex()
    body = {"model": setup.model, "messages": [{"role": "user", "content": question}], "max_tokens": 1200}
    body["thinking"] = {"type": "enabled", "budget_tokens": 1100}
    reply = await (await (await serve(f"translate_apis off\n{rules}")).sidecar.ask(body, "/v1/messages")).json()
    assert [block.get("thinking") or block.get("text") for block in reply["content"]] == ["Hm.", "Hi"]
