"""Copies text that is nearly JSON as JSON, with each value in the type that its schema demands.

Whatever needs no mend is copied as it was written, whitespace and digits included.
"""

import re
from io import StringIO

from sidecar.formats.parser.codecs.json_text import MAX_DEPTH, decoded, escaped, quoted
from sidecar.formats.parser.codecs.literals import JSON_NUMBER, is_bare_string
from sidecar.formats.parser.codecs.values import typed
from sidecar.formats.parser.cursor import WHITESPACE, Cursor, Mismatch, Reading, Write
from sidecar.formats.parser.events import Mend
from sidecar.formats.parser.passers import pass_json_string
from sidecar.schema.view import Schema

_QUOTES = ('"', "'")
_PLAIN_IN = {'"': re.compile(r'[^"\\\x00-\x1f]*'), "'": re.compile(r"""[^'"\\\x00-\x1f]*""")}
_BARE = re.compile(r"[\w .+/@-]*")
_UNICODE_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_LONGEST_RUN = 2**16


def mended_value(text: str, schema: Schema, mended: set[str], depth: int = 0) -> str:
    """A whole text as JSON. Mismatch if it has no reading, or several."""
    result = StringIO(newline="")
    next(ValueMender(Cursor.over(text), result.write, mended).whole(schema, depth), None)
    return result.getvalue()


