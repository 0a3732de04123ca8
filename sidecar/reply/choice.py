"""One choice of one generation: what the engine sent for it in, events out. Streams and whole replies share it."""

import re

from sidecar.errors import CallTooLongError
from sidecar.formats import BadCall, Call, CallArguments, CallStart, Content, Event, Passer, Reasoning, Start
from sidecar.planner import ParseOptions
from sidecar.planner.chat.stops import call_closers
from sidecar.reply.engine_calls import EngineCalls, array_pieces
from sidecar.reply.events import CallPieces, ChoiceEvent, Delta, Finish, TextKind
from sidecar.reply.guarded_parser import GuardedParser
from sidecar.reply.outcomes import Fault
from sidecar.reply.runaways.repeats import RepeatedCalls
from sidecar.reply.runaways.silence import SilenceWatch
from sidecar.reply.stops import StopFinder, Surplus
from sidecar.reply.transcript import Transcript

ABORTS = ("abort", "server_interrupted")  # the second is SGLang 1.0.1's word for Kimi K3
_CUTS = ("length", *ABORTS)
_LONGEST_BLANK = 1024
_UNLIKE_PROSE = re.compile(r"[<\[].")  # some formats also mark with a bare bracket or a line break


class Choice:
    """What always holds:

    - No text is lost or repeated: it comes out as events, or is held until more text or the finish decides it.
    - `finish` is set once, by the call that releases everything held.
    - The parser is made with the first content, since only then is it known whether the engine split the reasoning off.
    - Whitespace before the answer is held in `_blank`, because a reply with calls has no use for it.
    """

    def __init__(
        self, parse_options: ParseOptions, max_held: int, *, passes_calls: bool, marks_bad_calls: bool = False
    ) -> None:
        """`passes_calls`: for a model with no call format, the engine's calls go on as they are."""
        self.parse_options = parse_options
        self.finish: Finish | None = None
        self.was_abandoned = False
        """The sidecar gave it its finish, while the engine was still generating."""
        self.has_calls = False
        self.has_content = False
        self.transcript = Transcript(max_held)
        self._max_held = max_held
        self._marks_bad_calls = marks_bad_calls
        self._passes_calls = passes_calls and parse_options.syntax.calls is None
        self._text: GuardedParser | None = None
        self._engine_calls: EngineCalls | None = None
        self._surplus: dict[TextKind, Surplus] = {}
        if parse_options.stops or parse_options.drops_end_token:
            self._surplus = {Reasoning: Surplus(parse_options), Content: Surplus(parse_options)}
        self._repeats = RepeatedCalls() if parse_options.ends_runaways and parse_options.tools else None
        self._silence = SilenceWatch(parse_options) if parse_options.ends_runaways else None
        self._ran_away_in_silence = False
        self._stop_finder: StopFinder | None = None
        if parse_options.answer_stops:
            self._stop_finder = StopFinder(parse_options.answer_stops, keeps_stop=parse_options.keeps_stop)
        self._length_before_calls: int | None = None
        self._passed_as: TextKind = Content
        self._array: list[str] = []
        self._array_size = 0
        self._blank = ""
        self._engine_found_reasoning = False
        self._parser_found_reasoning = False

    @property
    def parser_failed(self) -> bool:
        return self._text is not None and self._text.failed

    @property
    def in_reasoning(self) -> bool:
        if self.has_calls or self._engine_calls is not None:
            return False
        if self._text is None:
            return self._engine_found_reasoning
        return self._text.parser.in_reasoning and not self._text.failed

    @property
    def calls(self) -> int:
        """How many have been given an id."""
        parsed = self._text.parser.calls if self._text else 0
        return parsed + (self._engine_calls.count if self._engine_calls else 0)

    @property
    def stop_characters(self) -> frozenset[str]:
        """Those that can begin a stop string in the answer."""
        return self._stop_finder.first_characters if self._stop_finder else frozenset()

    @property
    def holds_loop(self) -> bool:
        """Whether reasoning loops that the parser holds back, and that the transcript therefore lacks."""
        return self._silence is not None and self._silence.holds_loop

    @property
    def _repeated_calls(self) -> bool:
        return self._repeats is not None and self._repeats.ran_away

    @property
    def _must_see_all(self) -> bool:
        holds_repeats = self._repeats is not None and self._repeats.is_holding
        return bool(self.finish or self._surplus or self.parse_options.call_array or holds_repeats)

    @property
    def text_before_calls(self) -> str:
        return self.transcript.answer.text()[: self._length_before_calls]

    @property
    def stopped_outside_answer(self) -> bool:
        """Whether one of the request's stop strings ended it before its answer."""
        if self.finish is None or self.finish.stop_string not in self.parse_options.requested_stops:
            return False
        return not self.has_content and (self.transcript.reasoning.length > 0 or self._was_to_reason)

    @property
    def _was_to_reason(self) -> bool:
        """A stop string such as a line break can match before the first word of the reasoning."""
        return self.parse_options.start is not Start.AFTER or self.parse_options.engine_parses_reasoning

    def notes(self) -> set[str]:
        notes = set()
        for reader in (self._text and self._text.parser, self._engine_calls):
            if reader and reader.mended:
                notes |= {f"mended_{kind}" for kind in reader.mended}
        if self.parser_failed:
            notes.add("parser_fault")
        if self._repeated_calls:
            notes.add("calls_repeated")
        if self._silence and self._silence.answer_idles:
            notes.add("blank_answer_ended")
        return notes

    def plain_text_kind(self, sent_as: TextKind) -> TextKind | None:
        """What plain text would now come out as, with no other effect; None if the choice has to see it.

        Plain text has nothing that could begin a marker or one of `answer_stops`, and does not end in whitespace.
        """
        kind: TextKind | None = None
        if sent_as is Reasoning and self._engine_found_reasoning:
            kind = Reasoning
        elif sent_as is Content and self._text and not self._text.failed:
            kind = self._text.parser.plain_text_kind
        if kind is Content and (not self.has_content or (self._stop_finder and self._stop_finder.is_holding)):
            return None
        return None if kind is None or self._must_see_all else kind

    def pass_text(self, text: str) -> tuple[str, bool] | None:
        """For a content in the middle of a text: what goes out now, and whether any is held. None at any markup."""
        assert self._text is not None
        if self.parse_options.json_answer and text.isspace():
            return None  # it has to be counted
        parser = self._text.parser
        ready = parser.pass_text(text)
        if ready is None:
            return None
        self.transcript.bytes_received += len(text.encode("utf-8", "replace")) - len(ready.encode("utf-8", "replace"))
        return ready, parser.plain_text_kind is None

    def arguments_passer(self, sent_as: TextKind, *, may_emit: bool) -> Passer | None:
        """None unless the text that comes next belongs to a string in a call."""
        if self._must_see_all or self.parse_options.json_answer:  # whose whitespace has to be counted
            return None
        self._passed_as = sent_as
        if sent_as is CallArguments and self._engine_calls and may_emit:
            return self._engine_calls.arguments_passer(self._max_held)
        if sent_as is Content and self._text and not self._text.failed:
            return self._text.parser.arguments_passer(may_emit=may_emit)
        return None

    def take_passed_arguments(self) -> list[ChoiceEvent]:
        """Read in one step what a passer has let through. The client has had these events."""
        if not self.transcript.plain or self.transcript.plain_kind is not CallArguments:
            return []
        text = self.transcript.take_plain()
        if self._passed_as is Content:
            return self._given_out(self._take_content(text))
        return self._given_out(self._calls_from_engine().go_on(text))

    def take(self, delta: Delta) -> list[ChoiceEvent]:
        """The events of one delta, without the Finish, which is left in `finish`."""
        reasoning, content, finish = delta.reasoning, delta.content, delta.finish
        if self.transcript.plain:
            self.transcript.catch_up()
            if self._silence:
                self._silence.reset()
        if reasoning or content or delta.call_pieces:
            self.transcript.add_chunk(delta.text, in_reasoning=self.in_reasoning)
        events: list[ChoiceEvent] = []
        if reasoning:
            events += self._take_reasoning(self._trimmed(Reasoning, reasoning))
        if content:
            events += self._take_content(self._trimmed(Content, content))
        if delta.call_pieces:
            events += self._take_calls(delta)
        if finish:
            events += self._release(finish, cut=finish.reason in _CUTS or finish.stop_string is not None)
        elif self._ran_away_in_silence:
            self.was_abandoned = True
            events += self._release(Finish("length"), cut=True)  # as it would have ended, left to itself
        return self._given_out(events)

    def end(self, finish: Finish, *, cut: bool) -> list[ChoiceEvent]:
        """Release whatever is held. `cut`: the text may have been stopped inside a call."""
        self.transcript.catch_up()
        return self._given_out(self._release(finish, cut=cut))

    def abandon(self, finish: Finish) -> list[ChoiceEvent]:
        self.was_abandoned = True
        return self.end(finish, cut=True)

    def _given_out(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        if self._stop_finder:
            events = self._up_to_stop(self._stop_finder, events)
        if self._repeats and self.has_calls:
            events = self._without_runaway(self._repeats, events)
        for event in events:
            if self._length_before_calls is None and not isinstance(event, (Reasoning, Content)):
                self._length_before_calls = self.transcript.answer.length
            self.transcript.add_event(event)
        return events

    def _without_runaway(self, repeats: RepeatedCalls, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        """Calls that are written over and over end the choice, after their first round."""
        if self.finish and not repeats.could_run_away(events):
            return events
        events = repeats.feed(events)
        if self.finish and not repeats.ran_away:
            events += repeats.finish(out_of_tokens=self.finish.reason == "length")
        if repeats.ran_away:
            self.was_abandoned = self.was_abandoned or self.finish is None
            self.finish = Finish("tool_calls")
        return events

    def _up_to_stop(self, finder: StopFinder, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        """A stop string in the answer ends the choice there."""
        kept: list[ChoiceEvent] = []
        for event in events:
            text = finder.feed(event.text) if isinstance(event, Content) else finder.rest()
            if text:
                kept.append(Content(text))
            if not isinstance(event, Content):
                kept.append(event)
            if finder.found is not None:
                self._finish_at_stop(finder.found, kept)
                return kept
        if self.finish and (text := finder.rest()):
            kept.append(Content(text))
        return kept

    def _finish_at_stop(self, stop: str, kept: list[ChoiceEvent]) -> None:
        sent_calls = self._length_before_calls is not None and self.has_calls
        self.has_calls = sent_calls or any(isinstance(event, Call | CallStart | CallPieces) for event in kept)
        self.was_abandoned = self.finish is None
        self.finish = Finish(self._true_reason("stop"), stop)

    def _release(self, finish: Finish, *, cut: bool) -> list[ChoiceEvent]:
        events: list[ChoiceEvent] = []
        if self._surplus:
            events += self._take_reasoning(self._surplus[Reasoning].rest(cut=cut))
            events += self._take_content(self._surplus[Content].rest(cut=cut))
        if self._text and (last_events := self._text.finish(cut)):
            events += self._sifted(last_events)
        if self._array:
            events += self._release_array()
        if self._engine_calls:
            may_be_cut = cut and not self.parse_options.call_array and not self._is_engines_own_stop(finish)
            events += self._noting_calls(self._engine_calls.finish(may_be_cut))
        blank_is_the_answer = not (self.has_calls or self._engine_found_reasoning or self._engine_calls)
        if self._blank and blank_is_the_answer:
            events.append(Content(self._blank))
        self.finish = Finish(self._true_reason(finish.reason), finish.stop_string)
        return events

    def faults(self, tokens_after_reasoning: int = 0) -> set[Fault]:
        """Of a finished choice. `tokens_after_reasoning` is the engine's own count, where it gives one."""
        parse_options = self.parse_options
        reason = self.finish.reason if self.finish else None
        parser = self._text.parser if self._text and not self._text.failed else None
        calls = self._engine_calls
        faults = set()
        if reason in ABORTS:
            faults.add(Fault.ENGINE_ERROR)
        if ((parser and parser.cut_off) or (calls and calls.cut_off)) and not self._repeated_calls:
            faults.add(Fault.CALL_CUT_OFF)
        elif reason == "length" and not self.has_content and not self.has_calls:
            faults |= self._why_no_answer(tokens_after_reasoning)
        if (parser and parser.malformed) or (calls and calls.malformed):
            faults.add(Fault.CALL_MALFORMED)
        if parser and not parser.malformed and (parser.has_stray_marker or self._has_unmended_marker):
            faults.add(Fault.MARKUP_IN_ANSWER)
        if parse_options.needs_call and not self.has_calls:
            faults.add(Fault.REQUIRED_CALL_MISSING)
        engine_missed_reasoning = parse_options.engine_parses_reasoning and self._parser_found_reasoning
        engine_missed_calls = parse_options.engine_parses_calls and parser is not None and parser.calls > 0
        if engine_missed_reasoning or engine_missed_calls:
            faults.add(Fault.MARKUP_RECOVERED)
        return faults

    @property
    def _has_unmended_marker(self) -> bool:
        """With mends off, the parser does not look for stray markers."""
        if self.parse_options.mends:
            return False
        answer, syntax = self.transcript.answer.text(), self.parse_options.syntax
        markers = (*syntax.markers, *call_closers(syntax))
        return any(marker in answer for marker in markers if _UNLIKE_PROSE.match(marker))

    def _why_no_answer(self, tokens_after_reasoning: int) -> set[Fault]:
        # Unstreamed, SGLang 1.0.1's tool parser drops a cut call and leaves no trace of it but the token count.
        if tokens_after_reasoning > 0 and self.parse_options.engine_parses_calls and self.parse_options.tools:
            return {Fault.CALL_CUT_OFF}
        if self._engine_found_reasoning or self._parser_found_reasoning:
            return {Fault.LENGTH_IN_REASONING}
        return set()

    def _is_engines_own_stop(self, finish: Finish) -> bool:
        """SGLang 1.0.1 adds a stop string of its own for Kimi K3, which comes after the last call."""
        return finish.stop_string is not None and finish.stop_string not in self.parse_options.requested_stops

    def _true_reason(self, reason: str | None) -> str | None:
        """vLLM ends a named call with `stop`, and both engines report `tool_calls` for one that was cut."""
        if reason not in ("stop", "tool_calls", None):
            return reason
        if self.has_calls:
            return "tool_calls"
        return None if reason is None else "stop"

    def _trimmed(self, kind: TextKind, text: str) -> str:
        return self._surplus[kind].feed(text) if self._surplus else text

    def _take_reasoning(self, text: str) -> list[ChoiceEvent]:
        """Text that the engine's own parser found to be reasoning."""
        if not text:
            return []
        self._engine_found_reasoning = True
        return [Reasoning(text)]

    def _take_content(self, text: str) -> list[ChoiceEvent]:
        if not text:
            return []
        if self._text is None:
            start = Start.AFTER if self._engine_found_reasoning else self.parse_options.start
            self._text = GuardedParser(self.parse_options, start, self._max_held, marks_bad_calls=self._marks_bad_calls)
        events = self._text.feed(text)
        if self._text.parser.overflowed:
            raise CallTooLongError
        if self._silence and not self._text.failed:
            self._ran_away_in_silence = self._silence.runs_away(text, self._text.parser, gave_events=bool(events))
        return self._sifted(events) if events else []

    def _sifted(self, events: list[Event]) -> list[ChoiceEvent]:
        """The parser's events, less a call array and whitespace that may be all that the answer has."""
        sifted: list[ChoiceEvent] = []
        for event in events:
            if isinstance(event, Content):
                if self.parse_options.call_array:
                    self._hold_in_array(event.text)
                else:
                    sifted += self._answer(event)
                continue
            if isinstance(event, Reasoning):
                self._parser_found_reasoning = True
            elif not isinstance(event, BadCall):
                self.has_calls = True
            sifted.append(event)
        return sifted

    def _answer(self, content: Content) -> list[ChoiceEvent]:
        if self.has_content or self.parse_options.exact_answer or self.parse_options.continues:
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

    def _release_array(self) -> list[ChoiceEvent]:
        text, self._array = "".join(self._array), []
        if pieces := array_pieces(text):
            return self._noting_calls(self._calls_from_engine().feed(pieces))
        return self._answer(Content(text))

    def _take_calls(self, delta: Delta) -> list[ChoiceEvent]:
        if self._passes_calls:
            self.has_calls = True
            return [CallPieces(delta.call_pieces)]
        calls = self._calls_from_engine()
        events = calls.feed(delta.call_pieces)
        if calls.held_size > self._max_held:
            raise CallTooLongError
        return self._noting_calls(events)

    def _noting_calls(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        if any(isinstance(event, Call | CallStart) for event in events):
            self.has_calls = True
        return events

    def _calls_from_engine(self) -> EngineCalls:
        if self._engine_calls is None:
            self._engine_calls = EngineCalls(self.parse_options, marks_bad_calls=self._marks_bad_calls)
        return self._engine_calls
