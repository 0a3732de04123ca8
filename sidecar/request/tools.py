"""What a request's `tool_choice` demands."""

from dataclasses import dataclass
from typing import Any

from sidecar import jsonio
from sidecar.body import Body, checked
from sidecar.errors import RequestError
from sidecar.request.toolset import ToolSet, read_toolset


@dataclass(frozen=True, slots=True)
class ToolChoice:
    kind: str
    """none, auto, required or named."""
    toolset: ToolSet | None = None
    names: tuple[str, ...] = ()
    """The tools that may be called."""
    parallel: bool = True

    @property
    def forced(self) -> bool:
        return self.kind in ("required", "named")

    @property
    def narrowed(self) -> bool:
        return self.toolset is not None and len(self.names) < len(self.toolset.names)


def choice_kind(choice: Any, has_tools: bool) -> str:
    """The word that `when tool_choice` tests, from the spelling of any route."""
    if isinstance(choice, dict):
        allowed = choice.get("allowed_tools", choice)
        choice = allowed.get("mode") if choice.get("type") == "allowed_tools" and allowed else choice.get("type")
        choice = choice if choice in ("none", "auto", "required", "any") else "named"
    if choice is None or (choice == "auto" and not has_tools):
        return "auto" if has_tools else "none"
    return "required" if choice == "any" else str(choice)


def read_tool_choice(body: Body) -> ToolChoice:
    raw, choice = body.raw("tools"), body.get("tool_choice")
    toolset = None if raw is None else read_toolset(bytes(raw))
    if toolset is not None and not toolset.tools:
        toolset = None
    if isinstance(choice, dict):
        checked(choice.get("allowed_tools"), dict, "tool_choice.allowed_tools")
    elif choice not in (None, "none", "auto", "required"):
        raise RequestError("tool_choice must be none, auto, required or an object that names tools", "tool_choice")
    kind = choice_kind(choice, toolset is not None)
    if toolset is None or kind == "none":
        return ToolChoice(kind)
    names = _chosen_names(choice, toolset) if isinstance(choice, dict) else toolset.names
    return ToolChoice(kind, toolset, names, kind != "named" and body.get("parallel_tool_calls", bool) is not False)


def _chosen_names(choice: jsonio.Json, toolset: ToolSet) -> tuple[str, ...]:
    entries = [choice]
    if choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools") or choice
        entries = checked(allowed.get("tools"), list, "tool_choice.allowed_tools.tools") or []
        if allowed.get("mode") not in ("auto", "required") or not entries:
            raise RequestError("allowed_tools needs a mode, auto or required, and at least one tool", "tool_choice")
    names = []
    for entry in entries:
        function = entry.get("function", entry) if isinstance(entry, dict) else None
        name = function.get("name") if isinstance(function, dict) else None
        if not isinstance(name, str):
            raise RequestError('tool_choice names a tool as {"function": {"name": ...}}', "tool_choice")
        if name not in toolset.names:
            raise RequestError(f"tool_choice names {name!r}, which is not among the tools", "tool_choice")
        names.append(name)
    return tuple(dict.fromkeys(names))


def only(entries: list[Any], names: tuple[str, ...]) -> list[Any]:
    return [entry for entry in entries if (entry.get("function") or {}).get("name") in names]
