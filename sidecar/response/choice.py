"""One choice of a chat reply: what the engine sent for it in, deltas out. Streams and whole replies share it."""

import logging
import traceback
from typing import Any

from sidecar.errors import CallTooLongError
from sidecar.formats import Content, Event, Parser, Reasoning, Start
from sidecar.jsonio import Json, as_text
from sidecar.request import Reading
from sidecar.response.deltas import DeltaWriter
from sidecar.response.engine_calls import EngineCalls, array_pieces
from sidecar.response.stops import StopTrimmer, without_end_token

log = logging.getLogger("sidecar.response")

_CUTS = ("length", "abort")
_LONGEST_BLANK = 1024


class Choice:
    def __init__(self, reading: Reading, max_held: int, *, keeps_reasoning: bool = False, mute: bool = False) -> None:
        """`mute`: drop its content, because a first try has already given the client some."""
        self.finished = False
        self.finish_reason: str | None = None
        self.parser_failed = False
        self.size = 0
        """Characters received. It is complete only where it is needed: with `keeps_reasoning`, or a call array."""
        self.reasoning: list[str] | None = [] if keeps_reasoning else None
        self.wakes = reading.syntax.wakes
        """Finds a character that could begin a marker."""
        self._reading = reading
        self._max_held = max_held
        self._mute = mute
        self._writer = DeltaWriter(reading)
        self._parser: Parser | None = None
        self._engine_calls: EngineCalls | None = None
        self._trimmers = (StopTrimmer(reading.stops), StopTrimmer(reading.stops)) if reading.stops else None
        self._array: list[str] | None = [] if reading.call_array else None
        self._blank: str | None = ""  # the whitespace before the answer; None once the answer has begun
        self._engine_reasoned = self._found_reasoning = self._passed_calls = False

    @property
    def has_calls(self) -> bool:
        return self._writer.calls > 0 or self._passed_calls

    def fields_for_plain_text(self, parsed: bool) -> tuple[str, ...]:
        """The fields of a delta that plain text would now be copied to, with no other effect; else none.

        Plain text has nothing that `wakes` finds, and does not end in whitespace. `parsed`: it comes in `content`.
        """
        if self._trimmers or self._array is not None or self.reasoning is not None:
            return ()
        lane = (self._parser.lane if self._parser else None) if parsed else Reasoning
        if lane is Reasoning:
            return self._writer.reasoning_fields
        return ("content",) if lane is Content and self._blank is None and not self._writer.inside else ()

    @property
    def has_content(self) -> bool:
        return self._blank is None

    def take_reasoning(self, text: str) -> list[Json]:
        """Text that the engine's own parser found to be reasoning."""
        self._engine_reasoned = True
        return self._reasoning(self._trimmers[0].feed(text) if self._trimmers else text)

    def take_content(self, text: str) -> list[Json]:
        return self._content(self._trimmers[1].feed(text) if self._trimmers else text)

    def take(self, fields: Json, finish: Json | None = None) -> list[Json]:
        """A delta, or a whole message. `finish` is the engine's choice object, when it has a `finish_reason`."""
        reasoning, content = (
            as_text(fields.get("reasoning_content") or fields.get("reasoning")),
            as_text(fields.get("content")),
        )
        reason = finish["finish_reason"] if finish else None
        cut = finish is not None and (reason in _CUTS or _stop_string(finish))
        if finish and self._trimmers and not cut:
            reasoning, content = without_end_token(reasoning), without_end_token(content)
        deltas = self.take_reasoning(reasoning) if reasoning else []
        deltas += self.take_content(content) if content else []
        if calls := fields.get("tool_calls"):
            deltas += self._take_calls(calls)
        return deltas + self.finish(reason, cut=cut) if finish else deltas

    def finish(self, reason: str | None, *, cut: bool) -> list[Json]:
        """Release whatever is held. `cut`: the text may have been stopped inside a call."""
        deltas = (
            self._reasoning(self._trimmers[0].rest()) + self._content(self._trimmers[1].rest())
            if self._trimmers
            else []
        )
        self.finished = True
        events = self._sifted(self._parse(None, cut)) if self._parser else []
        if self._array is not None:
            text, self._array = "".join(self._array), None
            pieces = array_pieces(text)
            events += self._held_calls().feed(pieces) if pieces else self._sifted([Content(text)] if text else [])
        if self._engine_calls:
            events += self._engine_calls.finish(cut and not self._reading.call_array)
        deltas += self._writer.write(events)
        if self._blank and not (self.has_calls or self._engine_reasoned or self._engine_calls):
            deltas += self._writer.write([Content(self._blank)])
        if reason in ("stop", "tool_calls", None):
            reason = "tool_calls" if self.has_calls else reason and "stop"
        self.finish_reason = reason
        return deltas + (self._writer.close() if reason != "length" else [])

    def faults(self) -> set[str]:
        reading, parser = self._reading, self._parser
        readers = [reader for reader in (parser, self._engine_calls) if reader]
        cut_off = any(reader.cut_off for reader in readers)
        reasoned = self._engine_reasoned or self._found_reasoning
        unanswered = self._blank is not None and not self.has_calls and not cut_off
        recovered = (self._found_reasoning and reading.engine_parses_reasoning) or (
            parser is not None and parser.calls > 0 and reading.engine_parses_calls
        )
        found = {
            "engine_error": self.finish_reason == "abort",
            "length_in_reasoning": self.finish_reason == "length" and reasoned and unanswered,
            "call_cut_off": cut_off,
            "call_malformed": any(reader.malformed for reader in readers),
            "required_call_missing": reading.needs_call and not self.has_calls,
            "markup_recovered": recovered,
        }
        return {word for word, holds in found.items() if holds}

    def _reasoning(self, text: str) -> list[Json]:
        self.size += len(text)
        if self.reasoning is not None:
            self.reasoning.append(text)
        return self._writer.write([Reasoning(text)]) if text else []

    def _content(self, text: str) -> list[Json]:
        self.size += len(text)
        events = self._parse(text, False)
        if (self._parser and self._parser.overflowed) or (self._array and self.size > self._max_held):
            raise CallTooLongError
        return self._writer.write(events if self._blank is None and self._array is None else self._sifted(events))

    def _parse(self, text: str | None, cut: bool) -> list[Event]:
        """Feed the parser, or finish it with None. If it fails, the rest of the choice goes through raw."""
        if self.parser_failed or text == "":
            return [Content(text)] if text else []
        try:
            parser = self._parser or self._new_parser()
            return parser.finish(cut) if text is None else parser.feed(text)
        except Exception as fault:
            # The exception's own message may quote the reply.
            where = "".join(traceback.format_tb(fault.__traceback__))
            log.error("the parser failed with %s; this reply's text goes through raw\n%s", type(fault).__name__, where)
            self.parser_failed = True
            held, self._parser = self._parser.held() if self._parser else "", None
            held += "" if text is None or held.endswith(text) else text
            return [Content(held)] if held else []

    def _new_parser(self) -> Parser:
        reading = self._reading
        self._parser = Parser(
            reading.syntax,
            Start.AFTER if self._engine_reasoned else reading.start,
            reading.tools,
            first_index=reading.first_index,
            incremental=reading.incremental,
            max_held=self._max_held,
        )
        return self._parser

    def _sifted(self, events: list[Event]) -> list[Event]:
        """Until the answer begins: note reasoning, hold a call array, and hold whitespace that may be all there is."""
        sifted: list[Event] = []
        for event in events:
            if isinstance(event, Reasoning):
                self._found_reasoning = True
                if self.reasoning is not None:
                    self.reasoning.append(event.text)
            elif isinstance(event, Content):
                if self._array is not None:
                    self._array.append(event.text)
                    continue
                if self._mute:
                    continue
                if self._blank is not None:
                    text = self._blank + event.text
                    if text.isspace() and len(text) < _LONGEST_BLANK:
                        self._blank = text
                        continue
                    self._blank, event = None, Content(text.lstrip("\r\n") if self._engine_reasoned else text)
            sifted.append(event)
        return sifted

    def _take_calls(self, pieces: list[Any]) -> list[Json]:
        if self._reading.syntax.calls is None:
            self._passed_calls = True
            return [*self._writer.close(), {"tool_calls": pieces}]
        calls = self._held_calls()
        events = calls.feed(pieces)
        if calls.held_size > self._max_held:
            raise CallTooLongError
        return self._writer.write(events)

    def _held_calls(self) -> EngineCalls:
        reading = self._reading
        if self._engine_calls is None:
            assert reading.syntax.calls is not None
            self._engine_calls = EngineCalls(reading.syntax.calls, reading.first_index, reading.incremental)
        return self._engine_calls


def _stop_string(choice: Json) -> bool:
    """Whether one of the client's stop strings ended the choice; for a stop token these fields hold a number."""
    return isinstance(choice.get("matched_stop") or choice.get("stop_reason"), str)
