"""Lines in, from plain or gzipped text in any encoding, and lines out, to a file that appears only when it is whole."""

import gzip
import io
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from sidecar.errors import SidecarError
from sidecar.textfile import sniff_encoding

MAX_LINE = 128 * 2**20
_BUFFER = 2**20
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
                raise SidecarError(f"{name}: this is {what}; expected JSONL, plain or gzipped")
        encoding, mark = sniff_encoding(head)
        stream.read(len(mark))
        # Latin-1 carries UTF-8 through untouched, bad bytes included, while the wrapper finds every kind of line end.
        reading, writing = ("latin-1", "latin-1") if encoding == "utf-8" else (encoding, "utf-8")
        text = io.TextIOWrapper(stream, reading, newline="")
        try:
            while line := text.readline(MAX_LINE):
                yield line.encode(writing)
        finally:
            if not file.closed:
                text.detach()  # the file is the caller's to close
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise SidecarError(f"{name}: cannot be read to its end: {error}. Nothing was written.") from None


def check_output(source: Path, output: Path) -> None:
    if str(output) == "-" or (output.exists() and not output.is_file()):
        raise SidecarError(f"{output}: the output must be a file, so that it can be written atomically")
    if output.exists() and output.samefile(source):
        raise SidecarError(f"{output}: this is the input, which is never overwritten; give --output another name")


@contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO | gzip.GzipFile]:
    """A file that replaces `path` if the block ends well, and otherwise vanishes. A `.gz` name gets gzip."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".repair-{secrets.token_hex(6)}.tmp")
    try:
        with open(draft, "xb", _BUFFER) as file:
            if target.exists():
                shutil.copymode(target, draft)
            with ExitStack() as stack:
                if path.suffix.lower() == ".gz":
                    # No name and no time in the header, so that the same rows give the same bytes.
                    yield stack.enter_context(gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0))
                else:
                    yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise SidecarError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if os.path.exists(draft):
            draft.unlink()
