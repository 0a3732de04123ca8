"""The blocks that a model reads, as chat content: text, images, text documents and search results."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.left_out import left_out, of_type
from sidecar.apis.messages.shapes import ARRAY, BLOCK, BLOCKS, MEMBERS, SOURCE, ContentBlock, MediaSource
from sidecar.apis.strings import (
    EMPTY,
    LINE,
    NULL,
    is_string,
    joined,
    literal,
)
from sidecar.apis.translating import (
    Piece,
    as_one_text,
    read,
    refused,
)
from sidecar.errors import RequestError
from sidecar.jsonio import Json, as_object, as_text

SKIPPED = "block_skipped"
_PAIRED_BY_ID = ("tool_use", "tool_result")


def blocks_in(content: Raw, member: str) -> list[ContentBlock]:
    if is_string(content):
        return [ContentBlock("text", text=content)]
    try:
        return read(BLOCKS, content, member)
    except RequestError:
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


def stand_in(what: str, notes: set[str]) -> Raw:
    notes.add(SKIPPED)
    return left_out(what)


def string_in(value: Raw, member: str, name: str) -> Raw:
    if not is_string(value):
        raise refused(f"{member}.{name}", "must be a string")
    return value


def text_in(value: Raw, member: str, name: str) -> Raw:
    """A block with no text is empty, as vLLM 0.35 reads it."""
    if value == NULL:
        return EMPTY
    return string_in(value, member, name)


def pieces_of(block: ContentBlock, member: str, notes: set[str]) -> list[Piece]:
    match block.type:
        case "text":
            return [text_in(block.text, member, "text")]
        case "image":
            return [_image(block, f"{member}.source", notes)]
        case "document":
            return _document(block, f"{member}.source", notes)
        case "search_result":
            return _search_result(block, member, notes)
    return [_other(block, notes)]


def chat_content(pieces: list[Piece]) -> Raw | list[Json]:
    """A string unless there is an image, since some templates print a list of parts as Python would."""
    return as_one_text([piece for piece in pieces if piece != EMPTY], LINE)


def _other(block: ContentBlock, notes: set[str]) -> Raw:
    """Its text, if it plainly has one, as a `compaction` block does."""
    for value in (block.text, block.content):
        if is_string(value):
            return value
    return stand_in(of_type("a block", block.type), notes)


def _image(block: ContentBlock, member: str, notes: set[str]) -> Piece:
    source = read(SOURCE, block.source, member)
    if source.url != NULL:
        url = string_in(source.url, member, "url")
    elif source.type == "base64":
        url = joined([literal(f"data:{source.media_type};base64,"), string_in(source.data, member, "data")])
    else:
        return stand_in("an image", notes)
    return {"type": "image_url", "image_url": {"url": url}}


def _document(block: ContentBlock, member: str, notes: set[str]) -> list[Piece]:
    heading = _labelled(Title=block.title, Context=block.context)
    return [*heading, *_document_body(read(SOURCE, block.source, member), member, notes)]


def _document_body(source: MediaSource, member: str, notes: set[str]) -> list[Piece]:
    if source.type == "text":
        return [string_in(source.data, member, "data")]
    if source.type == "content":
        return _inner_pieces(source.content, f"{member}.content", notes)
    return [stand_in("a document that is not text", notes)]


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
    for position, block in enumerate(blocks_in(content, member)):
        if block.type in ("text", "image"):
            pieces += pieces_of(block, f"{member}[{position}]", notes)
        else:
            pieces.append(_other(block, notes))
    return pieces


def _labelled(**texts: str | None) -> list[Piece]:
    return [literal(f"{label}: {text}") for label, text in texts.items() if text]
