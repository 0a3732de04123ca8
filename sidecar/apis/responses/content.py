"""The content of a message or of a tool's result, as chat spells it."""

import base64

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.responses import wire
from sidecar.apis.responses.wire import ARRAY, CONTENT_PART, EMPTY_STRING, NULL, STRING, read
from sidecar.errors import RequestError
from sidecar.jsonio import Json

Piece = Raw | Json
"""A text as a JSON string, or one of chat's media parts."""

_TEXT_TYPES = frozenset({"input_text", "output_text", "text", "reasoning_text", "summary_text"})
_URL_MEMBERS = {
    **dict.fromkeys(("input_image", "image_url"), "image_url"),
    **dict.fromkeys(("input_video", "video_url"), "video_url"),
    "audio_url": "audio_url",
}
_MEDIA_OPTIONS = ("detail", "min_dynamic_patch", "max_dynamic_patch", "max_long_side_pixel")  # the last are SGLang's


def read_pieces(content: Raw, where: str) -> list[Piece]:
    if wire.is_string(content):
        return [content]
    if content == NULL:
        return []
    if not wire.is_array(content):
        raise RequestError(f"{where} must be a string or an array of content parts", where)
    return [_piece(part, f"{where}[{index}]") for index, part in enumerate(read(ARRAY, content, where))]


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


def _piece(raw: Raw, where: str) -> Piece:
    part = read(CONTENT_PART, raw, where)
    if part.type in _TEXT_TYPES:
        return _string(part.text, f"{where}.text")
    if part.type == "refusal":
        return _string(part.refusal, f"{where}.refusal")
    if part.type in _URL_MEMBERS:
        return _media(jsonio.members(raw), _URL_MEMBERS[part.type], where)
    if part.type == "input_audio":
        members = jsonio.members(raw)
        members.pop("type")
        return {"type": "input_audio", "input_audio": members.get("input_audio", members)}
    if part.type == "input_file":
        return _text_file(jsonio.members(raw), where)
    raise wire.untranslatable(f"{where}.type", part.type)


def _string(raw: Raw, where: str) -> Raw:
    if not wire.is_string(raw):
        raise RequestError(f"{where} must be a string", where)
    return raw


def _media(members: jsonio.Members, name: str, where: str) -> Json:
    source = members.get(name, NULL)
    if source == NULL:
        raise RequestError(f"{where}.{name} is missing; this server keeps no files for a file_id", f"{where}.{name}")
    if not wire.is_string(source):
        return {"type": name, name: source}
    options = {key: members[key] for key in _MEDIA_OPTIONS if members.get(key, NULL) != NULL}
    if options.get("detail") == Raw(b'"original"'):  # which neither engine's chat route knows
        options["detail"] = Raw(b'"high"')
    return {"type": name, name: {"url": source, **options}}


def _text_file(members: jsonio.Members, where: str) -> Raw:
    member = f"{where}.file_data"
    if members.get("file_data", NULL) == NULL:
        raise RequestError(f"{member} is missing; this server fetches no file by its id or URL", member)
    header, _, encoded = read(STRING, members["file_data"], member).rpartition(",")
    try:
        text = base64.b64decode("".join(encoded.split()), validate=True).decode("utf-8-sig")
    except ValueError:
        text = None
    if text is None or "\0" in text or text.startswith("%PDF-") or "application/pdf" in header:
        raise RequestError(f"{member} is not UTF-8 text in base64, which is all that the model can read", member)
    if members.get("filename", NULL) != NULL:
        text = f"{read(STRING, members['filename'], f'{where}.filename')}:\n{text}"
    return Raw(jsonio.dumps(text))
