"""The one state machine that splits any format's output into reasoning, content and calls.

    start ──► boundary ◄──► content        A boundary is the start of the reply or the end of any markup. Only there can
      │        ▲    ▲                      reasoning open, or a call that has no marker of its own.
      ▼        │    └─────► calls
    reasoning ─┘

The machine is a generator that runs until it needs more text (see `cursor`), so it reads as if it had the whole reply.
"""

from collections.abc import Container, Sequence
from enum import Enum, auto
from typing import cast

from sidecar.formats.parser.call_section import CallSectionReader
from sidecar.formats.parser.call_writer import CallWriter
from sidecar.formats.parser.cursor import WHITESPACE, Cursor, Markers, Reading
from sidecar.formats.parser.events import BadCall, Content, Event, Reasoning, merged
from sidecar.formats.parser.frames import Frames
from sidecar.formats.parser.passers import Passer, limited
from sidecar.formats.parser.quoting import is_quoted
from sidecar.formats.parser.syntax import Syntax
from sidecar.formats.parser.toolbox import Toolbox
from sidecar.formats.parser.whitespace import MAX_FRAME, WhitespaceTrimmer
from sidecar.formats.spec.model import Start, Tool


class _Last(Enum):
    """The markup that was read last."""

    OTHER = auto()
    PROMPT = auto()  # none yet, and the answer begins here
    REASONING = auto()
    ANSWER_OPENER = auto()
    CALLS = auto()
    BEFORE_CALLS = auto()  # the end of a block, or a header that names a tool: no text belongs after it


