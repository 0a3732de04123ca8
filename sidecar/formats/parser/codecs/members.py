"""What flat pairs and nested elements share: arguments that stand one by one between markers, with no escaping."""

import re
from collections.abc import Callable, Iterator

from sidecar.formats.parser.call_writer import CallWriter
from sidecar.formats.parser.codecs.json_text import escaped, quoted
from sidecar.formats.parser.codecs.values import ValueWriter
from sidecar.formats.parser.cursor import Cursor, Markers, Mismatch, Reading, Write
from sidecar.formats.parser.events import Mend
from sidecar.formats.parser.gaps import Found, Gap, Gaps
from sidecar.formats.parser.markup import TAG
from sidecar.formats.parser.passers import Passer
from sidecar.formats.spec.model import CallForm, CallFormat, Layout
from sidecar.schema.view import Schema

_MAX_FIELD = 256
_NO_KEY = re.compile(r"[<>\"\n]|\A/")
_REST_OF_TAG = re.compile(r"""["']?(?: +\w+=["']?(?P<type>\w*)["']?)*>?""")
_LAST_TAG = re.compile(r"(?:<[^<>\n]{0,64}>?)?\n?\Z")
_LONGEST_TAG = 67
_BETWEEN_MARKERS = " \n,;"


class ValueText:
    """Passes a value's text on, but for a tag or a line break at its end, which may be what is left of its closer."""

    def __init__(self, value: ValueWriter) -> None:
        self.last = ""
        self._value = value
        self._write = value.write

    def passer(self, stops: Markers) -> Passer | None:
        """It keeps back the line breaks that this and the ValueWriter would: one each, if that pads with one."""
        if self.last or not self._value.is_flowing or self._value.trail not in ("", "\n"):
            return None
        most_held, held = 1 + len(self._value.trail), ""
        first_characters = stops.first_characters | {"<"}

        def pass_value(text: str) -> str | None:
            nonlocal held
            if not first_characters.isdisjoint(text) and ("<" in text or stops.whole(text) or stops.partial(text)):
                return None
            text, held = held + text, ""
            if text[-1] == "\n":
                end = max(len(text.rstrip("\n")), len(text) - most_held)
                text, held = text[:end], text[end:]
            return escaped(text)

        return pass_value

    def write(self, piece: str) -> None:
        text = self.last + piece
        end = len(text)
        if "<" in text or text.endswith("\n"):
            last = _LAST_TAG.search(text, max(end - _LONGEST_TAG, 0))
            end = last.start() if last else end
        self.last = text[end:]
        if end:
            self._write(text[:end])

    def close(self) -> None:
        if self.last:
            self._write(self.last)


