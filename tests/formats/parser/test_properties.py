"""Seeded properties of the call formats that have a writer, which between them use every codec."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.formats import Start, Tool, mend_call
from tests.formats.invariants import check, fragments
from tests.formats.support import parse
from tests.formats.wire import WRITERS, schema_for

pytestmark = pytest.mark.parametrize("name", WRITERS)
seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)

keys = st.sampled_from(["a", "city", "name", "item", "_limit", "arguments", "größe"])
awkward = st.sampled_from(
    [*"\"'\\{}[]<>,\n\t ", "null", "12", "True", "</think>", "東京", "😀", "\x00", "&amp;", "\r\n"]
)
strings = st.lists(awkward | st.text(max_size=5), max_size=5).map("".join)
scalars = strings | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans() | st.none()
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=6)
sizes = st.lists(st.integers(1, 12), min_size=1, max_size=5)


@cache
def texts(name):
    return st.lists(st.sampled_from(fragments(name)), max_size=12).map("".join)


def split(text, lengths):
    pieces = []
    while text:
        length = lengths[len(pieces) % len(lengths)]
        pieces.append(text[:length])
        text = text[length:]
    return pieces


@seeded
@given(st.lists(st.dictionaries(keys, values, max_size=4), min_size=1, max_size=3), sizes, st.booleans())
def test_written_arguments_parse_back_equal(name, arguments, lengths, incremental):
    calls = [(f"tool_{position}", entry) for position, entry in enumerate(arguments)]
    tools = [Tool(tool, schema_for(entry)) for tool, entry in calls]

    reply = parse(name, split(WRITERS[name](calls), lengths), tools=tools, incremental=incremental)

    assert repr(reply.calls) == repr(calls)  # 1, 1.0 and True are equal, but do not look it
    assert (reply.content, reply.malformed) == ("", False)


@settings(seeded, max_examples=25)
@given(st.lists(st.dictionaries(keys, values, max_size=4), min_size=1, max_size=2), sizes, st.booleans())
def test_mends_change_nothing_in_a_valid_reply(name, arguments, lengths, incremental):
    calls = [(tool, entry) for tool, entry in zip(("tool", "Tool"), arguments, strict=False)]
    tools = [Tool(tool, schema_for(entry)) for tool, entry in calls]
    pieces = split(WRITERS[name](calls), lengths)

    reply = parse(name, pieces, tools=tools, incremental=incremental)

    assert reply == parse(name, pieces, tools=tools, incremental=incremental, mends=False)
    assert all(mend_call(tool, text, tools).arguments == text for tool, text in reply.written)


@settings(seeded, max_examples=80)
@given(st.data(), sizes, st.sampled_from(Start), st.booleans())
def test_any_text_gives_one_result_and_loses_nothing(name, data, lengths, start, cut):
    check(name, split(data.draw(texts(name)), lengths), start, cut)


@seeded
@given(strings, strings, sizes, st.booleans())
def test_a_reply_with_no_markup_comes_back_exactly(name, first, second, lengths, cut):
    text = f"{first.lstrip() if name == 'glm45' else first}word{second}"  # there, a first line break frames the prompt
    assert parse(name, split(text, lengths), cut=cut).content == text


def test_a_reply_cut_anywhere_gives_only_whole_calls(name):
    calls = [("first", {"city": "Oslo", "days": 3}), ("second", {"city": "Lima", "days": 12})]
    tools = [Tool(tool, schema_for(arguments)) for tool, arguments in calls]
    text = WRITERS[name](calls)
    counts = []
    for end in range(len(text) + 1):
        reply = parse(name, text[:end], tools=tools, cut=True)
        assert reply.calls == calls[: len(reply.calls)]
        assert not any(word in reply.content for word in ("city", "Oslo", "Lima")), end
        assert not reply.malformed, end
        counts.append(len(reply.calls))
    assert counts == sorted(counts)
    assert counts[-1] == 2
