"""What the operator sets when starting the server."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from sidecar.errors import SidecarError

MB = 1024 * 1024
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Settings:
    upstream: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int = 8080
    rules: Path | None = None
    preview_rules: Path | None = None
    default_thinking: str | None = None
    engine: str = "auto"
    api_key: str | None = field(default=None, repr=False)
    """For probes only."""
    max_body: int = 128 * MB
    max_held: int = 16 * MB
    drain_timeout: float = 30.0
    max_bodies: int = 256 * MB
    """For all request bodies that one worker holds."""
    max_reply: int = 256 * MB
    """For a reply that is held whole."""
    store: str | None = field(default=None, repr=False)
    """Where responses are kept: `sqlite:PATH`, a Redis URL, or `off`. None: in memory."""
    store_bytes: int | None = None
    """None: what is usual for that kind of store."""
    store_seconds: float = 24 * 3600.0
    capture: Path | None = None
    """The folder for replies with a bad outcome."""


@dataclass(frozen=True)
class Address:
    """Where the engine is. It keeps no credentials and no query, so it is safe to show."""

    host: str
    port: int
    tls: bool
    authority: str
    prefix: str
    dropped_secrets: bool

    @property
    def url(self) -> str:
        scheme = "https" if self.tls else "http"
        return f"{scheme}://{self.authority}{self.prefix}"

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Read a URL as people give it: with or without `http://`, a last slash, or the `/v1` that clients need."""
        url = url.strip()
        if "://" not in url:
            url = f"http://{url}"
        try:
            parts = urlsplit(url)
            port = parts.port
            host = (parts.hostname or "").encode("idna").decode()
        except ValueError:
            # The URL is not quoted: it may hold a password.
            raise SidecarError("the engine's URL has a bad host or port; write it as http://127.0.0.1:30000") from None
        if parts.scheme not in _DEFAULT_PORTS or not host or " " in host:
            raise SidecarError("the engine's URL must be http or https with a host, as in http://127.0.0.1:30000")
        authority = bracketed(host)
        if port:
            authority += f":{port}"
        return cls(
            host=host,
            port=port or _DEFAULT_PORTS[parts.scheme],
            tls=parts.scheme == "https",
            authority=authority,
            prefix=quote(parts.path.rstrip("/").removesuffix("/v1"), safe="/%:@"),
            dropped_secrets="@" in parts.netloc or bool(parts.query),
        )


def bracketed(host: str) -> str:
    """A host as a URL writes it."""
    if ":" in host:
        return f"[{host}]"
    return host
