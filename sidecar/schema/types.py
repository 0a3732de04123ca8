"""JSON's types, and the names that people give them. The tag and the parser both read this table."""

import re
from typing import Any

_SPELLINGS = {
    "string": "string str text char varchar uuid date datetime time timestamp",
    "integer": "integer int uint long short bigint smallint tinyint",
    "number": "number float double decimal real numeric",
    "boolean": "boolean bool",
    "null": "null none",
    "array": "array list tuple set",
    "object": "object dict map",
}
_TYPE_NAMED = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_NAME = re.compile(r"([a-z]+)(?:[0-9]+|[\[(<].*)?")  # also int32, list[str] and varchar(20)
_TYPE_OF_CLASS = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}

JSON_TYPES = frozenset(_SPELLINGS)


def named_types(declared: Any) -> list[str]:
    """The types in a `type` keyword. Empty, which means any type, if one of its names is unknown."""
    if not isinstance(declared, list):
        declared = [declared]
    types = []
    for spelling in declared:
        match = isinstance(spelling, str) and _NAME.fullmatch(spelling.lower())
        if not match or match[1] not in _TYPE_NAMED:
            return []
        types.append(_TYPE_NAMED[match[1]])
    return list(dict.fromkeys(types))


def implied_types(node: dict[str, Any]) -> list[str]:
    """The type that a node with no `type` is evidently meant to have."""
    if "properties" in node:
        return ["object"]
    if "items" in node or "prefixItems" in node:
        return ["array"]
    return []


def type_of(value: Any) -> str:
    return _TYPE_OF_CLASS.get(type(value), "null")


def has_type(value: Any, types: list[str]) -> bool:
    own = type_of(value)
    if own in types:
        return True
    if own == "integer":
        return "number" in types
    return own == "number" and "integer" in types and value.is_integer()
