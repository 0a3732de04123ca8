"""Arguments that are JSON already. They pass through as written, so numbers keep their digits."""

import json
import re
from io import StringIO
from typing import Any, NoReturn

from sidecar.formats.tape import Mismatch, Reading, Tape, Write


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


MAX_DEPTH = 128
_SHORT = 4096
_DECODER = json.JSONDecoder(parse_int=float, parse_constant=_refuse)
_OUTSIDE_STRINGS = re.compile(r"[ \t\r\n,:0-9a-zA-Z.+-]*")
_SCALAR = re.compile(r"[0-9a-zA-Z.+-]*")
_INSIDE_STRING = re.compile(r'[^"\\]*(?:\\[^\x00-\x1f][^"\\]*)*')
_CONTROL = re.compile(r"[\x00-\x1f]")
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


def _arrived(tape: Tape) -> tuple[str, Any] | None:
    """Read a short object or string in one step, if all of it is here. Most are, in a reply that is not streamed."""
    text = tape.unread(_SHORT)
    try:
        value, end = _DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    if end > 2 * MAX_DEPTH and text.count("[", 0, end) + text.count("{", 0, end) > MAX_DEPTH:
        return None
    tape.skip(end)
    return text[:end], value


def read_arguments(tape: Tape, write: Write) -> Reading[None]:
    """An object; or what models write in its place: the object encoded as a string, an empty string, or null."""
    if (yield from tape.peek()) == "{":
        if whole := _arrived(tape):
            write(whole[0])
            return
        copy = StringIO(newline="")

        def write_and_keep(piece: str) -> None:
            copy.write(piece)
            write(piece)

        yield from _copy_container(tape, write_and_keep)
        decoded(copy.getvalue())
        return
    value = yield from read_value(tape)
    if value is None or value == "":
        value = "{}"
    if not isinstance(value, str) or not isinstance(decoded(value), dict):
        raise Mismatch
    write(value)


def read_value(tape: Tape) -> Reading[Any]:
    first = yield from tape.peek()
    if first == '"' and (whole := _arrived(tape)):
        return whole[1]
    text = StringIO(newline="")
    if first == '"':
        yield from _copy_string(tape, text.write)
    elif first in ("{", "["):
        yield from _copy_container(tape, text.write)
    else:
        text.write((yield from tape.run(_SCALAR, 64)))
    return decoded(text.getvalue())


def _copy_container(tape: Tape, write: Write) -> Reading[None]:
    """Find the end of an object or array. Whether all between is valid is left to `decoded`."""
    depth = 0
    while True:
        if plain := tape.take(_OUTSIDE_STRINGS):
            write(plain)
        if tape.exhausted:
            if not (yield from tape.more()):
                raise Mismatch
            continue
        character = yield from tape.peek()
        if character == '"':
            yield from _copy_string(tape, write)
            continue
        depth += 1 if character in "{[" else -1
        if character not in "{[]}" or depth > MAX_DEPTH:
            raise Mismatch
        tape.skip(1)
        write(character)
        if depth == 0:
            return


def _copy_string(tape: Tape, write: Write) -> Reading[None]:
    tape.skip(1)
    write('"')
    while True:
        if piece := tape.take(_INSIDE_STRING):
            # Models put real line breaks in strings, and can only mean one thing by it.
            write(_CONTROL.sub(lambda match: escaped(match.group()), piece))
        if tape.exhausted:
            if not (yield from tape.more()):
                raise Mismatch
        elif (yield from tape.accept('"')):
            write('"')
            return
        elif len(escape := (yield from tape.peek(2))) < 2 or _CONTROL.match(escape, 1):
            raise Mismatch
