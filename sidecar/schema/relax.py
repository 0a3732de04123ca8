"""Turns a JSON schema as people write it into a plain one that a grammar can hold (checked against xgrammar 0.2.9).

Each node of a plain schema is one of these, and never a mix:

    {}                         any value
    {"$ref": "#/$defs/NAME"}   all definitions are in the root's `$defs`
    {"anyOf": [...]}
    {"enum": [...]}
    {"type": ..., ...}         with the keywords of those types

An object that lists its keys and says nothing of others has no `additionalProperties`. A grammar takes it to be closed,
as xgrammar does.
"""

import json
import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from sidecar.jsonio import Json
from sidecar.schema.drafts import BOUNDS
from sidecar.schema.limits import take_bounds, take_counts, take_string_limits
from sidecar.schema.merge import Description, Document
from sidecar.schema.patterns import portable, supports_pattern, whole_match
from sidecar.schema.types import implied_types
from sidecar.schema.walk import DEFINITIONS, MAX_DEPTH, SchemaError, rewritten

# vLLM 0.35 refuses a tag whose JSON is nested more than 80 deep, so deeper levels move to `$defs`.
_LEVELS_INLINE = 16
_NOTHING_KNOWN = Description()
_AN_OBJECT: Json = {"type": ["object"]}
_KEYWORDS_OF = {
    "string": ("pattern", "format", "minLength", "maxLength"),
    "number": (*BOUNDS, "multipleOf"),
    "array": (
        *("items", "prefixItems", "minItems", "maxItems", "uniqueItems"),
        *("contains", "minContains", "maxContains", "unevaluatedItems"),
    ),
    "object": (
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "dependentRequired", "dependentSchemas", "unevaluatedProperties"),
    ),
}


@dataclass(frozen=True)
class Relaxed:
    schema: Json
    unenforced: tuple[str, ...]
    """The keywords that the plain schema does not hold in full."""


def relax(schema: Any, *, strict: bool, is_object: bool = False) -> Relaxed:
    """`is_object` says that the value is an object, whatever the schema says.

    xgrammar holds a string or a fraction to its limits by refusing some valid spellings: any escape under `pattern`,
    `format` or a length, and an exponent under a bound. So those limits are kept only for a `strict` schema.
    """
    return _Relaxer(schema, strict, is_object).run()


def takes_undeclared_keys(node: Json) -> bool:
    return node.get("additionalProperties", False) is not False


def with_undeclared_keys(plain: Json) -> Json:
    """The same plain schema, in which an object is closed only if it says so."""

    def opened(node: Json) -> Json:
        return {"additionalProperties": True} | node if "properties" in node else node

    schema: Json = rewritten(plain, opened)
    return schema


