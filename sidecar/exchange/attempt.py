"""What an Exchange asks of its driver, and what comes back."""

from collections.abc import Generator
from enum import Enum, auto
from typing import NamedTuple, TypeAlias, TypeVar

from msgspec import Struct

from sidecar import jsonio
from sidecar.engines import Refusal, read_refusal, refusal_in_event
from sidecar.exchange.reply import ClientReply
from sidecar.planner import Plan
from sidecar.reply.sse import EventBuffer, split_events, take_data


class Purpose(Enum):
    RENDER = auto()
    """Have the prompt turned into token ids, for the attempt that follows. It generates nothing."""
    ANSWER = auto()
    RECOVER = auto()
    """The second generation, for what the first left out."""
    COUNT = auto()
    """Have some text's tokens counted, for the usage."""
    LOOK_UP = auto()
    """Get, with no body, what a whole reply would have held and its stream did not."""

    @property
    def generates(self) -> bool:
        return self in (Purpose.ANSWER, Purpose.RECOVER)


class Attempt(Struct, frozen=True):
    """One request to the engine."""

    path: str
    body: bytes
    purpose: Purpose
    plan: Plan
    """Says how to read the reply."""

    @property
    def method(self) -> str:
        return "GET" if self.purpose is Purpose.LOOK_UP else "POST"


class Head(NamedTuple):
    """How the client's reply begins."""

    status: int
    streamed: bool


class Arrival(Struct):
    """The engine's answer to one attempt.

    A stream is judged by its first event, since both engines report a grammar that does not compile inside a 200.
    """

    purpose: Purpose
    status: int = 0
    streamed: bool = False
    has_first_event: bool = False
    has_ended: bool = False
    refusal: Refusal | None = None
    """The error that the status or the first event reports."""
    error: str | None = None
    """How the connection broke."""
    _parts: list[bytes] = []
    _events: EventBuffer | None = None

    @property
    def body(self) -> bytes:
        return b"".join(self._parts)

    def add(self, data: bytes) -> None:
        self._parts.append(data)
        if not self.streamed or self.has_first_event:
            return
        self._events = self._events or EventBuffer()
        for event in split_events(self._events.feed(data)):
            _, payload = take_data(event)
            if payload is not None:
                self.has_first_event = True
                if b'"error"' in payload:
                    self.refusal = refusal_in_event(jsonio.object_in(payload) or {})
                return

    def end(self, error: str | None) -> None:
        self.has_ended = True
        if self.refusal is not None:
            return
        self.error = error
        if error is None and self.status != 200 and self.purpose.generates:
            self.refusal = read_refusal(self.status, self.body)

    def take_body(self) -> bytes:
        body, self._parts = self.body, []
        return body


_Result = TypeVar("_Result")

Steps: TypeAlias = Generator[Attempt | ClientReply, Arrival, _Result]
"""A part of the script. It yields one of two commands, and resumes with the attempt's Arrival:

- An Attempt: send it. The script resumes when the engine has accepted a stream, or else when the attempt has ended.
- A ClientReply: feed it the rest of that stream. The script resumes when the attempt has ended.
"""
