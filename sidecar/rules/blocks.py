"""The statements of one scope, checked one by one and then against each other."""

import json
from collections.abc import Iterable
from functools import lru_cache
from itertools import product

from sidecar.errors import ConfigError
from sidecar.formats import Catalog
from sidecar.rules import nodes
from sidecar.rules.ruleset import Rule, Situation
from sidecar.rules.settings import CONDITIONS, read_rule, read_wiring
from sidecar.rules.source import Errors
from sidecar.rules.values import Choice

_SUBJECTS = Choice(tuple(CONDITIONS))


def read_scope(statements: Iterable[nodes.Scoped], catalog: Catalog, errors: Errors) -> tuple[Rule, ...]:
    """The scope's rules, those under `when` first."""
    plain: list[Rule] = []
    conditional: list[Rule] = []
    for node in statements:
        with errors.caught():
            if isinstance(node, nodes.When):
                when = _condition(node)
                for inner in node.rules:
                    with errors.caught():
                        conditional.append(_rule(inner, when))
            elif isinstance(node, nodes.Wiring):
                name = node.setting.text.lower()
                value = read_wiring(name, node.value, node.in_sidecar, catalog)
                plain.append(Rule("wiring", name, value, node.setting.place))
            else:
                plain.append(_rule(node, None))
    _refuse_conflicts(plain, errors)
    _refuse_conflicts(conditional, errors)
    return (*conditional, *plain)


def _rule(node: nodes.RuleLine, when: frozenset[Situation] | None) -> Rule:
    setting, value = read_rule(node)
    if when is not None and setting in CONDITIONS:
        raise node.setting.place.error(f"`when` tests {setting}, so it cannot set it; move this rule out of the block")
    return Rule(node.strength.text.lower(), setting, value, node.strength.place, when)


def _condition(node: nodes.When) -> frozenset[Situation]:
    tested: dict[str, frozenset[str]] = {}
    for subject, words in node.conditions:
        name = _SUBJECTS.read("`when`", subject)
        if name in tested:
            raise subject.place.error(f"{name} is tested twice; alternatives are joined by commas")
        tested[name] = frozenset(CONDITIONS[name].read(name, word) for word in words)
    return _situations(*(tested.get(name) for name in CONDITIONS))


@lru_cache(256)
def _situations(*tested: frozenset[str] | None) -> frozenset[Situation]:
    """Every situation in which a condition holds. There are few, which makes overlap a matter of comparing sets."""
    choices = zip(tested, CONDITIONS.values(), strict=True)
    return frozenset(product(*(words or (*choice.words, None) for words, choice in choices)))


def _refuse_conflicts(rules: list[Rule], errors: Errors) -> None:
    """Among rules of one rank, no two that can hold at once may disagree."""
    rivals: dict[tuple[str, str], list[Rule]] = {}
    for rule in rules:
        earlier = rivals.setdefault((rule.strength, rule.setting), [])
        with errors.caught():
            for other in earlier:
                if _overlap(rule, other) and _spelled(rule) != _spelled(other):
                    raise _conflict(other, rule)
            if not any(rule.when == other.when for other in earlier):
                earlier.append(rule)


def _overlap(one: Rule, other: Rule) -> bool:
    return one.when is None or other.when is None or not one.when.isdisjoint(other.when)


def _spelled(rule: Rule) -> str:
    """A value as text, by which `true` and `1` differ, though Python holds them equal."""
    if rule.strength == "wiring" or rule.setting in CONDITIONS:
        return str(rule.value)
    return json.dumps(rule.value, sort_keys=True, ensure_ascii=False)


def _conflict(first: Rule, second: Rule) -> ConfigError:
    what = second.setting
    if second.strength != "wiring":
        what = f"{second.strength} {what}"
    message = f"conflicting rules: {what} is {_spelled(second)} here and {_spelled(first)} at {first.place.origin}"
    if first.when and second.when and first.when != second.when:
        example = min(first.when & second.when, key=lambda each: (-each.count(None), str(each)))
        both = " and ".join(f"{name} {word}" for name, word in zip(CONDITIONS, example, strict=True) if word)
        message += f"; both hold for a request with {both}, so narrow one `when` with `and`"
    return ConfigError(f"{second.place.report(message)}\n{first.place.report('the other rule is here', 'note')}")
