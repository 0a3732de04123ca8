"""A sidecar that is its own upstream would forward each request to itself until it ran out of sockets."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address

from sidecar.errors import SidecarError
from sidecar.server.settings import Address


def refuse_own_upstream(upstream: Address, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    if upstream.port != port:
        return
    try:
        found = socket.getaddrinfo(upstream.host, port, type=socket.SOCK_STREAM)
    except OSError:
        return  # an engine's name may appear only once it is up
    if any(_reaches(_plain(str(address[0])), _plain(host), port) for *_, address in found):
        raise SidecarError(
            f"--upstream {upstream.url} is this sidecar's own address; "
            "give the engine's URL, or choose another port with --listen"
        )


def _plain(host: str) -> IPv4Address | IPv6Address:
    address = ip_address(host)
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def _reaches(target: IPv4Address | IPv6Address, bound: IPv4Address | IPv6Address, port: int) -> bool:
    if target.is_unspecified:  # a connection to it goes to loopback
        target = ip_address("127.0.0.1" if target.version == 4 else "::1")
    if not bound.is_unspecified:
        return target == bound
    takes_that_family = bound.version >= target.version  # `::` is bound for both
    return takes_that_family and (target.is_loopback or _is_this_machines(target, port))


def _is_this_machines(address: IPv4Address | IPv6Address, port: int) -> bool:
    """Asks the routing table, and sends nothing: only to an address of its own does a machine send from that one."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as asker:
            asker.connect((str(address), port))
            return ip_address(asker.getsockname()[0]) == address
    except OSError:
        return False
