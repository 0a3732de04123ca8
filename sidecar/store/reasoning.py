"""Remembers the reasoning of replies. Every request can do without it, so none waits for a backend that is unwell."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Coroutine, Sequence
from typing import Any, NamedTuple, TypeVar

from sidecar.store.backend import Backend, Bounds, StoreError, counted_size

log = logging.getLogger(__name__)

T = TypeVar("T")

WAIT_SECONDS = 0.1
"""For a look-up. After one that took longer, no request waits until the backend has been seen to answer in time."""
PATIENCE_SECONDS = 3.0
_LARGEST = 2**20  # bytes, which is more than any model reasons in one turn
_MOST_UNFINISHED = 256


class Remembered(NamedTuple):
    key: str
    reasoning: str


class ReasoningStore:
    """It has a backend to itself, so it takes neither room nor time from the responses, whose routes cannot read it."""

    def __init__(self, backend: Backend, bounds: Bounds) -> None:
        self._backend = backend
        self._largest = min(bounds.size // 2, _LARGEST)
        self._answers_in_time = True
        self._failing = False
        self._unfinished: set[asyncio.Task[Any]] = set()
        self._unwritten: dict[str, bytes] = {}
        """A client's next request may overtake the write."""

    def remember(self, entry: Remembered) -> None:
        """It is written in the background, and takes the place of what the key had."""
        value = entry.reasoning.encode(errors="replace")
        if counted_size(value) <= self._largest and len(self._unfinished) < _MOST_UNFINISHED:
            self._unwritten[entry.key] = value
            self._start(self._write(entry.key, value))

    async def recall(self, keys: Sequence[str]) -> dict[str, str]:
        """The reasoning under those keys that have some."""
        if len(self._unfinished) >= _MOST_UNFINISHED:
            return {}
        unwritten = {key: self._unwritten[key] for key in keys if key in self._unwritten}
        reading = self._start(self._read(keys))  # also if nobody waits for it, since it shows how the backend is
        if self._answers_in_time:
            await asyncio.wait([reading], timeout=WAIT_SECONDS)
        if not reading.done():
            self._answers_in_time = False
            return {}
        return {key: value.decode(errors="replace") for key, value in (reading.result() | unwritten).items()}

    async def forget(self, key: str) -> None:
        """It may raise StoreError, and has no time limit of its own."""
        if key in self._unwritten:
            await asyncio.wait(self._unfinished)
        await self._backend.delete(key)

    async def sweep(self) -> None:
        with contextlib.suppress(StoreError, TimeoutError):
            while await asyncio.wait_for(self._backend.sweep(), PATIENCE_SECONDS):
                pass

    async def close(self) -> None:
        if self._unfinished:
            await asyncio.wait(self._unfinished)
        await self._backend.close()

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    async def _read(self, keys: Sequence[str]) -> dict[str, bytes]:
        values = await self._unless_it_fails(self._backend.get(keys))
        return {key: value for key, value in zip(keys, values or (), strict=False) if value}

    async def _write(self, key: str, value: bytes) -> None:
        try:
            await self._unless_it_fails(self._backend.put(key, value, {}))
        finally:
            if self._unwritten.get(key) is value:
                del self._unwritten[key]

    async def _unless_it_fails(self, work: Awaitable[T]) -> T | None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                result = await work
        except (StoreError, TimeoutError) as error:
            if not self._failing:
                cause = str(error) or f"no answer within {PATIENCE_SECONDS:g} s"
                log.warning(
                    "the store has failed, so reasoning may not be restored: %s; mend what --store names", cause
                )
            self._failing = True
            return None
        if time.monotonic() - began < WAIT_SECONDS:
            self._answers_in_time = True
        return result
