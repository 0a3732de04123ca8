"""Reads the header of one call: the markup that names the tool, up to the arguments."""

import re
from dataclasses import replace
from functools import lru_cache

from sidecar.formats.parser.call_writer import CallWriter
from sidecar.formats.parser.cursor import Cursor, Markers, Mismatch, Reading, markers_of
from sidecar.formats.parser.gaps import NAME, Found, Gap, Gaps
from sidecar.formats.parser.markup import markup_of
from sidecar.formats.parser.toolbox import Toolbox
from sidecar.formats.spec.model import CallForm, CallFormat, Codec, Layout
from sidecar.schema.view import Schema

JSON_STARTS = ("{", '"', "null")
_MAX_FIELD = 256
_DIGITS = re.compile(r"[0-9]*")
_FIRST_KEY = re.compile(r'\{\s*"?(\w+)')

Header = tuple[str | None, Layout, CallForm]
"""The tool, unless the arguments name it, and how to read them."""


@lru_cache(maxsize=64)
def _name_characters(but: str) -> re.Pattern[str]:
    return re.compile(rf"[\w{re.escape(''.join(sign for sign in '.:/@-' if sign not in but))}]*")


@lru_cache(maxsize=256)
def _marks_of_heads(layout: Layout) -> Markers:
    return markers_of("{", *(mark for form in layout.forms for mark in form.head.tokens))


class HeaderReader:
    """A header that fits is read and its name given to the writer. Otherwise the cursor stays where it was."""

    def __init__(self, cursor: Cursor, calls: CallFormat, tools: Toolbox, out: CallWriter) -> None:
        self.certain = False  # the model meant a call: it wrote a marker, or named an offered tool
        self._cursor = cursor
        self._calls = calls
        self._tools = tools
        self._out = out

    def read(self, layout: Layout) -> Reading[CallForm | None]:
        """The first of the layout's forms that fits."""
        start, certain = self._cursor.position, self.certain
        for form in layout.forms:
            try:
                self._out.take_name((yield from self._header(layout, form)))
            except Mismatch:
                self._cursor.seek(start)
                if not self._cursor.cut_short:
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

    def _header(self, layout: Layout, form: CallForm) -> Reading[str | None]:
        cursor, name = self._cursor, None
        starts = self._argument_starts(layout, form)
        for step, token in form.head.followed:
            if isinstance(step, str):
                yield from cursor.expect(step)
            elif step.name == "name":
                written = yield from self._name((token,) if token else starts)
                name = self.named(written, must_be_offered=layout.is_slip or layout.unmarked)
            elif step.name == "index":
                yield from cursor.run(_DIGITS, _MAX_FIELD)
            else:
                written = yield from self._field(layout, form, step.name, token)
                if layout.is_slip and step.name == "id" and not NAME.fullmatch(written):
                    raise Mismatch
                if step.name == "id" and name is None and self._calls.id_template:
                    name = self._tools.name_in(written, self._calls.id_template)
        if form.codec is None and self._out.mends and (yield from cursor.sees("{")):
            raise Mismatch  # it has arguments after all, behind the wrong marker
        if starts:
            yield from cursor.skip_space()
            if not (yield from cursor.sees_any(starts)) and not (yield from self._ends_bare(layout, form)):
                raise Mismatch
        return name

    def _field(self, layout: Layout, form: CallForm, field: str, token: str) -> Reading[str]:
        """An id, or text that is skipped."""
        written = (yield from self._cursor.until(token, _MAX_FIELD)).strip()
        if markers_of(*layout.call_openers, *form.tail.tokens).whole(written):
            raise Mismatch  # the token that ended it belongs to a later call
        if field == "id" and (_marks_of_heads(layout).whole(written) or markup_of(self._calls).has_marker(written)):
            raise Mismatch  # it has run over a marker, or over the start of arguments that another form refused
        return written

    def _argument_starts(self, layout: Layout, form: CallForm) -> tuple[str, ...]:
        """What may follow the header; empty if anything may."""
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
        if not (yield from self._cursor.peek()):
            return not self._cursor.cut
        answer = self._calls.framing.answer
        return bool((yield from self._cursor.sees_any((*layout.call_openers, *(answer.enders if answer else ())))))

    def _name(self, following: tuple[str, ...]) -> Reading[str]:
        cursor, start = self._cursor, self._cursor.position
        for name in (yield from self._tools.odd_names_ahead(cursor)):
            cursor.skip(len(self._calls.escape(name)))
            yield from cursor.skip_space()
            if (yield from cursor.sees_any(following)):
                return name
            cursor.seek(start)
        yield from cursor.skip_space()
        spaced = cursor.position > start
        name = yield from cursor.run(_name_characters("".join(token[0] for token in following)), _MAX_FIELD)
        # Prose about the markers, such as "<call> and </call>", names no tool.
        if name not in self._tools.offered and (spaced or not NAME.fullmatch(name)):
            raise Mismatch
        return name


