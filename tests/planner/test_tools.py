"""What each engine is sent for a tool choice, and what real xgrammar then allows."""

import json

import pytest

from sidecar.errors import RequestError
from tests.formats.grammar import accepts
from tests.planner.planning import (
    BARE,
    CALL,
    CITY,
    CLOSES,
    OPENS,
    PARSING,
    TOOLS,
    VLLM_BARE,
    VLLM_PARSING,
    engine,
    kimi_call,
    plan,
    sent,
    tool,
)

TWO = [tool(), tool("get_time", None)]
NAMED = {"type": "function", "function": {"name": "get_time"}}
TIME = OPENS + kimi_call("get_time", "{}") + CLOSES


def tag(rules="", **fields):
    return plan(rules, **{"tools": TOOLS, "tool_choice": "required", "thinking": False, **fields}).tag


def takes(schema, arguments, rules="", **more):
    call = OPENS + kimi_call(arguments=arguments if isinstance(arguments, str) else json.dumps(arguments)) + CLOSES
    return accepts(tag(rules, tools=[tool(parameters=schema, **more)]), call)


def holding(value):
    return {"type": "object", "properties": {"v": value}, "required": ["v"]}


@pytest.mark.parametrize(
    ("on", "choice"), [(BARE, "auto"), (PARSING, "auto"), (VLLM_PARSING, "auto"), (VLLM_BARE, "none")]
)
@pytest.mark.parametrize("asked", ["auto", "required", NAMED])
def test_the_tool_choice_that_each_engine_takes(on, choice, asked):
    body = sent(on=on, tools=TWO, tool_choice=asked)
    assert (body["tool_choice"], body["skip_special_tokens"]) == (choice, False)
    assert ("response_format" in body, len(body["tools"])) == (asked != "auto", 2)


def test_none_is_passed_on_and_markup_is_then_text():
    made = plan(tools=TOOLS, tool_choice="none")
    assert (json.loads(made.body)["tool_choice"], made.tag, made.parse_options.tools) == ("none", None, None)


def test_a_named_choice_allows_one_call_of_that_tool():
    named = tag(tools=TWO, tool_choice=NAMED)
    twice = OPENS + kimi_call("get_time", "{}") * 2 + CLOSES
    assert [accepts(named, text) for text in (TIME, CALL, twice, "Hi")] == [True, False, False, False]


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrow_the_grammar_and_leave_the_prompt(mode):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NAMED]}}
    made = plan(tools=TWO, tool_choice=choice, thinking=False)
    assert (json.loads(made.body)["tools"], json.loads(made.body)["tool_choice"]) == (TWO, "auto")
    assert [accepts(made.tag, text) for text in (TIME, CALL, "Hi")] == [True, False, mode == "auto"]


@pytest.mark.parametrize(
    ("rules", "fields"),
    [("structural_tag always", {}), ("", {"parallel_tool_calls": False}), ("", {"tools": [tool(strict=True)]})],
)
def test_what_brings_a_tag_under_auto(rules, fields):
    under_auto = tag(rules, tool_choice="auto", **fields)
    wrong = OPENS + kimi_call(arguments='{"city": 1}') + CLOSES
    assert [accepts(under_auto, text) for text in ("Hi", "Hi" + CALL, wrong)] == [True, True, False]


def test_vllm_does_not_see_strict_beside_our_tag():
    assert sent(on=VLLM_PARSING, tools=[tool(strict=True)])["tools"] == TOOLS


def test_strict_false_frees_the_arguments_unless_a_rule_says_otherwise():
    schema = holding({"type": "string"})
    assert [takes(schema, {"v": 1}, rules, strict=False) for rules in ("", "tool_schema strict")] == [True, False]


def test_whitespace_in_arguments_is_bounded():
    schema = holding({"type": "integer"})
    assert [takes(schema, '{"v":' + " " * gap + "1}") for gap in (1, 500)] == [True, False]


@pytest.mark.parametrize("name", ["a.*b", 'a"|"b', "a\\b", "名前", "a) | (b"])
def test_a_tools_name_stays_text(name):
    written = tag(tools=[tool(name, None)])
    assert [accepts(written, OPENS + kimi_call(each, "{}") + CLOSES) for each in (name, "ab", "b")] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [], "tool_choice": "required"}, "at least one tool"),
        ({"tools": TOOLS, "tool_choice": NAMED}, "'get_time', which is not among"),
        ({"tools": TOOLS, "tool_choice": "sometimes"}, "tool_choice must be"),
        ({"tools": [{"type": "function", "function": {}}]}, r"tools\[0\].function.name"),
    ],
)
def test_a_bad_choice_is_a_400(fields, cause):
    with pytest.raises(RequestError, match=cause):
        plan(**fields)


