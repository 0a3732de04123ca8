"""Rule files to a RuleSet. The statements of a scope are checked one by one, and then against each other."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from itertools import groupby, product

from sidecar import shipped
from sidecar.errors import ConfigError
from sidecar.formats import Catalog
from sidecar.rules import nodes
from sidecar.rules.callers import Caller, Callers
from sidecar.rules.cases import RuleTest, read_test
from sidecar.rules.options import ABOUT_THE_MODEL, read_option
from sidecar.rules.pattern import Pattern
from sidecar.rules.ruleset import Alias, Layer, Rule, RuleBlock, RuleSet, Situation
from sidecar.rules.settings import CONDITIONS, read_drop, read_rule
from sidecar.rules.source import Errors, Place, Source, quoted, with_line_feeds
from sidecar.rules.syntax import parse_file
from sidecar.rules.values import OneOf, Share

_BUILTIN = "builtin.rules"
_PATH = re.compile(r"(/[\w.~*:@+-]+)+/?|/", re.ASCII)

_SUBJECTS = OneOf((*CONDITIONS, "caller"))


def parse_rules(files: Mapping[str, str], catalog: Catalog | None = None, format_texts: Iterable[str] = ()) -> RuleSet:
    """The rules in `files` (name to text, in order), on top of the built-in ones. Raises ConfigError.

    `format_texts` are the operator's format files behind `catalog`, so that the digest changes with them.
    """
    catalog = catalog or Catalog.builtin()
    sources = [Source(name, with_line_feeds(text)) for name, text in files.items()]
    builder = _Builder(catalog)
    layer = builder.build(sources)
    return RuleSet(
        digest=_digest([*(source.text for source in sources), *format_texts]),
        files=tuple(files),
        catalog=catalog,
        aliases=builder.aliases,
        exposed=tuple(dict.fromkeys(builder.exposed)),
        tests=tuple(builder.tests),
        own=layer,
        builtin=_builtin_layer(),
        hidden=tuple(dict.fromkeys(builder.hidden)),
        callers=builder.callers,
        glob_aliases=_ranked_globs(builder.aliases.values()),
    )


def _ranked_globs(aliases: Iterable[Alias]) -> tuple[Alias, ...]:
    ranked = sorted((alias.glob.specificity, index, alias) for index, alias in enumerate(aliases) if alias.glob)
    return tuple(alias for _, _, alias in reversed(ranked))


def _digest(texts: Iterable[str]) -> str:
    """Of the texts alone, so that `sidecar check` on one machine gives the digest that a server shows on another."""
    joined = "\0".join(text.strip() for text in texts)
    return hashlib.sha256(joined.encode("utf-8", "backslashreplace")).hexdigest()[:16]


@cache
def _builtin_layer() -> Layer:
    source = Source(_BUILTIN, (shipped.RULES / _BUILTIN).read_text(encoding="utf-8"))
    return _Builder(Catalog.builtin(), builtin=True).build([source])


class _Builder:
    def __init__(self, catalog: Catalog, builtin: bool = False) -> None:
        self.aliases: dict[str, Alias] = {}
        self.callers = Callers()
        self.exposed: list[str] = []
        self.hidden: list[str] = []
        self.tests: list[RuleTest] = []
        self._catalog = catalog
        self._builtin = builtin
        self._errors = Errors()
        self._models: list[RuleBlock] = []
        self._aliased: dict[str, RuleBlock] = {}
        self._alias_nodes: dict[str, nodes.AliasBlock] = {}

    def build(self, sources: Iterable[Source]) -> Layer:
        statements: list[nodes.Statement] = []
        for source in sources:
            with self._errors.caught():
                statements += parse_file(source)
        for node in statements:  # first, so that a rule may name a caller that a later file declares
            if isinstance(node, nodes.CallerLine):
                with self._errors.caught():
                    self.callers.declare(Caller(_name(node.name, "a caller's name"), node.name.place), node.signs)
        # The top levels of all files are one scope.
        top = self._block([node for node in statements if isinstance(node, nodes.Scoped)])
        for node in statements:
            with self._errors.caught():
                self._add(node)
        for node in self._alias_nodes.values():
            with self._errors.caught():
                self._refuse_chain(node)
        self._errors.raise_any()
        return Layer(top, tuple(self._models), self._aliased)

    def _block(self, body: list[nodes.Scoped], patterns: tuple[Pattern, ...] = ()) -> RuleBlock:
        return RuleBlock(_read_scope(body, self._catalog, self._errors, self.callers), patterns, self._builtin)

    def _add(self, node: nodes.Statement) -> None:
        if isinstance(node, nodes.Model):
            patterns = tuple(Pattern(_name(word, "a pattern"), word.place) for word in node.patterns)
            self._models.append(self._block(node.body, patterns))
        elif isinstance(node, nodes.AliasBlock):
            self._add_alias(node)
        elif isinstance(node, nodes.Routes):
            paths = self.hidden if node.hides else self.exposed
            paths += map(_path, node.paths)
        elif isinstance(node, nodes.Test):
            self.tests.append(read_test(node, self._catalog, self.callers))

    def _add_alias(self, node: nodes.AliasBlock) -> None:
        name, target = _name(node.name, "an alias"), _name(node.target, "an alias's model")
        key = name.casefold()
        if first := self._alias_nodes.get(key):
            error = node.name.place.report(f"the alias {quoted(name)} is already defined at {first.name.place.origin}")
            raise ConfigError(f"{error}\n{first.name.place.report('the first is here', 'note')}")
        self._alias_nodes[key] = node
        is_glob = "*" in name or "?" in name  # brackets alone are part of a name, as in `opus[1m]`
        glob = Pattern(name, node.name.place) if is_glob else None
        self.aliases[key] = Alias(name, target, node.name.place, glob)
        self._aliased[key] = self._block(node.body)

    def _refuse_chain(self, node: nodes.AliasBlock) -> None:
        other = self.aliases.get(node.target.text.casefold())
        if other and other.target.casefold() != other.name.casefold():
            raise node.target.place.error(
                f"{quoted(other.name)} is itself an alias, at {other.origin}; expected a model that the engine serves"
            )


def _name(word: nodes.Word, what: str) -> str:
    if not word.text.strip():
        raise word.place.error(f"{what} cannot be empty")
    if not word.text.isprintable():
        raise word.place.error(f"{what} cannot hold characters that do not print")
    return word.text


def _path(word: nodes.Word) -> str:
    segments = word.text.split("/")
    if not _PATH.fullmatch(word.text) or "." in segments or ".." in segments:
        raise word.place.error(f'expected a plain path such as "/flush_cache", found {quoted(word.text)}')
    if segments[1] == "_sidecar":
        raise word.place.error("/_sidecar is the sidecar's own, and is never forwarded")
    return word.text


def _read_scope(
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
