"""What the rules come to on an engine, found without waiting for a request."""

from itertools import product

from sidecar.engines import Engine
from sidecar.formats import Syntax
from sidecar.request.budget import no_budget
from sidecar.request.ownership import decide_owner
from sidecar.request.profile import Profile, misreads, profile_for
from sidecar.request.sampling import overlong_lists
from sidecar.request.thinking import unmet_thinking
from sidecar.rules import Policy, RuleSet
from sidecar.rules.settings import CONDITIONS

_NO_ENGINE = Engine()


def unmet_rules(rules: RuleSet, engine: Engine) -> list[str]:
    """Each rule that this engine cannot honour for a model or an alias that it serves, as "file:line: cause"."""
    if not engine.models:
        return []
    unmet = [
        f"{alias.origin}: alias {alias.name!r} names {alias.target!r}, but {engine.name} does not serve that model"
        for alias in rules.aliases.values()
        if engine.roots.keys().isdisjoint((alias.target, alias.target.rpartition(":")[2]))
    ]
    ways_round = [route for route in engine.unplanned_routes if rules.exposes(route) and not rules.hides(route)]
    for name in (*engine.models, *(alias.name for alias in rules.aliases.values())):
        profile = profile_for(name, rules, engine)
        unmet += [*profile.unmet, *unmet_thinking(profile), *_unmet_budgets(profile)]
        for policy in _policies(profile, CONDITIONS["thinking"].words):
            unmet += overlong_lists(policy, engine) + _escaped_rules(policy, ways_round)
    return list(dict.fromkeys(unmet))


def parsers_for(model: str, rules: RuleSet) -> Syntax | None:
    profile = profile_for(model, rules, _NO_ENGINE)
    return profile.syntax if profile.has_format else None


def describe_format(rules: RuleSet, engine: Engine) -> str:
    if not engine.models:
        return "it lists no model, so each request's name picks the format"
    profile = profile_for(None, rules, engine)
    if not profile.has_format:
        return f"no format for {profile.model!r}, so its replies pass unchanged"
    text = (
        f"{profile.model!r} gets reasoning_parser {profile['reasoning_parser']}, tool_parser {profile['tool_parser']}"
    )
    if profile.native_thinking != "never" and misreads(engine, profile.syntax.reasoning):
        text += "; the engine's reasoning parser may be another family's: run `sidecar doctor`"
    return text


def _policies(profile: Profile, modes: tuple[str, ...]) -> list[Policy]:
    """Those of every request in one of the thinking modes."""
    situations = product(modes, (None, *CONDITIONS["effort"].words), CONDITIONS["tool_choice"].words)
    return [profile.scope.policy(*situation) for situation in situations]


def _unmet_budgets(profile: Profile) -> list[str]:
    engine = profile.engine
    owner = decide_owner(profile, "on", profile.gate, can_tag=profile.takes_tags)
    tag_enforces = owner.value == "sidecar" and not engine.basic_tags_only
    if engine.has_budget or tag_enforces or profile.native_thinking == "never":
        return []
    return [
        f"{rule.origin}: thinking_budget, but {no_budget(engine)}"
        for policy in _policies(profile, ("on", "adaptive"))
        for rules in (policy.force, policy.default, policy.limit)
        if (rule := rules.get("thinking_budget"))
    ]


def _escaped_rules(policy: Policy, routes: list[str]) -> list[str]:
    return [
        f"{rule.origin}: {strength} {setting}, but no rule applies on {route}: remove it from `expose`"
        for route in routes
        for strength, rules in (("force", policy.force), ("limit", policy.limit))
        for setting, rule in rules.items()
    ]