class Parser:
    """Parses one choice of one reply. With `tools=None`, calls are not parsed and their markup stays text.

    `continues` says that the output carries on a text in the prompt, so whitespace at its very start is kept.
    `exact_answer` says that a grammar dictates the answer, so all of the answer's whitespace is kept.
    `json_answer` says that the client asked for JSON, so an answer that looks like a call is not mended into one.
    `drops_closers` says that the reasoning was closed for the model, which may not notice and close it again.
    `under_grammar` says that a grammar takes the first closer for the end of the reasoning, even one that is quoted.
    `incremental` streams every call as it is written, and `streamed_tools` only the well-formed calls to these tools.
    `mends` says that slips are mended; `mended` then gathers the kinds of those in the events so far.
    `marks_bad_calls` puts a `BadCall` among the events, before the content that a malformed call becomes.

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
        streamed_tools: Container[str] = (),
        max_held: int = 16 * 2**20,
        continues: bool = False,
        exact_answer: bool = False,
        mends: bool = True,
        marks_bad_calls: bool = False,
        json_answer: bool = False,
        drops_closers: bool = False,
        under_grammar: bool = False,
    ) -> None:
        self.mended: set[str] = set()
        self.has_stray_marker = False  # the answer holds a marker of its frames, which it does not quote
        self.in_reasoning = start is Start.INSIDE and syntax.reasoning is not None
        # While set, text with none of `syntax.wake_chars` and no whitespace at its end needs no parsing.
        self.plain_text_kind: type[Reasoning] | type[Content] | None = None

        self._syntax = syntax
        self._continues = continues
        self._under_grammar = under_grammar
        self._mends = mends and not exact_answer
        self._answer_may_be_call = self._mends and not (continues or json_answer)
        self._late_closers = syntax.reasoning.closers if drops_closers and syntax.reasoning else ()
        self._events: list[Event] = []
        self._cursor = Cursor(max_held)
        self._thoughts = WhitespaceTrimmer(Reasoning, self._events.append)
        self._content = WhitespaceTrimmer(Content, self._events.append, exact_answer)
        self._frames = Frames(self._cursor, syntax, self.mended if self._mends else None)
        self._out: CallWriter | None = None
        self._sections: CallSectionReader | None = None
        if tools is not None and syntax.calls is not None:
            toolbox, mended = Toolbox(tools, syntax.calls.escape), self.mended if mends else None
            self._out = CallWriter(
                syntax.calls, self._events.append, first_index, incremental, toolbox, mended, streamed_tools
            )
            # Only a caller that asked for a BadCall has to expect one among the events.
            on_bad_call = cast("list[BadCall]", self._events).append if marks_bad_calls else None
            self._sections = CallSectionReader(self._cursor, syntax, toolbox, self._out, self._content, on_bad_call)
        self._open_text: tuple[WhitespaceTrimmer, Markers] | None = None  # while the machine waits in `_text`
        self._may_open = start is Start.BEFORE
        self._may_reason = start is not Start.AFTER and not continues
        self._last = _Last.OTHER if continues else _Last.PROMPT
        self._text_only = False  # the answer's block holds no calls
        self._machine = self._run(start)

    @property
    def calls(self) -> int:
        return self._out.count if self._out else 0

    @property
    def cut_off(self) -> bool:
        """The reply was cut inside a call."""
        return self._sections is not None and self._sections.cut_off

    @property
    def bad_call(self) -> BadCall | None:
        """The first thing that opened as a call and came back as text."""
        return self._sections.bad_call if self._sections else None

    @property
    def malformed(self) -> bool:
        """Something that opened as a call came back as text."""
        return self.bad_call is not None

    @property
    def overflowed(self) -> bool:
        """A call passed `max_held`; it and all later ones came back as text."""
        return self._sections is not None and self._sections.overflowed

    @property
    def _parses_calls(self) -> bool:
        return self._sections is not None and not self._sections.overflowed

    def feed(self, text: str) -> list[Event]:
        if not text:
            return []
        if self.plain_text_kind and text[-1] not in WHITESPACE and not self._syntax.wakes(text):
            return [self.plain_text_kind(text)]
        if self._open_text and (ready := self.pass_text(text)) is not None:
            return [self._open_text[0].kind(ready)] if ready else []
        self._cursor.append(text)
        return self._resume()

    def pass_text(self, text: str) -> str | None:
        """A quicker `feed` for the middle of a text: what goes out now. None, with nothing taken, at any markup."""
        if self._open_text is None:
            return None
        (trimmer, stops), cursor = self._open_text, self._cursor
        unread = cursor.unread()
        if unread or self._syntax.wakes(text):
            if stops.whole(unread + text):
                return None
            cursor.append(text)
            text, _ = cursor.take_until(stops)
            cursor.commit()
            unread = cursor.unread()
        ready = trimmer.take(text)
        self.plain_text_kind = trimmer.kind if not unread and trimmer.flowing else None
        return ready

    def arguments_passer(self, *, may_emit: bool) -> Passer | None:
        """Inside a string of a call, until the next `feed`. Without `may_emit`, only for a call that is held."""
        out, passer = self._out, self._cursor.passer
        if out is None or passer is None or self.in_reasoning:
            return None
        if out.streaming and not (may_emit and out.streams_string):
            return None
        return limited(passer, self._cursor.room, emits=out.streaming)

    def finish(self, cut: bool) -> list[Event]:
        """The text has ended. `cut` says that the engine reported `length`, or broke off."""
        self._cursor.ended, self._cursor.cut = True, cut
        return self._resume()

    def held(self) -> str:
        """The raw text that was fed and has not come out yet."""
        trimmer = self._thoughts if self.in_reasoning else self._content
        return trimmer.waiting + self._cursor.since(self._cursor.anchor) + self._cursor.unread()

    def _resume(self) -> list[Event]:
        self.plain_text_kind = self._open_text = None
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
        cursor = self._cursor
        if space := (yield from cursor.space(MAX_FRAME)):
            self._content.write(space)
        cursor.commit()
        may_open, self._may_open = self._may_open, False
        last, self._last = self._last, _Last.OTHER
        may_be_slip = self._expects_call(last) and not cursor.exhausted
        if not (may_be_slip or self._syntax.may_begin_markup(cursor.unread(1))):
            return False
        cursor.ran_out = False
        if (yield from self._open_reasoning(may_open)):
            return True
        if self._awaits_reasoning and (yield from self._frames.slipped_reasoning_opener()):
            self._mark()
            yield from self._reasoning()
            return True
        if (yield from self._frames.next_turn()):
            self._mark()
            return True
        if (yield from self._frames.answer_opener()):
            opener = cursor.since(cursor.anchor)
            self._open_block(opener)
            names_tool = self._sections is not None and not self._text_only and self._sections.is_recipient(opener)
            self._mark(_Last.BEFORE_CALLS if names_tool else _Last.ANSWER_OPENER)
            return True
        if (yield from self._repeated_closer(last)) or (yield from self._frames.idle_marker(after_text=False)):
            self._may_open = may_open
            self._mark(last)
            return True
        ran_out, start = cursor.ran_out, cursor.position
        if (yield from self._calls_at_boundary(last)):
            self._mark(_Last.CALLS)
            return True
        if cursor.position == start and (yield from self._frames.slipped_answer_opener(last is _Last.ANSWER_OPENER)):
            self._mark(last)
            return True
        if ran_out:
            self._drop_cut_marker(self._content)
        return False

    @property
    def _awaits_reasoning(self) -> bool:
        """The model may reason, and has written no text and no call yet."""
        return self._may_reason and not (self._thoughts.has_begun or self._content.has_begun or self.calls)

    def _expects_call(self, last: _Last) -> bool:
        """Whether a call would need no marker to be believed here."""
        return (last is _Last.CALLS and self._mends) or (last is _Last.BEFORE_CALLS and self._answer_may_be_call)

    def _open_block(self, opener: str) -> None:
        answer = self._syntax.answer
        self._text_only = answer is not None and opener.strip() in answer.text_only

    def _repeated_closer(self, last: _Last) -> Reading[bool]:
        reasoning = self._syntax.reasoning
        if reasoning is None or self._syntax.answer:
            return False
        if last is _Last.PROMPT:
            return (yield from self._frames.closer_on_first_line(reasoning.closer))
        return last is _Last.REASONING and (yield from self._frames.repeated(reasoning.closer))

    def _calls_at_boundary(self, last: _Last) -> Reading[bool]:
        if self._sections is None or self._sections.overflowed:
            return False
        if self._text_only:
            return (yield from self._sections.whole_block())
        inside_answer = last is _Last.ANSWER_OPENER
        if (yield from self._sections.at_boundary(inside_answer, expects_call=self._expects_call(last))):
            return True
        begins_answer = not (self._content.has_begun or self.calls or self.overflowed)
        return self._answer_may_be_call and begins_answer and (yield from self._sections.whole_answer(inside_answer))

    def _answer(self) -> Reading[bool]:
        """Read content up to the next markup. False if the reply ends first."""
        if self._cursor.ended and self._cursor.exhausted:
            return False
        while marker := (yield from self._text(self._content, self._answer_stops())):
            if (yield from self._frame_in_text(marker)):
                return True
            is_unopened = marker in self._unopened_closers
            is_stray = (is_unopened or self._syntax.answer is not None) and (yield from self._is_stray(marker))
            if is_stray and (yield from self._frames.slipped_answer_closer()):
                self._mark(_Last.BEFORE_CALLS)
                return True
            if self._sections is None or self._sections.overflowed or self._text_only or is_unopened:
                self._pass_marker(self._content)
            elif (yield from self._sections.in_text(marker)):
                self._mark(_Last.CALLS)
                return True
            self.has_stray_marker |= is_stray
        return False

    def _is_stray(self, marker: str) -> Reading[bool]:
        """Whether a marker of the frames is next, and stands neither in code or quotes nor as a word of a sentence."""
        content = self._content
        if not self._mends or content.code.in_code or content.waiting.endswith(" "):
            return False
        meant = yield from self._frames.marker_ahead()
        return meant is not None and not (meant == marker and (yield from self._is_quoted(content, marker)))

    @property
    def _unopened_closers(self) -> tuple[str, ...]:
        """In an answer, these show that its text was reasoning that lacked its opener."""
        is_watched = self._mends and self._may_reason and not (self._thoughts.has_begun or self._syntax.answer)
        return self._syntax.frame_markup.closers if is_watched else ()

    def _frame_in_text(self, marker: str) -> Reading[bool]:
        """Read a marker in the answer that is no call's, if it has a job here."""
        cursor, syntax = self._cursor, self._syntax
        is_ender = syntax.answer is not None and marker in syntax.answer.enders
        if not (is_ender or marker in self._late_closers or marker in syntax.late_openers):
            found = yield from self._frames.idle_marker(after_text=True)
        elif (yield from self._is_quoted(self._content, marker)):
            found = False
        elif marker in syntax.late_openers:
            return (yield from self._open_reasoning(may_open=False))
        else:
            found = not is_ender or (yield from self._ends_block(marker))
            if found and is_ender:
                self._content.end_block()
                self._text_only = False
            if found:
                self.has_stray_marker |= marker in self._late_closers and self._content.has_begun  # it thought on
                cursor.skip(len(marker))
        if found:
            self._mark(_Last.BEFORE_CALLS if is_ender else _Last.OTHER)
        return found

    def _is_quoted(self, trimmer: WhitespaceTrimmer, marker: str) -> Reading[bool]:
        return not self._under_grammar and (yield from is_quoted(self._cursor, trimmer.code, marker))

    def _pass_marker(self, trimmer: WhitespaceTrimmer) -> None:
        """The marker that is next is text."""
        self._cursor.skip(1)
        trimmer.write(self._cursor.release())

    def _answer_stops(self) -> Markers:
        return self._syntax.text_stops(self._parses_calls, self._mends, self._late_closers or self._unopened_closers)

    def _ends_block(self, marker: str) -> Reading[bool]:
        """Where blocks have no closer, their joiner is plain text, which counts only if another block follows it."""
        cursor, answer = self._cursor, self._syntax.answer
        if answer is None or answer.closers or marker != answer.joiner:
            return True
        cursor.skip(len(marker))
        found = yield from self._frames.answer_opener()
        if not found and self._sections and not self._sections.overflowed:
            cursor.seek(cursor.anchor + len(marker))
            found = yield from self._sections.sees_header()
        cursor.seek(cursor.anchor)
        return found

    def _text(self, trimmer: WhitespaceTrimmer, stops: Markers) -> Reading[str | None]:
        """Pass text to a trimmer until one of the markers is next, and return it; None at the end of the reply."""
        cursor = self._cursor
        while True:
            text, marker = cursor.take_until(stops)
            cursor.commit()
            trimmer.write(text)
            if marker:
                return marker
            if cursor.ended:
                self._drop_cut_marker(trimmer)
                cursor.skip_rest()
                trimmer.write(cursor.release())
                return None
            if trimmer.flowing and cursor.exhausted:
                self.plain_text_kind = trimmer.kind
            self._open_text = trimmer, stops
            yield

    def _drop_cut_marker(self, trimmer: WhitespaceTrimmer) -> None:
        """The start of a marker is text, unless it holds a control token, which no answer would."""
        if self._cursor.cut and self._cursor.unread().startswith(self._syntax.control_tokens):
            self._cursor.skip_rest()
            self._cursor.commit()
            trimmer.mark()

    def _mark(self, last: _Last = _Last.OTHER) -> None:
        """What has been read was markup that did its job."""
        self._last = last
        self._cursor.commit()
        self._thoughts.mark()
        self._content.mark()

    # Reasoning

    def _open_reasoning(self, may_open: bool) -> Reading[bool]:
        cursor, reasoning = self._cursor, self._syntax.reasoning
        if reasoning is None:
            return False
        opener = reasoning.opener.strip()
        if (may_open or reasoning.reopens) and (yield from self._reasoning_opener(opener)):
            self._mark()
            self._thoughts.write((yield from cursor.space(MAX_FRAME)))
            cursor.commit()
            if (yield from self._frames.repeated(opener)):
                self._mark()
            yield from self._reasoning()
            return True
        if may_open and (yield from cursor.accept(reasoning.closer)):  # how some models decline to think
            self._mark(_Last.REASONING)
            return True
        return False

    def _reasoning_opener(self, opener: str) -> Reading[bool]:
        return (yield from self._cursor.accept(opener)) or (yield from self._frames.other_reasoning_opener())

    def _resume_reasoning(self, opener: str) -> Reading[None]:
        """Some models write the opener though the prompt holds it, and some templates differ on whether it does."""
        if not self._continues:
            self._thoughts.mark()
        self._thoughts.write((yield from self._cursor.space(MAX_FRAME)))
        self._cursor.commit()
        if (yield from self._cursor.accept(opener)):
            self._mark()
        yield from self._reasoning()

    def _reasoning(self) -> Reading[None]:
        assert self._syntax.reasoning is not None
        self.in_reasoning = True
        while marker := (yield from self._text(self._thoughts, self._syntax.reasoning_stops[self._parses_calls])):
            if marker in self._syntax.reasoning.closers:
                # Outside code a closer is hardly ever quoted, so it counts as real until the next character says not.
                self.in_reasoning = self._thoughts.code.in_code
                if (yield from self._is_quoted(self._thoughts, marker)):
                    self.in_reasoning = True
                    self._pass_marker(self._thoughts)
                    continue
                self._cursor.skip(len(marker))
                self._open_block(marker)
            elif self._sections is None or not (yield from self._sections.end_reasoning(self._thoughts)):
                continue
            self._mark(_Last.REASONING)
            self.in_reasoning = False
            return
