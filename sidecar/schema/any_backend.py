"""Loosens a plain schema until every grammar backend compiles it.

vLLM 0.17.1 validates a schema with one backend and may compile it with another. If that fails, the server exits.
What a strict tool loses here is left to its check.
"""

import re
from typing import Any

from sidecar.jsonio import Json
from sidecar.schema.drafts import BOUNDS
from sidecar.schema.walk import all_nodes, rewritten

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_KEY_COUNTS = ("minProperties", "maxProperties")
_XGRAMMARS_FORMATS = ("uri", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer")
_LARGEST_BOUND = 2**53
_ABOUT_KEYS = ("properties", "required", "additionalProperties")


def for_any_backend(plain: Json) -> Json:
    loosened: Json = rewritten(plain, _loosened)
    return loosened


def has_escaped_key(plain: Json) -> bool:
    """Whether `for_any_backend` lets one of its objects take any keys."""
    return any(map(_lists_escaped_key, all_nodes(plain)))


def _loosened(node: Json) -> Json:
    kept = {keyword: value for keyword, value in node.items() if not _llguidance_may_refuse(keyword, value)}
    if not _lists_escaped_key(node):
        return kept
    return {keyword: value for keyword, value in kept.items() if keyword not in _ABOUT_KEYS}


def _llguidance_may_refuse(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return value in _XGRAMMARS_FORMATS
    if keyword in BOUNDS:
        return bool(abs(value) > _LARGEST_BOUND)
    return keyword in _KEY_COUNTS  # beside an optional key


def _lists_escaped_key(node: Json) -> bool:
    """xgrammar 0.1 writes a key into its grammar as it stands."""
    return any(map(_NEEDS_ESCAPE.search, node.get("properties", ())))
