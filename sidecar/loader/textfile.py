"""Text files as people save them: UTF-8, -16 or -32, with or without a byte-order mark, with any line ending."""

import json
import sys
from pathlib import Path
from typing import BinaryIO

from sidecar.errors import ConfigError
from sidecar.rules.source import Source, with_line_feeds
from sidecar.rules.syntax import parse_value
from sidecar.rules.values import json_value
from sidecar.terminal import printable

_MAX_REQUEST_BYTES = 128 * 2**20


def decode(data: bytes, name: str) -> str:
    """The text, with LF line endings. Bytes that are not UTF-8 stay as surrogates, for a parser to point at."""
    try:
        return with_line_feeds(data.decode(json.detect_encoding(data), "surrogateescape"))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{printable(name)}: not valid {error.encoding.upper()} text: {error.reason}") from None


def read_bytes(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            return _read_at_most(file, str(path), most)
    except OSError as error:
        raise ConfigError(f"{printable(str(path))}: cannot be read: {error.strerror}") from None


def _read_at_most(file: BinaryIO, name: str, most: int) -> bytes:
    data = file.read(most + 1)
    if len(data) > most:
        raise ConfigError(f"{printable(name)}: larger than the limit of {most // 2**20} MB")
    return data


def read_request(path: Path) -> bytes:
    """A request body as UTF-8 JSON, from a file (`-` is standard input) that is read as forgivingly as a rule file."""
    if str(path) == "-":
        name = "<stdin>"
        data = _read_at_most(sys.stdin.buffer, name, _MAX_REQUEST_BYTES)
    else:
        name, data = str(path), read_bytes(path, _MAX_REQUEST_BYTES)
    text = decode(data, name)
    if not text.strip():
        raise ConfigError(f"{printable(name)}: the file is empty; expected a request as a JSON object")
    try:
        request, body = json.loads(text), text.encode()
    except (ValueError, RecursionError):
        request = json_value(parse_value(Source(name, text)))
        body = json.dumps(request).encode()
    if not isinstance(request, dict):
        raise ConfigError(f"{printable(name)}: expected a request as a JSON object, in braces")
    return body
