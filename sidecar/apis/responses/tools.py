"""Every kind of tool that the client runs, as one of chat's functions, and the way back from a function's name."""

from enum import Enum
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.responses import wire
from sidecar.apis.responses.builtin_tools import BUILTINS
from sidecar.apis.responses.wire import STRING, EngineOnlyError
from sidecar.apis.strings import (
    EMPTY,
    NULL,
    literal,
)
from sidecar.apis.translating import (
    mistakable,
    read,
)
from sidecar.errors import RequestError
from sidecar.formats import text_grammars
from sidecar.jsonio import Json, Members, as_object

CUSTOM_INPUT = "input"
"""The one argument of the function that stands for a custom tool."""
TOOL_SEARCH = "tool_search"
LONGEST_NAMESPACE = 256

_DEFAULT_NAMESPACE = "functions"  # where OpenAI's models find the tools that are in no other
_TRUE, _FALSE = Raw(b"true"), Raw(b"false")


class ToolKind(Enum):
    FUNCTION = "function"
    CUSTOM = "custom"
    SEARCH = "tool_search"
    BUILTIN = "builtin"


_NAMED_KINDS = {"function": ToolKind.FUNCTION, "custom": ToolKind.CUSTOM}


class ToolName(msgspec.Struct, frozen=True):
    namespace: str | None
    name: str


class _InputGrammar(NamedTuple):
    syntax: str
    definition: str


class _Format(msgspec.Struct):
    type: str = "text"
    syntax: str | None = None
    definition: str | None = None


_FORMAT = msgspec.json.Decoder(_Format | None)
_OPTIONAL_STRING = msgspec.json.Decoder(str | None)


class OfferedTool(msgspec.Struct):
    kind: ToolKind
    known_as: ToolName
    entry: Json
    """The tool in chat's spelling."""
    deferred: bool


