"""The sidecar's own judge of a tag agrees with xgrammar."""

import random

import pytest

from sidecar.formats import Catalog, Enforcement, Start, Syntax, Tool
from sidecar.formats.tags import calls_tag, with_reasoning
from sidecar.learn.matching import accepts
from tests.formats import grammar

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
FAMILIES = ("hermes", "qwen3_coder", "kimi_k3", "gemma4", "minimax_m3", "pythonic", "deepseek_v32", "mistral")


@pytest.mark.parametrize("name", FAMILIES)
def test_it_accepts_what_xgrammar_accepts(name):
    family, chance = Catalog.builtin().formats[name], random.Random(name)
    syntax, sample = Syntax(family.reasoning, family.calls), family.sample.replace("Checking.", "")
    start = Start.BEFORE if family.reasoning and family.reasoning.opener in sample else Start.INSIDE
    calls = calls_tag(syntax, [Tool("get_weather", CITY, Enforcement.ANY_ORDER)], required=True, parallel=True)
    tag = with_reasoning(syntax, calls, start, optional=False, budget=None)
    texts = [sample]
    for at in chance.choices(range(len(sample)), k=40):
        texts.append(sample[:at] + chance.choice(("", " ", "\n", '"', "x")) + sample[at + chance.choice((0, 1)) :])
    verdicts = [accepts(tag, text) for text in texts]
    assert verdicts == [grammar.accepts(tag, text) for text in texts]
    assert verdicts[0] and not all(verdicts)


def test_what_it_does_not_know_it_refuses():
    assert not accepts({"type": "json_schema", "json_schema": {}}, "{}")
