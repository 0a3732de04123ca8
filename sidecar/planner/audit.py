"""What the rules come to on an engine, found without waiting for a request."""

from difflib import SequenceMatcher
from itertools import product

from sidecar.engines import Engine
from sidecar.formats import Syntax
from sidecar.planner.sampling import overlong_lists
from sidecar.planner.thinking.budget import no_budget
from sidecar.planner.thinking.mode import unmet_thinking
from sidecar.profile import Profile, misreads, profile_for
from sidecar.rules import Policy, RuleSet
from sidecar.rules.ruleset import RuleBlock, is_served
from sidecar.rules.settings import CONDITIONS

_NO_ENGINE = Engine()


def unmet_rules(rules: RuleSet, engine: Engine) -> list[str]:
    """Each rule that this engine cannot honour for a model or an alias that it serves, as "file:line: cause".

    Clients can read these lines in the status, so they quote no string from a rule file.
    """
    if not engine.models:
        return []
    unmet = [
        f"{alias.origin}: this alias names a model that {engine.name} does not serve: "
        f"write {_likely_name(alias.target, engine)!r}"
        for alias in rules.aliases.values()
        if not is_served(alias.target, engine.roots)
    ]
    unmet += [_unmatched(block, engine) for block in _idle_blocks(rules, engine) if _is_misspelt(block, engine)]
    ways_round = [route for route in engine.release.unplanned_routes if rules.exposes(route) and not rules.hides(route)]
    callers = (None, *(caller.name for caller in rules.callers.by_name.values()))
    reviewed = set()
    for name, caller in product(_names(rules, engine), callers):
        profile = profile_for(name, rules, engine, caller)
        if (profile.model, profile.scope.identity) in reviewed:
            continue
        reviewed.add((profile.model, profile.scope.identity))
        unmet += [*profile.unmet, *unmet_thinking(profile), *_unmet_budgets(profile)]
        for policy in _policies(profile, CONDITIONS["thinking"].words):
            unmet += overlong_lists(policy, engine) + _escaped_rules(policy, ways_round)
    return list(dict.fromkeys(unmet))


def unmatched_blocks(rules: RuleSet, engine: Engine) -> list[str]:
    """Each `model` block that no request can meet, as "file:line: cause: cure".

    One file may serve a fleet of different models, so only those that look like a slip are also among `unmet_rules`.
    """
    return [_unmatched(block, engine) for block in _idle_blocks(rules, engine)]


def _names(rules: RuleSet, engine: Engine) -> tuple[str, ...]:
    return (*engine.models, *(alias.name for alias in rules.aliases.values()))


def _idle_blocks(rules: RuleSet, engine: Engine) -> list[RuleBlock]:
    if not engine.models:
        return []
    met = set(map(id, rules.own.matching(_names(rules, engine))))
    return [block for block in rules.own.models if id(block) not in met]


def _is_misspelt(block: RuleBlock, engine: Engine) -> bool:
    """Whether it names only a part of a served name or of its path, or has other punctuation."""
    known = [_letters(name) for name in (*engine.roots, *engine.roots.values())]
    wanted = [_letters(pattern.text) for pattern in block.patterns]
    return any(part in name for part in wanted if part for name in known)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _unmatched(block: RuleBlock, engine: Engine) -> str:
    first = block.patterns[0]
    cure = f'if it is meant for this engine, write `model "{_likely_name(first.text, engine)}"`'
    return f"{first.place.origin}: this `model` block matches nothing that {engine.name} serves: {cure}"


def _likely_name(written: str, engine: Engine) -> str:
    return max(engine.models, key=lambda name: SequenceMatcher(None, _letters(written)[:200], _letters(name)).ratio())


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
    sidecar_enforces = profile.syntax.reasoning is not None
    if engine.has_budget or sidecar_enforces or profile.native_thinking == "never":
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
