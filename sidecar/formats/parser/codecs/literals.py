"""Arguments in notations close to JSON: Python's keyword arguments, and objects with bare keys."""

import math
import re
from io import StringIO

from sidecar.formats.parser.codecs.json_text import MAX_DEPTH, escaped, quoted
from sidecar.formats.parser.cursor import Cursor, Mismatch, Reading, Write, markers_of
from sidecar.formats.parser.events import Mend
from sidecar.schema.view import Schema

JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
CONSTANTS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_ATOM = re.compile(r"[\w.+-]*")
_WORDS = re.compile(r"[\w .+/@-]*")
_NO_STRINGS = ("NaN", "Infinity", "undefined")
_ANYTHING = Schema(None)
_BARE_KEY = re.compile(r"[^:=,(){}\[\]<\n]*")
_HEX = re.compile(r"[0-9a-fA-F]*")
_OCTAL = re.compile(r"[0-7]*")
_PYTHON_QUOTES = ('"""', "'''", '"', "'")
_ESCAPES = dict(zip("\\'\"/abfnrtv", "\\'\"/\a\b\f\n\r\t\v", strict=True)) | {"\n": ""}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_MAX_KEY = 256
_MAX_ATOM = 65536


def is_bare_string(text: str, schema: Schema) -> bool:
    """Whether words with no quotes can only be meant as a string."""
    if schema.has_constants:
        return text in schema.words
    is_text = any(map(str.isalnum, text)) and text.lstrip("-") not in _NO_STRINGS
    return is_text and schema.is_certain and schema.types - {"null"} == {"string"}


