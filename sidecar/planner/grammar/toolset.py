"""The tools that a request offers: their schemas as a grammar needs them, and the check for what it cannot hold."""

import hashlib
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property
from typing import Any

from cachetools import LRUCache
from msgspec import Raw

from sidecar import jsonio
from sidecar.body import checked
from sidecar.errors import RequestError
from sidecar.formats import Enforcement, Syntax, Tool, grammars_of, text_grammars
from sidecar.formats.tags import forgets_required_keys, held_in_any_order
from sidecar.jsonio import Json
from sidecar.schema.any_backend import has_escaped_key
from sidecar.schema.check import Check, UncheckableError
from sidecar.schema.drafts import in_current_draft
from sidecar.schema.relax import Relaxed, relax, takes_undeclared_keys, with_undeclared_keys
from sidecar.schema.walk import SchemaError, all_nodes

ArgumentCheck = Callable[[str, str], str | None]
"""From a tool's name and its arguments as JSON text, a keyword that they break; None if they break none."""

_CACHED_TOOLSET_BYTES = 2 * 2**20  # of JSON, which takes several times as much once it is read
_CACHED_TAG_BYTES = 8 * 2**20
_ENTRY_BYTES = 1024  # what any entry of a cache costs besides its text
_USUAL_NAME = re.compile(r"[\w.-]+")
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_HELD_IN_EVERY_FORMAT = frozenset(
    ("type", "enum", "anyOf", "$ref", "$defs", "properties", "required", "additionalProperties", "items")
)


class ToolSet:
    """Agents send the same tools with every turn, so a set is read once.

    It keeps only what is in proportion to its text. Tags can be far larger, so they have a cache of their own.
    """

    def __init__(self, text: bytes) -> None:
        self.entries: list[Any] = checked(jsonio.loads(text), list, "tools") or []
        self.size = len(text)
        self._digest = hashlib.blake2b(text).digest()
        self._strict: dict[str, bool | None] = {}
        self._checks: dict[str, Check | None] = {}
        self.tools = tuple(tool for index, entry in enumerate(self.entries) if (tool := self._read(entry, index)))
        self._by_name = {tool.name: tool for tool in self.tools}
        self.names = tuple(self._by_name)
        self.strict_names = frozenset(filter(self._is_strict, self.names))
        self._text_grammars = grammars_of({name: self._by_name[name].parameters for name in self.strict_names})
        self.any_strict = bool(self.strict_names)
        self.has_odd_name = not all(map(_USUAL_NAME.fullmatch, self.names))

    @cached_property
    def modernised(self) -> list[Any] | None:
        """The entries with their schemas in the current draft; None if they are in it already."""
        entries = [_modernised(entry) for entry in self.entries]
        return None if entries == self.entries else entries

    @cached_property
    def _whole_checks(self) -> dict[str, Check]:
        """`format` is left out, as for a JSON answer. Where our own grammar is sent, `argument_check` has it."""
        return {tool.name: Check(tool.parameters or _NO_ARGUMENTS, checks_formats=False) for tool in self.tools}

    def for_grammar(
        self,
        names: tuple[str, ...],
        enforce_all: bool,
        exact: bool = False,
        undeclared_keys: bool = False,
        unchecked: bool = False,
    ) -> list[Tool]:
        """The tools as `calls_tag` takes them. `enforce_all` holds even a tool with `strict: false` to its schema.

        `exact` is for a second try: no required key can then be left out, though their order may be fixed, and
        a string keeps its length, though it may hold no escape.
        `undeclared_keys` lets a tool that is not strict take keys that its schema neither lists nor forbids. A
        declared key can then pass for one, with any value, which is left to the check.
        `unchecked` says that a bad call would be delivered, so a string keeps its length from the first try.
        """
        tools = []
        for name in self._in_offered_order(names):
            if not self._has_schema(name, enforce_all):
                tools.append(Tool(name, None))
            elif self._is_strict(name):
                grammar = self._text_grammars.get(name)
                tools.append(Tool(name, self._plain_schema(name), Enforcement.STRICT, grammar, exact or unchecked))
            else:
                enforcement = Enforcement.ALL_REQUIRED if exact else Enforcement.ANY_ORDER
                schema = self._plain_schema(name)
                if undeclared_keys and self._by_name[name].parameters:
                    schema = with_undeclared_keys(schema)
                tools.append(Tool(name, schema, enforcement))
        return tools

    def argument_check(self, names: tuple[str, ...], enforce_all: bool) -> ArgumentCheck | None:
        """The check for what the grammar of `for_grammar` leaves open; None if it leaves nothing."""
        checks = {}
        for name in names:
            if not self._has_schema(name, enforce_all):
                continue
            if name not in self._checks:
                self._plain_schema(name)
            if check := self._checks[name]:
                checks[name] = check
        if not checks:
            return None

        def broken_keyword(name: str, arguments: str) -> str | None:
            # A strict tool that depends on its check was refused if it has none.
            with suppress(UncheckableError):
                if name in checks:
                    return checks[name].broken_keyword(arguments)
            return None

        return broken_keyword

    def held_in_full(
        self, syntax: Syntax, names: tuple[str, ...], enforce_all: bool, undeclared_keys: bool
    ) -> frozenset[str]:
        """The tools for which the tag of `for_grammar` lets nothing through that `argument_check` would refuse."""
        key = (self._digest, syntax, names, enforce_all, undeclared_keys)
        held = _held_names.get(key)
        if held is None:
            assert syntax.calls is not None
            tools = self.for_grammar(names, enforce_all, undeclared_keys=undeclared_keys)
            unchecked = {tool.name for tool in tools if not (tool.parameters and self._checks[tool.name])}
            held = frozenset(unchecked | held_in_any_order(syntax.calls, tools))
            _keep(_held_names, key, held)
        return held

    def takes_call(self, name: str, arguments: str) -> bool:
        """Whether there is such a tool, and the arguments fit all of its schema that can be checked."""
        if name not in self._by_name:
            return False
        try:
            return self._whole_checks[name].passes(arguments)
        except SchemaError:
            return True

    def broken_keyword(self, name: str, arguments: str) -> str | None:
        """Of a tool's whole schema, whatever a grammar holds of it. Raises UndecidedError."""
        if text_grammars.breaks_grammar(self._by_name[name].parameters, self._text_grammars.get(name), arguments):
            return "grammar"
        try:
            return self._whole_checks[name].broken_keyword(arguments)
        except SchemaError:
            return None

    def tag(self, key: Hashable, build: Callable[[], Raw]) -> Raw:
        """A tag that is made from these tools, and from whatever else `key` names."""
        tag = _tags.get((self._digest, key))
        if tag is None:
            tag = build()
            _keep(_tags, (self._digest, key), tag)
        return tag

    def _read(self, entry: Any, index: int) -> Tool | None:
        name = f"tools[{index}]"
        if not isinstance(entry, dict):
            raise RequestError(f"{name} must be an object", name)
        function = checked(entry.get("function"), dict, f"{name}.function")
        if entry.get("type", "function") != "function":
            return None  # the engine's to judge
        if not function or checked(function.get("name"), str, f"{name}.function.name") is None:
            raise RequestError(f"{name}.function.name is missing", f"{name}.function.name")
        if not function["name"]:
            return None  # both engines take it, though it cannot be called
        self._strict[function["name"]] = checked(function.get("strict"), bool, f"{name}.function.strict")
        return Tool(function["name"], checked(function.get("parameters"), dict, f"{name}.function.parameters"))

    def _in_offered_order(self, names: tuple[str, ...]) -> list[str]:
        chosen = set(names)
        return [name for name in self.names if name in chosen]

    def _is_strict(self, name: str) -> bool:
        return self._strict[name] is True

    def _has_schema(self, name: str, enforce_all: bool) -> bool:
        return enforce_all or self._strict[name] is not False

    def _plain_schema(self, name: str) -> Json:
        """Also settles the tool's check."""
        given = self._by_name[name].parameters or _NO_ARGUMENTS
        try:
            relaxed = relax(given, strict=self._is_strict(name), is_object=True)
        except SchemaError as error:
            raise RequestError(f"the schema of tool {name!r} {error}", "tools") from None
        if name not in self._checks:
            self._checks[name] = self._check_for(name, given, relaxed)
        return relaxed.schema

    def _check_for(self, name: str, given: Json, relaxed: Relaxed) -> Check | None:
        if not self._is_strict(name):
            plain = relaxed.schema
            is_loose = forgets_required_keys(plain) or _has_open_keys(plain) or has_escaped_key(plain)
            return Check(given, only_structure=True) if is_loose else None
        check = Check(given)
        if not relaxed.unenforced:
            return None if _every_format_holds(given, relaxed.schema) else check
        try:
            check.prepare()
        except UncheckableError as error:
            cause = f"tool {name!r} is strict, but its `{error.keyword}` can be neither enforced nor checked"
            raise RequestError(f"{cause}: remove the keyword, or drop `strict` to have it ignored", "tools") from None
        return check


