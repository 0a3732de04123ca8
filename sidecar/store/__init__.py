"""Keeps responses and reasoning for later requests. `records` says what is kept; a `Backend` only holds bytes."""

from pathlib import Path

from sidecar.errors import SidecarError
from sidecar.store.backend import Backend, Bounds, StoreError
from sidecar.store.memory import MemoryBackend
from sidecar.store.reasoning import ReasoningStore, Remembered
from sidecar.store.records import Owner
from sidecar.store.responses import ResponseStore, StoredConversation

__all__ = ["Owner", "ReasoningStore", "Remembered", "ResponseStore", "StoreError", "StoredConversation", "open_store"]

MEMORY_BYTES = 256 * 2**20
OTHER_BYTES = 1024 * 2**20
_REASONING_SHARE = 4
"""Reasoning may take a quarter of the responses' room, in addition to it."""
_REDIS_SCHEMES = ("redis://", "rediss://", "unix://")


def open_store(where: str | None, size: int | None, seconds: float, shared: Path | None) -> ResponseStore | None:
    """None for `off`. `shared` is a private folder that the workers have in common. Raises SidecarError.

    Until it is used, a store has no thread and no connection, so a supervisor may `check` one and then fork.
    """
    if where == "off":
        return None
    in_memory = not where and shared is None
    bounds = Bounds(size or (MEMORY_BYTES if in_memory else OTHER_BYTES), seconds)
    share = bounds._replace(size=bounds.size // _REASONING_SHARE)
    for_reasoning = MemoryBackend(share) if in_memory else _backend(where, share, shared, "reasoning")
    return ResponseStore(_backend(where, bounds, shared), bounds, ReasoningStore(for_reasoning, share))


def _backend(where: str | None, bounds: Bounds, shared: Path | None, section: str = "") -> Backend:
    """A `section` has a file or keys of its own, beside those of the responses."""
    if where and where.startswith(_REDIS_SCHEMES):
        try:
            from sidecar.store.redis import RedisBackend
        except ImportError:
            raise SidecarError("--store with Redis needs `pip install 'reasoning-sidecar[redis]'`") from None
        return RedisBackend(where, bounds, section)

    from sidecar.store.sqlite import SqliteBackend

    suffix = section and f".{section}"
    if not where:
        return SqliteBackend(shared and shared / f"responses.sqlite{suffix}", bounds)
    if where.startswith("sqlite:") and (path := where.removeprefix("sqlite:")):
        return SqliteBackend(Path(path + suffix).expanduser(), bounds)
    # The value is not quoted: it may hold a password.
    raise SidecarError("--store must be sqlite:PATH, a URL that starts with redis://, rediss:// or unix://, or off")
