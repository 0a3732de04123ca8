"""Turns a JSON schema as people write it into one that xgrammar compiles (checked against 0.2.9).

Older dialects and common slips are translated. A constraint that xgrammar cannot express is dropped, and named.
"""

import math
from typing import Any

from sidecar.jsonio import Json
from sidecar.schema.drafts import LISTS, MAPS, ONE, modernise, resolve
from sidecar.schema.merge import combine
from sidecar.schema.patterns import supports_pattern, whole_match

MAX_DEPTH = 64
"""Schemas inside schemas. Generated ones that users bring reach about 15."""

_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")},
    "str": "string",
    "text": "string",
    "int": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "dict": "object",
    "none": "null",
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = (("minLength", "maxLength"), ("minItems", "maxItems"), ("minProperties", "maxProperties"))
_SHAPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("enum", "required", *LISTS), list),
    **dict.fromkeys(MAPS, dict),
    **dict.fromkeys(ONE, (dict, bool)),
    **dict.fromkeys(("pattern", "format", "$ref"), str),
    **dict.fromkeys((*_BOUNDS, "multipleOf", *(name for pair in _COUNTS for name in pair)), (int, float)),
}
_ONE_LINE = 256  # characters
_LARGEST = 2**63 - 1024  # xgrammar holds integer bounds as int64, and reads them through a double


class SchemaError(ValueError):
    """A schema that cannot be used at all."""


def relax(schema: Any, *, strict: bool) -> tuple[Json, list[str]]:
    """The schema for a grammar, and the keywords that had to go."""
    relaxer = _Relaxer(schema, strict)
    relaxed = relaxer.schema(schema, 0)
    relaxer.check_references(relaxed)
    return relaxed, list(relaxer.dropped)


