"""Saves, reads and deletes responses, and keeps a failing backend from holding up the replies."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.jsonio import Json, Members
from sidecar.store.backend import Backend, Bounds, StoreError, counted_size
from sidecar.store.reasoning import ReasoningStore, Remembered
from sidecar.store.records import Owner, StoredRecord, pack, read_record

log = logging.getLogger(__name__)

T = TypeVar("T")
Reserve = Callable[[int], None]
"""Is told how many bytes are about to be read into memory, and raises if there is no room for them."""

PATIENCE_SECONDS = 3.0
REST_SECONDS = 5.0
"""After a timeout nothing is saved for this long, so that a store which hangs does not hold up every reply."""
SWEEP_SECONDS = 10.0
_LEAST_SWEEP_SECONDS = 0.1
_TRIAL_SECONDS = 0.5
_TRIAL_KEY = Owner("").response_key("trial")  # no response has that id
_TRIAL_VALUE = bytes(4096)
_MOST_UNCONFIRMED = 10_000
_PACKED_IN_A_THREAD = 2**20  # bytes

_REASONING_KEYS = "sidecar_reasoning_keys"
"""A member of the record that is not the response's. It lets the reasoning be erased with the response."""

_ITEMS = msgspec.json.Decoder(list[Raw])


class StoredConversation(NamedTuple):
    input: list[Raw]
    """All that the model was given but the instructions, with the earlier turns."""
    output: list[Raw]


