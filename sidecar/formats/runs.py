"""Decides what becomes of the text at a place where calls may begin: calls, a cut call, a draft, or text."""

import re
from collections.abc import Callable, Iterable

from sidecar.formats.call_writer import CallWriter
from sidecar.formats.calls import CallReader
from sidecar.formats.events import BadCall
from sidecar.formats.heads import HeadReader
from sidecar.formats.mends.kinds import Mend
from sidecar.formats.mends.spellings import fenced_layouts, surplus_closers, unmarked_layouts
from sidecar.formats.model import CallFormat, Layout
from sidecar.formats.syntax import FENCE, Syntax
from sidecar.formats.tape import WHITESPACE, Mismatch, Overflow, Reading, Tape
from sidecar.formats.toolbox import Toolbox
from sidecar.formats.whitespace import MAX_FRAME, WhitespaceTrimmer

_LANGUAGE = re.compile(r"\w*")
_LONGEST_LANGUAGE = 16
# What proved not to be a call is read again, as it may hold a real one. Few long stretches are, to keep time linear.
_LONG_STRETCH = 512
_LONG_REREADS = 16


class CallRuns:
    """Every reading starts at the tape's anchor. Once `overflowed` is set, none may be started."""

    def __init__(
        self,
        tape: Tape,
        syntax: Syntax,
        tools: Toolbox,
        out: CallWriter,
        content: WhitespaceTrimmer,
        on_bad_call: Callable[[BadCall], None],
        max_held: int,
    ) -> None:
        assert syntax.calls is not None
        self.cut_off = False
        self.overflowed = False
        self._tape = tape
        self._syntax = syntax
        self._calls: CallFormat = syntax.calls
        self._tools = tools
        self._out = out
        self._content = content
        self._on_bad_call = on_bad_call
        self._max_held = max_held
        self._rereads = _LONG_REREADS

    # In the answer

    def at_boundary(self, inside_answer: bool) -> Reading[bool]:
        """Read a run of calls, in any layout. Inside an answer's block, a bare name is only its first word."""
        layouts = (layout for layout in self._layouts() if not (inside_answer and layout.opens_with_name))
        return self._read(layouts)

    def in_text(self) -> Reading[bool]:
        """Read a run of calls. If none is here, at least the first character of a marker goes out as content."""
        tape, start = self._tape, self._tape.position
        if (yield from self._read(layout for layout in self._layouts() if not layout.at_start)):
            return True
        if tape.position > start or self.overflowed:
            return False
        if tape.cut and tape.starved and tape.unread().startswith(self._syntax.control_tokens):
            tape.skip_rest()
            return True
        glued = [layout for layout in self._calls.layouts if layout.after_text and not self._content.waiting]
        if glued and (yield from self._to_the_end(glued, may_be_fenced=False)):
            return True
        self._step_past(start)
        self._content.write(tape.release())
        return False

    def whole_answer(self, inside_answer: bool) -> Reading[bool]:
        """Read calls that have no marker, if nothing else follows. With text around them, they are an example.

        Bare JSON in a block that the model opened as its answer is that answer.
        """
        layouts = () if inside_answer else unmarked_layouts(self._calls)
        if (yield from self._to_the_end(layouts, may_be_fenced=True)):
            self._out.mended.add(Mend.UNMARKED)
            return True
        self._tape.seek(self._tape.anchor)
        return False

    def surplus_marker(self) -> Reading[bool]:
        """After a call, read a closer that closes nothing, or an opener that ends the reply in a closer's place."""
        tape = self._tape
        if closer := (yield from tape.sees_any(surplus_closers(self._calls))):
            tape.skip(len(closer))
        elif opener := (yield from tape.sees_any(self._calls.openers)):
            tape.skip(len(opener))
            yield from tape.space(MAX_FRAME)
            if (yield from tape.peek()) or tape.cut:
                tape.seek(tape.anchor)
                return False
        else:
            return False
        self._out.mended.add(Mend.MARKUP)
        return True

    def sees_head(self) -> Reading[bool]:
        """Whether the head of a call is next. The tape is left anywhere."""
        tape = self._tape
        out = CallWriter(self._calls, lambda event: None, 0, False, self._tools, self._out.mends)
        heads, tape.limit = HeadReader(tape, self._calls, self._tools, out), self._max_held
        try:
            for layout in self._calls.layouts:
                if (yield from heads.read(layout)):
                    return True
        except Overflow:
            return False
        finally:
            tape.limit = None
        return heads.certain  # it was cut off

    def _layouts(self) -> tuple[Layout, ...]:
        if self._out.mends:
            return (*self._calls.layouts, *self._calls.slips)
        return self._calls.layouts

    def _read(self, layouts: Iterable[Layout]) -> Reading[bool]:
        tape, out = self._tape, self._out
        tape.limit, tape.starved = self._max_held, False
        reader = CallReader(tape, self._calls, self._tools, out, aside=self._aside)
        try:
            try:
                found = yield from reader.read(layouts)
            except Mismatch:
                found = self._failed_call(reader.certain)
        except Overflow:
            self._give_up()
            found = False
        tape.limit = None
        out.discard()
        return found

    def _aside(self, text: str) -> None:
        self._content.write(text)
        self._content.mark()

    def _failed_call(self, certain: bool) -> bool:
        """Drop a call that was cut off, and return True; or turn a malformed one into content."""
        tape, streamed = self._tape, self._out.streaming
        tape.check_limit()
        if certain and tape.cut and tape.starved:
            self.cut_off = True
            tape.skip_rest()
            tape.commit()
            self._content.mark()
            return True
        if certain or streamed:
            self._on_bad_call(BadCall(self._out.name))
        if not streamed:  # reading it again could start the same call twice
            self._step_past(tape.anchor)
        self._content.write(tape.release())
        return False

    def _to_the_end(self, layouts: Iterable[Layout], may_be_fenced: bool) -> Reading[bool]:
        """Send the calls that are next if they end the reply. Otherwise the tape stays where that became clear."""
        tape = self._tape
        tape.limit = self._max_held
        try:
            yield from self._until_the_end(layouts, may_be_fenced, self._rehearsal)
            tape.check_limit()
        except (Mismatch, Overflow):
            return False
        finally:
            tape.limit = None
        tape.seek(tape.anchor)
        yield from self._until_the_end(
            layouts, may_be_fenced, lambda: CallReader(tape, self._calls, self._tools, self._out, self._aside)
        )
        tape.commit()
        return True

    def _until_the_end(
        self, layouts: Iterable[Layout], may_be_fenced: bool, new_reader: Callable[[], CallReader]
    ) -> Reading[None]:
        tape, answer = self._tape, self._syntax.answer
        while True:
            if may_be_fenced and (yield from tape.accept(FENCE)):
                yield from tape.run(_LANGUAGE, _LONGEST_LANGUAGE)
                yield from self._fenced(new_reader)
            elif not (yield from new_reader().read(layouts)):
                raise Mismatch
            yield from tape.skip_space()
            if may_be_fenced and (closer := (yield from tape.sees_any(surplus_closers(self._calls)))):
                tape.skip(len(closer))  # only the opener was missing
                yield from tape.skip_space()
            if answer and (yield from tape.sees_any(answer.enders)):
                return
            if not (yield from tape.peek()):
                break
        if tape.cut:  # words may have been still to come
            raise Mismatch

    def _fenced(self, new_reader: Callable[[], CallReader]) -> Reading[None]:
        tape = self._tape
        while True:
            yield from tape.skip_space()
            if not (yield from new_reader().read(fenced_layouts(self._calls))):
                raise Mismatch
            yield from tape.skip_space()
            if (yield from tape.accept(FENCE)):
                return

    def _rehearsal(self) -> CallReader:
        out = CallWriter(self._calls, lambda event: None, 0, False, self._tools, self._out.mends)
        return CallReader(self._tape, self._calls, self._tools, out, aside=None)

    # In the reasoning

    def end_reasoning(self, thoughts: WhitespaceTrimmer) -> Reading[bool]:
        """At a call opener in the reasoning. If the block never closes, go back to that opener and return True.

        Otherwise the call was a draft, or no call at all, and what has been read goes out as reasoning.
        """
        tape = self._tape
        tape.limit = self._max_held
        try:
            real = (yield from self._rehearse()) and (yield from self._stays_open())
            tape.check_limit()
        except Overflow:
            self._give_up()
            return False
        finally:
            tape.limit = None
        if real:
            tape.seek(tape.anchor)
        else:
            thoughts.write(tape.release())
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
        tape, reasoning = self._tape, self._syntax.reasoning
        assert reasoning is not None
        start, tape.starved = tape.position, False
        try:
            found = yield from self._rehearsal().read(layout for layout in self._layouts() if not layout.at_start)
            # An unfinished draft can swallow the closer, and take its own end from the real call after it.
            after_closer = tape.since(start).partition(reasoning.closer)[2]
            found = found and not any(opener in after_closer for opener in self._calls.openers)
        except Mismatch:
            found = tape.cut and tape.starved and reasoning.closer not in tape.since(start)
            if found:
                tape.skip_rest()
        if not found:
            tape.check_limit()
            self._step_past(start)
        return found

    def _step_past(self, start: int) -> None:
        """Go on from one character into what was not a call; or from where it failed, if rereading is used up."""
        tape = self._tape
        if tape.position - start > _LONG_STRETCH:
            if not self._rereads:
                return
            self._rereads -= 1
        tape.seek(start)
        if not tape.exhausted:
            tape.skip(1)

    def _give_up(self) -> None:
        self.overflowed = True
        self._tape.seek(self._tape.anchor)
