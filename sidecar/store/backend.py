"""What the store needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sidecar.errors import SidecarError

ENTRY_BYTES = 200
"""What an entry counts for besides its value: its key, and its place in the indexes."""


class StoreError(SidecarError):
    """The store cannot be used just now. The message holds no key, password or stored text."""


class Bounds(NamedTuple):
    size: int
    seconds: float


class Backend(ABC):
    """Values under keys. A key's value never changes. Every method may raise StoreError.

    Reading or putting an entry counts as using it. An entry goes when it has not been used for `Bounds.seconds`, and
    those unused for longest go when all together pass `Bounds.size`.
    """

    @abstractmethod
    def check(self) -> None:
        """Refuse, at start, a setting that can never work."""

    @abstractmethod
    async def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    async def put(self, entries: Mapping[str, bytes]) -> None:
        """All or nothing."""

    @abstractmethod
    async def delete(self, key: str) -> bool:
        """Whether the entry was there."""

    @abstractmethod
    async def close(self) -> None: ...
