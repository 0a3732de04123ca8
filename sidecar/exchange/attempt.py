"""What an Exchange asks of its driver."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from sidecar.planner import Plan


class Purpose(Enum):
    RENDER = auto()
    """Have the prompt turned into token ids, for the attempt that follows. It generates nothing."""
    ANSWER = auto()
    RECOVER = auto()
    """The second generation, for what the first left out."""
    COUNT = auto()
    """Have some text's tokens counted, for the usage."""

    @property
    def generates(self) -> bool:
        return self in (Purpose.ANSWER, Purpose.RECOVER)


@dataclass(frozen=True, slots=True)
class Attempt:
    """One request to the engine."""

    path: str
    body: bytes
    purpose: Purpose
    plan: Plan
    """Says how to read the reply."""


class Head(NamedTuple):
    """How the client's reply begins."""

    status: int
    streamed: bool
