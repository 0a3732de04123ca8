"""Lines in, from plain or gzipped text in any encoding, and lines out, to a file that appears only when it is whole."""

import gzip
import io
import json
import os
import secrets
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sidecar.errors import SidecarError
from sidecar.terminal import printable

MAX_LINE = 128 * 2**20
_BUFFER = 2**20
_OUTPUT_STREAMS = (1, 2)
_NEW_FILE_MODE = 0o666
_GZIP = b"\x1f\x8b"
_NOT_JSONL = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ\0": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
}


def read_lines(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    """Each line as UTF-8, with its ending. A line longer than MAX_LINE comes in pieces that have none."""
    try:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        head = stream.peek(8)
        for magic, what in _NOT_JSONL.items():
            if head.startswith(magic):
                raise SidecarError(f"{name}: this is {what}; expected JSONL or JSON, plain or gzipped")
        # Bytes that are not UTF-8 come through as they were, and every kind of line end is found and kept.
        text = io.TextIOWrapper(stream, json.detect_encoding(head), "surrogateescape", newline="")
        try:
            while line := text.readline(MAX_LINE):
                yield line.encode("utf-8", "surrogateescape")
        finally:
            if not file.closed:
                text.detach()  # the file is the caller's to close
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise SidecarError(f"{name}: cannot be read to its end: {error}. Nothing was written.") from None


def check_output(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output whose replacement would lose something. It judges the very path that `atomic_output` writes."""
    name = printable(str(output))
    not_a_file = SidecarError(f"{name}: the output must be a file, so that it can be written atomically")
    if str(output) == "-":
        raise not_a_file
    target = os.path.realpath(output)
    existing = _stat(target) or _stat(output)  # a pipe behind /dev/stdout has no real path
    if existing is None:
        return
    if not stat.S_ISREG(existing.st_mode):
        raise not_a_file
    if _is_among(existing, inputs):
        raise SidecarError(f"{name}: this is the input, which is never overwritten; give --output another name")
    if _is_among(existing, _OUTPUT_STREAMS):
        raise SidecarError(f"{name}: this command's messages are sent there; give --output another name")
    if not os.access(target, os.W_OK):
        raise SidecarError(f"{name}: this file is read-only; give --output another name")


def _stat(file: Path | str | int) -> os.stat_result | None:
    try:
        return os.stat(file)
    except OSError:
        return None


def _is_among(file: os.stat_result, others: Iterable[Path | int]) -> bool:
    return any(other is not None and os.path.samestat(file, other) for other in map(_stat, others))


@contextmanager
def atomic_output(path: Path, source: os.stat_result) -> Iterator[BinaryIO | gzip.GzipFile]:
    """A file that replaces `path` if the block ends well, and otherwise vanishes. A `.gz` name gets gzip.

    Nobody can read it who could not read `source`.
    """
    target = Path(os.path.realpath(path))
    draft = target.parent / f".repair-{secrets.token_hex(6)}.tmp"
    allowed = stat.S_IRWXU | stat.S_IMODE(source.st_mode)

    def create(name: str, flags: int) -> int:
        return os.open(name, flags, _NEW_FILE_MODE & allowed)

    try:
        with open(draft, "xb", _BUFFER, opener=create) as file:
            made = os.fstat(file.fileno())
            if made.st_gid != source.st_gid:  # to the source, this file's group are among the others
                allowed &= ~stat.S_IRWXG | (source.st_mode & stat.S_IRWXO) << 3
            draft.chmod((_stat(target) or made).st_mode & allowed)
            if path.suffix.lower() == ".gz":
                # No name and no time in the header, so that the same rows give the same bytes.
                with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
                    yield packed
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise SidecarError(f"{printable(str(path))}: cannot be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
