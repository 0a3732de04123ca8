"""Replies that are parsed: the decoder, the assembler and an API's encoder, in a row."""

import sys
from collections.abc import Iterable, Sequence

from sidecar.apis.base import Api, Encoder
from sidecar.engines.errors import Refusal
from sidecar.errors import CallTooLongError, EngineError
from sidecar.exchange.fast_path import FastPath, learn
from sidecar.exchange.reply import ENDED_EARLY, ClientReply
from sidecar.jsonio import Json
from sidecar.planner import Plan, Reading
from sidecar.planner.plan import Retry
from sidecar.reply.assembler import Assembler
from sidecar.reply.decoder import decode_event, decode_whole, is_whole_event
from sidecar.reply.events import Decoded, Done, Failure, Item
from sidecar.reply.outcomes import Fault
from sidecar.reply.sse import EVENT_END, EventBuffer, split_events


class ParsedReply(ClientReply):
    """After `end`, a reply whose assembler is waiting needs `begin_second` or `give_up` before `close`."""

    def __init__(self, encoder: Encoder, reading: Reading, max_held: int, retry: Retry | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.failure: Refusal | None = None
        self.assembler = Assembler(reading, max_held, retry, self.encoder.passes_calls)
        self._own_faults: set[Fault] = set()

    @property
    def faults(self) -> set[Fault]:
        return self._own_faults or self.assembler.faults()

    @property
    def delivered(self) -> bool:
        return self.encoder.delivered

    def usage(self) -> Json | None:
        return self.assembler.usage()

    def finish_reason(self) -> str | None:
        return self.assembler.finish_reason

    def begin_second(self, reading: Reading, indexes: Sequence[int]) -> bytes:
        self.stopped = False
        return self._encode(self.assembler.begin_second(reading, indexes))

    def give_up(self) -> bytes:
        return self._encode(self.assembler.give_up())

    def fail(self, refusal: Refusal) -> bytes:
        if self.stopped:
            return b""
        written = self._take(Failure(refusal))
        self.stopped = True
        return written

    def close(self) -> bytes:
        self.notes |= self.assembler.notes()
        return self._encode(self.assembler.settle()) + self.encoder.close()

    def heartbeat(self) -> bytes:
        return self.encoder.heartbeat()

    def _take(self, decoded: Decoded) -> bytes:
        if isinstance(decoded, Failure) and self.assembler.can_give_up:
            self.notes.add("retry_failed")
            self.stopped = True
            return self.give_up()
        if isinstance(decoded, Failure):
            self.failure = self.failure or decoded.refusal
        return self._encode(self.assembler.take(decoded))

    def _encode(self, items: Iterable[Item]) -> bytes:
        return b"".join([self.encoder.encode(item) for item in items])


class ParsedBody(ParsedReply):
    """The same parser as a stream's, fed once."""

    def __init__(self, api: Api, plan: Plan, reading: Reading, *, retry: Retry | None) -> None:
        encoder = api.encoder(plan, reading, streamed=False)
        super().__init__(encoder, reading, sys.maxsize, retry)  # the text is in memory already
        self._translates = api.translates
        self._parts: list[bytes] = []
        self._unreadable: bytes | None = None

    def feed(self, data: bytes) -> bytes:
        self._parts.append(data)
        return b""

    def end(self) -> bytes:
        body, self._parts = b"".join(self._parts), []
        items = decode_whole(body)
        if items is not None:
            return b"".join(map(self._take, items))
        refusal = Refusal(502, "the engine's reply is not a chat completion")
        if self.assembler.can_give_up:
            return self.fail(refusal)
        if self._translates:
            raise EngineError(refusal.message)
        self._unreadable = body
        return b""

    def close(self) -> bytes:
        return super().close() if self._unreadable is None else self._unreadable


class ParsedStream(ParsedReply):
    """The fast path, while there is one, is in step with the assembler and the encoder."""

    def __init__(
        self, encoder: Encoder, reading: Reading, max_held: int, *, retry: Retry | None, fast_path: bool = True
    ) -> None:
        super().__init__(encoder, reading, max_held, retry)
        self._learns = fast_path and reading.choices == 1
        self._buffer = EventBuffer()
        self._fast_path: FastPath | None = None

    def feed(self, data: bytes) -> bytes:
        if self.stopped:
            return b""
        written = []
        try:
            # A model that is generating sends one event a read, which needs no splitting.
            if self._fast_path and not self._buffer.pending and data.endswith(EVENT_END):
                quick = self._fast_path.rewrite(data[:-2])
                if quick is not None:
                    return quick + self._abandon() if self.assembler.abandons else quick
            for event in split_events(self._buffer.feed(data)):
                quick = self._fast_path.rewrite(event) if self._fast_path else None
                written.append(self._decode(event) if quick is None else quick)
                if self.assembler.abandons:
                    written.append(self._abandon())
                    break
        except CallTooLongError:
            written.append(self._refuse_long_call())
        return b"".join(written)

    def end(self) -> bytes:
        last_event = split_events(self._buffer.rest())[0].strip(b"\n")
        written = self.feed(last_event + EVENT_END) if is_whole_event(last_event) else b""
        assembler = self.assembler
        if assembler.is_complete or assembler.said_done or assembler.failed:
            return written
        return written + self.fail(ENDED_EARLY)

    def begin_second(self, reading: Reading, indexes: Sequence[int]) -> bytes:
        self._buffer, self._fast_path = EventBuffer(), None
        return super().begin_second(reading, indexes)

    def _decode(self, event: bytes) -> bytes:
        if not event or self.stopped:
            return b""
        items = decode_event(event)
        written = b"".join(map(self._take, items))
        if self._learns:
            self._fast_path = learn(event, items, self.assembler, self.encoder)
        return written

    def _abandon(self) -> bytes:
        self.stopped = True
        return self._take(Done())

    def _refuse_long_call(self) -> bytes:
        self.stopped = True
        self._own_faults = {Fault.CALL_CUT_OFF}
        self.notes.add("call_too_long")
        message = f"a tool call passed the sidecar's limit of {self.assembler.max_held} characters held for one call"
        self.failure = Refusal(502, message)
        return self.encoder.encode(Failure(self.failure))
