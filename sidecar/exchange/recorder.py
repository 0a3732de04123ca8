"""Notes what the client is given of each choice, so that the turn is known again when the client sends it back."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sidecar.apis.base import Encoder, TextWriter
from sidecar.formats import Call, CallArguments, CallStart, Content, Reasoning
from sidecar.jsonio import as_object, as_objects, as_text
from sidecar.planner.history.lineage import Turn
from sidecar.reply.events import CallPieces, ChoiceEvent, Envelope, Finish, Item, TextKind, Update
from sidecar.reply.runaways.loops import without_loop
from sidecar.reply.transcript import TextLog

TurnHook = Callable[[Turn, str], None]
"""Is given a turn and its reasoning, before the client is told that the turn has ended."""

_LONGEST = 2**20  # characters. A turn with a longer text is not known again.
_ENDED_WELL = ("stop", "tool_calls", "length")


def _new_log() -> TextLog:
    return TextLog(_LONGEST)


@dataclass(slots=True)
class _Draft:
    reasoning: TextLog = field(default_factory=_new_log)
    text: TextLog = field(default_factory=_new_log)
    calls: list[tuple[str, TextLog]] = field(default_factory=list)

    def add(self, event: ChoiceEvent) -> None:
        match event:
            case Reasoning():
                self.reasoning.add(event.text)
            case Content():
                self.text.add(event.text)
            case Call():
                self._add_to_calls(event.name, event.arguments)
            case CallStart():
                self._add_to_calls(event.name, "")
            case CallArguments():
                self._add_to_calls("", event.text)
            case CallPieces():
                for function in (as_object(piece.get("function")) for piece in as_objects(event.pieces)):
                    self._add_to_calls(as_text(function.get("name")), as_text(function.get("arguments")))

    def adder(self, kind: TextKind) -> Callable[[str], None]:
        """What `add` does with a text of this kind."""
        if kind is CallArguments:
            return partial(self._add_to_calls, "")
        return self.reasoning.add if kind is Reasoning else self.text.add

    def _add_to_calls(self, name: str, arguments: str) -> None:
        """A name begins a call."""
        if name:
            self.calls.append((name, _new_log()))
        if self.calls:
            self.calls[-1][1].add(arguments)


class TurnRecorder(Encoder):
    """Stands before an encoder, and changes nothing that it writes."""

    def __init__(self, encoder: Encoder, on_turn: TurnHook) -> None:
        self._encoder = encoder
        self._on_turn = on_turn
        self._drafts: defaultdict[int, _Draft] = defaultdict(_Draft)
        self.beats_when_idle = encoder.beats_when_idle  # type: ignore[misc]

    def encode(self, item: Item) -> bytes:
        if isinstance(item, Update):
            for event in item.events:
                if isinstance(event, Finish):
                    self._end(self._drafts.pop(item.index, _Draft()), event)
                else:
                    self._drafts[item.index].add(event)
        written = self._encoder.encode(item)
        self.delivered = self._encoder.delivered
        return written

    def close(self) -> bytes:
        written = self._encoder.close()
        self.delivered = self._encoder.delivered
        return written

    def heartbeat(self) -> bytes:
        return self._encoder.heartbeat()

    def text_writer(self, index: int, kind: TextKind, envelope: Envelope) -> TextWriter | None:
        write = self._encoder.text_writer(index, kind, envelope)
        if write is None:
            return None
        draft = self._drafts[index]
        note = draft.adder(kind)

        def note_and_write(text: str) -> bytes:
            note(text)
            return write(text)

        return note_and_write

    def _end(self, draft: _Draft, finish: Finish) -> None:
        """A loop is cut as it was for the second generation, since a model that is shown one tends to go on with it."""
        if finish.reason not in _ENDED_WELL or not 0 < draft.reasoning.length < _LONGEST:
            return
        turn = Turn(draft.text.text(), [(name, arguments.text()) for name, arguments in draft.calls])
        if turn.calls or turn.text.strip():
            self._on_turn(turn, without_loop(draft.reasoning.text()))