class _Relaxer:
    def __init__(self, root: Any, strict: bool) -> None:
        self._root = root
        self._strict = strict
        self.dropped: dict[str, None] = {}
        self._referrers: list[Json] = []

    def schema(self, given: Any, depth: int) -> Json:
        if depth > MAX_DEPTH:
            raise SchemaError(f"is nested more than {MAX_DEPTH} levels deep")
        if isinstance(given, str) and given.lower() in _TYPES:
            given = {"type": given}
        if not isinstance(given, dict):
            return {}
        node = {key: value for key, value in given.items() if value is not None or key == "const"}
        modernise(node)
        self._drop(node, *(key for key, kind in _SHAPES.items() if key in node and not isinstance(node[key], kind)))
        self.dropped.update(dict.fromkeys(combine(node, self._root)))
        self._type(node)
        self._children(node, depth + 1)
        if depth and node.get("properties") == {}:  # any object, where xgrammar would allow only an empty one
            node.setdefault("additionalProperties", True)
        self._numbers(node)
        self._counts(node)
        # Under either length, xgrammar allows no escape in a string: no line break, quote or backslash.
        if not self._strict and node.get("maxLength", math.inf) > _ONE_LINE:
            self._drop(node, "minLength", "maxLength")
        if node.get("enum") == []:
            self._drop(node, "enum")
        if "pattern" in node:
            if supports_pattern(node["pattern"]):
                node["pattern"] = whole_match(node["pattern"])
            else:
                self._drop(node, "pattern")
        if "$ref" in node:
            self._referrers.append(node)
        return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", None) is True and depth else node

    def check_references(self, root: Json) -> None:
        """A reference to nothing allows any value. One that only ever leads to other references is refused."""
        for node in self._referrers:
            if not isinstance(resolve(root, node["$ref"]), dict):
                self._drop(node, "$ref")
        grounded: set[int] = set()
        for node in self._referrers:
            _follow(root, node, [], grounded)

    def _drop(self, node: Json, *keywords: str) -> None:
        for keyword in keywords:
            if node.pop(keyword, None) is not None:
                self.dropped[keyword] = None

    def _type(self, node: Json) -> None:
        if "type" not in node:
            return
        given = node["type"]
        names = [_TYPES.get(str(name).lower()) for name in (given if isinstance(given, list) else [given])]
        if not names or None in names:
            self._drop(node, "type")
        else:
            node["type"] = names if isinstance(given, list) else names[0]

    def _children(self, node: Json, depth: int) -> None:
        for key in ONE:
            if isinstance(node.get(key), dict):
                node[key] = self.schema(node[key], depth)
        for key in LISTS:
            if key in node:
                node[key] = [self.schema(item, depth) for item in node[key] if item is not False]
                if not node[key]:
                    del node[key]
        for key in MAPS:
            if key in node:
                node[key] = {name: self.schema(item, depth) for name, item in node[key].items() if item is not False}
        if not all(map(supports_pattern, node.get("patternProperties", ()))):
            self._drop(node, "patternProperties")
            node["additionalProperties"] = True
        names = node.get("propertyNames", {})
        if not isinstance(names, dict) or names.get("type", "string") != "string":
            self._drop(node, "propertyNames")
        if "required" in node:
            node["required"] = list(dict.fromkeys(name for name in node["required"] if isinstance(name, str)))
            if node.get("type") == "object" or "properties" in node:  # xgrammar writes only the listed properties
                listed = node.get("properties", {})
                node["properties"] = {**listed, **{name: {} for name in node["required"] if name not in listed}}

    def _numbers(self, node: Json) -> None:
        if node.get("multipleOf", 1) <= 0:
            self._drop(node, "multipleOf")
        for key in _BOUNDS:
            if key in node and abs(node[key]) > _LARGEST:
                del node[key]  # a generator's way to say "no bound"
        kinds = node.get("type", ())
        if kinds == "integer" or (isinstance(kinds, list) and "integer" in kinds):
            _round_bounds(node)
        low = max(node.get("minimum", -math.inf), node.get("exclusiveMinimum", -math.inf))
        high = min(node.get("maximum", math.inf), node.get("exclusiveMaximum", math.inf))
        if low > high or (low == high and ("exclusiveMinimum" in node or "exclusiveMaximum" in node)):
            self._drop(node, *_BOUNDS)

    def _counts(self, node: Json) -> None:
        self._drop(node, "minContains")
        for low, high in _COUNTS:
            if node.get(low, 0) > node.get(high, math.inf):
                self._drop(node, low, high)
        fixed = len(node.get("prefixItems", ()))
        if node.get("maxItems", fixed) < fixed:
            self._drop(node, "maxItems")
        if node.get("minItems", 0) > fixed:
            if node.get("items") is False:
                self._drop(node, "minItems")
            else:
                node.setdefault("items", {})
        if node.get("minProperties", 0) > len(node.get("properties", ())):
            if node.get("additionalProperties") is False:
                self._drop(node, "minProperties")
            else:
                node.setdefault("additionalProperties", True)
        if node.get("maxProperties", math.inf) < len(node.get("required", ())):
            self._drop(node, "maxProperties")


def _round_bounds(node: Json) -> None:
    if "exclusiveMinimum" in node:
        node["minimum"] = max(math.floor(node.pop("exclusiveMinimum")) + 1, node.get("minimum", -math.inf))
    if "exclusiveMaximum" in node:
        node["maximum"] = min(math.ceil(node.pop("exclusiveMaximum")) - 1, node.get("maximum", math.inf))
    for key, whole in (("minimum", math.ceil), ("maximum", math.floor)):
        if key in node:
            node[key] = whole(node[key])


def _follow(root: Json, node: Json, path: list[int], grounded: set[int]) -> None:
    """Walk the edges that consume no input. Recursion through a property or an item is a tree, and is fine."""
    if id(node) in grounded:
        return
    if id(node) in path:
        raise SchemaError("has a $ref cycle that never reaches a value")
    if len(path) > MAX_DEPTH:
        raise SchemaError(f"has a $ref chain of more than {MAX_DEPTH} steps")
    targets = [item for key in ("anyOf", "oneOf", "allOf") for item in node.get(key, ())]
    if "$ref" in node:
        targets.append(resolve(root, node["$ref"]))
    for target in targets:
        if isinstance(target, dict):
            _follow(root, target, [*path, id(node)], grounded)
    grounded.add(id(node))
