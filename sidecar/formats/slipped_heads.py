"""Reads the head of a call whose markup fits none of the format's forms, by where its gaps lead (see `mends.gaps`)."""

import re
from dataclasses import replace

from sidecar.formats.mends.gaps import Found, Gap, Gaps
from sidecar.formats.model import CallForm, CallFormat, Codec, Layout
from sidecar.formats.tape import Reading, Tape
from sidecar.formats.toolbox import Toolbox
from sidecar.schema.view import Schema

_FIRST_KEY = re.compile(r'\{\s*"?(\w+)')

Head = tuple[str | None, Layout, CallForm]
"""The tool, unless the arguments name it, and how to read them."""


class SlippedHeadReader:
    def __init__(self, tape: Tape, calls: CallFormat, tools: Toolbox, gaps: Gaps) -> None:
        self.suspect: str | None = None  # the tool that a head which could not be read seems to be for
        self._tape = tape
        self._calls = calls
        self._tools = tools
        self._gaps = gaps
        self._layout = calls.layouts[0]
        self._form = self._layout.forms[0]

    def read(self, expects_call: bool) -> Reading[Head | None]:
        """Leaves the tape at the arguments; or anywhere, if there is no head. An expected one needs no marker."""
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
            self._tape.skip(name.end)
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
        self._tape.skip(gap.length)
        return None, layout, replace(self._form, codec=Codec.OBJECT)

    def _key(self, gap: Gap, schema: Schema) -> Found | None:
        return gap.key(self._calls.pair, schema) if self._calls.pair else None

    def _named_by_key(self, gap: Gap, key: Found, layout: Layout) -> Head | None:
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
            self._tape.skip(bracket + 1)
            return form
        brace = gap.text.find("{", 0, end + 1)
        if brace >= 0 and (is_marked or gap.has_marker(brace) or form.head.fields):
            self._tape.skip(brace)
            return replace(form, codec=self._codec_of_braces())
        is_over = gap.ends_reply or end < gap.length
        if is_over and gap.has_marker(end) and not schema.required:
            return replace(form, codec=None)
        if gap.has_marker(end):
            self.suspect = name
        return None

    def _next_call(self, gap: Gap, name: str, key: Found | None) -> int:
        """Where another call is named, or else the end of the markup. Some formats name a tool twice in one head."""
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