class MemberReader:
    """Reads the arguments of one call. `gaps` is None if slips are not mended."""

    def __init__(
        self,
        cursor: Cursor,
        out: CallWriter,
        calls: CallFormat,
        layout: Layout,
        form: CallForm,
        gaps: Gaps | None,
        schema: Schema,
    ) -> None:
        pair = layout.pair or calls.pair
        assert pair is not None
        self._cursor = cursor
        self._write: Write = out.write
        self._name = out.name
        self._noted = out.noted
        self._calls = calls
        self._pair = pair
        self._layout = layout
        self._tail = form.tail
        self._gaps = gaps
        self._schema = schema
        self._seen: set[str] = set()

    def read(self) -> Reading[None]:
        self._write("{")
        while fields := (yield from self._next_head()):
            self._write(f"{', ' if self._seen else ''}{quoted(fields['key'])}: ")
            self._seen.add(fields["key"])
            yield from self._member(fields)
        self._write("}")

    def _member(self, fields: dict[str, str]) -> Reading[None]:
        """Read the value after a head, and its closer."""
        raise NotImplementedError

    def _next_head(self) -> Reading[dict[str, str] | None]:
        """None at the end of the arguments."""
        cursor = self._cursor
        is_at_tail = yield from self._cursor.is_at(self._tail.opener)
        if self._gaps is None:
            return None if is_at_tail else (yield from self._head())
        if is_at_tail and (self._seen >= self._schema.declared.keys() or (yield from self._ahead(self._ends_plainly))):
            return None
        start = cursor.position
        try:
            fields = yield from self._head()
            is_key = self._may_be_key(fields["key"])
            if is_key and not _NO_KEY.search(fields.get("type", "")):
                return fields
        except Mismatch:
            pass
        cursor.seek(start)
        return (yield from self._slipped_head(self._gaps, is_at_tail))

    def _may_be_key(self, key: str) -> bool:
        """A head with a slip can pass for a right one whose key is markup."""
        if key in self._schema.declared:
            return True
        return not _NO_KEY.search(key) and self._pair.head.render(key=key) not in self._layout.openers

    def _head(self) -> Reading[dict[str, str]]:
        """The fields of the markup before a value."""
        fields = {}
        for step, token in self._pair.head.followed:
            if isinstance(step, str):
                yield from self._cursor.expect(step)
            else:
                text = yield from self._cursor.until(token, _MAX_FIELD)
                fields[step.name] = self._calls.unescape(text.strip())
        return fields

    def _ends_plainly(self) -> Reading[bool]:
        """At the call's closer, which may also stand in the place of another argument's opener."""
        cursor, layout, ran_out = self._cursor, self._layout, self._cursor.ran_out
        cursor.skip(len(self._tail.opener))
        yield from cursor.skip_space()
        later = (*self._tail.tokens[1:], layout.closing.opener, *layout.call_openers)
        is_plain = not (yield from cursor.peek()) or bool((yield from cursor.sees_any(later)))
        cursor.ran_out = ran_out
        return is_plain

    def _slipped_head(self, gaps: Gaps, is_at_tail: bool) -> Reading[dict[str, str] | None]:
        gap = yield from gaps.ahead()
        if key := self._key_in(gap):
            self._noted.add(Mend.MARKUP)
            self._cursor.skip(key.end)
            return {"key": key.word} | (yield from self._rest_of_head(gaps))
        lost_a_key = not self._ends_call(gap) and self._pair.tail.opener in gap.text[gap.length :]
        if lost_a_key or not (is_at_tail or self._ends_call(gap)):
            raise Mismatch
        return None

    def _rest_of_head(self, gaps: Gaps) -> Reading[dict[str, str]]:
        """Read on from a key to its value. Returns the value's type, if that is written."""
        text, head = (yield from gaps.ahead()).text, self._pair.head
        after_key = head.around("key")[1].source
        end, fields = 0, {}
        if not after_key.startswith("<") and (rest := _REST_OF_TAG.match(text)):
            end = rest.end()
            if rest["type"] in (self._pair.string_type, self._pair.json_type):
                fields["type"] = rest["type"]
        due = TAG.findall(after_key)
        has_last = not due
        while not has_last and (tag := TAG.match(text, len(text) - len(text[end:].lstrip(_BETWEEN_MARKERS)))):
            if not (gaps.markup.is_marker(tag[0]) or text[tag.end() :].lstrip().startswith(due[-1])):
                raise Mismatch  # it may be the value's, or the marker that is missing
            end, has_last = tag.end(), tag[0] == due[-1]
        if not has_last and f"\n{due[-1]}" in after_key and text.startswith("\n", end):
            end += 1
        self._cursor.skip(end)
        return fields

    def _key_in(self, gap: Gap) -> Found | None:
        """The next key of this call."""
        key, name = gap.key(self._pair, self._schema), next(self._other_calls(gap), None)
        return None if key is None or (name and name.start < key.start) else key

    def _other_calls(self, gap: Gap) -> Iterator[Found]:
        """Before its first argument and its closer, a call's own name is only its head once more."""
        for name in gap.names():
            if self._seen or name.word != self._name or self._tail.opener in gap.text[: name.start]:
                yield name

    def _ends_call(self, gap: Gap) -> bool:
        return gap.ends_reply or any(gap.has_marker(name.start) for name in self._other_calls(gap))

    def _may_end_value(self, gap: Gap) -> bool:
        """Whether a gap leads to an argument that is still to come, or out of the call."""
        if key := self._key_in(gap):
            return key.word in self._schema.declared and key.word not in self._seen
        closers = (self._pair.tail.opener, self._tail.opener)
        return gap.ends_reply or any(closer in gap.text[: name.start] for name in gap.names() for closer in closers)

    def _end_unclosed(self, value: ValueText, text: str, key: str, marker: str) -> None:
        """Take what is left of its closer off a value that ends at another marker. `text` is all of the value."""
        assert self._gaps is not None
        self._noted.add(Mend.MARKUP)
        tag, closer = value.last.rstrip(), self._pair.tail.render(key=key).strip()
        if tag and (self._gaps.markup.is_marker(tag) or tag == f"</{key}>"):
            value.last = ""
        elif tag.startswith("</") and f"<{tag[2:-1]}" not in text:
            raise Mismatch  # it closes nothing in the value, so it may be either's
        elif text.rstrip().endswith((closer[1:], TAG.sub("", closer) or closer)):
            raise Mismatch  # half of its closer would be part of it
        elif marker in (self._pair.head.opener, self._tail.opener) and self._tail.source.startswith("\n"):
            value.last = value.last.removesuffix("\n")  # it followed the closer

    def _ahead(self, check: Callable[[], Reading[bool]]) -> Reading[bool]:
        """The result of a check on the text to come, which stays unread."""
        start = self._cursor.position
        try:
            found = yield from check()
        except Mismatch:
            found = False
        self._cursor.seek(start)
        return found
