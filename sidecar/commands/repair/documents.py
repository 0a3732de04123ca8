"""Finds the rows of a JSON array, or of indented JSON, without holding the file or respelling any of it."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from sidecar.commands.repair import files

OPENING = re.compile(rb"\s*(\[[\s\[]*[{\]]|\{[ \t]*[\r\n])")
"""How such a file begins, and JSONL does not."""

_BATCH = 2**20
_STRING = rb'"(?:[^"\\\r\n]++|\\.)*+"'
_UP_TO_A_BRACE = re.compile(rb'(?:[^"{}]++|%b)*+' % _STRING)
_OPEN_STRING = re.compile(_STRING.removesuffix(b'"') + rb"\\?\Z")


class PieceKind(Enum):
    ROW = auto()
    BETWEEN = auto()
    """Brackets, commas, space, and values that are not objects."""
    BROKEN = auto()
    """From here on, nothing says where a row begins. The rest of the file follows as BETWEEN."""


class Piece(NamedTuple):
    kind: PieceKind
    data: bytes


def pieces_of(lines: Iterator[bytes]) -> Iterator[Piece]:
    """Joined, the pieces are the file. A row is an object that is inside no other."""
    text = b""
    start = position = depth = 0  # text[start:position] is scanned, and is not yet given out
    while True:
        scanned = _UP_TO_A_BRACE.match(text, position)
        assert scanned is not None
        position = scanned.end()
        sign = text[position : position + 1]
        if sign == b"{":
            if depth == 0:
                yield Piece(PieceKind.BETWEEN, text[start:position])
                start = position
            depth, position = depth + 1, position + 1
            continue
        if sign == b"}" and depth > 0:
            depth, position = depth - 1, position + 1
            if depth == 0:
                yield Piece(PieceKind.ROW, text[start:position])
                start = position
            continue

        if depth == 0:
            yield Piece(PieceKind.BETWEEN, text[start:position])
            start = position
        held = len(text) - start
        may_go_on = not sign or _OPEN_STRING.match(text, position) is not None
        more = _read(lines, max(held, _BATCH)) if may_go_on and held < files.MAX_LINE else b""
        if not more:
            break
        text, start, position = text[start:] + more, 0, position - start
    if start < len(text):
        yield Piece(PieceKind.BROKEN, text[start:])
        yield from (Piece(PieceKind.BETWEEN, line) for line in lines)


def _read(lines: Iterator[bytes], least: int) -> bytes:
    """At least as much as is held already, so that a long row is copied and scanned only a few times."""
    batch = bytearray()
    for line in lines:
        batch += line
        if len(batch) >= least:
            break
    return bytes(batch)
