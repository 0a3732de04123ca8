"""A custom tool's grammar holds its text in every format, however that format escapes it."""

import json
import random
import re
from itertools import product

import pytest
from lark import Lark, LarkError

from sidecar.errors import RequestError
from sidecar.formats import Call, Parser, Start, Tool
from sidecar.formats.spec.text_grammars import MOST_CHARACTERS, GrammarReader
from sidecar.formats.spec.text_grammars.matching import UndecidedError, matches_grammar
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
    ("definition", "alphabet"),
    [
        ('start: ("(" start ")")*', "()"),
        ('start: start "+" start | "(" start ")" | "a"', "a+()"),
        ('start: "a" start "a" | "b" start "b" | gap gap\ngap: | "(" gap ")"', "ab()"),
        ('start: item start?\nitem: "a"~2..3 | "(" start ")"', "a()"),
        ('start: other "a" | "b"\nother: start "b" | other', "ab"),
    ],
)
def test_a_recursive_grammar_is_checked_as_lark_reads_it(definition, alphabet):
    grammar, oracle = GrammarReader().read("lark", definition), Lark(definition)
    verdicts = set()
    for text in (
        "".join(letters) for size in range(7 - len(alphabet) // 2) for letters in product(alphabet, repeat=size)
    ):
        try:
            is_valid = bool(oracle.parse(text))
        except LarkError:
            is_valid = False
        assert matches_grammar(grammar, text) == is_valid, text
        verdicts.add(is_valid)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("kind", "definition", "text"),
    [
        ("lark", EDITS, "BEGIN\n" + "add a.py\n+x = 1\n+y = 2\n" * 20_000 + "end"),
        ("lark", 'start: item start?\nitem: "a" | "(" start ")"', "a(a)" * 1000),
        ("lark", "start: " + " | ".join(f'"word{number}"' for number in range(1000)), "word999"),
        ("regex", "a{2000}", "a" * 2000),
    ],
    ids=["a long patch", "a long list", "a long grammar", "a large count"],
)
def test_size_does_not_end_the_check(kind, definition, text):
    grammar = GrammarReader().read(kind, definition)
    assert matches_grammar(grammar, text)
    assert not matches_grammar(grammar, text + ")")


def test_a_large_count_is_left_to_the_check():
    assert accepts(tag_for(syntax_of("hermes"), "regex", "a{2000}"), as_hermes("a"))


def test_the_check_gives_up_aloud():
    with pytest.raises(UndecidedError):
        matches_grammar(GrammarReader().read("lark", 'start: start start | "a"'), "a" * 300)


@pytest.mark.parametrize("pattern", ["a(?=b)", r"(a)\1", r"\p{L}", "[[:alpha:]]", r"a\b"])
def test_a_regex_that_cannot_be_held_is_left_to_the_check(pattern):
    assert GrammarReader().read("regex", pattern) is None


@pytest.mark.parametrize(
    ("kind", "definition", "cause"),
    [
        ("lark", 'start: "a"\n%ignore NOWHERE', "a rule or terminal that it uses"),
        ("lark", "start: A\n%import .secrets.A", "line 2"),
        ("lark", 'begin: "a"', "lacks `start`"),
        ("lark", 'start: "a"~5..2', "backwards"),
        ("lark", "start: /a(?=b)/", "look-around"),
        ("lark", "start: " + "(" * 3000 + '"a"' + ")*" * 3000, "nested"),
        ("regex", "(a", "no valid regular expression"),
        ("regex", "a(?=b)" * 100, "more than 256 characters"),
        ("regex", "a" * (MOST_CHARACTERS + 1), "characters in all"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_checked_either_is_refused_with_its_cause(kind, definition, cause):
    with pytest.raises(RequestError, match=cause):
        GrammarReader().read(kind, definition)
