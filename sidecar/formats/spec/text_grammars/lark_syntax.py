"""Reads a Lark grammar: rules, terminals, `%ignore` and `%import common`.

Lark's own loader is not given a client's text, since it opens the files that the text names, and expands each optional
item into two rules.
"""

import json
import re
from functools import cache
from importlib import resources

from lark import Lark, Token, Tree, UnexpectedInput

from sidecar.formats.spec.text_grammars.regex_syntax import read_regex
from sidecar.formats.spec.text_grammars.tree import (
    START,
    Alternatives,
    Node,
    Reference,
    Repeat,
    Sequence,
    TextGrammar,
    UnsupportedError,
)

_SYNTAX = r"""
start: (_statement? _NEWLINE)*
_statement: definition | import_one | import_many | ignore
ignore: "%ignore" choice
definition: _MODIFIER? NAME _PRIORITY? ":" choice
import_one: "%import" "common" "." NAME ("->" NAME)?
import_many: "%import" "common" "(" NAME ("," NAME)* ")"

choice: _branch (_OR _branch)*
_branch: sequence alias?
alias: "->" NAME
sequence: _item*
_item: _atom | repeat | counted
repeat: _atom OPERATOR
counted: _atom "~" NUMBER (".." NUMBER)?
_atom: "(" choice ")" | optional | span | STRING | REGEX | NAME
optional: "[" choice "]"
span: STRING ".." STRING

NAME: /[A-Za-z_][A-Za-z0-9_]*/
NUMBER: /[0-9]{1,9}/
OPERATOR: /[?*+]/
STRING: /"(\\.|[^"\\\n])*"i?/
REGEX: /\/(\\.|[^\/\\\n])+\/[imsux]*/
_MODIFIER: /!\??|\?/
_PRIORITY: /\.-?[0-9]+/
_OR.2: /(\r?\n\s*)?\|/
_NEWLINE: /\r?\n\s*/
%ignore /[ \t]+|(\/\/|#)[^\n]*/
"""
_REPEATS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "u": re.UNICODE, "x": re.VERBOSE}
_COMMON = "common."
_IGNORED = "%IGNORE"
_SKIPPED = Repeat(Reference(_IGNORED), 0, None)
_ESCAPED_STRING = r'ESCAPED_STRING: /"([^"\\\n]|\\.)*"/'  # the library's own looks behind

Definitions = dict[str, Tree[Token] | Reference]


def read_lark(source: str) -> TextGrammar:
    return _LarkReader(_definitions(source)).grammar()


class _LarkReader:
    """Reads the definitions that `start` leads to. Those of Lark's library have `_COMMON` before their names."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._ignores = _IGNORED in definitions
        self._wanted = [START, _IGNORED] if self._ignores else [START]

    def grammar(self) -> TextGrammar:
        rules: dict[str, Node] = {}
        for name in self._wanted:  # grows as it goes
            if name not in rules:
                rules[name] = self._rule(name)
        return TextGrammar(rules)

    def _rule(self, name: str) -> Node:
        scope = _COMMON if name.startswith(_COMMON) else ""
        definition = (_common() if scope else self._definitions).get(name.removeprefix(scope))
        if definition is None:
            raise UnsupportedError("it lacks `start`, or a rule or terminal that it uses")
        if isinstance(definition, Reference):
            return self._reference(definition.name)
        node = self._node(definition, scope, skips=self._ignores and not name.isupper() and not scope)
        return Sequence((node, _SKIPPED)) if self._ignores and name == START else node

    def _reference(self, name: str) -> Reference:
        self._wanted.append(name)
        return Reference(name)

    def _node(self, tree: Tree[Token] | Token, scope: str, skips: bool) -> Node:
        """`skips`: ignored text may come before each terminal, as it may in a rule but not inside a terminal."""
        is_terminal = (tree.type != "NAME" or tree.isupper()) if isinstance(tree, Token) else tree.data == "span"
        if skips and is_terminal:
            return Sequence((_SKIPPED, self._node(tree, scope, skips=False)))
        if isinstance(tree, Token):
            return self._reference(scope + tree) if tree.type == "NAME" else _terminal(tree)
        match tree.data, tree.children:
            case "optional", [item]:
                return Repeat(self._node(item, scope, skips), 0, 1)
            case "repeat", [item, operator]:
                return Repeat(self._node(item, scope, skips), *_REPEATS[str(operator)])
            case "counted", [item, *counts]:
                return Repeat(self._node(item, scope, skips), int(str(counts[0])), int(str(counts[-1])))
            case "span", [first, last]:
                return read_regex(f"[{re.escape(_text(str(first)))}-{re.escape(_text(str(last)))}]")
        kept = [child for child in tree.children if isinstance(child, Token) or child.data != "alias"]
        items = tuple(self._node(child, scope, skips) for child in kept)
        if len(items) == 1:
            return items[0]
        return Alternatives(items) if tree.data == "choice" else Sequence(items)


def _terminal(token: Token) -> Node:
    if token.type == "STRING":
        return read_regex(re.escape(_text(token)), re.IGNORECASE if token.endswith("i") else 0)
    pattern, _, letters = token[1:].rpartition("/")
    return read_regex(pattern, sum(_FLAGS[letter] for letter in set(letters)))


def _text(string: str) -> str:
    try:
        text: str = json.loads(string.removesuffix("i"), strict=False)
    except ValueError:
        raise UnsupportedError("a string has an escape that JSON lacks") from None
    return text


def _definitions(source: str) -> Definitions:
    try:
        statements = _parser().parse(source + "\n").children
    except UnexpectedInput as error:
        raise UnsupportedError(f"its line {error.line} is not valid, or uses a template or a directive") from None
    definitions: Definitions = {}
    ignored: list[Tree[Token] | Token] = []
    for statement in statements:
        assert isinstance(statement, Tree)
        names = [str(child) for child in statement.children if isinstance(child, Token)]
        if statement.data == "ignore":
            ignored += statement.children
        elif isinstance(body := statement.children[-1], Tree):
            definitions[names[0]] = body
        elif statement.data == "import_one":
            definitions[names[-1]] = Reference(_COMMON + names[0])
        else:
            definitions |= {name: Reference(_COMMON + name) for name in names}
    if ignored:
        definitions[_IGNORED] = Tree("choice", ignored)
    return definitions


@cache
def _common() -> Definitions:
    library = resources.files("lark.grammars").joinpath("common.lark").read_text(encoding="utf-8")
    return _definitions(f"{library}\n{_ESCAPED_STRING}")


@cache
def _parser() -> Lark:
    return Lark(_SYNTAX, parser="lalr")
