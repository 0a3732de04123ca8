"""JSON in and out: msgspec for speed, `json` for what msgspec refuses and real peers send (lone surrogates, NaN).

Readers raise ValueError for text that is not JSON of the expected shape, and RecursionError for extreme nesting.
"""

import json
import re
from typing import Any

import msgspec
from msgspec import Raw

Json = dict[str, Any]
Members = dict[str, Raw]
"""An object whose values are still text: cheap to read, and written back exactly."""

HOLE = b"\0"
"""Marks the place of a value that is filled in later. JSON text never holds one."""

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_ANY = msgspec.json.Decoder()
_MEMBERS = msgspec.json.Decoder(Members)
_OBJECTS = msgspec.json.Decoder(list[Members])
_ENCODER = msgspec.json.Encoder()


def loads(data: bytes | str | Raw) -> Any:
    """Decode any value. NaN and the infinities come back as `Raw`, because msgspec would write them as null."""
    try:
        return _ANY.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        text = data if isinstance(data, str) else bytes(data)
        return json.loads(text, parse_constant=lambda name: Raw(name.encode()))


def dumps(value: Any) -> bytes:
    try:
        return _ENCODER.encode(value)
    except UnicodeEncodeError:
        return _ENCODER.encode(_escaped(value))


def members(data: bytes | Raw) -> Members:
    found = standard_members(data)
    if found is None:
        return _as_members(loads(data))
    return found


def standard_members(data: bytes | Raw) -> Members | None:
    """None for text that a strict reader refuses."""
    try:
        return _MEMBERS.decode(data)
    except msgspec.ValidationError:
        raise ValueError("expected an object") from None
    except (msgspec.DecodeError, UnicodeError):
        return None


def replace_lone_surrogates(data: bytes) -> bytes | None:
    """The same JSON with U+FFFD for each half of a character, such as a cut emoji. None if it holds none."""
    text, count = _LONE_SURROGATE.subn("\ufffd", json.dumps(json.loads(data), ensure_ascii=False))
    if count == 0:
        return None
    return text.encode()


def objects(data: bytes | Raw) -> list[Members]:
    try:
        return _OBJECTS.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        items = loads(data)
    if not isinstance(items, list):
        raise ValueError("expected an array")
    return [_as_members(item) for item in items]


def object_in(data: bytes | str) -> Json | None:
    """None unless the text is a JSON object."""
    try:
        value = loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _as_members(value: Any) -> Members:
    if not isinstance(value, dict):
        raise ValueError("expected an object")
    return {key: Raw(dumps(item)) for key, item in value.items()}


def _escaped(value: Any) -> Any:
    """The same value with its strings written as ASCII escapes, the only form that a lone surrogate has."""
    if isinstance(value, str):
        return Raw(json.dumps(value).encode())
    if isinstance(value, dict):
        pairs = (json.dumps(key).encode() + b":" + dumps(item) for key, item in value.items())
        return Raw(b"{" + b",".join(pairs) + b"}")
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return value
