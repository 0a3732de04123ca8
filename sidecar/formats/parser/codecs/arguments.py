"""Mends the arguments of one call, given as JSON or nearly so: whole, or while they are streamed."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO
from typing import Any

from sidecar.formats.parser.codecs.json_text import MAX_DEPTH, decoded, quoted, refuse_constant
from sidecar.formats.parser.codecs.near_json import ValueMender, mended_value
from sidecar.formats.parser.cursor import WHITESPACE, Cursor, Mismatch, Reading, Write
from sidecar.formats.parser.events import Mend
from sidecar.formats.parser.toolbox import Toolbox
from sidecar.formats.spec.model import Tool
from sidecar.schema.types import type_of
from sidecar.schema.view import Schema

WRAPPER_KEYS = ("arguments", "parameters", "args", "params", "input", "kwargs", "properties")
_BETWEEN_VALUES = re.compile(r"[ \t\r\n]*[{:,]?[ \t\r\n]*")
_FIRST_KEY = re.compile(r'\s*\{\s*"([^"\\]*)"')
_LONGEST_FIRST_KEY = 256


class _Members(list[tuple[str, Any]]):
    """A decoded object that keeps its repeated keys."""


_DECODER = json.JSONDecoder(parse_int=float, parse_constant=refuse_constant, object_pairs_hook=_Members)


@dataclass(frozen=True)
class MendedCall:
    name: str
    arguments: str
    mended: frozenset[str]
    malformed: bool  # the arguments are no JSON object and cannot be made one, so they are as they were given


def mend_call(name: str, arguments: str, tools: Sequence[Tool] | Toolbox) -> MendedCall:
    """A finished call that an engine's own parser returned. Arguments that stop short are never completed."""
    if not isinstance(tools, Toolbox):
        tools = Toolbox(tools)
    meant = tools.name_meant(name) or name
    of_name: set[str] = set()
    if meant != name:
        of_name.add(Mend.NAME)
    of_arguments: set[str] = set()
    try:
        arguments = mended_arguments(arguments or "{}", meant, tools.schema(meant), of_arguments)
    except Mismatch:
        return MendedCall(meant, arguments, frozenset(of_name), malformed=True)
    return MendedCall(meant, arguments, frozenset(of_name | of_arguments), malformed=False)


def mended_arguments(text: str, name: str, schema: Schema, mended: set[str]) -> str:
    """The JSON object that a text means. The kinds of mend that it took are added to `mended`. Mismatch if none."""
    if text.lstrip(WHITESPACE).startswith('"'):
        text = decoded(mended_value(text, Schema(None), mended))
        mended.add(Mend.SYNTAX)
    members = _members_of(text)
    if members is None or _contradicts(members, schema, 0):
        text = mended_value(text, schema, mended)
        members = _members_of(text)
    if members is None:
        raise Mismatch
    if len(dict(members)) < len(members):
        mended.add(Mend.REPEAT)
        return mended_value(_without_repeats(text, schema), schema, mended)
    if members and _may_wrap(members[0][0], name, schema):
        return _unwrapped(text, name, schema, mended)
    return text


def _members_of(text: str) -> _Members | None:
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, _Members) else None


def _contradicts(value: Any, schema: Schema, depth: int) -> bool:
    """Whether some string, number or boolean in a value has a type that the schema rules out."""
    if not schema.is_certain or depth > MAX_DEPTH or value is None:
        return False
    if isinstance(value, _Members):
        return any(_contradicts(entry, schema.member(key), depth + 1) for key, entry in value)
    if isinstance(value, list):
        return any(_contradicts(entry, schema.item(position), depth + 1) for position, entry in enumerate(value))
    if isinstance(value, float) and schema.may_be("integer"):
        return False
    return not schema.may_be(type_of(value))


