"""Checks a finished text against its grammar, which an engine may not have enforced.

This runs on the event loop, so the grammar becomes one regular expression of bounded size, for Rust's matcher. Where a
bound is met, the text passes: a text that the grammar allows is never refused.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from sidecar.formats.spec.text_grammars.tree import (
    START,
    Alternatives,
    Characters,
    Node,
    Reference,
    Repeat,
    Sequence,
    TextGrammar,
)
from sidecar.schema.patterns import backtracks

_ANY_TEXT = r"[\x{0}-\x{10ffff}]*"
_MOST_NODES = 2000
_DEEPEST = 40
_MOST_STEPS = 5_000_000  # the text's length times the pattern's, which bounds a match at its slowest
_LONGEST_TEXT = 4096
_LONGEST_BACKTRACKED = 256  # each look-around inside another multiplies the time by the text's length
_MOST_BACKTRACKS = 10_000
_MOST_REGEX_BYTES = 2**19
_DIFFERS_BEYOND_ASCII = re.compile(r"\\[wWdDsSbB]")


def matches_grammar(grammar: TextGrammar, text: str) -> bool:
    pattern, states = _pattern_of(grammar)
    return len(text) * states > _MOST_STEPS or _matcher(pattern)(text)


def matches_regex(pattern: str, text: str) -> bool:
    """For one that is no TextGrammar, as with look-around, a back-reference or a Unicode class."""
    longest = _LONGEST_BACKTRACKED if backtracks(pattern) else _LONGEST_TEXT
    if len(text) > longest or (not text.isascii() and _DIFFERS_BEYOND_ASCII.search(pattern)):
        return True
    return _matcher(pattern)(text)


@lru_cache(maxsize=16)
def _matcher(pattern: str) -> Callable[[str], bool]:
    import jsonschema_rs

    options = jsonschema_rs.FancyRegexOptions(
        backtrack_limit=_MOST_BACKTRACKS, size_limit=_MOST_REGEX_BYTES, dfa_size_limit=_MOST_REGEX_BYTES
    )
    try:
        validator = jsonschema_rs.Draft202012Validator({"pattern": f"^(?:{pattern})$"}, pattern_options=options)
    except ValueError:
        return lambda text: True

    def matches(text: str) -> bool:
        try:
            validator.validate(text)
        except jsonschema_rs.ValidationError as error:  # the other kinds say that the matcher gave up
            return not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern)
        except ValueError:  # half a surrogate pair
            pass
        return True

    return matches


@lru_cache(maxsize=16)
def _pattern_of(grammar: TextGrammar) -> tuple[str, int]:
    """With the number of its sets of characters, once every counted repeat is written out."""
    nodes_left, states = _MOST_NODES, 0

    def written(node: Node, inside: tuple[str, ...], depth: int, copies: int) -> str:
        """A rule that stands inside itself becomes any text there."""
        nonlocal nodes_left, states
        nodes_left -= 1
        match node:
            case _ if nodes_left < 0 or depth > _DEEPEST:
                pass
            case Characters(spans):
                states += copies
                return "[" + "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in spans) + "]"
            case Sequence(items):
                return "".join(written(item, inside, depth + 1, copies) for item in items)
            case Alternatives(items):
                return "(?:" + "|".join(written(item, inside, depth + 1, copies) for item in items) + ")"
            case Repeat(item, least, most):
                repeated = written(item, inside, depth + 1, copies * max(most or least, 1))
                return f"(?:{repeated}){{{least},{'' if most is None else most}}}" if repeated else ""
            case Reference(name) if name not in inside:
                return written(grammar.rules[name], (*inside, name), depth + 1, copies)
        states += copies
        return _ANY_TEXT

    return written(Reference(START), (), 0, 1), states
