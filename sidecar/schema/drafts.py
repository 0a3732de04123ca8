"""Older drafts of JSON Schema, and the keywords under which one schema holds others."""

from typing import Any
from urllib.parse import unquote

from sidecar.jsonio import Json
from sidecar.schema.patterns import python_compiles

ONE = ("items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties", "propertyNames")
LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
MAPS = ("properties", "patternProperties", "$defs", "definitions")


def modernise(node: Json) -> None:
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


def in_current_draft(schema: Any) -> Any:
    """A copy that differs only where Python's validator for draft 2020-12 would refuse the schema itself."""
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    modernise(node)
    if isinstance(node.get("pattern"), str) and not python_compiles(node["pattern"]):
        del node["pattern"]
    for key, value in node.items():
        if key in ONE:
            node[key] = in_current_draft(value)
        elif key in LISTS and isinstance(value, list):
            node[key] = [in_current_draft(item) for item in value]
        elif key in MAPS and isinstance(value, dict):
            names = filter(python_compiles, value) if key == "patternProperties" else value
            node[key] = {name: in_current_draft(value[name]) for name in names}
    return node


def resolve(root: Any, reference: Any) -> Any:
    """What a `$ref` inside the same document points at, or None."""
    if not isinstance(reference, str) or (reference != "#" and not reference.startswith("#/")):
        return None
    target = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = target[int(key)] if key.isdecimal() and len(key) < 9 and int(key) < len(target) else None
        else:
            target = target.get(key) if isinstance(target, dict) else None
    return target
