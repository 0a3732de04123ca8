"""The fast path for a whole reply that is regular: it needs no mend and no recovery, and has no fault.

Its events go from `read_regular` straight to the encoder. A property test holds it equal to a ParsedBody.
"""

from typing import NamedTuple

from msgspec import Struct

from sidecar import jsonio
from sidecar.apis.base import Encoder
from sidecar.engines.errors import Refusal
from sidecar.exchange.reply import ClientReply
from sidecar.formats import Call, Content, Event, Reasoning, Start
from sidecar.formats.regular import read_regular
from sidecar.jsonio import Json
from sidecar.request import Reading
from sidecar.response.events import ChoiceEvent, Decoded, Delta, Finish, Update, Usage
from sidecar.response.outcomes import Fault
from sidecar.response.tally import Tally, Uncounted
from sidecar.response.transcript import Transcript

_STOPPED, _CALLED = Finish("stop"), Finish("tool_calls")


class Regular(NamedTuple):
    usage: Usage
    delta: Delta
    events: list[ChoiceEvent]


class _Generated(Struct):
    """Stands for a Choice in the Tally."""

    reading: Reading
    transcript: Transcript
    finish: Finish | None
    in_reasoning: bool = False
    was_abandoned: bool = False


class RegularBody(ClientReply):
    """It is complete when it is made, but for a count of its reasoning tokens."""

    def __init__(self, encoder: Encoder, reading: Reading, regular: Regular) -> None:
        super().__init__()
        usage, delta, events = regular
        self.stopped = True
        self._finish = _CALLED if isinstance(events[-1], Call) else _STOPPED
        self._encoder = encoder
        self._update = Update(0, [*events, self._finish], delta.envelope)
        self._usage: Json | None = None
        transcript = Transcript.of_whole(delta.reasoning + delta.content, events)
        self.tally = Tally([_Generated(reading, transcript, self._finish)])
        self.tally.report(usage.total)

    @property
    def faults(self) -> set[Fault]:
        return set()

    @property
    def delivered(self) -> bool:
        return False

    def uncounted(self) -> Uncounted | None:
        return next(iter(self.tally.uncounted()), None)

    def usage(self) -> Json | None:
        return self._usage or self.tally.usage()

    def finish_reason(self) -> str | None:
        return self._finish.reason

    def close(self) -> bytes:
        if None in self.tally.counted.values():
            self.notes.add("tokens_estimated")
        usage = self._usage = self.tally.usage() or {}
        self._encoder.encode(self._update)
        self._encoder.encode(Usage(usage, usage))
        return self._encoder.close()

    def feed(self, data: bytes) -> bytes:
        return b""

    def end(self) -> bytes:
        return b""

    def fail(self, refusal: Refusal) -> bytes:
        return b""

    def heartbeat(self) -> bytes:
        return b""


def as_regular(items: list[Decoded], reading: Reading) -> Regular | None:
    if len(items) != 2 or _needs_watching(reading):
        return None
    usage, delta = items
    if not (isinstance(usage, Usage) and isinstance(delta, Delta)) or delta.finish != _STOPPED or delta.call_pieces:
        return None
    start = Start.AFTER if delta.reasoning else reading.start
    parsed = read_regular(delta.content, reading.syntax, start, reading.tools, reading.first_index, mends=reading.mends)
    if parsed is None:
        return None
    events: list[ChoiceEvent] = [Reasoning(delta.reasoning)] if delta.reasoning else []
    for event in parsed:
        if not _is_sound(event, reading):
            return None
        if delta.reasoning and isinstance(event, Content):
            event = Content(event.text.lstrip("\r\n"))  # these only framed the closer, which the engine took out
        events.append(event)
    if reading.needs_call and not isinstance(events[-1], Call):
        return None
    return Regular(usage, delta, events)


def _needs_watching(reading: Reading) -> bool:
    has_stops = bool(reading.stops or reading.answer_stops or reading.drops_end_token)
    return has_stops or reading.call_array or reading.continues or reading.exact_answer or reading.incremental


def _is_sound(event: Event, reading: Reading) -> bool:
    """Markup that the engine's own parser has missed is a fault, though it is recovered."""
    if isinstance(event, Content):
        return not event.text.isspace()
    if not isinstance(event, Call):
        return not reading.engine_parses_reasoning
    if reading.engine_parses_calls or jsonio.object_in(event.arguments) is None:
        return False
    return reading.check_arguments is None or reading.check_arguments(event.name, event.arguments) is None
