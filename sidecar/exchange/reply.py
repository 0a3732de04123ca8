"""The client's reply, from the moment at which the engine accepts a request."""

from abc import ABC, abstractmethod

from sidecar.engines import Refusal
from sidecar.jsonio import Json
from sidecar.reply.outcomes import Fault


class ClientReply(ABC):
    """A stream gives whole events as they come. Any other reply gives nothing before `close`."""

    def __init__(self) -> None:
        self.stopped = False
        """The generation being read is of no more use, and the engine's request can be closed."""
        self.notes: set[str] = set()

    @property
    @abstractmethod
    def faults(self) -> set[Fault]: ...

    @property
    @abstractmethod
    def delivered(self) -> bool:
        """Whether the client has been sent all that it needs, and may hang up."""

    @abstractmethod
    def usage(self) -> Json | None:
        """As far as it is known."""

    @abstractmethod
    def finish_reason(self) -> str | None: ...

    @abstractmethod
    def feed(self, data: bytes) -> bytes: ...

    @abstractmethod
    def end(self) -> bytes:
        """The engine's body has ended in good order."""

    @abstractmethod
    def fail(self, refusal: Refusal) -> bytes:
        """The generation has broken off. A stream gives the text that it held, then an error event."""

    @abstractmethod
    def close(self) -> bytes: ...

    @abstractmethod
    def heartbeat(self) -> bytes: ...


ENDED_EARLY = Refusal(502, "the engine ended its stream before the reply was finished")
