"""What the tag for calls and answers allows, according to real xgrammar."""

import random

import jsonschema
import pytest

from sidecar.formats import Tool
from sidecar.formats.tags import answer_tag, calls_tag, json_schema
from tests.formats.grammar import accepts, babble
from tests.formats.support import WEATHER, parse, syntax_of
from tests.formats.wire import WRITERS

pytestmark = pytest.mark.parametrize("name", WRITERS)
OSLO = ("get_weather", {"city": "Oslo"})
COUNT = {"type": "integer", "minimum": 0, "maximum": 99}


def an_object(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


TREE = an_object(["n"], n={"type": "integer"}, children={"type": "array", "items": {"$ref": "#/$defs/Tree"}})
SCHEMAS = {
    "no parameters": (None, [{}, {"a": 1, "b": "x"}], []),
    "no properties": (an_object(), [{}], [{"a": 1}]),
    "required": (an_object(["a"], a={"type": "integer"}, b={"type": "string"}), [{"a": 1}], [{"b": "x"}, {"a": "x"}]),
    "definitions": (
        an_object(tree={"$ref": "#/$defs/Tree"}) | {"$defs": {"Tree": TREE}},
        [{"tree": {"n": 1, "children": [{"n": 2}]}}],
        [{"tree": {"n": "x"}}],
    ),
    "a reference at the root": ({"$ref": "#/$defs/Tree", "$defs": {"Tree": TREE}}, [{"n": 1}], [{}]),
    "unions": (
        an_object(a={"anyOf": [{"type": "integer"}, {"type": "null"}]}, b={"type": ["string", "boolean"]}),
        [{"a": None}, {"a": 1, "b": "x"}, {"b": True}],
        [{"a": "x"}],
    ),
    "a union at the root": (
        {"anyOf": [an_object(["a"], a={"type": "integer"}), an_object(["b"], b={"type": "string"})]},
        [{"a": 1}, {"b": "x"}],
        [{"c": 1}],
    ),
    "open values": (
        an_object(["a"], a={}, b={"type": "array"}, c={"type": "object"}),
        [{"a": "x", "b": [{"k": 1}], "c": {"k": [1]}}, {"a": [1]}],
        [{"b": [1]}],
    ),
    "a map": (an_object(m={"type": "object", "additionalProperties": {"type": "integer"}}), [{"m": {"k": 1}}], []),
    "constrained strings": (
        an_object(a={"type": "string", "minLength": 1}, b={"type": "string", "format": "date"}, c={"enum": ["x", "y"]}),
        [{"a": "text", "b": "2030-01-02", "c": "y"}],
        [{"c": "z"}],
    ),
}


def tag_for(name, tools=(WEATHER,), required=True, parallel=True):
    return calls_tag(syntax_of(name), tools, required=required, parallel=parallel)


def answer(name, text):
    return f"<|channel|>final<|message|>{text}" if name == "harmony" else text


def test_required_takes_calls_and_nothing_else(name):
    tag, call = tag_for(name), WRITERS[name]([OSLO])
    assert accepts(tag, call)
    assert accepts(tag, WRITERS[name]([OSLO, OSLO]))
    for wrong in ("", answer(name, "Hello"), f"Sure. {call}", f"{call} Done.", WRITERS[name]([("other", {})])):
        assert not accepts(tag, wrong), wrong


def test_auto_takes_text_or_calls_but_no_bad_call(name):
    tag = tag_for(name, required=False)
    assert accepts(tag, answer(name, 'Hello [1] {"a": 1}'))
    assert accepts(tag, WRITERS[name]([OSLO, OSLO]))
    assert not accepts(tag, WRITERS[name]([("get_weather", {"town": "Oslo"})]))


@pytest.mark.parametrize("required", [True, False])
def test_one_call_only(name, required):
    tag = tag_for(name, required=required, parallel=False)
    assert accepts(tag, WRITERS[name]([OSLO]))
    assert not accepts(tag, WRITERS[name]([OSLO, OSLO]))


def test_whitespace_is_bounded_wherever_it_is_not_text(name):
    tag = tag_for(name, [Tool("f", an_object(a={"type": "integer"}, b={"type": "array", "items": COUNT}))])
    call = WRITERS[name]([("f", {"a": 1, "b": [2, 3]})])
    assert accepts(tag, call)
    assert not any(accepts(tag, call[:at] + "\n" * 100 + call[at:]) for at in range(len(call) + 1))


@pytest.mark.parametrize("tool", ['a"b\\c', "a.*|(b)", "x y\t{z}", "天気"])
def test_a_name_stays_text(name, tool):
    tag = tag_for(name, [Tool(tool, an_object())])
    assert accepts(tag, WRITERS[name]([(tool, {})]))
    assert not accepts(tag, WRITERS[name]([("ab", {})]))
    assert accepts(tag_for(name, [Tool(tool), Tool(tool + "x")], required=False), WRITERS[name]([(tool, {})]))


@pytest.mark.parametrize("shape", SCHEMAS)
def test_schemas_as_people_write_them(name, shape):
    schema, good, bad = SCHEMAS[shape]
    for required in (True, False):
        tag = tag_for(name, [Tool("f", schema)], required)
        assert [arguments for arguments in good if not accepts(tag, WRITERS[name]([("f", arguments)]))] == []
        assert [arguments for arguments in bad if accepts(tag, WRITERS[name]([("f", arguments)]))] == []


def test_whatever_the_tag_allows_parses_to_valid_calls(name):
    number = {"enum": [7, 42]} if name == "pythonic" else COUNT  # its grammar does not check ranges
    inner = an_object(["on"], on={"type": "boolean"}, unit={"enum": ["c", "f"]})
    schema = an_object(["z"], z=number, unit={"enum": ["1", "two"]}, on={"type": "boolean"}, inner=inner)
    tools = [Tool("f", schema), Tool("f_g", an_object())]
    for seed in range(15):
        text = babble(tag_for(name, tools), random.Random(seed))
        reply = parse(name, text, tools=tools)
        assert reply.calls and not reply.content, text
        for tool, arguments in reply.calls:
            jsonschema.validate(arguments, schema if tool == "f" else {"maxProperties": 0})


def test_a_constrained_answer_parses_to_exactly_that_answer(name):
    tag = answer_tag(syntax_of(name), json_schema({"enum": ["yes"]}))
    assert {parse(name, babble(tag, random.Random(seed))).content for seed in range(15)} == {'"yes"'}
