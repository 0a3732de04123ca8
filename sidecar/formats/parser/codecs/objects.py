"""Reads a call that is one JSON object, with the tool's name and its arguments in either order."""

from sidecar.formats.parser.call_header import HeaderReader
from sidecar.formats.parser.call_writer import CallWriter
from sidecar.formats.parser.codecs.arguments import WRAPPER_KEYS
from sidecar.formats.parser.codecs.json_text import read_arguments, read_value
from sidecar.formats.parser.cursor import Cursor, Mismatch, Reading
from sidecar.formats.parser.events import Mend
from sidecar.formats.spec.model import CallForm, CallFormat, Layout

_ARGUMENT_KEYS = ("arguments", "parameters")  # models write one for the other, whatever their format
_BOOKKEEPING_KEYS = ("id", "type")
_MAX_KEY = 256


class ObjectReader:
    """One object. Where no marker came before it, any key that a call would not have shows it to be an answer."""

    def __init__(
        self, cursor: Cursor, calls: CallFormat, layout: Layout, form: CallForm, headers: HeaderReader, out: CallWriter
    ) -> None:
        self._cursor = cursor
        self._calls = calls
        self._layout = layout
        self._closer = form.tail.opener
        self._headers = headers
        self._out = out
        self._has_name = self._has_arguments = self._has_other_keys = False

    def read(self) -> Reading[None]:
        yield from self._object(may_nest=self._out.mends)
        if self._out.name is None:
            raise Mismatch
        # With no marker, a mended call needs more evidence than a name.
        is_guess = self._layout.unmarked and (self._layout.is_slip or Mend.NAME in self._out.noted)
        if not self._has_arguments and (self._has_other_keys or is_guess):
            raise Mismatch

    def _object(self, may_nest: bool) -> Reading[None]:
        cursor = self._cursor
        yield from cursor.expect("{")
        is_doubled = yield from self._slipped_in("{")
        while True:
            key = yield from self._key()
            yield from self._member(key, may_nest)
            yield from cursor.skip_space()
            if not (yield from cursor.accept(",")):
                break
            if self._out.mends and (yield from self._cursor.is_at("}")):
                self._out.noted.add(Mend.SYNTAX)
                break
        if (
            self._out.mends
            and self._has_arguments
            and self._closer != "}"
            and (yield from self._cursor.is_at(self._closer))
        ):
            self._out.noted.add(Mend.SYNTAX)
            return
        yield from cursor.expect("}")
        if is_doubled:
            yield from self._slipped_in("}")

    def _key(self) -> Reading[str]:
        key = yield from self._string()
        yield from self._cursor.expect(":")
        yield from self._cursor.skip_space()  # which waits for the value's first character
        return key

    def _string(self) -> Reading[str]:
        if (yield from self._cursor.is_at('"')):
            text: str = yield from read_value(self._cursor)
            return text
        if not (yield from self._slipped_in("'")):
            raise Mismatch
        text = yield from self._cursor.until("'", _MAX_KEY)
        self._cursor.skip(1)
        return text

    def _member(self, key: str, may_nest: bool) -> Reading[None]:
        cursor, out, layout = self._cursor, self._out, self._layout
        if key == self._calls.name_key and not self._has_name:
            self._has_name = True
            name = self._headers.named((yield from self._string()), layout.unmarked or layout.is_slip)
            if not out.streaming:
                out.take_name(name)
        elif self._holds_arguments(key) and not self._has_arguments:
            self._has_arguments = True
            if key not in (*self._calls.argument_keys, *_ARGUMENT_KEYS):
                out.noted.add(Mend.WRAPPER)
            yield from read_arguments(cursor, out.write, out.noted if out.mends else None)
        elif key == "function" and may_nest and not self._has_name and (yield from cursor.sees("{")):
            out.noted.add(Mend.WRAPPER)  # as OpenAI's API has a call
            yield from self._object(may_nest=False)
        else:
            if key not in (*_BOOKKEEPING_KEYS, self._calls.id_key):
                self._has_other_keys = True
            if self._has_other_keys and layout.unmarked:
                self._headers.certain = False
                raise Mismatch
            yield from read_value(cursor)

    def _holds_arguments(self, key: str) -> bool:
        if key in self._calls.argument_keys or key in _ARGUMENT_KEYS:
            return True
        return self._out.mends and key in WRAPPER_KEYS and not self._layout.unmarked and self._cursor.unread(1) == "{"

    def _slipped_in(self, character: str) -> Reading[bool]:
        """Read a character that JSON does not have here, if it is next and slips are mended."""
        if not self._out.mends or not (yield from self._cursor.is_at(character)):
            return False
        self._cursor.skip(1)
        self._out.noted.add(Mend.SYNTAX)
        return True
