"""Checked rules, and which of them hold for a request.

Rules lie in blocks: an alias, a `model` block, the top level, a built-in block. A Scope is the blocks that one model
name meets, strongest first. Each setting is settled by itself, so a block overrules a weaker one only where both speak.
A Scope is one caller's: it holds the rules for that caller, and those for everyone.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product
from typing import Any, NamedTuple

from sidecar.formats import Catalog
from sidecar.rules.callers import Caller, Callers
from sidecar.rules.cases import RuleTest
from sidecar.rules.pattern import Pattern
from sidecar.rules.settings import CONDITIONS, EFFORTS, SYSTEM_PROMPT, is_field
from sidecar.rules.source import Place
from sidecar.rules.values import Share

_CACHED_SCOPES = 4096  # clients choose the model names, so the cache needs a bound
_MOST_BY_MODEL = {"temperature": 1, "top_p": 1, "top_k": float("inf")}
"""The settings that a model has its own default for. A lower limit is written into a request that has no value."""
_LONGEST_NAME = 1024
_DEEPEST_ENDING = 8
_RISING = {"thinking": ("off", "adaptive", "on"), "effort": EFFORTS}


class Situation(NamedTuple):
    """What `when` tests about a request. None where the request has none."""

    thinking: str | None = None
    effort: str | None = None
    tool_choice: str | None = None


_EVERY_SITUATION = frozenset(map(Situation._make, product(*((*each.words, None) for each in CONDITIONS.values()))))


@dataclass(frozen=True, slots=True)
class Ruled:
    """A value, the `file:line` that set it, and the weaker rules of the same strength that it beat."""

    value: Any
    origin: str
    builtin: bool = False
    overruled: tuple["Ruled", ...] = ()
    rank: int = field(default=0, compare=False)
    """Lower is narrower: by its block's place in the Scope, and there a caller's rule before everyone's."""
    other_limit: "Ruled | None" = None
    """One that holds too, where one is a percentage and one is tokens, so that only a request shows the lower."""


@dataclass(frozen=True, slots=True)
class Alias:
    name: str
    target: str
    place: Place
    glob: Pattern | None = None
    """None: `name` is the only name that it stands for."""

    @property
    def origin(self) -> str:
        return self.place.origin


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    """What the rules say about one request, by strength and then by setting."""

    default: Mapping[str, Ruled]
    force: Mapping[str, Ruled]
    limit: Mapping[str, Ruled]
    drop: Mapping[str, Ruled] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Rule:
    """One line. `strength` is "default", "force", "limit", "drop" or "option"."""

    strength: str
    setting: str
    value: Any
    place: Place
    when: frozenset[Situation] | None = None
    """None: it holds in every situation."""
    callers: frozenset[str] | None = None
    """None: it holds for everyone."""

    @property
    def edits_request(self) -> bool:
        return self.setting == SYSTEM_PROMPT or is_field(self.setting)


@dataclass(frozen=True, slots=True)
class RuleBlock:
    """The rules of one scope, the higher rank first. No two of one rank disagree."""

    rules: tuple[Rule, ...]
    patterns: tuple[Pattern, ...] = ()
    builtin: bool = False


