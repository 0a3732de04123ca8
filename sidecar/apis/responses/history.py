"""Input items as chat's messages. Roles, order and arguments stay as they came: the chat planner fits them."""

from dataclasses import dataclass, field

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.responses import wire
from sidecar.apis.responses.content import Piece, as_one_text, as_parts, read_pieces, texts_in
from sidecar.apis.responses.tools import CUSTOM_INPUT, TOOL_SEARCH, Toolbox
from sidecar.apis.responses.wire import EMPTY_STRING, NULL, EngineOnlyError, Item
from sidecar.apis.sealed import unseal
from sidecar.jsonio import Json

_LINE, _PARAGRAPH = rb"\n", rb"\n\n"
_ROLES = ("user", "system", "developer", "tool")
_OF_HOSTED_TOOLS = frozenset(
    {"code_interpreter_call", "mcp_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"}
)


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
    """`_turn` holds the assistant's items since the last message in `_messages`."""

    def __init__(self, toolbox: Toolbox) -> None:
        self.notes: set[str] = set()
        self._toolbox = toolbox
        self._messages: list[Json] = []
        self._turn: _AssistantTurn | None = None
        self._last_search_id = ""

    def add(self, item: Item, where: str) -> None:
        match item.kind:
            case "message":
                self._add_message(item, where)
            case "reasoning":
                self._add_reasoning(item, where)
            case "function_call":
                self._add_call(item, _arguments(item.arguments), where)
            case "custom_tool_call":
                self._add_call(item, jsonio.dumps({CUSTOM_INPUT: item.input or ""}).decode(), where)
            case "function_call_output" | "custom_tool_call_output":
                if item.call_id is None:
                    raise wire.missing(f"{where}.call_id")
                self._add_result(item.call_id, as_one_text(read_pieces(item.output, f"{where}.output"), _LINE))
            case "additional_tools":
                self._toolbox.declare(item.tools, f"{where}.tools")
            case "tool_search_call":
                self._last_search_id = item.call_id or item.id or TOOL_SEARCH
                self._assistant().calls.append(_call(self._last_search_id, TOOL_SEARCH, _arguments(item.arguments)))
            case "tool_search_output":
                self._add_search_result(item, where)
            case "web_search_call":
                self.notes.add("web_search_skipped")
            case kind if kind in _OF_HOSTED_TOOLS:
                raise EngineOnlyError
            case kind:
                raise wire.untranslatable(f"{where}.type", kind)

    def messages(self) -> list[Json]:
        self._end_turn()
        return self._messages

    def _add_message(self, item: Item, where: str) -> None:
        pieces = read_pieces(item.content, f"{where}.content")
        if item.role == "assistant":
            turn = self._assistant()
            turn.content += [piece for piece in pieces if piece != EMPTY_STRING]
            turn.calls += item.tool_calls or ()
            if wire.is_string(item.reasoning_content):
                turn.reasoning.append(item.reasoning_content)
            return
        if item.role not in _ROLES:
            raise wire.untranslatable(f"{where}.role", item.role)
        message: Json = {"role": item.role, "content": as_parts(pieces)}
        if item.name is not None:
            message["name"] = item.name
        if item.tool_call_id is not None:
            message["tool_call_id"] = item.tool_call_id
        self._append(message)

    def _add_reasoning(self, item: Item, where: str) -> None:
        """The fullest copy that the client kept. A summary of the sidecar's is the whole text too."""
        texts = texts_in(read_pieces(item.content, f"{where}.content"))
        is_sealed = wire.is_string(item.encrypted_content)
        if not texts and is_sealed:
            text = unseal(wire.read(wire.STRING, item.encrypted_content, f"{where}.encrypted_content"))
            if text is not None:
                texts = [Raw(jsonio.dumps(text))]
        if not texts:
            texts = texts_in(read_pieces(item.summary, f"{where}.summary"))
        if texts:
            self._assistant().reasoning += texts
        elif is_sealed:
            self.notes.add("reasoning_unreadable")

    def _add_call(self, item: Item, arguments: Raw | str, where: str) -> None:
        call_id = item.call_id or item.id
        if call_id is None:
            raise wire.missing(f"{where}.call_id")
        if not item.name:
            raise wire.missing(f"{where}.name")
        self._assistant().calls.append(_call(call_id, self._toolbox.flat_name(item.namespace, item.name), arguments))

    def _add_search_result(self, item: Item, where: str) -> None:
        names = self._toolbox.load(item.tools, f"{where}.tools")
        text = f"These tools can now be called: {', '.join(names)}" if names else "No tool was found."
        self._add_result(item.call_id or self._last_search_id, text)

    def _add_result(self, call_id: str, content: Raw | str | list[Json]) -> None:
        self._append({"role": "tool", "tool_call_id": call_id, "content": content})

    def _assistant(self) -> _AssistantTurn:
        if self._turn is None:
            self._turn = _AssistantTurn()
        return self._turn

    def _append(self, message: Json) -> None:
        self._end_turn()
        self._messages.append(message)

    def _end_turn(self) -> None:
        if self._turn is not None:
            self._messages.append(self._turn.message())
            self._turn = None


def _call(call_id: str, name: str, arguments: Raw | str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _arguments(given: Raw) -> Raw | str:
    if wire.is_string(given):
        return given
    if given == NULL:
        return "{}"
    return bytes(given).decode(errors="replace")
