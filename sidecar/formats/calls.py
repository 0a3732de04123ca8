"""Reads a run of tool calls, in any of a format's layouts."""

import re
from collections.abc import Iterable

from sidecar.formats.call_writer import CallWriter
from sidecar.formats.codecs.elements import ElementReader
from sidecar.formats.codecs.json_text import read_arguments
from sidecar.formats.codecs.literals import LiteralReader
from sidecar.formats.codecs.pairs import PairReader
from sidecar.formats.heads import JSON_STARTS, HeadReader
from sidecar.formats.mends.gaps import Gaps
from sidecar.formats.mends.kinds import Mend
from sidecar.formats.mends.markup import TAG
from sidecar.formats.model import CallForm, CallFormat, Codec, Layout
from sidecar.formats.objects import ObjectReader
from sidecar.formats.slipped_heads import SlippedHeadReader
from sidecar.formats.tape import Mismatch, Reading, Tape, Write
from sidecar.formats.toolbox import Toolbox

_MAX_ASIDE = 64  # of stray text between the calls of a section
_WORDS = re.compile(r"[^<>\[\]{}]*\w[^<>\[\]{}]*")


class CallReader:
    """One attempt to read a run of calls at the tape's position.

    With an `aside` to take stray text, the run is for real: each complete call is sent and committed, so after a
    Mismatch the tape holds only what failed. Without one it is a rehearsal, which commits nothing.
    """

    def __init__(self, tape: Tape, calls: CallFormat, tools: Toolbox, out: CallWriter, aside: Write | None) -> None:
        self._tape = tape
        self._calls = calls
        self._tools = tools
        self._out = out
        self._aside = aside
        self._heads = HeadReader(tape, calls, tools, out)
        self._gaps = Gaps(tape, calls, tools) if out.mends else None
        self.past_head = False
        self._lacks_opener = False  # of the call itself, in a section

    @property
    def certain(self) -> bool:
        """The model meant a call: it wrote a marker, or named an offered tool."""
        return self._heads.certain

    def read(self, layouts: Iterable[Layout]) -> Reading[bool]:
        """False, with nothing read, if no head is here. Mismatch if a call starts and goes wrong."""
        start = self._tape.position
        for layout in layouts:
            try:
                yield from self._run(layout)
            except Mismatch:
                if self.past_head:
                    raise
                self._tape.check_limit()
                self._tape.seek(start)
                self._out.noted.clear()
            else:
                return True
        return False

    def read_slipped(self, expects_call: bool = False) -> Reading[bool]:
        """As `read`, for one call whose head is in no layout. If there is none, the writer may be left a name."""
        tape, start = self._tape, self._tape.position
        if self._gaps is None or (tape.cut and tape.starved):
            return False
        heads = SlippedHeadReader(tape, self._calls, self._tools, self._gaps)
        head = yield from heads.read(expects_call)
        if head is None:
            tape.seek(start)
            if heads.suspect:
                self._out.name, self._heads.certain = heads.suspect, True
            return False
        self._out.name, layout, form = head
        own_markers = TAG.findall(form.head.opener)[:1] if layout.opening.steps else []
        self._lacks_opener = any(marker not in tape.since(start) for marker in own_markers)
        self._out.noted.add(Mend.MARKUP)
        self._heads.certain = self.certain or self._out.name is not None
        yield from self._call(layout, form)
        self._deliver()
        return True

    def _run(self, layout: Layout) -> Reading[None]:
        opener = yield from self._tape.sees_any(layout.openers)
        if opener is not None and not layout.unmarked and not layout.is_slip:
            self._heads.certain = True
        if layout.openers and opener is None and not layout.opens_with_name:
            raise Mismatch
        if layout.is_slip:
            self._out.noted.add(Mend.UNMARKED if layout.unmarked else Mend.MARKUP)
        if opener == layout.opening.opener:
            if not (yield from self._accept(layout.opening.tokens)):
                raise Mismatch
            may_be_empty = not layout.unmarked and not self._out.noted
            if may_be_empty and (yield from self._accept(layout.closing.tokens)):
                self._deliver()
                return
        if not (yield from self._next_call(layout)):
            raise Mismatch
        if layout.opening.steps or layout.unmarked:
            yield from self._later_calls(layout)

    def _later_calls(self, layout: Layout) -> Reading[None]:
        tape = self._tape
        while not (yield from self._closed(layout)):
            end = tape.position
            yield from self._accept(layout.separator.tokens)
            if (yield from self._next_call(layout)):
                continue
            tape.seek(end)
            if _is_one_expression(layout):
                raise Mismatch
            if tape.cut and tape.starved:
                cut_inside_closing = "".join(layout.closing.tokens).startswith("".join(tape.unread().split()))
                if not cut_inside_closing:
                    raise Mismatch
                tape.skip_rest()
            elif (stray := (yield from self._stray_text(layout.closing.opener))) is not None:
                if any(opener in stray for opener in layout.call_openers):
                    raise Mismatch
                yield from self._accept(layout.closing.tokens)
                self._deliver(stray)
            return

    def _next_call(self, layout: Layout) -> Reading[bool]:
        tape, heads, start = self._tape, self._heads, self._tape.position
        yield from tape.skip_space()
        form, stray = (yield from heads.read(layout)), None
        if form is None and layout.opening.steps and layout.call_openers:
            tape.seek(start)
            if stray := (yield from self._stray_text(layout.call_openers[0])):
                form = yield from heads.read(layout)
        if form is None:
            return False
        if not layout.unmarked:
            heads.certain = True
        yield from self._call(layout, form)
        if not _is_one_expression(layout):
            self._deliver(stray)
        return True

    def _call(self, layout: Layout, form: CallForm) -> Reading[None]:
        """What follows the head."""
        self.past_head = True
        yield from self._arguments(layout, form)
        self._out.close_arguments()
        if layout.is_slip and layout.unmarked and not self._fits_its_tool():
            raise Mismatch
        yield from self._tail(layout, form)
        self._tape.check_limit()
        if self._out.streaming:  # the client has it, so whatever fails later in this run has to be reported
            self._heads.certain = True
        self._out.complete()

    def _fits_its_tool(self) -> bool:
        """A call that was streamed has been rehearsed, so it is known to."""
        return self._out.streaming or self._tools.takes(self._out.name, self._out.arguments)

    def _closed(self, layout: Layout) -> Reading[bool]:
        closed = yield from self._accept(layout.closing.tokens)
        if closed:
            self._deliver()
        return closed

    def _deliver(self, stray: str | None = None) -> None:
        if self._aside is not None:
            self._aside(stray or "")
            self._out.send()
            self._tape.commit()
        self._out.noted.clear()
        self._tape.starved = False

    def _stray_text(self, token: str) -> Reading[str | None]:
        """A few words that stand between here and a marker of the section."""
        start, starved = self._tape.position, self._tape.starved
        if not any(map(str.isalpha, token)):  # a lone bracket could as well belong to the words
            return None
        try:
            text = yield from self._tape.until(token, _MAX_ASIDE)
            if self._gaps is None or _WORDS.fullmatch(text):  # anything else may be a slip
                return text
        except Mismatch:
            pass
        self._tape.seek(start)
        self._tape.starved = starved  # text that merely ran out is not a call that was cut off
        return None

    def _arguments(self, layout: Layout, form: CallForm) -> Reading[None]:
        tape, out, closer = self._tape, self._out, form.tail.opener
        noted = out.noted if out.mends else None
        match form.codec:
            case Codec.JSON:
                if not (yield from tape.sees(closer)) and (yield from tape.sees_any(JSON_STARTS)):
                    yield from read_arguments(tape, out.write, noted)
            case Codec.OBJECT:
                yield from ObjectReader(tape, self._calls, layout, form, self._heads, out).read()
            case Codec.PYTHON | Codec.LITERAL:
                schema = self._tools.schema(out.name)
                if form.codec is Codec.PYTHON:
                    yield from LiteralReader(tape, out.write, noted=noted).keywords(closer, schema)
                else:
                    yield from LiteralReader(tape, out.write, self._calls.quote, noted).value(schema=schema)
            case Codec.PAIRS | Codec.ELEMENTS:
                reader = PairReader if form.codec is Codec.PAIRS else ElementReader
                yield from reader(tape, out, self._calls, layout, form, self._gaps, self._tools.schema(out.name)).read()

    def _tail(self, layout: Layout, form: CallForm) -> Reading[None]:
        """The arguments are complete, so the closers may be missing where the reply ends or the next call begins."""
        tape = self._tape
        for token in form.tail.tokens:
            yield from tape.skip_space()
            if (yield from tape.accept(token)):
                continue
            finished = not (yield from tape.peek()) and not tape.cut
            if finished:  # the closer may well be a stop token
                return
            if self._lacks_opener:
                raise Mismatch  # with neither of its own markers, it is more than a slip away from a call
            is_over = yield from tape.sees_any((*layout.call_openers, layout.closing.opener))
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
        return not (self._tape.cut and self._tape.starved) and (gap.ends_reply or gap.has_marker())

    def _accept(self, tokens: tuple[str, ...]) -> Reading[bool]:
        if not tokens:
            return False
        start = self._tape.position
        try:
            for token in tokens:
                yield from self._tape.expect(token)
        except Mismatch:
            self._tape.seek(start)
            return False
        return True


def _is_one_expression(layout: Layout) -> bool:
    """A bare list is known to be calls only once it has closed."""
    return layout.unmarked and bool(layout.closing.steps)
