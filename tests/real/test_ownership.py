"""Every grammar has one reasoning owner, whoever wrote it, and a required call always arrives."""

import json
import re

import pytest
import xgrammar

from tests.real.setups import ARGUMENTS, CALL, END, FOUR, REQUIRED, kimi_calls

TOOLS = REQUIRED["tools"]
CLOCK = {"type": "function", "function": {"name": "get_time"}}
SCHEMA = {"type": "object", "properties": {"mood": {"enum": ["good", "bad"]}}, "required": ["mood"]}
IN_SCHEMA = {"type": "json_schema", "json_schema": {"name": "mood", "schema": SCHEMA}}
ANSWER = '{"mood": "good"}'
SGLANG, VLLM = FOUR[:2], FOUR[2:]


def builtin_tag(reasoning):
    tag = xgrammar.get_model_structural_tag("kimi", tools=TOOLS, tool_choice="required", reasoning=reasoning)
    return tag.model_dump(exclude_none=True)


def assert_called(reply, reasoning=True):
    assert (reply.finish, reply.content, bool(reply.reasoning)) == ("tool_calls", "", reasoning)
    assert reply.calls[0][0] == "get_weather"


@pytest.mark.parametrize("section", ["enabled", "disabled"])
@pytest.mark.parametrize("thinking", [True, False])
async def test_a_clients_tag_gets_exactly_the_section_that_it_needs(setup, serve, stream, section, thinking):
    wish = setup.wishing(*["Hm.", "</think>"] * thinking, CALL)
    tag = builtin_tag(section)
    reply = await (await serve()).ask(stream, tools=TOOLS, response_format=tag, thinking=thinking, **wish)
    assert_called(reply, reasoning=thinking)


async def test_a_legacy_tag(setup, serve, stream):
    structure = {"begin": "<answer>", "schema": SCHEMA, "end": "</answer>"}
    tag = {"type": "structural_tag", "structures": [structure], "triggers": ["<answer>"]}
    text = f"<answer>{ANSWER}</answer>"
    reply = await (await serve()).ask(stream, response_format=tag, **setup.wishing("Hm.", "</think>", text))
    assert (reply.reasoning, reply.content) == ("Hm.", text)


@pytest.mark.on(*VLLM)
@pytest.mark.parametrize("section", ["enabled", "disabled"])
async def test_a_tag_in_structured_outputs(setup, serve, stream, section):
    outputs = {"structural_tag": json.dumps(builtin_tag(section))}
    wish = setup.wishing("Hm.", "</think>", CALL)
    assert_called(await (await serve()).ask(stream, tools=TOOLS, structured_outputs=outputs, **wish))


@pytest.mark.parametrize("response_format", [IN_SCHEMA, {"type": "json_object"}], ids=["schema", "object"])
async def test_the_model_thinks_before_a_json_answer(setup, serve, stream, response_format):
    wish = setup.wishing("Hm.", "</think>", ANSWER)
    reply = await (await serve()).ask(stream, response_format=response_format, **wish)
    assert (reply.reasoning, reply.content, reply.finish) == ("Hm.", ANSWER, "stop")


@pytest.mark.parametrize(("field", "text"), [("regex", "(yes|no)!"), ("grammar", 'root ::= ("yes" | "no") "!"')])
async def test_a_regex_or_grammar_holds_the_answer_and_not_the_reasoning(setup, serve, stream, field, text):
    fields = {"structured_outputs": {field: text}} if setup.kind == "vllm" else {field.replace("grammar", "ebnf"): text}
    reply = await (await serve()).ask(stream, **fields, **setup.wishing("Hm.", "</think>", "yes!"))
    assert (reply.reasoning, reply.content) == ("Hm.", "yes!")


@pytest.mark.on(*VLLM)
@pytest.mark.parametrize(
    "outputs", [{"choice": ["yes", "no"]}, {"grammar": 'start: "yes" | "no"'}], ids=["choice", "lark"]
)
async def test_vllms_other_constraints(setup, serve, stream, outputs):
    reply = await (await serve()).ask(
        stream, structured_outputs=outputs, **setup.wishing("Hm.", "</think>", "Well", "no")
    )
    assert (reply.reasoning, reply.content) == ("Hm.", "no")


