"""The grammar of a call's arguments, from its tool's schema."""

from collections.abc import Sequence

from sidecar.formats.spec.model import CallFormat, Codec, Enforcement, Tool
from sidecar.formats.spec.template import shared_start
from sidecar.formats.tags.ebnf import Rules, either, literal
from sidecar.formats.tags.escapes import with_escapes
from sidecar.formats.tags.nodes import GAP, Node, json_schema, one_of, sequence
from sidecar.formats.tags.notations import BareKeys, Elements, JsonText, Keywords, Notation, Pairs, Python
from sidecar.formats.tags.texts import string_rule
from sidecar.formats.tags.values import ArgumentsGrammar, has_few_keys, holds_exactly
from sidecar.jsonio import Json
from sidecar.schema.relax import relax
from sidecar.schema.view import Schema
from sidecar.schema.walk import rewritten

_ANY_OBJECT: Json = {"type": "object", "additionalProperties": True}
_JSON_CODECS = (Codec.JSON, Codec.OBJECT)


class ArgumentsWriter:
    """Writes the arguments of any number of tools in one codec. The grammars that are our own share `rules`."""

    def __init__(self, calls: CallFormat, codec: Codec | None, tools: Sequence[Tool]) -> None:
        is_strict = any(tool.parameters and tool.enforcement is Enforcement.STRICT for tool in tools)
        self.rules = Rules(plain_integers=calls.tag.plain_integers or is_strict)
        self._calls = calls
        self._codec = codec
        self._notations = _notations(self.rules, calls, codec)
        few_keys = has_few_keys(tool.parameters or {} for tool in tools if tool.enforcement is Enforcement.ANY_ORDER)
        self._any_order = ArgumentsGrammar(self.rules, *self._notations, all_required=False, few_keys=few_keys)
        self._all_required = ArgumentsGrammar(self.rules, *self._notations, all_required=True)
        self._in_order = ArgumentsGrammar(self.rules, *self._notations, all_required=True, in_order=True)

    def holds_in_any_order(self, tool: Tool) -> bool:
        return tool.enforcement is Enforcement.ANY_ORDER and self._any_order.holds_in_full(tool.parameters or {})

    def node(self, tool: Tool) -> Node:
        """A fragment, or nodes for xgrammar's own converter."""
        calls, codec = self._calls, self._codec
        if not tool.parameters:
            if codec in _JSON_CODECS:
                return json_schema(_ANY_OBJECT)
            return _fragment(self._any_order.write(_ANY_OBJECT))
        if tool.text_grammar:
            string = string_rule(self.rules, tool.text_grammar, calls, codec)
            if string and isinstance(outer := self._notations[0], Pairs):
                outer.padded_strings.add(string)
            grammar = ArgumentsGrammar(self.rules, *self._notations, all_required=True, string=string)
            return _fragment(grammar.write(tool.parameters))
        if tool.enforcement is Enforcement.ALL_REQUIRED:
            return _fragment(self._all_required.write(tool.parameters))
        if tool.enforcement is not Enforcement.STRICT:
            return _fragment(self._any_order.write(tool.parameters))

        schema = relax(tool.parameters, strict=True, is_object=True).schema
        # xgrammar 0.2.9 has no style for Python, and refuses nested elements whose keys or types a schema leaves open.
        if codec not in _JSON_CODECS and (calls.tag.style is None or codec in (Codec.PYTHON, Codec.ELEMENTS)):
            return _fragment(self._all_required.write(schema))
        # With a bound on whitespace, the masks of xgrammar's converter cost twice what ours do.
        if holds_exactly(schema):
            return _fragment(either(map(self._in_order.write, _key_orders(calls, schema))))
        if codec in _JSON_CODECS:
            return one_of(*map(json_schema, _key_orders(calls, with_escapes(schema, exact=tool.exact))))
        if codec is Codec.PAIRS:  # what an argument nests is JSON
            schema = with_escapes(schema, exact=tool.exact, raw_levels=2)
        return _in_style(calls, schema)


def held_in_any_order(calls: CallFormat, tools: Sequence[Tool]) -> set[str]:
    """Of the tools whose keys may come in any order, those whose whole plain schema a tag for all of them holds."""
    codecs = {form.codec for layout in calls.layouts for form in layout.forms if form.in_tag}
    writers = [ArgumentsWriter(calls, codec, tools) for codec in codecs]
    return {tool.name for tool in tools if all(writer.holds_in_any_order(tool) for writer in writers)}


def _notations(rules: Rules, calls: CallFormat, codec: Codec | None) -> tuple[Notation, Notation, Notation]:
    """Those of the arguments, of their strings and constants, and of what they nest."""
    if codec is Codec.PYTHON:
        habits = (calls.tag.json_constants, calls.tag.multiline_strings)
        python = Python(rules, *habits)
        return Keywords(rules, *habits), python, python
    if codec is Codec.PAIRS and calls.pair:
        pairs = Pairs(rules, calls, calls.pair)
        if calls.tag.python_values:
            return pairs, pairs, Python(rules, json_constants=True)
        return pairs, pairs, JsonText(rules)
    only: Notation
    if codec is Codec.LITERAL:
        only = BareKeys(rules, calls.quote)
    elif codec is Codec.ELEMENTS and calls.pair:
        only = Elements(rules, calls, calls.pair)
    else:
        only = JsonText(rules)
    return only, only, only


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


def _fragment(ebnf: str) -> Node:
    """A stand-in for a node, which refers to rules that are kept elsewhere. Only `as_one_tag` can read it."""
    return {"type": "fragment", "ebnf": ebnf}


def as_one_tag(rules: Rules, tags: list[Node]) -> Node:
    """Any one of the tags, which have the same end. What they all begin with stays where a trigger can find it.

    xgrammar compiles each `grammar` node by itself, with its own rules for strings, numbers and whitespace, and each
    tag's opening text letter by letter. In one grammar, the tools share all that.
    """
    begin = shared_start([entry["begin"] for entry in tags])
    rests = [sequence(entry["begin"].removeprefix(begin), entry["content"]) for entry in tags]
    grammar = rules.render(" | ".join(_written(rules, rest) for rest in rests))
    return tags[0] | {"begin": begin, "content": {"type": "grammar", "grammar": grammar}}


def _written(rules: Rules, node: Node) -> str:
    match node["type"]:
        case "fragment":
            return str(node["ebnf"])
        case "const_string":
            return literal(node["value"])
        case "regex" if node == GAP:
            return rules.add(r'(" " | "\n"{1,4})?')
        case "regex":  # the others repeat one class of characters, which EBNF spells alike
            return rules.add(node["pattern"])
        case "optional":
            return rules.add(f"({_written(rules, node['content'])})?")
        case "or":
            return rules.named(_written(rules, element) for element in node["elements"])
        case "sequence":
            first, *others = node["elements"]
            return " ".join([_written(rules, first), *(rules.named([_written(rules, other)]) for other in others)])
    raise ValueError(f"a {node['type']} node has no EBNF")
