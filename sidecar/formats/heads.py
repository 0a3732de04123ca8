"""Reads the head of one call: the markup that names the tool, up to the arguments."""

import re
from functools import lru_cache

from sidecar.formats.call_writer import CallWriter
from sidecar.formats.mends.markup import markup_of
from sidecar.formats.model import CallForm, CallFormat, Codec, Layout
from sidecar.formats.tape import Mismatch, Reading, Tape
from sidecar.formats.toolbox import Toolbox

JSON_STARTS = ("{", '"', "null")
_MAX_FIELD = 256
_NAME = re.compile(r"\w[\w.:/@-]*")
_DIGITS = re.compile(r"[0-9]*")


@lru_cache(maxsize=64)
def _name_characters(but: str) -> re.Pattern[str]:
    return re.compile(rf"[\w{re.escape(''.join(sign for sign in '.:/@-' if sign not in but))}]*")


class HeadReader:
    """A head that fits is read and its name given to the writer. Otherwise the tape stays where it was."""

    def __init__(self, tape: Tape, calls: CallFormat, tools: Toolbox, out: CallWriter) -> None:
        self.certain = False  # the model meant a call: it wrote a marker, or named an offered tool
        self._tape = tape
        self._calls = calls
        self._tools = tools
        self._out = out

    def read(self, layout: Layout) -> Reading[CallForm | None]:
        """The first of the layout's forms that fits."""
        start, certain = self._tape.position, self.certain
        for form in layout.forms:
            try:
                self._out.take_name((yield from self._head(layout, form)))
            except Mismatch:
                self._tape.seek(start)
                if not (self._tape.cut and self._tape.starved):
                    self.certain = certain  # a tool's name with no call around it is only a word
            else:
                return form
        return None

    def named(self, name: object, must_be_offered: bool) -> str:
        """What stands in the place of a name, if it can be one."""
        if not isinstance(name, str) or not name:
            raise Mismatch
        if name in self._tools.offered:
            self.certain = True
        elif must_be_offered and not (self._out.mends and self._tools.name_meant(name)):
            raise Mismatch
        return name

    def _head(self, layout: Layout, form: CallForm) -> Reading[str | None]:
        tape, name = self._tape, None
        starts = self._argument_starts(layout, form)
        for step, token in form.head.followed:
            if isinstance(step, str):
                yield from tape.expect(step)
            elif step.name == "name":
                written = yield from self._name((token,) if token else starts)
                name = self.named(written, must_be_offered=layout.is_slip or layout.unmarked)
            elif step.name == "index":
                yield from tape.run(_DIGITS, _MAX_FIELD)
            else:
                written = yield from self._field(layout, form, step.name, token)
                if layout.is_slip and step.name == "id" and not _NAME.fullmatch(written):
                    raise Mismatch
                if step.name == "id" and name is None and self._calls.id_template:
                    name = self._tools.name_in(written, self._calls.id_template)
        if form.codec is None and self._out.mends and (yield from tape.sees("{")):
            raise Mismatch  # it has arguments after all, behind the wrong marker
        if starts:
            yield from tape.skip_space()
            if not (yield from tape.sees_any(starts)) and not (yield from self._ends_bare(layout, form)):
                raise Mismatch
        return name

    def _field(self, layout: Layout, form: CallForm, field: str, token: str) -> Reading[str]:
        """An id, or text that is skipped."""
        written = (yield from self._tape.until(token, _MAX_FIELD)).strip()
        if any(marker in written for marker in (*layout.call_openers, *form.tail.tokens)):
            raise Mismatch  # the token that ended it belongs to a later call
        marks = ("{", *(mark for other in layout.forms for mark in other.head.tokens))
        if field == "id" and (any(mark in written for mark in marks) or markup_of(self._calls).has_marker(written)):
            raise Mismatch  # it has run over a marker, or over the start of arguments that another form refused
        return written

    def _argument_starts(self, layout: Layout, form: CallForm) -> tuple[str, ...]:
        """What may follow the head; empty if anything may."""
        pair = layout.pair or self._calls.pair
        match form.codec:
            case Codec.JSON:
                return (*JSON_STARTS, *form.tail.tokens[:1])
            case Codec.OBJECT | Codec.LITERAL:
                return ("{",)
            case Codec.PAIRS | Codec.ELEMENTS if pair:
                return pair.head.opener, form.tail.opener
        return ()

    def _ends_bare(self, layout: Layout, form: CallForm) -> Reading[bool]:
        """Whether a call that has no closer ends right after the marker where JSON arguments would begin."""
        if form.codec is not Codec.JSON or form.tail.steps or not isinstance(form.head.steps[-1], str):
            return False
        if not (yield from self._tape.peek()):
            return not self._tape.cut
        answer = self._calls.framing.answer
        return bool((yield from self._tape.sees_any((*layout.call_openers, *(answer.enders if answer else ())))))

    def _name(self, following: tuple[str, ...]) -> Reading[str]:
        tape, start = self._tape, self._tape.position
        for name in (yield from self._tools.odd_names_ahead(tape)):
            tape.skip(len(self._calls.escape(name)))
            yield from tape.skip_space()
            if (yield from tape.sees_any(following)):
                return name
            tape.seek(start)
        yield from tape.skip_space()
        spaced = tape.position > start
        name = yield from tape.run(_name_characters("".join(token[0] for token in following)), _MAX_FIELD)
        # Prose about the markers, such as "<call> and </call>", names no tool.
        if name not in self._tools.offered and (spaced or not _NAME.fullmatch(name)):
            raise Mismatch
        return name
