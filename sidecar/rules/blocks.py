"""The statements of one scope, checked one by one and then against each other."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, product

from sidecar.errors import ConfigError
from sidecar.formats import Catalog
from sidecar.rules import nodes
from sidecar.rules.callers import Callers
from sidecar.rules.options import ABOUT_THE_MODEL, read_option
from sidecar.rules.ruleset import Rule, Situation
from sidecar.rules.settings import CONDITIONS, read_drop, read_rule
from sidecar.rules.source import Errors, Place
from sidecar.rules.values import OneOf, Share

_SUBJECTS = OneOf((*CONDITIONS, "caller"))


def read_scope(
    statements: Iterable[nodes.Scoped], catalog: Catalog, errors: Errors, callers: Callers
) -> tuple[Rule, ...]:
    """The scope's rules, the higher rank first."""
    rules: list[Rule] = []
    for node in statements:
        with errors.caught():
            if not isinstance(node, nodes.When):
                rules.append(_rule(node, catalog))
                continue
            when, named = _condition(node, callers)
            for inner in node.rules:
                with errors.caught():
                    rule = replace(_rule(inner, catalog), when=when, callers=named)
                    _refuse_under_when(rule, inner.setting.place)
                    rules.append(rule)
    rules.sort(key=_rank)
    for _, rivals in groupby(rules, _rank):
        _refuse_conflicts(rivals, errors)
    return tuple(rules)


def _rank(rule: Rule) -> tuple[bool, bool]:
    """A caller's rules come before everyone's, and among either, those that test the request come first."""
    return rule.callers is None, rule.when is None


def _rule(node: nodes.RuleLine | nodes.Drop | nodes.Option, catalog: Catalog) -> Rule:
    if isinstance(node, nodes.Option):
        name = node.setting.text.lower()
        return Rule("option", name, read_option(name, node.value, node.in_sidecar, catalog), node.setting.place)
    if isinstance(node, nodes.Drop):
        return Rule("drop", read_drop(node), None, node.place)
    setting, value = read_rule(node)
    return Rule(node.strength.text.lower(), setting, value, node.strength.place)


def _refuse_under_when(rule: Rule, place: Place) -> None:
    tests_request = rule.when is not None
    if rule.strength == "option" and tests_request:
        cure = "move it out of the block"
        if rule.setting not in ABOUT_THE_MODEL:
            cure += ", or into a `when caller` with no other test"
        raise place.error(f"an option cannot depend on the request; {cure}")
    if rule.strength == "option" and rule.setting in ABOUT_THE_MODEL:
        raise place.error(
            f"{rule.setting} is about the model, so it is the same for every caller; move it out of `when caller`"
        )
    if tests_request and rule.setting in CONDITIONS:
        raise place.error(
            f"`when` tests {rule.setting}, so it cannot set it; "
            "move this rule out of the block, or into a `when caller` with no other test"
        )


def _condition(node: nodes.When, callers: Callers) -> tuple[frozenset[Situation] | None, frozenset[str] | None]:
    """The situations in which it holds, and the callers for whom. None: all."""
    tested: dict[str, frozenset[str]] = {}
    for subject, words in node.conditions:
        name = _SUBJECTS.read("`when`", subject)
        if name in tested:
            raise subject.place.error(f"{name} is tested twice; alternatives are joined by commas")
        if name == "caller":
            tested[name] = frozenset(map(callers.named, words))
        else:
            tested[name] = frozenset(CONDITIONS[name].read(name, word) for word in words)
    named = tested.pop("caller", None)
    if not tested:
        return None, named
    return _situations(*(tested.get(name) for name in CONDITIONS)), named


@lru_cache(256)
def _situations(*tested: frozenset[str] | None) -> frozenset[Situation]:
    """Every situation in which a condition holds. There are few, which makes overlap a matter of comparing sets."""
    choices = zip(tested, CONDITIONS.values(), strict=True)
    return frozenset(map(Situation._make, product(*(words or (*choice.words, None) for words, choice in choices))))


def _refuse_conflicts(rules: Iterable[Rule], errors: Errors) -> None:
    """Among rules of one rank, no two that can hold at once may disagree."""
    rivals: dict[tuple[str, str], list[Rule]] = {}
    for rule in rules:
        earlier = rivals.setdefault((rule.strength, rule.setting), [])
        with errors.caught():
            for other in earlier:
                if _overlap(rule, other) and _spelled(rule) != _spelled(other):
                    raise _conflict(other, rule)
            if not any((rule.when, rule.callers) == (other.when, other.callers) for other in earlier):
                earlier.append(rule)


def _overlap(one: Rule, other: Rule) -> bool:
    if one.callers and other.callers and one.callers.isdisjoint(other.callers):
        return False
    return one.when is None or other.when is None or not one.when.isdisjoint(other.when)


def _spelled(rule: Rule) -> str:
    """A value as text, by which `true` and `1` differ, though Python holds them equal."""
    if rule.strength == "option" or rule.setting in CONDITIONS or isinstance(rule.value, Share):
        return str(rule.value)
    return json.dumps(rule.value, sort_keys=True, ensure_ascii=False)


def _conflict(first: Rule, second: Rule) -> ConfigError:
    what = second.setting
    if second.strength != "option":
        what = f"{second.strength} {what}"
    message = f"conflicting rules: {what} is {_spelled(second)} here and {_spelled(first)} at {first.place.origin}"
    if first.when and second.when and first.when != second.when:
        example = min(first.when & second.when, key=lambda each: (-each.count(None), str(each)))
        both = " and ".join(f"{name} {word}" for name, word in zip(CONDITIONS, example, strict=True) if word)
        message += f"; both hold for a request with {both}, so narrow one `when` with `and`"
    return ConfigError(f"{second.place.report(message)}\n{first.place.report('the other rule is here', 'note')}")
