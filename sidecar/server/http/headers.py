"""Which headers cross the sidecar. All do, but those that describe one connection or a body that is sent anew."""

from aiohttp import web
from multidict import CIMultiDict

from sidecar.server.http.connection import Reply
from sidecar.server.settings import Address

_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
_NOT_FORWARDED = _HOP_BY_HOP | {b"host", b"content-length", b"content-encoding", b"expect"}
_NOT_FORWARDED_WHEN_READ = _NOT_FORWARDED | {b"accept-encoding", b"content-type"}
_NOT_RETURNED_WHEN_REWRITTEN = _HOP_BY_HOP | {b"content-length", b"etag"}


def for_engine(request: web.BaseRequest, address: Address, method: str, target: str, read: bool) -> bytes:
    """A request's head, but for its length. `read`: the sidecar will read the reply, so it must come uncompressed."""
    dropped = _NOT_FORWARDED_WHEN_READ if read else _NOT_FORWARDED
    if "connection" in request.headers:
        dropped = dropped.union(_named_in(",".join(request.headers.getall("connection")).encode("ascii", "replace")))
    start = f"{method} {address.prefix}{target} HTTP/1.1\r\nhost: {address.authority}\r\n"
    if read:
        start += "accept-encoding: identity\r\ncontent-type: application/json\r\n"
    head = start.encode("utf-8", "surrogateescape")
    for header in request.raw_headers:
        if header[0].lower() not in dropped:
            head += b"%b: %b\r\n" % header
    return head


def authorization(request: web.BaseRequest) -> str | None:
    """The client's credentials as a value for `Authorization`. Anthropic's clients send theirs in `x-api-key`."""
    if "authorization" in request.headers:
        return request.headers["authorization"]
    if key := request.headers.get("x-api-key"):
        return f"Bearer {key}"
    return None


def bearer_line(request: web.BaseRequest) -> bytes:
    """The `Authorization` header that stands for an `x-api-key`, if the client sent only that."""
    value = authorization(request)
    if value is None or "authorization" in request.headers:
        return b""
    return f"authorization: {value}\r\n".encode("utf-8", "surrogateescape")


def for_client(reply: Reply, address: Address, rewritten: bool) -> CIMultiDict[str]:
    dropped = _NOT_RETURNED_WHEN_REWRITTEN if rewritten else _HOP_BY_HOP
    if b"connection" in reply.fields:
        dropped = dropped.union(_named_in(reply.fields[b"connection"]))
    headers: CIMultiDict[str] = CIMultiDict()
    for name, value in reply.headers:
        if name not in dropped:
            headers.add(name.decode(), value.decode("utf-8", "replace"))
    if b"location" in reply.fields and headers.get("location", "").startswith(f"{address.url}/"):
        # A client that followed the engine's own address would go round the sidecar.
        headers["location"] = headers["location"].removeprefix(address.url)
    return headers


def _named_in(connection: bytes) -> list[bytes]:
    """The headers that a `Connection` header declares to be for this hop alone."""
    return connection.lower().replace(b",", b" ").split()
