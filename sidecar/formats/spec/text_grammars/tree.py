"""A context-free grammar over characters."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

START = "start"
LAST_CHARACTER = 0x10FFFF
DEEPEST = 40

Span = tuple[int, int]
"""The first and the last code point of a run."""


class UnsupportedError(Exception):
    """The source is not valid, or says something that no such grammar can. The message says which."""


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
        if self.most is not None and self.most < self.least:
            raise UnsupportedError("a repeat's range runs backwards")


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
            raise UnsupportedError(f"it is nested more than {DEEPEST} levels deep")

    @cached_property
    def nesting(self) -> frozenset[str]:
        """The rules that stand inside themselves, or lead to one that does."""
        needs = {name: set(_references(node)) for name, node in self.rules.items()}
        order = TopologicalSorter(needs)
        with suppress(CycleError):
            order.prepare()
        while flat := order.get_ready():
            order.done(*flat)
            for name in flat:
                del needs[name]
        return frozenset(needs)


def _references(node: Node) -> Iterator[str]:
    if isinstance(node, Reference):
        yield node.name
    for child in children(node):
        yield from _references(child)


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Sequence | Alternatives):
        return node.items
    if isinstance(node, Repeat):
        return (node.item,)
    return ()
