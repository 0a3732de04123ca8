"""For a tool that is not strict, real xgrammar refuses no valid arguments, and still holds keys and types."""

import itertools
import json
import random

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from sidecar.formats import Tool
from sidecar.formats.tags.ebnf import Rules, integers
from tests.formats.grammar import accepts, babble
from tests.formats.support import parse
from tests.formats.wire import WRITERS
from tests.schema.support import INTEGER, NOTATIONS, STRING, an_object, broken, holding, tag_for, takes

every_notation = pytest.mark.parametrize("name", NOTATIONS)


def closed(required=(), /, **properties):
    return an_object(required, **properties) | {"additionalProperties": False}


EDIT = closed(["old"], old=STRING, new={"type": "string", "maxLength": 200}, all={"type": "boolean"})
GENERATED = [
    closed(["path"], path={"type": "string", "pattern": r"\S"}, end_line=INTEGER, start_line=INTEGER),
    closed(["edits", "mode"], edits={"type": "array", "items": EDIT, "maxItems": 3}, mode={"enum": ["a b", "ü", 7]}),
    closed(
        rate={"type": "number", "exclusiveMinimum": 0},
        page={"type": "integer", "minimum": -12, "maximum": 340},
        limit={"anyOf": [INTEGER, {"type": "null"}]},
        **{"file-path": {"type": "string", "minLength": 1}, "-i": {"type": "boolean"}},
    ),
    closed("abcdefg", **dict.fromkeys("abcdefgh", INTEGER)),
    holding({"oneOf": [closed(["kind", "n"], kind={"const": n}, n={"type": "number"}) for n in ("x", "y")]})
    | {"additionalProperties": False},
]


def shuffled(value, rng):
    if isinstance(value, list):
        return [shuffled(entry, rng) for entry in value]
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return value


@pytest.mark.parametrize("schema", GENERATED)
def test_generated_arguments_are_accepted_in_every_format_and_parse_back_equal(schema):
    tags = {name: tag_for(name, schema) for name in WRITERS}

    @settings(derandomize=True, deadline=None, max_examples=20, database=None, suppress_health_check=list(HealthCheck))
    @given(from_schema(schema, allow_x00=False), st.integers(0, 99))
    def holds(instance, seed):
        arguments = shuffled(instance, random.Random(seed))
        for name, tag in tags.items():
            text = WRITERS[name]([("f", arguments)])
            assert accepts(tag, text), text
            assert parse(name, text, tools=[Tool("f", schema)]).calls == [("f", arguments)]

    holds()


@pytest.mark.parametrize("name", ["kimi_k2", "hermes"])
@pytest.mark.parametrize("long_key", ["b", "b" * 70], ids=["few keys", "many"])
def test_generated_arguments_with_any_other_keys_are_accepted_in_json(name, long_key):
    schema = an_object(["a"], a=INTEGER, ab=holding(STRING), **{long_key: STRING})
    tag = tag_for(name, schema, undeclared_keys=True)

    @settings(derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck))
    @given(from_schema(schema, allow_x00=False))
    def holds(arguments):
        assert accepts(tag, WRITERS[name]([("f", arguments)]))

    holds()


@every_notation
@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        (holding({"type": "string", "pattern": r"\S"}), {"v": "one\ntwo"}),
        (holding({"type": "string", "maxLength": 200}), {"v": 'Fix "Save"'}),
        (holding({"type": "string", "format": "uri"}), {"v": "https://example.com/München"}),
        (holding({"type": "number", "exclusiveMinimum": 0}), {"v": 1e-05}),
        (holding(INTEGER), {"v": 3.0}),
        ({"type": "object", "patternProperties": {"^x-": STRING}}, {"x-id": "7"}),
        (holding(STRING) | {"if": {}, "then": {"properties": {"w": INTEGER}}}, {"w": 1, "v": "a"}),
        (holding(STRING) | {"dependencies": {"v": ["w"]}}, {"w": 1, "v": "a"}),
        (holding({"type": "object", "additionalProperties": STRING}), {"v": {"Content-Type": "text/plain"}}),
        (holding({"const": {"a": [1, "x"], "b": None}}), {"v": {"b": None, "a": [1, "x"]}}),
        (holding({"enum": ['a" | "b', "\\"]}), {"v": 'a" | "b'}),
    ],
)
def test_valid_arguments_that_xgrammars_converter_refuses(name, schema, arguments):
    assert takes(name, schema, arguments)


