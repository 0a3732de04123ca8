"""A grammar for the raw text of one argument, as a custom tool gives it: Lark, or a regular expression.

xgrammar reads both, but not inside a JSON string, where the text is escaped. So they are read into a tree here, which
`tags/texts.py` spells as the model's format needs. Where the tree differs from its source it allows more, never less.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from sidecar.errors import RequestError
from sidecar.formats.spec.text_grammars.backtracking import compiled, matches_regex
from sidecar.formats.spec.text_grammars.matching import UndecidedError, matches_grammar
from sidecar.formats.spec.text_grammars.tree import START, TextGrammar, UnsupportedError
from sidecar.jsonio import Json, as_object, as_text, object_in

__all__ = [
    "KEYWORD",
    "GrammarReader",
    "TextGrammar",
    "UndecidedError",
    "breaks_grammar",
    "grammars_of",
]

KEYWORD = "x-description-grammar"
"""In the schema of a strict tool's only argument, `lark` or `regex`: the argument's description is its grammar."""
MOST_CHARACTERS = 32 * 1024
"""Of all the grammars of one request. Reading them holds up the event loop."""
_MOST_UNENFORCED = 16  # each is compiled by itself


class GrammarReader:
    """One for each set of tools."""

    def __init__(self) -> None:
        self._read: dict[tuple[str, str], TextGrammar | None] = {}
        self._characters = 0
        self._unenforced = 0

    def read(self, syntax: str, definition: str) -> TextGrammar | None:
        """None for a regex that can be checked but not enforced. Raises RequestError where neither can be done."""
        if (syntax, definition) not in self._read:
            try:
                self._read[syntax, definition] = self._read_new(syntax, definition)
            except UnsupportedError as error:
                cause = f"a custom tool's grammar can be neither enforced nor checked, because {error}"
                raise RequestError(f"{cause}: change it, or remove the tool's `format`", "tools") from None
        return self._read[syntax, definition]

    def _read_new(self, syntax: str, definition: str) -> TextGrammar | None:
        self._characters += len(definition)
        if self._characters > MOST_CHARACTERS:
            raise UnsupportedError(f"the request's grammars have more than {MOST_CHARACTERS} characters in all")
        grammar = _read(syntax, definition)
        self._unenforced += grammar is None
        if self._unenforced > _MOST_UNENFORCED:
            raise UnsupportedError(
                f"more than {_MOST_UNENFORCED} of the request's grammars have look-around or the like"
            )
        return grammar


def grammars_of(schemas: Mapping[str, Json | None]) -> dict[str, TextGrammar]:
    """The grammars that tools declare with `KEYWORD`. Tools are given and returned by name."""
    reader, grammars = GrammarReader(), {}
    for name, schema in schemas.items():
        if (declared := _declared(schema)) and (grammar := reader.read(declared.syntax, declared.definition)):
            grammars[name] = grammar
    return grammars


def breaks_grammar(schema: Json | None, grammar: TextGrammar | None, arguments: str) -> bool:
    """Whether a call's text misses what its tool declares. `grammar` is the tool's from `grammars_of`.

    Raises UndecidedError.
    """
    declared = _declared(schema)
    if declared is None:
        return False
    text = as_text(as_object(object_in(arguments)).get(declared.argument))
    if grammar:
        try:
            return not matches_grammar(grammar, text)
        except UndecidedError:  # as with counts inside counts, which Rust's matcher can afford
            if declared.syntax != "regex":
                raise
    return not matches_regex(declared.definition, text)


class _Declared(NamedTuple):
    argument: str
    syntax: str
    definition: str


def _declared(schema: Json | None) -> _Declared | None:
    match list(as_object(as_object(schema).get("properties")).items()):
        case [(name, {"type": "string", "description": str(definition)} as argument)]:
            if argument.get(KEYWORD) in ("lark", "regex"):
                return _Declared(name, argument[KEYWORD], definition)
    return None


@lru_cache(maxsize=16)
def _read(syntax: str, definition: str) -> TextGrammar | None:
    from sidecar.formats.spec.text_grammars.lark_syntax import read_lark
    from sidecar.formats.spec.text_grammars.regex_syntax import read_regex

    if syntax == "lark":
        try:
            return read_lark(definition)
        except RecursionError:
            raise UnsupportedError("it is nested too deeply") from None
    try:
        return TextGrammar({START: read_regex(definition)})
    except (UnsupportedError, RecursionError):
        compiled(definition)
        return None
