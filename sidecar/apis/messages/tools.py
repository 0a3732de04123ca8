"""The tools that a conversation has on offer at its end, as chat tools."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.messages.builtin_tools import builtin_function
from sidecar.apis.messages.shapes import TOOL_CHANGE, TOOL_CHOICE, TOOLS, ContentBlock, ToolDefinition
from sidecar.apis.strings import (
    NULL,
    is_object,
    is_string,
)
from sidecar.apis.translating import (
    mistakable,
    read,
    refused,
)
from sidecar.jsonio import Json

_HOSTED_SEARCH = "tool_search_tool_"
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Offer:
    """A deferred tool is left out until the conversation names it. It then goes last, after those that are cached."""

    def __init__(self, tools: Raw | None, notes: set[str]) -> None:
        self.unavailable: dict[str, None] = {}
        """The names of the tools that only Anthropic can run."""
        self._notes = notes
        self._declared: dict[str, Json] = {}
        self._offered: dict[str, Json] = {}
        self._removed: set[str] = set()
        listed = [] if tools is None else read(TOOLS, tools, "tools")
        # Only Anthropic's servers can run their search, so nothing would ever load the tools behind it.
        defers = not any((tool.type or "").startswith(_HOSTED_SEARCH) for tool in listed)
        defers = defers and not all(tool.defer_loading for tool in listed)
        for position, tool in enumerate(listed):
            name = self._declare(tool, f"tools[{position}]")
            if not (defers and tool.defer_loading):
                self.load(name)

    def load(self, name: str) -> None:
        """A name that is not declared is of a tool that the client no longer has."""
        if name in self._declared and name not in self._removed:
            self._offered[name] = self._declared[name]

    def change(self, block: ContentBlock, member: str) -> None:
        """Obey a `tool_addition` or a `tool_removal`."""
        change = read(TOOL_CHANGE, block.tool, f"{member}.tool")
        name = change.name or change.tool_name or ""
        if change.definition is not None:
            name = self._declare(change.definition, f"{member}.tool.definition")
        if block.type == "tool_addition":
            self._removed.discard(name)
            self.load(name)
        else:
            self._removed.add(name)
            self._offered.pop(name, None)

    def chat_members(self, tool_choice: Raw | None) -> Json:
        members = {} if tool_choice is None else self._choice_members(tool_choice)
        if not self._offered:
            return {}
        deferred = [name for name in self._declared if name not in self._offered]
        for name in mistakable(deferred, self._offered):
            self.load(name)
        return {"tools": list(self._offered.values()), **members}

    def _choice_members(self, tool_choice: Raw) -> Json:
        choice = read(TOOL_CHOICE, tool_choice, "tool_choice")
        members: Json = {}
        if choice.type == "tool":
            name = choice.name or ""
            self.load(name)
            if name not in self._offered:
                raise refused("tool_choice.name", f"{name[:200]!r} is not among the tools that the client runs")
            members["tool_choice"] = {"type": "function", "function": {"name": name}}
        elif choice.type == "any" and not self._offered:
            raise refused("tool_choice", "any needs a tool that the client runs")
        else:
            members["tool_choice"] = _CHOICES[choice.type]
        if choice.disable_parallel_tool_use:
            members["parallel_tool_calls"] = False
        return members

    def _declare(self, tool: ToolDefinition, member: str) -> str:
        """Returns its name."""
        kind = tool.type or "custom"
        has_own_schema = kind == "custom" or tool.input_schema != NULL
        function = _function(tool, member) if has_own_schema else builtin_function(tool)
        if function is None:
            self._notes.add("tool_skipped")
            if not kind.startswith(_HOSTED_SEARCH):  # which nobody misses, since all the tools behind it are offered
                self.unavailable[tool.name or kind] = None
            return tool.name
        name: str = function["name"]
        self._declared[name] = {"type": "function", "function": function}
        return name


def _function(tool: ToolDefinition, member: str) -> Json:
    if not tool.name:
        raise refused(f"{member}.name", "is required")
    if not is_object(tool.input_schema):
        raise refused(f"{member}.input_schema", "must be an object")
    function: Json = {"name": tool.name}
    if is_string(tool.description):
        function["description"] = tool.description
    elif tool.description != NULL:
        raise refused(f"{member}.description", "must be a string")
    function["parameters"] = tool.input_schema
    if "type" not in (schema := jsonio.members(tool.input_schema)):
        function["parameters"] = {**schema, "type": "object"}  # as both engines' own routes complete it
    if tool.strict:
        function["strict"] = True
    return function
