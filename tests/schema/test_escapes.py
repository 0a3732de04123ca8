"""A string under a length or a pattern may hold any character that the schema allows."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

from tests.formats.grammar import accepts
from tests.planner.planning import CLOSES, OPENS, kimi_call, plan, tool
from tests.schema.support import NOTATIONS, STRING, an_object, broken, holding, takes

AWKWARD = 'a "b"\\\né\t.'
LIMITS = [
    {"maxLength": 10},
    {"maxLength": 5000},
    {"minLength": 1},
    {"minLength": 10},
    {"pattern": "^a"},
    {"pattern": "é"},
    {"pattern": r"\.$"},
    {"pattern": "^[^<>]{1,20}$"},
    {"pattern": r'^\w "[a-c]+"\\\s\S\s[.]$'},
]


def answer_tag(schema):
    asked = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": True}}
    return plan("force thinking off", response_format=asked).tag


@pytest.mark.parametrize("name", NOTATIONS)
@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_a_call_may_hold_any_valid_string(name, limit):
    text = {"$ref": "#/$defs/text"}
    schema = an_object(["v", "w"], v=text, w={"type": "array", "items": text}) | {"$defs": {"text": STRING | limit}}
    arguments = {"v": AWKWARD, "w": [AWKWARD]}
    assert broken(schema, arguments) is None
    assert takes(name, schema, arguments, strict=True)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (STRING | {"format": "json-pointer"}, '/"\\\n'),
        (STRING | {"format": "email"}, '"a b"@c.de'),
        (STRING | {"pattern": "^[^<>]{1,2000}$"}, AWKWARD),
        ({"type": "object", "patternProperties": {"^x": STRING}}, {'x"\n': ""}),
        ({"type": ["string", "null"], "maxLength": 1}, '"'),
        ({"type": ["string", "null"], "maxLength": 1}, None),
    ],
)
def test_so_may_a_format_a_long_count_a_key_and_a_union(schema, value):
    assert takes("kimi_k2", holding(schema), {"v": value}, strict=True)


@pytest.mark.parametrize("limit", [{"maxLength": 9}, {"minLength": 11}, {"pattern": "^[^<>]{1,9}$"}], ids=str)
def test_a_count_that_escapes_got_round_is_checked_and_the_second_try_holds_it(limit):
    schema = holding(STRING | limit)
    assert broken(schema, {"v": AWKWARD}) == next(iter(limit))
    assert not takes("kimi_k2", schema, {"v": AWKWARD}, strict=True, exact=True)


@pytest.mark.parametrize(("rule", "is_left_to_check"), [("", True), ("on_bad_call pass", False)])
def test_with_no_check_to_follow_the_first_try_holds_the_length(rule, is_left_to_check):
    tools = [tool("f", holding(STRING | {"maxLength": 3}), strict=True)]
    tag = plan(f"force thinking off  {rule}", tools=tools, tool_choice="required").tag
    assert accepts(tag, OPENS + kimi_call("f", json.dumps({"v": "a\nbcd"})) + CLOSES) == is_left_to_check


@pytest.mark.parametrize(
    ("limit", "holds_every_value"),
    [
        ({"minLength": 1}, True),
        ({"pattern": '"a'}, True),
        ({"pattern": r"^(\w|[^a\n]{2})?\\*$"}, True),
        ({"pattern": "^.+$"}, True),
        ({"minLength": 3}, False),
        ({"minLength": 2, "maxLength": 3}, False),
    ],
    ids=str,
)
def test_an_answer_cannot_break_its_schema(limit, holds_every_value):
    schema, chance = holding(STRING | limit), random.Random(1)
    tag, validator = answer_tag(schema), Draft202012Validator(schema)
    for _ in range(60):
        value = {"v": "".join(chance.choices('a"\\\x01/', k=chance.randrange(5)))}
        is_taken, is_valid = accepts(tag, json.dumps(value)), validator.is_valid(value)
        assert is_taken == is_valid if holds_every_value else is_taken <= is_valid, value
    assert not accepts(tag, '{"v": ""a"}')
