"""Gathers the several nodes that describe one value, through `$ref` and `allOf`, and merges their keywords.

xgrammar 0.2.9 ignores what stands beside `$ref`, `anyOf`, `oneOf` or `allOf`, and allows anything for an `allOf` of
several. So a value that is described in several places has to be written out in one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sidecar import jsonio
from sidecar.jsonio import Json
from sidecar.schema.drafts import constraints_of
from sidecar.schema.types import has_type
from sidecar.schema.walk import MAX_DEPTH, SchemaError, resolve

_UNIONS = ("anyOf", "oneOf")
_COMBINING = frozenset(("$ref", "allOf", *_UNIONS))
_LOWER_LIMITS = frozenset(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"))
_UPPER_LIMITS = frozenset(("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"))
_MERGED_BY_KEY = frozenset(("properties", "required", "additionalProperties"))

# Merging copies, and the copies can far outnumber what was written. Their number is held in proportion to the schema.
_FREE_COPIES = 1000
_BYTES_PER_COPY = 16


@dataclass(frozen=True)
class Description:
    """All that must hold of one value: every node, and one branch of every union."""

    nodes: tuple[Json, ...] = ()
    unions: tuple[list[Any], ...] = ()
    referenced: bool = False
    """A `$ref` led here, so the same description may come again, or hold itself."""
    impossible: bool = False

    @property
    def identity(self) -> tuple[int, ...]:
        return tuple(map(id, (*self.nodes, *self.unions)))


class Document:
    """One schema, whose nodes are each read once and then keep their identity."""

    def __init__(self, root: Any) -> None:
        self.unenforced: dict[str, None] = {}
        self._root = root
        self._read: dict[int, tuple[Any, Json]] = {}  # holds what was read, so that its id is not used again
        self._gathered: set[int] = set()
        self._written: set[int] = set()
        self._grounded: set[int] = set()
        self._copies_left = _FREE_COPIES + len(jsonio.dumps(root)) // _BYTES_PER_COPY

    @property
    def exhausted(self) -> bool:
        return self._copies_left < 0

    def give_up(self, *keywords: str) -> None:
        self.unenforced.update(dict.fromkeys(keywords))

    def describe(self, schemas: Iterable[Any], beside: Description) -> Description:
        """What these schemas say of a value, added to what is known of it."""
        nodes, unions = list(beside.nodes), list(beside.unions)
        referenced = impossible = False
        self._copies_left -= len(unions)
        seen = set(map(id, nodes))
        pending = list(schemas)[::-1]
        while pending:
            schema = pending.pop()
            impossible = impossible or schema is False
            node = self._node(schema)
            if not node or id(node) in seen:
                continue
            seen.add(id(node))
            self._count_copy(node, self._gathered, 1 + len(node.get("allOf", ())))
            if not _COMBINING.issuperset(node):
                nodes.append(node)
            unions += [node[keyword] for keyword in _UNIONS if keyword in node]
            pending += node.get("allOf", [])[::-1]
            if "$ref" in node:
                self._refuse_cycle(node, ())
                target = resolve(self._root, node["$ref"])
                if not isinstance(target, dict | bool):
                    self.give_up("$ref")
                pending.append(target)
                referenced = True
        return Description(tuple(nodes), tuple(unions), referenced, impossible)

    def merged(self, description: Description) -> Json:
        """The keywords of all the nodes. Those that describe an object's members are left to `members`.

        An empty `type` or `enum` means that no value fits.
        """
        merged: Json = {}
        for node in description.nodes:
            listed = sum(len(node.get(keyword, ())) for keyword in ("properties", "required", "enum", "prefixItems"))
            self._count_copy(node, self._written, 1 + listed)
            for keyword, value in node.items():
                if keyword == "const":
                    self._add(merged, "enum", [value])
                elif keyword in _MERGED_BY_KEY:
                    merged[keyword] = value
                elif keyword not in _COMBINING:
                    self._add(merged, keyword, value)
        if "enum" in merged and "type" in merged:
            fitting = [value for value in merged["enum"] if has_type(value, merged["type"])]
            # Generators write the values of a string's enum as numbers, and the values are what they mean.
            if fitting or merged["type"] == ["object"]:
                merged["enum"] = fitting
        return merged

    def members(self, description: Description) -> dict[str, list[Any]]:
        """Each key that the nodes declare, with all the schemas that its value must meet."""
        members: dict[str, list[Any]] = {}
        for node in description.nodes:
            for key, schema in node.get("properties", {}).items():
                members.setdefault(key, []).append(schema)
        if len(description.nodes) == 1:
            return members
        for node in description.nodes:
            if node.get("additionalProperties", True) is True:
                continue
            self._copies_left -= len(members)
            if self.exhausted or "patternProperties" in node:
                self.give_up("additionalProperties")
                break
            for key in members.keys() - node.get("properties", {}).keys():
                members[key].append(node["additionalProperties"])
        return members

    def conditional_keys(self, description: Description) -> list[str]:
        """The keys that are named only under a condition, which a grammar cannot test and so has to allow."""
        keys: list[str] = []
        pending: list[Any] = []
        for node in description.nodes:
            pending += _conditionals(node)
            keys += _dependent_keys(node)
        seen: set[int] = set()
        while pending:
            node = self._node(pending.pop())
            if id(node) in seen:
                continue
            seen.add(id(node))
            named = [*node.get("properties", ()), *node.get("required", ()), *_dependent_keys(node)]
            inner = [*_conditionals(node), *self._alternatives_and_parts(node)]
            self._count_copy(node, self._written, 1 + len(named) + len(inner))
            keys += named
            pending += inner
        return keys

    def _node(self, schema: Any) -> Json:
        if id(schema) not in self._read:
            node, senseless = constraints_of(schema)
            self.give_up(*senseless)
            self._read[id(schema)] = (schema, node)
        return self._read[id(schema)][1]

    def _count_copy(self, node: Json, used: set[int], size: int) -> None:
        if id(node) in used:
            self._copies_left -= size
        used.add(id(node))

    def _add(self, merged: Json, keyword: str, value: Any) -> None:
        if keyword not in merged:
            merged[keyword] = value
        elif keyword in _LOWER_LIMITS:
            merged[keyword] = max(merged[keyword], value)
        elif keyword in _UPPER_LIMITS:
            merged[keyword] = min(merged[keyword], value)
        elif keyword == "type":
            merged[keyword] = _common_types(merged[keyword], value)
        elif keyword == "enum":
            allowed = set(map(jsonio.dumps, value))
            merged[keyword] = [entry for entry in merged[keyword] if jsonio.dumps(entry) in allowed]
        elif keyword == "patternProperties":
            merged[keyword] = merged[keyword] | value
            self.give_up(keyword)
        elif merged[keyword] != value:
            self.give_up(keyword)

    def _alternatives_and_parts(self, node: Json) -> list[Any]:
        inner = [schema for keyword in ("allOf", *_UNIONS) for schema in node.get(keyword, ())]
        if "$ref" in node:
            inner.append(resolve(self._root, node["$ref"]))
        return inner

    def _refuse_cycle(self, node: Json, path: tuple[int, ...]) -> None:
        """Walk the edges that consume no input. Recursion through a property or an item is a tree, and is fine."""
        if id(node) in self._grounded:
            return
        if id(node) in path:
            raise SchemaError("has a $ref cycle that never reaches a value")
        if len(path) > MAX_DEPTH:
            raise SchemaError(f"has a $ref chain of more than {MAX_DEPTH} steps")
        for schema in self._alternatives_and_parts(node):
            self._refuse_cycle(self._node(schema), (*path, id(node)))
        self._grounded.add(id(node))


def _conditionals(node: Json) -> list[Any]:
    branches = [node[keyword] for keyword in ("if", "then", "else") if keyword in node]
    return [*branches, *node.get("dependentSchemas", {}).values()]


def _dependent_keys(node: Json) -> list[str]:
    lists = [keys for keys in node.get("dependentRequired", {}).values() if isinstance(keys, list)]
    return [key for keys in lists for key in keys if isinstance(key, str)]


def _common_types(first: list[str], second: list[str]) -> list[str]:
    common = [name for name in first if name in second]
    both_hold_integers = all("integer" in types or "number" in types for types in (first, second))
    if both_hold_integers and "number" not in common and "integer" not in common:
        common.append("integer")
    return common
