"""Checks a finished text against its grammar, which an engine may not have enforced.

This is Earley's recogniser, which remembers its moves. So where no rule stands inside itself, a long text costs one
look-up for each character. Lark's own parser is of no use here: it has no bound on its time, and this runs on the event
loop.
"""

from collections.abc import Container
from dataclasses import dataclass, field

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

_FREE_STEPS = 50_000
_STEPS_PER_CHARACTER = 30
_MOST_STEPS = 400_000


class UndecidedError(Exception):
    """The text is too long for a grammar that can read it in so many ways."""


def matches_grammar(grammar: TextGrammar, text: str) -> bool:
    """Raises UndecidedError."""
    steps = min(_FREE_STEPS + _STEPS_PER_CHARACTER * len(text), _MOST_STEPS)
    try:
        return _Recogniser(grammar, grammar.nesting, steps).matches(text)
    except UndecidedError:  # writing rules in place can double the work at every level
        return _Recogniser(grammar, grammar.rules, steps).matches(text)


@dataclass(eq=False, slots=True)
class _Rest:
    """What is left of a rule: a node, of which `done` items or repeats have been read, and what follows it."""

    node: Node
    done: int
    then: "_Rest | None"


@dataclass(eq=False, slots=True)
class _Call:
    """One rule, begun at one place in the text."""

    callers: list["_Item"] = field(default_factory=list)


_Item = tuple[_Rest | None, _Call]


@dataclass(eq=False, slots=True)
class _State:
    expected: list[tuple[Characters, _Item]] = field(default_factory=list)
    may_end: bool = False
    moves: dict[str, "_State"] = field(default_factory=dict)


class _Recogniser:
    def __init__(self, grammar: TextGrammar, called: Container[str], steps: int) -> None:
        """Rules that are not `called` are read as if they were written in place, so that more states come again."""
        self._called = called
        self._grammar = grammar
        self._steps_left = steps
        self._whole = _Call()
        self._rests: dict[tuple[int, int, _Rest | None], _Rest] = {}
        self._states: dict[frozenset[_Item], _State] = {}

    def matches(self, text: str) -> bool:
        state = self._state([(self._rest(self._grammar.rules[START], None), self._whole)])
        for character in text:
            state = state.moves.get(character) or self._move(state, character)
        return state.may_end

    def _move(self, state: _State, character: str) -> _State:
        self._spend(len(state.expected))
        code = ord(character)
        items = frozenset(item for characters, item in state.expected if code in characters)
        if items not in self._states:
            self._states[items] = self._state(list(items))
        state.moves[character] = self._states[items]
        return self._states[items]

    def _state(self, pending: list[_Item]) -> _State:
        """Follows the items as far as they go without reading a character."""
        state = _State()
        seen: set[_Item] = set()
        begun: dict[str, _Call] = {}
        while pending:
            self._spend(1)
            rest, call = item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            if rest is None:
                pending += call.callers
            elif isinstance(rest.node, Characters):
                state.expected.append((rest.node, (rest.then, call)))
            elif isinstance(rest.node, Reference) and rest.then and rest.node.name in self._called:
                name = rest.node.name
                if name not in begun:
                    begun[name] = _Call()
                    pending.append((self._rest(self._grammar.rules[name], None), begun[name]))
                begun[name].callers.append((rest.then, call))
                if (None, begun[name]) in seen:  # it has ended already, with no text
                    pending.append((rest.then, call))
            else:
                pending += [(following, call) for following in self._unfolded(rest)]
        state.may_end = (None, self._whole) in seen
        return state

    def _unfolded(self, rest: _Rest) -> list[_Rest | None]:
        node, done, then = rest.node, rest.done, rest.then
        match node:
            case Reference(name):
                return [self._rest(self._grammar.rules[name], then)]
            case Alternatives(items):
                return [self._rest(item, then) for item in items]
            case Sequence(items) if done < len(items):
                is_last = done == len(items) - 1
                return [self._rest(items[done], then if is_last else self._rest(node, then, done + 1))]
            case Repeat(item, least, most) if done != most:
                count = min(done + 1, least) if most is None else done + 1
                again = self._rest(item, then if count == most else self._rest(node, then, count))
                return [again, then] if done >= least else [again]
        return [then]

    def _rest(self, node: Node, then: _Rest | None, done: int = 0) -> _Rest:
        """Equal ones are the same object, which is how a state is known again."""
        key = (id(node), done, then)
        if key not in self._rests:
            self._rests[key] = _Rest(node, done, then)
        return self._rests[key]

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise UndecidedError