async def test_with_tools_and_a_schema_the_model_may_do_either(setup, serve, stream):
    caller = await serve()
    fields = {"tools": TOOLS, "response_format": IN_SCHEMA}
    assert_called(await caller.ask(stream, **fields, **setup.wishing("Hm.", "</think>", CALL)))
    answered = await caller.ask(stream, **fields, **setup.wishing("Hm.", "</think>", ANSWER))
    assert (answered.reasoning, answered.content, answered.calls) == ("Hm.", ANSWER, [])


async def test_hidden_reasoning_never_empties_the_answer(setup, serve, stream):
    wish = setup.wishing("Hm.", "</think>", ANSWER)
    reply = await (await serve()).ask(stream, response_format=IN_SCHEMA, include_reasoning=False, **wish)
    assert (reply.reasoning, reply.content) == ("", ANSWER)


@pytest.mark.on(*SGLANG)
@pytest.mark.parametrize("section", ["enabled", "disabled"])
@pytest.mark.parametrize("endings", [["<think>"], ["<think></think>"], ["<think>", "<think></think>"]], ids=str)
async def test_generate(setup, serve, section, endings):
    prompt = "<|im_user|>user<|im_middle|>Hi<|im_end|><|im_assistant|>assistant<|im_middle|>"
    inner = builtin_tag(section)
    params = {"structural_tag": json.dumps(inner), "max_new_tokens": 200, "temperature": 0}
    body = {"text": [prompt + ending for ending in endings], "sampling_params": params}
    outputs = await (await (await serve()).sidecar.ask(body, "/generate")).json()
    for ending, output in zip(endings, outputs, strict=True):
        before_call = output["text"].partition("<|tool_calls_section_begin|>")[0]
        assert before_call == ("This is a simple greeting.</think>" if ending == "<think>" else "")


@pytest.mark.parametrize("prefix", ["This is a simple greeting.</think>", ""], ids=["closed", "empty"])
async def test_a_continued_message_does_not_leave_the_gate_waiting(setup, serve, stream, prefix):
    messages = [*REQUIRED["messages"], {"role": "assistant", "content": prefix}]
    fields = {**REQUIRED, "messages": messages, "continue_final_message": True, "add_generation_prompt": False}
    reply = await (await serve()).ask(stream, **fields, **setup.naturally("Hi there!", END, CALL))
    assert_called(reply, reasoning=setup.kind == "sglang" and not prefix)


async def test_allowed_tools(setup, serve, stream):
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [CLOCK]}}
    wish = setup.wishing("Hm.", "</think>", CALL)
    fields = {"tools": [*TOOLS, CLOCK], "tool_choice": allowed, "parallel_tool_calls": False, "max_tokens": 400}
    assert (await (await serve()).ask(stream, **fields, **wish)).calls == [("get_time", {})]


async def test_one_call_when_parallel_calls_are_off(setup, serve, stream):
    caller = await serve()
    wish = setup.wishing("Hm.", "</think>", kimi_calls(*[("get_weather", ARGUMENTS)] * 2))
    assert len((await caller.ask(stream, tools=TOOLS, parallel_tool_calls=None, **wish)).calls) == 2
    assert len((await caller.ask(stream, tools=TOOLS, parallel_tool_calls=False, **wish)).calls) == 1


@pytest.mark.parametrize(("rules", "strict"), [(None, True), ("structural_tag always", None)])
async def test_arguments_are_held_to_the_schema_under_auto(setup, serve, stream, rules, strict):
    tool = {"type": "function", "function": {"name": "mood", "parameters": SCHEMA, "strict": strict}}
    head, outside_schema, tail = kimi_calls(("mood", {"mood": "so-so"})).partition("so-so")
    wish = setup.wishing("Hm.", "</think>", head, outside_schema, *["good"] * (setup.kind == "vllm"), tail)
    fields = {"tools": [tool], "parallel_tool_calls": not strict, "max_tokens": 400}
    reply = await (await serve(rules)).ask(stream, **fields, **wish)
    assert reply.calls[0][1]["mood"] in ("good", "bad")


