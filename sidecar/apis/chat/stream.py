"""A streamed chat reply, written in the shape of the engine's own chunks."""

from typing import ClassVar

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.base import Encoder, TextWriter
from sidecar.apis.chat.chunks import ChunkWriter, without_cargo
from sidecar.apis.chat.deltas import DeltaWriter, as_shown
from sidecar.apis.chat.errors import error_body
from sidecar.formats import CallArguments
from sidecar.jsonio import HOLE, Json
from sidecar.planner import ParseOptions
from sidecar.reply.events import Done, Envelope, Failure, Finish, Foreign, Item, Notice, TextKind, Update, Usage
from sidecar.reply.sse import DONE, data_event

COMMENT = b": keep-alive\n\n"

_json_string = msgspec.json.Encoder().encode


class _ChoiceStream:
    """One choice's chunks."""

    def __init__(self, parse_options: ParseOptions, envelope: Envelope, chunks: ChunkWriter) -> None:
        self.deltas = DeltaWriter(parse_options)
        self.finished = False
        self.held_finish: ChunkWriter | None = None
        """The engine's finishing chunk, while the choice waits for a second try."""
        self.shape_like(envelope, chunks)

    def shape_like(self, envelope: Envelope, chunks: ChunkWriter) -> None:
        self.envelope = envelope
        self.chunks = chunks
        self.text_writers: dict[tuple[str, ...], TextWriter] = {}


class ChatStreamEncoder(Encoder):
    """However many generations it takes, the client sees one id, one role a choice and one `[DONE]`."""

    passes_calls: ClassVar[bool] = True

    def __init__(self, parse_options: ParseOptions, alias: str | None) -> None:
        self._parse_options = parse_options
        self._hides_usage = parse_options.hides_usage
        self._changes: Json = {"model": alias} if alias else {}
        self._usage: Json | None = None
        self._choices: dict[int, _ChoiceStream] = {}
        self._last_chunk: Json = {}
        self._in_second_generation = False
        self._sends_null_usage = False
        self._last_finish: tuple[ChunkWriter, str | None] | None = None
        """While usage is hidden, a finish waits for the next item, in case that is the chunk which is dropped."""

    def encode(self, item: Item) -> bytes:
        if self._last_finish is None:
            return self._encode(item)
        last_chunk = item.envelope.reply if isinstance(item, Usage) and item.envelope else {}
        return self._release_finish(last_chunk.get("system_fingerprint")) + self._encode(item)

    def _encode(self, item: Item) -> bytes:
        if isinstance(item, Update):
            return self._update(item)
        if isinstance(item, Usage):
            return self._take_usage(item)
        if isinstance(item, Done):
            return self.close()
        if isinstance(item, Notice):
            return _event(self._chunk(item.envelope))
        if isinstance(item, Foreign):
            return item.data
        if isinstance(item, Failure):
            return item.engine_event or data_event(error_body(item.refusal.message, item.refusal.status))
        self._in_second_generation = True
        if "id" in self._last_chunk:
            self._changes["id"] = self._last_chunk["id"]
        return b""

    def close(self) -> bytes:
        if self.delivered:
            return b""
        self.delivered = True
        return self._release_finish(None) + DONE

    def heartbeat(self) -> bytes:
        return COMMENT

    def text_writer(self, index: int, kind: TextKind, envelope: Envelope) -> TextWriter | None:
        choice = self._choices[index]
        if envelope is not choice.envelope or not choice.chunks.is_plain:
            return None
        if kind is CallArguments:
            return _text_writer(choice.chunks, choice.deltas.arguments_delta(Raw(HOLE)))
        fields = choice.deltas.fields_for(kind)
        if fields is None:
            return None
        if fields not in choice.text_writers:
            choice.text_writers[fields] = _text_writer(choice.chunks, dict.fromkeys(fields, Raw(HOLE)))
        return choice.text_writers[fields]

    def _update(self, update: Update) -> bytes:
        choice, envelope = self._choices.get(update.index), update.envelope
        if envelope and choice and choice.finished:
            return _event({**self._chunk(envelope), "choices": [{**envelope.choice, "index": update.index}]})
        if envelope and choice is None:
            choice = _ChoiceStream(self._parse_options, envelope, self._chunk_writer(update.index, envelope))
            self._choices[update.index] = choice
        elif envelope and choice and envelope is not choice.envelope:
            choice.shape_like(envelope, self._chunk_writer(update.index, envelope))
        assert choice is not None

        deltas = choice.deltas.write(update.events)
        if update.events and isinstance(finish := update.events[-1], Finish):
            return self._finish(choice, deltas, finish, came_now=envelope is not None)
        if envelope is None:
            return choice.chunks.write_bare(deltas)
        if envelope.choice.get("finish_reason"):
            choice.chunks, choice.held_finish = choice.chunks.split_at_finish()
        return choice.chunks.write(deltas)

    def _finish(self, choice: _ChoiceStream, deltas: list[Json], finish: Finish, *, came_now: bool) -> bytes:
        choice.finished = True
        chunks = choice.chunks if came_now else choice.held_finish
        if chunks is None:  # the engine never finished this choice
            written = choice.chunks.write_bare(deltas)
            return written + choice.chunks.write_bare_finish(finish.reason) if finish.reason else written
        written = chunks.write_before_finish(deltas)
        self._last_finish = (chunks, finish.reason)
        if self._hides_usage and self._parse_options.style.fingerprints_last_chunk:
            return written
        return written + self._release_finish(None)

    def _release_finish(self, fingerprint: str | None) -> bytes:
        if self._last_finish is None:
            return b""
        (chunks, reason), self._last_finish = self._last_finish, None
        return chunks.write_finish(reason, fingerprint)

    def _take_usage(self, usage: Usage) -> bytes:
        self._usage = usage.total
        if usage.envelope is None:
            self._hides_usage = False  # nobody asked for it in every chunk, so the operator has forced it on
            return b""
        return b"" if self._hides_usage else _event(self._chunk(usage.envelope))

    def _chunk_writer(self, index: int, envelope: Envelope) -> ChunkWriter:
        chunk = self._chunk(envelope)
        if envelope.reply is self._last_chunk and len(chunk["choices"]) > 1:
            chunk = without_cargo(chunk)  # it went out with an earlier choice of this chunk
        self._last_chunk = envelope.reply
        if "usage" in chunk:
            self._sends_null_usage = True
        elif self._sends_null_usage:
            # SGLang 1.0.1 has it in a call's chunks, and a held call goes out with a later one.
            chunk["usage"] = None
        delta = envelope.message
        if self._in_second_generation:
            delta = {key: value for key, value in delta.items() if key != "role" or value is None}
        return ChunkWriter(chunk, {**as_shown(envelope.choice, self._parse_options), "index": index}, delta)

    def _chunk(self, envelope: Envelope) -> Json:
        """The engine's chunk, with the members that describe the whole reply set right."""
        chunk = {**envelope.reply, **self._changes}
        if isinstance(chunk.get("usage"), dict):
            chunk["usage"] = self._usage
        return chunk


def _text_writer(chunks: ChunkWriter, delta: Json) -> TextWriter:
    around = chunks.around_text(delta) if delta else []

    def write(text: str) -> bytes:
        return _json_string(text).join(around)

    return write


def _event(chunk: Json) -> bytes:
    return data_event(jsonio.dumps(chunk))
