"""What the model only quotes or drafts is text, however the stream is split."""

import pytest

from sidecar.formats import Content, Parser, Reasoning, Start, Tool
from tests.formats.support import WEATHER, parse, parse_any_split, syntax_of
from tests.formats.wire import WRITERS, schema_for

OSLO = ("get_weather", {"city": "Oslo"})
CALL = WRITERS["hermes"]([OSLO])
IN_TEXT = [name for name in WRITERS if name not in ("harmony", "kimi_k3", "llama3_json", "pythonic")]


def by_character(name, text, start=Start.AFTER, **options):
    reply = parse(name, text, start, **options)
    assert parse(name, list(text), start, **options) == reply
    return reply


@pytest.mark.parametrize("name", IN_TEXT)
@pytest.mark.parametrize("mends", [True, False])
@pytest.mark.parametrize(
    "around",
    ["Never this:\n````xml\n%\n````\nIt deletes.", "Like so:\n  ~~~\n%\n%\n  ~~~", "````\n%\n````\nSee?", "Not `%`."],
)
def test_a_call_in_code_is_text(name, mends, around):
    text = around.replace("%", WRITERS[name]([OSLO]).strip())
    if name == "deepseek_r1" and around.startswith("Not"):
        text = text.replace("\n```json\n", "\n").replace("\n```<", "<")
    reply = by_character(name, text, mends=mends)
    assert (reply.content, reply.calls, reply.malformed) == (text, [], False)


@pytest.mark.parametrize(
    "before",
    [f"Like so:\n```xml\n{CALL}\n```", "Run ```ls``` now.", "A stray ` here.", "```py\nx = 1", "~~Not~~ this ~~~"],
)
@pytest.mark.parametrize("gap", [" ", "\n"])
def test_a_call_after_code_is_a_call(before, gap):
    reply = parse_any_split("hermes", f"So:\n{before}{gap}{CALL}")
    assert (reply.content, reply.calls) == (f"So:\n{before}", [OSLO])


@pytest.mark.parametrize(
    "thought",
    [
        "It cuts at `</think>` and keeps the rest.",
        "It has ``<think>a</think> b`` in it.",
        "It calls text.split('</think>')[-1].",
        'The closer is "</think>", always.',
        "It renders:\n```\n<think>\n</think>\n```\nSo that is it.",
    ],
)
def test_a_quoted_closer_does_not_end_the_reasoning(thought):
    reply = parse_any_split("hermes", f"{thought}\n</think>\n\nLine 9.", Start.INSIDE)
    assert (reply.reasoning, reply.content) == (thought, "Line 9.")


@pytest.mark.parametrize("thought", ["A stray `", "Use `ls", "So ` it is.", "Try:\n```py\nx = 1", "`a` and `b`"])
@pytest.mark.parametrize("answer", ["Four.", "`ls` lists.", "Use `ls`.", "```py\nx\n```", "So:\n```\nx\n```", '"Four"'])
def test_a_stray_backtick_does_not_hide_the_closer(thought, answer):
    reply = parse_any_split("deepseek_v31", f"{thought}</think>{answer}", Start.INSIDE)
    assert (reply.reasoning, reply.content) == (thought, answer)


def test_the_reasoning_is_over_as_soon_as_its_closer_has_come():
    parser = Parser(syntax_of("hermes"), Start.INSIDE, [WEATHER])
    parser.feed("Hm.</think>")
    assert not parser.in_reasoning


def test_under_a_grammar_the_first_closer_stands():
    reply = parse_any_split("hermes", "At `</think>` it is.", Start.INSIDE, under_grammar=True)
    assert (reply.reasoning, reply.content) == ("At `", "` it is.")


def test_a_quoted_marker_does_not_end_the_answer():
    answer = "A message ends at `<|end|>`, and a reply at `<|return|>`."
    assert parse_any_split("harmony", f"<|channel|>final<|message|>{answer}", Start.BEFORE).content == answer


@pytest.mark.parametrize("name", IN_TEXT)
@pytest.mark.parametrize("after", [" but that is wrong.", "`", '"', "\n```"])
def test_a_call_that_text_follows_in_unclosed_reasoning_is_a_draft(name, after):
    text = f"I could write {WRITERS[name]([OSLO])}{after}"
    reply = by_character(name, text, Start.INSIDE)
    assert (reply.reasoning, reply.content, reply.calls) == (text, "", [])


def test_only_the_call_that_ends_unclosed_reasoning_counts():
    draft = f"Maybe {WRITERS['hermes']([('get_weather', {'city': 'Lima'})])} or rather"
    reply = parse_any_split("hermes", f"{draft} {CALL}", Start.INSIDE)
    assert (reply.reasoning, reply.calls) == (draft, [OSLO])


def test_reasoning_flows_again_after_a_draft():
    parser, text = Parser(syntax_of("hermes"), Start.INSIDE, [WEATHER]), f"Maybe {CALL}" + " but no" * 40
    assert parser.feed(text) == [Reasoning(text)]
    assert parser.in_reasoning


def test_code_is_not_held_back():
    parser = Parser(syntax_of("hermes"), Start.AFTER, [WEATHER])
    for piece in ("Use", " `", "ls", "`:", "\n```", "sh", "\nls"):
        assert parser.feed(piece) == [Content(piece)]


@pytest.mark.parametrize("name", ["qwen3_coder", "glm47", "minimax_m2", "deepseek_v4", "minimax_m3", "kimi_k3"])
@pytest.mark.parametrize(
    "text",
    ["<parameter>x</parameter>", "<a><parameter>x</parameter></a>", "</tool_call>", "<arg_value>x</arg_value>", "<b>"],
)
def test_a_value_that_ends_in_markup_of_its_own_is_not_changed(name, text):
    call = ("write", {"text": text, "path": "a"})
    last = ("write", {"path": "a", "text": text})
    reply = by_character(name, WRITERS[name]([call, last]), tools=[Tool("write", schema_for(call[1]))])
    assert (reply.calls, reply.mended) == ([call, last], set())
