"""A whole file, one row at a time. The output is the same bytes, but for the rows that were mended."""

import codecs
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sidecar import jsonio
from sidecar.commands.repair import documents, files
from sidecar.commands.repair.documents import PieceKind
from sidecar.commands.repair.rows import Findings, Mender
from sidecar.errors import SidecarError
from sidecar.terminal import printable


def _as_spelled(number: str) -> msgspec.Raw:
    """Floats stay text, so that mending a row rounds none of its numbers."""
    return msgspec.Raw(number.encode())


_DECODER = msgspec.json.Decoder(float_hook=_as_spelled)
_LINE_ENDS = (b"\n", b"\r")
_LINES_PER_PROGRESS = 64
_MOST_HELD_WARNINGS = 100
_OPENING_BYTES = 256
_COPIED = "copied as it is: "
_BROKEN_DOCUMENT = "copied as it is, with the rest of the file: this row is cut off, too long, or not JSON"


@dataclass
class Counts:
    """Rows, by what became of them; then what came out of the mended ones."""

    mended: int = 0
    already_split: int = 0
    no_markers: int = 0
    unclear: int = 0
    no_assistant_turn: int = 0
    unreadable: int = 0
    reasoning: int = 0
    calls: int = 0
    paths: set[str] = field(default_factory=set)
    """The named fields that some row has."""
    first_unreadable: str = ""
    """Its line, and why."""

    @property
    def with_turns(self) -> int:
        return self.mended + self.already_split + self.no_markers + self.unclear

    @property
    def rows(self) -> int:
        return self.with_turns + self.no_assistant_turn + self.unreadable

    @property
    def mostly_unreadable(self) -> bool:
        return 2 * self.unreadable > self.rows

    def add(self, findings: Findings) -> None:
        self.reasoning += findings.reasoning
        self.calls += findings.calls
        self.paths |= findings.paths
        if findings.mended:
            self.mended += 1
        elif findings.warnings:
            self.unclear += 1
        elif findings.already_split:
            self.already_split += 1
        elif findings.turns:
            self.no_markers += 1
        else:
            self.no_assistant_turn += 1


class _Unreadable(Exception):
    """Why a line is not a row."""


class _Warnings:
    """Passes warnings on, but holds them back while most lines are unreadable: the file may not be JSONL at all."""

    def __init__(self, report: Callable[[int, str], None], counts: Counts) -> None:
        self._report = report
        self._counts = counts
        self._held: list[tuple[int, str]] = []
        self._left_out = 0
        self._last_number = 0

    def add(self, number: int, warnings: list[str]) -> None:
        for warning in warnings:
            if len(self._held) < _MOST_HELD_WARNINGS:
                self._held.append((number, warning))
            else:
                self._left_out += 1
                self._last_number = number
        if self._held and not self._counts.mostly_unreadable:
            self.flush()

    def flush(self) -> None:
        for number, warning in self._held:
            self._report(number, warning)
        if self._left_out:
            self._report(self._last_number, f"the last of {self._left_out} more warnings, which are not shown")
        self._held, self._left_out = [], 0


def repair_file(
    source: Path,
    output: Path,
    mender: Mender,
    report: Callable[[int, str], None],
    progress: Callable[[int], None] = lambda position: None,
    check: Callable[[Counts], None] = lambda counts: None,
) -> Counts:
    """`report` gets a line's number and what is wrong with it; `progress`, how many bytes have been read.

    `check` sees the counts before the output is replaced, and may raise to leave it as it was.
    """
    name = printable(str(source))
    try:
        file = source.open("rb")
    except OSError as error:
        raise SidecarError(f"{name}: cannot be read: {error.strerror}") from None
    counts = Counts()
    warnings = _Warnings(report, counts)
    with file:
        files.check_output(output, [source])
        lines = files.read_lines(file, name)
        with files.atomic_output(output, os.fstat(file.fileno())) as out:
            for count, (number, data, found) in enumerate(_mended(lines, mender, counts), 1):
                out.write(data)
                if counts.unreadable and not counts.first_unreadable:
                    counts.first_unreadable = f"line {number}: {found[0].removeprefix(_COPIED)}"
                warnings.add(number, found)
                if count % _LINES_PER_PROGRESS == 0 and file.seekable():
                    progress(file.tell())
            check(counts)
            warnings.flush()
    return counts


