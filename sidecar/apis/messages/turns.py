"""A conversation's system prompt and turns as chat messages, and their blocks as chat content."""

from msgspec import DecodeError, Raw

from sidecar import jsonio
from sidecar.apis.messages.shapes import ARRAY, BLOCK, BLOCKS, MEMBERS, SOURCE, ContentBlock, InputMessage, MediaSource
from sidecar.apis.messages.tools import Offer
from sidecar.apis.sealed import unseal
from sidecar.apis.strings import EMPTY, LINE, NULL, is_string, joined, left_out, literal, of_type, starts_with
from sidecar.apis.translating import (
    AssistantTurn,
    Piece,
    as_one_text,
    read,
    refused,
    texts_in,
    tool_call,
    without_empty,
)
from sidecar.errors import RequestError
from sidecar.jsonio import Json, as_object, as_text

# Claude Code's first system block. It differs between sessions, which would then share no cached prefix.
_BILLING = b"x-anthropic-billing-header:"
_FAILED = literal("Error: ")

_SKIPPED = "block_skipped"
_PAIRED_BY_ID = ("tool_use", "tool_result")


class Transcriber:
    """Each turn becomes the same messages whatever follows it, so that the engine's prefix cache holds."""

    def __init__(self, offer: Offer, reasoning_fields: tuple[str, ...], notes: set[str]) -> None:
        self.messages: list[Json] = []
        self.call_ids: set[str] = set()
        self.has_prefill = False
        """Whether the last message is the start of the reply, for the model to go on with."""
        self._offer = offer
        self._reasoning_fields = reasoning_fields
        self._notes = notes
        self._said: AssistantTurn | None = None

    def add_system(self, content: Raw, member: str) -> None:
        pieces: list[Piece] = []
        for position, block in enumerate(_blocks_in(content, member)):
            where = f"{member}[{position}]"
            if block.type in ("tool_addition", "tool_removal"):
                self._offer.change(block, where)
            elif not (block.type == "text" and starts_with(block.text, _BILLING)):
                pieces += _pieces_of(block, where, self._notes)
        # No template shows an image here.
        pieces = [piece if isinstance(piece, Raw) else _stand_in("an image", self._notes) for piece in pieces]
        if (text := _chat_content(pieces)) != EMPTY:
            self._end_assistants_turn()
            self.messages.append({"role": "system", "content": text})

    def add_turns(self, turns: list[InputMessage]) -> None:
        last_user = next((position for position in reversed(range(len(turns))) if turns[position].role == "user"), -1)
        for position, turn in enumerate(turns):
            member = f"messages[{position}].content"
            if turn.role == "user":
                self._add_user(turn.content, member)
            elif turn.role == "assistant":
                self._add_assistant(turn.content, member)
            elif turn.clear_at != "next_user_message" or position > last_user:
                self.add_system(turn.content, member)
        self._end_conversation()

    def _end_conversation(self) -> None:
        said = self._said
        if said is None:
            return
        is_empty = not said.calls and not said.reasoning and _chat_content(said.content) == EMPTY
        if not is_empty:
            self.has_prefill = bool(self.messages) and not said.calls
            self._end_assistants_turn()

    def _add_user(self, content: Raw, member: str) -> None:
        """Results come first, next to their calls."""
        self._end_assistants_turn()
        pieces: list[Piece] = []
        has_results = False
        for position, block in enumerate(_blocks_in(content, member)):
            if block.type == "text" and is_string(block.text):
                pieces.append(block.text)
            elif block.type == "tool_result":
                pieces += self._add_result(block, f"{member}[{position}]")
                has_results = True
            else:
                pieces += self._pieces(block, f"{member}[{position}]")
        text = _chat_content(pieces)
        if text != EMPTY or not has_results:
            self.messages.append({"role": "user", "content": text})

    def _add_result(self, block: ContentBlock, member: str) -> list[Piece]:
        """Returns its images, which go in a user's message: few templates show one inside a result."""
        pieces = self._result_pieces(block, member)
        text = joined(texts_in(pieces), LINE)
        if block.is_error:
            text = joined([_FAILED, text])
        call_id = block.tool_use_id or block.id or ""
        self.call_ids.add(call_id)
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        return [piece for piece in pieces if not isinstance(piece, Raw)]

    def _result_pieces(self, result: ContentBlock, member: str) -> list[Piece]:
        if result.content == NULL:
            return []
        pieces: list[Piece] = []
        for position, block in enumerate(_blocks_in(result.content, f"{member}.content")):
            pieces += self._pieces(block, f"{member}.content[{position}]")
        return pieces

    def _pieces(self, block: ContentBlock, member: str) -> list[Piece]:
        if block.type in ("redacted_thinking", "thinking"):  # unreadable, or outside the assistant's turn
            self._notes.add(_SKIPPED)
            return []
        if block.type != "tool_reference":
            return _pieces_of(block, member, self._notes)
        name = block.tool_name or block.name or ""
        self._offer.load(name)
        return [literal(f"The tool {name} is now available.")]

    def _add_assistant(self, content: Raw, member: str) -> None:
        said = self._said = self._said or AssistantTurn()
        for position, block in enumerate(_blocks_in(content, member)):
            if block.type == "text" and is_string(block.text):
                said.content.append(block.text)
            elif block.type == "tool_use" and block.name:
                said.calls.append(self._call(block, block.name))
            elif block.type == "thinking":
                said.reasoning += _thoughts_in(block, f"{member}[{position}]")
            elif block.type == "tool_result":
                said.content += self._result_pieces(block, f"{member}[{position}]")
            else:
                said.content += self._pieces(block, f"{member}[{position}]")

    def _call(self, block: ContentBlock, name: str) -> Json:
        """An input that is no object is fitted with the chat."""
        arguments = "{}" if block.input == NULL else str(block.input, "utf-8")
        call_id = block.id or ""
        self.call_ids.add(call_id)
        self._offer.load(name)
        return tool_call(call_id, name, arguments)

    def _end_assistants_turn(self) -> None:
        if self._said is not None:
            self.messages.append(self._said.message(LINE, self._reasoning_fields))
            self._said = None


