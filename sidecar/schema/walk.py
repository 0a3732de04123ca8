"""Where one schema holds or refers to another."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from sidecar.jsonio import Json

MAX_DEPTH = 64
"""Of schemas inside schemas. Generated ones that users bring reach about 15."""

HOLD_ONE = frozenset(
    (
        *("items", "contains", "unevaluatedItems"),
        *("additionalProperties", "propertyNames", "unevaluatedProperties"),
        *("not", "if", "then", "else"),
    )
)
HOLD_A_LIST = frozenset(("anyOf", "oneOf", "allOf", "prefixItems"))
HOLD_A_MAP = frozenset(("properties", "patternProperties", "dependentSchemas", "$defs", "definitions"))
DEFINITIONS = "#/$defs/"

_MAX_INDEX_DIGITS = 8


class SchemaError(ValueError):
    """A schema that cannot be used at all. The message completes "the schema ..."."""


def resolve(root: Any, reference: Any) -> Any:
    """What a `$ref` inside the same document points at, or None."""
    if not isinstance(reference, str) or reference.split("/", 1)[0] != "#":
        return None
    target = root
    for step in reference.split("/")[1:]:
        target = _step_into(target, unquote(step).replace("~1", "/").replace("~0", "~"))
    return target


def _step_into(holder: Any, key: str) -> Any:
    if isinstance(holder, dict):
        return holder.get(key)
    is_index = key.isdecimal() and len(key) <= _MAX_INDEX_DIGITS
    if isinstance(holder, list) and is_index and int(key) < len(holder):
        return holder[int(key)]
    return None


def with_children(node: Json, change: Callable[[Any], Any]) -> Json:
    """A copy of a node in which each schema that it holds has been replaced by `change` of it."""
    copy = dict(node)
    for keyword, held in node.items():
        if keyword in HOLD_ONE:
            copy[keyword] = change(held)
        elif keyword in HOLD_A_LIST and isinstance(held, list):
            copy[keyword] = [change(child) for child in held]
        elif keyword in HOLD_A_MAP and isinstance(held, dict):
            copy[keyword] = {name: change(child) for name, child in held.items()}
    return copy


def children(node: Json) -> list[Any]:
    found: list[Any] = []
    with_children(node, found.append)
    return found


def rewritten(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy of a schema with a change made to each node, from the outside in. References are not followed."""
    if not isinstance(schema, dict):
        return schema
    return with_children(change(schema), lambda child: rewritten(child, change))


def all_nodes(schema: Any) -> Iterator[Json]:
    """Every node that is written in a schema. References are not followed."""
    pending = [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += children(node)
