"""A JSON request that is read and edited a field at a time. Fields that nobody opens are never decoded."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar, cast, overload

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.errors import RequestError

T = TypeVar("T")

MAX_VALUES = 2_000_000
"""Decoded, a tiny value takes up to 40 times its size, so the limit on bytes alone does not bound memory."""
_NEVER_OPENED = ("input_ids", "input_embeds", "prompt")  # which may hold millions of numbers

_KIND_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}


def checked(value: Any, kind: type[T], name: str) -> T | None:
    """`value` if it is null or of that kind, else a 400 that names the field."""
    if value is None or type(value) is kind or (kind is float and type(value) is int):
        return cast("T | None", value)
    if kind in (bool, int, float):
        with contextlib.suppress(msgspec.ValidationError, UnicodeError):
            return msgspec.convert(value, kind, strict=False)  # both engines take 5.0 and "5" for 5
    raise RequestError(f"{name} must be {_KIND_NAMES[kind]}", name)


class Body:
    """Values that it returns are shared: to change one, `set` a copy."""

    def __init__(self, data: bytes) -> None:
        is_large = len(data) > MAX_VALUES
        if is_large:
            _limit_values(data, b"{[:", "the request")
        try:
            standard = jsonio.standard_members(data)
            self._fields: dict[str, Any] = standard or jsonio.members(data)
        except ValueError as error:
            raise RequestError(f"the request body is not a JSON object: {error}") from None
        if is_large and data.count(b",") > MAX_VALUES:
            for name in self._fields.keys() - _NEVER_OPENED:
                _limit_values(bytes(self._fields[name]), b",", name[:100])
        self.is_standard = standard is not None
        """False if it holds NaN or half a character."""
        self._opened: dict[str, Any] = {}
        self._data = data
        self._changed = False

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    @overload
    def get(self, name: str) -> Any: ...
    @overload
    def get(self, name: str, kind: type[T]) -> T | None: ...
    def get(self, name: str, kind: type[Any] | None = None) -> Any:
        """A field's value, or None when it is absent or null."""
        if name not in self._fields:
            return None
        if name not in self._opened:
            value = self._fields[name]
            try:
                self._opened[name] = jsonio.loads(value) if isinstance(value, Raw) else value
            except ValueError as error:
                raise RequestError(f"{name} is not valid JSON: {error}", name) from None
        value = self._opened[name]
        return value if kind is None or type(value) is kind else checked(value, kind, name)

    def raw(self, name: str) -> Raw | None:
        """A field as JSON text, or None when it is absent or null."""
        value = self._fields.get(name)
        if value is None or value == _NULL:
            return None
        return value if isinstance(value, Raw) else Raw(jsonio.dumps(value))

    def set(self, name: str, value: Any) -> None:
        self._fields[name] = value
        self._opened.pop(name, None)
        self._changed = True

    def update(self, fields: Mapping[str, Any]) -> None:
        for name, value in fields.items():
            self.set(name, value)

    def merge(self, name: str, members: Mapping[str, Any]) -> None:
        """Set some members of an object field."""
        self.set(name, {**(self.get(name, dict) or {}), **members})

    def remove(self, *names: str) -> None:
        for name in names:
            if name in self._fields:
                del self._fields[name]
                self._changed = True

    def remove_members(self, name: str, *members: str) -> None:
        """Remove some members of an object field, and the field with its last member."""
        value = self.get(name)
        if not isinstance(value, dict) or value.keys().isdisjoint(members):
            return
        if rest := {key: item for key, item in value.items() if key not in members}:
            self.set(name, rest)
        else:
            self.remove(name)

    def encode(self) -> bytes:
        """The request as it came, byte for byte, unless something changed it."""
        return jsonio.dumps(self._fields) if self._changed else self._data

    def split(self, names: Collection[str]) -> tuple[dict[str, Raw], bytes]:
        """Some fields of an unedited request, and the request without them."""
        rest = self._fields.copy()
        taken = {name: rest.pop(name) for name in names if name in rest}
        return taken, jsonio.dumps(rest)


def _limit_values(text: bytes, signs: bytes, name: str) -> None:
    """Counts punctuation, in strings too: that is quick, and no prompt comes near the limit."""
    if sum(map(text.count, signs)) > MAX_VALUES:
        raise RequestError(f"{name} is over the sidecar's limit of {MAX_VALUES:,} JSON values", status=413)


_NULL = Raw(b"null")
