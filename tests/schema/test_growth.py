"""What is made from a schema stays in proportion to it. `benchmarks/scaling.py` has the times."""

import json

import pytest
from msgspec import Raw

from sidecar.errors import RequestError
from sidecar.planner.grammar import toolset as toolsets
from tests.schema.support import INTEGER, NOTATIONS, STRING, an_object, broken, holding, tag_for, takes, toolset


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def extended_models(count):
    base = an_object(**{f"field{n}": {"type": "integer", "maximum": n} for n in range(count)})
    models = {f"M{n}": {"allOf": [ref("Base"), an_object(**{f"own{n}": STRING})]} for n in range(count)}
    return an_object(**{name: ref(name) for name in models}) | {"$defs": {"Base": base, **models}}


def many_definitions(count):
    definitions = {f"D{n}": an_object(**{f"k{n}": INTEGER}) for n in range(count)}
    return an_object(**{name: ref(name) for name in definitions}) | {"$defs": definitions}


def many_unions(count):
    return {"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(count)]}


@pytest.mark.parametrize("name", ["kimi_k2", "minimax_m3"])
@pytest.mark.parametrize("strict", [None, True])
@pytest.mark.parametrize("make", [extended_models, many_definitions, many_unions])
def test_a_tag_is_in_proportion_to_its_schema(name, strict, make):
    schema = make(300)
    assert len(json.dumps(tag_for(name, schema, strict))) < 20 * len(json.dumps(schema))


def test_what_is_too_large_to_write_out_is_checked():
    assert [broken(extended_models(100), {"M99": {"field5": value}}) for value in (5, 6)] == [None, "maximum"]


def nesting(value):
    inside = value.values() if isinstance(value, dict) else value
    return 1 + max(map(nesting, inside), default=0) if isinstance(value, dict | list) else 0


@pytest.mark.parametrize("name", NOTATIONS)
@pytest.mark.parametrize("strict", [None, True])
def test_the_deepest_schema_makes_a_tag_that_vllm_takes(name, strict):
    schema, arguments = INTEGER, 1
    for _ in range(64):
        schema, arguments = holding(schema), {"v": arguments}
    assert nesting(tag_for(name, schema, strict)) < 64
    assert takes(name, schema, arguments, strict=strict)


def test_a_cycle_or_a_bottomless_schema_is_refused():
    deep = STRING
    for _ in range(100):
        deep = holding(deep)
    cycle = holding(ref("A")) | {"$defs": {"A": {"anyOf": [ref("A")]}}}
    for schema, cause in ((deep, "nested more than 64"), (cycle, "cycle")):
        with pytest.raises(RequestError, match=cause):
            tag_for("kimi_k2", schema)


def test_a_schema_that_would_double_the_checks_work_at_every_level_is_refused():
    definitions = {f"D{n}": {"allOf": [ref(f"D{n + 1}")] * 2} for n in range(25)} | {"D25": {"not": STRING}}
    with pytest.raises(RequestError, match=r"`\$ref`"):
        tag_for("kimi_k2", holding(ref("D0")) | {"$defs": definitions}, strict=True)


def test_a_failure_under_nested_unions_is_named():
    schema = {"anyOf": [an_object(v={"$ref": "#"}) | {"maxProperties": most} for most in (1, 2)]}
    arguments = {"a": 1, "b": 2, "c": 3}
    for _ in range(40):
        arguments = {"v": arguments}
    assert broken(schema, arguments) == "maxProperties"


def test_kept_tags_are_bounded_by_their_size():
    tools = toolset(holding(STRING))
    for key in range(40):
        tools.tag(key, lambda: Raw(b"0" * 2**20))
    assert sum(map(len, toolsets._tags.values())) <= 8 * 2**20
    assert len(tools.tag(39, lambda: Raw(b"1"))) == 2**20
