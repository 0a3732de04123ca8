"""Whitespace that is part of a text, though it stands where a marker's frame would."""

import pytest

from sidecar.formats import Start
from sidecar.formats.tags import after_gate, answer_tag, with_reasoning
from sidecar.formats.tags.nodes import const
from tests.formats.grammar import accepts
from tests.formats.support import parse_any_split, syntax_of


@pytest.mark.parametrize(
    ("name", "start", "text", "expected"),
    [
        ("hermes", Start.INSIDE, " six is 42.\n</think>\n\n42", (" six is 42.", "42")),
        ("glm45", Start.AFTER, "\n blue.", ("", "\n blue.")),
    ],
)
def test_a_continued_text_keeps_its_first_whitespace(name, start, text, expected):
    reply = parse_any_split(name, text, start, continues=True)
    assert (reply.reasoning, reply.content) == expected


@pytest.mark.parametrize("answer", ["\n  a \n", "  "])
@pytest.mark.parametrize(
    ("name", "start", "written"),
    [
        ("hermes", Start.INSIDE, "Hm.</think>{}"),
        ("glm45", Start.BEFORE, "\n<think>Hm.</think>{}"),
        ("kimi_k3", Start.INSIDE, "Hm.<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|>"),
    ],
)
def test_an_exact_answer_keeps_all_its_whitespace(name, start, written, answer):
    syntax, text = syntax_of(name), written.format(answer)
    rest = answer_tag(syntax, const(answer))
    tag = with_reasoning(syntax, rest, start, optional=True, budget=None, exact_answer=True)
    assert accepts(tag, text)
    assert not accepts(tag, written.format(f" {answer}"))
    assert parse_any_split(name, text, start, exact_answer=True).content == answer


def test_no_gap_follows_a_gate_before_an_exact_answer():
    tags = [after_gate(syntax_of("hermes"), const("a"), exact_answer=exact) for exact in (False, True)]
    assert [accepts(tag, "\na") for tag in tags] == [True, False]
