"""Small entries in this process's own memory. Nothing here waits, not even for a thread."""

from collections.abc import Mapping, Sequence

from cachetools import TTLCache

from sidecar.store.backend import Backend, Bounds, counted_size


class MemoryBackend(Backend):
    """Its entries hold no parts."""

    def __init__(self, bounds: Bounds) -> None:
        self._entries: TTLCache[str, bytes] = TTLCache(bounds.size, bounds.seconds, getsizeof=counted_size)

    def check(self) -> None:
        """It has no setting."""

    async def size(self, keys: Sequence[str]) -> int:
        return sum(len(self._entries.get(key, b"")) for key in keys)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        values = [self._entries.get(key) for key in keys]
        for key, value in zip(keys, values, strict=True):
            if value is not None:
                self._entries[key] = value  # which starts its lifetime again
        return values

    async def put(self, key: str, value: bytes, parts: Mapping[str, bytes]) -> None:
        assert not parts
        self._entries[key] = value

    async def delete(self, key: str) -> bool:
        return self._entries.pop(key, None) is not None

    async def sweep(self) -> bool:
        self._entries.expire()
        return False

    async def close(self) -> None:
        self._entries.clear()
