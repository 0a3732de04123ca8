"""A reply that is parsed: a decoder, the assembler and an API's encoder, in a row."""

from collections.abc import Iterable, Sequence

from sidecar.apis.base import Encoder
from sidecar.engines import Refusal
from sidecar.errors import CallTooLongError
from sidecar.exchange.fast_path import FastPath, learn
from sidecar.exchange.reply import ENDED_EARLY, ClientReply
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions
from sidecar.reply.assembler import Assembler
from sidecar.reply.decoder import Decoder, decode_event, decode_whole, is_whole_event
from sidecar.reply.events import Decoded, Done, Envelope, Failure, Item, Notice
from sidecar.reply.outcomes import Fault
from sidecar.reply.sse import EVENT_END, split_events

NOT_A_CHAT = Refusal(502, "the engine's reply is not a chat completion")


class ParsedReply(ClientReply):
    """After `end`, a reply whose assembler is waiting needs `begin_second` or `give_up` before `close`.

    The fast path, while there is one, is in step with the assembler and the encoder.
    """

    def __init__(self, decoder: Decoder, assembler: Assembler, encoder: Encoder, *, fast_path: bool = True) -> None:
        super().__init__()
        self.decoder = decoder
        self.assembler = assembler
        self.encoder = encoder
        self.failure: Refusal | None = None
        self.unreadable: bytes | None = None
        """A whole reply that is no chat completion. It takes the place of the encoder's."""
        self._own_faults: set[Fault] = set()
        self._learns = fast_path and assembler.parse_options.choices == 1
        self.fast_path: FastPath | None = None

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

    def feed(self, data: bytes) -> bytes:
        return b"" if self.stopped else self._take_events(data)

    def end(self) -> bytes:
        rest = self.decoder.rest()
        return self._end_stream(rest) if self.decoder.streamed else self._take_whole(rest)

    def begin_second(self, parse_options: ParseOptions, indexes: Sequence[int]) -> bytes:
        self.stopped, self.fast_path = False, None
        self.decoder.reset()
        return self._encode(self.assembler.begin_second(parse_options, indexes))

    def give_up(self, indexes: Sequence[int] | None = None) -> bytes:
        return self._encode(self.assembler.give_up(indexes))

    def add_members(self, members: Json) -> None:
        """To a whole reply that is made of a stream's chunks."""
        self.encoder.encode(Notice(Envelope(members)))

    def fail(self, refusal: Refusal) -> bytes:
        if self.stopped:
            return b""
        written = self._take(Failure(refusal))
        self._stop()
        return written

    def close(self) -> bytes:
        if self.unreadable is not None:
            return self.unreadable
        self.notes |= self.assembler.notes()
        return self._encode(self.assembler.settle()) + self.encoder.close()

    def heartbeat(self) -> bytes:
        return self.encoder.heartbeat()

    def _take_events(self, data: bytes) -> bytes:
        written: list[bytes] = []
        events = filter(None, self.decoder.events(data))
        try:
            while not self.stopped:
                event = self.fast_path.rewrite(events, written.append) if self.fast_path else next(events, None)
                if event is not None:
                    written.append(self._take_event(event))
                if self.assembler.abandons:
                    written.append(self._abandon())
                if event is None:
                    break
        except CallTooLongError:
            written.append(self._refuse_long_call())
        return b"".join(written)

    def _take_event(self, event: bytes) -> bytes:
        items = decode_event(event)
        written = b"".join(map(self._take, items))
        if self._learns and not self.stopped:
            self.fast_path = learn(event, items, self.assembler, self.encoder)
        return written

    def _end_stream(self, rest: bytes) -> bytes:
        last_event = split_events(rest)[0].strip(b"\n")
        written = self.feed(last_event + EVENT_END) if is_whole_event(last_event) else b""
        assembler = self.assembler
        if assembler.is_complete or assembler.said_done or assembler.failed:
            return written
        return written + self.fail(ENDED_EARLY)

    def _take_whole(self, body: bytes) -> bytes:
        items = decode_whole(body)
        if items is not None:
            return b"".join(map(self._take, items))
        if self.assembler.can_give_up:
            return self.fail(NOT_A_CHAT)
        self.unreadable = body
        return b""

    def _take(self, decoded: Decoded) -> bytes:
        if isinstance(decoded, Failure):
            if self.assembler.can_give_up:
                self.notes.add("retry_failed")
                self._stop()
                return self.give_up()
            self.failure = self.failure or decoded.refusal
        return self._encode(self.assembler.take(decoded))

    def _encode(self, items: Iterable[Item]) -> bytes:
        return b"".join(map(self.encoder.encode, items))

    def _stop(self) -> None:
        self.stopped, self.fast_path = True, None

    def _abandon(self) -> bytes:
        self._stop()
        return self._take(Done())

    def _refuse_long_call(self) -> bytes:
        self._stop()
        self._own_faults = {Fault.CALL_CUT_OFF}
        self.notes.add("call_too_long")
        message = f"a tool call passed the sidecar's limit of {self.assembler.max_held} characters held for one call"
        self.failure = Refusal(502, message)
        return self.encoder.encode(Failure(self.failure))
