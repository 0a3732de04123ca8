"""What a request's `tool_choice` demands."""

from typing import Any

from msgspec import Struct

from sidecar import jsonio
from sidecar.body import Body, checked
from sidecar.errors import RequestError
from sidecar.jsonio import Json, as_object
from sidecar.planner.grammar.toolset import ToolSet, read_toolset
from sidecar.rules import ChoiceKind

_KINDS: dict[str, ChoiceKind] = {"none": "none", "auto": "auto", "required": "required", "any": "required"}


class ToolChoice(Struct, frozen=True):
    kind: ChoiceKind
    toolset: ToolSet | None = None
    """All that are offered, those that a message declares too. None if there is none, or none may be called."""
    names: tuple[str, ...] = ()
    """The tools that may be called."""
    parallel: bool = True

    @property
    def forced(self) -> bool:
        return self.kind in ("required", "named")

    @property
    def narrowed(self) -> bool:
        return self.toolset is not None and len(self.names) < len(self.toolset.names)

    def rewriting(self, names: tuple[str, ...]) -> "ToolChoice":
        """A forced call to these tools. The model does not see its good calls, so it may write those again first."""
        allowed = tuple(name for name in self.names if name in names)
        return ToolChoice("required", self.toolset, allowed or self.names, self.parallel)


def read_choice_kind(body: Body) -> ChoiceKind:
    """The word that `when tool_choice` tests, on a route where the engine judges the tools."""
    tools = body.raw("tools")
    return _kind(body.get("tool_choice"), has_tools=tools is not None and len(tools) > len(b"[ ]"))


def read_tool_choice(body: Body, declared: bytes | None) -> ToolChoice:
    """`declared`: the JSON array of the tools that the messages declare."""
    choice, toolset = body.get("tool_choice"), _offered(body, declared)
    if not isinstance(choice, dict) and choice not in (None, "none", "auto", "required"):
        raise RequestError("tool_choice must be none, auto, required or an object that names tools", "tool_choice")
    kind = _kind(choice, has_tools=toolset is not None)
    if toolset is None or kind == "none":
        return ToolChoice(kind)
    names = _chosen_names(choice, toolset) if isinstance(choice, dict) else toolset.names
    parallel = kind != "named" and body.get("parallel_tool_calls", bool) is not False
    return ToolChoice(kind, toolset, names, parallel)


def _offered(body: Body, declared: bytes | None) -> ToolSet | None:
    own = body.raw("tools")
    if declared is not None:
        toolset = read_toolset(jsonio.dumps([*(body.get("tools", list) or ()), *jsonio.loads(declared)]))
    elif own is not None:
        toolset = read_toolset(bytes(own))
    else:
        return None
    return toolset if toolset.tools else None


def _kind(choice: Any, *, has_tools: bool) -> ChoiceKind:
    if isinstance(choice, dict):
        word = _allowed(choice)[0] if choice.get("type") == "allowed_tools" else choice.get("type")
    else:
        word = choice or "auto"
    kind = _KINDS.get(jsonio.as_text(word), "named")
    if kind == "auto" and not has_tools:
        return "none"
    return kind


def _allowed(choice: Json) -> tuple[Any, Any]:
    """The mode and the tools of an `allowed_tools` choice, which clients nest in three ways."""
    inner = choice.get("allowed_tools")
    if isinstance(inner, list):
        return choice.get("mode", "auto"), inner
    holder = as_object(inner) or choice
    return holder.get("mode"), holder.get("tools")


def _chosen_names(choice: Json, toolset: ToolSet) -> tuple[str, ...]:
    entries = [choice]
    if choice.get("type") == "allowed_tools":
        mode, listed = _allowed(choice)
        entries = checked(listed, list, "tool_choice.allowed_tools.tools") or []
        if mode not in ("auto", "required") or not entries:
            raise RequestError("allowed_tools needs a mode, auto or required, and at least one tool", "tool_choice")
    names = tuple(dict.fromkeys(map(_name_in, entries)))
    offered = set(toolset.names)
    for name in names:
        if name not in offered:
            raise RequestError(f"tool_choice names {name[:200]!r}, which is not among the tools", "tool_choice")
    return names


def _name_in(entry: Any) -> str:
    if isinstance(entry, dict):
        entry = as_object(entry.get("function", entry)).get("name")
    if not isinstance(entry, str):
        raise RequestError('tool_choice names a tool as {"function": {"name": ...}}', "tool_choice")
    return entry
