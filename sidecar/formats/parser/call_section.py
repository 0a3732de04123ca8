"""Decides what becomes of the text at a place where calls may begin: calls, a cut call, a draft, or text."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

from sidecar.formats.parser.call_header import HeaderReader
from sidecar.formats.parser.call_reader import CallReader
from sidecar.formats.parser.call_writer import CallWriter
from sidecar.formats.parser.cursor import Cursor, Mismatch, Reading, TooMuchHeld
from sidecar.formats.parser.events import BadCall, Mend
from sidecar.formats.parser.gaps import Gaps
from sidecar.formats.parser.markup import fenced_layouts, offered_only, unmarked_layouts
from sidecar.formats.parser.quoting import span_closes
from sidecar.formats.parser.syntax import FENCE, Syntax
from sidecar.formats.parser.toolbox import Toolbox
from sidecar.formats.parser.whitespace import WhitespaceTrimmer
from sidecar.formats.spec.model import CallFormat, Layout
from sidecar.formats.spec.template import Field

_LANGUAGE = re.compile(r"\w*")
_LONGEST_LANGUAGE = 16
_QUOTES = "`\"'"
# What proved not to be a call is read again, as it may hold a real one. Few long stretches are, to keep time linear.
_LONG_STRETCH = 512
_LONG_REREADS = 16


class CallSectionReader:
    """Every reading starts at the cursor's anchor. Once `overflowed` is set, none may be started."""

    def __init__(
        self,
        cursor: Cursor,
        syntax: Syntax,
        tools: Toolbox,
        out: CallWriter,
        content: WhitespaceTrimmer,
        on_bad_call: Callable[[BadCall], None] | None,
    ) -> None:
        assert syntax.calls is not None
        self.bad_call: BadCall | None = None
        self.cut_off = False
        self.overflowed = False
        self._cursor = cursor
        self._syntax = syntax
        self._calls: CallFormat = syntax.calls
        self._tools = tools
        self._out = out
        self._content = content
        self._on_bad_call = on_bad_call
        self._rereads = _LONG_REREADS
        self._in_bad_call = False  # the markers that come next are those of a call that failed, and no slips
        self._gaps = Gaps(cursor, syntax.calls, tools) if out.mends else None
        self._layouts_in_text = syntax.layouts_in_text[out.mends]

    # In the answer

    def at_boundary(self, inside_answer: bool, expects_call: bool) -> Reading[bool]:
        """Read a section of calls, in any layout, or markup that is left over from one.

        Inside an answer's block, a bare name is only its first word.
        """
        layouts = self._syntax.layouts[self._out.mends]
        if inside_answer:
            layouts = tuple(layout for layout in layouts if not layout.opens_with_name)
        return self._read(layouts, expects_call=expects_call)

    def in_text(self, marker: str) -> Reading[bool]:
        """Read a section of calls. If none is here, at least the first character of the marker goes out as content."""
        cursor, start, layouts = self._cursor, self._cursor.position, self._layouts_in_text
        if self._content.code.in_code and (yield from self._is_example(layouts)):
            self._content.write(cursor.release())
            return False
        is_bare = marker in self._syntax.bare_call_starts
        if not self.overflowed and (yield from self._read(layouts, at_marker=not (is_bare or self._in_bad_call))):
            return True
        if cursor.position > start or self.overflowed:
            return False
        if cursor.cut_short and cursor.unread().startswith(self._syntax.control_tokens):
            cursor.skip_rest()
            return True
        glued = [layout for layout in self._calls.layouts if layout.after_text and not self._content.waiting]
        if glued and (yield from self._to_the_end(glued, may_be_fenced=False)):
            return True
        if is_bare and self._gaps and not (glued or self._in_bad_call) and (yield from self._lacking_opener()):
            return True
        self._step_past(start)
        self._content.write(cursor.release())
        return False

    def whole_answer(self, inside_answer: bool) -> Reading[bool]:
        """Read calls that have no marker, if nothing else follows. With text around them, they are an example.

        Bare JSON in a block that the model opened as its answer is that answer.
        """
        layouts = () if inside_answer else unmarked_layouts(self._calls)
        if (yield from self._to_the_end(layouts, may_be_fenced=True)):
            self._out.mended.add(Mend.UNMARKED)
            return True
        self._cursor.seek(self._cursor.anchor)
        return False

    def whole_block(self) -> Reading[bool]:
        """In a block that holds no calls: read calls to offered tools, if they are all that it holds."""
        if self._gaps and (yield from self._to_the_end(offered_only(self._calls), may_be_fenced=False)):
            return True
        self._cursor.seek(self._cursor.anchor)
        return False

    def _lacking_opener(self) -> Reading[bool]:
        """Read calls that have no opener but follow some text, if their closer ends the reply."""
        found = yield from self._to_the_end(unmarked_layouts(self._calls), may_be_fenced=False, needs_closer=True)
        if found:
            self._out.mended.add(Mend.MARKUP)
        return found

    def _is_example(self, layouts: tuple[Layout, ...]) -> Reading[bool]:
        """For a marker in code. If it is an example, it has been passed, with any calls that it opens.

        A call after a stray backtick, or one that ends the reply in a fence that was left open, is a call.
        """
        cursor, code, start = self._cursor, self._content.code, self._cursor.position
        try:
            with cursor.limited():
                if not (yield from self._dry_run(layouts)):
                    return True
                if code.fence:
                    is_example = (yield from self._is_followed_by_text(layouts)) or cursor.cut
                else:
                    is_closed = cursor.since(start).rstrip().endswith("`")
                    is_example = is_closed or (yield from span_closes(cursor, code.span))
                cursor.check_limit()
        except TooMuchHeld:
            return self._give_up()
        if not is_example:
            cursor.seek(start)
        return is_example

    def _leftover(self, only_last: bool = True) -> Reading[str]:
        return (yield from self._gaps.read_after_call(self._syntax.frame_markers, only_last)) if self._gaps else ""

    def is_recipient(self, header: str) -> bool:
        """Whether a block's header is the start of a call to an offered tool."""
        head = self._calls.layouts[0].forms[0].head
        if head.steps[1:2] != (Field("name"),) or not header.strip().startswith(head.opener):
            return False
        return header.strip().removeprefix(head.opener).partition("<")[0] in self._tools.offered

    def sees_header(self) -> Reading[bool]:
        """Whether the header of a call is next. The cursor is left anywhere."""
        headers = HeaderReader(self._cursor, self._calls, self._tools, self._out.for_dry_run())
        try:
            with self._cursor.limited():
                for layout in self._calls.layouts:
                    if (yield from headers.read(layout)):
                        return True
        except TooMuchHeld:
            return False
        return headers.certain  # it was cut off

    def _read(self, layouts: Iterable[Layout], at_marker: bool = False, expects_call: bool = False) -> Reading[bool]:
        self._cursor.ran_out = False
        try:
            with self._cursor.limited():
                return (yield from self._calls_or_bad_call(layouts, at_marker, expects_call))
        except TooMuchHeld:
            return self._give_up()
        finally:
            self._out.discard()

    def _calls_or_bad_call(self, layouts: Iterable[Layout], at_marker: bool, expects_call: bool) -> Reading[bool]:
        reader = self._reader()
        try:
            found = yield from reader.read(layouts)
            if not found and (at_marker or expects_call or reader.certain):
                found = yield from self._slip(reader, expects_call)
            if not found and reader.certain:
                raise Mismatch
        except Mismatch:
            self._in_bad_call = reader.certain and (reader.past_header or self._out.name is not None)
            found = self._failed_call(reader.certain)
        if found:
            self._in_bad_call = False
        return found

    def _slip(self, reader: CallReader, expects_call: bool) -> Reading[bool]:
        """Where no layout fits: read a call with a slip in its header, or markup that holds no call."""
        cursor = self._cursor
        if self._gaps is None or cursor.cut_short:
            return False
        if expects_call and not reader.certain and (yield from cursor.sees_any(self._syntax.frame_markers)):
            return False
        if not (expects_call or reader.certain) and (yield from self._gaps.closes_missed_call()):
            self._note_bad_call(BadCall(None))
            return False
        if (yield from reader.read_slipped(expects_call)):
            return True
        if self._out.name is not None or (cursor.cut_short and reader.certain):
            return False
        if expects_call:
            is_surplus = bool((yield from self._leftover(only_last=reader.certain or not self._out.count)))
        else:
            is_surplus = yield from self._gaps.read_empty_block()
        if is_surplus:
            self._out.mended.add(Mend.MARKUP)
        return is_surplus

    def _note_bad_call(self, call: BadCall) -> None:
        if self.bad_call is None:
            self.bad_call = call
        if self._on_bad_call:
            self._on_bad_call(call)

    def _on_text(self, text: str) -> None:
        self._content.write(text)
        self._content.mark()

    def _failed_call(self, certain: bool) -> bool:
        """Drop a call that was cut off, and return True; or turn a malformed one into content."""
        cursor, streamed = self._cursor, self._out.streaming
        cursor.check_limit()
        if certain and cursor.cut_short:
            self.cut_off = True
            cursor.skip_rest()
            cursor.commit()
            self._content.mark()
            return True
        if certain or streamed:
            self._note_bad_call(BadCall(self._out.name))
        if not streamed:  # reading it again could start the same call twice
            self._step_past(cursor.anchor)
        self._content.write(cursor.release())
        return False

    def _to_the_end(self, layouts: Iterable[Layout], may_be_fenced: bool, needs_closer: bool = False) -> Reading[bool]:
        """Send the calls that are next if they end the reply. Otherwise the cursor stays where that became clear."""
        cursor = self._cursor
        try:
            with cursor.limited():
                has_marker = yield from self._until_the_end(layouts, may_be_fenced, self._dry_reader)
                cursor.check_limit()
        except (Mismatch, TooMuchHeld):
            return False
        if needs_closer and not has_marker:
            return False
        cursor.seek(cursor.anchor)
        yield from self._until_the_end(layouts, may_be_fenced, self._reader)
        cursor.commit()
        return True

    def _until_the_end(
        self, layouts: Iterable[Layout], may_be_fenced: bool, new_reader: Callable[[], CallReader]
    ) -> Reading[bool]:
        """Returns whether a marker was left over after some call."""
        cursor, answer = self._cursor, self._syntax.answer
        is_first, has_marker = True, False
        while True:
            if may_be_fenced and (yield from cursor.accept(FENCE)):
                yield from cursor.run(_LANGUAGE, _LONGEST_LANGUAGE)
                yield from self._fenced(new_reader)
            elif not (yield from new_reader().read(layouts)):
                if is_first or not self._gaps or not (yield from self._gaps.ahead()).has_marker():
                    raise Mismatch
                if not (yield from new_reader().read_slipped()):  # only the first call's opener was missing
                    raise Mismatch
                has_marker = True
            is_first = False
            yield from cursor.skip_space()
            if self._gaps and self._gaps.markup.has_marker((yield from self._leftover())):
                has_marker = True
            if answer and (yield from cursor.sees_any(answer.enders)):
                return has_marker
            if not (yield from cursor.peek()):
                break
        if cursor.cut:  # words may have been still to come
            raise Mismatch
        return has_marker

    def _fenced(self, new_reader: Callable[[], CallReader]) -> Reading[None]:
        cursor = self._cursor
        while True:
            yield from cursor.skip_space()
            reader = new_reader()
            found = yield from reader.read(fenced_layouts(self._calls))
            if not found and not (reader.certain and (yield from reader.read_slipped())):
                raise Mismatch
            yield from cursor.skip_space()
            if (yield from cursor.accept(FENCE)):
                return

    def _reader(self) -> CallReader:
        return CallReader(self._cursor, self._calls, self._tools, self._gaps, self._out, self._on_text)

    def _dry_reader(self) -> CallReader:
        return CallReader(self._cursor, self._calls, self._tools, self._gaps, self._out.for_dry_run(), on_text=None)

    # In the reasoning

    def end_reasoning(self, thoughts: WhitespaceTrimmer) -> Reading[bool]:
        """At a call opener in the reasoning. If calls end the reply from here, go back to that opener and return True.

        Otherwise the call was a draft, or no call at all, and what has been read goes out as reasoning.
        """
        cursor, layouts = self._cursor, self._layouts_in_text
        try:
            with cursor.limited():
                real = (yield from self._dry_run(layouts)) and not (yield from self._is_followed_by_text(layouts))
                cursor.check_limit()
        except TooMuchHeld:
            return self._give_up()
        if real:
            cursor.seek(cursor.anchor)
        else:
            thoughts.write(cursor.release())
        return real

    def _is_followed_by_text(self, layouts: tuple[Layout, ...]) -> Reading[bool]:
        """After a call: pass over any more of them, and say whether anything but the end of the message follows."""
        cursor, reasoning, answer = self._cursor, self._syntax.reasoning, self._syntax.answer
        # What ends any message follows a real call too.
        enders = [ender for ender in (answer.enders if answer else ()) if not reasoning or ender != reasoning.closer]
        while True:
            yield from cursor.skip_space()
            cursor.ran_out = False
            if not (yield from cursor.peek()) or (yield from cursor.sees_any(enders)):
                return False
            if (yield from cursor.sees_any(self._calls.openers)):
                if not (yield from self._dry_run(layouts)):
                    return True
            elif cursor.cut_short:  # in the middle of a marker
                return False
            elif cursor.unread(1) in _QUOTES or not (yield from self._leftover()):
                return True

    def _dry_run(self, layouts: tuple[Layout, ...]) -> Reading[bool]:
        """Pass over a section, or one that was cut off, without sending its calls. If there is none, pass over less."""
        cursor, reasoning = self._cursor, self._syntax.reasoning
        closer = reasoning.closer if reasoning else "\0"
        start, cursor.ran_out = cursor.position, False
        try:
            reader = self._dry_reader()
            found = yield from reader.read(layouts)
            if not found and reader.certain:
                raise Mismatch
            # An unfinished draft can swallow the closer, and take its own end from the real call after it.
            after_closer = cursor.since(start).partition(closer)[2]
            found = found and not any(opener in after_closer for opener in self._calls.openers)
        except Mismatch:
            found = cursor.cut_short and closer not in cursor.since(start)
            if found:
                cursor.skip_rest()
        if not found:
            cursor.check_limit()
            self._step_past(start)
        return found

    def _step_past(self, start: int) -> None:
        """Go on from one character into what was not a call; or from where it failed, if rereading is used up."""
        cursor = self._cursor
        if cursor.position - start > _LONG_STRETCH:
            if not self._rereads:
                return
            self._rereads -= 1
        cursor.seek(start)
        if not cursor.exhausted:
            cursor.skip(1)

    def _give_up(self) -> Literal[False]:
        self.overflowed = True
        self._cursor.seek(self._cursor.anchor)
        return False
