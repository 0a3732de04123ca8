"""The grammar of one call's arguments, from its tool's schema."""

from sidecar.formats.model import CallFormat, Codec, Enforcement, Tool
from sidecar.formats.tags.ebnf import Rules
from sidecar.formats.tags.nodes import Node, json_schema, one_of
from sidecar.formats.tags.notations import BareKeys, Elements, Keywords, Notation, Pairs, Python
from sidecar.formats.tags.texts import string_rule
from sidecar.formats.tags.values import ArgumentsGrammar
from sidecar.formats.text_grammars import TextGrammar
from sidecar.jsonio import Json
from sidecar.schema.relax import relax
from sidecar.schema.view import Schema
from sidecar.schema.walk import rewritten

_ANY_OBJECT: Json = {"type": "object", "additionalProperties": True}
_JSON_CODECS = (Codec.JSON, Codec.OBJECT)


def arguments_tag(calls: CallFormat, codec: Codec | None, tool: Tool) -> Node:
    if not tool.parameters:
        if codec in _JSON_CODECS:
            return json_schema(_ANY_OBJECT)
        return _own_grammar(calls, codec, _ANY_OBJECT, all_required=False)
    if tool.text_grammar:
        return _own_grammar(calls, codec, tool.parameters, all_required=True, text=tool.text_grammar)
    if tool.enforcement is not Enforcement.STRICT:
        return _own_grammar(calls, codec, tool.parameters, tool.enforcement is Enforcement.ALL_REQUIRED)

    schema = relax(tool.parameters, strict=True, is_object=True).schema
    if codec in _JSON_CODECS:
        return one_of(*map(json_schema, _key_orders(calls, schema)))
    # xgrammar 0.2.9 has no style for Python, and refuses nested elements whose keys or types a schema leaves open.
    if calls.tag.style is None or codec in (Codec.PYTHON, Codec.ELEMENTS):
        return _own_grammar(calls, codec, schema, all_required=True)
    return _in_style(calls, schema)


def _own_grammar(
    calls: CallFormat, codec: Codec | None, schema: Json, all_required: bool, text: TextGrammar | None = None
) -> Node:
    rules = Rules(calls.tag.plain_integers)
    outer = scalars = inner = Notation(rules)
    if codec is Codec.PYTHON:
        outer = Keywords(rules)
        scalars = inner = Python(rules, calls.tag.json_constants, calls.tag.multiline_strings)
    elif codec is Codec.LITERAL:
        outer = scalars = inner = BareKeys(rules, calls.quote)
    elif codec is Codec.PAIRS and calls.pair:
        outer = scalars = Pairs(rules, calls, calls.pair)
        if calls.tag.python_values:
            inner = Python(rules, json_constants=True)
    elif codec is Codec.ELEMENTS and calls.pair:
        outer = scalars = inner = Elements(rules, calls, calls.pair)
    string = string_rule(rules, text, calls, codec) if text else None
    grammar = ArgumentsGrammar(rules, outer, scalars, inner, all_required, string)
    return {"type": "grammar", "grammar": grammar.render(schema)}


def _in_style(calls: CallFormat, schema: Json) -> Node:
    if calls.tag.python_booleans:
        schema = _with_python_booleans(schema)
    return one_of(*(json_schema(order, calls.tag.style) for order in _key_orders(calls, schema)))


def _key_orders(calls: CallFormat, schema: Json) -> list[Json]:
    orders = [schema]
    if calls.tag.sorted_keys:
        in_order = rewritten(schema, _with_sorted_properties)
        if repr(in_order) != repr(schema):
            orders.append(in_order)
    return orders


def _with_sorted_properties(node: Json) -> Json:
    if "properties" not in node:
        return node
    keys = sorted(node["properties"], key=str.lower)  # as Jinja sorts
    return node | {"properties": {key: node["properties"][key] for key in keys}}


def _with_python_booleans(schema: Json) -> Json:
    """At the top level xgrammar writes an enum's strings bare, so these are the words True and False."""
    if "properties" not in schema:
        return schema
    properties = dict(schema["properties"])
    for key, value in schema["properties"].items():
        member = Schema(schema, [value])
        if not member.has_constants and member.types - {"null"} == {"boolean"}:
            properties[key] = {"anyOf": [value, {"enum": ["True", "False"]}]}
    return schema | {"properties": properties}
