"""A store in Valkey or Redis, which a fleet of sidecars may share."""

from collections.abc import Mapping, Sequence
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from sidecar.errors import SidecarError
from sidecar.store.backend import ENTRY_BYTES, Backend, Bounds, StoreError

_PREFIX = "sidecar:1:"  # with the version of what is stored
_CONNECTIONS = 16

# The server expires entries itself. Two indexes bound their size without touching its `maxmemory`: `used` orders the
# keys by the server's clock, and `sizes` has each one's size, and their sum under ''.
_COMMON = f"""
local used, sizes = '{_PREFIX}used', '{_PREFIX}sizes'
local lifetime, limit = tonumber(ARGV[1]), tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local function mark_used(key)
    if redis.call('PEXPIRE', key, lifetime) == 0 then return 0 end
    redis.call('ZADD', used, now, key)
    return 1
end

local function remove(key)
    redis.call('HINCRBY', sizes, '', 0 - (redis.call('HGET', sizes, key) or 0))
    redis.call('HDEL', sizes, key)
    redis.call('ZREM', used, key)
    return redis.call('DEL', key)
end

local function finish(result)
    redis.call('PEXPIRE', used, lifetime)
    redis.call('PEXPIRE', sizes, lifetime)
    return result
end
"""
_GET = """
local values = {}
for i, key in ipairs(KEYS) do values[i] = mark_used(key) == 1 and redis.call('GET', key) end
return finish(values)
"""
_MARK = """
local found = {}
for i, key in ipairs(KEYS) do found[i] = mark_used(key) end
return finish(found)
"""
_PUT = f"""
for i, key in ipairs(KEYS) do
    local value = ARGV[i + 2]
    remove(key)
    redis.call('SET', key, value)
    mark_used(key)
    redis.call('HSET', sizes, key, #value + {ENTRY_BYTES})
    redis.call('HINCRBY', sizes, '', #value + {ENTRY_BYTES})
end
for _, key in ipairs(redis.call('ZRANGEBYSCORE', used, '-inf', now - lifetime, 'LIMIT', 0, 1000)) do remove(key) end
while tonumber(redis.call('HGET', sizes, '') or 0) > limit do
    local oldest = redis.call('ZRANGE', used, 0, 0)[1]
    if oldest then remove(oldest) else redis.call('DEL', sizes) end
end
return finish(0)
"""
_DELETE = "return finish(remove(KEYS[1]))"


class RedisBackend(Backend):
    """Each step is a script, and so atomic. It connects at first use, and again after any failure."""

    def __init__(self, url: str, bounds: Bounds) -> None:
        try:
            # One retry, since a connection that has been idle may be dead.
            pool = BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS, retry=Retry(NoBackoff(), 1))
            pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):
            raise SidecarError("--store has a bad port or option; write it as redis://HOST:6379/0") from None
        self._redis = Redis.from_pool(pool)
        self._bounds = (max(round(bounds.seconds * 1000), 1), bounds.size)
        self._scripts = {body: self._redis.register_script(_COMMON + body) for body in (_GET, _MARK, _PUT, _DELETE)}

    def check(self) -> None:
        """A server that is down now may be up later, and most requests do not need it."""

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return [value or None for value in await self._run(_GET, keys)]

    async def put(self, entries: Mapping[str, bytes]) -> None:
        if len(entries) > 1:  # most of a long conversation is there already, and need not be sent
            found = await self._run(_MARK, list(entries))
            entries = {key: entries[key] for key, is_there in zip(entries, found, strict=True) if not is_there}
        await self._run(_PUT, list(entries), *entries.values())

    async def delete(self, key: str) -> bool:
        return bool(await self._run(_DELETE, [key]))

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(self, script: str, keys: Sequence[str], *values: bytes) -> Any:
        try:
            return await self._scripts[script]([_PREFIX + key for key in keys], (*self._bounds, *values))
        except (RedisError, OSError) as error:
            raise StoreError(f"Redis failed: {str(error)[:200]}") from None
