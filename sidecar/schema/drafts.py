"""Older drafts of JSON Schema and common slips, in the spelling of draft 2020-12."""

import math
from typing import Any

from sidecar.jsonio import Json
from sidecar.schema.patterns import python_refuses
from sidecar.schema.types import named_types
from sidecar.schema.walk import HOLD_A_LIST, HOLD_A_MAP, HOLD_ONE, rewritten

BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
COUNTS = (
    *("minLength", "maxLength", "minItems", "maxItems"),
    *("minContains", "maxContains", "minProperties", "maxProperties"),
)
# Every keyword that constrains a value, and what it must hold to do so.
_SHAPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("enum", "required", *HOLD_A_LIST), (list,)),
    **dict.fromkeys(("dependentRequired", *(HOLD_A_MAP - {"$defs", "definitions"})), (dict,)),
    **dict.fromkeys(HOLD_ONE, (dict, bool)),
    **dict.fromkeys(("pattern", "format", "$ref"), (str,)),
    **dict.fromkeys((*BOUNDS, *COUNTS, "multipleOf"), (int, float)),
    "uniqueItems": (bool,),
}
_NEVER_NULL = frozenset(
    (
        *(*_SHAPES, "type", "$defs", "definitions", "$schema", "$id", "$comment"),
        *("title", "description", "examples", "deprecated", "readOnly", "writeOnly"),
    )
)


def in_current_draft(schema: Any) -> Any:
    """A copy that differs only where Python's validator for draft 2020-12 would refuse the schema itself."""
    return rewritten(schema, _acceptable_to_python)


def _acceptable_to_python(given: Json) -> Json:
    node = _modernised(given)
    if isinstance(node.get("pattern"), str) and python_refuses(node["pattern"]):
        del node["pattern"]
    if isinstance(patterned := node.get("patternProperties"), dict):
        node["patternProperties"] = {key: held for key, held in patterned.items() if not python_refuses(key)}
    return node


def _modernised(given: Json) -> Json:
    """Drafts 3, 4 and 7, and what some languages write for an empty object or an absent member."""
    node = {keyword: value for keyword, value in given.items() if value is not None or keyword not in _NEVER_NULL}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node["items"]
        node["items"] = node.pop("additionalItems", False)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool):
            is_exclusive = node.pop(exclusive)
            if is_exclusive and bound in node:
                node[exclusive] = node.pop(bound)
    if isinstance(node.get("required"), bool):
        del node["required"]
    if node.get("properties") == []:
        node["properties"] = {}
    return node


def constraints_of(schema: Any) -> tuple[Json, list[str]]:
    """One node's constraints in today's spelling, and those of its keywords that make no sense.

    Annotations are left out, `type` is a list, and the schemas that the node holds are as they were written.
    """
    if isinstance(schema, str):
        schema = {"type": schema}
    if not isinstance(schema, dict):
        return {}, []
    if schema.get("nullable") is True:
        return {"anyOf": [{**schema, "nullable": False}, {"type": "null"}]}, []

    node, senseless = {}, []
    for keyword, value in _with_dependencies_split(_modernised(schema)).items():
        if keyword == "const":
            node[keyword] = value
        elif keyword == "type" and (types := named_types(value)):
            node[keyword] = types
        elif keyword in _SHAPES and _makes_sense(keyword, value):
            node[keyword] = value
        elif keyword in _SHAPES or keyword == "type":
            senseless.append(keyword)
    if "required" in node:
        node["required"] = list(dict.fromkeys(key for key in node["required"] if isinstance(key, str)))
    if node.get("uniqueItems") is False:
        del node["uniqueItems"]
    return node, senseless


def _makes_sense(keyword: str, value: Any) -> bool:
    if type(value) not in _SHAPES[keyword]:
        return False
    if isinstance(value, float) and not math.isfinite(value):
        return False
    if keyword in COUNTS:
        return bool(value >= 0 and value == int(value))
    if keyword == "multipleOf":
        return bool(value > 0)
    if keyword in ("enum", "anyOf", "oneOf", "allOf"):
        return bool(value)
    return True


def _with_dependencies_split(node: Json) -> Json:
    """Draft 7's one keyword for what are now two."""
    if not isinstance(dependencies := node.get("dependencies"), dict):
        return node
    split: Json = {}
    for key, needed in dependencies.items():
        keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
        split.setdefault(keyword, {})[key] = needed
    return split | node
