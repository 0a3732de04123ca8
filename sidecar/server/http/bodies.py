"""Reads a request's body, decompressed, within the limit for one body and the limit for all together."""

import asyncio
import io
from dataclasses import dataclass

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from sidecar.errors import RequestError
from sidecar.server.http.clients import UploadStalledError
from sidecar.server.http.compression import ENCODINGS, unpack
from sidecar.server.settings import MB

# A body this small always finds room, so that large uploads cannot shut everyone out. Its socket costs as much.
SMALL_BODY = 64 * 1024


@dataclass(slots=True)
class BodyBudget:
    """Bytes for the bodies that one worker holds. `held` is the sum of all open claims."""

    for_one: int
    for_all: int
    held: int = 0


class Claim:
    """A request's share of the budget, until `release`: its body, packed or unpacked, and its stored items."""

    __slots__ = ("_budget", "size")

    def __init__(self, budget: BodyBudget) -> None:
        self._budget = budget
        self.size = 0

    def check(self, size: int) -> None:
        """Raises the client's error if a body of this size does not fit now."""
        budget = self._budget
        if size > budget.for_one:
            message = f"The body is over the sidecar's limit of {budget.for_one / MB:g} MB (--max-body-mb)."
            raise RequestError(message, status=413)
        others = budget.held - self.size
        if size > SMALL_BODY and others + size > budget.for_all and others > 0:
            limit = f"{budget.for_all / MB:g} MB (--max-bodies-mb)"
            raise RequestError(f"The bodies in flight fill the sidecar's {limit}. Send the request again.", status=503)

    def grow_to(self, size: int) -> None:
        if size > self.size:
            self.check(size)
            self._budget.held += size - self.size
            self.size = size

    def release(self) -> None:
        self._budget.held -= self.size
        self.size = 0


async def read_body(request: web.BaseRequest, claim: Claim) -> bytes:
    if not request.body_exists:
        return b""
    # A declared length claims nothing, or a client could fill the budget with bodies that it never sends.
    claim.check(request.content_length or 0)
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding != "identity" and encoding not in ENCODINGS:
        raise RequestError("The body's Content-Encoding must be gzip, deflate or zstd.", status=415)
    if request.headers.get("expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = await _receive(request, claim)
    if encoding == "identity" or not body:
        return body
    return await _decompress(body, encoding, claim)


async def _receive(request: web.BaseRequest, claim: Claim) -> bytes:
    with io.BytesIO() as body:  # closed on an error, whose traceback would keep it
        try:
            while not request.content.at_eof():
                piece = await request.content.readany()
                claim.grow_to(body.tell() + len(piece))
                body.write(piece)
        except UploadStalledError:
            raise RequestError("The request's body stopped arriving, or came too slowly.", status=408) from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise RequestError("The request's body is not valid HTTP.") from None
        return body.getvalue()


async def _decompress(packed: bytes, encoding: str, claim: Claim) -> bytes:
    """Measure first and keep nothing, so that refusing a body that unpacks to gigabytes takes no memory."""
    size = 0
    try:
        for piece in unpack(packed, encoding):
            size += len(piece)
            claim.grow_to(size)
            await asyncio.sleep(0)  # other streams go on meanwhile
    except ValueError as cause:
        raise RequestError(f"The body is not valid {encoding}, which its Content-Encoding names: {cause}.") from None
    with io.BytesIO() as body:
        for piece in unpack(packed, encoding):
            body.write(piece)
            await asyncio.sleep(0)
        return body.getvalue()