def _written_members(text: str) -> dict[str, list[str]]:
    """Each key of a JSON object, with the text of every value that it is given."""
    members: dict[str, list[str]] = {}
    position = _next_value(text, 0)
    while text[position] != "}":
        key, position = _DECODER.raw_decode(text, position)
        start = _next_value(text, position)
        _, position = _DECODER.raw_decode(text, start)
        members.setdefault(key, []).append(text[start:position])
        position = _next_value(text, position)
    return members


def _next_value(text: str, position: int) -> int:
    between = _BETWEEN_VALUES.match(text, position)
    assert between is not None
    return between.end()


def _without_repeats(text: str, schema: Schema) -> str:
    """A list's entries may come one by one under its key. Otherwise the last value counts, as for any JSON reader."""
    members = []
    for key, values in _written_members(text).items():
        member = schema.member(key)
        is_list = member.is_certain and member.types - {"null"} == {"array"}
        if is_list and len(values) > 1 and not any(value.startswith(("[", "null")) for value in values):
            members.append(f"{quoted(key)}: [{', '.join(values)}]")
        else:
            members.append(f"{quoted(key)}: {values[-1]}")
    return "{" + ", ".join(members) + "}"


def _may_wrap(key: str, name: str, schema: Schema) -> bool:
    """Whether arguments that begin with this key may be a wrapper around the real ones."""
    if key in schema.declared or key not in (*WRAPPER_KEYS, "name", name):
        return False
    return bool(schema.required) or schema.lists_every_key


def _unwrapped(text: str, name: str, schema: Schema, mended: set[str]) -> str:
    """The object inside `{"arguments": ...}`, if it holds only the tool's keys and the wrapper holds nothing else."""
    members = _written_members(text)
    if members.get("name") == [quoted(name)]:
        del members["name"]
    if len(members) != 1:
        return text
    [(key, [inner])] = members.items()
    if key == "name" or not _may_wrap(key, name, schema):
        return text
    if inner.startswith('"'):
        inner = decoded(inner)
    inner_members = _members_of(inner)
    if inner_members is None or not all(key in schema.declared for key, _ in inner_members):
        return text
    mended.add(Mend.WRAPPER)
    return mended_arguments(inner, name, schema, mended)


class ArgumentStream:
    """Mends arguments that go out piece by piece. A key that has gone out cannot be taken back, so repeats stay.

    Pieces gather in `_held` until the first key shows that they are no wrapper. From then on `_mender` has them.
    A fault is reported only by `close`, so that where it is found does not depend on how the text was split.
    """

    def __init__(self, name: str, schema: Schema, write: Write, mended: set[str]) -> None:
        self._name = name
        self._schema = schema
        self._write = write
        self._mended = mended
        self._held = StringIO(newline="")
        self._cursor = Cursor()
        self._mender: Reading[None] | None = None
        self._has_failed = False

    @property
    def is_in_string(self) -> bool:
        """Whether more of a JSON string would now go out as it came."""
        return self._cursor.passer is not None

    def write(self, piece: str) -> None:
        if self._mender is not None:
            self._resume(piece)
            return
        is_undecided = self._held.tell() < _LONGEST_FIRST_KEY
        self._held.write(piece)
        if is_undecided and self._begins_plainly(self._held.getvalue()):
            self._mender = ValueMender(self._cursor, self._write, self._mended).whole(self._schema)
            self._resume(self._held.getvalue())

    def close(self) -> None:
        if self._mender is None:
            self._write(mended_arguments(self._held.getvalue(), self._name, self._schema, self._mended))
            return
        self._cursor.ended = True
        self._resume("")
        if self._has_failed:
            raise Mismatch

    def _begins_plainly(self, text: str) -> bool:
        first = _FIRST_KEY.match(text, 0, _LONGEST_FIRST_KEY)
        return first is not None and not _may_wrap(first[1], self._name, self._schema)

    def _resume(self, piece: str) -> None:
        assert self._mender is not None
        if self._has_failed:
            return
        self._cursor.append(piece)
        try:
            next(self._mender, None)
        except Mismatch:
            self._has_failed = True
