"""Values that stay JSON text, since most of a request is text that only has to be moved."""

from collections.abc import Sequence

from msgspec import Raw

from sidecar import jsonio

NULL = Raw(b"null")
"""Also stands for a member that is absent."""
EMPTY = Raw(b'""')
LINE, PARAGRAPH = rb"\n", rb"\n\n"

_QUOTE, _BRACE, _BRACKET = b'"{['


def is_string(value: Raw) -> bool:
    return memoryview(value)[0] == _QUOTE


def is_object(value: Raw) -> bool:
    return memoryview(value)[0] == _BRACE


def is_array(value: Raw) -> bool:
    return memoryview(value)[0] == _BRACKET


def starts_with(string: Raw, prefix: bytes) -> bool:
    """`prefix` has no character that JSON escapes."""
    return memoryview(string)[1 : len(prefix) + 1] == prefix


def literal(text: str) -> Raw:
    return Raw(jsonio.dumps(text))


def joined(strings: Sequence[Raw], separator: bytes = b"") -> Raw:
    """Several strings as one. `separator` is escaped already."""
    if len(strings) == 1:
        return strings[0]
    return Raw(b'"%b"' % separator.join([memoryview(string)[1:-1] for string in strings]))
