"""What a tool's JSON Schema says about one value, through `$ref` and unions. Any input is tolerated."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

JSON_TYPES = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
# Names that tools converted from Python signatures use.
_SYNONYMS = {python.__name__: name for python, name in _TYPE_OF.items()}


def resolve(root: Any, reference: str) -> Any:
    """The node that a local `$ref` points to, or None."""
    if not reference.startswith("#"):
        return None
    node = root
    for step in unquote(reference).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        if isinstance(node, list):
            node = {str(position): entry for position, entry in enumerate(node)}
        node = node.get(step) if isinstance(node, dict) else None
    return node


class Schema:
    """All the nodes that may describe one value."""

    def __init__(self, root: Any, nodes: Iterable[Any] | None = None) -> None:
        self.root = root
        self.nodes = list(_branches(root, [root] if nodes is None else list(nodes)))

    @cached_property
    def types(self) -> frozenset[str]:
        """The types that the value may have; empty if the schema does not say."""
        return frozenset(name for node in self.nodes for name in _types(node)) & JSON_TYPES

    @cached_property
    def constants(self) -> list[Any]:
        listed = [value for values in self._values("enum", list) for value in values]
        return listed + [node["const"] for node in self.nodes if "const" in node]

    @cached_property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for properties in self._values("properties", dict) for key in properties))

    @cached_property
    def required(self) -> set[str]:
        return {key for keys in self._values("required", list) for key in keys if isinstance(key, str)}

    def member(self, key: str) -> "Schema":
        declared = [properties[key] for properties in self._values("properties", dict) if key in properties]
        patterned = [node for patterns in self._values("patternProperties", dict) for node in patterns.values()]
        return Schema(self.root, declared or patterned + self._values("additionalProperties", dict))

    def item(self, position: int) -> "Schema":
        tuples = self._values("prefixItems", list) + self._values("items", list)
        fixed = [entries[position] for entries in tuples if position < len(entries)]
        return Schema(self.root, fixed or self._values("items", dict))

    def _values(self, keyword: str, kind: type) -> list[Any]:
        return [node[keyword] for node in self.nodes if isinstance(node.get(keyword), kind)]


def _branches(root: Any, nodes: list[Any]) -> Iterator[dict[str, Any]]:
    seen: set[int] = set()
    for node in nodes:  # grows as it goes
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        yield node
        if isinstance(node.get("$ref"), str):
            nodes.append(resolve(root, node["$ref"]))
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(node.get(keyword), list):
                nodes.extend(node[keyword])


def _types(node: dict[str, Any]) -> Iterator[str]:
    declared = node.get("type")
    for name in declared if isinstance(declared, list) else [declared]:
        if isinstance(name, str):
            yield _SYNONYMS.get(name.lower(), name.lower())
    if node.get("nullable") is True:
        yield "null"
    if declared is not None:
        return
    constants = [node["const"]] if "const" in node else node.get("enum")
    if isinstance(constants, list):
        yield from (_TYPE_OF.get(type(value), "null") for value in constants)
    if "properties" in node:
        yield "object"
    if "items" in node:
        yield "array"