class Scope:
    """The rules that one model name meets, for one caller or for none."""

    def __init__(self, blocks: Sequence[RuleBlock], caller: Caller | None, top: RuleBlock) -> None:
        """`top` is the one of `blocks` that is the operator's top level."""
        self.caller = caller
        self._rules = [
            (rule, Ruled(rule.value, rule.place.origin, block.builtin, rank=2 * index + (rule.callers is None)))
            for index, block in enumerate(blocks)
            for rule in block.rules
            if rule.callers is None or (caller is not None and caller.name in rule.callers)
        ]
        self._callers_rank = 2 * next(index for index, block in enumerate(blocks) if block is top)
        self.identity = tuple(id(rule) for rule, _ in self._rules)
        """Equal for the scopes of one RuleSet that hold the same rules."""
        self.settings = frozenset(rule.setting for rule, _ in self._rules)
        """Those that any rule speaks of, in any situation."""
        edits = [rule for rule, _ in self._rules if rule.edits_request]
        self.edits_request = bool(edits)
        self.edits_by_situation = any(rule.when is not None for rule in edits)
        self._conditions = {rule.when for rule, _ in self._rules if rule.when is not None}
        self._policies: dict[Situation, Policy] = {}
        self._policies_by_outcomes: dict[tuple[bool, ...], Policy] = {}
        self.options: Mapping[str, Ruled] = self._settle("option", Situation())

    def states(self, option: str) -> bool:
        """Whether a rule of the operator's sets it."""
        return option in self.options and not self.options[option].builtin

    def policy(self, thinking: str | None = None, effort: str | None = None, tool_choice: str | None = None) -> Policy:
        situation = Situation(thinking, effort, tool_choice)
        if policy := self._policies.get(situation):
            return policy
        # A word that no `when` can name counts as none, which also keeps a client's words out of the cache.
        given = zip(situation, CONDITIONS.values(), strict=True)
        situation = Situation(*(word if word in choice.words else None for word, choice in given))
        # Situations that no `when` tells apart have one Policy.
        outcomes = tuple(situation in when for when in self._conditions)
        if outcomes not in self._policies_by_outcomes:
            settled = (self._settle(strength, situation) for strength in ("default", "force", "limit", "drop"))
            self._policies_by_outcomes[outcomes] = Policy(*settled)
        return self._policies.setdefault(situation, self._policies_by_outcomes[outcomes])

    def overruled_for_caller(self) -> Iterator[tuple[Rule, Rule]]:
        """Each of the caller's own rules that loses to a rule for everyone, with that rule."""
        rivals: dict[tuple[str, str], list[Rule]] = {}
        for rule, ruled in self._rules:
            stronger = rivals.setdefault((rule.strength, rule.setting), [])
            holds_anyway = rule.strength == "limit" and ruled.rank == self._callers_rank
            if rule.callers is not None and not holds_anyway:
                unsettled = rule.when or _EVERY_SITUATION
                for other in stronger:
                    taken = unsettled & (other.when or _EVERY_SITUATION)
                    if taken and other.callers is None and other.value != rule.value:
                        yield rule, other
                    unsettled -= taken
            stronger.append(rule)

    def limits_that_may_raise(self) -> Iterator[Rule]:
        """Those that stand in for the model's own default, which neither engine shows with its usual flags."""
        rules = [rule for rule, _ in self._rules if rule.setting in _MOST_BY_MODEL]
        for limit in rules:
            if limit.strength != "limit" or limit.value >= _MOST_BY_MODEL[limit.setting]:
                continue
            unset = limit.when or _EVERY_SITUATION
            for rule in rules:
                if rule.setting == limit.setting and rule.strength in ("default", "force"):
                    unset -= rule.when or _EVERY_SITUATION
            if unset:
                yield limit

    def _settle(self, strength: str, situation: Situation) -> dict[str, Ruled]:
        claims: dict[str, list[Ruled]] = {}
        for rule, ruled in self._rules:
            if rule.strength == strength and (rule.when is None or situation in rule.when):
                claims.setdefault(rule.setting, []).append(ruled)
        # Sorted, so that not even the order of a body's fields depends on the order of the rules.
        if strength == "limit":
            return {setting: self._lowest_limit(setting, claims[setting]) for setting in sorted(claims)}
        return {setting: _strongest(claims[setting]) for setting in sorted(claims)}

    def _lowest_limit(self, setting: str, limits: list[Ruled]) -> Ruled:
        """The narrowest, unless the caller's own is lower: a caller cannot leave its limit by choosing a model."""
        narrowest = limits[0]
        callers = next((limit for limit in limits if limit.rank == self._callers_rank), narrowest)
        if isinstance(callers.value, Share) != isinstance(narrowest.value, Share):
            return replace(_strongest(limits), other_limit=callers)
        if _height(setting, callers.value) < _height(setting, narrowest.value):
            return _strongest([callers, *limits])
        return _strongest(limits)


def _height(setting: str, limit: Any) -> float:
    if setting in _RISING:
        return _RISING[setting].index(limit)
    return float(limit.percent if isinstance(limit, Share) else limit)


def _strongest(claims: list[Ruled]) -> Ruled:
    winner, *others = claims
    return replace(winner, overruled=tuple(other for other in others if other.value != winner.value))


@dataclass(frozen=True)
class Layer:
    """The blocks of the operator's files, or those of builtin.rules."""

    top: RuleBlock
    models: tuple[RuleBlock, ...]
    aliased: Mapping[str, RuleBlock]

    def matching(self, names: Iterable[str]) -> list[RuleBlock]:
        """The `model` blocks that match any of the names: most literal characters first, the later one on a tie."""
        ranks: dict[int, int] = {}
        for name in names:
            for index, block in enumerate(self.models):
                for pattern in block.patterns:
                    if pattern.matches(name):
                        ranks[index] = max(ranks.get(index, 0), pattern.specificity)
        return [self.models[index] for index in sorted(ranks, key=lambda index: (ranks[index], index), reverse=True)]


