"""Whatever is sent as a schema gives a tag that xgrammar compiles, or a 400."""

import random

import pytest

from sidecar.errors import RequestError
from sidecar.formats import Tool
from sidecar.schema.drafts import BOUNDS, COUNTS, in_current_draft
from sidecar.schema.walk import HOLD_A_LIST, HOLD_A_MAP, HOLD_ONE
from tests.formats.grammar import accepts
from tests.formats.support import parse
from tests.formats.wire import WRITERS
from tests.schema.support import NOTATIONS, broken, tag_for

TYPES = [
    "string",
    "integer",
    "number",
    "array",
    "object",
    "null",
    ["string", "null"],
    ["integer", "number"],
    ["object", "array"],
]
KEYS = ["a", "b", "", "x y", 'é"']
PLAIN = {
    "required": [["a"], ["a", "b", ""], [1]],
    "enum": [["a", 1, None], [{"a": [1]}], [[]], [""]],
    "const": [None, "a", {}],
    "$ref": ["#", "#/properties/b", "#far"],
    "pattern": ["^a+$", "", "(?=a)", "["],
    "format": ["date", "odd"],
    "nullable": [True],
    "dependencies": [{"a": ["b"], "b": {}}],
    **{keyword: [0, 1, 3, -2, 2.5] for keyword in BOUNDS},
    **{keyword: [0, 1, 3] for keyword in COUNTS},
    "multipleOf": [2, 0.5],
}
SLIPS = [None, True, False, 1, "string", [], {}, [None], 10**400, float("nan")]


def any_schema(rng, depth):
    node = {"type": rng.choice(TYPES * 5 + SLIPS[:5])} if rng.random() < 0.7 else {}
    holders = sorted(HOLD_ONE | HOLD_A_LIST | HOLD_A_MAP) + ["properties", "items", "anyOf"] * 4 if depth else []
    for keyword in rng.choices([*PLAIN, *holders], k=rng.randint(0, 4)):
        if rng.random() < 0.03:
            node[keyword] = rng.choice(SLIPS)
        elif keyword in PLAIN:
            node[keyword] = rng.choice(PLAIN[keyword])
        elif keyword in HOLD_ONE:
            node[keyword] = any_schema(rng, depth - 1)
        elif keyword in HOLD_A_LIST:
            node[keyword] = [any_schema(rng, depth - 1) for _ in range(2)]
        else:
            node[keyword] = {key: any_schema(rng, depth - 1) for key in rng.sample(KEYS, 2)}
    return node


@pytest.mark.parametrize("strict", [None, True])
@pytest.mark.parametrize("name", NOTATIONS)
def test_any_schema_gives_a_tag_that_compiles_or_a_400(name, strict):
    rng, arguments, compiled = random.Random(f"{name}{strict}"), {"a": [1], "b": "x"}, 0
    for _ in range(80):
        schema = any_schema(rng, 1) | {"type": "object", "properties": {key: any_schema(rng, 2) for key in "ab"}}
        in_current_draft(schema)
        assert parse(name, WRITERS[name]([("f", arguments)]), tools=[Tool("f", schema)]).calls
        try:
            tag = tag_for(name, schema, strict)
        except RequestError:
            continue
        assert not accepts(tag, "Hello"), schema
        broken(schema, arguments, strict)
        compiled += 1
    assert compiled > 20
