"""What an API has to offer to the Exchange."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from sidecar.engines import Refusal
from sidecar.planner import ParseOptions, Plan
from sidecar.reply.events import Envelope, Item, TextKind

TextWriter = Callable[[str], bytes]


class ErrorReply(NamedTuple):
    status: int
    body: bytes


class Encoder(ABC):
    """Writes one reply. A stream's encoder returns whole events; any other returns nothing before `close`."""

    passes_calls: ClassVar[bool] = False
    """Whether it takes `CallPieces`. If not, the engine's calls are always read into `Call` events."""
    beats_when_idle: ClassVar[bool] = False
    """Whether its clients need a heartbeat also while the engine is silent, and not only while text is held."""

    delivered = False
    """The client has been sent all that it needs, and may hang up."""

    @abstractmethod
    def encode(self, item: Item) -> bytes: ...

    @abstractmethod
    def close(self) -> bytes:
        """Nothing more will come. Called once, also after a Failure."""

    def heartbeat(self) -> bytes:
        """Something that shows a waiting client that the stream is alive."""
        return b""

    def text_writer(self, index: int, kind: TextKind, envelope: Envelope) -> TextWriter | None:
        """For the fast path: a function equal to encoding `Update(index, [kind(text)], envelope)`.

        It is used until the next call of `encode`. None: the next such text needs `encode`.
        """
        return None


class Api(ABC):
    """One request's API. It is made from the request, so that it can echo what the reply has to."""

    translates: ClassVar[bool] = True
    """Whether the engine is asked in another API than the client's, so that none of its bytes may pass as they are."""
    begins_with_usage: ClassVar[bool] = False
    """Whether a stream's first event states the prompt's tokens, so that the engine's first chunk has to."""
    omits_thinking = False
    """Whether the request asked for its reasoning blocks without their text."""

    @abstractmethod
    def encoder(self, plan: Plan, parse_options: ParseOptions, streamed: bool) -> Encoder: ...

    def folding_encoder(self, plan: Plan, parse_options: ParseOptions) -> Encoder:
        """For a whole reply that the engine streams."""
        return self.encoder(plan, parse_options, streamed=False)

    def heartbeat(self, plan: Plan) -> bytes:
        """For a stream whose engine has sent no event yet, as in a long prefill. There is no encoder until it does."""
        return b""

    @abstractmethod
    def error_reply(self, refusal: Refusal) -> ErrorReply:
        """An error, the engine's or the sidecar's own, for a client that has been sent nothing."""
