"""How arguments that are not JSON on the wire become JSON."""

import json

import pytest

from sidecar.formats import Tool
from tests.formats.support import parse, parse_any_split
from tests.formats.wire import WRITERS, schema_for

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
DEFINITIONS = {"Count": INTEGER, "Loop": {"$ref": "#/$defs/Loop"}, "a/b": {"type": "boolean"}}


@pytest.mark.parametrize("name", ["qwen3_coder", "glm47", "minimax_m2", "minimax_m3"])
@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (STRING, " 12\n", " 12\n"),
        (STRING, '"quoted"', '"quoted"'),
        (STRING, "", ""),
        (INTEGER, " 12 ", 12),
        (INTEGER, "12.5", "12.5"),
        (INTEGER, "007", "007"),
        (INTEGER, "null", "null"),
        ({"type": "number"}, "-1e3", -1000.0),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "yes", "yes"),
        ({"type": ["integer", "null"]}, "None", None),
        ({"type": "integer", "nullable": True}, "null", None),
        ({"anyOf": [STRING, NULL]}, "null", None),
        ({"anyOf": [STRING, NULL]}, "none", "none"),
        ({"anyOf": [STRING, NULL]}, "12", "12"),
        ({"oneOf": [STRING, INTEGER]}, "12", 12),
        ({"allOf": [{"$ref": "#/$defs/Count"}]}, "12", 12),
        ({"$ref": "#/$defs/a~1b"}, "false", False),
        ({"$ref": "#/$defs/Loop"}, "text", "text"),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", "2"]}, " 2\n", "2"),
        ({"enum": ["none", "all", None]}, "none", "none"),
        ({"type": "array"}, "['a', True, None]", ["a", True, None]),
        ({"type": "array"}, '{"a": 1}', '{"a": 1}'),
        ({"type": "object"}, '{"a": ', '{"a": '),
        ({}, "[1]", [1]),
        ({}, "True", "True"),
        ({"type": 7, "enum": 7, "anyOf": 7, "$ref": 7}, "text", "text"),
    ],
)
def test_a_value_follows_its_schema(name, schema, text, value):
    tool = Tool("f", {"type": "object", "properties": {"v": schema}, "$defs": DEFINITIONS})
    wire = WRITERS[name]([("f", {"v": text})])
    for pieces in (wire, list(wire)):
        assert repr(parse(name, pieces, tools=[tool]).calls) == repr([("f", {"v": value})])


@pytest.mark.parametrize("name", ["deepseek_v32", "kimi_k3", "gemma4"])
def test_a_type_on_the_wire_beats_the_schema_unless_slips_are_mended(name):
    calls, tools = [("f", {"a": "12", "b": 12})], [Tool("f", schema_for({"a": 0, "b": ""}))]
    assert parse(name, WRITERS[name](calls), tools=tools, mends=False).calls == calls
    assert parse(name, WRITERS[name](calls), tools=tools).calls == [("f", {"a": 12, "b": "12"})]


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "gemma4"])
def test_a_value_may_quote_each_of_the_markers(name):
    example = WRITERS[name]([("g", {"x": "y"})])
    calls = [("f", {"text": example.replace(">", "> and "), "next": "z"})]
    assert parse_any_split(name, WRITERS[name](calls), tools=[Tool("f", schema_for(calls[0][1]))]).calls == calls


def test_a_forgotten_closer_does_not_merge_two_calls():
    calls = [("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Lima"})]
    assert parse_any_split("glm47", WRITERS["glm47"](calls).replace("</arg_value>", "", 1)).calls == calls


@pytest.mark.parametrize("name", WRITERS)
def test_huge_numbers_and_lone_surrogates_pass(name):
    digits = "9" * 5000
    wire = WRITERS[name]([("f", {"n": 123456789, "s": "\ud83d"})]).replace("123456789", digits)
    ((_, arguments),) = parse(name, wire, tools=[Tool("f", schema_for({"n": 0, "s": ""}))]).written
    assert json.loads(arguments, parse_int=str) == {"n": digits, "s": "\ud83d"}


@pytest.mark.parametrize("name", WRITERS)
def test_nesting_past_the_limit_is_text(name):
    opener, closer = ("]<]minimax[>[<item>", "]<]minimax[>[</item>") if name == "minimax_m3" else "[]"
    deep = opener * 5000 + closer * 5000
    wire = WRITERS[name]([("f", {"v": 123456789})]).replace("123456789", deep)
    reply = parse(name, wire, tools=[Tool("f", schema_for({"v": []}))])
    assert deep in reply.content or reply.calls == [("f", {"v": deep})]


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        ('"""two\nlines "quoted" """', 'two\nlines "quoted" '),
        (r"'\x41\101\u00e9\U0001F600\ud83d\ude00'", "AAé😀😀"),
        (r"'C:\dir\xyz'", r"C:\dir\xyz"),
        ("''", ""),
        ("(1_000, .5, +2, 0x10,)", [1000, 0.5, 2, 16]),
        ("{1: true, 'b': null}", {"1": True, "b": None}),
    ],
)
def test_python_literals(literal, value):
    assert parse_any_split("pythonic", f"[f(v={literal})]", tools=[Tool("f")]).calls == [("f", {"v": value})]


@pytest.mark.parametrize("arguments", ["v=os.name", "v=g()", "'positional'", "v=1 + 1", "v=inf", "**more"])
def test_python_that_is_not_literal_is_never_a_call(arguments):
    reply = parse_any_split("pythonic", f"[f({arguments})]", tools=[Tool("f")])
    assert (reply.content, reply.calls, reply.malformed) == (f"[f({arguments})]", [], True)


@pytest.mark.parametrize("arguments", ["", "null", '""', " {} "])
def test_no_arguments_is_an_empty_object(arguments):
    wire = WRITERS["kimi_k2"]([("f", {})]).replace("{}", arguments)
    assert parse_any_split("kimi_k2", wire).written == [("f", "{}")]


def test_a_real_line_break_in_a_json_string_is_escaped():
    assert parse_any_split("mistral", '[TOOL_CALLS]f[ARGS]{"a": "x\n\ty"}').calls == [("f", {"a": "x\n\ty"})]


def test_nested_elements_without_a_schema_go_by_their_keys():
    calls = [("f", {"rows": [{"n": 1}, {"n": 2}], "meta": {"tag": "x"}})]
    assert parse_any_split("minimax_m3", WRITERS["minimax_m3"](calls), tools=[Tool("f")]).calls == calls
