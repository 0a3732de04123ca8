"""Every one-step edit to the markup of a call, of the reasoning and of the answer, in every shipped format."""

from collections import Counter

import pytest

from sidecar.formats import Parser, Start
from tests.formats import frame_slips
from tests.formats.slips import FORMATS, Verdict, judge, read, slips
from tests.formats.support import parse_any_split, syntax_of

NEVER_MARKED = ("functionary_v32",)  # it has no marker to edit


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in NEVER_MARKED])
def test_a_slip_is_the_call_that_was_meant_or_a_bad_call(name):
    verdicts = Counter()
    for number, slip in enumerate(slips(name)):
        verdict = judge(name, slip)
        assert verdict is not Verdict.WRONG, slip
        verdicts[verdict] += 1
        if number % 3 == 0:
            assert read(name, slip, piece=1 + number % 7) == read(name, slip), slip
    assert verdicts[Verdict.MENDED] > verdicts.total() / 2


@pytest.mark.parametrize("name", frame_slips.FORMATS)
def test_a_slip_around_a_text_never_leaves_markup_in_an_answer_that_looks_sound(name):
    for number, slip in enumerate(frame_slips.slips(name)):
        assert frame_slips.judge(name, slip) is not frame_slips.Verdict.WRONG, slip
        assert frame_slips.read(name, slip, piece=1 + number % 7) == frame_slips.read(name, slip), slip


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hermes", "<thnk>Hm.</think>Yes."),
        ("hermes", "<think></think><think>Hm.</think>Yes."),
        ("gemma4", "<|chanel>thought\nHm.<channel|>Yes."),
        ("harmony", "<|channel|>analysisHm.<|end|>assistant<|channel|>final<|message|><|message|>Yes."),
        ("harmony", "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Yes.<|retun|>"),
        ("kimi_k3", "think<|sep|>Hm.<|close|>think<|sep|>response<|sep|>Yes.<|close|>response<|close|>message<|sep|>"),
    ],
)
def test_a_row_of_markup_leads_to_the_block_that_it_names(name, text):
    reply = parse_any_split(name, text, Start.BEFORE)
    assert (reply.reasoning, reply.content) == ("Hm.", "Yes.")
    assert reply.mended == {"markup"}


@pytest.mark.parametrize(
    ("name", "lead", "answer", "end"),
    [
        ("hermes", "", "<thin>A tag that never closes a thought.</thin>", ""),
        ("hermes", "", "The tag </think> ends it, as does `</think>`.", ""),
        ("hermes", "<think>Hm.</think>", "<think>An example.</think>", ""),
        ("harmony", "<|channel|>final<|message|>", "final", "<|return|>"),
        ("harmony", "<|channel|>final<|message|>", "<|message|>", "<|return|>"),
        ("harmony", "<|channel|>final<|message|>", "The token is <|message|>", "<|return|>"),
        ("kimi_k3", "", "response", "<|close|>response<|sep|>"),
    ],
)
def test_an_answer_that_only_resembles_markup_is_kept(name, lead, answer, end):
    reply = parse_any_split(name, lead + answer + end, Start.BEFORE)
    assert reply.content == answer
    assert not reply.mended


@pytest.mark.parametrize(
    ("text", "is_stray"),
    [("Hm.</think>Yes.", True), ("Hm.\n</think>\nYes.", True), ("Use </think> here.", False), ("`</think>`", False)],
)
def test_a_closer_that_nothing_opened_is_reported_unless_it_is_mentioned(text, is_stray):
    parser = Parser(syntax_of("hermes"), Start.BEFORE, None)
    events = [*parser.feed(text), *parser.finish(cut=False)]
    assert "".join(event.text for event in events) == text
    assert parser.has_stray_marker == is_stray


@pytest.mark.parametrize(
    ("written", "city"), [("QQOsloQ", "Oslo"), ("QOsloQQ", "Oslo"), ("QQ", ""), ("QQQ", ""), ("QQdays:QQ", None)]
)
def test_a_quote_token_may_be_doubled_at_one_end(written, city):
    text = "<|tool_call>call:get_weather{city:" + written.replace("Q", '<|"|>') + "}<tool_call|>"
    assert parse_any_split("gemma4", text).calls == ([] if city is None else [("get_weather", {"city": city})])
