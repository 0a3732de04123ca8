"""A context-free grammar over characters."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

START = "start"
LAST_CHARACTER = 0x10FFFF
MOST_REPEATS = 1000
DEEPEST = 40

Span = tuple[int, int]
"""The first and the last code point of a run."""


class UnsupportedError(Exception):
    """The source is not valid, or says something that no such grammar can."""


@dataclass(frozen=True, slots=True)
class Characters:
    """Any one of them. The spans are in order, and neither touch nor overlap."""

    spans: tuple[Span, ...]

    @classmethod
    def of(cls, spans: Iterable[Span]) -> "Characters":
        joined: list[Span] = []
        for first, last in sorted(spans):
            if joined and first <= joined[-1][1] + 1:
                joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
            else:
                joined.append((first, last))
        return cls(tuple(joined))

    def __contains__(self, code: int) -> bool:
        return any(first <= code <= last for first, last in self.spans)

    def others(self) -> "Characters":
        firsts = [0, *(last + 1 for _, last in self.spans)]
        lasts = [*(first - 1 for first, _ in self.spans), LAST_CHARACTER]
        return Characters(tuple((first, last) for first, last in zip(firsts, lasts, strict=True) if first <= last))

    def without(self, spans: Iterable[Span]) -> "Characters":
        return Characters.of((*self.others().spans, *spans)).others()


@dataclass(frozen=True, slots=True)
class Sequence:
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Alternatives:
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    item: "Node"
    least: int
    most: int | None

    def __post_init__(self) -> None:
        most = self.least if self.most is None else self.most
        if not self.least <= most <= MOST_REPEATS:
            raise UnsupportedError


@dataclass(frozen=True, slots=True)
class Reference:
    name: str


Node = Characters | Sequence | Alternatives | Repeat | Reference


@dataclass(frozen=True, eq=False)
class TextGrammar:
    """Every reference names one of its rules, and so does `START`."""

    rules: Mapping[str, Node]

    def __post_init__(self) -> None:
        level = list(self.rules.values())
        for _ in range(DEEPEST):
            level = [child for node in level for child in children(node)]
        if level:
            raise UnsupportedError


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Sequence | Alternatives):
        return node.items
    if isinstance(node, Repeat):
        return (node.item,)
    return ()
