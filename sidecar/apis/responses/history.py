"""Input items as chat's messages. Roles, order and arguments stay as they came: the chat planner fits them."""

import base64

from msgspec import DecodeError, Raw

from sidecar import jsonio
from sidecar.apis.responses import wire
from sidecar.apis.responses.builtin_tools import BUILTINS
from sidecar.apis.responses.tools import CUSTOM_INPUT, TOOL_SEARCH, Offer
from sidecar.apis.responses.wire import ARRAY, CONTENT_PART, STRING, TEXT_PARTS, ContentPart, Item
from sidecar.apis.sealed import unseal
from sidecar.apis.strings import LINE, NULL, PARAGRAPH, is_array, is_string, joined, left_out, literal, of_type
from sidecar.apis.translating import AssistantTurn, Piece, as_one_text, as_parts, read, texts_in, tool_call
from sidecar.errors import RequestError
from sidecar.jsonio import Json

_SKIPPED = "item_skipped"
_TEXT_TYPES = frozenset({"input_text", "output_text", "text", "reasoning_text", "summary_text"})
_URL_MEMBERS = {
    **dict.fromkeys(("input_image", "image_url"), "image_url"),
    **dict.fromkeys(("input_video", "video_url"), "video_url"),
    "audio_url": "audio_url",
}
_MEDIA_OPTIONS = ("detail", "min_dynamic_patch", "max_dynamic_patch", "max_long_side_pixel")  # the last are SGLang's
_ROLES = ("user", "system", "developer", "tool")
_NEAREST_ROLES = {"function": "tool", "latest_reminder": "system"}  # which SGLang 1.0.1 takes
_BUILTIN_CALLS = {f"{name}_call": name for name in BUILTINS}
_BUILTIN_RESULTS = frozenset(f"{name}_call_output" for name in BUILTINS)


class History:
    """`_turn` holds the assistant's items since the last message in `_messages`.

    `_unread` holds the lines for items that were left out. They wait, so as not to part a call from its result.
    """

    def __init__(self, offer: Offer, extra_roles: tuple[str, ...]) -> None:
        self.notes: set[str] = set()
        self._offer = offer
        self._roles = (*_ROLES, *extra_roles)
        self._messages: list[Json] = []
        self._turn: AssistantTurn | None = None
        self._unread: list[Raw] = []
        self._last_search_id = ""

    def add(self, item: Item, where: str) -> None:
        match item.type or item.kind:
            case "message":
                self._add_message(item, where)
            case "agent_message":  # from one of Codex's agents to another
                pieces = _read_pieces(item.content, f"{where}.content", self.notes, is_clear=True)
                self._append({"role": "user", "content": as_one_text(pieces, LINE)})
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
                self._offer.declare(item.tools, f"{where}.tools")
            case "tool_search_call":
                self._last_search_id = item.call_id or item.id or TOOL_SEARCH
                self._assistant().calls.append(tool_call(self._last_search_id, TOOL_SEARCH, _arguments(item.arguments)))
            case "tool_search_output":
                self._add_search_result(item, where)
            case kind:
                self._leave_out(kind)

    def messages(self) -> list[Json]:
        self._end_turn()
        if self._unread:
            self._tell_of_unread()
        return self._messages

    def _leave_out(self, kind: str) -> None:
        line = _stand_in(of_type("an item", kind), self.notes)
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
            turn.content += _read_pieces(item.content, f"{where}.content", self.notes, thoughts=turn.reasoning)
            turn.calls += item.tool_calls or ()
            if item.reasoning_content is not NULL and is_string(item.reasoning_content):
                turn.reasoning.append(item.reasoning_content)
            return
        pieces = _read_pieces(item.content, f"{where}.content", self.notes)
        role = item.role if item.role in self._roles else _NEAREST_ROLES.get(item.role)
        if role is None:
            role, pieces = "user", [literal(f"{item.role}: "), *pieces]
        message: Json = {"role": role, "content": as_parts(pieces)}
        if item.name is not None:
            message["name"] = item.name
        if role == "tool":
            message["tool_call_id"] = item.tool_call_id or ""
        self._append(message)

    def _output(self, output: Raw, where: str) -> Raw | str | list[Json]:
        if is_array(output):
            return as_one_text(_read_pieces(output, where, self.notes), LINE)
        return _as_text(output)

    def _add_reasoning(self, item: Item, where: str) -> None:
        """The fullest copy that the client kept. A summary of the sidecar's is the whole text too."""
        texts = texts_in(_read_pieces(item.content, f"{where}.content", self.notes))
        is_sealed = is_string(item.encrypted_content)
        if not texts and is_sealed:
            text = unseal(read(wire.STRING, item.encrypted_content, f"{where}.encrypted_content"))
            if text is not None:
                texts = [literal(text)]
        if not texts:
            texts = texts_in(_read_pieces(item.summary, f"{where}.summary", self.notes))
        if texts:
            self._assistant().reasoning += texts
        elif is_sealed:
            self.notes.add("reasoning_unreadable")

    def _add_call(self, item: Item, name: str, arguments: Raw | str) -> None:
        flat_name = self._offer.flat_name(item.namespace, name)
        self._assistant().calls.append(tool_call(item.call_id or item.id or "", flat_name, arguments))

    def _add_search_result(self, item: Item, where: str) -> None:
        names = self._offer.load(item.tools, f"{where}.tools")
        text = f"These tools can now be called: {', '.join(names)}" if names else "No tool was found."
        self._add_result(item.call_id or self._last_search_id, text)

    def _add_result(self, call_id: str, content: Raw | str | list[Json]) -> None:
        self._append({"role": "tool", "tool_call_id": call_id, "content": content})

    def _assistant(self) -> AssistantTurn:
        if self._turn is None:
            if self._unread:
                self._tell_of_unread()
            self._turn = AssistantTurn()
        return self._turn

    def _append(self, message: Json) -> None:
        self._end_turn()
        if self._unread and message["role"] != "tool":
            self._tell_of_unread()
        self._messages.append(message)

    def _tell_of_unread(self) -> None:
        self._messages.append({"role": "user", "content": joined(self._unread, LINE)})
        self._unread = []

    def _end_turn(self) -> None:
        if self._turn is not None:
            self._messages.append(self._turn.message(PARAGRAPH, ["reasoning_content"]))
            self._turn = None


