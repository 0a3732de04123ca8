"""A rule file as it was written, before any name or value is checked. One class for each line of the grammar."""

from dataclasses import dataclass, field

from sidecar.rules.source import Place


@dataclass(slots=True)
class Word:
    """A bare word or number, or a string with its quotes and escapes undone."""

    place: Place
    text: str
    in_quotes: bool = False


@dataclass(slots=True)
class Array:
    place: Place
    items: list["Value"]


@dataclass(slots=True)
class Object:
    place: Place
    pairs: list[tuple[Word, "Value"]]


Value = Word | Array | Object


@dataclass(slots=True)
class RuleLine:
    strength: Word
    setting: Word
    value: Value


@dataclass(slots=True)
class Drop:
    place: Place
    setting: Word


@dataclass(slots=True)
class Option:
    setting: Word
    value: Word
    in_sidecar: Word | None


@dataclass(slots=True)
class When:
    conditions: list[tuple[Word, list[Word]]]
    rules: list[RuleLine | Drop | Option]


Scoped = RuleLine | Drop | Option | When


@dataclass(slots=True)
class Model:
    patterns: list[Word]
    body: list[Scoped]


@dataclass(slots=True)
class AliasBlock:
    name: Word
    target: Word
    body: list[Scoped]


@dataclass(slots=True)
class Sign:
    kind: Word
    texts: list[Word]


@dataclass(slots=True)
class CallerLine:
    name: Word
    signs: list[Sign]


@dataclass(slots=True)
class Expose:
    paths: list[Word]


@dataclass(slots=True)
class Hide:
    paths: list[Word]


@dataclass(slots=True)
class EngineLine:
    kind: Word
    has: list[Word]


@dataclass(slots=True)
class Send:
    place: Place
    route: Word | None
    body: Object
    signs: list[Sign] = field(default_factory=list)


@dataclass(slots=True)
class Expect:
    decision: Word
    value: Value
    in_sidecar: Word | None


@dataclass(slots=True)
class Test:
    name: Word
    steps: list[EngineLine | Send | Expect]


Statement = Scoped | Model | AliasBlock | CallerLine | Expose | Hide | Test
