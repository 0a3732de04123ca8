"""What the model would have written for each turn, and what a reader of that has to find."""

from collections.abc import Mapping
from dataclasses import dataclass

from sidecar.learn import markup
from sidecar.learn.frame import Frame
from sidecar.learn.renderings import Renderings
from sidecar.learn.turns import CALL, LINE, LINE_KEY, TEXT, THOUGHT, TWO_CALLS, ZIP, SampleTurn, TurnCall


@dataclass(frozen=True)
class RenderedOutput:
    """Templates leave parts of a turn out, so only what the text holds is expected back."""

    turn: SampleTurn
    text: str

    @property
    def thought(self) -> str:
        return THOUGHT if THOUGHT in self.text else ""

    @property
    def answer(self) -> str:
        return TEXT if TEXT in self.text else ""

    @property
    def calls(self) -> list[TurnCall]:
        return [self._as_rendered(call) for call in self.turn.calls if call.name in self.text]

    def _as_rendered(self, call: TurnCall) -> TurnCall:
        """A template that trims its values writes the line just as it writes a plain word."""
        if LINE_KEY not in call.arguments or self._lead_of(LINE) != self._lead_of(ZIP):
            return call
        return TurnCall(call.name, call.arguments | {LINE_KEY: LINE})

    def _lead_of(self, value: str) -> str:
        """The whitespace before a value, and the sign before that."""
        before = self.text.partition(value)[0]
        return before[len(before.rstrip()) - 1 :]


def call_ending(renderings: Renderings, added: Mapping[SampleTurn, str], frame: Frame) -> str:
    """What ends a turn of calls and is not written out. No route names the stop tokens, and a call may have its own."""
    call = added.get(CALL, "").rstrip()
    if frame.ending and "".join(call.split()).endswith("".join(frame.ending.split())):
        return frame.ending
    last = markup.last_marker(call)
    if not frame.ending:  # some templates end an answer only once another turn follows it
        return last if renderings.between_turns.lstrip().startswith(last) else ""
    ends_each_call = added.get(TWO_CALLS, "").count(last) > 1
    closes_an_opener = any(last in markup.closers_like(piece) for piece in markup.visible(call))
    if ends_each_call or closes_an_opener:
        return ""
    return last


def outputs_of(added: Mapping[SampleTurn, str], frame: Frame, ending_of_calls: str) -> dict[SampleTurn, RenderedOutput]:
    outputs = {}
    for turn, text in added.items():
        if frame.answer_openers:  # the stop token may also close a block in the middle
            text = text.rstrip().removesuffix(ending_of_calls if turn.calls else frame.ending)
        else:
            for ending in filter(None, (frame.ending, ending_of_calls)):
                text = text.partition(ending.split()[0])[0]
        outputs[turn] = RenderedOutput(turn, text.rstrip())
    return outputs
