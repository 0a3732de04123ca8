"""The blocks that a model reads, as chat content: text, images, text documents and search results."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.left_out import left_out, of_type
from sidecar.apis.messages.shapes import ARRAY, BLOCK, BLOCKS, MEMBERS, SOURCE, Block, Source, decoded, refused
from sidecar.apis.messages.strings import ABSENT, EMPTY, concatenated, is_string, lines, literal
from sidecar.errors import RequestError
from sidecar.jsonio import Json, as_object, as_text

Piece = Raw | Json
"""A text, or the content part of an image."""

SKIPPED = "block_skipped"
_PAIRED_BY_ID = ("tool_use", "tool_result")


def blocks_in(content: Raw, member: str) -> list[Block]:
    if is_string(content):
        return [Block("text", text=content)]
    try:
        return decoded(BLOCKS, content, member)
    except RequestError:
        blocks = decoded(ARRAY, content, member)
        return [_odd_block(block, f"{member}[{position}]") for position, block in enumerate(blocks)]


def _odd_block(raw: Raw, member: str) -> Block:
    """A block of another type may use the name of one of `Block`'s members for something else."""
    try:
        return decoded(BLOCK, raw, member)
    except RequestError:
        members = decoded(MEMBERS, raw, member)
        kind = as_text(jsonio.loads(members["type"])) if is_string(members.get("type", ABSENT)) else ""
        if kind in _PAIRED_BY_ID:
            raise
        text, source, content = (members.get(name, ABSENT) for name in ("text", "source", "content"))
        return Block(kind, text=text, source=source, content=content)


def stand_in(what: str, notes: set[str]) -> Raw:
    notes.add(SKIPPED)
    return left_out(what)


def string_in(value: Raw, member: str, name: str) -> Raw:
    if not is_string(value):
        raise refused(f"{member}.{name}", "must be a string")
    return value


def text_in(value: Raw, member: str, name: str) -> Raw:
    """A block with no text is empty, as vLLM 0.35 reads it."""
    if value == ABSENT:
        return EMPTY
    return string_in(value, member, name)


def pieces_of(block: Block, member: str, notes: set[str]) -> list[Piece]:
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
    pieces = [piece for piece in pieces if piece != EMPTY]
    texts = [piece for piece in pieces if isinstance(piece, Raw)]
    if len(texts) == len(pieces):
        return lines(texts)
    return [_part(piece) for piece in pieces]


def _part(piece: Piece) -> Json:
    if isinstance(piece, Raw):
        return {"type": "text", "text": piece}
    return piece


def _other(block: Block, notes: set[str]) -> Raw:
    """Its text, if it plainly has one, as a `compaction` block does."""
    for value in (block.text, block.content):
        if is_string(value):
            return value
    return stand_in(of_type("a block", block.type), notes)


def _image(block: Block, member: str, notes: set[str]) -> Piece:
    source = decoded(SOURCE, block.source, member)
    if source.url != ABSENT:
        url = string_in(source.url, member, "url")
    elif source.type == "base64":
        url = concatenated(literal(f"data:{source.media_type};base64,"), string_in(source.data, member, "data"))
    else:
        return stand_in("an image", notes)
    return {"type": "image_url", "image_url": {"url": url}}


def _document(block: Block, member: str, notes: set[str]) -> list[Piece]:
    heading = _labelled(Title=block.title, Context=block.context)
    return [*heading, *_document_body(decoded(SOURCE, block.source, member), member, notes)]


def _document_body(source: Source, member: str, notes: set[str]) -> list[Piece]:
    if source.type == "text":
        return [string_in(source.data, member, "data")]
    if source.type == "content":
        return _inner_pieces(source.content, f"{member}.content", notes)
    return [stand_in("a document that is not text", notes)]


def _search_result(block: Block, member: str, notes: set[str]) -> list[Piece]:
    try:
        source = jsonio.loads(block.source)
    except ValueError as error:
        raise refused(f"{member}.source", str(error)[:200]) from None
    heading = _labelled(Title=block.title, Source=as_text(source) or as_text(as_object(source).get("url")))
    if block.content == ABSENT:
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