def _thoughts_in(block: ContentBlock, member: str) -> list[Raw]:
    """Thinking that was omitted from its reply comes back in the signature."""
    if _text_in(block.thinking, member, "thinking") != EMPTY:
        return [block.thinking]
    if is_string(block.signature) and (text := unseal(jsonio.loads(block.signature))):
        return [literal(text)]
    return []


def _blocks_in(content: Raw, member: str) -> list[ContentBlock]:
    if is_string(content):
        return [ContentBlock("text", text=content)]
    try:
        return BLOCKS.decode(content)
    except (DecodeError, UnicodeError):
        blocks = read(ARRAY, content, member)
        return [_odd_block(block, f"{member}[{position}]") for position, block in enumerate(blocks)]


def _odd_block(raw: Raw, member: str) -> ContentBlock:
    """A block of another type may use the name of one of `ContentBlock`'s members for something else."""
    try:
        return read(BLOCK, raw, member)
    except RequestError:
        members = read(MEMBERS, raw, member)
        kind = as_text(jsonio.loads(members["type"])) if is_string(members.get("type", NULL)) else ""
        if kind in _PAIRED_BY_ID:
            raise
        text, source, content = (members.get(name, NULL) for name in ("text", "source", "content"))
        return ContentBlock(kind, text=text, source=source, content=content)


def _stand_in(what: str, notes: set[str]) -> Raw:
    notes.add(_SKIPPED)
    return left_out(what)


def _string_in(value: Raw, member: str, name: str) -> Raw:
    if not is_string(value):
        raise refused(f"{member}.{name}", "must be a string")
    return value


def _text_in(value: Raw, member: str, name: str) -> Raw:
    """A block with no text is empty, as vLLM 0.35 reads it."""
    if value == NULL:
        return EMPTY
    return _string_in(value, member, name)


def _pieces_of(block: ContentBlock, member: str, notes: set[str]) -> list[Piece]:
    match block.type:
        case "text":
            return [_text_in(block.text, member, "text")]
        case "image":
            return [_image(block, f"{member}.source", notes)]
        case "document":
            return _document(block, f"{member}.source", notes)
        case "search_result":
            return _search_result(block, member, notes)
    return [_other(block, notes)]


def _chat_content(pieces: list[Piece]) -> Raw | list[Json]:
    """A string unless there is an image, since some templates print a list of parts as Python would."""
    return as_one_text(without_empty(pieces), LINE)


def _other(block: ContentBlock, notes: set[str]) -> Raw:
    """Its text, if it plainly has one, as a `compaction` block does."""
    for value in (block.text, block.content):
        if is_string(value):
            return value
    return _stand_in(of_type("a block", block.type), notes)


def _image(block: ContentBlock, member: str, notes: set[str]) -> Piece:
    source = read(SOURCE, block.source, member)
    if source.url != NULL:
        url = _string_in(source.url, member, "url")
    elif source.type == "base64":
        url = joined([literal(f"data:{source.media_type};base64,"), _string_in(source.data, member, "data")])
    else:
        return _stand_in("an image", notes)
    return {"type": "image_url", "image_url": {"url": url}}


def _document(block: ContentBlock, member: str, notes: set[str]) -> list[Piece]:
    heading = _labelled(Title=block.title, Context=block.context)
    return [*heading, *_document_body(read(SOURCE, block.source, member), member, notes)]


def _document_body(source: MediaSource, member: str, notes: set[str]) -> list[Piece]:
    if source.type == "text":
        return [_string_in(source.data, member, "data")]
    if source.type == "content":
        return _inner_pieces(source.content, f"{member}.content", notes)
    return [_stand_in("a document that is not text", notes)]


def _search_result(block: ContentBlock, member: str, notes: set[str]) -> list[Piece]:
    try:
        source = jsonio.loads(block.source)
    except ValueError as error:
        raise refused(f"{member}.source", str(error)[:200]) from None
    heading = _labelled(Title=block.title, Source=as_text(source) or as_text(as_object(source).get("url")))
    if block.content == NULL:
        return heading
    return [*heading, *_inner_pieces(block.content, f"{member}.content", notes)]


def _inner_pieces(content: Raw, member: str, notes: set[str]) -> list[Piece]:
    """These do not nest, so that no text is read more than a few times."""
    pieces: list[Piece] = []
    for position, block in enumerate(_blocks_in(content, member)):
        if block.type in ("text", "image"):
            pieces += _pieces_of(block, f"{member}[{position}]", notes)
        else:
            pieces.append(_other(block, notes))
    return pieces


def _labelled(**texts: str | None) -> list[Piece]:
    return [literal(f"{label}: {text}") for label, text in texts.items() if text]
