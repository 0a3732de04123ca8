"""What a basic tag allows, according to real xgrammar. tests/real has the old release compile each of them."""

import pytest

from sidecar.formats import Start
from sidecar.formats.tags import after_gate, any_text, basic_tag, calls_tag, json_schema, sequence, with_reasoning
from sidecar.formats.tags.nodes import optional
from tests.formats.grammar import accepts
from tests.formats.support import WEATHER, syntax_of
from tests.formats.wire import WRITERS

OSLO = ("get_weather", {"city": "Tromsø"})
JSON_FORMATS = ["kimi_k2", "hermes", "deepseek_r1", "deepseek_v31"]


def calls(name, *, required=True, parallel=True):
    return calls_tag(syntax_of(name), [WEATHER], required=required, parallel=parallel)


@pytest.mark.parametrize("name", JSON_FORMATS)
@pytest.mark.parametrize("required", [True, False])
@pytest.mark.parametrize("parallel", [True, False])
def test_the_calls_that_are_allowed_stay_the_same(name, required, parallel):
    basic, write = (
        basic_tag(after_gate(syntax_of(name), calls(name, required=required, parallel=parallel))),
        WRITERS[name],
    )
    assert accepts(basic, write([OSLO]))
    assert accepts(basic, write([OSLO, OSLO])) == parallel
    assert accepts(basic, "Hello") != required
    assert not accepts(basic, write([("other", {})]))


@pytest.mark.parametrize("required", [True, False])
def test_reasoning_comes_first_and_has_to_be_closed(required):
    whole = with_reasoning(
        syntax_of("kimi_k2"), calls("kimi_k2", required=required), Start.INSIDE, optional=False, budget=None
    )
    call = WRITERS["kimi_k2"]([OSLO])
    assert accepts(basic_tag(whole), "Hm.</think>" + call)
    assert not accepts(basic_tag(whole), "Hm." + call)


@pytest.mark.parametrize(
    "node",
    [
        any_text(max_tokens=5),
        json_schema({"type": "object"}, "qwen_xml"),
        json_schema({"type": "object"}) | {"any_order": True},
        {"type": "grammar", "grammar": 'start: "a"', "syntax": "lark"},
        {"type": "grammar", "grammar": 'root ::= TagDispatch(excludes=("x",))'},
        {"type": "star", "content": json_schema(True)},
        sequence(any_text(), optional("<|return|>")),
        optional(any_text()),
        {"type": "tag", "begin": "a", "content": any_text(), "end": ["b", "c"]},
        {"type": "sequence", "elements": [7]},
        {"type": "or", "elements": []},
    ],
)
def test_what_the_old_nodes_cannot_say_gives_no_tag(node):
    assert basic_tag(node) is None
