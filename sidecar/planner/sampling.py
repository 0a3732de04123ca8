"""Applies `default`, `force` and `limit` to sampling members and template arguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from msgspec import Struct

from sidecar.body import Body, checked
from sidecar.engines import Engine
from sidecar.jsonio import Json
from sidecar.planner.context import Context
from sidecar.planner.plan import AdditionKind
from sidecar.profile import Decision, claim, requested, ruled, strongest
from sidecar.rules import KWARGS, Policy
from sidecar.rules.settings import BUDGET_MESSAGE, SETTINGS, SYSTEM_PROMPT

_DECIDED_ELSEWHERE = ("thinking", "effort", "thinking_budget", BUDGET_MESSAGE, SYSTEM_PROMPT)
_SAMPLING = tuple(setting for setting in SETTINGS if setting not in _DECIDED_ELSEWHERE)
_NUMBERS: Mapping[str, type] = {
    **dict.fromkeys(("max_tokens", "min_tokens", "top_k", "seed", "n"), int),
    **dict.fromkeys(("temperature", "top_p", "min_p"), float),
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "repetition_penalty"), float),
}
# What a request that gives no value may get. The model's own temperature and top_p are unknown, so the API's stand in.
_MOST_WHEN_UNSET = {
    "max_tokens": math.inf,
    "top_k": math.inf,
    "thinking_budget": math.inf,
    "temperature": 1,
    "top_p": 1,
}
_SET_BY_MODEL = ("temperature", "top_p", "top_k")
_HOLDS_WHEN_UNSET = {"n": 1, "min_tokens": 0, "ignore_eos": False}

Given = dict[str, Json]
"""By setting, the members in which the request gives it, null ones too. The one that the engines prefer is first."""


@dataclass(frozen=True)
class RouteMembers:
    """How a route spells the settings."""

    renamed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """A setting's members, where they differ from its name: the one that the engines prefer first, ours last."""
    has_template: bool = True
    unset_length: int | None = None
    """The length of a request that gives none. None: what the context has left."""

    @cached_property
    def settings(self) -> Mapping[str, str]:
        """By member."""
        return {name: setting for setting in _SAMPLING for name in self.names(setting)}

    def names(self, setting: str) -> tuple[str, ...]:
        return self.renamed.get(setting, (setting,))


class Sampling(Struct):
    values: Json = {}
    """By setting, what holds for the request."""
    members: Json = {}
    """What has to be written for that."""
    arguments: Json = {}
    """The same, among the template's arguments."""

    @property
    def length(self) -> int | None:
        length = self.values.get("max_tokens")
        return length if isinstance(length, int) else None


def read_sampling(body: Body | Json, route: RouteMembers) -> Given:
    given: Given = {}
    for name, setting in route.settings.items():
        if name in body:
            given.setdefault(setting, {})[name] = body.get(name)
    return given


def decide_sampling(context: Context, given: Given, arguments: Json, policy: Policy, route: RouteMembers) -> Sampling:
    """`arguments`: those that the request gives to the template."""
    policy = _as_far_as_possible(context, policy, route)
    with_rules = {*policy.force, *policy.default, *policy.limit}
    sampling = Sampling()
    defaults: Json = {}
    for setting in _SAMPLING:
        if setting not in given and setting not in with_rules:
            continue
        members = given.get(setting, {})
        asked = _asked(setting, members, strict=context.profile.names_parser or setting in with_rules)
        claims = [requested(value, name) for name, value in asked.items()]
        decision = settle(setting, claims, policy, _when_unset(setting, members, route, context.engine))
        if decision is None:
            continue
        context.ledger.decisions[setting] = decision
        sampling.values[setting] = decision.value
        if setting not in with_rules:
            continue
        names = tuple(asked) or route.names(setting)[-1:]
        written = {name: decision.value for name in names if asked.get(name) != decision.value}
        sampling.members |= written
        if decision.by_default_rule and not _upholds_limit(setting, policy):
            defaults |= written

    for setting in sorted(with_rules):
        holder, _, key = setting.partition(".")
        if holder == KWARGS and (decision := _decide_argument(context, setting, arguments.get(key), policy)):
            sampling.arguments[key] = decision.value
            if decision.by_default_rule:
                defaults[key] = decision.value
    if defaults:
        context.add(AdditionKind.DEFAULTS, defaults)
    return sampling


