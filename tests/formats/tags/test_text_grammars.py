"""A custom tool's grammar holds its text in every format, however that format escapes it."""

import json
import random
import re

import pytest
from lark import Lark, LarkError

from sidecar.formats import Call, Parser, Start, Tool
from sidecar.formats.spec.text_grammars import MOST_CHARACTERS, GrammarReader
from sidecar.formats.spec.text_grammars.matching import matches_grammar
from sidecar.formats.tags import calls_tag
from tests.formats.grammar import accepts, babble
from tests.planner.planning import plan

SCHEMA = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}
EDITS = r"""
// One or more edits.
?start: "BEGIN" LF edit+ "END"i LF?
edit: "add " NAME LF line~1..3 -> addition
    | "move " NAME [" to " NAME] LF
    | "seek " SIGNED_INT ("." "a".."c")* LF
line: "+" /(.+)/? LF
NAME.2: /[\w\/.]+/
%import common.LF
%import common (SIGNED_INT, WS)
"""
GOOD_EDITS = 'BEGIN\nadd a/b.py\n+say("hi\\n")\t# 思考 🙂\n+\nmove é to b\nseek -12.a.c\nend'


def syntax_of(name):
    return plan(f"tool_parser {name}\nreasoning_parser none").parse_options.syntax


def tag_for(syntax, kind, definition):
    tool = Tool("edit", SCHEMA, text_grammar=GrammarReader().read(kind, definition))
    assert tool.text_grammar
    return calls_tag(syntax, [tool], required=True, parallel=False)


def as_hermes(text, **options):
    return f'<tool_call>\n{{"name": "edit", "arguments": {json.dumps({"input": text}, **options)}}}\n</tool_call>'


def variations(text, chance, count):
    for _ in range(count):
        start = chance.randrange(len(text))
        yield (
            text[:start]
            + chance.choice(["", "\n", '"', "\\", "a", "+", " ", "7"])
            + text[start + chance.randrange(2) :]
        )


def test_a_lark_grammar_takes_what_lark_takes():
    tag, oracle = tag_for(syntax_of("hermes"), "lark", EDITS), Lark(EDITS, lexer="dynamic_complete")
    verdicts = []
    for text in (GOOD_EDITS, *variations(GOOD_EDITS, random.Random(1), 100)):
        try:
            verdicts.append(bool(oracle.parse(text)))
        except LarkError:
            verdicts.append(False)
        for ascii_only in (True, False):
            assert accepts(tag, as_hermes(text, ensure_ascii=ascii_only)) == verdicts[-1], text
        assert matches_grammar(GrammarReader().read("lark", EDITS), text) == verdicts[-1], text
    assert 20 < sum(verdicts) < 80


@pytest.mark.parametrize(
    ("pattern", "sample"),
    [
        (r"^\d{2,3}-[a-f]+(x|yz)?$", "12-abyz"),
        (r'"[^"\\]*"\\\n\t/', '"a b"\\\n\t/'),
        (r"(?i)ab[c-e]\s\S", "AbD 7"),
        (r"(?s)é🙂.{2}[^\n]", "é🙂\n\x01a"),
        (r"[\s\S]+?\W[^\W\d]", 'a\n"+a'),
    ],
)
def test_a_regex_takes_what_python_takes(pattern, sample):
    tag = tag_for(syntax_of("hermes"), "regex", pattern)
    assert re.fullmatch(pattern, sample)
    for text in (sample, *variations(sample, random.Random(pattern), 25)):
        assert accepts(tag, as_hermes(text)) == bool(re.fullmatch(pattern, text)), text
        assert matches_grammar(GrammarReader().read("regex", pattern), text) == bool(re.fullmatch(pattern, text)), text


@pytest.mark.parametrize("name", ["kimi_k2", "hermes", "qwen3_coder", "glm47", "gemma4", "minimax_m3", "deepseek_v32"])
@pytest.mark.parametrize("pattern", [r'[a-c]{1,3}("|\\|\n){2}[0-9]', r"\n[a-c]\n"])
def test_whatever_a_model_writes_under_the_tag_matches(name, pattern):
    syntax = syntax_of(name)
    tag = tag_for(syntax, "regex", pattern)
    for seed in range(5):
        parser = Parser(syntax, Start.AFTER, (Tool("edit", SCHEMA),))
        events = parser.feed(babble(tag, random.Random(seed))) + parser.finish(False)
        [call] = [event for event in events if isinstance(event, Call)]
        assert re.fullmatch(pattern, json.loads(call.arguments)["input"])


@pytest.mark.parametrize(
    ("kind", "definition"),
    [
        ("lark", 'start: "a"\n%ignore NOWHERE'),
        ("lark", "start: A\n%import .secrets.A"),
        ("lark", "start: nowhere"),
        ("lark", 'begin: "a"'),
        ("lark", 'start: "a"~5..2'),
        ("lark", "start: " + "(" * 3000 + '"a"' + ")*" * 3000),
        ("regex", "a(?=b)"),
        ("regex", r"(a)\1"),
        ("regex", r"\p{L}"),
        ("regex", "[[:alpha:]]"),
        ("regex", "a{99999}"),
        ("regex", r"[^\s\S]"),
        ("regex", "a" * (MOST_CHARACTERS + 1)),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_held_is_left_free(kind, definition):
    assert GrammarReader().read(kind, definition) is None
