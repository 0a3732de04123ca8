"""What is kept of a response, and under which keys.

Each turn of a conversation repeats the one before it. So its items are cut into blocks, at places that depend only on
what came before, and a block's key is made from its content. A later turn finds the earlier blocks there, and adds its
own. Each response lists all its blocks, so it is read in two steps however long the conversation is, and it outlives
the deletion of the responses before it.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Collection, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.jsonio import Json, Members
from sidecar.store.backend import Backend, Bounds, StoreError

log = logging.getLogger(__name__)

T = TypeVar("T")

BLOCK_BYTES = 8 * 1024
PATIENCE_SECONDS = 3.0
REST_SECONDS = 5.0
"""After a failure nothing is saved for this long, so that a store which hangs does not hold up every reply."""
_PACKED_IN_A_THREAD = 2**20  # bytes

_ITEMS = msgspec.json.Decoder(list[Raw])


class Owner:
    """Whoever holds one API key, or none. Every key in the store depends on it, so owners share no entry."""

    def __init__(self, api_key: str) -> None:
        self._secret = hashlib.sha256(api_key.encode(errors="surrogatepass")).digest()

    def response_key(self, response_id: str) -> str:
        return self._key(b"r", response_id.encode())

    def block_key(self, block: bytes) -> str:
        return self._key(b"b", block)

    def _key(self, kind: bytes, content: bytes) -> str:
        digest = hashlib.sha256(self._secret + kind)
        digest.update(content)
        return digest.hexdigest()[:32]


class Conversation(NamedTuple):
    input: list[Raw]
    """All that the model was given but the instructions, with the earlier turns."""
    output: list[Raw]


class _Record(msgspec.Struct, array_like=True):
    members: dict[str, bytes]
    """Of the response object, as JSON."""
    long_members: dict[str, str]
    """The keys of the blocks that hold its long echoes, such as `tools`."""
    input_blocks: list[str]
    last_input: bytes
    """The items after the last full block."""


_RECORD = msgspec.msgpack.Decoder(_Record)


class ResponseStore:
    """Reading raises StoreError if the backend fails or hangs. A response that has lost a block is not there."""

    def __init__(self, backend: Backend, bounds: Bounds) -> None:
        self._backend = backend
        self._largest = bounds.size // 2  # one request must not push out what all the others use
        self._rests_until = 0.0
        self._failing = False

    def check(self) -> None:
        self._backend.check()

    async def save(self, owner: Owner, response: Json, items: Sequence[Raw]) -> bool:
        """Whether it was saved."""
        members = {name: jsonio.dumps(value) for name, value in response.items()}
        size = sum(map(len, items)) + sum(map(len, members.values()))
        if size > self._largest or time.monotonic() < self._rests_until:
            return False
        if size > _PACKED_IN_A_THREAD:
            entries = await asyncio.to_thread(_packed, owner, response["id"], members, items)
        else:
            entries = _packed(owner, response["id"], members, items)
        try:
            await self._within_patience(self._backend.put(entries))
        except StoreError:
            return False
        return True

    async def response(self, owner: Owner, response_id: str) -> Members | None:
        record = (await self._records(owner, [response_id])).get(response_id)
        blocks = await self._blocks(list(record.long_members.values())) if record else None
        if record is None or blocks is None:
            return None
        members = record.members | dict(zip(record.long_members, blocks, strict=True))
        return {name: Raw(value) for name, value in members.items()}

    async def conversation(self, owner: Owner, response_id: str) -> Conversation | None:
        record = (await self._records(owner, [response_id])).get(response_id)
        blocks = await self._blocks(record.input_blocks) if record else None
        if record is None or blocks is None:
            return None
        items = [item for block in (*blocks, record.last_input) for item in _ITEMS.decode(block)]
        return Conversation(items, _ITEMS.decode(record.members["output"]))

    async def outputs(self, owner: Owner, response_ids: Collection[str]) -> dict[str, list[Raw]]:
        """The output items of those responses that are there."""
        records = await self._records(owner, response_ids)
        return {response_id: _ITEMS.decode(record.members["output"]) for response_id, record in records.items()}

    async def delete(self, owner: Owner, response_id: str) -> bool:
        """Whether it was there. Its blocks may be other responses' too, so they stay until they go unused."""
        return await self._within_patience(self._backend.delete(owner.response_key(response_id)))

    async def close(self) -> None:
        await self._backend.close()

    async def _records(self, owner: Owner, response_ids: Collection[str]) -> dict[str, _Record]:
        values = await self._get([owner.response_key(response_id) for response_id in response_ids])
        try:
            return {name: _RECORD.decode(value) for name, value in zip(response_ids, values, strict=True) if value}
        except msgspec.DecodeError:
            raise StoreError("a stored response is damaged") from None

    async def _blocks(self, keys: Sequence[str]) -> list[bytes] | None:
        blocks = [block for block in await self._get(keys) if block is not None]
        return blocks if len(blocks) == len(keys) else None

    async def _get(self, keys: Sequence[str]) -> list[bytes | None]:
        if not keys:
            return []
        return await self._within_patience(self._backend.get(keys))

    async def _within_patience(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                result = await work
        except TimeoutError:
            raise self._failed(StoreError(f"no answer within {PATIENCE_SECONDS:g} s")) from None
        except StoreError as error:
            raise self._failed(error) from None
        if self._failing:
            log.info("the store works again")
        self._failing, self._rests_until = False, 0.0
        return result

    def _failed(self, error: StoreError) -> StoreError:
        if not self._failing:
            log.warning(
                "the store has failed, so responses are not kept and cannot be continued: %s; mend what --store names",
                error,
            )
        self._failing, self._rests_until = True, time.monotonic() + REST_SECONDS
        return error


def _packed(owner: Owner, response_id: str, members: dict[str, bytes], items: Sequence[Raw]) -> dict[str, bytes]:
    entries: dict[str, bytes] = {}

    def add_block(block: bytes) -> str:
        key = owner.block_key(block)
        entries[key] = block
        return key

    is_long = [name for name, value in members.items() if len(value) >= BLOCK_BYTES and name != "output"]
    long_members = {name: add_block(members.pop(name)) for name in is_long}
    input_blocks, waiting, size = [], [], 0
    for item in items:
        waiting.append(item)
        size += len(item)
        if size >= BLOCK_BYTES:
            input_blocks.append(add_block(jsonio.dumps(waiting)))
            waiting, size = [], 0
    record = _Record(members, long_members, input_blocks, jsonio.dumps(waiting))
    entries[owner.response_key(response_id)] = msgspec.msgpack.encode(record)
    return entries
