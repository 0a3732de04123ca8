"""What each engine is sent for a tool choice, and what real xgrammar then allows."""

import json

import pytest

from sidecar.errors import RequestError
from tests.formats.grammar import accepts
from tests.request.planning import (
    BARE,
    CALL,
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
    assert ("response_format" in body, len(body["tools"])) == (asked != "auto", 1 if asked is NAMED else 2)


def test_none_is_passed_on_and_markup_is_then_text():
    made = plan(tools=TOOLS, tool_choice="none")
    assert (json.loads(made.body)["tool_choice"], made.tag, made.reading.tools) == ("none", None, None)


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


TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (None, {}, [1]),
        ({}, {}, "1"),
        ({**holding({"$ref": "#/$defs/Tree"}), "$defs": {"Tree": TREE}}, {"v": {"kids": [{"kids": []}]}}, {"v": 1}),
        ({**holding({"$ref": "#/definitions/A"}), "definitions": {"A": {"enum": [1]}}}, {"v": 1}, {"v": 2}),
        (holding({"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}), {"v": None}, {"v": "a"}),
        (holding({"type": ["string", "null"]}), {"v": None}, {"v": 1}),
        (holding({"type": "string", "nullable": True}), {"v": None}, {"v": 1}),
        (holding({"type": "str"}), {"v": "a"}, {"v": 1}),
        (holding({"type": "object", "properties": {}}), {"v": {"any": 1}}, {"v": 1}),
        (holding({"type": "array", "items": [{"type": "integer"}]}), {"v": [1]}, {"v": ["a"]}),
        (holding({"type": "integer", "minimum": 0, "exclusiveMinimum": True}), {"v": 1}, {"v": 0}),
        (holding({"type": "integer", "minimum": -(2**64), "maximum": 1e300}), {"v": 7}, {"v": "a"}),
        (holding({"type": "string", "pattern": "^https://"}), {"v": "https://a"}, {"v": "ftp://a"}),
        (holding({"type": "string", "pattern": r"^(?!\.)[a-z]+$"}), {"v": "ab"}, {"v": 1}),
        (holding({"$ref": "https://example.com/far.json"}), {"v": [1]}, {}),
        ({"type": "object", "required": ["v"]}, {"v": 1}, {}),
        (holding({"type": "string", "minLength": 1}), {"v": 'say "hi"\n'}, {"v": 1}),
        (holding({"type": "string", "maxLength": 1000}), {"v": "a\nb"}, {"v": 1}),
        (holding({"type": "string", "minLength": 2, "maxLength": 3}), {"v": "ab"}, {"v": "abcd"}),
        (holding({"type": "string", "pattern": "^(http|https)://"}), {"v": "https://a"}, {"v": "ftp://a"}),
        (holding({"type": "string", "pattern": r"\.(png|jpg)$"}), {"v": "cat.png"}, {"v": "cat.png.txt"}),
        (holding({"type": "string", "pattern": "[0-9]"}), {"v": "a1b"}, {"v": "ab"}),
        (holding({"type": "string", "pattern": r"^a|[$|]b$"}), {"v": "x|b"}, {"v": "xa"}),
        ({**holding({"type": "integer"}), "anyOf": [{"required": ["v"]}]}, {"v": 1}, {"v": "a"}),
        ({**holding({}), "oneOf": [{"properties": {"w": {"enum": [n]}}} for n in (1, 2)]}, {"v": 0, "w": 2}, {"w": 3}),
        ({**holding({"type": "integer"}), "allOf": [{"if": {}, "then": {}}]}, {"v": 1}, "5"),
        ({"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": 1}, "5"),
        (
            {"allOf": [{"$ref": "#/$defs/Tree"}, holding({"type": "integer"})], "$defs": {"Tree": TREE}},
            {"kids": [{"kids": []}], "v": 1},
            {"kids": 1, "v": 1},
        ),
    ],
)
def test_schemas_as_generators_write_them(schema, good, bad):
    assert (takes(schema, good), takes(schema, bad)) == (True, False)


def test_a_strict_tool_is_never_weakened():
    with pytest.raises(RequestError, match=r"'get_weather' is strict.*`pattern`"):
        tag(tools=[tool(parameters=holding({"type": "string", "pattern": "(?=a)a"}), strict=True)])


def test_a_cycle_or_a_bottomless_schema_is_refused():
    deep = {"type": "string"}
    for _ in range(100):
        deep = holding(deep)
    cycle = {**holding({"$ref": "#/$defs/A"}), "$defs": {"A": {"anyOf": [{"$ref": "#/$defs/A"}]}}}
    for schema, cause in ((deep, "nested more than 64"), (cycle, "cycle")):
        with pytest.raises(RequestError, match=cause):
            tag(tools=[tool(parameters=schema)])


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
    assert (made.tag, json.loads(made.body)["tool_choice"], made.reading.call_array) == (None, "required", not has)


@pytest.mark.parametrize(
    ("rules", "on"), [("", engine(has="tools", takes_tags=False)), ("structural_tag off", VLLM_BARE)]
)
def test_with_no_tag_and_no_help_from_the_engine_a_schema_forces_the_call(rules, on):
    made = plan(rules, on, tools=TOOLS, tool_choice="required")
    schema = {"type": "json_schema", "json_schema": json.loads(made.body)["response_format"]["json_schema"]["schema"]}
    texts = [json.dumps([{"name": "get_weather", "parameters": {"city": city}}]) for city in ("Oslo", 1)]
    assert ([accepts(schema, text) for text in (*texts, "[]")], made.reading.call_array) == ([True, False, False], True)


def test_sglang_gets_a_schema_in_the_draft_that_it_checks_against():
    old = holding({"type": "array", "items": [{"type": "string", "pattern": r"\p{L}"}, {"exclusiveMinimum": False}]})
    new = holding({"type": "array", "items": False, "prefixItems": [{"type": "string"}, {}]})
    choice = {"tools": [tool(parameters=old), tool("f")], "tool_choice": tool()}
    assert sent(on=PARSING, **choice)["tools"] == [tool(parameters=new)]
    assert sent(on=VLLM_PARSING, **choice)["tools"] == [tool(parameters=old)]


def test_a_name_that_sglangs_parser_would_lose_goes_round_it():
    assert [bool(plan(on=PARSING, tools=[tool(name)]).prelude) for name in ("a/b", "a.b-c_d")] == [True, False]
