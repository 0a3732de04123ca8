"""A rule file as it was written, before any name or value is checked. One class for each line of the grammar."""

from msgspec import Struct

from sidecar.rules.source import Place


class Word(Struct):
    """A bare word or number, or a string with its quotes and escapes undone."""

    place: Place
    text: str
    in_quotes: bool = False


class Array(Struct):
    place: Place
    items: list["Value"]


class Object(Struct):
    place: Place
    pairs: list[tuple[Word, "Value"]]


Value = Word | Array | Object


class RuleLine(Struct):
    strength: Word
    setting: Word
    value: Value


class Drop(Struct):
    place: Place
    setting: Word


class Option(Struct):
    setting: Word
    value: Word
    in_sidecar: Word | None


class When(Struct):
    conditions: list[tuple[Word, list[Word]]]
    rules: list[RuleLine | Drop | Option]


Scoped = RuleLine | Drop | Option | When


class Model(Struct):
    patterns: list[Word]
    body: list[Scoped]


class AliasBlock(Struct):
    name: Word
    target: Word
    body: list[Scoped]


class Sign(Struct):
    kind: Word
    texts: list[Word]


class CallerLine(Struct):
    name: Word
    signs: list[Sign]


class Routes(Struct):
    """An `expose` or a `hide`."""

    hides: bool
    paths: list[Word]


class EngineLine(Struct):
    kind: Word
    has: list[Word]


class Send(Struct):
    place: Place
    route: Word | None
    body: Object
    signs: list[Sign]


class Expect(Struct):
    decision: Word
    value: Value
    in_sidecar: Word | None


class Test(Struct):
    name: Word
    steps: list[EngineLine | Send | Expect]


Statement = Scoped | Model | AliasBlock | CallerLine | Routes | Test
