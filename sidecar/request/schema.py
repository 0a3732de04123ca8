"""Turns a JSON schema as people write it into one that xgrammar compiles (checked against 0.2.9).

Older dialects and common slips are translated. A constraint that xgrammar cannot express is dropped, and named.
"""

import math
import re
from typing import Any
from urllib.parse import unquote

from sidecar.jsonio import Json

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
_ONE = ("items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties", "propertyNames")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = (("minLength", "maxLength"), ("minItems", "maxItems"), ("minProperties", "maxProperties"))
_SHAPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("enum", "required", *_LISTS), list),
    **dict.fromkeys(_MAPS, dict),
    **dict.fromkeys(_ONE, (dict, bool)),
    **dict.fromkeys(("pattern", "format", "$ref"), str),
    **dict.fromkeys((*_BOUNDS, "multipleOf", *(name for pair in _COUNTS for name in pair)), (int, float)),
}
_LARGEST = 2**63 - 1024  # xgrammar holds integer bounds as int64, and reads them through a double

# One token of a regular expression at a time, so that an escaped or bracketed character is never taken for syntax.
_REGEX_TOKEN = re.compile(
    r"(?P<bad>\\[1-9bBpPkAZz]|\(\?(?![:]|P?<[A-Za-z_]|i\))|\x00|\{(?!\d+(,\d*)?\})|\[\])|\\.|\[(?P<set>(\\.|[^\]])*)\]|.",
    re.DOTALL,
)


class SchemaError(ValueError):
    """A schema that cannot be used at all."""


def relax(schema: Any) -> tuple[Json, list[str]]:
    """The schema for a grammar, and the keywords that had to go."""
    relaxer = _Relaxer()
    relaxed = relaxer.schema(schema, 0)
    relaxer.check_references(relaxed)
    return relaxed, list(relaxer.dropped)


def supports_pattern(pattern: str) -> bool:
    """False for look-around, back-references, word boundaries, Unicode classes and inline flags, and for bad syntax."""
    for token in _REGEX_TOKEN.finditer(pattern):
        if token["bad"] or re.search(r"\\[pP]|\x00", token["set"] or ""):
            return False
    try:
        # Python spells named groups and the class of everything differently, and takes no class as a range's end.
        re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", re.sub(r"\\[wdsWDS]-|-\\[wdsWDS]", "a", pattern)).replace("[^]", "."))
    except (re.error, OverflowError, RecursionError):
        return False
    return True


class _Relaxer:
    def __init__(self) -> None:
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
        _modernise(node)
        self._drop(node, *(key for key, kind in _SHAPES.items() if key in node and not isinstance(node[key], kind)))
        self._type(node)
        self._children(node, depth + 1)
        if depth and node.get("properties") == {}:  # any object, where xgrammar would allow only an empty one
            node.setdefault("additionalProperties", True)
        self._numbers(node)
        self._counts(node)
        if node.get("enum") == []:
            self._drop(node, "enum")
        if "pattern" in node:
            if supports_pattern(node["pattern"]):
                node["pattern"] = _whole_match(node["pattern"])
            else:
                self._drop(node, "pattern")
        if "$ref" in node:
            self._referrers.append(node)
        return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", None) is True and depth else node

    def check_references(self, root: Json) -> None:
        """A reference to nothing allows any value. One that only ever leads to other references is refused."""
        for node in self._referrers:
            if not isinstance(_resolve(root, node["$ref"]), dict):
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
        for key in _ONE:
            if isinstance(node.get(key), dict):
                node[key] = self.schema(node[key], depth)
        for key in _LISTS:
            if key in node:
                node[key] = [self.schema(item, depth) for item in node[key] if item is not False]
                if not node[key]:
                    del node[key]
        for key in _MAPS:
            if key in node:
                node[key] = {name: self.schema(item, depth) for name, item in node[key].items() if item is not False}
        if not all(map(supports_pattern, node.get("patternProperties", ()))):
            self._drop(node, "patternProperties")
            node["additionalProperties"] = True
        names = node.get("propertyNames", {})
        if not isinstance(names, dict) or names.get("type", "string") != "string":
            self._drop(node, "propertyNames")
        if "required" in node:
            node["required"] = [name for name in node["required"] if isinstance(name, str)]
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


def _modernise(node: Json) -> None:
    """Drafts 3, 4 and 7, and what some languages write for an empty object."""
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", False)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("required"), bool):
        del node["required"]
    if node.get("properties") == []:
        node["properties"] = {}


def _round_bounds(node: Json) -> None:
    if "exclusiveMinimum" in node:
        node["minimum"] = max(math.floor(node.pop("exclusiveMinimum")) + 1, node.get("minimum", -math.inf))
    if "exclusiveMaximum" in node:
        node["maximum"] = min(math.ceil(node.pop("exclusiveMaximum")) - 1, node.get("maximum", math.inf))
    for key, whole in (("minimum", math.ceil), ("maximum", math.floor)):
        if key in node:
            node[key] = whole(node[key])


def _whole_match(pattern: str) -> str:
    """JSON Schema searches where xgrammar matches the whole string, so `^https://` would allow nothing after it."""
    starts, ends = pattern.startswith("^"), pattern.endswith("$") and not pattern.endswith("\\$")
    if starts == ends or "|" in pattern:
        return pattern
    return pattern + ".*" if starts else ".*" + pattern


def _resolve(root: Json, reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        return None
    target: Any = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = target[int(key)] if key.isdecimal() and len(key) < 9 and int(key) < len(target) else None
        else:
            target = target.get(key) if isinstance(target, dict) else None
    return target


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
        targets.append(_resolve(root, node["$ref"]))
    for target in targets:
        if isinstance(target, dict):
            _follow(root, target, [*path, id(node)], grounded)
    grounded.add(id(node))