class SlippedHeaderReader:
    """Reads a header whose markup fits none of the format's forms, by where its gaps lead."""

    def __init__(self, cursor: Cursor, calls: CallFormat, tools: Toolbox, gaps: Gaps) -> None:
        self.suspect: str | None = None  # the tool that a header which could not be read seems to be for
        self._cursor = cursor
        self._calls = calls
        self._tools = tools
        self._gaps = gaps
        self._layout = calls.layouts[0]
        self._form = self._layout.forms[0]

    def read(self, expects_call: bool) -> Reading[Header | None]:
        """Leaves the cursor at the arguments; or anywhere, if there is no header. An expected one needs no marker."""
        gap = yield from self._gaps.ahead()
        name = next(gap.names(), None)
        is_marked = gap.has_marker(name.start if name else None)
        if not (is_marked or expects_call):
            return None
        layout = replace(self._layout, is_slip=True, unmarked=not is_marked)
        key = self._key(gap, self._tools.every_key)
        if key and key.word not in self._tools.every_key.declared:
            key = None
        if name and not (key and key.start <= name.start):
            self._cursor.skip(name.end)
            form = yield from self._form_after(name.word, is_marked)
            return (name.word, replace(layout, unmarked=False), form) if form else None
        if key:
            return self._named_by_key(gap, key, layout)
        if not gap.text.startswith("{", gap.length):
            return None
        first_key = _FIRST_KEY.match(gap.text, gap.length)
        if self._form.codec is not Codec.OBJECT and first_key and first_key[1] != self._calls.name_key:
            self.suspect = self._tools.name_with_key(first_key[1]) if is_marked else None
            return None
        self._cursor.skip(gap.length)
        return None, layout, replace(self._form, codec=Codec.OBJECT)

    def _key(self, gap: Gap, schema: Schema) -> Found | None:
        return gap.key(self._calls.pair, schema) if self._calls.pair else None

    def _named_by_key(self, gap: Gap, key: Found, layout: Layout) -> Header | None:
        """The name was lost with its marker. If the call's opener is gone too, the name may be in the text before."""
        self.suspect = self._tools.name_with_key(key.word)
        is_opened = gap.markup.lstrip().startswith(self._gaps.markup.openers)
        if self.suspect is None or not is_opened or gap.has_strange_word(before=key.start):
            return None
        return self.suspect, layout, self._form

    def _form_after(self, name: str, is_marked: bool) -> Reading[CallForm | None]:
        gap = yield from self._gaps.ahead()
        schema, form = self._tools.schema(name), self._form
        key = self._key(gap, schema)
        end = self._next_call(gap, name, key)
        if key and key.start <= end:
            return form
        if form.codec is Codec.PYTHON and (bracket := gap.markup.find("(", 0, end)) >= 0:
            self._cursor.skip(bracket + 1)
            return form
        brace = gap.text.find("{", 0, end + 1)
        if brace >= 0 and (is_marked or gap.has_marker(brace) or form.head.fields):
            self._cursor.skip(brace)
            return replace(form, codec=self._codec_of_braces())
        is_over = gap.ends_reply or end < gap.length
        if is_over and gap.has_marker(end) and not schema.required:
            return replace(form, codec=None)
        if gap.has_marker(end):
            self.suspect = name
        return None

    def _next_call(self, gap: Gap, name: str, key: Found | None) -> int:
        """Where another call is named, or else the end of the markup. Some formats name a tool twice in one header."""
        closers = [token for token in self._form.tail.tokens if any(map(str.isalpha, token))]
        for other in gap.names():
            is_closed = any(closer in gap.text[: other.start] for closer in closers)
            if (other.word != name or is_closed) and not (key and key.start == other.start):
                return max(other.start - 1, 0)
        return gap.length

    def _codec_of_braces(self) -> Codec:
        if self._form.codec is Codec.LITERAL:
            return Codec.LITERAL
        # Such a format has the name before the object too.
        return Codec.OBJECT if self._form.codec is Codec.OBJECT and self._form.head.fields else Codec.JSON
