"""Nearly every chunk of a stream is the one before it with another string inside, so only that string is decoded.

Most of those strings cannot be markup either. They go into the encoder's template without waking the parser.
A property test holds the result equal, byte for byte, to decoding every chunk.
"""

import re
from collections.abc import Callable

import msgspec

from sidecar import jsonio
from sidecar.apis.base import Encoder, TextWriter
from sidecar.formats import WHITESPACE, Content, Reasoning, Syntax
from sidecar.reply.assembler import Assembler
from sidecar.reply.events import Decoded, Delta, TextKind
from sidecar.reply.sse import EVENT_END

_CHUNKS_OF_ANSWER = 256  # nothing watches an answer, but the transcript has to join its pieces now and then

_read_string = msgspec.json.Decoder(str).decode


class FastPath:
    """`_room` counts the plain texts that may yet go to `_write_plain`, with no effect but on the transcript.

    `_write_plain` stands for the encoder, for texts of `_written_kind`, until the encoder itself is called again.
    """

    def __init__(self, before: bytes, after: bytes, like: Delta, assembler: Assembler, encoder: Encoder) -> None:
        """`before` and `after` lie around the string in the event that `like` was decoded from."""
        self._before, self._after = before + b'"', b'"' + after
        self._string = slice(len(before), -len(after))
        self._like = like
        self._sent_as: TextKind = Content if like.content else Reasoning
        self._assembler = assembler
        self._encoder = encoder
        self._choice = assembler.choice_for(like.index)
        self._stop_characters = self._choice.generating.stop_characters
        self._needs_a_look = _finder(assembler.parse_options.syntax, self._stop_characters)
        self._transcript = self._choice.generating.transcript
        self._transcribe = self._transcript.plain.append
        self._write_plain: TextWriter = str.encode
        self._written_kind: TextKind | None = None
        self._room = 0
        self._is_holding = False
        self._catch_up()

    def rewrite(self, event: bytes) -> bytes | None:
        """None unless this is one event and its blank line, and differs from the learned one only in its string."""
        if not (event.startswith(self._before) and event.endswith(self._after)):
            return None
        try:
            text = _read_string(event[self._string])
        except (msgspec.DecodeError, UnicodeError):
            return None
        if not text:
            return None
        if not self._room:
            return self._parse(text)
        if self._is_holding or text[-1] in WHITESPACE or self._needs_a_look(text):
            return self._look_at(text)
        self._room -= 1
        self._transcribe(text)
        return self._write_plain(text)

    def _look_at(self, text: str) -> bytes:
        """The end of this text may begin a marker, or frame one, so the parser decides how much of it can go out."""
        if not self._stop_characters.isdisjoint(text):
            return self._parse(text)
        if self._sent_as is Content:
            passed = self._choice.generating.pass_text(text)
            if passed is None:
                return self._parse(text)
            text, self._is_holding = passed
        self._room -= 1
        self._transcribe(text)
        return self._write_plain(text) if text else b""

    def _parse(self, text: str) -> bytes:
        like = self._like
        if self._sent_as is Content:
            update = self._assembler.take_delta(Delta(like.index, like.envelope, content=text))
        else:
            update = self._assembler.take_delta(Delta(like.index, like.envelope, reasoning=text))
        events = update.events
        if self._written_kind and not events and self._choice.generating.finish is None:
            written = b""
        elif self._written_kind and len(events) == 1 and isinstance(events[0], self._written_kind):
            written = self._write_plain(events[0].text)
        else:
            written, self._written_kind = self._encoder.encode(update), None
        self._catch_up()
        return written

    def _catch_up(self) -> None:
        """The assembler has taken something, so plain text may now belong elsewhere."""
        choice, self._room, self._is_holding = self._choice, 0, False
        kind = choice.plain_text_kind(self._sent_as)
        if kind is None:
            return
        if kind is not self._written_kind:
            write = self._encoder.text_writer(choice.index, kind, self._like.envelope)
            if write is None:
                return
            self._write_plain, self._written_kind = write, kind
        self._transcript.plain_kind = kind
        self._room = choice.watch.chunks_to_skip(self._transcript) if kind is Reasoning else _CHUNKS_OF_ANSWER


def _finder(syntax: Syntax, stop_characters: frozenset[str]) -> Callable[[str], object]:
    """Finds a character that could begin a marker or a stop string."""
    if not stop_characters:
        return syntax.wakes
    return re.compile(f"[{re.escape(syntax.wake_chars + ''.join(stop_characters))}]").search


def learn(event: bytes, items: list[Decoded], assembler: Assembler, encoder: Encoder) -> FastPath | None:
    """A fast path for the events like this one, which has just been taken as `items`, if it carried only a text."""
    delta = items[0]
    if len(items) != 1 or not isinstance(delta, Delta) or assembler.choice_for(delta.index).generating.finish:
        return None
    filled = [name for name, value in delta.envelope.message.items() if value]
    text = delta.content or delta.reasoning
    if len(filled) != 1 or not text or delta.envelope.choice.get("logprobs"):
        return None
    key = b'"%b":' % filled[0].encode()
    if event.count(key) != 1:
        return None
    start = event.index(key) + len(key)
    if event.startswith(b" ", start):
        start += 1
    string = jsonio.dumps(text)
    if not event.startswith(string, start):
        return None  # escaped in another way; the next chunk will do
    return FastPath(event[:start], event[start + len(string) :] + EVENT_END, delta, assembler, encoder)
