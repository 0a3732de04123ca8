"""Text files as people save them: UTF-8, -16 or -32, with or without a byte-order mark, with any line ending."""

import codecs
import json
import re
import sys
from pathlib import Path

from sidecar.errors import SidecarError
from sidecar.rules.source import Source, printable
from sidecar.rules.syntax import parse_value
from sidecar.rules.values import json_value

_MAX_REQUEST_BYTES = 128 * 2**20

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def sniff_encoding(head: bytes) -> tuple[str, bytes]:
    """The encoding of a file that begins with `head`, and its byte-order mark if it has one."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding, mark
    # With no mark, the zero bytes around a first character that is ASCII tell, as they do for JSON.
    return json.detect_encoding(head[:4]), b""


def decode(data: bytes, name: str) -> str:
    """The text, with LF line endings. Bytes that are not UTF-8 stay as surrogates, for a parser to point at."""
    encoding, mark = sniff_encoding(data)
    try:
        text = data[len(mark) :].decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
    except UnicodeDecodeError as error:
        raise SidecarError(f"{printable(name)}: not valid {encoding.upper()} text: {error.reason}") from None
    return re.sub(r"\r+\n|\r", "\n", text)


def read_bytes(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise SidecarError(f"{printable(str(path))}: cannot be read: {error.strerror}") from None
    if len(data) > most:
        raise SidecarError(f"{printable(str(path))}: larger than the limit of {most // 2**20} MB")
    return data


def read_request(path: Path) -> bytes:
    """A request body as UTF-8 JSON, from a file (`-` is standard input) that is read as forgivingly as a rule file."""
    if str(path) == "-":
        name, data = "<stdin>", sys.stdin.buffer.read(_MAX_REQUEST_BYTES)
    else:
        name, data = str(path), read_bytes(path, _MAX_REQUEST_BYTES)
    text = decode(data, name)
    if not text.strip():
        raise SidecarError(f"{printable(name)}: the file is empty; expected a request as a JSON object")
    try:
        request, body = json.loads(text), text.encode()
    except (ValueError, RecursionError):
        request = json_value(parse_value(Source(name, text)))
        body = json.dumps(request).encode()
    if not isinstance(request, dict):
        raise SidecarError(f"{printable(name)}: expected a request as a JSON object, in braces")
    return body
