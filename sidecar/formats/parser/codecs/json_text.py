"""Arguments that are JSON already. They pass through as written, so numbers keep their digits."""

import json
import re
from io import StringIO
from typing import Any, NoReturn

from sidecar.formats.parser.cursor import Cursor, Mismatch, Reading, Write
from sidecar.formats.parser.events import Mend
from sidecar.formats.parser.passers import Passer, pass_json_string


def refuse_constant(constant: str) -> NoReturn:
    raise ValueError(constant)


MAX_DEPTH = 128
_SHORT = 4096
_DECODER = json.JSONDecoder(parse_int=float, parse_constant=refuse_constant)
_LAX_DECODER = json.JSONDecoder(parse_int=float, parse_constant=refuse_constant, strict=False)
_OUTSIDE_STRINGS = re.compile(r"[ \t\r\n,:0-9a-zA-Z.+-]*")
_OUTSIDE_LOOSE_STRINGS = re.compile(r"[ \t\r\n,:\w.+/@-]*")
_CLOSER_OF = {"{": "}", "[": "]"}
_SCALAR = re.compile(r"[0-9a-zA-Z.+-]*")
_INSIDE = {quote: re.compile(rf"[^{quote}\\]*(?:\\.[^{quote}\\]*)*", re.DOTALL) for quote in "\"'"}
_encode = json.JSONEncoder(ensure_ascii=False).encode


def quoted(text: str) -> str:
    return _encode(text)


def escaped(text: str) -> str:
    """A piece of a JSON string."""
    return _encode(text)[1:-1]


def decoded(text: str) -> Any:
    """The value of strict JSON. Integers come back as floats, which no number of digits can make fail."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        raise Mismatch from None


def _arrived(cursor: Cursor) -> str | None:
    """Read a short object or string in one step, if all of it is here. Most are, in a reply that is not streamed."""
    text = cursor.unread(_SHORT)
    try:
        _, end = _DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    may_be_too_deep = end > 2 * MAX_DEPTH and text.count("[", 0, end) + text.count("{", 0, end) > MAX_DEPTH
    if may_be_too_deep:
        return None
    cursor.skip(end)
    return text[:end]


def read_arguments(cursor: Cursor, write: Write, noted: set[str] | None = None) -> Reading[None]:
    """An object; or what models write in its place: the object encoded as a string, an empty string, or null.

    Only its end is found here. The writer checks what lies between, and mends it if slips are `noted`.
    """
    if (yield from cursor.peek()) == "{":
        if whole := _arrived(cursor):
            write(whole)
        else:
            yield from _copy_container(cursor, write, is_loose=noted is not None, passer=pass_json_string)
        return
    value = yield from read_value(cursor)
    if value is None or value == "":
        value = "{}"
    elif not isinstance(value, str) or not value.lstrip().startswith("{"):
        raise Mismatch
    elif noted is not None:
        noted.add(Mend.SYNTAX)
    write(value)


def read_value(cursor: Cursor) -> Reading[Any]:
    first = yield from cursor.peek()
    if first == '"' and (whole := _arrived(cursor)):
        return decoded(whole)
    text = StringIO(newline="")
    if first == '"':
        yield from _copy_string(cursor, text.write, first)
    elif first in _CLOSER_OF:
        yield from _copy_container(cursor, text.write)
    else:
        text.write((yield from cursor.run(_SCALAR, 64)))
    try:
        return _LAX_DECODER.decode(text.getvalue())
    except (ValueError, RecursionError):
        raise Mismatch from None


def _copy_container(
    cursor: Cursor, write: Write, is_loose: bool = False, passer: Passer | None = None
) -> Reading[None]:
    """Find the end of an object or array. A missing bracket is never supplied, since entries may be missing too."""
    outside, quotes = _OUTSIDE_STRINGS, '"'
    if is_loose:
        outside, quotes = _OUTSIDE_LOOSE_STRINGS, "\"'"
    depth = 0
    while True:
        if plain := cursor.take(outside):
            write(plain)
        if cursor.exhausted:
            if not (yield from cursor.more()):
                raise Mismatch
            continue
        character = cursor.unread(1)
        if character in quotes:
            yield from _copy_string(cursor, write, character, passer if character == '"' else None)
            continue
        depth += 1 if character in _CLOSER_OF else -1
        if character not in "{[]}" or depth > MAX_DEPTH:
            raise Mismatch
        cursor.skip(1)
        write(character)
        if depth == 0:
            return


def _copy_string(cursor: Cursor, write: Write, quote: str, passer: Passer | None = None) -> Reading[None]:
    cursor.skip(1)
    write(quote)
    while True:
        if piece := cursor.take(_INSIDE[quote]):
            write(piece)
        if cursor.unread(1) == quote:
            cursor.skip(1)
            write(quote)
            return
        if cursor.exhausted:
            cursor.passer = passer
        if not (yield from cursor.more()):  # at most a backslash is unread
            raise Mismatch
