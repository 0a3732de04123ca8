"""One choice of one generation: what the engine sent for it in, events out. Streams and whole replies share it."""

from sidecar.errors import CallTooLongError
from sidecar.formats import Call, CallStart, Content, Event, Reasoning, Start
from sidecar.request import Reading
from sidecar.response.call_array import array_pieces
from sidecar.response.engine_calls import EngineCalls
from sidecar.response.events import CallPieces, ChoiceEvent, Delta, Finish
from sidecar.response.guarded_parser import GuardedParser
from sidecar.response.outcomes import Fault
from sidecar.response.stops import StopTrimmer, without_end_token
from sidecar.response.transcript import Transcript

TextKind = type[Reasoning] | type[Content]

ABORTS = ("abort", "server_interrupted")  # the second is SGLang 1.0.1's word for Kimi K3
_CUTS = ("length", *ABORTS)
_LONGEST_BLANK = 1024


class Choice:
    """What always holds:

    - No text is lost or repeated: it comes out as events, or is held until more text or the finish decides it.
    - `finish` is set once, by the call that releases everything held.
    - The parser is made with the first content, since only then is it known whether the engine split the reasoning off.
    - Whitespace before the answer is held in `_blank`, because a reply with calls has no use for it.
    """

    def __init__(self, reading: Reading, max_held: int, transcript: Transcript | None, *, passes_calls: bool) -> None:
        """`passes_calls`: for a model with no call format, the engine's calls go on as they are."""
        self.finish: Finish | None = None
        self.has_calls = False
        self.has_content = False
        self.transcript = transcript
        self._reading = reading
        self._max_held = max_held
        self._passes_calls = passes_calls and reading.syntax.calls is None
        self._text: GuardedParser | None = None
        self._engine_calls: EngineCalls | None = None
        self._trimmers: dict[TextKind, StopTrimmer] = {}
        if reading.stops:
            self._trimmers = {Reasoning: StopTrimmer(reading.stops), Content: StopTrimmer(reading.stops)}
        self._array: list[str] = []
        self._array_size = 0
        self._blank = ""
        self._engine_found_reasoning = False
        self._parser_found_reasoning = False

    @property
    def parser_failed(self) -> bool:
        return self._text is not None and self._text.failed

    def plain_text_kind(self, sent_as: TextKind) -> TextKind | None:
        """What plain text would now come out as, with no other effect; None if the choice has to see it.

        Plain text has nothing that could begin a marker, and does not end in whitespace.
        """
        if self._trimmers or self._reading.call_array:
            return None
        if sent_as is Reasoning:
            return Reasoning if self._engine_found_reasoning else None
        if self._text is None or self._text.failed:
            return None
        kind = self._text.parser.plain_text_kind
        if kind is Content and not self.has_content:
            return None
        return kind

    def take(self, delta: Delta) -> list[ChoiceEvent]:
        """The events of one delta, without the Finish, which is left in `finish`."""
        reasoning, content, finish = delta.reasoning, delta.content, delta.finish
        cut = finish is not None and (finish.reason in _CUTS or finish.stop_string is not None)
        if finish and self._trimmers and not cut:
            reasoning, content = without_end_token(reasoning), without_end_token(content)
        events: list[ChoiceEvent] = []
        if reasoning:
            events += self._take_reasoning(self._trimmed(Reasoning, reasoning))
        if content:
            events += self._take_content(self._trimmed(Content, content))
        if delta.call_pieces:
            events += self._take_calls(delta)
        if finish:
            events += self.end(finish, cut=cut)
        return events

    def end(self, finish: Finish, *, cut: bool) -> list[ChoiceEvent]:
        """Release whatever is held. `cut`: the text may have been stopped inside a call."""
        events: list[ChoiceEvent] = []
        if self._trimmers:
            events += self._take_reasoning(self._trimmers[Reasoning].rest())
            events += self._take_content(self._trimmers[Content].rest())
        if self._text:
            events += self._sifted(self._text.finish(cut))
        if self._array:
            events += self._release_array()
        if self._engine_calls:
            may_be_cut = cut and not self._reading.call_array and not self._is_engines_own_stop(finish)
            events += self._noting_calls(self._engine_calls.finish(may_be_cut))
        blank_is_the_answer = not (self.has_calls or self._engine_found_reasoning or self._engine_calls)
        if self._blank and blank_is_the_answer:
            events.append(Content(self._blank))
        self.finish = Finish(self._true_reason(finish.reason), finish.stop_string)
        return events

    def faults(self, tokens_after_reasoning: int = 0) -> set[Fault]:
        """Of a finished choice. `tokens_after_reasoning` is the engine's own count, where it gives one."""
        reading = self._reading
        reason = self.finish.reason if self.finish else None
        parser = self._text.parser if self._text and not self._text.failed else None
        call_readers = [reader for reader in (parser, self._engine_calls) if reader]
        faults = set()
        if reason in ABORTS:
            faults.add(Fault.ENGINE_ERROR)
        if any(reader.cut_off for reader in call_readers):
            faults.add(Fault.CALL_CUT_OFF)
        elif reason == "length" and not self.has_content and not self.has_calls:
            faults |= self._why_no_answer(tokens_after_reasoning)
        if any(reader.malformed for reader in call_readers):
            faults.add(Fault.CALL_MALFORMED)
        if reading.needs_call and not self.has_calls:
            faults.add(Fault.REQUIRED_CALL_MISSING)
        engine_missed_reasoning = reading.engine_parses_reasoning and self._parser_found_reasoning
        engine_missed_calls = reading.engine_parses_calls and parser is not None and parser.calls > 0
        if engine_missed_reasoning or engine_missed_calls:
            faults.add(Fault.MARKUP_RECOVERED)
        return faults

    def _why_no_answer(self, tokens_after_reasoning: int) -> set[Fault]:
        # Unstreamed, SGLang 1.0.1's tool parser drops a cut call and leaves no trace of it but the token count.
        if tokens_after_reasoning > 0 and self._reading.engine_parses_calls and self._reading.tools:
            return {Fault.CALL_CUT_OFF}
        if self._engine_found_reasoning or self._parser_found_reasoning:
            return {Fault.LENGTH_IN_REASONING}
        return set()

    def _is_engines_own_stop(self, finish: Finish) -> bool:
        """SGLang 1.0.1 adds a stop string of its own for Kimi K3, which comes after the last call."""
        return finish.stop_string is not None and finish.stop_string not in self._reading.requested_stops

    def _true_reason(self, reason: str | None) -> str | None:
        """vLLM ends a named call with `stop`, and both engines report `tool_calls` for one that was cut."""
        if reason not in ("stop", "tool_calls", None):
            return reason
        if self.has_calls:
            return "tool_calls"
        return None if reason is None else "stop"

    def _trimmed(self, kind: TextKind, text: str) -> str:
        if self.transcript:
            self.transcript.count(text)
        return self._trimmers[kind].feed(text) if self._trimmers else text

    def _take_reasoning(self, text: str) -> list[Event]:
        """Text that the engine's own parser found to be reasoning."""
        if not text:
            return []
        self._engine_found_reasoning = True
        if self.transcript:
            self.transcript.add_reasoning(text)
        return [Reasoning(text)]

    def _take_content(self, text: str) -> list[Event]:
        if not text:
            return []
        if self._text is None:
            start = Start.AFTER if self._engine_found_reasoning else self._reading.start
            self._text = GuardedParser(self._reading, start, self._max_held)
        events = self._text.feed(text)
        if self._text.parser.overflowed:
            raise CallTooLongError
        return self._sifted(events) if events else events

    def _sifted(self, events: list[Event]) -> list[Event]:
        """The parser's events, less a call array and whitespace that may be all that the answer has."""
        sifted: list[Event] = []
        for event in events:
            if isinstance(event, Content):
                if self._reading.call_array:
                    self._hold_in_array(event.text)
                else:
                    sifted += self._answer(event)
                continue
            if isinstance(event, Reasoning):
                self._parser_found_reasoning = True
                if self.transcript:
                    self.transcript.add_reasoning(event.text)
            else:
                self.has_calls = True
            sifted.append(event)
        return sifted

    def _answer(self, content: Content) -> list[Event]:
        if self.has_content or self._reading.exact_answer or self._reading.continues:
            self.has_content = True
            return [content]
        text = self._blank + content.text
        if text.isspace() and len(text) < _LONGEST_BLANK:
            self._blank = text
            return []
        self._blank, self.has_content = "", True
        if self._engine_found_reasoning:
            text = text.lstrip("\r\n")  # these only framed the closer, which the engine took out
        return [Content(text)]

    def _hold_in_array(self, text: str) -> None:
        self._array.append(text)
        self._array_size += len(text)
        if self._array_size > self._max_held:
            raise CallTooLongError

    def _release_array(self) -> list[Event]:
        text, self._array = "".join(self._array), []
        if pieces := array_pieces(text):
            return self._noting_calls(self._calls_from_engine().feed(pieces))
        return self._answer(Content(text))

    def _take_calls(self, delta: Delta) -> list[Event] | list[CallPieces]:
        if self._passes_calls:
            self.has_calls = True
            return [CallPieces(delta.call_pieces)]
        calls = self._calls_from_engine()
        events = calls.feed(delta.call_pieces)
        if calls.held_size > self._max_held:
            raise CallTooLongError
        return self._noting_calls(events)

    def _noting_calls(self, events: list[Event]) -> list[Event]:
        if any(isinstance(event, Call | CallStart) for event in events):
            self.has_calls = True
        return events

    def _calls_from_engine(self) -> EngineCalls:
        reading = self._reading
        if self._engine_calls is None:
            self._engine_calls = EngineCalls(reading.syntax.calls, reading.first_index, reading.incremental)
        return self._engine_calls
