"""Input items as chat's messages. Roles, order and arguments stay as they came: the chat planner fits them."""

from dataclasses import dataclass, field

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.left_out import of_type
from sidecar.apis.responses import wire
from sidecar.apis.responses.builtin_tools import BUILTINS
from sidecar.apis.responses.content import Piece, as_one_text, as_parts, read_pieces, stand_in, texts_in
from sidecar.apis.responses.tools import CUSTOM_INPUT, TOOL_SEARCH, Toolbox
from sidecar.apis.responses.wire import EMPTY_STRING, NULL, Item
from sidecar.apis.sealed import unseal
from sidecar.jsonio import Json

_LINE, _PARAGRAPH = rb"\n", rb"\n\n"
_ROLES = ("user", "system", "developer", "tool")
_NEAREST_ROLES = {"function": "tool", "latest_reminder": "system"}  # which SGLang 1.0.1 takes
_BUILTIN_CALLS = {f"{name}_call": name for name in BUILTINS}
_BUILTIN_RESULTS = frozenset(f"{name}_call_output" for name in BUILTINS)


@dataclass(slots=True)
class _AssistantTurn:
    """Items that follow each other with no result or other role between them were one generation."""

    reasoning: list[Raw] = field(default_factory=list)
    content: list[Piece] = field(default_factory=list)
    calls: list[Json | Raw] = field(default_factory=list)

    def message(self) -> Json:
        message: Json = {"role": "assistant", "content": as_one_text(self.content, _PARAGRAPH)}
        if self.reasoning:
            message["reasoning_content"] = wire.joined(self.reasoning, _LINE)
        if self.calls:
            message["tool_calls"] = self.calls
        return message


