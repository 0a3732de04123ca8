"""A reply as typed values. The decoder gives `Decoded` items, which the assembler turns into an encoder's `Item`s."""

from typing import Any

from msgspec import Struct

from sidecar.engines import Refusal
from sidecar.formats import BadCall, CallArguments, Content, Event, Reasoning
from sidecar.jsonio import Json, as_object, as_objects, as_text


class Envelope(Struct, frozen=True):
    """The engine's own objects around a piece of a reply. Only chat's encoder opens it, to keep unknown members."""

    reply: Json
    choice: Json = {}
    message: Json = {}


class Finish(Struct, frozen=True):
    """The end of a choice."""

    reason: str | None
    """In chat's words: stop, tool_calls, length and others. None: the engine gave none."""
    stop_string: str | None = None


class CallPieces(Struct, frozen=True):
    """The engine's own `tool_calls`, untouched, for a model whose call format the sidecar does not know."""

    pieces: list[Any]


ChoiceEvent = Event | BadCall | CallPieces | Finish
"""A BadCall never reaches an encoder."""
TextKind = type[Reasoning] | type[Content] | type[CallArguments]


class Delta(Struct, frozen=True):
    """What the engine sent for one choice, in one chunk or in a whole reply. Its texts may still hold markup."""

    index: int
    envelope: Envelope
    reasoning: str = ""
    content: str = ""
    call_pieces: list[Any] = []
    finish: Finish | None = None

    @property
    def text(self) -> str:
        """All of it, with the arguments of its calls."""
        text = self.reasoning + self.content
        for piece in as_objects(self.call_pieces) if self.call_pieces else ():
            text += as_text(as_object(piece.get("function")).get("arguments"))
        return text


class Update(Struct, frozen=True):
    """What a Delta came to. It may hold no event, while the parser waits for more text."""

    index: int
    events: list[ChoiceEvent]
    envelope: Envelope | None = None
    """None: these events were held back, and no bytes of the engine's came with them."""


class Usage(Struct, frozen=True):
    """Token counts so far, in chat's words."""

    total: Json
    """Summed over the generations."""
    first: Json
    """Of the first generation alone, whose prompt is the client's own."""
    envelope: Envelope | None = None
    """Set when the counts came in a chunk of their own."""


class Failure(Struct, frozen=True):
    """The reply cannot go on."""

    refusal: Refusal
    engine_event: bytes | None = None
    """The engine's own error event, if the failure is the engine's word."""


class Notice(Struct, frozen=True):
    """A chunk with neither choices nor usage, such as SGLang's `sglext`."""

    envelope: Envelope


class Foreign(Struct, frozen=True):
    """Bytes of a stream that are no chat chunk, such as a comment."""

    data: bytes


class SecondGeneration(Struct, frozen=True):
    """What follows comes from another request to the engine."""


class Done(Struct, frozen=True):
    """The stream's last event."""


Decoded = Delta | Usage | Failure | Notice | Foreign | Done
Item = Update | Usage | Failure | Notice | Foreign | SecondGeneration | Done
