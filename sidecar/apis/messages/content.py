"""The blocks that a model reads, as chat content: text, images, text documents and search results."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.messages.shapes import BLOCKS, SOURCE, Block, Source, decoded, refused
from sidecar.apis.messages.strings import ABSENT, EMPTY, concatenated, is_string, lines, literal
from sidecar.errors import RequestError
from sidecar.jsonio import Json, as_object, as_text

Piece = Raw | Json
"""A text, or the content part of an image."""


class UntranslatableError(RequestError):
    """A block that is well formed, but that a chat has no form for."""

    def __init__(self, member: str, cause: str) -> None:
        super().__init__(f"{member}: {cause}", member)


def blocks_in(content: Raw, member: str) -> list[Block]:
    if is_string(content):
        return [Block("text", text=content)]
    return decoded(BLOCKS, content, member)


def string_in(value: Raw, member: str, name: str) -> Raw:
    if not is_string(value):
        raise refused(f"{member}.{name}", "must be a string")
    return value


def text_in(value: Raw, member: str, name: str) -> Raw:
    """A block with no text is empty, as vLLM 0.35 reads it."""
    if value == ABSENT:
        return EMPTY
    return string_in(value, member, name)


def pieces_of(block: Block, member: str) -> list[Piece]:
    match block.type:
        case "text":
            return [text_in(block.text, member, "text")]
        case "image":
            return [_image(block, f"{member}.source")]
        case "document":
            return _document(block, f"{member}.source")
        case "search_result":
            return _search_result(block, member)
    raise UntranslatableError(member, f"a block of type {block.type[:100]!r} cannot be given to the model here")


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


def _image(block: Block, member: str) -> Json:
    source = decoded(SOURCE, block.source, member)
    if source.url != ABSENT:
        url = string_in(source.url, member, "url")
    elif source.type == "base64":
        url = concatenated(literal(f"data:{source.media_type};base64,"), string_in(source.data, member, "data"))
    else:
        raise UntranslatableError(member, "an image must be given as base64 or by its url")
    return {"type": "image_url", "image_url": {"url": url}}


def _document(block: Block, member: str) -> list[Piece]:
    heading = _labelled(Title=block.title, Context=block.context)
    return [*heading, *_document_body(decoded(SOURCE, block.source, member), member)]


def _document_body(source: Source, member: str) -> list[Piece]:
    if source.type == "text":
        return [string_in(source.data, member, "data")]
    if source.type == "content":
        return _inner_pieces(source.content, f"{member}.content")
    raise UntranslatableError(member, "only a document of type text or content can be read: send a PDF as its text")


def _search_result(block: Block, member: str) -> list[Piece]:
    try:
        source = jsonio.loads(block.source)
    except ValueError as error:
        raise refused(f"{member}.source", str(error)[:200]) from None
    heading = _labelled(Title=block.title, Source=as_text(source) or as_text(as_object(source).get("url")))
    if block.content == ABSENT:
        return heading
    return [*heading, *_inner_pieces(block.content, f"{member}.content")]


def _inner_pieces(content: Raw, member: str) -> list[Piece]:
    """These do not nest, so that no text is read more than a few times."""
    pieces: list[Piece] = []
    for position, block in enumerate(blocks_in(content, member)):
        if block.type not in ("text", "image"):
            raise UntranslatableError(f"{member}[{position}]", "must be a block of text or an image")
        pieces += pieces_of(block, f"{member}[{position}]")
    return pieces


def _labelled(**texts: str | None) -> list[Piece]:
    return [literal(f"{label}: {text}") for label, text in texts.items() if text]
