"""Reads an engine's chat reply: a Decoder cuts its bytes into events, which are decoded into `Decoded` items."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from msgspec import Struct

from sidecar import jsonio
from sidecar.engines import refusal_in_event
from sidecar.jsonio import Json, as_object, as_text
from sidecar.reply.assembler import Assembler
from sidecar.reply.events import Decoded, Delta, Done, Envelope, Failure, Finish, Foreign, Notice, Usage
from sidecar.reply.sse import EVENT_END, EventBuffer, split_events, take_data
from sidecar.reply.transcript import RunningCounts

DIGITS = b"0123456789"
_DONE = b"[DONE]"
# The members of a whole reply's choice that are read. The others stay text: logprobs can run to many megabytes.
_OPENED = ("index", "message", "finish_reason", "matched_stop", "stop_reason")

# Quotes inside a JSON string are escaped, so the model's own text cannot match these.
USAGE_KEY = b',"usage":'
_USAGE = USAGE_KEY + b"{"
_NO_CHOICES = b'"choices":[]'
_index_in = re.compile(rb'"choices":\[\{"index":(\d+)').search
_object_at = re.compile(rb"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}").match


class CountsLayout(Struct, frozen=True):
    """How an event carried the engine's running counts."""

    length: int
    shape: bytes
    """The counts, without their digits."""
    after: bytes
    """The rest of the event."""
    running: RunningCounts
    """Takes the counts of later events."""


class Decoder(Protocol):
    streamed: bool
    counts: CountsLayout | None
    """Of the last event that had its counts cut out."""

    def feed(self, data: bytes) -> bytes:
        """Takes a read, and gives the events that it completes, as the engine wrote them."""

    def events(self, data: bytes) -> Iterable[bytes]:
        """The same, one by one and without their blank lines. Some may be empty."""

    def rest(self) -> bytes:
        """What no event has held."""

    def reset(self) -> None:
        """Another generation begins."""


class WholeDecoder:
    """A whole reply has no events, so all of it is the `rest`."""

    streamed = False
    counts: CountsLayout | None = None

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        self._parts.append(data)
        return b""

    def events(self, data: bytes) -> Iterable[bytes]:
        self.feed(data)
        return ()

    def rest(self) -> bytes:
        body, self._parts = b"".join(self._parts), []
        return body

    def reset(self) -> None:
        self._parts = []


class StreamDecoder(EventBuffer):
    streamed = True
    counts: CountsLayout | None = None

    def events(self, data: bytes) -> Iterable[bytes]:
        return split_events(self.feed(data))

    def reset(self) -> None:
        self.pending.clear()


class CountedStreamDecoder(StreamDecoder):
    """For a stream whose every chunk carries the engine's token counts, since the sidecar may end it before its usage.

    The counts are cut out unread, so that the chunks are alike again for the fast path, and for the client.
    """

    def __init__(self, assembler: Assembler, *, keeps_first: bool) -> None:
        """The counts are reported to `assembler`. `keeps_first`: the encoder is shown the first chunk's."""
        super().__init__()
        self._assembler = assembler
        self._keeps_next = keeps_first

    def events(self, data: bytes) -> Iterator[bytes]:
        for event in super().events(data):
            if event and not (self._keeps_next and _only_opens(event)):
                yield self._without_counts(event)

    def reset(self) -> None:
        super().reset()
        self.counts = None

    def _without_counts(self, event: bytes) -> bytes:
        start = event.rfind(_USAGE)
        if start < 0 or _NO_CHOICES in event:
            return event
        if self._keeps_next:
            self._keeps_next = False
            return event
        counts = _object_at(event, start + len(USAGE_KEY))
        if counts is None:
            return event
        index = _index_in(event)
        choice = self._assembler.choice_for(int(index[1]) if index else 0)
        running, after = choice.generating.transcript.running, event[counts.end() :]
        running.report(counts[0])
        self.counts = CountsLayout(len(counts[0]), counts[0].translate(None, DIGITS), after, running)
        return event[:start] + after


def _only_opens(event: bytes) -> bool:
    """SGLang's first chunk names the role and has no counts. They come with the first token, which follows at once."""
    return b'"role":"assistant","content":""}' in event and _USAGE not in event


def decode_event(event: bytes) -> list[Decoded]:
    """One event of a stream, given without its blank line."""
    other_lines, data = take_data(event)
    if data is None:
        return [Foreign(event + EVENT_END)]
    if data.strip() == _DONE:
        return [Done()]
    chunk = jsonio.object_in(data)
    if chunk is None:
        return [Foreign(event + EVENT_END)]
    if refusal := refusal_in_event(chunk):
        return [Failure(refusal, event + EVENT_END)]
    if not _is_chat_chunk(chunk):
        return [Foreign(event + EVENT_END)]
    if other_lines:
        return [Foreign(other_lines), *_decode_chunk(chunk)]
    return _decode_chunk(chunk)


def is_whole_event(event: bytes) -> bool:
    """Whether the last bytes of a stream lack only their blank line, rather than being cut short."""
    _, data = take_data(event)
    return data is not None and (data.strip() == _DONE or jsonio.object_in(data) is not None)


def decode_whole(body: bytes) -> list[Decoded] | None:
    """None unless the body is a chat reply."""
    try:
        reply: Json = jsonio.members(body)
        choices: list[Json] = jsonio.objects(reply["choices"])
        for choice in choices:
            _open(choice, _OPENED)
        _open(reply, ("usage",))
    except (KeyError, ValueError, RecursionError):
        return None
    items: list[Decoded] = []
    if isinstance(usage := reply.get("usage"), dict):
        items.append(Usage(usage, usage))
    for position, choice in enumerate(choices):
        if not isinstance(choice.get("message"), dict):
            return None
        finish = _finish(choice) or Finish(None)
        items.append(_delta(position, Envelope(reply, choice, choice["message"]), finish))
    return items if choices else None


def _open(members: Json, names: tuple[str, ...]) -> None:
    for name in names:
        if name in members:
            members[name] = jsonio.loads(members[name])


def _is_chat_chunk(chunk: Json) -> bool:
    choices: Any = chunk.get("choices")
    if not isinstance(choices, list):
        return False
    return all(isinstance(choice, dict) and isinstance(choice.get("delta") or {}, dict) for choice in choices)


def _decode_chunk(chunk: Json) -> list[Decoded]:
    choices, usage = chunk["choices"], chunk.get("usage")
    has_usage = isinstance(usage, dict)
    if not choices:
        if has_usage:
            return [Usage(as_object(usage), as_object(usage), Envelope(chunk))]
        return [Notice(Envelope(chunk))]
    items: list[Decoded] = []
    if has_usage:
        items.append(Usage(as_object(usage), as_object(usage)))
    for choice in choices:
        envelope = Envelope(chunk, choice, choice.get("delta") or {})
        items.append(_delta(choice.get("index") or 0, envelope, _finish(choice)))
    return items


def _delta(index: int, envelope: Envelope, finish: Finish | None) -> Delta:
    message = envelope.message
    reasoning = as_text(message.get("reasoning_content") or message.get("reasoning"))
    return Delta(index, envelope, reasoning, as_text(message.get("content")), message.get("tool_calls") or [], finish)


def _finish(choice: Json) -> Finish | None:
    reason = choice.get("finish_reason")
    if not reason:
        return None
    matched = choice.get("matched_stop") or choice.get("stop_reason")  # for a stop token, these hold a number
    return Finish(reason, as_text(matched) or None)
