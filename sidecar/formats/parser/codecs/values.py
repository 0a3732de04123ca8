"""Raw text as a JSON value, typed by the tool's schema. What does not fit its type stays a string."""

from io import StringIO

from sidecar.formats.parser.codecs.json_text import decoded, escaped, quoted
from sidecar.formats.parser.codecs.literals import CONSTANTS, JSON_NUMBER, literal_as_json
from sidecar.formats.parser.cursor import WHITESPACE, Mismatch, Write
from sidecar.schema.types import JSON_TYPES
from sidecar.schema.view import Schema

_FIRST_CHARACTERS = {"integer": "-0123456789", "number": "-0123456789", "array": "[(", "object": "{"}
_TYPE_OPENED_BY = {"{": "object", "[": "array", "(": "array"}
_UNDECIDED = 64  # more than any constant, with its whitespace, is likely to need


class ValueWriter:
    """Takes one value's text in pieces. Once it can only be a string, pieces go straight on.

    Pieces gather in `_text` until `_streaming` is set, which happens at most once, and only while `_deciding`.
    From then on the opening quote has gone out, and only `_last` is held.
    """

    def __init__(self, write: Write, schema: Schema, types: frozenset[str], padding: tuple[str, str]) -> None:
        self._write = write
        self._words = schema.words
        self._has_constants = schema.has_constants
        self._types = types
        self._lead, self.trail = padding
        self._text = StringIO(newline="")
        self._deciding = True
        self._streaming = False
        self._last = ""  # may turn out to be padding

    @property
    def is_flowing(self) -> bool:
        """Whether it is inside a string and holds nothing back."""
        return self._streaming and not self._last

    def write(self, piece: str) -> None:
        if self._streaming:
            self._stream(piece)
            return
        self._text.write(piece)
        enough_to_decide = len(self._lead) if self._is_free_text() else _UNDECIDED
        if self._deciding and self._text.tell() > enough_to_decide:
            self._deciding = False
            self._decide(self._text.getvalue().removeprefix(self._lead))

    def close(self) -> None:
        if self._streaming:
            self._write(escaped(self._last.removesuffix(self.trail)) + '"')
            return
        text = self._text.getvalue().removeprefix(self._lead).removesuffix(self.trail)
        if text not in self._words and text.strip(WHITESPACE) in self._words:
            text = text.strip(WHITESPACE)  # xgrammar lets whitespace surround an enum's value
        self._write(typed(text, self._types))

    def _is_free_text(self) -> bool:
        return self._types == {"string"} and not self._has_constants

    def _decide(self, text: str) -> None:
        if self._is_free_text() or not (self._has_constants or _may_be_typed(text, self._types)):
            self._streaming = True
            self._write('"')
            self._stream(text)

    def _stream(self, piece: str) -> None:
        text = self._last + piece
        end = max(len(text) - len(self.trail), 0) if text[-1:] in self.trail else len(text)
        self._last = text[end:]
        if end:
            self._write(escaped(text[:end]))


def _may_be_typed(beginning: str, types: frozenset[str]) -> bool:
    bare = beginning.strip(WHITESPACE)
    if len(bare) <= len("false") or types == JSON_TYPES:
        return True
    return any(bare[0] in _FIRST_CHARACTERS.get(name, "") for name in types or JSON_TYPES)


def typed(text: str, types: frozenset[str]) -> str:
    """The JSON for a text. With no types known, only strict JSON is taken for more than a string.

    All of `JSON_TYPES` means that the wire itself calls the text JSON, so a quoted string is unquoted too.
    """
    bare = text.strip(WHITESPACE)
    allowed = types or JSON_TYPES
    if constant := CONSTANTS.get(bare.lower()):
        if _means_constant(bare, constant, types):
            return constant
    elif JSON_NUMBER.fullmatch(bare):
        is_whole = bare.lstrip("-").isdigit() or float(bare).is_integer()
        if "number" in allowed or (is_whole and "integer" in allowed):
            return bare
    elif _TYPE_OPENED_BY.get(bare[:1]) in allowed or (types == JSON_TYPES and bare.startswith('"')):
        if _is_json(bare):
            return bare
        cannot_be_text = bool(types) and "string" not in types
        if cannot_be_text and (converted := literal_as_json(bare)):
            return converted
    return quoted(text)


def _means_constant(word: str, constant: str, types: frozenset[str]) -> bool:
    if not types:
        return word == constant
    own_type = "null" if constant == "null" else "boolean"
    if own_type not in types:
        return False
    # Where a string would do, "none" and "TRUE" are likelier words than constants.
    return "string" not in types or word in (constant, "True", "False", "None")


def _is_json(text: str) -> bool:
    try:
        decoded(text)
    except Mismatch:
        return False
    return True
