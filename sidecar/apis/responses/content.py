"""The content of a message or of a tool's result, as chat spells it."""

import base64

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.left_out import left_out, of_type
from sidecar.apis.responses import wire
from sidecar.apis.responses.wire import ARRAY, CONTENT_PART, EMPTY_STRING, NULL, STRING, ContentPart, read
from sidecar.errors import RequestError
from sidecar.jsonio import Json

Piece = Raw | Json
"""A text as a JSON string, or one of chat's media parts."""

SKIPPED = "item_skipped"
_TEXT_TYPES = frozenset({"input_text", "output_text", "text", "reasoning_text", "summary_text"})
_URL_MEMBERS = {
    **dict.fromkeys(("input_image", "image_url"), "image_url"),
    **dict.fromkeys(("input_video", "video_url"), "video_url"),
    "audio_url": "audio_url",
}
_MEDIA_OPTIONS = ("detail", "min_dynamic_patch", "max_dynamic_patch", "max_long_side_pixel")  # the last are SGLang's


def read_pieces(
    content: Raw, where: str, notes: set[str], *, thoughts: list[Raw] | None = None, is_clear: bool = False
) -> list[Piece]:
    """`thoughts` takes the `thinking` parts. `is_clear`: an `encrypted_content` part holds plain text."""
    if wire.is_string(content):
        return [content]
    if content == NULL:
        return []
    if not wire.is_array(content):
        raise RequestError(f"{where} must be a string or an array of content parts", where)
    pieces: list[Piece] = []
    for index, raw in enumerate(read(ARRAY, content, where)):
        place = f"{where}[{index}]"
        part = ContentPart("text", raw) if wire.is_string(raw) else read(CONTENT_PART, raw, place)
        if thoughts is not None and wire.is_string(part.thinking):
            thoughts.append(part.thinking)
        elif is_clear and wire.is_string(part.encrypted_content):
            pieces.append(part.encrypted_content)
        else:
            pieces.append(_piece(part, raw, place, notes))
    return pieces


def stand_in(what: str, notes: set[str]) -> Raw:
    notes.add(SKIPPED)
    return left_out(what)


def texts_in(pieces: list[Piece]) -> list[Raw]:
    return [piece for piece in pieces if isinstance(piece, Raw)]


def as_parts(pieces: list[Piece]) -> Raw | list[Json]:
    """One text is a string. Several stay apart, for the engine to join as it does on its own route."""
    if not pieces:
        return EMPTY_STRING
    if len(pieces) == 1 and isinstance(pieces[0], Raw):
        return pieces[0]
    return [{"type": "text", "text": piece} if isinstance(piece, Raw) else piece for piece in pieces]


def as_one_text(pieces: list[Piece], separator: bytes) -> Raw | list[Json]:
    """For the roles whose content many templates take only as a string. With media it has to stay a list."""
    texts = texts_in(pieces)
    if len(texts) < len(pieces):
        return as_parts(pieces)
    return wire.joined(texts, separator)


def _piece(part: ContentPart, raw: Raw, where: str, notes: set[str]) -> Piece:
    kind = part.kind
    if kind in _TEXT_TYPES:
        return _string(part.text, f"{where}.text")
    if kind in _URL_MEMBERS:
        return _media(jsonio.members(raw), _URL_MEMBERS[kind]) or stand_in(of_type("a stored file", kind), notes)
    if kind == "input_audio":
        members = jsonio.members(raw)
        members.pop("type")
        return {"type": "input_audio", "input_audio": members.get("input_audio", members)}
    if kind == "input_file":
        return _file(jsonio.members(raw), where, notes)
    for text in (part.text, part.refusal, part.thinking):
        if wire.is_string(text):
            return text
    return stand_in(of_type("a part", kind), notes)


def _string(raw: Raw, where: str) -> Raw:
    if not wire.is_string(raw):
        raise RequestError(f"{where} must be a string", where)
    return raw


def _media(members: jsonio.Members, name: str) -> Json | None:
    """None for one that is given by a `file_id`: the sidecar keeps no files."""
    source = members.get(name, NULL)
    if source == NULL:
        return None
    if not wire.is_string(source):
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
        return stand_in(f"the file {filename}" if filename else "a file", notes)
    return Raw(jsonio.dumps(f"{filename}:\n{text}" if filename else text))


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
