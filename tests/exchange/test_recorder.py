"""Which turns are worth remembering, and that a call is the same in whichever events it came."""

import pytest

from sidecar.apis.base import Encoder
from sidecar.exchange.recorder import TurnRecorder
from sidecar.formats import Call, CallArguments, CallStart, Content, Reasoning
from sidecar.planner.history.lineage import Turn
from sidecar.reply.events import CallPieces, Finish, Update


class Silent(Encoder):
    def encode(self, item):
        return b""

    def close(self):
        return b""


def recorded(*events):
    turns = []
    TurnRecorder(Silent(), lambda *turn: turns.append(turn)).encode(Update(0, list(events)))
    return turns


@pytest.mark.parametrize(
    "call",
    [
        [Call("a", "f", '{"x": 1}')],
        [CallStart("a", "f"), CallArguments('{"x"'), CallArguments(": 1}")],
        [
            CallPieces([{"function": {"name": "f"}}]),
            CallPieces([{"function": {"name": None, "arguments": '{"x": 1}'}}]),
        ],
    ],
)
def test_a_call_is_recorded_whole(call):
    assert recorded(Reasoning("Hm."), *call, Finish("tool_calls")) == [(Turn("", [("f", '{"x": 1}')]), "Hm.")]


@pytest.mark.parametrize(
    "events",
    [
        [Reasoning("Hm."), Content("Hi")],
        [Reasoning("Hm."), Content("Hi"), Finish("error")],
        [Reasoning("Hm."), Content("\n"), Finish("length")],
        [Content("Hi"), Finish("stop")],
    ],
)
def test_a_turn_that_is_unfinished_failed_empty_or_without_reasoning_is_not(events):
    assert recorded(*events) == []


def test_a_loop_is_not_shown_to_the_model_again():
    sentence = "Wait, let me check that once more. "
    [(_, reasoning)] = recorded(Reasoning(sentence * 500), Content("Hi"), Finish("stop"))
    assert reasoning == sentence
