"""Strings that stay JSON text, since most of a request is text that only has to be moved."""

from collections.abc import Sequence

from msgspec import Raw

from sidecar import jsonio

ABSENT = Raw(b"null")
EMPTY = Raw(b'""')


def is_string(value: Raw) -> bool:
    return memoryview(value)[0] == ord('"')


def is_object(value: Raw) -> bool:
    return memoryview(value)[0] == ord("{")


def starts_with(string: Raw, prefix: bytes) -> bool:
    """`prefix` has no character that JSON escapes."""
    return memoryview(string)[1 : len(prefix) + 1] == prefix


def literal(text: str) -> Raw:
    return Raw(jsonio.dumps(text))


def concatenated(*strings: Raw) -> Raw:
    return _joined(strings, b"")


def lines(strings: Sequence[Raw]) -> Raw:
    """One string with a line break between these, as both engines join blocks."""
    if len(strings) == 1:
        return strings[0]
    return _joined(strings, b"\\n")


def _joined(strings: Sequence[Raw], separator: bytes) -> Raw:
    return Raw(b'"%b"' % separator.join([memoryview(string)[1:-1] for string in strings]))
