"""xgrammar 0.2.9 ignores what stands beside `anyOf`, `oneOf` or `allOf`, and allows anything for an `allOf` of several.

So an object that is described in several places is written out in one.
"""

import re
from typing import Any

from sidecar.jsonio import Json
from sidecar.schema.drafts import resolve

_UNIONS = ("anyOf", "oneOf")
_TYPED = frozenset(("type", "$ref", "enum", "const"))
_PLAIN_KEY = re.compile(r"[\w.-]+")


def combine(node: Json, root: Any) -> list[str]:
    """Change `node`, and no schema inside it. Returns the keywords that are no longer enforced in full."""
    weakened = []
    parts = [_opened(part, root) for part in node.get("allOf", ())]
    if ("properties" in node and parts) or (len(parts) > 1 and any("properties" in part for part in parts)):
        del node["allOf"]
        for part in parts:
            node["required"] = [*node.get("required", ()), *_member(part, "required", list)]
            node["properties"] = {**node.get("properties", {}), **_member(part, "properties", dict)}
        _stay_open(node, parts)
    elif len(parts) > 1:
        del node["allOf"]
        if typed := [part["type"] for part in parts if "type" in part]:
            node.setdefault("type", typed[0])
        weakened.append("allOf")
    for keyword in _UNIONS:
        if keyword in node and "properties" in node:
            _add_optional_properties(node, [_opened(branch, root) for branch in node.pop(keyword)])
            weakened.append(keyword)
        elif keyword in node and "type" in node:
            node[keyword] = [_typed(branch, node["type"]) for branch in node[keyword]]
    return weakened


def _opened(part: Any, root: Any) -> Json:
    """A part, or what it refers to. Those properties stay references, so that a recursive schema stays finite."""
    if not isinstance(part, dict):
        return {}
    target = resolve(root, part.get("$ref"))
    if not isinstance(target, dict):
        return part
    names = _member(target, "properties", dict)
    links = {
        name: {"$ref": f"{part['$ref']}/properties/{name}"} if _PLAIN_KEY.fullmatch(name) else {} for name in names
    }
    return {**target, "properties": links} if links else target


def _add_optional_properties(node: Json, branches: list[Json]) -> None:
    options: dict[str, list[Any]] = {}
    for branch in branches:
        for name, schema in _member(branch, "properties", dict).items():
            options.setdefault(name, []).append(schema)
    added = {name: {"anyOf": schemas} for name, schemas in options.items() if name not in node["properties"]}
    node["properties"] = {**node["properties"], **added}
    _stay_open(node, branches)


def _stay_open(node: Json, parts: list[Json]) -> None:
    """A part that is itself combined may name more properties."""
    node.setdefault("type", "object")
    if any(key in part for part in parts for key in ("allOf", "$ref", "then", "else", *_UNIONS)):
        node.setdefault("additionalProperties", True)


def _typed(branch: Any, kind: Any) -> Any:
    return {"type": kind, **branch} if isinstance(branch, dict) and _TYPED.isdisjoint(branch) else branch


def _member(part: Json, name: str, kind: type[Any]) -> Any:
    return part[name] if isinstance(part.get(name), kind) else kind()
