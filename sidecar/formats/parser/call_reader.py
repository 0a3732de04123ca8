"""Reads a section of tool calls, in any of a format's layouts."""

import re
from collections.abc import Iterable

from sidecar.formats.parser.call_header import JSON_STARTS, HeaderReader, SlippedHeaderReader
from sidecar.formats.parser.call_writer import CallWriter
from sidecar.formats.parser.codecs.elements import ElementReader
from sidecar.formats.parser.codecs.json_text import read_arguments
from sidecar.formats.parser.codecs.literals import LiteralReader
from sidecar.formats.parser.codecs.objects import ObjectReader
from sidecar.formats.parser.codecs.pairs import PairReader
from sidecar.formats.parser.cursor import Cursor, Mismatch, Reading, Write
from sidecar.formats.parser.events import Mend
from sidecar.formats.parser.gaps import Gaps
from sidecar.formats.parser.markup import TAG
from sidecar.formats.parser.toolbox import Toolbox
from sidecar.formats.spec.model import CallForm, CallFormat, Codec, Layout

_MAX_STRAY_TEXT = 64  # of stray text between the calls of a section
_WORDS = re.compile(r"[^<>\[\]{}]*\w[^<>\[\]{}]*")


class CallReader:
    """One attempt to read a section of calls at the cursor's position.

    With an `on_text` to take stray text, the reading is for real: each complete call is sent and committed, so after a
    Mismatch the cursor holds only what failed. Without one it is a dry run, which commits nothing.
    """

    def __init__(
        self,
        cursor: Cursor,
        calls: CallFormat,
        tools: Toolbox,
        gaps: Gaps | None,
        out: CallWriter,
        on_text: Write | None,
    ) -> None:
        """`gaps` is None if slips are not mended."""
        self._cursor = cursor
        self._calls = calls
        self._tools = tools
        self._out = out
        self._on_text = on_text
        self._headers = HeaderReader(cursor, calls, tools, out)
        self._gaps = gaps
        self.past_header = False
        self._lacks_opener = False  # of the call itself, in a section

    @property
    def certain(self) -> bool:
        """The model meant a call: it wrote a marker, or named an offered tool."""
        return self._headers.certain

    def read(self, layouts: Iterable[Layout]) -> Reading[bool]:
        """False, with nothing read, if no header is here. Mismatch if a call starts and goes wrong."""
        start = self._cursor.position
        for layout in layouts:
            try:
                yield from self._section(layout)
            except Mismatch:
                if self.past_header:
                    raise
                self._cursor.check_limit()
                self._cursor.seek(start)
                self._out.noted.clear()
            else:
                return True
        return False

    def read_slipped(self, expects_call: bool = False) -> Reading[bool]:
        """As `read`, for one call whose header is in no layout. If there is none, the writer may be left a name."""
        cursor, start = self._cursor, self._cursor.position
        if self._gaps is None or cursor.cut_short:
            return False
        headers = SlippedHeaderReader(cursor, self._calls, self._tools, self._gaps)
        header = yield from headers.read(expects_call)
        if header is None:
            cursor.seek(start)
            if headers.suspect:
                self._out.name, self._headers.certain = headers.suspect, True
            return False
        self._out.name, layout, form = header
        own_markers = TAG.findall(form.head.opener)[:1] if layout.opening.steps else []
        self._lacks_opener = any(marker not in cursor.since(start) for marker in own_markers)
        self._out.noted.add(Mend.MARKUP)
        self._headers.certain = self.certain or self._out.name is not None
        yield from self._call(layout, form)
        self._deliver()
        return True

    def _section(self, layout: Layout) -> Reading[None]:
        opener = yield from self._cursor.sees_any(layout.openers)
        if opener is not None and not layout.unmarked and not layout.is_slip:
            self._headers.certain = True
        if layout.openers and opener is None and not layout.opens_with_name:
            raise Mismatch
        if layout.is_slip:
            self._out.noted.add(Mend.UNMARKED if layout.unmarked else Mend.MARKUP)
        if opener == layout.opening.opener:
            if not (yield from self._cursor.accept_all(layout.opening.tokens)):
                raise Mismatch
            may_be_empty = not layout.unmarked and not self._out.noted
            if may_be_empty and (yield from self._cursor.accept_all(layout.closing.tokens)):
                self._deliver()
                return
        if not (yield from self._next_call(layout)):
            raise Mismatch
        if layout.opening.steps or layout.unmarked:
            yield from self._later_calls(layout)

    def _later_calls(self, layout: Layout) -> Reading[None]:
        cursor = self._cursor
        while not (yield from cursor.accept_all(layout.closing.tokens)):
            end = cursor.position
            yield from cursor.accept_all(layout.separator.tokens)
            if (yield from self._next_call(layout)):
                continue
            cursor.seek(end)
            if _is_one_expression(layout):
                raise Mismatch
            if cursor.cut_short:
                cut_inside_closing = "".join(layout.closing.tokens).startswith("".join(cursor.unread().split()))
                if not cut_inside_closing:
                    raise Mismatch
                cursor.skip_rest()
            elif (stray := (yield from self._stray_text(layout.closing.opener))) is not None:
                if any(opener in stray for opener in layout.call_openers):
                    raise Mismatch
                yield from cursor.accept_all(layout.closing.tokens)
                self._deliver(stray)
            return
        self._deliver()

    def _next_call(self, layout: Layout) -> Reading[bool]:
        cursor, headers, start = self._cursor, self._headers, self._cursor.position
        yield from cursor.skip_space()
        form, stray = (yield from headers.read(layout)), None
        if form is None and layout.opening.steps and layout.call_openers:
            cursor.seek(start)
            if stray := (yield from self._stray_text(layout.call_openers[0])):
                form = yield from headers.read(layout)
        if form is None:
            return False
        if not layout.unmarked:
            headers.certain = True
        yield from self._call(layout, form)
        if not _is_one_expression(layout):
            self._deliver(stray)
        return True

    def _call(self, layout: Layout, form: CallForm) -> Reading[None]:
        """What follows the header."""
        self.past_header = True
        yield from self._arguments(layout, form)
        self._out.close_arguments()
        if layout.is_slip and layout.unmarked and not self._fits_its_tool():
            raise Mismatch
        yield from self._tail(layout, form)
        self._cursor.check_limit()
        if self._out.streaming:  # the client has it, so whatever fails later in this section has to be reported
            self._headers.certain = True
        self._out.complete()

    def _fits_its_tool(self) -> bool:
        """A call that was streamed has been read in a dry run, so it is known to."""
        return self._out.streaming or self._tools.takes(self._out.name, self._out.arguments)

    def _deliver(self, stray: str | None = None) -> None:
        if self._on_text is not None:
            self._on_text(stray or "")
            self._out.send()
            self._cursor.commit()
        self._out.noted.clear()
        self._cursor.ran_out = False

    def _stray_text(self, token: str) -> Reading[str | None]:
        """A few words that stand between here and a marker of the section."""
        start, ran_out = self._cursor.position, self._cursor.ran_out
        if not any(map(str.isalpha, token)):  # a lone bracket could as well belong to the words
            return None
        try:
            text = yield from self._cursor.until(token, _MAX_STRAY_TEXT)
            if self._gaps is None or _WORDS.fullmatch(text):  # anything else may be a slip
                return text
        except Mismatch:
            pass
        self._cursor.seek(start)
        self._cursor.ran_out = ran_out  # text that merely ran out is not a call that was cut off
        return None

    def _arguments(self, layout: Layout, form: CallForm) -> Reading[None]:
        cursor, out, closer = self._cursor, self._out, form.tail.opener
        noted = out.noted if out.mends else None
        match form.codec:
            case Codec.JSON:
                if not (yield from cursor.sees(closer)) and (yield from cursor.sees_any(JSON_STARTS)):
                    yield from read_arguments(cursor, out.write, noted)
            case Codec.OBJECT:
                yield from ObjectReader(cursor, self._calls, layout, form, self._headers, out).read()
            case Codec.PYTHON | Codec.LITERAL:
                schema = self._tools.schema(out.name)
                if form.codec is Codec.PYTHON:
                    yield from LiteralReader(cursor, out.write, noted=noted).keywords(closer, schema)
                else:
                    yield from LiteralReader(cursor, out.write, self._calls.quote, noted).value(schema=schema)
            case Codec.PAIRS | Codec.ELEMENTS:
                reader = PairReader if form.codec is Codec.PAIRS else ElementReader
                yield from reader(
                    cursor, out, self._calls, layout, form, self._gaps, self._tools.schema(out.name)
                ).read()

    def _tail(self, layout: Layout, form: CallForm) -> Reading[None]:
        """The arguments are complete, so the closers may be missing where the reply ends or the next call begins."""
        cursor = self._cursor
        for token in form.tail.tokens:
            yield from cursor.skip_space()
            if (yield from cursor.accept(token)):
                continue
            finished = not (yield from cursor.peek()) and not cursor.cut
            if finished:  # the closer may well be a stop token
                return
            if self._lacks_opener:
                raise Mismatch  # with neither of its own markers, it is more than a slip away from a call
            is_over = yield from cursor.sees_any((*layout.call_openers, layout.closing.opener))
            if not is_over and not (yield from self._ends_by_slip()):
                raise Mismatch
            if self._out.mends:
                self._out.noted.add(Mend.MARKUP)
            return

    def _ends_by_slip(self) -> Reading[bool]:
        """Whether other markup stands in the closer's place. It is left for what follows the call to read."""
        if self._gaps is None:
            return False
        gap = yield from self._gaps.ahead()
        return not self._cursor.cut_short and (gap.ends_reply or gap.has_marker())


def _is_one_expression(layout: Layout) -> bool:
    """A bare list is known to be calls only once it has closed."""
    return layout.unmarked and bool(layout.closing.steps)
