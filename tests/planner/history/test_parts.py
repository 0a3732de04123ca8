"""A part that the model cannot take never ends a run, unless the question of this turn holds it."""

import json

import pytest

from sidecar.engines import Histories
from tests.planner.history.test_fitting import history
from tests.planner.planning import QWEN, engine, plan, sent

KNOWN = frozenset({"text", "image_url", "input_audio"})
TEXT_ONLY = engine(histories=Histories(refused_parts=KNOWN - {"text"}, known_parts=KNOWN))
SEEING = engine(histories=Histories(refused_parts=frozenset({"input_audio"}), known_parts=KNOWN))
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SOUND = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}


def text(words):
    return {"type": "text", "text": words}


def left_out(noun):
    return text(f"[{noun} was left out here, because this model cannot take it.]")


def holding(letters, place, *parts):
    messages = history(letters)
    messages[place]["content"] = list(parts)
    return messages


@pytest.mark.parametrize("model", [QWEN, "unknown"])
@pytest.mark.parametrize(
    ("letters", "place"), [("UAU", 0), ("UU", 0), ("UCR", 2), ("UCRU", 3), ("UCRUS", 3), ("SU", 0)]
)
def test_a_picture_becomes_a_line_and_the_text_beside_it_stays(letters, place, model):
    planned = plan(on=TEXT_ONLY, model=model, messages=holding(letters, place, text("Sunny"), PICTURE))
    assert json.loads(planned.body)["messages"][place]["content"] == [text("Sunny"), left_out("A picture")]
    assert planned.notes == ("parts_fitted",)


@pytest.mark.parametrize(("letters", "place"), [("U", 0), ("UAUS", 2), ("UA", 0), ("UCRUU", 4)])
def test_a_picture_in_this_turns_question_is_left_for_the_engine_to_refuse(letters, place):
    messages = holding(letters, place, PICTURE)
    assert sent(on=TEXT_ONLY, model=QWEN, messages=messages)["messages"] == messages


@pytest.mark.parametrize(
    ("part", "wanted"),
    [
        (PICTURE, PICTURE),
        ({"image_url": "data:,"}, {"image_url": "data:,"}),
        (SOUND, left_out("A sound recording")),
        ({"type": "file", "file": {"file_id": "f"}}, left_out("A file")),
        ({"type": "hologram"}, left_out("An attachment")),
        ({"type": ["odd"]}, left_out("An attachment")),
        ({"type": "output_text", "text": "Hi"}, text("Hi")),
        ({"type": "refusal", "refusal": "No"}, text("No")),
    ],
)
def test_a_model_that_sees_gets_its_pictures_and_text_for_the_rest(part, wanted):
    assert sent(on=SEEING, model=QWEN, messages=holding("UAU", 0, part))["messages"][0]["content"] == [wanted]


@pytest.mark.parametrize(("rules", "on"), [("", engine()), ("fit_history off", TEXT_ONLY)])
def test_parts_stay_where_nothing_is_known_or_fitting_is_off(rules, on):
    messages = holding("UAU", 0, PICTURE, {"type": "hologram"})
    assert sent(rules, on, model=QWEN, messages=messages)["messages"] == messages
