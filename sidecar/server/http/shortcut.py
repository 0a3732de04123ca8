"""A plain token's whole way, from the engine's socket to the client's.

A model that is generating sends one event a read, and between two reads the processor's caches go cold. So a token
costs as much as the code and the objects that it touches. The event loop calls `take` itself, which skips every layer:
HTTP, the decoder, the parser and the relay. A property test holds the result equal, byte for byte, to using them all.
"""

import asyncio
from collections.abc import Callable
from time import perf_counter

import msgspec

from sidecar.exchange.fast_path import FastPath, read_string
from sidecar.reply.decoder import DIGITS, USAGE_KEY, CountsLayout
from sidecar.reply.sse import EVENT_END

_CHUNK_END = b"\r\n"
_LONGEST_WITH_TWO_DIGITS = len(b"ff\r\n") + 0xFF + len(_CHUNK_END)


class Shortcut:
    """Stands in for the engine's connection while each read is one HTTP chunk like the last, with another text in it.

    Nothing here asks whether the client keeps up. The relay does, when the fast path's `room` has run out.
    """

    __slots__ = (
        "_counts",
        "_counts_at",
        "_end",
        "_frame",
        "_path",
        "_size",
        "_start",
        "_transport",
        "fault",
        "is_holding",
        "last_write",
        "refuse",
    )

    refuse: Callable[[bytes], None]
    """Is given any other read. The connection sets it."""

    def __init__(self, transport: asyncio.Transport) -> None:
        """`transport` is the client's."""
        self._transport = transport
        self._path: FastPath | None = None
        self._counts: CountsLayout | None = None
        self.fault: Exception | None = None
        """A bug that has shown here, for the relay to raise."""
        self.last_write = perf_counter()
        self.is_holding = False
        """Whether the client is kept waiting by the sidecar, rather than by the engine."""

    def expect(self, path: FastPath, counts: CountsLayout | None) -> bool:
        """Make the frame of the reads to come. False if they have none."""
        if path is self._path and counts == self._counts:
            return True
        before, after = path.before, path.after + EVENT_END
        if counts is None:
            frame = _literal(after)
            length_after = len(after)
        elif path.after.endswith(counts.after):
            middle, closing = path.after.removesuffix(counts.after) + USAGE_KEY, counts.after + EVENT_END
            frame = _literal(middle) + b"%b" + _literal(closing)
            length_after = len(middle) + counts.length + len(closing)
            counts_end = -len(closing) - len(_CHUNK_END)
            self._counts_at = slice(counts_end - counts.length, counts_end)
        else:
            return False
        self._frame = b"%x\r\n" + _literal(before) + b"%b" + frame + _CHUNK_END
        self._start, self._end = len(b"ff\r\n") + len(before), -length_after - len(_CHUNK_END)
        self._path, self._counts, self._size = path, counts, len(before) + length_after
        return True

    def take(self, read: bytes) -> None:
        path, layout = self._path, self._counts
        assert path is not None
        string = read[self._start + (len(read) > _LONGEST_WITH_TWO_DIGITS) : self._end]
        if layout is None:
            is_alike = read == self._frame % (self._size + len(string), string)
        else:
            counts = read[self._counts_at]
            has_shape = counts.translate(None, DIGITS) == layout.shape
            is_alike = has_shape and read == self._frame % (self._size + len(string), string, counts)
        if not (is_alike and path.room):
            return self.refuse(read)
        try:
            text = read_string(string)
            if path.is_plain(text):
                path.room -= 1
                path.texts.append(text)
                data: bytes | None = path.write_plain(text)
            else:
                data = path.pass_on(text)
        except (msgspec.DecodeError, UnicodeError):
            data = None
        except Exception as fault:
            data, self.fault = None, fault
        if data is None:
            return self.refuse(read)
        if layout is not None:
            layout.running.report(counts)
        self.is_holding = not data
        if data and not self._transport.is_closing():
            self.last_write = perf_counter()
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return None


def _literal(text: bytes) -> bytes:
    return text.replace(b"%", b"%%")
