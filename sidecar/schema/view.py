"""What a tool's schema says about one value, as a parser asks it. Any input is tolerated."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from sidecar.jsonio import Json
from sidecar.schema.types import implied_types, named_types, type_of
from sidecar.schema.walk import resolve


class Schema:
    """All the nodes that may describe one value, through `$ref` and unions.

    Every answer is worked out once, since a model may write the same member any number of times.
    """

    def __init__(self, root: Any, nodes: Iterable[Any] | None = None, is_partial: bool = False) -> None:
        """`is_partial`: the value may also fall under a branch that has no node for it."""
        self._is_partial = is_partial
        self._root = root
        self._given = [root] if nodes is None else list(nodes)
        self._members: dict[str, Schema] = {}

    @cached_property
    def _nodes(self) -> list[Json]:
        return list(_branches(self._root, self._given))

    @cached_property
    def types(self) -> frozenset[str]:
        """The types that the value may have; empty if the schema does not say."""
        return frozenset(name for node in self._nodes for name in _types(node))

    @cached_property
    def is_certain(self) -> bool:
        """Whether no valid value has a type outside `types`."""
        return bool(self.types) and not self._is_partial and not any(map(_allows_any_type, self._nodes))

    def may_be(self, type_name: str) -> bool:
        return type_name in self.types or not self.is_certain

    @cached_property
    def lists_every_key(self) -> bool:
        """Whether it lists its keys and invites no others."""
        invites = any(node.get("additionalProperties", False) is not False for node in self._nodes)
        return bool(self._values("properties", dict)) and not invites and not self._values("patternProperties", dict)

    @cached_property
    def has_constants(self) -> bool:
        return any(map(_constants, self._nodes))

    @cached_property
    def words(self) -> frozenset[str]:
        """The strings among its constants."""
        return frozenset(value for node in self._nodes for value in _constants(node) if isinstance(value, str))

    @cached_property
    def declared(self) -> dict[str, list[Any]]:
        """Each key that it lists, with the schemas given for it."""
        declared: dict[str, list[Any]] = {}
        for properties in self._values("properties", dict):
            for key, schema in properties.items():
                declared.setdefault(key, []).append(schema)
        return declared

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(key for keys in self._values("required", list) for key in keys if isinstance(key, str))

    def member(self, key: str) -> "Schema":
        if key not in self.declared:
            return self._undeclared_member
        if key not in self._members:
            self._members[key] = self._part("object", self.declared[key])
        return self._members[key]

    def item(self, position: int) -> "Schema":
        if position < len(self._fixed_items):
            return self._fixed_items[position]
        return self._further_item

    @cached_property
    def _undeclared_member(self) -> "Schema":
        patterned = [node for patterns in self._values("patternProperties", dict) for node in patterns.values()]
        nodes = patterned + self._values("additionalProperties", dict)
        if patterned:  # no pattern is matched here
            return Schema(self._root, nodes, is_partial=True)
        return self._part("object", nodes)

    @cached_property
    def _fixed_items(self) -> list["Schema"]:
        by_position: dict[int, list[Any]] = {}
        for entries in self._values("prefixItems", list) + self._values("items", list):
            for position, entry in enumerate(entries):
                by_position.setdefault(position, []).append(entry)
        return [self._part("array", entries) for entries in by_position.values()]

    @cached_property
    def _further_item(self) -> "Schema":
        return self._part("array", self._values("items", dict))

    def _part(self, container: str, nodes: list[Any]) -> "Schema":
        return Schema(self._root, nodes, is_partial=not self.is_certain or len(nodes) < self._type_counts[container])

    @cached_property
    def _type_counts(self) -> Counter[str]:
        return Counter(name for node in self._nodes for name in set(_types(node)))

    def _values(self, keyword: str, kind: type) -> list[Any]:
        return [node[keyword] for node in self._nodes if isinstance(node.get(keyword), kind)]


def _branches(root: Any, nodes: list[Any]) -> Iterator[Json]:
    seen: set[int] = set()
    for node in nodes:  # grows as it goes
        if isinstance(node, str):
            yield {"type": node}
        elif not isinstance(node, dict):
            yield {}
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        yield node
        if "$ref" in node:
            nodes.append(resolve(root, node["$ref"]))
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(node.get(keyword), list):
                nodes.extend(node[keyword])


def _constants(node: Json) -> list[Any]:
    if "const" in node:
        return [node["const"]]
    listed = node.get("enum")
    return listed if isinstance(listed, list) else []


def _allows_any_type(node: Json) -> bool:
    leads_on = "$ref" in node or any(node.get(keyword) for keyword in ("anyOf", "oneOf", "allOf"))
    return not (leads_on or named_types(node.get("type")) or _constants(node) or implied_types(node))


def _types(node: Json) -> list[str]:
    types = named_types(node.get("type")) or list(map(type_of, _constants(node))) or implied_types(node)
    if node.get("nullable") is True:
        return [*types, "null"]
    return types
