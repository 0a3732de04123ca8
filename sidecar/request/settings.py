"""Applies `default`, `force` and `limit` to sampling fields and template arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sidecar.body import Body, checked
from sidecar.request.plan import Decision, Ledger, claim, ruled, strongest
from sidecar.request.profile import Profile
from sidecar.request.spellings import KWARGS
from sidecar.rules import Policy
from sidecar.rules.settings import SETTINGS

_ELSEWHERE = ("thinking", "effort", "thinking_budget")
_SAMPLING = tuple(setting for setting in SETTINGS if setting not in _ELSEWHERE)
_NUMBERS: Mapping[str, type] = {
    **dict.fromkeys(("max_tokens", "min_tokens", "top_k", "seed", "n"), int),
    **dict.fromkeys(("temperature", "top_p", "min_p"), float),
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "repetition_penalty"), float),
}
_UNLIMITED_WHEN_UNSET = ("max_tokens", "top_k", "thinking_budget")


@dataclass(frozen=True)
class Fields:
    """How a route spells the settings."""

    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """A setting's fields, where they differ from its name: the one that the engines prefer first, ours last."""
    templated: bool = True
    unset: Mapping[str, int] = field(default_factory=dict)
    """What the engines take for a field that is absent, where that is not "no limit"."""


def apply_settings(body: Body, policy: Policy, fields: Fields, profile: Profile, ledger: Ledger) -> None:
    with_rules = {*policy.force, *policy.default, *policy.limit}
    for setting in _SAMPLING:
        names = fields.names.get(setting, (setting,))
        given = [name for name in names if name in body and body.get(name) is not None]
        if not given and setting not in with_rules:
            continue
        if profile.wired or setting in with_rules:
            for name in given if setting in _NUMBERS else ():
                checked(body.get(name), _NUMBERS[setting], name)
        asked = [Decision(body.get(name), f"the request's {name}") for name in given]
        ceiling = fields.unset.get(setting, profile.engine.context_length if setting == "max_tokens" else None)
        if decision := settle(setting, asked, policy, ceiling):
            ledger.decisions[setting] = decision
            if setting in with_rules:
                stale = [name for name in given or names[-1:] if body.get(name) != decision.value]
                body.update(dict.fromkeys(stale, decision.value))
                if setting == "max_tokens" and not given and setting not in fields.unset:
                    ledger.supplied_length = names[-1]
    if fields.templated:
        for setting in sorted(name for name in with_rules if name.startswith(KWARGS)):
            _apply_template_argument(body, setting, policy, ledger)


def settle(setting: str, asked: list[Decision], policy: Policy, ceiling: int | None = None) -> Decision | None:
    """One setting's value. `ceiling` is what holds when nobody sets it, if that is known."""
    claims = [*claim(policy.force, setting, "force"), *asked, *claim(policy.default, setting, "default")]
    limit = policy.limit.get(setting)
    if not claims:
        # Writing a limit above the context length would only earn a 400.
        needed = limit and setting in _UNLIMITED_WHEN_UNSET and (ceiling is None or limit.value < ceiling)
        return ruled(limit, "limit") if limit and needed else None
    decision = strongest(*claims)
    if limit is None:
        return decision
    value = checked(decision.value, float, setting)
    exceeds = value is None or value > limit.value or (setting == "top_k" and value <= 0)
    return strongest(ruled(limit, "limit"), decision) if exceeds else decision


def _apply_template_argument(body: Body, setting: str, policy: Policy, ledger: Ledger) -> None:
    key = setting.partition(".")[2]
    given = (body.get(KWARGS, dict) or {}).get(key)
    asked = [] if given is None else [Decision(given, f"the request's {setting}")]
    if decision := settle(setting, asked, policy):
        ledger.decisions[setting] = decision
        if not asked or decision.value is not given:
            body.merge(KWARGS, {key: decision.value})