@pytest.mark.parametrize("has", ["", "reasoning tools"])
def test_sglang_0_5_9_forces_calls_in_its_own_way(has):
    made = plan(on=engine(has=has, version="0.5.9", takes_tags=False), tools=TOOLS, tool_choice="required")
    assert (made.tag, json.loads(made.body)["tool_choice"], made.parse_options.call_array) == (
        None,
        "required",
        not has,
    )


@pytest.mark.parametrize(
    ("rules", "on"), [("", engine(has="tools", takes_tags=False)), ("structural_tag off", VLLM_BARE)]
)
def test_with_no_tag_and_no_help_from_the_engine_a_schema_forces_the_call(rules, on):
    made = plan(rules, on, tools=TOOLS, tool_choice="required")
    schema = {"type": "json_schema", "json_schema": json.loads(made.body)["response_format"]["json_schema"]["schema"]}
    texts = [json.dumps([{"name": "get_weather", "parameters": {"city": city}}]) for city in ("Oslo", 1)]
    assert ([accepts(schema, text) for text in (*texts, "[]")], made.parse_options.call_array) == (
        [True, False, False],
        True,
    )


@pytest.mark.parametrize(
    ("value", "wrong", "keyword"),
    [
        ({"type": "string", "format": "uri"}, "not a URI", "format"),
        ({"type": "integer", "minimum": 10**18}, 1, "minimum"),
        ({"type": "object", "minProperties": 1}, {}, "minProperties"),
        ({"type": "object", "properties": {'"': {"type": "null"}}, "additionalProperties": False}, {'"': 1}, "type"),
    ],
)
def test_what_a_backend_may_refuse_in_that_schema_is_left_to_the_check(value, wrong, keyword):
    parameters = {"type": "object", "properties": {"a": value}, "required": ["a"], "additionalProperties": False}
    made = plan(
        "structural_tag off", VLLM_BARE, tools=[tool(parameters=parameters, strict=True)], tool_choice="required"
    )
    schema = {"type": "json_schema", "json_schema": json.loads(made.body)["response_format"]["json_schema"]["schema"]}
    assert accepts(schema, json.dumps([{"name": "get_weather", "parameters": {"a": wrong}}]))
    assert made.parse_options.check_arguments("get_weather", json.dumps({"a": wrong})) == keyword


def test_sglang_gets_a_schema_in_the_draft_that_it_checks_against():
    old = holding({"type": "array", "items": [{"type": "string", "pattern": r"\p{L}"}, {"exclusiveMinimum": False}]})
    new = holding({"type": "array", "items": False, "prefixItems": [{"type": "string"}, {}]})
    choice = {"tools": [tool(parameters=old), tool("f")], "tool_choice": tool()}
    assert sent(on=PARSING, **choice)["tools"] == [tool(parameters=new), tool("f")]
    assert sent(on=VLLM_PARSING, **choice)["tools"] == [tool(parameters=old), tool("f")]


def test_a_name_that_sglangs_parser_would_lose_goes_round_it():
    assert [bool(plan(on=PARSING, tools=[tool(name)]).prerender) for name in ("a/b", "a.b-c_d")] == [True, False]


@pytest.mark.parametrize("entry", ["get_time", {"name": "get_time"}, NAMED])
def test_allowed_tools_in_every_shape(entry):
    for choice in ({"allowed_tools": [entry]}, {"mode": "auto", "tools": [entry]}):
        allowed = tag(tools=TWO, tool_choice={"type": "allowed_tools", **choice})
        assert [accepts(allowed, text) for text in (TIME, CALL, "Hi")] == [True, False, True]


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "get_weather"}}])
def test_a_forced_call_may_have_keys_that_its_schema_does_not_forbid(choice):
    call = OPENS + kimi_call(arguments='{"zone": 3, "city": "Oslo"}') + CLOSES
    closed = [tool(parameters={**CITY, "additionalProperties": False})]
    assert [accepts(tag(tools=tools, tool_choice=choice), call) for tools in (TOOLS, closed)] == [True, False]


def test_the_check_holds_the_type_of_an_optional_key():
    tools = [tool(parameters={"type": "object", "properties": {"days": {"type": "integer"}}})]
    check = plan(tools=tools, tool_choice="required").parse_options.check_arguments
    assert [check("get_weather", text) for text in ('{"days": 2, "x": 1}', '{"days": "two"}')] == [None, "type"]
