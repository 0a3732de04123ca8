"""A store in Valkey or Redis, which a fleet of sidecars may share."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from sidecar.errors import SidecarError
from sidecar.store import redis_scripts as scripts
from sidecar.store.backend import Backend, Bounds, StoreError
from sidecar.store.records import blocks_listed

_CONNECTIONS = 16
_MIGRATED_AT_ONCE = 100
# A connection that has been idle may be dead, and one made before a failover may lead to what is now a replica.
_MENDED_BY_RECONNECTING = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError)


class RedisBackend(Backend):
    """It connects at first use, and again after any failure."""

    def __init__(self, url: str, bounds: Bounds, section: str = "") -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=_CONNECTIONS,
                retry=Retry(NoBackoff(), 1),
                retry_on_error=list(_MENDED_BY_RECONNECTING),
            )
            pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, exceptions.RedisError):
            raise SidecarError("--store has a bad port or option; write it as redis://HOST:6379/0") from None
        self._redis: Any = Redis.from_pool(pool)
        self._prefix = f"{scripts.PREFIX}{section}:" if section else scripts.PREFIX
        self._bounds = (max(round(bounds.seconds * 1000), 1), bounds.size)
        self._migrating = asyncio.Lock()
        self._migrated_until = 0.0
        """By the server's clock. Every entry that was last used by then has been migrated."""

    def check(self) -> None:
        """A server that is down now may be up later, and most requests do not need it."""

    async def size(self, keys: Sequence[str]) -> int:
        with _as_store_error():
            async with self._redis.pipeline(transaction=False) as pipeline:
                for key in keys:
                    pipeline.strlen(self._prefix + key)
                return sum(await pipeline.execute())

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        with _as_store_error():
            values: list[bytes | None] = await self._redis.mget([self._prefix + key for key in keys])
        with contextlib.suppress(StoreError):
            await self._run(scripts.MARK_USED, keys)
        return values

    async def put(self, key: str, value: bytes, parts: Mapping[str, bytes]) -> None:
        """Most of a long conversation is there already, so a part is sent only once the server has asked for it."""
        values, sent = list(parts.values()), [b""] * len(parts)
        while missing := await self._run(scripts.PUT, [key, *parts], value, *sent):
            for position in missing:
                sent[position] = values[position]

    async def delete(self, key: str) -> bool:
        await self._migrate_entries()
        return bool(await self._run(scripts.DELETE, [key]))

    async def sweep(self) -> bool:
        await self._migrate_entries()
        return bool(await self._run(scripts.SWEEP, []))

    async def close(self) -> None:
        await self._redis.aclose()

    async def _migrate_entries(self) -> None:
        """Let the records that release 0.2 wrote hold their blocks, so that deleting one response spares another's.

        That release may still be writing, while a fleet is upgraded.
        """
        async with self._migrating:
            has_more = True
            while has_more:
                keys, last_used, has_more = await self._used_after(self._migrated_until)
                for key, record in zip(keys, await self._run(scripts.UNMIGRATED, keys), strict=True):
                    if record:
                        await self._run(scripts.MIGRATE, [key, *blocks_listed(record)])
                self._migrated_until = last_used

    async def _used_after(self, time: float) -> tuple[list[str], float, bool]:
        """The next keys in order of use, when the last of them was used, and whether more may follow."""
        used = f"{self._prefix}used"
        with _as_store_error():
            page = await self._redis.zrangebyscore(used, f"({time}", "+inf", 0, _MIGRATED_AT_ONCE, withscores=True)
            last_used = page[-1][1] if page else time
            names = await self._redis.zrangebyscore(used, f"({time}", last_used)  # a page may end inside a tie
        keys = [name.decode().removeprefix(self._prefix) for name in names]
        return keys, last_used, len(page) == _MIGRATED_AT_ONCE

    async def _run(self, script: str, keys: Sequence[str], *values: bytes) -> Any:
        run = self._redis.register_script(f"local prefix = '{self._prefix}'{script}")
        with _as_store_error():
            return await run([self._prefix + key for key in keys], (*self._bounds, *values))


@contextlib.contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except (exceptions.RedisError, OSError) as error:
        raise StoreError(f"Redis failed: {str(error)[:200]}") from None
