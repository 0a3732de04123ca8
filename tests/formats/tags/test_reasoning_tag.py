"""A tag has one reasoning section or none, according to real xgrammar."""

import pytest
from xgrammar import get_model_structural_tag

from sidecar.formats import Padding, Start
from sidecar.formats.tags import (
    Cap,
    after_gate,
    answer_tag,
    any_text,
    calls_tag,
    json_schema,
    sequence,
    with_reasoning,
    without_reasoning,
)
from sidecar.formats.tags.nodes import const, one_of, regex
from tests.formats.grammar import accepts, generates
from tests.formats.support import WEATHER, XGRAMMAR_NAMES, syntax_of
from tests.formats.wire import WRITERS

OSLO = ("get_weather", {"city": "Oslo"})
THINKERS = [name for name in WRITERS if syntax_of(name).reasoning]
every_format = pytest.mark.parametrize("name", THINKERS)
every_start = pytest.mark.parametrize("start", [Start.INSIDE, Start.BEFORE])


def rests(name):
    syntax = syntax_of(name)
    required, auto = (calls_tag(syntax, [WEATHER], required=flag, parallel=True) for flag in (True, False))
    digits = answer_tag(syntax, regex("[0-9]+"))
    return {"required": required, "auto": auto, "answer": digits, "either": one_of(required, digits)}


def owned(name, rest, start, optional=False, budget=None):
    cap = None if budget is None else Cap(budget, Padding())
    return with_reasoning(syntax_of(name), rests(name)[rest], start, optional=optional, budget=cap)


def thought(name, start, text="Hm.", closed=True):
    reasoning = syntax_of(name).reasoning
    return (reasoning.opener if start is Start.BEFORE else "") + text + (reasoning.closer if closed else "")


def call(name):
    return {"harmony": "<|start|>assistant", "kimi_k3": "<|open|>response<|sep|>"}.get(name, "") + WRITERS[name]([OSLO])


def answer(name, text):
    return (
        {"harmony": "<|start|>assistant<|channel|>final<|message|>", "kimi_k3": "<|open|>response<|sep|>"}.get(name, "")
    ) + text


@every_format
@every_start
def test_the_model_thinks_once_and_then_calls(name, start):
    tag = owned(name, "required", start)
    assert accepts(tag, thought(name, start) + call(name))
    assert not accepts(tag, thought(name, start))
    assert not accepts(tag, thought(name, start) + "Sure! " + call(name))
    assert not accepts(tag, thought(name, start) + thought(name, Start.INSIDE) + call(name))


@pytest.mark.parametrize("name", [name for name in THINKERS if not syntax_of(name).answer])
@pytest.mark.parametrize("rest", ["required", "auto", "either"])
@every_start
def test_a_call_also_ends_the_section_but_an_answer_does_not(name, rest, start):
    tag, unclosed = owned(name, rest, start), thought(name, start, closed=False)
    assert accepts(tag, unclosed + call(name))
    assert not accepts(tag, unclosed + "42")
    assert not accepts(tag, unclosed + WRITERS[name]([("other", {})]) + syntax_of(name).reasoning.closer + call(name))


@every_format
@pytest.mark.parametrize(("rest", "ending"), [("required", call), ("either", lambda name: answer(name, "42"))])
def test_the_section_is_optional_only_when_asked(name, rest, ending):
    with_section = thought(name, Start.BEFORE) + ending(name)
    assert not accepts(owned(name, rest, Start.BEFORE), ending(name))
    assert all(accepts(owned(name, rest, Start.BEFORE, optional=True), text) for text in (ending(name), with_section))
    assert accepts(owned(name, rest, Start.AFTER), ending(name))
    assert not accepts(owned(name, rest, Start.AFTER), with_section)


@every_format
@every_start
@pytest.mark.parametrize("rest", ["required", "auto", "either"])
def test_a_budget_caps_the_section(name, start, rest):
    tag = owned(name, rest, start, optional=True, budget=40)
    assert generates(tag, thought(name, start, "x" * 10) + call(name))
    assert not generates(tag, thought(name, start, "x" * 50) + call(name))


