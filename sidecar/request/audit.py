"""What the rules come to on an engine, found without waiting for a request."""

from sidecar.engines import Engine
from sidecar.formats import Start, Syntax
from sidecar.request.draft import no_budget
from sidecar.request.grammar import can_tag
from sidecar.request.opening import Opening
from sidecar.request.ownership import decide_owner
from sidecar.request.profile import Profile, misreads, profile_for
from sidecar.request.thinking import unmet_thinking
from sidecar.rules import RuleSet
from sidecar.rules.settings import CONDITIONS


def unmet_rules(rules: RuleSet, engine: Engine) -> list[str]:
    """Each rule that this engine cannot honour for a model or an alias that it serves, as "file:line: cause"."""
    if not engine.models:
        return []
    unmet = [
        f"{alias.origin}: alias {alias.name!r} names {alias.target!r}, but {engine.name} does not serve that model"
        for alias in rules.aliases.values()
        if engine.roots.keys().isdisjoint((alias.target, alias.target.rpartition(":")[2]))
    ]
    for name in (*engine.models, *(alias.name for alias in rules.aliases.values())):
        profile = profile_for(name, rules, engine)
        unmet += [*profile.unmet, *unmet_thinking(profile), *_unmet_budgets(profile)]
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
    parsers = f"reasoning_parser {profile['reasoning_parser']}, tool_parser {profile['tool_parser']}"
    doubtful = profile["native_thinking"] != "never" and misreads(engine, profile.syntax.reasoning)
    advice = "; the engine's reasoning parser may be another family's: run `sidecar doctor`" if doubtful else ""
    return f"{profile.model!r} gets {parsers}{advice}"


def _unmet_budgets(profile: Profile) -> list[str]:
    owner = decide_owner(profile, Opening(Start.INSIDE, "on"), can_tag=can_tag(profile))
    if profile.engine.has_budget or owner.value == "sidecar" or profile["native_thinking"] == "never":
        return []
    situations = (
        (thinking, effort, choice)
        for thinking in ("on", "adaptive")
        for effort in (None, *CONDITIONS["effort"].words)
        for choice in CONDITIONS["tool_choice"].words
    )
    policies = (profile.scope.policy(*situation) for situation in situations)
    budgets = (
        rules.get("thinking_budget") for policy in policies for rules in (policy.force, policy.default, policy.limit)
    )
    return [f"{rule.origin}: thinking_budget, but {no_budget(profile)}" for rule in budgets if rule]


_NO_ENGINE = Engine()
