"""Nearly every chunk of a stream is the one before it with another string inside, so only that string is decoded.

Most of those strings cannot be markup either. They go into the encoder's template without waking the parser.
A property test holds the result equal, byte for byte, to decoding every chunk.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import msgspec

from sidecar import jsonio
from sidecar.apis.base import Encoder, TextWriter
from sidecar.formats import CallArguments, Content, Passer, Reasoning
from sidecar.reply.assembler import Assembler
from sidecar.reply.events import Decoded, Delta, TextKind

_CHUNKS_OF_ANSWER = 256  # nothing watches an answer, but the transcript has to join its pieces now and then

read_string = msgspec.json.Decoder(str).decode
_nothing: Callable[[str], object] = frozenset[str]().__contains__


class FastPath:
    """`room` counts the plain texts that may yet go to `write_plain`, with no effect but on the transcript.

    `write_plain` stands for the encoder, for texts of `_written_kind`, until the encoder itself is called again.
    """

    __slots__ = ("__dict__", "is_plain", "room", "texts", "write_plain")  # what a plain text touches lies together

    def __init__(self, before: bytes, after: bytes, like: Delta, assembler: Assembler, encoder: Encoder) -> None:
        """`before` and `after` lie around the JSON string in the event that `like` was decoded from."""
        self.before, self.after = before, after
        self.room = 0
        self._like = like
        self._sent_as = _kind_of(like)
        self._assembler = assembler
        self._encoder = encoder
        self._choice = assembler.choice_for(like.index)
        self._stop_characters = self._choice.generating.stop_characters
        self._is_ordinary = _plain_text(assembler.parse_options.syntax.wake_chars, self._stop_characters)
        self._transcript = self._choice.generating.transcript
        self.texts = self._transcript.plain
        self.write_plain: TextWriter = str.encode
        self._written_kind: TextKind | None = None
        self.is_plain = self._is_ordinary
        self._passer: Passer | None = None
        self._catch_up(is_silent=False)

    def pass_on(self, text: str) -> bytes | None:
        """The bytes for a text that is not plain, while there is `room`. None, with nothing taken, if it needs parsing.

        Its end may begin a marker, or frame one, so the parser decides how much of it can go out.
        """
        if not text:
            return None
        if self._passer is not None:
            return self._pass_arguments(self._passer(text), text)
        if self._stop_characters and not self._stop_characters.isdisjoint(text):
            return None
        if self._sent_as is not Reasoning:
            passed = self._choice.generating.pass_text(text)
            if passed is None:
                return None
            text, is_holding = passed
            self.is_plain = _nothing if is_holding else self._is_ordinary
        self.room -= 1
        self.texts.append(text)  # even if it is empty, since it is a chunk all the same
        return self.write_plain(text) if text else b""

    def rewrite(self, events: Iterator[bytes], write: Callable[[bytes], object]) -> bytes | None:
        """Take events while they differ from the learned one only in their text. Returns the first that does not.

        None: there are no more, or the assembler has abandoned the generation.
        """
        before, after, keep = self.before, self.after, self.texts.append
        around = len(before) + len(after)
        for event in events:
            string = event.removeprefix(before).removesuffix(after)
            if len(event) - len(string) != around:
                return event
            try:
                text = read_string(string)
            except (msgspec.DecodeError, UnicodeError):
                return event
            if self.room and self.is_plain(text):
                self.room -= 1
                keep(text)
                write(self.write_plain(text))
            elif self.room and (written := self.pass_on(text)) is not None:
                write(written)
            elif not text:
                return event
            else:
                write(self._parse(text))
                if self._assembler.abandons:
                    break
        return None

    def _pass_arguments(self, piece: str | None, text: str) -> bytes | None:
        if piece is None or (piece and self._written_kind is not CallArguments):
            return None
        self.room -= 1
        self.texts.append(text)
        return self.write_plain(piece) if piece else b""

    def _parse(self, text: str) -> bytes:
        update = self._assembler.take_delta(_with_text(self._like, text))
        events = update.events
        if self._written_kind and not events and self._choice.generating.finish is None:
            written = b""
        elif self._written_kind and len(events) == 1 and isinstance(events[0], self._written_kind):
            written = self.write_plain(events[0].text)
        else:
            written, self._written_kind = self._encoder.encode(update), None
        self._catch_up(is_silent=not events and not written)
        return written

    def _catch_up(self, *, is_silent: bool) -> None:
        """The assembler has taken something, so plain text may now belong elsewhere.

        `is_silent`: the encoder has just shown that it writes nothing for a chunk without events.
        """
        choice, self.room, self.is_plain, self._passer = self._choice, 0, self._is_ordinary, None
        kind = choice.plain_text_kind(self._sent_as)
        if kind is None and (passer := choice.arguments_passer(self._sent_as)):
            kind, self.is_plain, self._passer = CallArguments, _nothing, passer
        if kind is None:
            return
        if kind is not self._written_kind:
            write = self._encoder.text_writer(choice.index, kind, self._like.envelope)
            if write is not None:
                self.write_plain, self._written_kind = write, kind
            elif not (self._passer and is_silent):  # a call that is held until it is whole needs no writer
                return
        self._transcript.plain_kind = kind
        self.room = choice.watch.chunks_to_skip(self._transcript) if kind is Reasoning else _CHUNKS_OF_ANSWER


def _kind_of(delta: Delta) -> TextKind:
    if delta.content:
        return Content
    return Reasoning if delta.reasoning else CallArguments


def _with_text(like: Delta, text: str) -> Delta:
    if like.content:
        return Delta(like.index, like.envelope, content=text)
    if like.reasoning:
        return Delta(like.index, like.envelope, reasoning=text)
    (piece,) = like.call_pieces
    return Delta(
        like.index, like.envelope, call_pieces=[{**piece, "function": {**piece["function"], "arguments": text}}]
    )


@lru_cache(maxsize=256)
def _plain_text(wake_chars: str, stop_characters: frozenset[str]) -> Callable[[str], object]:
    """For a text that cannot begin a marker or a stop string, and does not end in whitespace."""
    return re.compile(rf"[^{re.escape(wake_chars + ''.join(stop_characters))}]++(?<![ \t\r\n])").fullmatch


def learn(event: bytes, items: list[Decoded], assembler: Assembler, encoder: Encoder) -> FastPath | None:
    """A fast path for the events like this one, which has just been taken as `items`, if it carried only a text."""
    delta = items[0]
    if len(items) != 1 or not isinstance(delta, Delta) or assembler.choice_for(delta.index).generating.finish:
        return None
    text = delta.text
    filled = [name for name, value in delta.envelope.message.items() if value] if text else []
    if len(filled) != 1 or len(delta.call_pieces) > 1 or delta.envelope.choice.get("logprobs"):
        return None
    key = b'"arguments":' if delta.call_pieces else b'"%b":' % filled[0].encode()
    if event.count(key) != 1:
        return None
    start = event.index(key) + len(key)
    if event.startswith(b" ", start):
        start += 1
    string = jsonio.dumps(text)
    if not event.startswith(string, start):
        return None  # escaped in another way; the next chunk will do
    return FastPath(event[:start], event[start + len(string) :], delta, assembler, encoder)