@dataclass(frozen=True, eq=False)
class RuleSet:
    """The operator's rule files on top of the built-in rules. A request keeps its RuleSet until its reply ends."""

    digest: str
    files: tuple[str, ...]
    catalog: Catalog = field(repr=False)
    aliases: Mapping[str, Alias] = field(repr=False)
    exposed: tuple[str, ...] = field(repr=False)
    tests: tuple[RuleTest, ...] = field(repr=False)
    own: Layer = field(repr=False)
    builtin: Layer = field(repr=False)
    hidden: tuple[str, ...] = field(repr=False)
    callers: Callers = field(repr=False)
    glob_aliases: tuple[Alias, ...] = field(repr=False)
    """Those of `aliases` that are globs: most literal characters first, the later one on a tie."""
    _scopes: dict[tuple[object, ...], Scope] = field(default_factory=dict, init=False, repr=False)
    _scopes_by_blocks: dict[tuple[object, ...], Scope] = field(default_factory=dict, init=False, repr=False)

    def exposes(self, path: str) -> bool:
        """Whether an `expose` rule names this decoded path."""
        return any(fnmatchcase(path, _tidy(pattern)) for pattern in self.exposed)

    def hides(self, path: str) -> bool:
        """Whether a `hide` rule names this decoded path, in any case and with any number of slashes."""
        if not self.hidden:
            return False
        path = _tidy(path).casefold()
        return any(fnmatchcase(path, _tidy(pattern).casefold()) for pattern in self.hidden)

    def alias_for(self, name: str, served: Collection[str] = ()) -> Alias | None:
        """A literal alias beats a served name, and that beats a glob. With no `served`, aliases' models count."""
        alias = self.aliases.get(name.casefold())
        if alias or not self.glob_aliases or not name or len(name) > _LONGEST_NAME:
            return alias
        served = served or [each.target for each in self.aliases.values()]
        if is_served(name, served):
            return None
        return next((each for each in self.glob_aliases if each.glob and each.glob.matches(name)), None)

    def scope(
        self, model: str, alias: Alias | None = None, hints: tuple[str, ...] = (), caller: str | None = None
    ) -> Scope:
        """The rules for `model`, asked for under `alias` by `caller`.

        `hints` are other names of the model, such as the engine's path to it. They are tried in turn against the
        built-in rules when none of those matches `model`.
        """
        if len(model) > _LONGEST_NAME:  # a client's, and no model's: its two ends are enough to match
            model = model[: _LONGEST_NAME // 2] + model[-_LONGEST_NAME // 2 :]
        key = (model, alias, hints, caller)
        if scope := self._scopes.get(key):
            return scope
        scope = self._find_scope(model, alias, hints, caller)
        if len(self._scopes) >= _CACHED_SCOPES:
            self._scopes.clear()
            self._scopes_by_blocks.clear()
        self._scopes[key] = scope
        return scope

    def warnings(self) -> list[str]:
        """Reports of the rules that may not do what their author meant."""
        names = [(pattern.example(), None) for block in self.own.models for pattern in block.patterns]
        aliased = [(alias.target, alias) for alias in self.aliases.values()]
        reports = {}
        for (model, alias), caller in product((*names, *aliased), self.callers.by_name.values()):
            for rule, winner in self.scope(model, alias, caller=caller.name).overruled_for_caller():
                cure = "to keep it, repeat this `when caller` inside that block"
                message = f"the rule on {rule.setting} at {winner.place.origin} overrules this caller's; {cure}"
                reports[rule.place, winner.place] = rule.place.report(message, "warning")
        for (model, alias), name in product((("", None), *names, *aliased), (None, *self.callers.by_name)):
            for rule in self.scope(model, alias, caller=name).limits_that_may_raise():
                cure = f"add `default {rule.setting}` with the value that you want"
                message = f"a request with no {rule.setting} gets this limit, even if the model's own is lower; {cure}"
                reports[rule.place, rule.place] = rule.place.report(message, "warning")
        return list(reports.values())

    def _find_scope(self, model: str, alias: Alias | None, hints: tuple[str, ...], caller: str | None) -> Scope:
        if alias:
            blocks = [self.own.aliased[alias.name.casefold()], *self.own.matching([model, alias.name])]
        else:
            blocks = self.own.matching([model])
        # An alias is a name of the operator's choosing, so it says nothing about the model's format.
        names = (ending for name in (model, *hints) for ending in _endings(name))
        builtin = next(filter(None, (self.builtin.matching([name]) for name in names)), [])
        blocks += [self.own.top, *builtin, self.builtin.top]
        # Names that meet the same blocks share a Scope, so that a new name costs the cache only its own length.
        identity = (caller, *map(id, blocks))
        if identity not in self._scopes_by_blocks:
            declared = self.callers.by_name.get((caller or "").casefold())
            self._scopes_by_blocks[identity] = Scope(blocks, declared, self.own.top)
        return self._scopes_by_blocks[identity]


def is_served(name: str, served: Collection[str]) -> bool:
    return name in served or name.rpartition(":")[2] in served  # SGLang reads base:adapter


def _tidy(path: str) -> str:
    return "/" + "/".join(segment for segment in path.split("/") if segment)


def _endings(path: str) -> list[str]:
    """Shortest first, so that in /srv/one-family/other-model the model's own name beats its folder's."""
    steps = path.rsplit("/", _DEEPEST_ENDING)
    return ["/".join(steps[start:]) for start in reversed(range(len(steps)))]
