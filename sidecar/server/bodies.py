"""Reads a request's body, decompressed, within the size limit."""

import asyncio
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from sidecar.errors import RequestError
from sidecar.server.settings import MB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


async def read_body(request: web.BaseRequest, limit: int) -> bytes:
    if not request.body_exists:
        return b""
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding != "identity" and encoding not in _DECODERS:
        raise RequestError("The body's Content-Encoding must be gzip, deflate or zstd.", status=415)
    if request.headers.get("expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = await _receive(request, limit)
    return body if encoding == "identity" or not body else await _decompress(body, encoding, limit)


async def _receive(request: web.BaseRequest, limit: int) -> bytes:
    pieces, size = [], 0
    try:
        while not request.content.at_eof():
            piece = await request.content.readany()
            size += len(piece)
            if size > limit:
                raise _too_large(limit)
            pieces.append(piece)
        return b"".join(pieces)
    except (web.RequestPayloadError, HttpProcessingError):
        raise RequestError("The request's body is not valid HTTP.") from None
    finally:
        pieces.clear()  # an error's traceback would keep them


async def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Measure first and keep nothing, so that refusing a body that unpacks to gigabytes takes no memory."""
    decode = _DECODERS[encoding]
    size = 0
    try:
        for piece in decode(body):
            size += len(piece)
            if size > limit:
                raise _too_large(limit)
            await asyncio.sleep(0)  # other streams go on meanwhile
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise RequestError(f"The body is not valid {encoding}, which its Content-Encoding names.") from None
    pieces = []
    for piece in decode(body):
        pieces.append(piece)
        await asyncio.sleep(0)
    return b"".join(pieces)


def _gunzip(body: bytes) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        while piece := file.read(MB):
            yield piece


def _unzstd(body: bytes) -> Iterator[bytes]:
    with zstd.ZstdFile(io.BytesIO(body)) as file:
        while piece := file.read(MB):
            yield piece


def _inflate(body: bytes) -> Iterator[bytes]:
    has_header = body[0] & 0x0F == 8  # some clients leave zlib's out
    inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    source = io.BytesIO(body)
    while not inflater.eof:
        packed = inflater.unconsumed_tail or source.read(MB)
        piece = inflater.decompress(packed, MB)
        if not packed and not piece:
            raise EOFError
        yield piece


_DECODERS: dict[str, Callable[[bytes], Iterator[bytes]]] = {
    "gzip": _gunzip,
    "x-gzip": _gunzip,
    "deflate": _inflate,
    "zstd": _unzstd,
}


def _too_large(limit: int) -> RequestError:
    return RequestError(f"The body is over the sidecar's limit of {limit / MB:g} MB (--max-body-mb).", status=413)
