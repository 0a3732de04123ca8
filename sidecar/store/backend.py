"""What the store needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sidecar.errors import SidecarError

ENTRY_BYTES = 200
"""What an entry counts for besides its value: its key, and its place in the indexes."""
HOLD_BYTES = 50
"""What an entry counts for besides, for each part that it holds."""


class StoreError(SidecarError):
    """The store cannot be used just now. The message holds no key, password or stored text."""


class Bounds(NamedTuple):
    size: int
    seconds: float


class Backend(ABC):
    """Values under keys. Every method may raise StoreError.

    An entry may hold parts: further entries, which others may hold too, and which go with the last that holds them.

    Reading or putting an entry counts as using it and its parts. An entry goes when it has not been used for
    `Bounds.seconds`, and those unused for longest go when all together pass `Bounds.size`.
    """

    @abstractmethod
    def check(self) -> None:
        """Refuse, at start, a setting that can never work."""

    @abstractmethod
    async def size(self, keys: Sequence[str]) -> int:
        """At least as many bytes as `get` would return."""

    @abstractmethod
    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """It also works while nothing can be written."""

    @abstractmethod
    async def put(self, key: str, value: bytes, parts: Mapping[str, bytes]) -> None:
        """All or nothing. The entry takes the place of one with its key. A part's value never changes."""

    @abstractmethod
    async def delete(self, key: str) -> bool:
        """Whether the entry was there."""

    @abstractmethod
    async def sweep(self) -> bool:
        """Erase some of what has expired. True if there may be more."""

    @abstractmethod
    async def close(self) -> None: ...


def counted_size(value: bytes, parts: int = 0) -> int:
    """What an entry that holds this many parts counts for against `Bounds.size`."""
    return len(value) + ENTRY_BYTES + parts * HOLD_BYTES
