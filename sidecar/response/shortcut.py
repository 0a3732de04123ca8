"""Nearly every chunk of a stream is the one before it with another string inside, so only that string is decoded."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.jsonio import Json

_read_string = msgspec.json.Decoder(str).decode
_HOLE = b"\0"  # JSON text never holds one


@dataclass(slots=True)
class Shortcut:
    before: bytes
    after: bytes
    """The engine's event around its string."""
    take: Callable[[str], list[Json]]
    head: bytes
    tail: bytes
    """The client's event around its delta."""

    def rewrite(self, event: bytes) -> bytes | None:
        """None if the event differs from the learned one in anything but its string."""
        if not (event.startswith(self.before) and event.endswith(self.after)):
            return None
        try:
            text = _read_string(event[len(self.before) : -len(self.after)])
        except (msgspec.DecodeError, UnicodeError):
            return None
        if not text:
            return None
        written = b""
        for delta in self.take(text):
            written += self.head + jsonio.dumps(delta) + self.tail
        return written


def learn(event: bytes, field: str, text: str, chunk: Json, take: Callable[[str], list[Json]]) -> Shortcut | None:
    """`event` carried `text` in its delta's `field` and nothing else of note; `chunk` is how the client gets it."""
    key = b'"%b":' % field.encode()
    if event.count(key) != 1:
        return None
    start = event.index(key) + len(key)
    start += event.startswith(b" ", start)
    string = jsonio.dumps(text)
    if not event.startswith(string, start):
        return None  # escaped in another way; the next chunk will do
    around = jsonio.dumps({**chunk, "choices": [{**chunk["choices"][0], "delta": Raw(_HOLE)}]})
    head, tail = around.split(_HOLE)
    return Shortcut(event[:start], event[start + len(string) :], take, b"data: " + head, tail + b"\n\n")
