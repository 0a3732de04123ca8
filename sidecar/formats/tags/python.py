"""An EBNF grammar for a tool's arguments as Python keywords, which xgrammar has no style for.

It holds the model to keys, types, constants and required members. It does not check ranges, lengths or patterns.
"""

import json
from typing import Any

from sidecar.formats.schema import Schema
from sidecar.formats.tags.nodes import MAX_WHITESPACE

_BASICS = rf"""
ws ::= [ \n]{{0,{MAX_WHITESPACE}}}
comma ::= "," ws
string ::= "\"" ([^"\\\n] | "\\" [^\n])* "\"" | "'" ([^'\\\n] | "\\" [^\n])* "'"
integer ::= "-"? ("0" | [1-9] [0-9]*)
number ::= integer ("." [0-9]+)? ([eE] [+-]? [0-9]+)?
boolean ::= "True" | "False" | "true" | "false"
null ::= "None" | "null"
array ::= "[" ws (any (comma any)* ws)? "]"
object ::= "{{" ws (string ":" ws any (comma string ":" ws any)* ws)? "}}"
any ::= string | number | boolean | null | array | object
keyword ::= [A-Za-z_] [A-Za-z0-9_]*
"""


def keywords_grammar(parameters: dict[str, Any]) -> str:
    grammar = _Grammar()
    root = grammar.members(Schema(parameters), keywords=True)
    return "\n".join([f"root ::= ws {root} ws", *grammar.rules]) + _BASICS


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _spellings(value: Any) -> str:
    return "(" + " | ".join(map(_text, dict.fromkeys((repr(value), json.dumps(value, ensure_ascii=False))))) + ")"


class _Grammar:
    def __init__(self) -> None:
        self.rules: list[str] = []
        self._names: dict[tuple[int, ...], str] = {}

    def value(self, schema: Schema) -> str:
        """The name of a rule for the value. A schema met again has the same one, which is how cycles end."""
        if not schema.types:
            return "any"
        identity = tuple(map(id, schema.nodes))
        if identity not in self._names:
            name = self._names[identity] = f"value{len(self._names)}"
            typed = [node for node in schema.nodes if "enum" not in node and "const" not in node]
            free = Schema(schema.root, [_own(node) for node in typed]).types
            alternatives = [*map(_spellings, schema.constants), *(self._typed(schema, kind) for kind in sorted(free))]
            self.rules.append(f"{name} ::= {' | '.join(alternatives) or 'any'}")
        return self._names[identity]

    def members(self, schema: Schema, keywords: bool) -> str:
        shapes = [node for node in schema.nodes if "properties" in node]
        if len(shapes) > 1 and not any("allOf" in node or "properties" in node for node in schema.nodes[:1]):
            return "(" + " | ".join(self.members(Schema(schema.root, [node]), keywords) for node in shapes) + ")"
        # `later` is what may follow a member, and `first` what may stand where none has come yet.
        first = later = '""'
        if not shapes or any(node.get("additionalProperties", False) is not False for node in schema.nodes):
            extra = ('keyword "=" ' if keywords else 'string ":" ws ') + self.value(schema.member(""))
            first, later = f"({extra} (comma {extra})*)?", f"(comma {extra})*"
        for key in reversed(schema.keys):
            label = _text(f"{key}=") if keywords else f'{_spellings(key)} ":" ws'
            member = f"{label} {self.value(schema.member(key))}"
            if key in schema.required:
                first, later = self._rule(f"{member} {later}"), self._rule(f"comma {member} {later}")
            else:
                first, later = self._rule(f"{member} {later} | {first}"), self._rule(f"(comma {member})? {later}")
        return first

    def _typed(self, schema: Schema, kind: str) -> str:
        if kind == "object":
            return f'"{{" ws {self.members(schema, keywords=False)} ws "}}"'
        if kind == "array" and not any("prefixItems" in node for node in schema.nodes):
            item = self.value(schema.item(0))
            return f'"[" ws ({item} (comma {item})* ws)? "]"'
        return kind

    def _rule(self, body: str) -> str:
        name = f"members{len(self.rules)}"
        self.rules.append(f"{name} ::= {body}")
        return name


def _own(node: dict[str, Any]) -> dict[str, Any]:
    """What a node itself says of the type, without its branches."""
    return {key: node[key] for key in ("type", "nullable", "properties", "items") if key in node}