class History:
    """`_turn` holds the assistant's items since the last message in `_messages`.

    `_unread` holds the lines for items that were left out. They wait, so as not to part a call from its result.
    """

    def __init__(self, toolbox: Toolbox, extra_roles: tuple[str, ...]) -> None:
        self.notes: set[str] = set()
        self._toolbox = toolbox
        self._roles = (*_ROLES, *extra_roles)
        self._messages: list[Json] = []
        self._turn: _AssistantTurn | None = None
        self._unread: list[Raw] = []
        self._last_search_id = ""

    def add(self, item: Item, where: str) -> None:
        match item.kind:
            case "message":
                self._add_message(item, where)
            case "agent_message":  # from one of Codex's agents to another
                pieces = read_pieces(item.content, f"{where}.content", self.notes, is_clear=True)
                self._append({"role": "user", "content": as_one_text(pieces, _LINE)})
            case "reasoning":
                self._add_reasoning(item, where)
            case "function_call" if item.name:
                self._add_call(item, item.name, _arguments(item.arguments))
            case "custom_tool_call" if item.name:
                self._add_call(item, item.name, jsonio.dumps({CUSTOM_INPUT: item.input or ""}).decode())
            case "function_call_output" | "custom_tool_call_output":
                self._add_result(item.call_id or "", self._output(item.output, f"{where}.output"))
            case kind if kind in _BUILTIN_CALLS:
                given = item.operation if item.action == NULL else item.action
                self._add_call(item, _BUILTIN_CALLS[kind], _arguments(given))
            case kind if kind in _BUILTIN_RESULTS:
                self._add_result(item.call_id or item.id or "", _builtin_output(item))
            case "mcp_call" if item.name:  # which holds its own result
                self._add_call(item, item.name, _arguments(item.arguments))
                self._add_result(
                    item.call_id or item.id or "", _as_text(item.output if item.error == NULL else item.error)
                )
            case "additional_tools":
                self._toolbox.declare(item.tools, f"{where}.tools")
            case "tool_search_call":
                self._last_search_id = item.call_id or item.id or TOOL_SEARCH
                self._assistant().calls.append(_call(self._last_search_id, TOOL_SEARCH, _arguments(item.arguments)))
            case "tool_search_output":
                self._add_search_result(item, where)
            case kind:
                self._leave_out(kind)

    def messages(self) -> list[Json]:
        self._end_turn()
        self._tell_of_unread()
        return self._messages

    def _leave_out(self, kind: str) -> None:
        line = stand_in(of_type("an item", kind), self.notes)
        if kind == "web_search_call":
            self.notes.add("web_search_skipped")
        if kind.endswith("_call"):  # a user's message here would end the turn, and many templates drop its reasoning
            self._assistant().content.append(line)
        else:
            self._unread.append(line)

    def _add_message(self, item: Item, where: str) -> None:
        if item.role is None:
            raise wire.missing(f"{where}.role")
        if item.role == "assistant":
            turn = self._assistant()
            pieces = read_pieces(item.content, f"{where}.content", self.notes, thoughts=turn.reasoning)
            turn.content += [piece for piece in pieces if piece != EMPTY_STRING]
            turn.calls += item.tool_calls or ()
            if wire.is_string(item.reasoning_content):
                turn.reasoning.append(item.reasoning_content)
            return
        pieces = read_pieces(item.content, f"{where}.content", self.notes)
        role = item.role if item.role in self._roles else _NEAREST_ROLES.get(item.role)
        if role is None:
            role, pieces = "user", [Raw(jsonio.dumps(f"{item.role}: ")), *pieces]
        message: Json = {"role": role, "content": as_parts(pieces)}
        if item.name is not None:
            message["name"] = item.name
        if role == "tool":
            message["tool_call_id"] = item.tool_call_id or ""
        self._append(message)

    def _output(self, output: Raw, where: str) -> Raw | str | list[Json]:
        if wire.is_array(output):
            return as_one_text(read_pieces(output, where, self.notes), _LINE)
        return _as_text(output)

    def _add_reasoning(self, item: Item, where: str) -> None:
        """The fullest copy that the client kept. A summary of the sidecar's is the whole text too."""
        texts = texts_in(read_pieces(item.content, f"{where}.content", self.notes))
        is_sealed = wire.is_string(item.encrypted_content)
        if not texts and is_sealed:
            text = unseal(wire.read(wire.STRING, item.encrypted_content, f"{where}.encrypted_content"))
            if text is not None:
                texts = [Raw(jsonio.dumps(text))]
        if not texts:
            texts = texts_in(read_pieces(item.summary, f"{where}.summary", self.notes))
        if texts:
            self._assistant().reasoning += texts
        elif is_sealed:
            self.notes.add("reasoning_unreadable")

    def _add_call(self, item: Item, name: str, arguments: Raw | str) -> None:
        flat_name = self._toolbox.flat_name(item.namespace, name)
        self._assistant().calls.append(_call(item.call_id or item.id or "", flat_name, arguments))

    def _add_search_result(self, item: Item, where: str) -> None:
        names = self._toolbox.load(item.tools, f"{where}.tools")
        text = f"These tools can now be called: {', '.join(names)}" if names else "No tool was found."
        self._add_result(item.call_id or self._last_search_id, text)

    def _add_result(self, call_id: str, content: Raw | str | list[Json]) -> None:
        self._append({"role": "tool", "tool_call_id": call_id, "content": content})

    def _assistant(self) -> _AssistantTurn:
        if self._turn is None:
            self._tell_of_unread()
            self._turn = _AssistantTurn()
        return self._turn

    def _append(self, message: Json) -> None:
        self._end_turn()
        if message["role"] != "tool":
            self._tell_of_unread()
        self._messages.append(message)

    def _tell_of_unread(self) -> None:
        if self._unread:
            self._messages.append({"role": "user", "content": wire.joined(self._unread, _LINE)})
            self._unread = []

    def _end_turn(self) -> None:
        if self._turn is not None:
            self._messages.append(self._turn.message())
            self._turn = None


def _call(call_id: str, name: str, arguments: Raw | str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _arguments(given: Raw) -> Raw | str:
    return "{}" if given == NULL else _as_text(given)


def _builtin_output(item: Item) -> Raw | str:
    """A patch may be answered by its status alone."""
    if item.kind != "apply_patch_call_output":
        return _as_text(item.output)
    if not wire.is_string(item.output):
        return item.status or ""
    return wire.joined([Raw(jsonio.dumps(item.status or "")), item.output], _LINE)


def _as_text(given: Raw) -> Raw | str:
    """A value that is no string is shown as its JSON."""
    if wire.is_string(given):
        return given
    if given == NULL:
        return ""
    return bytes(given).decode(errors="replace")