class ValueMender:
    """Only a key, and a value that is not yet known to fit its schema, are ever held back."""

    def __init__(self, cursor: Cursor, write: Write, mended: set[str]) -> None:
        self._cursor = cursor
        self._write = write
        self._mended = mended

    def whole(self, schema: Schema, depth: int = 0) -> Reading[None]:
        """One value, and nothing after it but surplus braces."""
        self._write((yield from self._space()))
        yield from self._value(schema, depth)
        self._write((yield from self._space()))
        while (yield from self._cursor.accept("}")):
            self._mended.add(Mend.SYNTAX)
            yield from self._space()
        if (yield from self._cursor.peek()):
            raise Mismatch

    def _space(self) -> Reading[str]:
        self._cursor.commit()
        return self._cursor.space(_LONGEST_RUN)

    def _value(self, schema: Schema, depth: int) -> Reading[None]:
        if depth > MAX_DEPTH:
            raise Mismatch
        first = yield from self._cursor.peek()
        if first == "{":
            yield from self._object(schema, depth + 1)
        elif first == "[":
            yield from self._array(schema, depth + 1)
        elif first not in _QUOTES:
            self._write(self._bare((yield from self._cursor.run(_BARE, _LONGEST_RUN)), schema))
        elif schema.may_be("string"):
            yield from self._string(self._write)
        else:
            self._write(self._retyped((yield from self._whole_string()), schema, depth))

    def _object(self, schema: Schema, depth: int) -> Reading[None]:
        cursor = self._cursor
        cursor.skip(1)
        self._write("{")
        lead = yield from self._space()
        is_doubled = yield from cursor.accept("{")
        if is_doubled:
            self._mended.add(Mend.SYNTAX)
            lead = yield from self._space()
        has_members = False
        while not (yield from cursor.accept("}")):
            if not has_members:
                lead = lead.replace(",", "")  # all before it were left out
            if (yield from self._member(lead, schema, depth)):
                has_members = True
            lead = yield from self._separator("}")
        self._write(lead + "}")
        if is_doubled:
            yield from self._space()
            yield from cursor.accept("}")

    def _member(self, lead: str, schema: Schema, depth: int) -> Reading[bool]:
        """False if it was left out."""
        key = yield from self._key()
        head = lead + key + (yield from self._space())
        yield from self._cursor.expect(":")
        head += ":" + (yield from self._space())
        name = decoded(key)
        member = schema.member(name)
        if member.may_be("string") or (yield from self._cursor.peek()) not in _QUOTES:
            self._write(head)
            yield from self._value(member, depth)
            return True
        string = yield from self._whole_string()
        if name not in schema.required and not decoded(string).strip(WHITESPACE):
            self._mended.add(Mend.BLANK)
            return False
        self._write(head + self._retyped(string, member, depth))
        return True

    def _key(self) -> Reading[str]:
        if (yield from self._cursor.peek()) in _QUOTES:
            return (yield from self._whole_string())
        key = (yield from self._cursor.run(_BARE, _LONGEST_RUN)).rstrip()
        if not key or " " in key:
            raise Mismatch
        self._mended.add(Mend.SYNTAX)
        return quoted(key)

    def _array(self, schema: Schema, depth: int) -> Reading[None]:
        self._cursor.skip(1)
        self._write("[")
        lead, position = (yield from self._space()), 0
        while not (yield from self._cursor.accept("]")):
            self._write(lead)
            yield from self._value(schema.item(position), depth)
            lead, position = (yield from self._separator("]")), position + 1
        self._write(lead + "]")

    def _separator(self, closer: str) -> Reading[str]:
        """What stands between an entry and the next one, or the closer."""
        before = yield from self._space()
        if (yield from self._cursor.sees(closer)):
            return before
        yield from self._cursor.expect(",")
        after = yield from self._space()
        if (yield from self._cursor.sees(closer)):
            self._mended.add(Mend.SYNTAX)
            return before + after
        return f"{before},{after}"

    def _bare(self, run: str, schema: Schema) -> str:
        """A number, a constant, or a string with no quotes."""
        word = run.rstrip(" ")
        space = run[len(word) :]
        if word in _PYTHON_CONSTANTS:
            self._mended.add(Mend.SYNTAX)
            constant = _PYTHON_CONSTANTS[word]
        else:
            constant = word
        if constant == "null":
            return constant + space
        if constant in ("true", "false"):
            fits = schema.may_be("boolean")
        elif JSON_NUMBER.fullmatch(word):
            fits = schema.may_be("number") or schema.may_be("integer")
        elif is_bare_string(word, schema):
            self._mended.add(Mend.SYNTAX)
            return quoted(word) + space
        else:
            raise Mismatch
        if not fits and is_bare_string(word, schema):
            self._mended.add(Mend.TYPE)
            return quoted(word) + space
        return constant + space

    def _retyped(self, string: str, schema: Schema, depth: int) -> str:
        """A JSON string where the schema allows none. It stays if it does not hold a value of the right type."""
        value = typed(decoded(string), schema.types)
        if value.startswith('"'):
            return string
        self._mended.add(Mend.TYPE)
        return mended_value(value, schema, self._mended, depth + 1)

    def _whole_string(self) -> Reading[str]:
        string = StringIO(newline="")
        yield from self._string(string.write)
        return string.getvalue()

    def _string(self, write: Write) -> Reading[None]:
        r"""A backslash that escapes nothing stands for itself, as in the pattern "\d+".

        In a string such as "C:\new\dir", that leaves open whether `\n` is an escape, so it is not mended. The same
        goes for every other escape but that of the string's own quote. Between double quotes, `\'` may be either too.
        """
        cursor = self._cursor
        quote = yield from cursor.peek()
        if quote != '"':
            self._mended.add(Mend.SYNTAX)
        cursor.skip(1)
        write('"')
        has_lone_backslash = has_doubtful_escape = False
        while True:
            if plain := cursor.take(_PLAIN_IN[quote]):
                write(plain)
            cursor.commit()
            if cursor.exhausted:
                if quote == '"' and write == self._write:
                    cursor.passer = pass_json_string
                if not (yield from cursor.more()):
                    raise Mismatch
            elif (yield from cursor.accept(quote)):
                break
            elif cursor.unread(1) != "\\":  # such as a real line break
                self._mended.add(Mend.SYNTAX)
                write(escaped(cursor.unread(1)))
                cursor.skip(1)
            elif (yield from cursor.accept("\\" + quote)):
                write(escaped(quote))
            elif (yield from cursor.sees("\\'")):
                raise Mismatch
            elif escape := (yield from self._escape()):
                has_doubtful_escape = True
                write(escape)
            else:
                self._mended.add(Mend.SYNTAX)
                has_lone_backslash = True
                write("\\\\")
                cursor.skip(1)
        if has_lone_backslash and has_doubtful_escape:
            raise Mismatch
        write('"')

    def _escape(self) -> Reading[str]:
        """Read an escape and give it as JSON has it; or "", with nothing read, if the backslash begins none."""
        cursor = self._cursor
        escape = yield from cursor.peek(2)
        if escape == "\\u":
            escape = yield from cursor.peek(6)
            is_valid = bool(_UNICODE_ESCAPE.fullmatch(escape))
        else:
            is_valid = len(escape) == 2 and escape[1] in '"\\/bfnrt'
        if not is_valid:
            return ""
        cursor.skip(len(escape))
        return escape
