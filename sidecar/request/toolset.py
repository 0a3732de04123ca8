"""The tools that a request offers, and their schemas as a grammar needs them."""

import re
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Raw

from sidecar import jsonio
from sidecar.body import checked
from sidecar.errors import RequestError
from sidecar.formats import Tool
from sidecar.schema.drafts import in_current_draft
from sidecar.schema.relax import SchemaError, relax

_LARGEST_CACHED = 256 * 1024  # bytes of JSON
_TAGS_PER_TOOLSET = 4
_USUAL_NAME = re.compile(r"[\w.-]+")
_NO_ARGUMENTS = {"type": "object", "properties": {}}


def grammar_schema(schema: Any, strict: bool | None, owner: str, param: str) -> jsonio.Json:
    """A schema that xgrammar compiles. A strict one is never weakened."""
    try:
        relaxed, dropped = relax(schema, strict=bool(strict))
    except SchemaError as error:
        raise RequestError(f"the schema of {owner} {error}", param) from None
    if strict and dropped:
        cure = "remove the keyword, or drop `strict` to have it ignored"
        raise RequestError(f"{owner} is strict, but a grammar cannot enforce its `{dropped[0]}`: {cure}", param)
    return relaxed


class ToolSet:
    """Agents send the same tools with every turn, so a set is read once and keeps the tags made from it."""

    def __init__(self, text: bytes) -> None:
        self.entries: list[Any] = checked(jsonio.loads(text), list, "tools") or []
        self._strict: dict[str, bool | None] = {}
        self._tags: dict[Hashable, Raw] = {}
        self.tools = tuple(tool for index, entry in enumerate(self.entries) if (tool := self._read(entry, index)))
        self.names = tuple(self._strict)
        self.any_strict = any(self._strict.values())
        self.has_odd_name = not all(map(_USUAL_NAME.fullmatch, self.names))

    @cached_property
    def modernised(self) -> list[Any] | None:
        """The entries with their schemas in the current draft; None if they are in it already."""
        entries = [_modernised(entry) for entry in self.entries]
        return None if entries == self.entries else entries

    def for_grammar(self, names: tuple[str, ...], enforce_all: bool) -> list[Tool]:
        chosen = {tool.name: tool for tool in self.tools if tool.name in names}
        return [self._enforced(tool, enforce_all) for tool in chosen.values()]

    def tag(self, key: Hashable, build: Callable[[], Raw]) -> Raw:
        if (tag := self._tags.get(key)) is None:
            if len(self._tags) >= _TAGS_PER_TOOLSET:
                self._tags.clear()
            tag = self._tags[key] = build()
        return tag

    def _read(self, entry: Any, index: int) -> Tool | None:
        name = f"tools[{index}]"
        if not isinstance(entry, dict):
            raise RequestError(f"{name} must be an object", name)
        function = checked(entry.get("function"), dict, f"{name}.function")
        if entry.get("type", "function") != "function":
            return None  # the engine's to judge
        if not function or not checked(function.get("name"), str, f"{name}.function.name"):
            raise RequestError(f"{name}.function.name is missing", f"{name}.function.name")
        self._strict[function["name"]] = checked(function.get("strict"), bool, f"{name}.function.strict")
        return Tool(function["name"], checked(function.get("parameters"), dict, f"{name}.function.parameters"))

    def _enforced(self, tool: Tool, enforce_all: bool) -> Tool:
        strict = self._strict[tool.name]
        if strict is False and not enforce_all:
            return Tool(tool.name, None)
        schema = grammar_schema(tool.parameters or _NO_ARGUMENTS, strict, f"tool {tool.name!r}", "tools")
        if schema.keys().isdisjoint(("type", "$ref", "anyOf", "oneOf", "allOf")):
            schema = {"type": "object", **schema}  # arguments are an object, whether or not the schema says so
        return Tool(tool.name, schema)


def _modernised(entry: jsonio.Json) -> jsonio.Json:
    function = entry.get("function") or {}
    if "parameters" not in function:
        return entry
    return {**entry, "function": {**function, "parameters": in_current_draft(function["parameters"])}}


def read_toolset(text: bytes) -> ToolSet:
    return _cached_toolset(text) if len(text) <= _LARGEST_CACHED else ToolSet(text)


_cached_toolset = lru_cache(maxsize=32)(ToolSet)
