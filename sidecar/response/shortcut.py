"""Nearly every chunk of a stream is the one before it with another string inside, so only that string is decoded.

Most of those strings cannot be markup either. They are copied into the client's chunk without waking the parser.
"""

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.formats.tape import WHITESPACE
from sidecar.jsonio import HOLE, Json
from sidecar.response.choice import Choice

_read_string = msgspec.json.Decoder(str).decode
_write_string = msgspec.json.Encoder().encode


class Shortcut:
    __slots__ = ("_after", "_before", "_choice", "_copies", "_frames", "_head", "_parsed", "_span", "_tail", "_wakes")

    def __init__(self, before: bytes, after: bytes, chunk: Json, choice: Choice, parsed: bool) -> None:
        """`before` and `after` lie around the engine's string. `parsed`: it is in `content`, not a reasoning field."""
        self._before, self._after = before + b'"', b'"' + after
        self._span = slice(len(before), -len(after))
        around = jsonio.dumps({**chunk, "choices": [{**chunk["choices"][0], "delta": Raw(HOLE)}]})
        self._head, self._tail = (b"data: %b\n\n" % around).split(HOLE)
        self._choice, self._parsed, self._wakes = choice, parsed, choice.wakes
        self._frames: dict[tuple[str, ...], list[bytes]] = {(): []}
        self._copies: list[bytes] = []
        """The client's event around each copy of a plain text; empty while the choice has to see every text."""

    def rewrite(self, event: bytes) -> bytes | None:
        """None unless this is one whole event, which differs from the learned one in nothing but its string."""
        if not (event.startswith(self._before) and event.endswith(self._after)):
            return None
        try:
            text = _read_string(event[self._span])
        except (msgspec.DecodeError, UnicodeError):
            return None
        if not text:
            return None
        if self._copies and text[-1] not in WHITESPACE and not self._wakes(text):
            return _write_string(text).join(self._copies)
        written = b""
        for delta in self._choice.take_content(text) if self._parsed else self._choice.take_reasoning(text):
            written += self._head + jsonio.dumps(delta) + self._tail
        self.catch_up()
        return written

    def catch_up(self) -> None:
        """The choice has taken something, so plain text may now belong elsewhere."""
        names = self._choice.fields_for_plain_text(self._parsed)
        if names not in self._frames:
            delta = jsonio.dumps(dict.fromkeys(names, Raw(HOLE)))
            self._frames[names] = (self._head + delta + self._tail).split(HOLE)
        self._copies = self._frames[names]


def learn(event: bytes, field: str, text: str, chunk: Json, choice: Choice) -> Shortcut | None:
    """`event` carried `text` in its delta's `field` and nothing else of note; `chunk` is how the client gets it."""
    key = b'"%b":' % field.encode()
    if event.count(key) != 1:
        return None
    start = event.index(key) + len(key)
    start += event.startswith(b" ", start)
    string = jsonio.dumps(text)
    if not event.startswith(string, start):
        return None  # escaped in another way; the next chunk will do
    return Shortcut(event[:start], event[start + len(string) :] + b"\n\n", chunk, choice, field == "content")
