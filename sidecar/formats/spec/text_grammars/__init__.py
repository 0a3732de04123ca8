"""A grammar for the raw text of one argument, as a custom tool gives it: Lark, or a regular expression.

xgrammar reads both, but not inside a JSON string, where the text is escaped. So they are read into a tree here, which
`tags/texts.py` spells as the model's format needs. Where the tree differs from its source it allows more, never less.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from sidecar.formats.spec.text_grammars.matching import matches_grammar, matches_regex
from sidecar.formats.spec.text_grammars.tree import START, TextGrammar, UnsupportedError
from sidecar.jsonio import Json, as_object, as_text, object_in

__all__ = ["KEYWORD", "GrammarReader", "TextGrammar", "breaks_grammar", "grammars_of", "is_checked_as_regex"]

KEYWORD = "x-description-grammar"
"""In the schema of a strict tool's only argument, `lark` or `regex`: the argument's description is its grammar."""
MOST_CHARACTERS = 8 * 1024
"""Of all the grammars of one request. Reading them holds up the event loop."""
_LONGEST_REGEX = 256  # that is matched as it was written: each look-around in it is compiled and run by itself


class GrammarReader:
    """One for each set of tools."""

    def __init__(self) -> None:
        self._left = MOST_CHARACTERS

    def read(self, syntax: str, definition: str) -> TextGrammar | None:
        """None for a grammar that cannot be enforced."""
        if len(definition) > self._left:
            return None
        self._left -= len(definition)
        return _read(syntax, definition)


def grammars_of(schemas: Mapping[str, Json | None]) -> dict[str, TextGrammar]:
    """The grammars that tools declare with `KEYWORD`. Tools are given and returned by name."""
    reader, grammars = GrammarReader(), {}
    for name, schema in schemas.items():
        if (declared := _declared(schema)) and (grammar := reader.read(declared.syntax, declared.definition)):
            grammars[name] = grammar
    return grammars


def breaks_grammar(schema: Json | None, grammar: TextGrammar | None, arguments: str) -> bool:
    """Whether a call's text is known to miss what its tool declares. `grammar` is the tool's from `grammars_of`."""
    declared = _declared(schema)
    if declared is None:
        return False
    text = as_text(as_object(object_in(arguments)).get(declared.argument))
    if grammar:
        return not matches_grammar(grammar, text)
    return is_checked_as_regex(declared.syntax, declared.definition) and not matches_regex(declared.definition, text)


def is_checked_as_regex(syntax: str, definition: str) -> bool:
    """Of a grammar that cannot be enforced."""
    return syntax == "regex" and len(definition) <= _LONGEST_REGEX


class _Declared(NamedTuple):
    argument: str
    syntax: str
    definition: str


def _declared(schema: Json | None) -> _Declared | None:
    match list(as_object(as_object(schema).get("properties")).items()):
        case [(name, {"type": "string", "description": str(definition)} as argument)] if KEYWORD in argument:
            return _Declared(name, as_text(argument[KEYWORD]), definition)
    return None


@lru_cache(maxsize=16)
def _read(syntax: str, definition: str) -> TextGrammar | None:
    from sidecar.formats.spec.text_grammars.lark_syntax import read_lark
    from sidecar.formats.spec.text_grammars.regex_syntax import read_regex

    try:
        if syntax == "lark":
            return read_lark(definition)
        if syntax == "regex":
            return TextGrammar({START: read_regex(definition)})
    except (UnsupportedError, RecursionError):
        pass
    return None
