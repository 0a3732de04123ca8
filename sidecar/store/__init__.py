"""Keeps responses for later requests. `records` says what is kept; a `Backend` only holds bytes under keys."""

from pathlib import Path

from sidecar.errors import SidecarError
from sidecar.store.backend import Backend, Bounds, StoreError
from sidecar.store.records import Owner
from sidecar.store.responses import ResponseStore, StoredConversation

__all__ = ["Owner", "ResponseStore", "StoreError", "StoredConversation", "open_store"]

MEMORY_BYTES = 256 * 2**20
OTHER_BYTES = 1024 * 2**20
_REDIS_SCHEMES = ("redis://", "rediss://", "unix://")


def open_store(where: str | None, size: int | None, seconds: float, shared: Path | None) -> ResponseStore | None:
    """None for `off`. `shared` is a private folder that the workers have in common. Raises SidecarError.

    Until it is used, a store has no thread and no connection, so a supervisor may `check` one and then fork.
    """
    if where == "off":
        return None
    in_memory = not where and shared is None
    bounds = Bounds(size or (MEMORY_BYTES if in_memory else OTHER_BYTES), seconds)
    return ResponseStore(_backend(where, bounds, shared), bounds)


def _backend(where: str | None, bounds: Bounds, shared: Path | None) -> Backend:
    if where and where.startswith(_REDIS_SCHEMES):
        try:
            from sidecar.store.redis import RedisBackend
        except ImportError:
            raise SidecarError("--store with Redis needs `pip install 'reasoning-sidecar[redis]'`") from None
        return RedisBackend(where, bounds)

    from sidecar.store.sqlite import SqliteBackend

    if not where:
        return SqliteBackend(shared and shared / "responses.sqlite", bounds)
    if where.startswith("sqlite:") and (path := where.removeprefix("sqlite:")):
        return SqliteBackend(Path(path).expanduser(), bounds)
    # The value is not quoted: it may hold a password.
    raise SidecarError("--store must be sqlite:PATH, a URL that starts with redis://, rediss:// or unix://, or off")
