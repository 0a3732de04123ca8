"""A strict schema is enforced, checked, left to the engine or refused. It is never weakened in silence."""

import pytest

from sidecar.errors import RequestError
from sidecar.schema.check import MAX_BACKTRACKED
from sidecar.schema.drafts import in_current_draft
from tests.planner.planning import BARE, VLLM_BARE, sent
from tests.schema.support import INTEGER, NOTATIONS, STRING, an_object, broken, holding, tag_for, takes, toolset

UNENFORCED = [
    ({"type": "string", "pattern": "^a", "maxLength": 2}, "ab", "abc", "maxLength"),
    ({"type": "string", "pattern": "^2", "format": "date"}, "2030-01-02", "2", "format"),
    ({"type": "string", "format": "email", "maxLength": 6}, "a@b.cd", "a@b.cde", "maxLength"),
    ({"type": "string", "pattern": r"^(?!\.)[\w-.]+$"}, "a.b", ".b", "pattern"),
    ({"type": "number", "multipleOf": 0.01}, 19.99, 19.995, "multipleOf"),
    ({"type": "array", "items": INTEGER, "uniqueItems": True}, [1, 2], [1, 1], "uniqueItems"),
    ({"type": "array", "contains": {"const": 1}}, [2, 1], [2], "contains"),
    ({"type": "integer", "not": {"const": 3}}, 2, 3, "not"),
    ({"type": "integer", "if": {"minimum": 5}, "then": {"const": 7}}, 7, 6, "if"),
    ({"enum": ["a", "bcd"], "minLength": 2}, "bcd", "a", "minLength"),
    ({"type": "object", "propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}, "propertyNames"),
]


@pytest.mark.parametrize(("schema", "good", "bad", "keyword"), UNENFORCED)
def test_what_the_grammar_cannot_hold_is_checked(schema, good, bad, keyword):
    assert takes("kimi_k2", holding(schema), {"v": good}, strict=True)
    assert [broken(holding(schema), {"v": value}) for value in (good, bad)] == [None, keyword]


def test_one_of_means_exactly_one():
    schema = holding({"oneOf": [INTEGER, {"type": "number"}]})
    assert [broken(schema, {"v": value}) for value in (1.5, 1)] == [None, "oneOf"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"anyOf": [STRING, {"type": "null"}], "maxLength": 2}, "ab", "abc"),
        ({"allOf": [INTEGER], "minimum": 5}, 5, 4),
        ({"type": "string", "minLength": 2, "maxLength": 3}, "ab", "abcd"),
        ({"type": "string", "pattern": "^(http|https)://"}, "https://a", "ftp://a"),
        ({"type": "string", "pattern": r"\.(png|jpg)$"}, "cat.png", "cat.png.txt"),
        ({"type": "string", "pattern": r"^a|[$|]b$"}, "x|b", "xa"),
        ({"type": "object", "patternProperties": {"^x-": INTEGER}}, {"x-id": 1}, {"x-id": "a"}),
    ],
)
def test_what_the_grammar_holds(schema, good, bad):
    assert [takes("kimi_k2", holding(schema), {"v": value}, strict=True) for value in (good, bad)] == [True, False]


def test_a_plain_schema_needs_no_check():
    assert toolset(holding({"type": "array", "items": {"enum": [1]}}), True).argument_check(("f",), False) is None


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"$ref": "https://example.com/far.json"}, "$ref"),
        ({"type": "string", "pattern": "^[a-z" + r"\." * 40}, "pattern"),
        ({"type": "integer", "minimum": "5"}, "minimum"),
    ],
)
def test_what_cannot_be_checked_either_is_refused_by_name(schema, keyword):
    with pytest.raises(RequestError) as refusal:
        tag_for("kimi_k2", holding(schema), strict=True)
    assert f"'f' is strict, but its `{keyword}`" in str(refusal.value)


def test_a_string_too_long_for_look_around_fails_the_check():
    schema = holding({"type": "string", "pattern": "^(?=a)"})
    assert [broken(schema, {"v": "a" * (MAX_BACKTRACKED + more)}) for more in (0, 1)] == [None, "pattern"]


@pytest.mark.parametrize("name", NOTATIONS)
@pytest.mark.parametrize("strict", [None, True])
@pytest.mark.parametrize(
    "schema",
    [
        holding({"type": "string", "pattern": r"^[\w-.]+$"}),
        holding({"type": "string", "pattern": "(?P<x>a)"}),
        holding({"$ref": "#/components/schemas/A"}) | {"components": {"schemas": {"A": {"type": "str"}}}},
        an_object(v=STRING, w={"const": 10**400}),
        an_object(v=STRING) | {"required": None, "description": None},
    ],
)
def test_schemas_that_xgrammar_alone_does_not_compile(name, strict, schema):
    assert takes(name, schema, {"v": "a"}, strict=strict)


def test_nulls_are_left_out_for_sglangs_validator():
    nulls = dict.fromkeys(("required", "properties", "enum", "description"))
    given = {"type": "object", "properties": {"enum": {**nulls, "default": None}}, "required": None}
    assert in_current_draft(given) == {"type": "object", "properties": {"enum": {"default": None}}}


@pytest.mark.parametrize(
    ("on", "strict", "stays"),
    [(BARE, True, True), (VLLM_BARE, True, True), (VLLM_BARE, False, True), (BARE, False, False)],
)
def test_an_answer_that_no_tag_holds_stays_with_an_engine_that_could(on, strict, stays):
    schema = holding({"type": "number", "multipleOf": 2})
    asked = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": strict}}
    assert (sent(on=on, response_format=asked)["response_format"] == asked) == stays