def settle(setting: str, asked: list[Decision], policy: Policy, when_unset: int | None = None) -> Decision | None:
    """One setting's value. `when_unset` is what holds when nobody sets it, if that is known."""
    claims = [*claim(policy.force, setting, "force"), *asked, *claim(policy.default, setting, "default")]
    limit = policy.limit.get(setting)
    if not claims:
        if limit is None or setting not in _MOST_WHEN_UNSET or _MOST_WHEN_UNSET[setting] <= limit.value:
            return None
        if when_unset is not None and when_unset <= limit.value:
            return None  # a length above the context's would only earn a 400
        return ruled(limit, "limit")
    decision = strongest(*claims)
    if limit is None:
        return decision
    value = checked(decision.value, float, setting)
    is_unlimited = value is None or (setting == "top_k" and value <= 0)
    if not is_unlimited and value <= limit.value:
        return decision
    return strongest(ruled(limit, "limit"), decision)


def write_sampling(body: Body, sampling: Sampling) -> None:
    body.update(sampling.members)
    if sampling.arguments:
        body.merge(KWARGS, sampling.arguments)


def decide_length(context: Context, sampling: Sampling) -> int | None:
    """The most tokens that this attempt asks for. None: what the context has left."""
    if context.amendments.omits_length:
        context.ledger.decide("max_tokens", None, "the prompt leaves less of the context than was asked for")
        return None
    second_try = context.amendments.second_try
    if second_try is None or second_try.max_tokens is None:
        return sampling.length
    if sampling.length is None:
        return second_try.max_tokens
    return min(sampling.length, second_try.max_tokens)  # a rule may limit the second try alone


def write_length(body: Body, route: RouteMembers, sampling: Sampling, length: int | None) -> None:
    """After the sampling members are written."""
    if length == sampling.length:
        return
    names = route.names("max_tokens")
    if length is None:
        body.remove(*names)
        return
    given = [name for name in names if name in body]
    body.update(dict.fromkeys(given or names[-1:], length))


def overlong_lists(policy: Policy, engine: Engine) -> list[str]:
    """The rules that list more items than the engine accepts, each as "file:line: cause"."""
    unmet = []
    for setting, most in engine.release.longest_lists.items():
        for rule in (policy.force.get(setting), policy.default.get(setting)):
            if rule and len(rule.value) > most:
                cause = f"{engine.name} takes {most}, so the rest are not sent: shorten the list"
                unmet.append(f"{rule.origin}: {setting} lists {len(rule.value)}, but {cause}")
    return unmet


def _upholds_limit(setting: str, policy: Policy) -> bool:
    """Whether a `default` for it must stay: without one, the model's own would apply, and that is unknown."""
    return setting in _SET_BY_MODEL and setting in policy.limit


def _asked(setting: str, members: Json, *, strict: bool) -> Json:
    asked = {name: value for name, value in members.items() if value is not None}
    if strict and setting in _NUMBERS:
        return {name: checked(value, _NUMBERS[setting], name) for name, value in asked.items()}
    return asked


def _when_unset(setting: str, members: Json, route: RouteMembers, engine: Engine) -> int | None:
    if setting != "max_tokens":
        return None
    if route.unset_length is None or members:  # a length of null lifts the route's own
        return engine.context_length
    return route.unset_length


def _decide_argument(context: Context, setting: str, given: Any, policy: Policy) -> Decision | None:
    """None if the request can stay as it is."""
    claims = [] if given is None else [requested(given, setting)]
    decision = settle(setting, claims, policy)
    if decision is None:
        return None
    context.ledger.decisions[setting] = decision
    return None if decision.by_request else decision


def _as_far_as_possible(context: Context, policy: Policy, route: RouteMembers) -> Policy:
    """The rules that this engine can be told on this route. The others are reported."""
    if not (policy.default or policy.force or policy.limit):
        return policy
    engine, ledger = context.engine, context.ledger
    unread = engine.release.unread_settings.get(context.route, ())
    if not route.has_template:
        unread = (*unread, KWARGS)
    ledger.unmet += overlong_lists(policy, engine)
    default = dict(policy.default)
    if context.withholds(AdditionKind.DEFAULTS):
        default = {setting: rule for setting, rule in default.items() if _upholds_limit(setting, policy)}
    force = dict(policy.force)
    for strength, rules in (("default", default), ("force", force)):
        for setting, rule in tuple(rules.items()):
            if setting.partition(".")[0] in unread:
                del rules[setting]
                if _HOLDS_WHEN_UNSET.get(setting) != rule.value:
                    cause = f"{engine.name} does not read it on {context.route}: remove the rule, or `hide` that route"
                    ledger.report(rule.origin, f"{strength} {setting}", cause)
            elif setting in engine.release.longest_lists:
                rules[setting] = replace(rule, value=rule.value[: engine.release.longest_lists[setting]])
    # What the engine does not read, no request can raise.
    limit = {setting: rule for setting, rule in policy.limit.items() if setting.partition(".")[0] not in unread}
    return Policy(default=default, force=force, limit=limit)
