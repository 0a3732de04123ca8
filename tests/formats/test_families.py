"""Every shipped call format, tried on the sample in its file; and what only a few families need."""

import pytest

from sidecar.formats import Start, Tool
from sidecar.formats.tags import calls_tag, with_reasoning
from tests.formats.grammar import accepts
from tests.formats.support import CATALOG, WEATHER, parse, parse_any_split, syntax_of
from tests.formats.wire import WRITERS, schema_for

OSLO = ("get_weather", {"city": "Oslo"})
OBJECT = '{"name": "get_weather", "parameters": {"city": "Oslo"}}'
OTHERS = [name for name, entry in CATALOG.formats.items() if entry.calls and name not in WRITERS]


def sample_of(name):
    entry = CATALOG.formats[name]
    prompt_opened = entry.reasoning and entry.reasoning.opener.strip() not in entry.sample
    return entry.sample, Start.INSIDE if prompt_opened else Start.BEFORE


@pytest.mark.parametrize("name", OTHERS)
def test_the_tag_accepts_the_sample_and_no_other_tool(name):
    (sample, start), syntax = sample_of(name), syntax_of(name)
    calls = calls_tag(syntax, [WEATHER], required=False, parallel=True)
    tag = with_reasoning(syntax, calls, start, optional=True, budget=None)
    assert accepts(tag, sample)
    if not syntax.calls.layouts[0].unmarked:
        assert not accepts(tag, sample.replace("get_weather", "get_time"))


@pytest.mark.parametrize("name", OTHERS)
def test_a_sample_cut_anywhere_gives_only_whole_calls(name):
    sample, start = sample_of(name)
    assert not parse(name, sample, start).mended
    for end in range(len(sample)):
        reply = parse(name, sample[:end], start, cut=True)
        assert reply.calls in ([], [OSLO]), end
        assert "Oslo" not in reply.content and not reply.malformed, end


@pytest.mark.parametrize("name", OTHERS)
def test_slips_are_mended(name):
    sample, start = sample_of(name)
    layout = syntax_of(name).calls.layouts[0]
    closers = [token for token in (*layout.forms[0].tail.tokens, *layout.closing.tokens) if len(token) > 3]
    slips = [sample.replace("get_weather", "Get_Weather")]
    slips += [sample.replace(closer, wrong) for closer in closers for wrong in ("", closer * 2)]
    right = parse(name, sample, start)
    for text in slips:
        reply = parse(name, list(text), start)
        assert (reply.content, reply.calls) == (right.content, [OSLO]), text


def test_mimo_keeps_the_line_breaks_at_a_values_edges():
    text = sample_of("mimo")[0].replace("Oslo", "\nOslo\n")
    assert parse_any_split("mimo", text, Start.BEFORE).calls == [("get_weather", {"city": "\nOslo\n"})]


def test_a_value_in_cdata_may_hold_any_markup():
    value = 'a</param><param name="b">]]> c'
    text = sample_of("minicpm5")[0].replace("Oslo", value)
    assert parse_any_split("minicpm5", text).calls == [("get_weather", {"city": value})]


@pytest.mark.parametrize(
    ("name", "text", "content", "count"),
    [
        ("functionary_v32", 'all\nHi.>>>get_weather\n{"city": "Oslo"}>>>get_weather\n{"city": "Oslo"}', "Hi.", 2),
        ("functionary_v32", "all\nget_weather {} or\n>>> print(1)", "get_weather {} or\n>>> print(1)", 0),
        ("functionary_v32", "allow me", "allow me", 0),
        ("inkling", "<|content_text|>get_weather is a tool.<|end_message|>", "get_weather is a tool.", 0),
        ("llama3_json", f"Checking.{OBJECT}{OBJECT}\n", "Checking.", 2),
        ("llama3_json", f"Like `{OBJECT}`.", f"Like `{OBJECT}`.", 0),
        ("apertus", 'Use {"get_weather": {}} here.', 'Use {"get_weather": {}} here.', 0),
        ("hunyuan_a13b", "<answer>\nAn <answer> tag.\n</answer>", "An <answer> tag.", 0),
    ],
)
def test_markup_that_looks_like_text(name, text, content, count):
    reply = parse_any_split(name, text)
    assert (reply.content, reply.calls, reply.malformed) == (content, [OSLO] * count, False)


def test_a_message_of_muse_may_hold_several_calls():
    sample = sample_of("muse")[0]
    invoke = sample[sample.index("<atem:invoke") : sample.index("</atem:function_calls>")]
    assert parse_any_split("muse", sample.replace(invoke, invoke * 2), Start.BEFORE).calls == [OSLO, OSLO]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mistral", '[TOOL_CALLS][{"name": "f", "arguments": {"v": ["a"]}, "id": "a1b2c3d4e"}]'),
        ("granite", '<|tool_call|>[\n  {\n    "name": "f",\n    "arguments": {\n      "v": ["a"]\n    }\n  }\n]'),
        ("minicpm5", '<function name="f"><param name="v">[\'a\']</param></function>'),
        ("lfm2", "<|tool_call_start|>[f(v=['a\nb'])]<|tool_call_end|>"),
    ],
)
def test_the_tag_allows_the_familys_own_spelling(name, text):
    tool = Tool("f", schema_for({"v": [""]}))
    assert accepts(calls_tag(syntax_of(name), [tool], required=True, parallel=True), text)
    assert len(parse(name, text, tools=[tool], mends=False).calls) == 1