@every_notation
def test_strict_false_takes_any_keys(name):
    assert takes(name, holding(STRING), {"file-path": "a", "-i": True, "h": {"Content-Type": [1]}}, strict=False)


@every_notation
def test_undeclared_keys_pass_only_where_asked_for_and_not_forbidden(name):
    arguments = {"limit": None, "v": "a"}
    assert takes(name, holding(STRING), arguments, undeclared_keys=True)
    assert not takes(name, holding(STRING), arguments)
    assert not takes(name, holding(STRING), {"limit": None}, undeclared_keys=True)
    assert not takes(name, closed("v", v=STRING), arguments, undeclared_keys=True)


@every_notation
def test_required_keys_hold_in_any_order(name):
    schema = an_object("abc", **dict.fromkeys("abcd", INTEGER))
    for size in range(5):
        for keys in itertools.permutations("abcd", size):
            assert takes(name, schema, dict.fromkeys(keys, 1)) == (set(keys) >= set("abc")), keys
    assert broken(schema | {"additionalProperties": False}, {}, strict=None) is None


@every_notation
def test_a_few_declared_keys_keep_their_types_among_undeclared_ones(name):
    schema = an_object(["day"], day=INTEGER, days=INTEGER, unit={"enum": ["C", "F"]})
    tag = tag_for(name, schema, undeclared_keys=True)

    def taken(**arguments):
        return accepts(tag, WRITERS[name]([("f", {"day": 1, **arguments})]))

    assert all(taken(**{key: "x"}) for key in ("d", "da", "dayz", "days2", "units", "zone", "é", "daé"))
    assert [taken(days=2, unit="C"), taken(day="x"), taken(days="x"), taken(unit="K")] == [True, False, False, False]


@every_notation
def test_a_wrong_value_among_undeclared_keys_can_be_ended_and_is_left_to_the_check(name):
    """A grammar that took the value but not the object's end would make a model write on until `max_tokens`."""
    schema, wrong = an_object(["v"], v={"enum": ["good", "bad"]}, **{"long" * 16: STRING}), {"v": "so-so"}
    assert takes(name, schema, wrong, undeclared_keys=True)
    assert broken(schema, wrong, strict=None) == "enum"
    assert not takes(name, schema, wrong, exact=True)


@every_notation
def test_many_required_keys_hold_by_the_check_and_the_second_try(name):
    schema = an_object("abcdefg", **dict.fromkeys("abcdefgh", INTEGER), i={"type": "string", "pattern": "^x"})
    whole, lacking = dict.fromkeys("habcdefg", 1) | {"i": "y"}, dict.fromkeys("abcdef", 1)
    assert [broken(schema, arguments, strict=None) for arguments in (whole, lacking)] == [None, "required"]
    assert [takes(name, schema, arguments, exact=True) for arguments in (whole, lacking)] == [True, False]


@every_notation
def test_whatever_the_grammar_allows_is_valid(name):
    count = {"type": "integer", "minimum": -3, "exclusiveMaximum": 100}
    flags = {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 2}
    schema = closed("za", z=count, a=closed(["on"], on=flags, unit={"enum": ["c", "f"]}), unit={"enum": ["1", "two"]})
    for seed in range(8):
        text = babble(tag_for(name, schema), random.Random(seed))
        [(_, arguments)] = parse(name, text, tools=[Tool("f", schema)]).calls
        jsonschema.validate(arguments, schema)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 0), (1, None), (None, -7), (-120, 19), (95, 1203), (None, 10), (-5, None)]
)
def test_an_integers_range_is_exact(low, high):
    tag = {"type": "grammar", "grammar": Rules().render(integers(low, high))}
    for number in (*range(-130, 130), *range(990, 1010), *range(1195, 1210), 10**9, -(10**9)):
        assert accepts(tag, str(number)) == ((low is None or low <= number) and (high is None or number <= high))


