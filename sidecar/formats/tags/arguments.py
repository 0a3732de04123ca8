"""The grammar of one call's arguments, from its tool's schema."""

from collections.abc import Callable
from typing import Any

from sidecar.formats.model import CallFormat, Codec, PairForm
from sidecar.formats.schema import Schema
from sidecar.formats.tags.nodes import GAP, Node, any_text, const, json_schema, one_of, optional, regex, sequence, star
from sidecar.formats.tags.python import keywords_grammar

_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_ANY_KEY = regex("[A-Za-z_][A-Za-z0-9_.-]{0,63}")
_ONE_SCHEMA = ("items", "additionalProperties")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_CONSTRAINTS = ("type", "enum", "const", "$ref", "anyOf", "oneOf")


def arguments_tag(calls: CallFormat, codec: Codec | None, parameters: dict[str, Any] | None) -> Node:
    schema = parameters or _ANY_OBJECT
    if not any(keyword in schema for keyword in (*_CONSTRAINTS, "allOf")):
        schema = {"type": "object", **schema}
    if codec in (Codec.JSON, Codec.OBJECT):
        return json_schema(schema)
    if codec is Codec.PYTHON:
        return {"type": "grammar", "grammar": keywords_grammar(schema)}
    # xgrammar 0.2.9 refuses nested elements whose keys or types the schema leaves open.
    if calls.pair and (calls.tag.style is None or (codec is Codec.ELEMENTS and not _is_closed(schema))):
        return _Pairs(calls, calls.pair, nested=codec is Codec.ELEMENTS).of(Schema(schema))
    schema = _mapped(schema, _with_items)
    if calls.tag.python_booleans:
        schema = _with_python_booleans(schema)
    orders = [schema]
    if calls.tag.sorted_keys and repr(in_order := _mapped(schema, _sorted_properties)) != repr(schema):
        orders.append(in_order)
    return one_of(*(json_schema(order, calls.tag.style) for order in orders))


def _mapped(node: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """A copy of a schema with a change made to each of its nodes."""
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for keyword, value in node.items():
        if keyword in _ONE_SCHEMA:
            copy[keyword] = _mapped(value, change)
        elif keyword in _SCHEMA_LISTS and isinstance(value, list):
            copy[keyword] = [_mapped(entry, change) for entry in value]
        elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
            copy[keyword] = {key: _mapped(entry, change) for key, entry in value.items()}
    return change(copy)


def _with_items(node: dict[str, Any]) -> dict[str, Any]:
    """In its XML styles, xgrammar 0.2.9 takes an array with no `items` to be empty."""
    is_bare = "type" in node and "prefixItems" not in node and "array" in Schema({"type": node["type"]}).types
    return {"items": {}} | node if is_bare else node


def _sorted_properties(node: dict[str, Any]) -> dict[str, Any]:
    properties = node.get("properties")
    if not isinstance(properties, dict):
        return node
    return node | {"properties": {key: properties[key] for key in sorted(properties, key=str.lower)}}  # as Jinja sorts


def _is_closed(schema: dict[str, Any]) -> bool:
    """Whether every key and every type is spelled out."""
    nodes: list[dict[str, Any]] = []

    def collect(node: dict[str, Any]) -> dict[str, Any]:
        nodes.append(node)
        return node

    _mapped(schema, collect)
    return not any(map(_is_open, nodes))


def _is_open(node: dict[str, Any]) -> bool:
    types = Schema(node).types if "type" in node else frozenset()
    properties = node.get("properties")
    return (
        not any(keyword in node for keyword in _CONSTRAINTS)
        or any(node.get(key, False) is not False for key in ("additionalProperties", "unevaluatedProperties"))
        or any(key in node for key in ("patternProperties", "propertyNames", "allOf"))
        or ("object" in types and not isinstance(properties, dict))
        or ("array" in types and not isinstance(node.get("items"), dict))
        or ("string" in types and any(key in node for key in ("pattern", "format", "minLength", "maxLength")))
        or (isinstance(properties, dict) and not all(_is_element(key, value) for key, value in properties.items()))
    )


def _is_element(key: str, schema: Any) -> bool:
    return isinstance(schema, dict) and key.replace("-", "_").isidentifier()


def _with_python_booleans(schema: dict[str, Any]) -> dict[str, Any]:
    """At the top level xgrammar writes an enum's strings bare, so these are the words True and False."""
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return schema
    widened = {
        key: {"anyOf": [value, {"enum": ["True", "False"]}]}
        for key, value in properties.items()
        if (member := Schema(schema, [value])).types - {"null"} == {"boolean"} and not member.constants
    }
    return schema | {"properties": properties | widened}


class _Pairs:
    """Key-value arguments written out from the format's own `pair`, for a syntax that xgrammar has no style for."""

    def __init__(self, calls: CallFormat, pair: PairForm, nested: bool) -> None:
        self._calls = calls
        self._pair = pair
        self._nested = nested

    def of(self, schema: Schema) -> Node:
        alternatives = [node for node in schema.nodes if "properties" in node]
        if len(alternatives) > 1 and not any("allOf" in node or "properties" in node for node in schema.nodes[:1]):
            return one_of(*(self.of(Schema(schema.root, [node])) for node in alternatives))
        pairs = []
        for key in schema.keys:
            pair = self._one(self._calls.escape(key), schema.member(key))
            pairs.append(pair if key in schema.required else optional(pair))
        if not alternatives or any(node.get("additionalProperties", False) is not False for node in schema.nodes):
            pairs.append(self._undeclared())
        return sequence(*pairs, GAP)

    def _undeclared(self) -> Node:
        if self._nested:  # a closer repeats its key, which no grammar can say of an unknown key
            ends = [form.tail.opener for layout in self._calls.layouts for form in layout.forms if form.tail.opener]
            return optional(sequence(GAP, self._pair.head.opener, any_text(ends)))
        return star(self._one(_ANY_KEY, Schema(None)))

    def _one(self, key: str | Node, schema: Schema) -> Node:
        closer = self._pair.tail.render(key=key if isinstance(key, str) else "")
        alternatives = []
        for type_name, value in self._values(schema, closer.strip()):
            fields = {"key": key, "type": type_name, "space": GAP}
            head = (part if isinstance(part, str) else fields[part.name] for part in self._pair.head.parts)
            alternatives.append(sequence(*head, value, closer))
        return sequence(GAP, one_of(*alternatives))

    def _values(self, schema: Schema, closer: str) -> list[tuple[str, Node]]:
        """The `{type}` and the grammar of a value as a string, and as anything else."""
        pair, values = self._pair, []
        if "string" in schema.types or not schema.types:
            words = [const(value) for value in schema.constants if isinstance(value, str)]
            values.append((pair.string_type, one_of(*words) if words else any_text([closer])))
        others = sorted(schema.types - {"string"})
        if self._nested and {"array", "object"} & schema.types:
            values.append(("", any_text([closer])))
        elif others or ("type" in pair.head.fields and not schema.types):
            values.append((pair.json_type or (others or ["object"])[0], json_schema(_standalone(schema, others))))
        return values


def _standalone(schema: Schema, types: list[str]) -> Any:
    """A member's schema, with the definitions that it may refer to. Its strings are written elsewhere, unquoted."""
    if not types:
        return True
    node = schema.nodes[0] if "string" not in schema.types else {"type": types}
    return node | {key: schema.root[key] for key in ("$defs", "definitions") if key in schema.root}