class ResponseStore:
    """Reading raises StoreError if the backend fails or hangs. A response that has lost a block is not there."""

    def __init__(self, backend: Backend, bounds: Bounds, reasoning: ReasoningStore) -> None:
        """It sweeps and closes `reasoning` too."""
        self.reasoning = reasoning
        self._backend = backend
        self._largest = bounds.size // 2  # one request must not push out what all the others use
        self._sweep_seconds = min(max(bounds.seconds / 2, _LEAST_SWEEP_SECONDS), SWEEP_SECONDS)
        self._rests_until = 0.0
        self._failing = False
        """Whether something has failed since the last save that worked."""
        self._unconfirmed: deque[str] = deque(maxlen=_MOST_UNCONFIRMED)
        """The keys of saves that failed, and may yet have been written. Their clients were told `store: false`."""

    def check(self) -> None:
        self._backend.check()

    def has_room_for(self, items: Sequence[Raw]) -> bool:
        """False if a response to this input is sure to be too large."""
        return sum(map(len, items)) <= self._largest

    async def is_working(self) -> bool:
        """For a reply that has to say `store` before it is saved. After a failure, a trial entry must be written."""
        if not self._failing:
            return True
        if time.monotonic() < self._rests_until:
            return False
        if _TRIAL_KEY not in self._unconfirmed:
            self._unconfirmed.append(_TRIAL_KEY)  # so that a sweep erases it
        try:
            await asyncio.wait_for(self._backend.put(_TRIAL_KEY, _TRIAL_VALUE, {}), _TRIAL_SECONDS)
        except (StoreError, TimeoutError):
            return False
        return True

    async def save(
        self, owner: Owner, response: Json, items: Sequence[Raw], reasoning: Sequence[Remembered] = ()
    ) -> bool:
        """Whether it was saved. Only then is its `reasoning` remembered."""
        if time.monotonic() < self._rests_until:
            return False
        members = {name: jsonio.dumps(value) for name, value in response.items()}
        if reasoning:
            members[_REASONING_KEYS] = jsonio.dumps([entry.key for entry in reasoning])
        if sum(map(len, items)) + sum(map(len, members.values())) > _PACKED_IN_A_THREAD:
            record, blocks = await asyncio.to_thread(pack, owner, members, items)
        else:
            record, blocks = pack(owner, members, items)
        if counted_size(record, len(blocks)) + sum(map(counted_size, blocks.values())) > self._largest:
            return False
        key = owner.response_key(response["id"])
        try:
            await self._within_patience(self._backend.put(key, record, blocks))
        except StoreError:
            self._unconfirmed.append(key)
            return False
        if self._failing:
            log.info("the store works again")
        self._failing = False
        for entry in reasoning:
            self.reasoning.remember(entry)
        return True

    async def response(self, owner: Owner, response_id: str, reserve: Reserve) -> Members | None:
        record = (await self._records(owner, [response_id], reserve)).get(response_id)
        blocks = await self._blocks(list(record.long_members.values()), reserve) if record else None
        if record is None or blocks is None:
            return None
        members = record.members | dict(zip(record.long_members, blocks, strict=True))
        return {name: Raw(value) for name, value in members.items() if name != _REASONING_KEYS}

    async def conversation(self, owner: Owner, response_id: str, reserve: Reserve) -> StoredConversation | None:
        record = (await self._records(owner, [response_id], reserve)).get(response_id)
        blocks = await self._blocks(record.input_blocks, reserve) if record else None
        if record is None or blocks is None:
            return None
        items = [item for block in (*blocks, record.last_input) for item in _ITEMS.decode(block)]
        return StoredConversation(items, _ITEMS.decode(record.members["output"]))

    async def outputs(self, owner: Owner, response_ids: Collection[str], reserve: Reserve) -> dict[str, list[Raw]]:
        """The output items of those responses that are there."""
        records = await self._records(owner, response_ids, reserve)
        return {response_id: _ITEMS.decode(record.members["output"]) for response_id, record in records.items()}

    async def delete(self, owner: Owner, response_id: str) -> bool:
        """Whether it was there. Its blocks go with it, but for those that another response holds."""
        key = owner.response_key(response_id)
        [record] = await self._within_patience(self._backend.get([key]))
        for reasoning_key in _reasoning_keys(record):
            await self._within_patience(self.reasoning.forget(reasoning_key))
        return await self._within_patience(self._backend.delete(key))

    async def keep_sweeping(self) -> None:
        """Erase what expires, whether or not there is traffic. It runs until it is cancelled."""
        while True:
            await self._sweep()
            await asyncio.sleep(self._sweep_seconds)

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._sweep(), PATIENCE_SECONDS)
        await asyncio.gather(self._backend.close(), self.reasoning.close())

    async def _sweep(self) -> None:
        await asyncio.gather(self._sweep_responses(), self.reasoning.sweep())

    async def _sweep_responses(self) -> None:
        with contextlib.suppress(StoreError):
            while await self._within_patience(self._backend.sweep()):
                pass
            for key in list(self._unconfirmed):
                await self._within_patience(self._backend.delete(key))
                with contextlib.suppress(ValueError):  # newer keys have pushed it out
                    self._unconfirmed.remove(key)

    async def _records(self, owner: Owner, response_ids: Collection[str], reserve: Reserve) -> dict[str, StoredRecord]:
        values = await self._get([owner.response_key(response_id) for response_id in response_ids], reserve)
        return {name: read_record(value) for name, value in zip(response_ids, values, strict=True) if value}

    async def _blocks(self, keys: Sequence[str], reserve: Reserve) -> list[bytes] | None:
        blocks = [block for block in await self._get(keys, reserve) if block is not None]
        return blocks if len(blocks) == len(keys) else None

    async def _get(self, keys: Sequence[str], reserve: Reserve) -> list[bytes | None]:
        if not keys:
            return []
        reserve(await self._within_patience(self._backend.size(keys)))
        return await self._within_patience(self._backend.get(keys))

    async def _within_patience(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                result = await work
        except TimeoutError:
            self._rests_until = time.monotonic() + REST_SECONDS
            raise self._failed(StoreError(f"no answer within {PATIENCE_SECONDS:g} s")) from None
        except StoreError as error:
            raise self._failed(error) from None
        self._rests_until = 0.0
        return result

    def _failed(self, error: StoreError) -> StoreError:
        if not self._failing:
            log.warning("the store has failed, so responses may not be kept: %s; mend what --store names", error)
        self._failing = True
        return error


def _reasoning_keys(record: bytes | None) -> list[str]:
    """A damaged record has none, and can still be deleted."""
    try:
        return list(jsonio.loads(read_record(record or b"").members[_REASONING_KEYS]))
    except (StoreError, KeyError, ValueError):
        return []