class _Relaxer:
    """A description that a `$ref` led to is written once, as a definition, and only after the node that needs it."""

    def __init__(self, root: Any, strict: bool, is_object: bool) -> None:
        self._root = root
        self._strict = strict
        self._known_of_root = Description((_AN_OBJECT,)) if is_object else _NOTHING_KNOWN
        self._document = Document(root)
        self._names: dict[tuple[int, ...], str] = {}
        self._unwritten: deque[tuple[str, Description, int]] = deque()

    def run(self) -> Relaxed:
        description = self._document.describe([self._root], self._known_of_root)
        root = self._or_anything(self._written(description, 0), self._known_of_root)
        definitions = {}
        while self._unwritten:
            name, description, depth = self._unwritten.popleft()
            definitions[name] = self._or_anything(self._written(description, depth), description)
        if definitions:
            root["$defs"] = definitions
        return Relaxed(root, tuple(self._document.unenforced))

    def _or_anything(self, node: Json | None, description: Description = _NOTHING_KNOWN) -> Json:
        """A grammar has no way to say that nothing fits."""
        if node is not None:
            return node
        self._document.give_up("type")
        return _anything(description)

    def _value(self, schemas: list[Any], depth: int, beside: Description = _NOTHING_KNOWN) -> Json | None:
        """The plain node for a value that meets all these schemas; None if no value does."""
        if depth > MAX_DEPTH:
            raise SchemaError(f"is nested more than {MAX_DEPTH} levels deep")
        if self._document.exhausted:
            return self._too_large(beside)
        description = self._document.describe(schemas, beside)
        if description.impossible:
            return None
        if description.referenced:
            return self._reference(description, 1)
        if depth % _LEVELS_INLINE == 0:
            return self._reference(description, depth)
        return self._written(description, depth)

    def _reference(self, description: Description, depth: int) -> Json:
        identity = description.identity
        if identity not in self._names:
            self._names[identity] = f"d{len(self._names)}"
            self._unwritten.append((self._names[identity], description, depth))
        return {"$ref": DEFINITIONS + self._names[identity]}

    def _too_large(self, description: Description) -> Json:
        self._document.give_up("allOf")
        return _anything(description)

    def _written(self, description: Description, depth: int) -> Json | None:
        if description.impossible:
            return None
        if self._document.exhausted:
            return self._too_large(description)
        if description.unions:
            return self._union(description, depth)

        source = self._document.merged(description)  # each keyword is taken out of it once it is held
        types = source.pop("type", None)
        if types == [] or source.get("enum") == []:
            return None
        if "enum" in source and _is_json(source["enum"]):
            node = {"enum": source.pop("enum")}
        else:
            types = types or implied_types(source)
            node = self._typed(types, source, description, depth)
        self._document.give_up(*(keyword for keyword in source if _applies(keyword, types)))
        return node

    def _union(self, description: Description, depth: int) -> Json | None:
        rest = replace(description, unions=description.unions[1:])
        branches = [self._value([branch], depth + 1, rest) for branch in description.unions[0]]
        possible = [branch for branch in branches if branch is not None]
        if not possible:
            return None
        if len(possible) == 1 and "$ref" not in possible[0]:
            return possible[0]
        return {"anyOf": possible}

    def _typed(self, types: list[str], source: Json, description: Description, depth: int) -> Json:
        if not types:
            return {}
        node: Json = {"type": types[0] if len(types) == 1 else types}
        if "string" in types and self._strict:
            node |= take_string_limits(source)
        if "integer" in types and "number" not in types:
            node |= take_bounds(source, whole=True)
        elif "number" in types and self._strict:
            node |= take_bounds(source, whole="integer" in types)
        if "array" in types:
            node |= self._array(source, depth + 1)
        if "object" in types:
            node |= self._object(source, description, depth + 1)
        return node

    def _array(self, source: Json, depth: int) -> Json:
        node: Json = {}
        if fixed := [self._or_anything(self._value([item], depth)) for item in source.pop("prefixItems", ())]:
            node["prefixItems"] = fixed
        # In its XML styles, xgrammar takes an array with no `items` to be empty.
        further = self._value([source.pop("items", True)], depth)
        node["items"] = False if further is None else further
        too_few = further is None and source.get("minItems", 0) > len(fixed)
        if not too_few and source.get("maxItems", math.inf) >= len(fixed):
            node |= take_counts(source, "minItems", "maxItems")
        return node

    def _object(self, source: Json, description: Description, depth: int) -> Json:
        members = self._document.members(description)
        lists_its_keys = bool(members) or (depth == 1 and "properties" in source)  # else `{}` stands for any object
        others = _schemas_for_other_keys(source, description)

        required = dict.fromkeys(key for node in description.nodes for key in node.get("required", ()))
        for key in (*required, *self._document.conditional_keys(description)):
            members.setdefault(key, [] if "patternProperties" in source else others)
        properties = {}
        for key, schemas in members.items():
            value = self._value(schemas, depth)
            if value is not None or key in required:
                properties[key] = self._or_anything(value)

        node: Json = {"properties": properties}
        if required:
            node["required"] = list(required)
        if "patternProperties" in source:
            node |= self._patterned(source, others, bool(properties), depth)
        elif others or not lists_its_keys:
            other_value = self._value(others, depth)
            node["additionalProperties"] = False if other_value is None else other_value or True

        has_room = takes_undeclared_keys(node) or source.get("minProperties", 0) <= len(properties)
        if self._strict and has_room and source.get("maxProperties", math.inf) >= len(required):
            node |= take_counts(source, "minProperties", "maxProperties")
        for keyword in ("properties", "required", "additionalProperties"):
            source.pop(keyword, None)
        if source.get("propertyNames") in (True, {}, {"type": "string"}):
            del source["propertyNames"]
        return node

    def _patterned(self, source: Json, others: list[Any], has_properties: bool, depth: int) -> Json:
        """xgrammar holds a `patternProperties` only if it has one pattern and stands alone."""
        patterned = source["patternProperties"]
        stands_alone = len(patterned) == 1 and not has_properties and others in ([], [False])
        if self._strict and stands_alone and all(map(supports_pattern, patterned)):
            [(pattern, schema)] = source.pop("patternProperties").items()
            value = self._or_anything(self._value([schema], depth))
            return {"patternProperties": {whole_match(portable(pattern)): value}, "additionalProperties": False}
        return {"additionalProperties": True}


def _schemas_for_other_keys(source: Json, description: Description) -> list[Any]:
    schemas = [node["additionalProperties"] for node in description.nodes if "additionalProperties" in node]
    if not schemas and "unevaluatedProperties" in source:
        return [source["unevaluatedProperties"]]
    return schemas


def _anything(description: Description) -> Json:
    is_arguments = bool(description.nodes) and description.nodes[0] is _AN_OBJECT
    if is_arguments:
        return {"type": "object", "additionalProperties": True}
    return {}


def _applies(keyword: str, types: list[str] | None) -> bool:
    """A keyword of one type says nothing of a value of another."""
    owner = next((name for name, keywords in _KEYWORDS_OF.items() if keyword in keywords), None)
    if owner is None or not types:
        return True
    return owner in types or (owner == "number" and "integer" in types)


def _is_json(values: list[Any]) -> bool:
    """False if a NaN is among them, or a number too large for the double through which xgrammar reads it."""
    try:
        as_doubles = json.loads(json.dumps(values), parse_int=float)
        json.dumps(as_doubles, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