class Offer:
    """What always holds: each of the client's tools has one flat name, which no other has, and keeps its first place.

    So the prompt's list of tools only grows at its end while a conversation adds to it.
    """

    def __init__(self, hosted: frozenset[str]) -> None:
        """`hosted` are the types of the tools that the engine's own route can run."""
        self.notes: set[str] = set()
        self.unavailable: dict[str, None] = {}
        """The types of the tools that nothing can run."""
        self._hosted = hosted
        self._tools: dict[str, OfferedTool] = {}
        self._flat_names: dict[ToolName, str] = {}
        self._loose_names: dict[str, str] = {}
        """The flat name for each other way in which a choice may name a tool of a namespace."""
        self._namespaces: dict[str, list[str]] = {}
        self._client_searches = False
        self._grammars = text_grammars.GrammarReader()

    def declare(self, tools: Raw, where: str) -> None:
        for index, tool in enumerate(_objects(tools, where)):
            self._declare(tool, f"{where}[{index}]")

    def load(self, tools: Raw, where: str) -> list[str]:
        """Offer the tools that a search found. Returns their flat names."""
        names = []
        for index, tool in enumerate(_objects(tools, where)):
            names += self._declare(tool, f"{where}[{index}]")
        for name in names:
            found = self._tools[name]
            if found.deferred:
                found.deferred = False
                self._tools[name] = self._tools.pop(name)
        return names

    def chat_tools(self) -> list[Json]:
        """Deferred tools wait for a search only if the client can run one."""
        if not self._client_searches:
            return [tool.entry for tool in self._tools.values()]
        offered = [name for name, tool in self._tools.items() if not tool.deferred]
        deferred = [name for name, tool in self._tools.items() if tool.deferred]
        return [self._tools[name].entry for name in (*offered, *mistakable(deferred, offered))]

    def chat_choice(self, choice: Any) -> Any:
        if not isinstance(choice, dict):
            return choice
        if choice.get("type") == "allowed_tools":
            return self._allowed(choice)
        name = self._find(choice, "tool_choice")
        if name is None:
            asked = jsonio.as_text(
                choice.get("name") or as_object(choice.get("function")).get("name") or choice["type"]
            )[:200]
            cause = f"tool_choice names {asked!r}, which is not among the tools that the client runs"
            raise RequestError(cause, "tool_choice")
        return self._chosen(name)

    def flat_name(self, namespace: str | None, name: str) -> str:
        """Also for a tool that is no longer offered."""
        known_as = ToolName(namespace or None, name)
        return self._flat_names.get(known_as) or _flattened(known_as)

    def called(self, flat_name: str) -> tuple[ToolKind, ToolName]:
        """A name that was never offered goes to the client as the model wrote it."""
        if tool := self._tools.get(flat_name):
            return tool.kind, tool.known_as
        return ToolKind.FUNCTION, ToolName(None, flat_name)

    def _declare(self, tool: Members, where: str) -> list[str]:
        kind = _text(tool, "type", where)
        if kind == "namespace":
            return self._declare_namespace(tool, where)
        if kind in _NAMED_KINDS:
            return [self._offer(_NAMED_KINDS[kind], ToolName(None, _name(tool, where)), tool, where)]
        if kind == TOOL_SEARCH:
            if _text(tool, "execution", where) != "client":
                return []
            self._client_searches = True
            return [self._offer(ToolKind.SEARCH, ToolName(None, TOOL_SEARCH), tool, where)]
        if kind is None:
            raise wire.missing(f"{where}.type")
        if kind in BUILTINS and _runs_at_client(tool):
            return [self._offer(ToolKind.BUILTIN, ToolName(None, kind), tool, where)]
        wants_no_search = tool.get("external_web_access") == _FALSE  # as Codex offers it with every request
        if kind in self._hosted and not wants_no_search:
            raise EngineOnlyError
        self._skip(kind)
        return []

    def _skip(self, kind: str) -> None:
        self.unavailable[kind] = None
        self.notes.add("web_search_skipped" if kind.startswith("web_search") else "tool_skipped")

    def _declare_namespace(self, group: Members, where: str) -> list[str]:
        namespace = _name(group, where)
        names: list[str] = []
        if len(namespace) > LONGEST_NAMESPACE:  # it is repeated in the name of each of its tools
            raise RequestError(f"{where}.name is longer than {LONGEST_NAMESPACE} characters", f"{where}.name")
        for index, tool in enumerate(_objects(group.get("tools", NULL), f"{where}.tools")):
            place = f"{where}.tools[{index}]"
            kind = _text(tool, "type", place) or "function"
            if kind not in _NAMED_KINDS:
                self._skip(kind)
                continue
            about = _text(group, "description", where) if not names else None
            if about:  # said once, since chat has no place for it
                described = f"{_text(tool, 'description', place) or ''}\n\nAbout the {namespace} tools: {about}"
                tool["description"] = literal(described.lstrip())
            names.append(self._offer(_NAMED_KINDS[kind], ToolName(namespace, _name(tool, place)), tool, place))
        self._namespaces.setdefault(namespace, []).extend(names)
        return names

    def _offer(self, kind: ToolKind, known_as: ToolName, tool: Members, where: str) -> str:
        name = self._flat_names.get(known_as) or self._unused_name(known_as)
        if kind is ToolKind.CUSTOM:
            entry = self._custom_entry(name, tool, where)
        elif kind is ToolKind.BUILTIN:
            entry = {"type": "function", "function": {"name": name, **BUILTINS[known_as.name].function()}}
        else:
            kept = {key: tool[key] for key in ("description", "parameters", "strict") if tool.get(key, NULL) != NULL}
            entry = {"type": "function", "function": {"name": name, **kept}}
        earlier = self._tools.get(name)
        deferred = earlier.deferred if earlier else tool.get("defer_loading") == _TRUE
        self._flat_names[known_as] = name
        if known_as.namespace:
            self._loose_names.setdefault(known_as.name, name)
            self._loose_names[f"{known_as.namespace}.{known_as.name}"] = name
        self._tools[name] = OfferedTool(kind, known_as, entry, deferred)
        return name

    def _custom_entry(self, name: str, tool: Members, where: str) -> Json:
        description = _text(tool, "description", where) or ""
        description += f"\n\nPass the raw text as the argument `{CUSTOM_INPUT}`."
        argument = {"type": "string"}
        parameters = {"type": "object", "properties": {CUSTOM_INPUT: argument}, "required": [CUSTOM_INPUT]}
        function: Json = {"name": name, "description": "", "parameters": parameters | {"additionalProperties": False}}
        if grammar := _grammar(tool, f"{where}.format"):
            description += f" That argument's description is the {grammar.syntax} grammar which the text must match."
            argument["description"] = grammar.definition
            argument[text_grammars.KEYWORD], function["strict"] = grammar.syntax, True
            if self._grammars.read(*grammar) is None:
                self.notes.add("grammar_not_enforced")
        return {"type": "function", "function": function | {"description": description.lstrip()}}

    def _unused_name(self, known_as: ToolName) -> str:
        name = _flattened(known_as)
        while name in self._tools:
            name += f"_{len(self._tools)}"
        return name

    def _allowed(self, choice: Json) -> Any:
        """A tool that is not on offer cannot be called anyway, so it may be listed."""
        mode, listed = choice.get("mode") or "auto", choice.get("tools")
        if mode == "none":
            return "none"
        if not isinstance(listed, list):
            raise RequestError("tool_choice.tools must be an array", "tool_choice.tools")
        names: list[str] = []
        for index, entry in enumerate(map(as_object, listed)):
            if entry.get("type") == "namespace":
                names += self._namespaces.pop(jsonio.as_text(entry.get("name")), ())  # once, however often it is listed
            elif name := self._find(entry, f"tool_choice.tools[{index}]"):
                names.append(name)
        if names:
            allowed = [self._chosen(name) for name in dict.fromkeys(names)]
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": allowed}}
        if mode == "required":
            raise RequestError("tool_choice requires a call, but allows no tool that the client runs", "tool_choice")
        return "none"

    def _chosen(self, flat_name: str) -> Json:
        self._tools[flat_name].deferred = False
        return {"type": "function", "function": {"name": flat_name}}

    def _find(self, choice: Json, where: str) -> str | None:
        """The flat name of the tool that a choice names, if that is on offer."""
        kind = jsonio.as_text(choice.get("type"))
        if not kind:
            raise wire.missing(f"{where}.type")
        if kind == TOOL_SEARCH or kind in BUILTINS:
            return self._flat_names.get(ToolName(None, kind))
        if kind not in _NAMED_KINDS:
            return None
        name = choice.get("name") or as_object(choice.get("function")).get("name")
        if not isinstance(name, str):
            raise wire.missing(f"{where}.name")
        if namespace := jsonio.as_text(choice.get("namespace")):
            return self._flat_names.get(ToolName(namespace, name))
        if name in self._tools:
            return name
        return self._loose_names.get(name)