@every_format
def test_after_a_gate_whitespace_is_optional_and_chatter_is_refused(name):
    tag = after_gate(syntax_of(name), rests(name)["required"])
    assert accepts(tag, call(name).lstrip())
    assert syntax_of(name).answer or accepts(tag, "\n\n" + call(name).lstrip())
    assert not accepts(tag, "Sure! " + call(name))
    # The fault that ownership prevents: behind a gate, a section of the tag's own lets the model chat.
    assert accepts(owned(name, "required", Start.INSIDE), thought(name, Start.INSIDE, "Sure! ") + call(name))


@every_format
@every_start
@pytest.mark.parametrize("rest", ["required", "auto", "answer", "either"])
@pytest.mark.parametrize("optional", [False, True])
def test_our_own_section_comes_off_again(name, start, rest, optional):
    syntax, original = syntax_of(name), rests(name)[rest]
    stripped, had_one = without_reasoning(syntax, owned(name, rest, start, optional, budget=9))

    assert had_one
    assert without_reasoning(syntax, original) == (original, False)
    for text in (call(name).lstrip(), answer(name, "42"), answer(name, "Hi"), thought(name, start) + call(name)):
        assert accepts(stripped, text) == accepts(original, text), text


@pytest.mark.parametrize("name", [name for name in THINKERS if name in XGRAMMAR_NAMES])
@pytest.mark.parametrize("mode", ["enabled", "auto"])
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_the_sections_of_xgrammars_own_tags_come_off(name, mode, choice):
    tools = [{"type": "function", "function": {"name": WEATHER.name, "parameters": WEATHER.parameters}}]
    theirs = get_model_structural_tag(XGRAMMAR_NAMES[name], tools, choice, mode).model_dump()["format"]
    written = call(name).lstrip() if name != "harmony" else call(name).replace(" <|con", "<|con") + "<|call|>"

    stripped, had_one = without_reasoning(syntax_of(name), theirs)

    assert had_one
    assert accepts(after_gate(syntax_of(name), stripped), written)
    assert not accepts(stripped, thought(name, Start.BEFORE) + written)


ANSWER = json_schema({"type": "object", "description": "</think>"})
BLOCK = {"type": "tag", "begin": "<think>", "content": any_text(), "end": "</think>"}
LISTED = {"type": "tag", "begin": "<a>", "content": ANSWER, "end": "</a>"}


@pytest.mark.parametrize(
    ("tag", "result"),
    [
        (ANSWER, (ANSWER, False)),
        (sequence(any_text(["</think>"]), ANSWER), (sequence(any_text(["</think>"]), ANSWER), False)),
        (sequence(BLOCK, "\n\n", ANSWER), (ANSWER, True)),
        (sequence("<think>\n", any_text(), "\n</think>\n\n", ANSWER), (ANSWER, True)),
        (sequence(any_text(), "</think>Answer:"), (const("Answer:"), True)),
        (sequence(BLOCK | {"end": ["</think>\n", "</think>"]}, regex(r"\s*"), ANSWER), (ANSWER, True)),
        (sequence(BLOCK | {"end": {"type": "token", "token": "</think>"}}, ANSWER), (ANSWER, True)),
        (
            {"type": "triggered_tags", "triggers": ["<think>", "<a>"], "tags": [BLOCK, LISTED]},
            ({"type": "triggered_tags", "triggers": ["<a>"], "tags": [LISTED]}, True),
        ),
        (regex(r"[^<]*<\/think>[0-9]+"), None),
        (sequence(ANSWER, BLOCK), None),
        (sequence({**BLOCK, "begin": "", "end": {"type": "token", "token": 151668}}, ANSWER), None),
        (BLOCK, None),
        ({"type": "sequence", "elements": 7}, None),
        ({}, None),
    ],
)
def test_tags_that_clients_write(tag, result):
    assert without_reasoning(syntax_of("hermes"), tag) == result
