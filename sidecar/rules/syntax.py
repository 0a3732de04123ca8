"""Text to nodes, by grammars/rules.lark."""

import json
import re
from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, v_args
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive

from sidecar import shipped
from sidecar.rules import nodes
from sidecar.rules.mistakes import syntax_error
from sidecar.rules.nodes import Word
from sidecar.rules.options import OPTIONS
from sidecar.rules.source import Place, Source

# Bytes that were not UTF-8, as `sidecar.loader.textfile` keeps them. In a comment they do no harm.
_UNDECODED = re.compile("[\udc80-\udcff]")
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4})+|\\.""")
# Backslashes that were meant as they stand, though JSON reads them as escapes.
_UNMEANT_ESCAPE = re.compile(
    r"""
      (?<![\w\\]) [C-PR-Zc-pr-z]: (?:\\\\[\w.-]++)*+ (\\[nrt]) [a-z]  # C:\temp, but not a transcript's "Q:\nA:\n"
    | (?<!\\) (?:\\\\)*+ (?: (\\[bf]) [a-z] | (\\t) [a-z]++ \{ )     # \boxed, \frac and \text{
    """,
    re.VERBOSE,
)
_RESERVED_OPTIONS = (
    *("reasoning_parser", "tool_parser", "reasoning_grammar", "native_thinking", "reasoning_starts"),
    *("thinking_switch", "structural_tag", "tool_schema", "reasoning_field", "tool_stream", "on_missing_call"),
)


def parse_file(source: Source) -> list[nodes.Statement]:
    statements: list[nodes.Statement] = _parse(source, "file")
    return statements


def parse_value(source: Source) -> nodes.Value:
    """A whole text that is one JSON value, read as forgivingly as what follows `send`."""
    value: nodes.Value = _parse(source, "value")
    return value


def _parse(source: Source, start: str) -> Any:
    try:
        tree: Tree[Token] = _parser().parse(source.text, start=start)
    except UnexpectedInput as error:
        raise syntax_error(source, error, _parser().lex(source.text)) from None
    try:
        return _Nodes(source).transform(tree)
    except VisitError as error:
        raise error.orig_exc from None


@cache
def _parser() -> Lark:
    grammar = (shipped.GRAMMARS / "rules.lark").read_text(encoding="utf-8")
    # The basic lexer always takes a whole word; the contextual one would read `defaults` as `default` and `s`.
    return Lark(grammar, parser="lalr", lexer="basic", start=["file", "value"], lexer_callbacks={"WORD": _mark_option})


def _mark_option(token: Token) -> Token:
    if token.lower() in _RESERVED_OPTIONS:
        token.type = "OPTION"
    elif token.lower() in OPTIONS:
        token.type = "LATER_OPTION"
    return token


@v_args(inline=True)
class _Nodes(Transformer_NonRecursive[Token, Any]):
    """Each method is named after a line of the grammar, and gets that line's parts."""

    def __init__(self, source: Source) -> None:
        super().__init__(visit_tokens=False)
        self._source = source

    def __default__(self, data: str, children: list[Any], meta: Any) -> list[Any]:
        return children

    def _place(self, token: Token) -> Place:
        return Place(self._source, token.line or 1, token.column or 1)

    def _word(self, token: Token) -> Word:
        place = self._place(token)
        if token.type == "STRING":
            return Word(place, _unquote(token, place), in_quotes=True)
        return Word(place, str(token))

    word = name = key = _word

    def strings(self, *tokens: Token) -> list[Word]:
        return [self._word(token) for token in tokens]

    def pair(self, *parts: Any) -> tuple[Any, ...]:
        return parts

    condition = pair

    def array(self, bracket: Token, *items: nodes.Value) -> nodes.Array:
        return nodes.Array(self._place(bracket), list(items))

    def object(self, brace: Token, *pairs: tuple[Word, nodes.Value]) -> nodes.Object:
        return nodes.Object(self._place(brace), list(pairs))

    def scope(self, brace: Token, *body: nodes.Scoped) -> list[nodes.Scoped]:
        return list(body)

    def rule(self, strength: Token, setting: Word, value: nodes.Value) -> nodes.RuleLine:
        return nodes.RuleLine(self._word(strength), setting, value)

    def drop(self, keyword: Token, setting: Word) -> nodes.Drop:
        return nodes.Drop(self._place(keyword), setting)

    def option(self, setting: Token, value: Word, sidecar: Token | None) -> nodes.Option:
        return nodes.Option(self._word(setting), value, self._word(sidecar) if sidecar else None)

    def when(self, keyword: Token, conditions: list[Any], brace: Token, rules: list[Any]) -> nodes.When:
        return nodes.When(conditions, rules)

    def model(self, keyword: Token, patterns: list[Word], body: list[nodes.Scoped]) -> nodes.Model:
        return nodes.Model(patterns, body)

    def alias(self, keyword: Token, name: Token, target: Token, body: list[nodes.Scoped] | None) -> nodes.AliasBlock:
        return nodes.AliasBlock(self._word(name), self._word(target), body or [])

    def caller(self, keyword: Token, name: Token, signs: list[nodes.Sign]) -> nodes.CallerLine:
        return nodes.CallerLine(self._word(name), signs)

    def sign(self, kind: Token, *texts: Token) -> nodes.Sign:
        return nodes.Sign(self._word(kind), self.strings(*texts))

    def expose(self, keyword: Token, paths: list[Word]) -> nodes.Routes:
        return nodes.Routes(keyword.type == "HIDE", paths)

    hide = expose

    def test(self, keyword: Token, name: Token, brace: Token, *steps: Any) -> nodes.Test:
        return nodes.Test(self._word(name), list(steps))

    def engine(self, keyword: Token, kind: Word, has: list[Word] | None) -> nodes.EngineLine:
        return nodes.EngineLine(kind, has or [])

    def send(self, keyword: Token, route: Token | None, signs: Any, body: nodes.Object) -> nodes.Send:
        return nodes.Send(self._place(keyword), self._word(route) if route else None, body, signs or [])

    def expect(self, keyword: Token, decision: Word, value: nodes.Value, sidecar: Token | None) -> nodes.Expect:
        return nodes.Expect(decision, value, self._word(sidecar) if sidecar else None)


def _unquote(token: str, place: Place) -> str:
    def at(match: re.Match[str]) -> Place:
        return Place(place.source, place.line, place.column + 1 + match.start(match.lastindex or 0))

    def unescape(match: re.Match[str]) -> str:
        if match[0] == "\\'":
            return "'"
        try:
            return str(json.loads(f'"{match[0]}"'))
        except ValueError:
            raise at(match).error(f"unknown escape `{match[0]}`; write `\\\\` for a backslash") from None

    text = token[1:-1]
    if undecoded := _UNDECODED.search(text):
        raise at(undecoded).error("this is not UTF-8; save the file as UTF-8")
    if unmeant := _UNMEANT_ESCAPE.search(text):
        escape = unmeant[unmeant.lastindex or 0]
        code = ord(json.loads(f'"{escape}"'))
        raise at(unmeant).error(
            f"`{escape}` is an escape, which would break this path or command; "
            f"write `\\{escape}` for a backslash, or `\\u{code:04x}` for the control character"
        )
    return _ESCAPE.sub(unescape, text)