def _arguments(given: Raw) -> Raw | str:
    return "{}" if given == NULL else _as_text(given)


def _builtin_output(item: Item) -> Raw | str:
    """A patch may be answered by its status alone."""
    if item.kind != "apply_patch_call_output":
        return _as_text(item.output)
    if not is_string(item.output):
        return item.status or ""
    return joined([literal(item.status or ""), item.output], LINE)


def _as_text(given: Raw) -> Raw | str:
    """A value that is no string is shown as its JSON."""
    if is_string(given):
        return given
    if given == NULL:
        return ""
    return bytes(given).decode(errors="replace")


def _read_pieces(
    content: Raw, where: str, notes: set[str], *, thoughts: list[Raw] | None = None, is_clear: bool = False
) -> list[Piece]:
    """`thoughts` takes the `thinking` parts. `is_clear`: an `encrypted_content` part holds plain text."""
    if is_string(content):
        return [content]
    if content == NULL:
        return []
    if texts := _only_texts(content):
        return texts
    if not is_array(content):
        raise RequestError(f"{where} must be a string or an array of content parts", where)
    pieces: list[Piece] = []
    for index, raw in enumerate(read(ARRAY, content, where)):
        place = f"{where}[{index}]"
        part = ContentPart("text", raw) if is_string(raw) else read(CONTENT_PART, raw, place)
        if thoughts is not None and is_string(part.thinking):
            thoughts.append(part.thinking)
        elif is_clear and is_string(part.encrypted_content):
            pieces.append(part.encrypted_content)
        else:
            pieces.append(_piece(part, raw, place, notes))
    return pieces


def _only_texts(content: Raw) -> list[Piece] | None:
    """The usual content, in one pass over its text. None for any other."""
    texts: list[Piece] = []
    try:
        for part in TEXT_PARTS.decode(content):
            if not is_string(part.text):
                return None
            texts.append(part.text)
    except (DecodeError, UnicodeError):
        return None
    return texts


def _stand_in(what: str, notes: set[str]) -> Raw:
    notes.add(_SKIPPED)
    return left_out(what)


def _piece(part: ContentPart, raw: Raw, where: str, notes: set[str]) -> Piece:
    kind = part.kind
    if kind in _TEXT_TYPES:
        return _string(part.text, f"{where}.text")
    if kind in _URL_MEMBERS:
        return _media(jsonio.members(raw), _URL_MEMBERS[kind]) or _stand_in(of_type("a stored file", kind), notes)
    if kind == "input_audio":
        members = jsonio.members(raw)
        members.pop("type")
        return {"type": "input_audio", "input_audio": members.get("input_audio", members)}
    if kind == "input_file":
        return _file(jsonio.members(raw), where, notes)
    for text in (part.text, part.refusal, part.thinking):
        if is_string(text):
            return text
    return _stand_in(of_type("a part", kind), notes)


def _string(raw: Raw, where: str) -> Raw:
    if not is_string(raw):
        raise RequestError(f"{where} must be a string", where)
    return raw


def _media(members: jsonio.Members, name: str) -> Json | None:
    """None for one that is given by a `file_id`: the sidecar keeps no files."""
    source = members.get(name, NULL)
    if source == NULL:
        return None
    if not is_string(source):
        return {"type": name, name: source}
    options = {key: members[key] for key in _MEDIA_OPTIONS if members.get(key, NULL) != NULL}
    if options.get("detail") == Raw(b'"original"'):  # which neither engine's chat route knows
        options["detail"] = Raw(b'"high"')
    return {"type": name, name: {"url": source, **options}}


def _file(members: jsonio.Members, where: str, notes: set[str]) -> Raw:
    name, data = (members.get(member, NULL) for member in ("filename", "file_data"))
    filename = None if name == NULL else read(STRING, name, f"{where}.filename")
    text = None if data == NULL else _text_in(read(STRING, data, f"{where}.file_data"))
    if text is None:
        return _stand_in(f"the file {filename}" if filename else "a file", notes)
    return literal(f"{filename}:\n{text}" if filename else text)


def _text_in(file_data: str) -> str | None:
    """None unless it is UTF-8 text in base64."""
    header, _, encoded = file_data.rpartition(",")
    try:
        text = base64.b64decode("".join(encoded.split()), validate=True).decode("utf-8-sig")
    except ValueError:
        return None
    if "\0" in text or text.startswith("%PDF-") or "application/pdf" in header:
        return None
    return text
