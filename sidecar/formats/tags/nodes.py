"""Constructors for xgrammar's formats, which keep the result small.

Text only ever goes into `const_string`, `begin`, `end` and `excludes`, where nothing in it is syntax.
"""

from collections.abc import Iterable
from typing import Any

Node = dict[str, Any]

MAX_WHITESPACE = 32  # in a row, within arguments: room for indented JSON, none for a model to loop in
# What may stand between a marker and what follows it. The parser drops all of it.
GAP: Node = {"type": "regex", "pattern": r"( |\n{1,4})?"}
INDENTATION: Node = {"type": "regex", "pattern": rf"[ \n\t]{{0,{MAX_WHITESPACE}}}"}


def const(value: str) -> Node:
    return {"type": "const_string", "value": value}


def regex(pattern: str) -> Node:
    return {"type": "regex", "pattern": pattern}


def optional(content: Node | str) -> Node:
    return {"type": "optional", "content": sequence(content)}


def any_text(excludes: Iterable[str] = (), max_tokens: int | None = None) -> Node:
    node: Node = {"type": "any_text", "excludes": list(dict.fromkeys(excludes))}
    if max_tokens is not None:
        node["max_tokens"] = max_tokens
    return node


def json_schema(schema: Any, style: str | None = None) -> Node:
    node = {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": MAX_WHITESPACE}
    if style:
        node["style"] = style
    return node


def one_of(*elements: Node) -> Node:
    return elements[0] if len(elements) == 1 else {"type": "or", "elements": list(elements)}


def sequence(*items: Node | str | None) -> Node:
    elements = _joined(items)
    if len(elements) > 1:
        return {"type": "sequence", "elements": elements}
    return elements[0] if elements else const("")


def tag(*items: Node | str | None) -> Node:
    """A sequence as a `tag`, whose `begin` and `end` are the text at its two ends."""
    elements = _joined(items)
    begin = end = ""
    if elements and elements[0]["type"] == "const_string":
        begin = elements.pop(0)["value"]
    if elements and elements[-1]["type"] == "const_string":
        end = elements.pop()["value"]
    return {"type": "tag", "begin": begin, "content": sequence(*elements), "end": end}


def _joined(items: Iterable[Node | str | None]) -> list[Node]:
    """The items without those that are empty, and with neighbouring texts joined."""
    elements: list[Node] = []
    for item in items:
        if isinstance(item, dict) and item.get("type") == "const_string":
            item = item["value"]
        if isinstance(item, dict):
            elements.append(item)
        elif item and elements and elements[-1].get("type") == "const_string":
            elements[-1] = const(elements[-1]["value"] + item)
        elif item:
            elements.append(const(item))
    return elements