def _runs_at_client(tool: Members) -> bool:
    """A shell may ask for one of OpenAI's containers instead."""
    return as_object(jsonio.loads(tool.get("environment", NULL))).get("type") in (None, "local")


def _flattened(known_as: ToolName) -> str:
    if known_as.namespace in (None, _DEFAULT_NAMESPACE):
        return known_as.name
    assert known_as.namespace is not None
    return f"{known_as.namespace.rstrip('_')}__{known_as.name}"


def _grammar(tool: Members, where: str) -> _InputGrammar | None:
    given = read(_FORMAT, tool.get("format", NULL), where)
    if given is None or given.type == "text":
        return None
    if given.type != "grammar":
        raise wire.untranslatable(f"{where}.type", given.type)
    if given.syntax not in ("lark", "regex"):
        raise wire.untranslatable(f"{where}.syntax", given.syntax)
    if given.definition is None:
        raise wire.missing(f"{where}.definition")
    return _InputGrammar(given.syntax, given.definition)


def _objects(tools: Raw, where: str) -> list[Members]:
    if tools == NULL:
        return []
    try:
        return jsonio.objects(tools)
    except ValueError:
        raise RequestError(f"{where} must be an array of objects", where) from None


def _text(tool: Members, name: str, where: str) -> str | None:
    return read(_OPTIONAL_STRING, tool.get(name, NULL), f"{where}.{name}")


def _name(tool: Members, where: str) -> str:
    if tool.get("name", NULL) in (NULL, EMPTY):
        raise wire.missing(f"{where}.name")
    return read(STRING, tool["name"], f"{where}.name")
