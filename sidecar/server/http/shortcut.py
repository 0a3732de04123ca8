"""A plain token's whole way, from the engine's socket to the client's.

A model that is generating sends one event a read, and between two reads the processor's caches go cold. So a token
costs as much as the code that it touches, and `take` skips every layer: HTTP, the decoder, the parser and the relay.
A property test holds the result equal, byte for byte, to going through them.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

import msgspec

from sidecar.exchange.fast_path import FastPath, read_string
from sidecar.reply.decoder import DIGITS, USAGE_KEY, CountsLayout
from sidecar.reply.sse import EVENT_END
from sidecar.server.report.record import Record

Shortcut = Callable[[bytes], bool]
"""Is given a read that begins between two HTTP chunks and two events. False: it has left the read alone."""

_CHUNK_END = b"\r\n"
# The fast path has room for a few hundred texts, and only then does the relay ask whether the client keeps up.
_LONGEST_CHUNK = 2048
_SIZE_LINES = {len(line := b"%x\r\n" % size) + size + len(_CHUNK_END): line for size in range(1, _LONGEST_CHUNK)}
"""How a read of each length begins, if it is exactly one HTTP chunk."""


@dataclass(slots=True)
class Outlet:
    """The client's end of a stream."""

    transport: asyncio.Transport
    record: Record
    last_write: float = field(default_factory=perf_counter)
    is_holding: bool = False
    """Whether the client is kept waiting by the sidecar, rather than by the engine."""


def make_shortcut(
    path: FastPath, counts: CountsLayout | None, outlet: Outlet, fail: Callable[[Exception], None]
) -> Shortcut | None:
    """For reads that are `size line, before, string, [middle, counts,] after`. It lasts until it refuses one."""
    before, middle, after = path.before, b"", path.after + EVENT_END + _CHUNK_END
    if counts is not None:
        if not path.after[1:].endswith(counts.after):
            return None
        middle, after = path.after.removesuffix(counts.after) + USAGE_KEY, counts.after + EVENT_END + _CHUNK_END
    transport, record, last = outlet.transport, outlet.record, -len(after)

    def take(read: bytes) -> bool:
        began = perf_counter()
        opening = _SIZE_LINES.get(len(read), b"\0") + before
        if not (path.room and read.startswith(opening) and read.endswith(after)):
            return False
        end = last if counts is None else read.rfind(middle)
        try:
            text = read_string(read[len(opening) - 1 : end + 1])
        except (msgspec.DecodeError, UnicodeError):
            return False
        if counts is not None:
            usage = read[end + len(middle) : last]
            if usage.translate(None, DIGITS) != counts.shape:
                return False
            counts.report(usage)
        try:
            data = path.pass_on(text)
        except Exception as fault:
            fail(fault)
            return True
        if data is None:
            return False
        record.overhead += perf_counter() - began
        outlet.is_holding = not data
        if data and not transport.is_closing():
            outlet.last_write = began
            transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    return take