class LiteralReader:
    """`quote` is a marker that delimits strings with no escapes. Python's quotes are always understood.

    `noted` takes the kinds of slip that are mended, and is None if none may be.
    """

    def __init__(self, cursor: Cursor, write: Write, quote: str = "", noted: set[str] | None = None) -> None:
        self._cursor = cursor
        self._write = write
        self._quote = quote
        self._noted = noted

    def keywords(self, closer: str, schema: Schema = _ANYTHING) -> Reading[None]:
        """`key=value, ...` up to a closer, which is left unread."""
        yield from self._cursor.skip_space()
        if self._noted is not None and (opener := (yield from self._cursor.sees_any(("{", "**{")))):
            self._noted.add(Mend.WRAPPER)
            self._cursor.skip(len(opener) - 1)
            yield from self.value(0, schema)
        else:
            yield from self._members("=", closer, 1, schema)

    def value(self, depth: int = 0, schema: Schema = _ANYTHING) -> Reading[None]:
        cursor = self._cursor
        if depth > MAX_DEPTH:
            raise Mismatch
        yield from cursor.skip_space()
        if quote := (yield from cursor.sees_any((self._quote, *_PYTHON_QUOTES))):
            self._write('"')
            yield from self._string_value(quote)
            self._write('"')
        elif (yield from cursor.accept("{")):
            if self._noted is not None and schema.is_certain and schema.types - {"null"} == {"array"}:
                self._noted.add(Mend.SYNTAX)  # a set
                yield from self._entries("}", depth + 1, schema)
            else:
                yield from self._object(depth + 1, schema)
        elif bracket := (yield from cursor.sees_any("[(")):
            cursor.skip(1)
            yield from self._entries("]" if bracket == "[" else ")", depth + 1, schema)
        elif self._noted is not None:
            self._write(self._atom_or_words((yield from cursor.run(_WORDS, _MAX_ATOM)).rstrip(), schema, self._noted))
        else:
            self._write(_atom((yield from cursor.run(_ATOM, _MAX_ATOM))))

    def _atom_or_words(self, text: str, schema: Schema, noted: set[str]) -> str:
        is_plain_atom = JSON_NUMBER.fullmatch(text) or (text.lower() in CONSTANTS and text not in schema.words)
        may_be_variable = not self._quote and not schema.has_constants  # in Python
        if is_plain_atom or may_be_variable or not is_bare_string(text, schema):
            return _atom(text)
        noted.add(Mend.SYNTAX)
        return quoted(text)

    def _object(self, depth: int, schema: Schema) -> Reading[None]:
        if self._noted is not None and depth == 1 and (yield from self._cursor.accept("{")):
            self._noted.add(Mend.SYNTAX)  # the second closer is the call's to drop
        yield from self._members(":", "}", depth, schema)
        yield from self._cursor.expect("}")

    def _members(self, equals: str, closer: str, depth: int, schema: Schema) -> Reading[None]:
        self._write("{")
        first = True
        while (yield from self._another(closer, first)):
            key = yield from self._key()
            yield from self._cursor.expect(equals)
            if not first:
                self._write(", ")
            self._write(f"{quoted(key)}: ")
            yield from self.value(depth, schema.member(key))
            first = False
        self._write("}")

    def _entries(self, closer: str, depth: int, schema: Schema) -> Reading[None]:
        self._write("[")
        count = 0
        while (yield from self._another(closer, first=count == 0)):
            if count:
                self._write(", ")
            yield from self.value(depth, schema.item(count))
            count += 1
        yield from self._cursor.expect(closer)
        self._write("]")

    def _another(self, closer: str, first: bool) -> Reading[bool]:
        """Read the comma before the next entry, if there is a next. A last comma is allowed."""
        cursor = self._cursor
        yield from cursor.skip_space()
        if not first and not (yield from cursor.sees(closer)):
            yield from cursor.expect(",")
            yield from cursor.skip_space()
        return not (yield from cursor.sees(closer))

    def _key(self) -> Reading[str]:
        if quote := (yield from self._cursor.sees_any((self._quote, *_PYTHON_QUOTES))):
            key = StringIO(newline="")
            yield from self._string(quote, key.write)
            return key.getvalue()
        if bare := (yield from self._cursor.run(_BARE_KEY, _MAX_KEY)).strip():
            return bare
        raise Mismatch

    def _string_value(self, quote: str) -> Reading[None]:
        """A marker for a quote may be doubled at one end. Any other slip in it leaves the string's extent in doubt."""
        cursor, noted = self._cursor, self._noted if quote == self._quote else None
        if noted is not None and (yield from cursor.sees(quote * 2)):
            following = (yield from cursor.peek(2 * len(quote) + 1))[2 * len(quote) :]
            if following.isalnum():  # which cannot follow an empty string
                cursor.skip(len(quote))
                noted.add(Mend.MARKUP)
                noted = None
        yield from self._string(quote, lambda piece: self._write(escaped(piece)))
        if noted is not None and (yield from cursor.sees_any(quote + sign for sign in ",}]")):
            cursor.skip(len(quote))
            noted.add(Mend.MARKUP)

    def _string(self, quote: str, write: Write) -> Reading[None]:
        cursor = self._cursor
        cursor.skip(len(quote))
        stops = markers_of(quote) if quote == self._quote else markers_of(quote, "\\")
        while marker := (yield from cursor.copy_until(stops, write)):
            cursor.skip(len(marker))
            if marker == quote:
                return
            write((yield from self._escape()))
        raise Mismatch

    def _escape(self) -> Reading[str]:
        """What follows a backslash. As in Python, an unknown escape keeps its backslash."""
        cursor = self._cursor
        if octal := (yield from cursor.run(_OCTAL, 3)):
            return chr(int(octal, 8))
        letter = yield from cursor.peek()
        cursor.skip(len(letter))
        if letter not in _HEX_DIGITS:
            return _ESCAPES.get(letter, f"\\{letter}")
        digits = yield from cursor.run(_HEX, _HEX_DIGITS[letter])
        if len(digits) < _HEX_DIGITS[letter] or int(digits, 16) > 0x10FFFF:
            return f"\\{letter}{digits}"
        return (yield from self._code_point(int(digits, 16)))

    def _code_point(self, code: int) -> Reading[str]:
        """Models write characters beyond the basic plane as JSON does, in two halves."""
        if 0xD800 <= code < 0xDC00:
            following = yield from self._cursor.peek(6)
            if re.fullmatch(r"\\u[dD][c-fC-F][0-9a-fA-F]{2}", following):
                self._cursor.skip(6)
                return chr(0x10000 + ((code - 0xD800) << 10) + int(following[2:], 16) - 0xDC00)
        return chr(code)


def _atom(text: str) -> str:
    if JSON_NUMBER.fullmatch(text):
        return text
    if text.lower() in CONSTANTS:
        return CONSTANTS[text.lower()]
    try:
        return str(int(text, 0))
    except ValueError:
        pass
    try:
        number = float(text)
    except ValueError:
        raise Mismatch from None
    if not math.isfinite(number):
        raise Mismatch
    return repr(number)


def literal_as_json(text: str) -> str | None:
    """A whole Python literal as JSON, or None if the text is not one."""
    cursor, result = Cursor.over(text), StringIO(newline="")
    try:
        next(LiteralReader(cursor, result.write).value(), None)
    except Mismatch:
        return None
    return result.getvalue() if cursor.exhausted else None
