"""The engine's answer to one attempt, until it is known whether the engine has accepted the request."""

from dataclasses import dataclass, field

from sidecar import jsonio
from sidecar.engines.errors import Refusal, refusal_in_event
from sidecar.exchange.attempt import Purpose
from sidecar.reply.sse import EventBuffer, split_events, take_data


@dataclass(slots=True)
class Arrival:
    """A stream is judged by its first event, since both engines report a grammar that does not compile inside a 200."""

    purpose: Purpose
    status: int = 0
    streamed: bool = False
    has_first_event: bool = False
    refusal: Refusal | None = None
    """The error that the first event reports."""
    _parts: list[bytes] = field(default_factory=list)
    _events: EventBuffer = field(default_factory=EventBuffer)

    def add(self, data: bytes) -> None:
        self._parts.append(data)
        if not self.streamed or self.has_first_event:
            return
        for event in split_events(self._events.feed(data)):
            _, payload = take_data(event)
            if payload is not None:
                self.has_first_event = True
                if b'"error"' in payload:
                    self.refusal = refusal_in_event(jsonio.object_in(payload) or {})
                return

    def take_bytes(self) -> bytes:
        data, self._parts = b"".join(self._parts), []
        return data
