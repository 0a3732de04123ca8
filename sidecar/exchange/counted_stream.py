"""A stream whose every chunk carries the engine's token counts, because the sidecar may end it before its usage."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sidecar.apis.base import Encoder
from sidecar.exchange.parsed import ParsedStream
from sidecar.planner import Reading
from sidecar.planner.plan import Retry
from sidecar.reply.sse import EVENT_END, EventBuffer, split_events

# Quotes inside a JSON string are escaped, so the model's own text cannot match these.
_USAGE = b',"usage":{'
_KEY_LENGTH = len(_USAGE) - 1
_NO_CHOICES = b'"choices":[]'
_object_at = re.compile(rb"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}").match


class _Layout(NamedTuple):
    """Where an event had its counts. The places are counted from its end."""

    start: int
    end: int
    after: bytes
    report: Callable[[bytes], None]


class CountedStream(ParsedStream):
    """The counts are cut out unread, so that the chunks are alike again for the fast path, and for the client."""

    def __init__(
        self, encoder: Encoder, reading: Reading, max_held: int, *, retry: Retry | None, keeps_first: bool
    ) -> None:
        """`keeps_first`: the encoder is shown the first chunk's counts."""
        super().__init__(encoder, reading, max_held, retry=retry)
        self._keeps_next = keeps_first
        self._whole_events = EventBuffer()
        self._last: _Layout | None = None

    def feed(self, data: bytes) -> bytes:
        # A model that is generating sends one event a read, which ends like the last but for the digits of its counts.
        if self._last and not self._whole_events.pending and data.find(b"\n") == len(data) - len(EVENT_END):
            start, end, after, report = self._last
            if data.startswith(_USAGE, start) and data.endswith(after) and _NO_CHOICES not in data:
                report(data[start + _KEY_LENGTH : end])
                return ParsedStream.feed(self, data[:start] + after)
        written = b""
        for event in split_events(self._whole_events.feed(data)):
            if event and not self.stopped and not (self._keeps_next and _only_opens(event)):
                written += super().feed(self._without_counts(event) + EVENT_END)
        return written

    def end(self) -> bytes:
        return super().feed(self._whole_events.rest()) + super().end()

    def begin_second(self, reading: Reading, indexes: Sequence[int]) -> bytes:
        self._whole_events, self._last = EventBuffer(), None
        return super().begin_second(reading, indexes)

    def _without_counts(self, event: bytes) -> bytes:
        start = event.rfind(_USAGE)
        if start < 0 or _NO_CHOICES in event:
            return event
        if self._keeps_next:
            self._keeps_next = False
            return event
        counts = _object_at(event, start + _KEY_LENGTH)
        if counts is None:
            return event
        report = self.assembler.choice_for(0).generating.transcript.running.report
        report(counts[0])
        after = event[counts.end() :]
        length = len(event) + len(EVENT_END)
        self._last = _Layout(start - length, counts.end() - length, after + EVENT_END, report)
        return event[:start] + after


def _only_opens(event: bytes) -> bool:
    """SGLang's first chunk names the role and has no counts. They come with the first token, which follows at once."""
    return b'"role":"assistant","content":""}' in event and _USAGE not in event
