"""Which headers cross the sidecar. All do, but those that describe one connection or a body that is sent anew."""

from aiohttp import web
from multidict import CIMultiDict

from sidecar.server.connection import Header, Reply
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
    headers = _without([(name.lower(), value) for name, value in request.raw_headers], dropped)
    start = f"{method} {address.prefix}{target} HTTP/1.1\r\nhost: {address.authority}\r\n"
    if read:
        start += "accept-encoding: identity\r\ncontent-type: application/json\r\n"
    return start.encode("utf-8", "surrogateescape") + b"".join([b"%b: %b\r\n" % header for header in headers])


def for_client(reply: Reply, address: Address, rewritten: bool) -> CIMultiDict[str]:
    kept = _without(reply.headers, _NOT_RETURNED_WHEN_REWRITTEN if rewritten else _HOP_BY_HOP)
    headers = CIMultiDict([(name.decode(), value.decode("utf-8", "replace")) for name, value in kept])
    if headers.get("location", "").startswith(f"{address.url}/"):
        # A client that followed the engine's own address would go round the sidecar.
        headers["location"] = headers["location"].removeprefix(address.url)
    return headers


def _without(headers: list[Header], dropped: frozenset[bytes]) -> list[Header]:
    for name, value in headers:
        if name == b"connection" and value != b"keep-alive":
            dropped = dropped | {token.strip() for token in value.lower().split(b",")}
    return [header for header in headers if header[0] not in dropped]
