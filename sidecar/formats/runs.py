"""Decides what becomes of the text at a place where calls may begin: calls, a cut call, a draft, or text."""

import re
from collections.abc import Callable, Iterable

from sidecar.formats.call_writer import CallWriter
from sidecar.formats.calls import CallReader
from sidecar.formats.events import BadCall
from sidecar.formats.heads import HeadReader
from sidecar.formats.mends.gaps import Gaps
from sidecar.formats.mends.kinds import Mend
from sidecar.formats.mends.leftovers import Leftovers
from sidecar.formats.mends.spellings import fenced_layouts, offered_only, unmarked_layouts
from sidecar.formats.model import CallFormat, Layout
from sidecar.formats.quoting import span_closes
from sidecar.formats.syntax import FENCE, Syntax
from sidecar.formats.tape import Mismatch, Overflow, Reading, Tape
from sidecar.formats.template import Field
from sidecar.formats.toolbox import Toolbox
from sidecar.formats.whitespace import WhitespaceTrimmer

_LANGUAGE = re.compile(r"\w*")
_LONGEST_LANGUAGE = 16
_QUOTES = "`\"'"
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
        self._in_bad_call = False  # the markers that come next are those of a call that failed, and no slips
        self._gaps = Gaps(tape, syntax.calls, tools) if out.mends else None
        self._leftovers = Leftovers(tape, syntax, self._gaps) if self._gaps else None

    # In the answer

    def at_boundary(self, inside_answer: bool, expects_call: bool) -> Reading[bool]:
        """Read a run of calls, in any layout, or markup that is left over from one.

        Inside an answer's block, a bare name is only its first word.
        """
        layouts = (layout for layout in self._layouts() if not (inside_answer and layout.opens_with_name))
        return self._read(layouts, expects_call=expects_call)

    def in_text(self, marker: str) -> Reading[bool]:
        """Read a run of calls. If none is here, at least the first character of the marker goes out as content."""
        tape, start = self._tape, self._tape.position
        layouts = [layout for layout in self._layouts() if not layout.at_start]
        if (yield from self._is_example(layouts)):
            self._content.write(tape.release())
            return False
        is_bare = marker in self._syntax.bare_call_starts
        if not self.overflowed and (yield from self._read(layouts, at_marker=not (is_bare or self._in_bad_call))):
            return True
        if tape.position > start or self.overflowed:
            return False
        if tape.cut and tape.starved and tape.unread().startswith(self._syntax.control_tokens):
            tape.skip_rest()
            return True
        glued = [layout for layout in self._calls.layouts if layout.after_text and not self._content.waiting]
        if glued and (yield from self._to_the_end(glued, may_be_fenced=False)):
            return True
        if is_bare and self._gaps and not (glued or self._in_bad_call) and (yield from self._lacking_opener()):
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

    def whole_block(self) -> Reading[bool]:
        """In a block that holds no calls: read calls to offered tools, if they are all that it holds."""
        if self._gaps and (yield from self._to_the_end(offered_only(self._calls), may_be_fenced=False)):
            return True
        self._tape.seek(self._tape.anchor)
        return False

    def _lacking_opener(self) -> Reading[bool]:
        """Read calls that have no opener but follow some text, if their closer ends the reply."""
        found = yield from self._to_the_end(unmarked_layouts(self._calls), may_be_fenced=False, needs_closer=True)
        if found:
            self._out.mended.add(Mend.MARKUP)
        return found

    def _is_example(self, layouts: list[Layout]) -> Reading[bool]:
        """Whether the marker that is next stands in code. If so, it has been passed, with any calls that it opens.

        A call after a stray backtick, or one that ends the reply in a fence that was left open, is a call.
        """
        tape, code, start = self._tape, self._content.code, self._tape.position
        if not (code.fence or code.span):
            return False
        tape.limit, is_example = self._max_held, True
        try:
            if not (yield from self._rehearse(layouts)):
                return True
            if code.fence:
                is_example = (yield from self._is_followed_by_text(layouts)) or tape.cut
            else:
                is_example = tape.since(start).rstrip().endswith("`") or (yield from span_closes(tape, code.span))
            tape.check_limit()
            if not is_example:
                tape.seek(start)
        except Overflow:
            self._give_up()
            is_example = False
        finally:
            tape.limit = None
        return is_example

    def _last_leftover(self) -> Reading[str]:
        return (yield from self._leftovers.after_call(only_last=True)) if self._leftovers else ""

    def is_recipient(self, header: str) -> bool:
        """Whether a block's header is the start of a call to an offered tool."""
        head = self._calls.layouts[0].forms[0].head
        if head.steps[1:2] != (Field("name"),) or not header.strip().startswith(head.opener):
            return False
        return header.strip().removeprefix(head.opener).partition("<")[0] in self._tools.offered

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

    def _read(self, layouts: Iterable[Layout], at_marker: bool = False, expects_call: bool = False) -> Reading[bool]:
        tape, out = self._tape, self._out
        tape.limit, tape.starved = self._max_held, False
        reader = CallReader(tape, self._calls, self._tools, out, aside=self._aside)
        try:
            try:
                found = yield from reader.read(layouts)
                if not found and (at_marker or expects_call or reader.certain):
                    found = yield from self._slip(reader, expects_call)
                if not found and reader.certain:
                    raise Mismatch
            except Mismatch:
                self._in_bad_call = reader.certain and (reader.past_head or out.name is not None)
                found = self._failed_call(reader.certain)
        except Overflow:
            self._give_up()
            found = False
        tape.limit = None
        out.discard()
        if found:
            self._in_bad_call = False
        return found

    def _slip(self, reader: CallReader, expects_call: bool) -> Reading[bool]:
        """Where no layout fits: read a call with a slip in its head, or markup that holds no call."""
        tape = self._tape
        if self._leftovers is None or (tape.cut and tape.starved):
            return False
        if expects_call and not reader.certain and (yield from tape.sees_any(self._syntax.frame_markers)):
            return False
        if not (expects_call or reader.certain) and (yield from self._leftovers.closes_missed_call()):
            self._on_bad_call(BadCall(None))
            return False
        if (yield from reader.read_slipped(expects_call)):
            return True
        if self._out.name is not None or (tape.cut and tape.starved and reader.certain):
            return False
        if expects_call:
            is_surplus = bool((yield from self._leftovers.after_call(only_last=reader.certain or not self._out.count)))
        else:
            is_surplus = yield from self._leftovers.empty_block()
        if is_surplus:
            self._out.mended.add(Mend.MARKUP)
        return is_surplus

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

    def _to_the_end(self, layouts: Iterable[Layout], may_be_fenced: bool, needs_closer: bool = False) -> Reading[bool]:
        """Send the calls that are next if they end the reply. Otherwise the tape stays where that became clear."""
        tape = self._tape
        tape.limit = self._max_held
        try:
            has_marker = yield from self._until_the_end(layouts, may_be_fenced, self._rehearsal)
            tape.check_limit()
        except (Mismatch, Overflow):
            return False
        finally:
            tape.limit = None
        if needs_closer and not has_marker:
            return False
        tape.seek(tape.anchor)
        yield from self._until_the_end(
            layouts, may_be_fenced, lambda: CallReader(tape, self._calls, self._tools, self._out, self._aside)
        )
        tape.commit()
        return True

    def _until_the_end(
        self, layouts: Iterable[Layout], may_be_fenced: bool, new_reader: Callable[[], CallReader]
    ) -> Reading[bool]:
        """Returns whether a marker was left over after some call."""
        tape, answer = self._tape, self._syntax.answer
        is_first, has_marker = True, False
        while True:
            if may_be_fenced and (yield from tape.accept(FENCE)):
                yield from tape.run(_LANGUAGE, _LONGEST_LANGUAGE)
                yield from self._fenced(new_reader)
            elif not (yield from new_reader().read(layouts)):
                if is_first or not self._gaps or not (yield from self._gaps.ahead()).has_marker():
                    raise Mismatch
                if not (yield from new_reader().read_slipped()):  # only the first call's opener was missing
                    raise Mismatch
                has_marker = True
            is_first = False
            yield from tape.skip_space()
            if self._gaps and self._gaps.markup.has_marker((yield from self._last_leftover())):
                has_marker = True
            if answer and (yield from tape.sees_any(answer.enders)):
                return has_marker
            if not (yield from tape.peek()):
                break
        if tape.cut:  # words may have been still to come
            raise Mismatch
        return has_marker

    def _fenced(self, new_reader: Callable[[], CallReader]) -> Reading[None]:
        tape = self._tape
        while True:
            yield from tape.skip_space()
            reader = new_reader()
            found = yield from reader.read(fenced_layouts(self._calls))
            if not found and not (reader.certain and (yield from reader.read_slipped())):
                raise Mismatch
            yield from tape.skip_space()
            if (yield from tape.accept(FENCE)):
                return

    def _rehearsal(self) -> CallReader:
        out = CallWriter(self._calls, lambda event: None, 0, False, self._tools, self._out.mends)
        return CallReader(self._tape, self._calls, self._tools, out, aside=None)

    # In the reasoning

    def end_reasoning(self, thoughts: WhitespaceTrimmer) -> Reading[bool]:
        """At a call opener in the reasoning. If calls end the reply from here, go back to that opener and return True.

        Otherwise the call was a draft, or no call at all, and what has been read goes out as reasoning.
        """
        tape, layouts = self._tape, [layout for layout in self._layouts() if not layout.at_start]
        tape.limit = self._max_held
        try:
            real = yield from self._rehearse(layouts)
            if real:
                real = not (yield from self._is_followed_by_text(layouts))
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

    def _is_followed_by_text(self, layouts: list[Layout]) -> Reading[bool]:
        """After a call: pass over any more of them, and say whether anything but the end of the message follows."""
        tape, reasoning, answer = self._tape, self._syntax.reasoning, self._syntax.answer
        # What ends any message follows a real call too.
        enders = [ender for ender in (answer.enders if answer else ()) if not reasoning or ender != reasoning.closer]
        while True:
            yield from tape.skip_space()
            tape.starved = False
            if not (yield from tape.peek()) or (yield from tape.sees_any(enders)):
                return False
            if (yield from tape.sees_any(self._calls.openers)):
                if not (yield from self._rehearse(layouts)):
                    return True
            elif tape.cut and tape.starved:  # in the middle of a marker
                return False
            elif tape.unread(1) in _QUOTES or not (yield from self._last_leftover()):
                return True

    def _rehearse(self, layouts: list[Layout]) -> Reading[bool]:
        """Pass over a run of calls, or one that was cut off, without sending it. If there is none, pass over less."""
        tape, reasoning = self._tape, self._syntax.reasoning
        closer = reasoning.closer if reasoning else "\0"
        start, tape.starved = tape.position, False
        try:
            reader = self._rehearsal()
            found = yield from reader.read(layouts)
            if not found and reader.certain:
                raise Mismatch
            # An unfinished draft can swallow the closer, and take its own end from the real call after it.
            after_closer = tape.since(start).partition(closer)[2]
            found = found and not any(opener in after_closer for opener in self._calls.openers)
        except Mismatch:
            found = tape.cut and tape.starved and closer not in tape.since(start)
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
