"""Reads a regular expression, with the parser of Python's own `re`."""

import re
import warnings
from functools import lru_cache
from re import _parser
from typing import Any

from sidecar.formats.spec.text_grammars.tree import (
    LAST_CHARACTER,
    Alternatives,
    Characters,
    Node,
    Repeat,
    Sequence,
    Span,
    UnsupportedError,
)

_SURROGATES = (0xD800, 0xDFFF)
_BEYOND_ASCII = (0x80, LAST_CHARACTER)
_UPPER, _LOWER, _DIGITS = (0x41, 0x5A), (0x61, 0x7A), (0x30, 0x39)
_CATEGORIES = {
    "DIGIT": Characters.of([_DIGITS]),
    "SPACE": Characters.of([(0x09, 0x0D), (0x20, 0x20)]),
    "WORD": Characters.of([_UPPER, _LOWER, _DIGITS, (0x5F, 0x5F)]),
}


def read_regex(pattern: str, flags: int = 0) -> Node:
    if "[:" in pattern and ":]" in pattern:  # a POSIX class, which Python would read as other characters
        raise UnsupportedError("a regular expression has a POSIX class")
    try:
        with warnings.catch_warnings(action="error"):  # it warns of nested sets
            parsed = _parser.parse(pattern, flags)
    except (re.error, Warning, OverflowError, ValueError):
        raise UnsupportedError(r"a regular expression is not valid, or has a \p class") from None
    return _sequence(parsed, parsed.state.flags)


def _sequence(steps: Any, flags: int) -> Node:
    items = tuple(_step(operation.name, argument, flags) for operation, argument in steps)
    return items[0] if len(items) == 1 else Sequence(items)


def _step(operation: str, argument: Any, flags: int) -> Node:
    match operation, argument:
        case "LITERAL", code:
            return _literal(code, flags)
        case "NOT_LITERAL", code:
            return _writable(Characters.of([(code, code)]).others())
        case "ANY", _:
            return _writable(Characters.of([] if flags & re.DOTALL else [(0x0A, 0x0A)]).others())
        case "IN", members:
            return _writable(_set(members, flags))
        case "BRANCH", (_, branches):
            return Alternatives(tuple(_sequence(branch, flags) for branch in branches))
        case "SUBPATTERN", (_, added, removed, steps):
            return _sequence(steps, (flags | added) & ~removed)
        case "MAX_REPEAT" | "MIN_REPEAT", (least, most, steps):
            return Repeat(_sequence(steps, flags), least, None if most == _parser.MAXREPEAT else most)
        case "AT", place if "BOUNDARY" not in place.name:
            return Sequence(())
    raise UnsupportedError("a regular expression has look-around, a word boundary, a back-reference or the like")


@lru_cache(maxsize=512)
def _literal(code: int, flags: int) -> Characters:
    return _writable(_in_any_case([(code, code)], flags))


def _set(members: Any, flags: int) -> Characters:
    is_negated = members[0][0].name == "NEGATE"
    spans: list[Span] = []
    for operation, argument in members[is_negated:]:
        if operation.name == "LITERAL":
            spans.append((argument, argument))
        elif operation.name == "RANGE":
            spans.append(argument)
        else:
            spans += _category(argument.name, is_negated, flags)
    if is_negated:
        return Characters.of(spans).others()
    return _in_any_case(spans, flags)


def _category(name: str, is_negated: bool, flags: int) -> tuple[Span, ...]:
    """Digits and spaces are ASCII's. A character beyond ASCII may be a letter or not, so it is allowed either way."""
    characters = _CATEGORIES[name.rpartition("_")[2]]
    if "_NOT_" in name:
        characters = characters.others()
    if flags & re.ASCII or not name.endswith("WORD"):
        return characters.spans
    if is_negated:
        return characters.without([_BEYOND_ASCII]).spans
    return (*characters.spans, _BEYOND_ASCII)


def _in_any_case(spans: list[Span], flags: int) -> Characters:
    characters = Characters.of(spans)
    if not flags & re.IGNORECASE:
        return characters
    letters = characters.without(Characters.of([_UPPER, _LOWER]).others().spans)
    twins = [(first ^ 0x20, last ^ 0x20) for first, last in letters.spans]
    if characters.spans[-1][1] >= _BEYOND_ASCII[0]:
        twins.append(_BEYOND_ASCII)
    return Characters.of(spans + twins)


def _writable(characters: Characters) -> Characters:
    writable = characters.without([_SURROGATES])
    if not writable.spans:
        raise UnsupportedError("a class has no characters")
    return writable