def _has_open_keys(plain: Json) -> bool:
    """Whether a declared key could come as an undeclared one, with any value."""
    nodes = all_nodes(with_undeclared_keys(plain))
    return any(node.get("properties") and takes_undeclared_keys(node) for node in nodes)


def _every_format_holds(given: Json, plain: Json) -> bool:
    if any("oneOf" in node for node in all_nodes(given)):  # a grammar reads it as `anyOf`
        return False
    if has_escaped_key(plain):
        return False
    for node in all_nodes(plain):
        # A declared key could come as an undeclared one, with any value.
        is_partly_declared = bool(node.get("properties")) and takes_undeclared_keys(node)
        if is_partly_declared or not _HELD_IN_EVERY_FORMAT.issuperset(node):
            return False
    return True


def _modernised(entry: Json) -> Json:
    function = entry.get("function") or {}
    if "parameters" not in function:
        return entry
    return {**entry, "function": {**function, "parameters": in_current_draft(function["parameters"])}}


def _size_of_names(names: frozenset[str]) -> int:
    return sum(map(len, names)) + _ENTRY_BYTES


_toolsets: LRUCache[bytes, ToolSet] = LRUCache(_CACHED_TOOLSET_BYTES, lambda toolset: toolset.size + _ENTRY_BYTES)
_tags: LRUCache[Hashable, Raw] = LRUCache(_CACHED_TAG_BYTES, lambda tag: len(tag) + _ENTRY_BYTES)
_held_names: LRUCache[Hashable, frozenset[str]] = LRUCache(_CACHED_TOOLSET_BYTES, _size_of_names)


def read_toolset(text: bytes) -> ToolSet:
    toolset = _toolsets.get(text)
    if toolset is None:
        toolset = ToolSet(text)
        _keep(_toolsets, text, toolset)
    return toolset


def _keep(cache: LRUCache[Any, Any], key: Hashable, value: Any) -> None:
    """One request must not push out what all the others use."""
    if cache.getsizeof(value) <= cache.maxsize / 4:
        cache[key] = value
