"""Sends the tool calls that were read."""

from collections.abc import Callable, Container
from io import StringIO

from sidecar.formats.parser.codecs.arguments import ArgumentStream, mended_arguments
from sidecar.formats.parser.codecs.json_text import decoded
from sidecar.formats.parser.cursor import Mismatch
from sidecar.formats.parser.events import Call, CallArguments, CallStart, Event, Mend
from sidecar.formats.parser.toolbox import Toolbox
from sidecar.formats.spec.model import CallFormat


class CallWriter:
    """Turns the calls that were read into events, whole or piece by piece, and mends their names and arguments.

    One call is being read at a time. Its arguments gather here, and also go out if it is `streaming`, which needs its
    name. Complete calls wait for `send`, since a section may yet prove to be text, and so do the mends `noted` for
    them. `count` and `mended` are of the calls that have gone out.
    """

    def __init__(
        self,
        calls: CallFormat,
        emit: Callable[[Event], None],
        first_index: int,
        incremental: bool,
        tools: Toolbox,
        mended: set[str] | None,
        streamed_tools: Container[str] = (),
    ) -> None:
        """`mended` is None if slips are not mended."""
        self.count = 0
        self.name: str | None = None  # of the call being read, once it is known
        self.arguments = ""  # of that call, once they are closed, unless it is streaming
        self.streaming = False  # the client has seen part of the call being read
        self.mends = mended is not None
        self.noted: set[str] = set()
        self.mended = set() if mended is None else mended
        self._calls = calls
        self._emit = emit
        self._first_index = first_index
        self._incremental = incremental
        self._streamed_tools = streamed_tools
        self._tools = tools
        self._written = StringIO(newline="")
        self._stream: ArgumentStream | None = None
        self._complete: list[tuple[str, str]] = []

    @property
    def streams_string(self) -> bool:
        """Whether more of the JSON string that was written last would go out as it came."""
        return self.streaming and (self._stream is None or self._stream.is_in_string)

    def for_dry_run(self) -> "CallWriter":
        return CallWriter(self._calls, lambda event: None, 0, False, self._tools, set() if self.mends else None)

    def take_name(self, written: str | None) -> None:
        self.name = written
        if self.mends and written and (meant := self._tools.name_meant(written)) not in (None, written):
            self.name = meant
            self.noted.add(Mend.NAME)

    def write(self, piece: str) -> None:
        if self._stream:
            self._stream.write(piece)
            return
        self._written.write(piece)
        if self.streaming:
            self._emit_piece(piece)
        elif self.name is not None and self._streams(self.name):
            self._start_streaming(self.name)

    def close_arguments(self) -> None:
        """Mismatch if they are no JSON object, or if neither they nor the call say which tool is meant."""
        if self._stream:
            self._stream.close()
            return
        arguments = self._written.getvalue() or "{}"
        if self.name is None:
            self.name = self._tools.name_for(self._checked(arguments))
        if self.name is None:
            raise Mismatch
        self.arguments = self._checked(arguments)

    def complete(self) -> None:
        assert self.name is not None
        if not self.streaming:
            self._complete.append((self.name, self.arguments))
        self._forget_call()

    def send(self) -> None:
        if self._complete:
            self._send_complete()
        self.mended |= self.noted
        self.noted.clear()

    def discard(self) -> None:
        self._forget_call()
        self._complete.clear()
        self.noted.clear()

    def _checked(self, arguments: str) -> str:
        if self.mends:
            return mended_arguments(arguments, self.name or "", self._tools.schema(self.name), self.noted)
        if not isinstance(decoded(arguments), dict):
            raise Mismatch
        return arguments

    def _streams(self, name: str) -> bool:
        """A slip in a call's head shows that no grammar holds it."""
        return self._incremental or (name in self._streamed_tools and not self.noted)

    def _start_streaming(self, name: str) -> None:
        self._send_complete()
        self.streaming = True
        self._emit(CallStart(self._next_id(name), name))
        if self.mends:
            self._stream = ArgumentStream(name, self._tools.schema(name), self._emit_piece, self.noted)
            self._stream.write(self._written.getvalue())
        else:
            self._emit_piece(self._written.getvalue())

    def _emit_piece(self, piece: str) -> None:
        if piece:
            self._emit(CallArguments(piece))

    def _send_complete(self) -> None:
        for name, arguments in self._complete:
            self._emit(Call(self._next_id(name), name, arguments))
        self._complete.clear()

    def _forget_call(self) -> None:
        self.name = None
        self.streaming = False
        self._stream = None
        self._written = StringIO(newline="")

    def _next_id(self, name: str) -> str:
        self.count += 1
        return self._calls.new_id(name, self._first_index + self.count - 1)
