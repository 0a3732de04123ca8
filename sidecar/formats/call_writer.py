"""Sends the tool calls that were read."""

from collections.abc import Callable
from io import StringIO

from sidecar.formats.events import Call, CallArguments, CallStart, Event
from sidecar.formats.model import CallFormat


class CallWriter:
    """Turns the calls that were read into events, whole or piece by piece.

    One call is being read at a time. Its arguments gather here unless it is `streaming`, which needs its name. Complete
    calls wait for `send`, since a run of them may yet prove to be text. `count` is of the calls that have gone out.
    """

    def __init__(self, calls: CallFormat, emit: Callable[[Event], None], first_index: int, incremental: bool) -> None:
        self.count = 0
        self.name: str | None = None  # of the call being read, once it is known
        self.streaming = False  # the client has seen part of the call being read
        self._calls = calls
        self._emit = emit
        self._first_index = first_index
        self._incremental = incremental
        self._arguments = StringIO(newline="")
        self._complete: list[tuple[str, str]] = []

    @property
    def arguments(self) -> str:
        return self._arguments.getvalue()

    def write(self, piece: str) -> None:
        if self.streaming:
            self._emit(CallArguments(piece))
            return
        self._arguments.write(piece)
        if self._incremental and self.name is not None:
            self.send()
            self.streaming = True
            self._emit(CallStart(self._next_id(self.name), self.name))
            self._emit(CallArguments(self.arguments))

    def complete(self) -> None:
        assert self.name is not None
        if not self.streaming:
            self._complete.append((self.name, self.arguments or "{}"))
        self._forget_call()

    def send(self) -> None:
        for name, arguments in self._complete:
            self._emit(Call(self._next_id(name), name, arguments))
        self._complete.clear()

    def discard(self) -> None:
        self._forget_call()
        self._complete.clear()

    def _forget_call(self) -> None:
        self.name = None
        self.streaming = False
        self._arguments = StringIO(newline="")

    def _next_id(self, name: str) -> str:
        self.count += 1
        return self._calls.new_id(name, self._first_index + self.count - 1)
