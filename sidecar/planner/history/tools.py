"""Fits the tools that the prompt shows. The sidecar's grammar and its checks keep to the client's own schemas."""

from collections import deque
from typing import Any

from sidecar import jsonio
from sidecar.body import Body
from sidecar.engines import Shape
from sidecar.jsonio import Json, as_object
from sidecar.schema.walk import all_nodes, children, resolve

_SHAPES = frozenset({Shape.REFERENCE, Shape.NO_DESCRIPTION, Shape.NO_PARAMETERS})
_DEFINITIONS = ("$defs", "definitions")
_ANNOTATIONS = ("title", "description", "default", "examples")
_GROWTH = 8  # times its own size, by which a schema may grow
_DEEPEST = 12  # references inside references


def fit_tools(body: Body, unfit: frozenset[Shape]) -> bool:
    """Whether anything was changed."""
    if unfit.isdisjoint(_SHAPES) or not isinstance(tools := body.get("tools"), list):
        return False
    fitted = [_fitted(tool, unfit) for tool in tools]
    if fitted == tools:
        return False
    body.set("tools", fitted)
    return True


def _fitted(tool: Any, unfit: frozenset[Shape]) -> Any:
    function = dict(as_object(as_object(tool).get("function")))
    if not function:
        return tool
    if Shape.NO_DESCRIPTION in unfit and function.get("description") is None:
        function["description"] = ""
    if Shape.NO_PARAMETERS in unfit and not function.get("parameters"):
        function["parameters"] = {"type": "object", "properties": {}}
    if Shape.REFERENCE in unfit and _has_references(function.get("parameters")):
        function["parameters"] = with_references_in_place(function["parameters"])
    return {**tool, "function": function}


def with_references_in_place(schema: Json) -> Json:
    """An equivalent schema. References are written out from the top down, for as long as the room lasts.

    One that would never end, or for which there is no room, stays. It gains the type of what it stands for.
    """
    room = _GROWTH * len(jsonio.dumps(schema))
    targets: dict[str, bytes] = {}
    root: Json = jsonio.loads(jsonio.dumps(_without_definitions(schema)))
    pending: deque[tuple[Json, tuple[str, ...]]] = deque([(root, ("#",))])
    while pending:
        node, path = pending.popleft()
        reference = _reference_of(node)
        target = as_object(resolve(schema, reference))
        if reference and target and not _contradicts(node, target):
            if reference not in targets:
                targets[reference] = jsonio.dumps(_without_definitions(target))
            if reference not in path and len(path) <= _DEEPEST and len(targets[reference]) <= room:
                room -= len(targets[reference])
                del node["$ref" if "$ref" in node else "allOf"]
                node.update(jsonio.loads(targets[reference]) | node)
                pending.appendleft((node, (*path, reference)))  # what it stood for may be a reference too
                continue
            if target.get("type") in ("object", "array"):
                node["type"] = target["type"]
        pending += [(child, path) for child in children(node) if isinstance(child, dict)]
    if _has_references(root):
        root |= {name: schema[name] for name in _DEFINITIONS if name in schema}
    return root


def _reference_of(node: Json) -> str | None:
    """Pydantic 1 wraps a reference in `allOf` to give it a description."""
    wrapped = node.get("allOf")
    if "$ref" not in node and isinstance(wrapped, list) and len(wrapped) == 1 and len(as_object(wrapped[0])) == 1:
        node = wrapped[0]
    return jsonio.as_text(node.get("$ref")) or None


def _contradicts(node: Json, target: Json) -> bool:
    """Whether both constrain the value by one keyword, so that one node cannot say what the two do."""
    pointer = "$ref" if "$ref" in node else "allOf"
    return any(target.get(key, value) != value for key, value in node.items() if key not in (pointer, *_ANNOTATIONS))


def _has_references(schema: Any) -> bool:
    return any("$ref" in node for node in all_nodes(schema))


def _without_definitions(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key not in _DEFINITIONS}