TREE = an_object(kids={"type": "array", "items": {"$ref": "#/$defs/Tree"}})


@pytest.mark.parametrize("strict", [None, True])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (None, {}, [1]),
        ({}, {}, "1"),
        (holding({"$ref": "#/$defs/Tree"}) | {"$defs": {"Tree": TREE}}, {"v": {"kids": [{"kids": []}]}}, {"v": 1}),
        (holding({"$ref": "#/definitions/A"}) | {"definitions": {"A": {"enum": [1]}}}, {"v": 1}, {"v": 2}),
        (holding({"anyOf": [INTEGER, {"type": "null"}], "default": None}), {"v": None}, {"v": "a"}),
        (holding({"type": ["string", "null"]}), {"v": None}, {"v": 1}),
        (holding({"type": "string", "nullable": True}), {"v": None}, {"v": 1}),
        (holding({"type": "str"}), {"v": "a"}, {"v": 1}),
        (holding({"type": "object", "properties": {}}), {"v": {"any": 1}}, {"v": 1}),
        (holding({"type": "array", "items": [INTEGER]}), {"v": [1]}, {"v": ["a"]}),
        (holding({"type": "integer", "minimum": 0, "exclusiveMinimum": True}), {"v": 1}, {"v": 0}),
        (holding({"type": "integer", "minimum": -(2**64), "maximum": 1e300}), {"v": 7}, {"v": "a"}),
        (holding({"type": "string", "pattern": r"^(?!\.)[a-z]+$"}), {"v": "ab"}, {"v": 1}),
        ({"type": "object", "required": ["v"]}, {"v": 1}, {}),
        (holding(INTEGER) | {"anyOf": [{"required": ["v"]}]}, {"v": 1}, {"v": "a"}),
        (holding({}) | {"oneOf": [{"properties": {"w": {"enum": [n]}}} for n in (1, 2)]}, {"v": 0, "w": 2}, {"w": 3}),
        (holding(INTEGER) | {"allOf": [{"if": {}, "then": {}}]}, {"v": 1}, "5"),
        ({"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": 1}, "5"),
        (holding({"allOf": [{"type": "number"}, INTEGER, {"maximum": 5}]}), {"v": 5}, {"v": 6}),
        (
            {"allOf": [{"$ref": "#/$defs/Tree"}, holding(INTEGER)], "$defs": {"Tree": TREE}},
            {"kids": [{"kids": []}], "v": 1},
            {"kids": 1, "v": 1},
        ),
    ],
)
def test_schemas_as_generators_write_them(schema, good, bad, strict):
    assert [takes("kimi_k2", schema, arguments, strict=strict) for arguments in (good, bad)] == [True, False]


def test_a_reference_to_another_document_allows_any_value():
    assert takes("kimi_k2", holding({"$ref": "https://example.com/far.json"}), {"v": [1]})


@pytest.mark.parametrize("name", ["qwen3_coder", "glm47", "minimax_m3"])
@pytest.mark.parametrize(
    ("declared", "value"), [("text", "123"), ("varchar(9)", "123"), (["double", "null"], 1.5), ("int32", 4)]
)
def test_tag_and_parser_agree_on_a_types_name(name, declared, value):
    schema = holding({"type": declared})
    assert takes(name, schema, {"v": value})
    assert parse(name, WRITERS[name]([("f", {"v": value})]), tools=[Tool("f", schema)]).calls == [("f", {"v": value})]


def test_equal_requests_give_equal_tags():
    assert len({json.dumps(tag_for("kimi_k3", schema)) for schema in GENERATED * 3}) == len(GENERATED)