async def test_a_schema_that_xgrammar_cannot_compile_is_relaxed_and_if_strict_checked(setup, serve, stream):
    properties = {"word": {"$ref": "#/$defs/Word"}, "size": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}
    word = {"type": "string", "pattern": r"^(?<!x)\p{L}+$" if setup.kind == "vllm" else "^(?<!x)[a-z]+$"}
    function = {"name": "say", "parameters": {"type": "object", "properties": properties, "$defs": {"Word": word}}}
    arguments = {"word": "hi", "size": None}
    caller = await serve()
    fields = {"tool_choice": "required", **setup.wishing("Hm.", "</think>", kimi_calls(("say", arguments)))}
    for strict in (None, True):
        tool = {"type": "function", "function": {**function, "strict": strict}}
        assert (await caller.ask(stream, tools=[tool], **fields)).calls == [("say", arguments)]


def stops_while_thinking(setup):
    return setup.wishing("Hm.", *[END, CALL] * (setup.kind == "vllm"))


@pytest.mark.on(FOUR[1], FOUR[3])
async def test_a_model_that_stops_inside_its_reasoning_is_asked_again(setup, serve, stream):
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    passing = await serve("on_missing_call pass")
    first = await passing.ask(stream, **REQUIRED, **usage, **stops_while_thinking(setup))
    assert (first.reasoning, first.calls, first.finish) == ("Hm.", [], "stop")
    await passing.sidecar.counted("required_call_missing")

    caller = await serve()
    reply = await caller.ask(stream, **REQUIRED, **usage, **stops_while_thinking(setup))
    assert_called(reply)
    assert reply.usage.prompt_tokens == 2 * first.usage.prompt_tokens + 1
    assert await caller.sidecar.metric("sidecar_notes_total", note="retried") == 1
    both = await caller.choices(stream, **REQUIRED, n=2, **stops_while_thinking(setup))
    assert [choice.finish for choice in both] == ["tool_calls"] * 2


@pytest.mark.on(FOUR[3])
async def test_a_model_with_no_switch_is_continued_with_its_reasoning_closed(setup, serve, stream):
    caller = await serve("native_thinking always")
    assert_called(await caller.ask(stream, **REQUIRED, **stops_while_thinking(setup)))
    assert await caller.sidecar.metric("sidecar_notes_total", note="retried") == 1


@pytest.mark.on(FOUR[0], FOUR[2])
async def test_under_the_sidecars_section_the_model_cannot_stop_early(setup, serve, stream):
    wish = setup.wishing("Hm.", END, "</think>", CALL) if setup.kind == "vllm" else setup.wishing("This is a simple")
    assert_called(await (await serve("on_missing_call pass")).ask(stream, **REQUIRED, **wish))


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS, "tool_choice": "required"}], ids=["chat", "required"])
async def test_a_thinking_budget_caps_the_reasoning(setup, serve, stream, fields):
    caller = await serve("default thinking_budget 3")
    reply = await caller.ask(stream, **fields, **setup.greeting())
    assert reply.calls or reply.content
    assert re.fullmatch("This( is( a)?)?", reply.reasoning)


@pytest.mark.parametrize("owner", ["engine", "sidecar"])
async def test_reasoning_grammar_takes_effect_or_is_reported(setup, serve, stream, owner):
    caller = await serve(f"reasoning_grammar {owner}\non_missing_call pass")
    assert_called(await caller.ask(stream, **REQUIRED, **setup.greeting()))
    impossible = setup.name == "vllm-parsers" if owner == "sidecar" else not setup.has_parsers
    assert (f"reasoning_grammar {owner}, but" in json.dumps(await caller.sidecar.status())) == impossible


