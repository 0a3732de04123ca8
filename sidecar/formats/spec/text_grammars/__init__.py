"""A grammar for the raw text of one argument, as a custom tool gives it: Lark, or a regular expression.

xgrammar reads both, but not inside a JSON string, where the text is escaped. So they are read into a tree here, which
`tags/texts.py` spells as the model's format needs. Where the tree differs from its source it allows more, never less.
"""

from collections.abc import Mapping
from functools import lru_cache

from sidecar.formats.spec.text_grammars.tree import START, TextGrammar, UnsupportedError
from sidecar.jsonio import Json, as_object, as_text

__all__ = ["KEYWORD", "GrammarReader", "TextGrammar", "grammars_of"]

KEYWORD = "x-description-grammar"
"""In the schema of a strict tool's only argument, `lark` or `regex`: the argument's description is its grammar."""
MOST_CHARACTERS = 8 * 1024
"""Of all the grammars of one request. Reading them holds up the event loop."""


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
        match list(as_object(as_object(schema).get("properties")).values()):
            case [{"type": "string", "description": str(definition)} as argument] if KEYWORD in argument:
                if grammar := reader.read(as_text(argument[KEYWORD]), definition):
                    grammars[name] = grammar
    return grammars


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
