"""The one state machine that splits any format's output into reasoning, content and calls.

    start ──► boundary ◄──► content        A boundary is the start of the reply or the end of any markup. Only there can
      │        ▲    ▲                      reasoning open, or a call that has no marker of its own.
      ▼        │    └─────► calls
    reasoning ─┘

The machine is a generator that runs until it needs more text (see `tape`), so it reads as if it had the whole reply.
"""

import re
from collections.abc import Sequence

from sidecar.formats.call_writer import CallWriter
from sidecar.formats.calls import CallReader
from sidecar.formats.events import Content, Event, Reasoning, merged
from sidecar.formats.model import Start, Tool
from sidecar.formats.syntax import Syntax
from sidecar.formats.tape import WHITESPACE, Markers, Mismatch, Overflow, Reading, Tape
from sidecar.formats.template import Template
from sidecar.formats.toolbox import Toolbox
from sidecar.formats.whitespace import MAX_FRAME, WhitespaceTrimmer

_WORD = re.compile(r"[\w-]*")
_MAX_WORD = 64
# What proved not to be a call is read again, as it may hold a real one. Few long stretches are, to keep time linear.
_LONG_STRETCH = 512
_LONG_REREADS = 16


class Parser:
    """Parses one choice of one reply. With `tools=None`, calls are not parsed and their markup stays text.

    `continues` says that the output carries on a text in the prompt, so whitespace at its very start is kept.
    `exact_answer` says that a grammar dictates the answer, so all of the answer's whitespace is kept.

    What has been fed is always in exactly one place: in an event that has gone out, dropped as markup, or in `held()`.
    """

    def __init__(
        self,
        syntax: Syntax,
        start: Start,
        tools: Sequence[Tool] | None,
        *,
        first_index: int = 0,
        incremental: bool = False,
        max_held: int = 16 * 2**20,
        continues: bool = False,
        exact_answer: bool = False,
    ) -> None:
        self.cut_off = False  # the reply was cut inside a call
        self.malformed = False  # something that opened as a call came back as text
        self.overflowed = False  # a call passed `max_held`; it and all later ones came back as text
        self.in_reasoning = start is Start.INSIDE and syntax.reasoning is not None
        # While set, text with none of `syntax.wake_chars` and no whitespace at its end needs no parsing.
        self.plain_text_kind: type[Reasoning] | type[Content] | None = None

        self._syntax = syntax
        self._max_held = max_held
        self._continues = continues
        self._events: list[Event] = []
        self._tape = Tape()
        self._thoughts = WhitespaceTrimmer(Reasoning, self._events.append)
        self._content = WhitespaceTrimmer(Content, self._events.append, exact_answer)
        self._tools = Toolbox(tools or (), syntax.calls.escape if syntax.calls else str)
        self._out = CallWriter(syntax.calls, self._events.append, first_index, incremental) if syntax.calls else None
        self._parses_calls = tools is not None and syntax.calls is not None
        self._may_open = start is Start.BEFORE
        self._rereads = _LONG_REREADS
        self._machine = self._run(start)

    @property
    def calls(self) -> int:
        return self._out.count if self._out else 0

    @property
    def lane(self) -> type[Reasoning] | type[Content] | None:
        """The name that `plain_text_kind` was released under."""
        return self.plain_text_kind

    @lane.setter
    def lane(self, kind: type[Reasoning] | type[Content] | None) -> None:
        self.plain_text_kind = kind

    def feed(self, text: str) -> list[Event]:
        if not text:
            return []
        if self.plain_text_kind and text[-1] not in WHITESPACE and not self._syntax.wakes(text):
            return [self.plain_text_kind(text)]
        self._tape.append(text)
        return self._resume()

    def finish(self, cut: bool) -> list[Event]:
        """The text has ended. `cut` says that the engine reported `length`, or broke off."""
        self._tape.ended, self._tape.cut = True, cut
        return self._resume()

    def held(self) -> str:
        """The raw text that was fed and has not come out yet."""
        trimmer = self._thoughts if self.in_reasoning else self._content
        return trimmer.waiting + self._tape.since(self._tape.anchor) + self._tape.unread()

    def _resume(self) -> list[Event]:
        self.plain_text_kind = None
        next(self._machine, None)
        events = merged(self._events) if len(self._events) > 1 else self._events.copy()
        self._events.clear()
        return events

    def _run(self, start: Start) -> Reading[None]:
        reasoning = self._syntax.reasoning
        if reasoning and start is Start.INSIDE:
            yield from self._resume_reasoning(reasoning.opener.strip())
        elif reasoning and reasoning.newline_after_prompt and not self._continues:
            self._content.mark()
        while (yield from self._boundary()) or (yield from self._answer()):
            pass
        self._thoughts.close()
        self._content.close()

    def _boundary(self) -> Reading[bool]:
        """Read the markup that comes next, if any does."""
        tape = self._tape
        self._content.write((yield from tape.space(MAX_FRAME)))
        tape.commit()
        may_open, self._may_open = self._may_open, False
        if tape.unread(1) not in self._syntax.boundary_chars:
            return False
        tape.starved = False
        if (yield from self._open_reasoning(may_open)) or (yield from self._answer_marker()):
            return True
        starved = tape.starved
        if (yield from self._calls(at_boundary=True)):
            return True
        if starved:
            self._drop_cut_marker(self._content)
        return False

    def _answer(self) -> Reading[bool]:
        """Read content up to the next markup. False if the reply ends first."""
        while marker := (yield from self._text(self._content, self._syntax.content_stops[self._parses_calls])):
            if self._syntax.answer and marker in self._syntax.answer.enders:
                self._content.end_block()
                self._tape.skip(len(marker))
                self._mark()
                return True
            if (yield from self._calls(at_boundary=False)):
                return True
        return False

    def _text(self, trimmer: WhitespaceTrimmer, stops: Markers) -> Reading[str | None]:
        """Pass text to a trimmer until one of the markers is next, and return it; None at the end of the reply."""
        tape = self._tape
        while True:
            text, marker = tape.take_until(stops)
            tape.commit()
            trimmer.write(text)
            if marker:
                return marker
            if tape.ended:
                self._drop_cut_marker(trimmer)
                tape.skip_rest()
                trimmer.write(tape.release())
                return None
            if trimmer.flowing and tape.exhausted:
                self.plain_text_kind = trimmer.kind
            yield

    def _drop_cut_marker(self, trimmer: WhitespaceTrimmer) -> None:
        """The start of a marker is text, unless it holds a control token, which no answer would."""
        if self._tape.cut and self._tape.unread().startswith(self._syntax.control_tokens):
            self._tape.skip_rest()
            self._tape.commit()
            trimmer.mark()

    def _mark(self) -> None:
        """What has been read was markup that did its job."""
        self._tape.commit()
        self._thoughts.mark()
        self._content.mark()

    def _answer_marker(self) -> Reading[bool]:
        tape, answer = self._tape, self._syntax.answer
        if answer is None:
            return False
        for opener in answer.openers:
            if (yield from self._header(opener)):
                self._mark()
                return True
            tape.seek(tape.anchor)
        return False

    def _header(self, template: Template) -> Reading[bool]:
        for step in template.steps:
            yield from self._tape.space(MAX_FRAME)
            if isinstance(step, str):
                found = yield from self._tape.accept(step)
            else:
                found = bool((yield from self._tape.run(_WORD, _MAX_WORD)))
            if not found:
                return False
        return True

    # Reasoning

    def _open_reasoning(self, may_open: bool) -> Reading[bool]:
        tape, reasoning = self._tape, self._syntax.reasoning
        if reasoning is None:
            return False
        if (may_open or reasoning.reopens) and (yield from tape.accept(reasoning.opener.strip())):
            self._mark()
            yield from self._reasoning()
            return True
        if may_open and (yield from tape.accept(reasoning.closer)):  # how some models decline to think
            self._mark()
            return True
        return False

    def _resume_reasoning(self, opener: str) -> Reading[None]:
        """Some models write the opener though the prompt holds it, and some templates differ on whether it does."""
        if not self._continues:
            self._thoughts.mark()
        self._thoughts.write((yield from self._tape.space(MAX_FRAME)))
        self._tape.commit()
        if (yield from self._tape.accept(opener)):
            self._mark()
        yield from self._reasoning()

    def _reasoning(self) -> Reading[None]:
        assert self._syntax.reasoning is not None
        self.in_reasoning = True
        while marker := (yield from self._text(self._thoughts, self._syntax.reasoning_stops[self._parses_calls])):
            if marker in self._syntax.reasoning.closers:
                self._tape.skip(len(marker))
            elif not (yield from self._calls_end_reasoning()):
                continue
            self._mark()
            self.in_reasoning = False
            return

    def _calls_end_reasoning(self) -> Reading[bool]:
        """At a call opener in the reasoning. If the block never closes, go back to that opener and return True.

        Otherwise the call was a draft, or no call at all, and what has been read goes out as reasoning.
        """
        tape = self._tape
        tape.limit = self._max_held
        try:
            real = (yield from self._rehearse()) and (yield from self._stays_open())
            tape.check_limit()
        except Overflow:
            self._give_up_calls()
            return False
        finally:
            tape.limit = None
        if real:
            tape.seek(tape.anchor)
        else:
            self._thoughts.write(tape.release())
        return real

    def _stays_open(self) -> Reading[bool]:
        reasoning, answer = self._syntax.reasoning, self._syntax.answer
        assert reasoning is not None
        tape, last_call = self._tape, self._tape.position
        while marker := (yield from tape.copy_until(self._syntax.reasoning_stops[True], len)):
            if marker in reasoning.closers:
                # What ends any message follows a real call too.
                return answer is not None and marker in answer.enders and marker != reasoning.closer
            if (yield from self._rehearse()):
                last_call = tape.position
        # A model that was cut while it wrote on after a call had not finished thinking.
        return not (tape.cut and tape.since(last_call).strip(WHITESPACE))

    def _rehearse(self) -> Reading[bool]:
        """Pass over a run of calls, or one that was cut off, without sending it. If there is none, pass over less."""
        tape, reasoning, calls = self._tape, self._syntax.reasoning, self._syntax.calls
        assert reasoning is not None and calls is not None
        start, tape.starved = tape.position, False
        reader = CallReader(tape, calls, self._tools, CallWriter(calls, lambda event: None, 0, False), aside=None)
        try:
            found = yield from reader.read(layout for layout in calls.layouts if not layout.at_start)
            # An unfinished draft can swallow the closer, and take its own end from the real call after it.
            after_closer = tape.since(start).partition(reasoning.closer)[2]
            found = found and not any(opener in after_closer for opener in calls.openers)
        except Mismatch:
            found = tape.cut and tape.starved and reasoning.closer not in tape.since(start)
            if found:
                tape.skip_rest()
        if not found:
            self._step_past(start)
        return found

    # Calls

    def _calls(self, at_boundary: bool) -> Reading[bool]:
        """Read a run of calls. If none is here, at least the first character of a marker goes out as content."""
        tape, calls, out = self._tape, self._syntax.calls, self._out
        if not self._parses_calls or calls is None or out is None:
            return False
        tape.limit, tape.starved = self._max_held, False
        reader = CallReader(tape, calls, self._tools, out, aside=self._aside)
        try:
            try:
                found = yield from reader.read(layout for layout in calls.layouts if at_boundary or not layout.at_start)
            except Mismatch:
                found = self._failed_call(reader.certain, out.streaming)
        except Overflow:
            self._give_up_calls()
            found = False
        tape.limit = None
        out.discard()
        return found

    def _aside(self, text: str) -> None:
        self._content.write(text)
        self._content.mark()

    def _failed_call(self, certain: bool, streamed: bool) -> bool:
        """Drop a call that was cut off, and return True; or turn a malformed one into content."""
        tape = self._tape
        tape.check_limit()
        if certain and tape.cut and tape.starved:
            self.cut_off = True
            tape.skip_rest()
            self._mark()
            return True
        self.malformed = self.malformed or certain or streamed
        if not streamed:  # reading it again could start the same call twice
            self._step_past(tape.anchor)
        self._content.write(tape.release())
        return False

    def _step_past(self, start: int) -> None:
        """Go on from one character into what was not a call; or from where it failed, if rereading is used up."""
        tape = self._tape
        tape.check_limit()
        if tape.position - start > _LONG_STRETCH:
            if not self._rereads:
                return
            self._rereads -= 1
        tape.seek(start)
        if not tape.exhausted:
            tape.skip(1)

    def _give_up_calls(self) -> None:
        self.overflowed, self._parses_calls = True, False
        self._tape.seek(self._tape.anchor)
