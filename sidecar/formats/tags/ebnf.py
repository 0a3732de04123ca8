"""Pieces of xgrammar's EBNF. Text only ever enters it through `literal`, where nothing in it is syntax."""

import re
from collections.abc import Callable, Collection, Iterable
from itertools import pairwise

from sidecar.formats.parser.codecs.json_text import quoted
from sidecar.formats.tags.nodes import MAX_WHITESPACE

EMPTY = '""'
_NAME = re.compile(r"\w+")
_BASICS = {
    "ws": rf"[ \n\t]{{0,{MAX_WHITESPACE}}}",
    "whole": '"0" | [1-9] [0-9]*',
    "zeros": '("." "0"+)?',
    "integer": '"-"? whole zeros ([eE] "+"? [0-9] [0-9]?)?',
    "number": '"-"? whole ("." [0-9]+)? ([eE] [+-]? [0-9]+)?',
}


class Rules:
    """A grammar as it grows. Equal bodies share one rule, since xgrammar pays for each rule that it compiles."""

    def __init__(self, plain_integers: bool = False) -> None:
        self._bodies = dict(_BASICS)
        if plain_integers:
            self._bodies |= {"zeros": EMPTY, "integer": '"-"? whole'}
        self._names: dict[str, str] = {}

    def add(self, body: str) -> str:
        """The name of a rule with this body."""
        if body not in self._names:
            self._names[body] = self.reserve()
            self.define(self._names[body], body)
        return self._names[body]

    def repeating(self, lead: str, alternatives: Iterable[str]) -> str:
        """The name of a rule for any number of `lead`, and then any one of the alternatives."""
        body = " | ".join(alternatives)
        key = f"({lead})* ({body})"
        if key not in self._names:
            name = self._names[key] = self.reserve()
            self.define(name, f"{body} | {lead} {name}")
        return self._names[key]

    def spaces(self, name: str, followers: str) -> str:
        """The same as `ws`, written out: the rules that xgrammar makes of a repetition have no lookahead.

        Without one, each mask tries the tokens that begin with a space against the whole grammar.
        """
        steps = [f"{name}{count}" for count in range(MAX_WHITESPACE)]
        self.define(name, steps[0])
        for step, rest in pairwise((*steps, "")):
            self.define(step, rf"{EMPTY} | [ \n\t] {rest} (={followers})")
        return name

    def named(self, alternatives: Iterable[str]) -> str:
        """The name of a rule for any one of them."""
        body = either(alternatives)
        return body if body.isidentifier() else self.add(body)

    def reserve(self) -> str:
        """A name for a rule that has to be referred to before it is defined."""
        name = f"r{len(self._bodies)}"
        self._bodies[name] = EMPTY
        return name

    def define(self, name: str, body: str) -> None:
        self._bodies[name] = body

    def text_without(self, markers: Iterable[str]) -> str:
        """Any text that holds none of the markers."""
        listed = ", ".join(map(literal, dict.fromkeys(markers)))
        self.define("text", f"TagDispatch(excludes=({listed},), loop_after_dispatch=false)")
        return "text"

    def other_than(self, words: Collection[str], departure: Callable[[str], str], end: str, begun: str = "") -> str:
        """Any text that is not empty and none of the words, as a tree of their letters.

        `departure` gives the grammar of the text's rest, when its next character is none of those given.
        """
        letters = sorted({word[len(begun)] for word in words if word.startswith(begun) and word != begun})
        alternatives = [f"{literal(each)} {self.other_than(words, departure, end, begun + each)}" for each in letters]
        alternatives.append(self.add(departure("".join(letters))))  # a rule of its own, which xgrammar caches
        if begun and begun not in words:
            alternatives.append(end)
        return self.add(" | ".join(alternatives))

    def render(self, root: str) -> str:
        """Without the rules that nothing names. vLLM parses a grammar twice for each request, and pays for each."""
        used, pending = set(), [root]
        while pending:
            for name in _NAME.findall(pending.pop()):  # a word in a literal may keep a rule, which does no harm
                if name in self._bodies and name not in used:
                    used.add(name)
                    pending.append(self._bodies[name])
        rules = {"root": root} | {name: body for name, body in self._bodies.items() if name in used}
        return "".join(f"{name} ::= {body}\n" for name, body in rules.items())


def literal(text: str) -> str:
    writable = text.encode(errors="replace").decode()  # half a surrogate pair has no bytes that a model could write
    return quoted(writable)


def either(alternatives: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(alternatives))
    if len(distinct) == 1:
        return distinct[0]
    return f"({' | '.join(distinct)})"


def any_literal(texts: Iterable[str]) -> str:
    return either(map(literal, texts))


def any_character_but(characters: str) -> str:
    return "[^" + "".join(f"\\u{ord(character):04x}" for character in dict.fromkeys(characters)) + "]"


def integers(low: int | None, high: int | None) -> str:
    """The integers from `low` to `high`. None is no bound."""
    if low is None and high is None:
        return "integer"
    alternatives = []
    if low is None or low < 0:
        nearest = 1 if high is None else max(-high, 1)
        farthest = None if low is None else -low
        alternatives.append(f'"-" {_naturals(nearest, farthest)}')
    if high is None or high >= 0:
        alternatives.append(_naturals(max(low or 0, 0), high))
    return f"{either(alternatives)} zeros"


def _naturals(low: int, high: int | None) -> str:
    """Cuts the range into blocks such as 1200 to 1599: a prefix, a range for one digit, and any digits after it."""
    blocks = []
    if high is None:
        digits = len(str(low))
        high = 10**digits - 1
        blocks.append(f"[1-9]{' [0-9]' * digits} [0-9]*")
    while low <= high:
        free_digits = 0
        while low and low % 10 ** (free_digits + 1) == 0 and low + 10 ** (free_digits + 1) - 1 <= high:
            free_digits += 1
        step = 10**free_digits
        prefix, first = divmod(low // step, 10)
        count = min(10 - first, (high - low + 1) // step)
        lead = f'"{prefix}" ' if prefix else ""
        blocks.append(f"{lead}[{first}-{first + count - 1}]{' [0-9]' * free_digits}")
        low += count * step
    return either(blocks)
