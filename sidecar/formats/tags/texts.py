"""The EBNF of a string argument that has a grammar of its own."""

import json
from functools import cache
from itertools import groupby

from sidecar.formats.spec.model import CallFormat, Codec
from sidecar.formats.spec.text_grammars.tree import (
    LAST_CHARACTER,
    START,
    Alternatives,
    Characters,
    Node,
    Reference,
    Repeat,
    Sequence,
    TextGrammar,
)
from sidecar.formats.tags.ebnf import EMPTY, Rules, either, literal

NEVER_BARE_IN_JSON = ((0x00, 0x1F), (0x22, 0x22), (0x5C, 0x5C))
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_BEYOND_ASCII = Characters(((0x80, 0xD7FF), (0xE000, LAST_CHARACTER)))
_HEX = "0-9a-fA-F"
_HEX_BEYOND_ASCII = (("0", "0", "89a-fA-F", _HEX), ("0", "1-9a-fA-F", _HEX, _HEX), ("1-9a-fA-F", _HEX, _HEX, _HEX))
_MOST_COUNTED = 128  # past that, a mask can take xgrammar a second, so the count is left to the check


def string_rule(rules: Rules, grammar: TextGrammar, calls: CallFormat, codec: Codec | None) -> str | None:
    """The string with its quotes, if the codec has any. None for Python, which has too many ways to spell one."""
    if codec is Codec.PYTHON:
        return None
    if codec in (Codec.PAIRS, Codec.ELEMENTS):
        return _RawText(rules, grammar).start
    if codec is Codec.LITERAL:
        return rules.add(f"{literal(calls.quote)} {_RawText(rules, grammar).start} {literal(calls.quote)}")
    return rules.add(rf'"\"" {_JsonText(rules, grammar).start} "\""')


class _RawText:
    """Each character stands for itself. Every method gives something that a quantifier may follow."""

    def __init__(self, rules: Rules, grammar: TextGrammar) -> None:
        self._rules = rules
        self._spelled = cache(self._spellings)
        self._names = {name: rules.reserve() for name in grammar.rules}
        for name, node in grammar.rules.items():
            rules.define(self._names[name], self._written(node))
        self.start = self._names[START]

    def _spellings(self, characters: Characters) -> list[str]:
        return [_character_class(characters)]

    def _is_plain(self, character: str) -> bool:
        """Whether it has no other spelling than itself."""
        return True

    def _written(self, node: Node) -> str:
        match node:
            case Characters():
                return either(self._spelled(node))
            case Reference(name):
                return self._names[name]
            case Alternatives(items):
                return either(map(self._written, items))
            case Sequence(items):
                return self._sequence(items)
            case Repeat(item, least, most) if max(least, most or 0) > _MOST_COUNTED:
                return self._written(Repeat(item, min(least, 1), None))
            case Repeat(Characters() as characters, least, None) if least <= 1:
                return self._run(characters, least)
            case Repeat(item, least, most):
                return f"({self._rules.add(self._written(item))}{{{least},{'' if most is None else most}}})"

    def _sequence(self, items: tuple[Node, ...]) -> str:
        pieces: list[str] = []
        for is_text, run in groupby(items, lambda item: self._plain_character(item) is not None):
            if is_text:
                pieces.append(literal("".join(self._plain_character(item) or "" for item in run)))
            else:
                pieces += map(self._written, run)
        return f"({' '.join(pieces)})" if pieces else EMPTY

    def _plain_character(self, node: Node) -> str | None:
        match node:
            case Characters([(first, last)]) if first == last and self._is_plain(chr(first)):
                return chr(first)
        return None

    def _run(self, characters: Characters, least: int) -> str:
        """As one rule that ends in itself, in which xgrammar can settle most tokens ahead of time."""
        name, spellings = self._rules.reserve(), self._spelled(characters)
        self._rules.define(name, " | ".join([EMPTY, *(f"{spelling} {name}" for spelling in spellings)]))
        if least == 0:
            return name
        return f"({either(spellings)} {name})"


class _JsonText(_RawText):
    """The inside of a JSON string."""

    def _is_plain(self, character: str) -> bool:
        return character.isascii() and character.isprintable() and character not in _SHORT_ESCAPES

    def _spellings(self, characters: Characters) -> list[str]:
        bare = characters.without(NEVER_BARE_IN_JSON)
        spellings = [_character_class(bare)] if bare.spans else []
        escapes = [literal(letter) for letter in short_escapes(characters)]
        escapes += ['"u" ' + " ".join(f"[{digits}]" for digits in form) for form in hex_escapes(characters)]
        match characters.spans:
            case [(first, last)] if first == last and first in _BEYOND_ASCII:
                escapes.append(literal(json.dumps(chr(first))[2:-1]))
        if escapes:
            spellings.append(rf'"\\" {self._rules.add(" | ".join(escapes))}')
        return spellings


def short_escapes(characters: Characters) -> list[str]:
    """The letters that may follow a backslash in JSON."""
    return [letter for character, letter in _SHORT_ESCAPES.items() if ord(character) in characters]


def hex_escapes(characters: Characters) -> list[tuple[str, ...]]:
    """The four classes of digits that may follow `\\u`. Characters beyond ASCII get these only if all are allowed."""
    highs_by_lows: dict[str, str] = {}
    for high in range(8):
        if lows := "".join(f"{low:x}" for low in range(16) if high * 16 + low in characters):
            highs_by_lows[lows] = f"{highs_by_lows.get(lows, '')}{high}"
    forms: list[tuple[str, ...]] = [
        ("0", "0", highs, "".join(dict.fromkeys(lows + lows.upper()))) for lows, highs in highs_by_lows.items()
    ]
    if not _BEYOND_ASCII.without(characters.spans).spans:
        forms += _HEX_BEYOND_ASCII
    return forms


def ascii_exceptions(characters: Characters) -> Characters | None:
    """All that a set lacks, if that is a few ASCII characters. xgrammar is quickest with a class that is written so."""
    others = characters.others().without([(0xD800, 0xDFFF)])
    return others if others.spans and others.spans[-1][1] < 0x80 else None


def _character_class(characters: Characters) -> str:
    others = ascii_exceptions(characters)
    return f"[^{_spans(others)}]" if others else f"[{_spans(characters)}]"


def _spans(characters: Characters) -> str:
    return "".join(rf"\U{first:08x}-\U{last:08x}" for first, last in characters.spans)