async def test_forced_calls_work_with_structural_tags_off(setup, serve, stream):
    array = json.dumps([{"name": "get_weather", "parameters": ARGUMENTS}])
    wish = setup.wishing("Hm.", "</think>", CALL) if setup.has_parsers else setup.wishing(array)
    reply = await (await serve("structural_tag off")).ask(stream, **REQUIRED, **wish)
    assert_called(reply, reasoning=setup.has_parsers)


async def test_an_older_draft_and_an_odd_name(setup, serve, stream):
    pair = {"type": "array", "items": [{"type": "string", "minLength": 1}, {"type": "string", "pattern": r"\p{L}"}]}
    function = {"name": "files/write", "parameters": {"type": "object", "properties": {"pair": pair}}}
    call = ("files/write", {"pair": ['a "b"\n', "c"]})
    fields = {"tools": [{"type": "function", "function": function}], "tool_choice": "required"}
    reply = await (await serve()).ask(stream, **fields, **setup.wishing("Hm.", "</think>", kimi_calls(call)))
    assert reply.calls == [call]


@pytest.mark.on(*VLLM)
async def test_a_regex_that_only_another_backend_compiles(setup, serve, stream):
    wish = setup.wishing("Hm.", "</think>", "YES")
    assert (await (await serve()).ask(stream, structured_outputs={"regex": "(?i)yes"}, **wish)).content.lower() == "yes"


@pytest.mark.on(*SGLANG)
@pytest.mark.parametrize("thinking", [True, False])
async def test_generate_from_token_ids(setup, serve, thinking):
    chat = {"messages": REQUIRED["messages"], "chat_template_kwargs": {"thinking": thinking}}
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "Hello"}}
    params = {"structural_tag": json.dumps(tag), "max_new_tokens": 60, "temperature": 0}
    body = {"input_ids": setup.post("/v1/tokenize", chat)["tokens"], "sampling_params": params}
    output = await (await (await serve()).sidecar.ask(body, "/generate")).json()
    assert output["text"] == "This is a simple greeting.</think>" * thinking + "Hello"


@pytest.mark.parametrize(("rules", "enforced"), [(None, False), ("tool_schema strict", True)])
async def test_tool_schema_strict_overrules_a_tool_that_opts_out(setup, serve, stream, rules, enforced):
    tool = {"type": "function", "function": {"name": "mood", "parameters": SCHEMA, "strict": False}}
    head, outside_schema, tail = kimi_calls(("mood", {"mood": "so-so"})).partition("so-so")
    wish = setup.wishing("Hm.", "</think>", head, outside_schema, *["good"] * (enforced and setup.kind == "vllm"), tail)
    reply = await (await serve(rules)).ask(stream, tools=[tool], tool_choice=tool, max_tokens=400, **wish)
    assert (reply.calls[0][1]["mood"] in ("good", "bad")) == enforced


async def test_a_model_cannot_loop_on_whitespace_in_arguments(setup, serve, stream):
    closed = SCHEMA | {"additionalProperties": False}  # or the toy, once off its script, makes keys up for ever
    tool = {"type": "function", "function": {"name": "mood", "parameters": closed}}
    head, value, tail = kimi_calls(("mood", {"mood": "good"})).partition('"good"')
    wish = setup.wishing("Hm.", "</think>", head, " " * 100, value + tail)
    reply = await (await serve()).ask(stream, tools=[tool], tool_choice=tool, max_tokens=400, **wish)
    [(_, _, arguments)] = reply.parts.values()
    assert (" " * 33 in arguments, reply.finish) == (False, "tool_calls")


@pytest.mark.parametrize("budget", [{"thinking": {"budget_tokens": 3}}, {"thinking_token_budget": 3}], ids=str)
async def test_a_requests_own_budget(setup, serve, stream, budget):
    reply = await (await serve()).ask(stream, **budget, **setup.greeting())
    assert re.fullmatch("This( is( a)?)?", reply.reasoning)
