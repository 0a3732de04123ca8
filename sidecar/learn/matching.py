"""Whether a structural tag accepts a text, decided without xgrammar, which `serve` does not import.

It knows the formats and the EBNF that `formats.tags` writes for a required call, and refuses what it does not know.
A tag becomes a matcher: from a text and a position to every position at which a match from there can end.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from sidecar.formats.tags import Node

Matcher = Callable[[str, int], set[int]]

_LITERAL = r'"(?:[^"\\]|\\.)*"'
_EBNF_TOKEN = re.compile(
    rf"TagDispatch\(excludes=\((?:{_LITERAL}|[, ])*\), loop_after_dispatch=false\)"
    rf"|{_LITERAL}|\[(?:[^\]\\]|\\.)*\]|\{{[0-9]*,[0-9]*\}}|\(=|\w+|\S"
)
_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None)}


class _UnknownSyntaxError(Exception):
    pass


def accepts(tag: Node, text: str) -> bool:
    try:
        return len(text) in _matcher(tag)(text, 0)
    except (_UnknownSyntaxError, RecursionError):
        return False


def _matcher(node: Node) -> Matcher:
    match node.get("type", "tag"):
        case "const_string":
            return _exactly(node["value"])
        case "regex":
            return _pattern(node["pattern"])
        case "any_text":
            return _text_without(node["excludes"])
        case "sequence":
            return _in_turn([_matcher(element) for element in node["elements"]])
        case "or":
            return _either([_matcher(element) for element in node["elements"]])
        case "optional":
            return _repeated(_matcher(node["content"]), 0, 1)
        case "star":
            return _repeated(_matcher(node["content"]), 0, None)
        case "tag":
            return _in_turn([_exactly(node["begin"]), _matcher(node["content"]), _exactly(node["end"])])
        case "tags_with_separator":
            one = _either([_matcher(entry) for entry in node["tags"]])
            more = _repeated(_in_turn([_exactly(node["separator"]), one]), 0, 0 if node["stop_after_first"] else None)
            return _repeated(_in_turn([one, more]), int(node["at_least_one"]), 1)
        case "grammar":
            return _Grammar(node["grammar"]).rule("root")
    raise _UnknownSyntaxError


def _exactly(literal: str) -> Matcher:
    return lambda text, at: {at + len(literal)} if text.startswith(literal, at) else set()


def _pattern(pattern: str) -> Matcher:
    fullmatch = re.compile(pattern).fullmatch
    return lambda text, at: {end for end in range(at, len(text) + 1) if fullmatch(text, at, end)}


def _one_of_class(characters: str) -> Matcher:
    match = re.compile(characters).match
    return lambda text, at: {at + 1} if match(text, at) else set()


def _text_without(markers: Iterable[str]) -> Matcher:
    def ends(text: str, at: int) -> set[int]:
        completed = [text.index(marker, at) + len(marker) for marker in markers if marker in text[at:]]
        return set(range(at, min(completed, default=len(text) + 1)))

    return ends


def _either(options: Sequence[Matcher]) -> Matcher:
    return lambda text, at: {end for option in options for end in option(text, at)}


def _in_turn(steps: Sequence[Matcher]) -> Matcher:
    def ends(text: str, at: int) -> set[int]:
        positions = {at}
        for step in steps:
            positions = {end for position in positions for end in step(text, position)}
        return positions

    return ends


def _repeated(step: Matcher, least: int, most: int | None) -> Matcher:
    def ends(text: str, at: int) -> set[int]:
        positions = _in_turn([step] * least)(text, at)
        found, count = set(positions), least
        while positions and count != most:
            positions = {end for position in positions for end in step(text, position)} - found
            found |= positions
            count += 1
        return found

    return ends


@lru_cache(maxsize=2)  # a tag holds the same grammar for each tool
def _rule_bodies(source: str) -> dict[str, str]:
    return dict(line.split(" ::= ", 1) for line in source.split("\n") if line)


class _Grammar:
    """EBNF with one rule a line and no left recursion. A rule is read when a match first reaches it."""

    def __init__(self, source: str) -> None:
        self._bodies = _rule_bodies(source)
        self._rules: dict[str, Matcher] = {}
        self._ends: dict[tuple[str, str, int], set[int]] = {}

    def rule(self, name: str) -> Matcher:
        if name not in self._bodies:
            raise _UnknownSyntaxError

        def ends(text: str, at: int) -> set[int]:
            if name not in self._rules:
                self._rules[name] = self._alternatives(_EBNF_TOKEN.findall(self._bodies[name])[::-1])
            if (name, text, at) not in self._ends:
                self._ends[name, text, at] = self._rules[name](text, at)
            return self._ends[name, text, at]

        return ends

    def _alternatives(self, tokens: list[str]) -> Matcher:
        """Takes tokens from the end of the list, up to a closing bracket."""
        options: list[list[Matcher]] = [[]]
        while tokens and (token := tokens.pop()) != ")":
            steps = options[-1]
            if token == "|":
                options.append([])
            elif token == "(=":
                self._alternatives(tokens)  # a hint of what follows, which accepts nothing more or less
            elif token in _COUNTS:
                steps.append(_repeated(steps.pop(), *_COUNTS[token]))
            elif token.startswith("{"):
                least, _, most = token[1:-1].partition(",")
                steps.append(_repeated(steps.pop(), int(least), int(most) if most else None))
            else:
                steps.append(self._atom(token, tokens))
        return _either([_in_turn(steps) for steps in options])

    def _atom(self, token: str, tokens: list[str]) -> Matcher:
        if token == "(":
            return self._alternatives(tokens)
        if token.startswith('"'):
            return _exactly(json.loads(token))
        if token.startswith("["):
            return _one_of_class(token)
        if token.startswith("TagDispatch("):
            return _text_without([json.loads(marker) for marker in re.findall(_LITERAL, token)])
        return self.rule(token)
