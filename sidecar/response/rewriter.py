"""What the relay drives: one Rewriter a reply, fed each read from the engine."""

from abc import ABC, abstractmethod

# When the choices of one reply differ, the earliest word here is the reply's.
FAULTS = (
    "engine_error",
    "length_in_reasoning",
    "call_cut_off",
    "call_malformed",
    "required_call_missing",
    "markup_recovered",
)


class Rewriter(ABC):
    def __init__(self) -> None:
        self.faults: set[str] = set()
        self.notes: set[str] = set()
        """Words from a small fixed set, for the metrics."""
        self.retry: bytes | None = None
        """Set by `end`: a body to send to the engine, followed by `resume` or `give_up`."""
        self.stopped = False
        """The reply has been ended from this side, and the engine's request can be closed."""

    @property
    def outcome(self) -> str:
        return next((word for word in FAULTS if word in self.faults), "ok")

    @abstractmethod
    def feed(self, data: bytes) -> bytes:
        """A stream gives whole events; any other reply gives nothing before its end."""

    @abstractmethod
    def end(self) -> bytes:
        """The engine's body has ended in good order."""

    def broken(self, reason: str) -> bytes:
        """The engine broke off. A stream gives the text that it held, then an error event."""
        self.faults.add("engine_error")
        return b""

    def resume(self) -> None:
        """The engine has accepted `retry`; its reply will be fed next."""
        self.retry = None

    def give_up(self) -> bytes:
        """The engine has not accepted `retry`. Returns the end of the first reply."""
        self.retry = None
        return b""
