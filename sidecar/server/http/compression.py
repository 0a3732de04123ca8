"""Unpacks a request's body in steps, each of which reads and writes a bounded amount, whatever the body holds.

aiohttp 3.14 can unpack bodies too, but only once: a bomb would fill `--max-body-mb` of memory before it was refused. It
also takes a gzip or zstd body that is cut short for a whole one.
"""

import sys
import zlib
from collections.abc import Callable, Generator, Iterator

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MOST_FRAMES = 10_000
_READ = 16 * 1024
_WRITE = 256 * 1024

# Unpacks the frame that starts at an offset, and returns the offset of its end.
_Frame = Generator[bytes, None, int]


def unpack(body: bytes, encoding: str) -> Iterator[bytes]:
    """The body's pieces, some of them empty. Raises ValueError, with the cause, for one that is cut or mislabelled."""
    offset, end = 0, len(body.rstrip(b"\0"))  # gzip allows zeros after its last member
    for _ in range(MOST_FRAMES):
        try:
            offset = yield from ENCODINGS[encoding](body, offset)
        except (zlib.error, zstd.ZstdError):
            raise ValueError("it does not unpack") from None
        if offset >= end or encoding == "deflate":
            return
    raise ValueError(f"it has more than {MOST_FRAMES:,} frames")


def _gzip_frame(body: bytes, offset: int) -> _Frame:
    return _zlib_frame(body, offset, 16 + zlib.MAX_WBITS)


def _deflate_frame(body: bytes, offset: int) -> _Frame:
    has_header = body[offset] & 0x0F == 8  # some clients leave zlib's out
    return _zlib_frame(body, offset, zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)


def _zlib_frame(body: bytes, offset: int, window_bits: int) -> _Frame:
    inflater = zlib.decompressobj(window_bits)
    while not inflater.eof:
        packed = inflater.unconsumed_tail
        if not packed:
            packed = body[offset : offset + _READ]
            offset += len(packed)
        piece = inflater.decompress(packed, _WRITE)
        if not (packed or piece or inflater.eof):
            raise ValueError("it is cut short")
        yield piece
    return offset - len(inflater.unused_data)


def _zstd_frame(body: bytes, offset: int) -> _Frame:
    decompressor = zstd.ZstdDecompressor()
    while not decompressor.eof:
        packed = b""
        if decompressor.needs_input:
            packed = body[offset : offset + _READ]
            offset += len(packed)
            if not packed:
                raise ValueError("it is cut short")
        yield decompressor.decompress(packed, _WRITE)
    return offset - len(decompressor.unused_data)


ENCODINGS: dict[str, Callable[[bytes, int], _Frame]] = {
    "gzip": _gzip_frame,
    "x-gzip": _gzip_frame,
    "deflate": _deflate_frame,
    "zstd": _zstd_frame,
}