class _Written(NamedTuple):
    """Some of the output, with the input line on which it begins."""

    number: int
    data: bytes
    warnings: list[str]


def _mended(lines: Iterator[bytes], mender: Mender, counts: Counts) -> Iterator[_Written]:
    first_lines, opening = [], b""
    while len(opening) < _OPENING_BYTES and (line := next(lines, b"")):
        first_lines.append(line)
        opening += line[:_OPENING_BYTES]
    lines = chain(first_lines, lines)
    if documents.OPENING.match(opening):
        return _mended_document(lines, mender, counts)
    return _mended_lines(lines, mender, counts)


def _mended_lines(lines: Iterator[bytes], mender: Mender, counts: Counts) -> Iterator[_Written]:
    for number, line in enumerate(lines, 1):
        yield _Written(number, *_mend_or_copy(line, mender, counts))
        for piece in _rest_of(line, lines):
            yield _Written(number, piece, [])


def _mended_document(lines: Iterator[bytes], mender: Mender, counts: Counts) -> Iterator[_Written]:
    number = 1
    for kind, data in documents.pieces_of(lines):
        if kind is PieceKind.ROW:
            yield _Written(number, *_mend_or_copy(data, mender, counts))
        elif kind is PieceKind.BROKEN:
            counts.unreadable += 1
            yield _Written(number, data, [_BROKEN_DOCUMENT])
        else:
            yield _Written(number, data, [])
        number += data.count(b"\n")


def _mend_or_copy(line: bytes, mender: Mender, counts: Counts) -> tuple[bytes, list[str]]:
    try:
        return _mend_line(line, mender, counts)
    except _Unreadable as error:
        counts.unreadable += 1
        return line, [f"{_COPIED}{error}"]


def _rest_of(line: bytes, lines: Iterator[bytes]) -> Iterator[bytes]:
    """The further pieces of a line that was too long to hold."""
    while line and not line.endswith(_LINE_ENDS):
        line = next(lines, b"")
        yield line


def _mend_line(line: bytes, mender: Mender, counts: Counts) -> tuple[bytes, list[str]]:
    if len(line) >= files.MAX_LINE:
        raise _Unreadable(f"longer than {files.MAX_LINE // 2**20} MB")
    # Files that were joined end to end keep their byte-order marks.
    text = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
    if not text.strip():
        return line, []
    if text.startswith(b"```"):
        raise _Unreadable("a Markdown fence")
    if text.startswith((b"//", b"#")):
        raise _Unreadable("a comment, which JSON does not have")
    try:
        row = _decode(text)
        findings = mender.mend(row)
        if findings.mended:
            line = jsonio.dumps(row) + line[len(line.rstrip(b"\r\n")) :]
    except RecursionError:
        raise _Unreadable("nested too deeply") from None
    counts.add(findings)
    return line, findings.warnings


def _decode(text: bytes) -> dict[str, Any] | list[dict[str, Any]]:
    try:
        row = _DECODER.decode(text)
    except ValueError:
        row = _decode_leniently(text)
    if isinstance(row, list) and row and all("meta_info" in jsonio.as_object(result) for result in row):
        return row
    if not isinstance(row, dict):
        raise _Unreadable("not a JSON object")
    return row


def _decode_leniently(text: bytes) -> Any:
    """msgspec refuses NaN and lone surrogates, which Python's own writer produces."""
    try:
        return json.loads(text.decode(), parse_float=_as_spelled, parse_constant=_as_spelled)
    except UnicodeDecodeError as error:
        raise _Unreadable(f"not UTF-8 (byte {error.start + 1})") from None
    except json.JSONDecodeError as error:
        raise _Unreadable(f"not JSON (column {error.colno}: {error.msg.removesuffix(' at')})") from None
    except ValueError as error:
        raise _Unreadable(f"not JSON ({error})") from None
