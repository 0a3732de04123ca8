"""Turns `thinking_budget 80%` into tokens."""

from collections.abc import Mapping
from dataclasses import replace

from sidecar.planner.context import Context
from sidecar.profile.words import Mode
from sidecar.rules import Policy, Ruled, Share

_SETTING = "thinking_budget"


def with_budget_in_tokens(context: Context, policy: Policy, thinks: Mode | None) -> Policy:
    """The policy with no percentage left in it. Call it once `max_tokens` is decided."""
    if not any(map(_holds_share, (policy.default, policy.force, policy.limit))):
        return policy
    length = context.ledger.decisions.get("max_tokens")
    max_tokens = length.value if length is not None and isinstance(length.value, int) else None
    if max_tokens is None and thinks != "off":
        context.ledger.decide(_SETTING, None, "a percentage needs a max_tokens, and this request has none")
        context.ledger.notes.append("budget_without_max_tokens")
    default, force, limit = (_in_tokens(rules, max_tokens) for rules in (policy.default, policy.force, policy.limit))
    return replace(policy, default=default, force=force, limit=limit)


def _budgets(rules: Mapping[str, Ruled]) -> list[Ruled]:
    rule = rules.get(_SETTING)
    return [] if rule is None else [each for each in (rule, rule.other_limit) if each]


def _holds_share(rules: Mapping[str, Ruled]) -> bool:
    return any(isinstance(budget.value, Share) for budget in _budgets(rules))


def _in_tokens(rules: Mapping[str, Ruled], max_tokens: int | None) -> Mapping[str, Ruled]:
    if not _holds_share(rules):
        return rules
    in_tokens = []
    for budget in _budgets(rules):
        if not isinstance(budget.value, Share):
            in_tokens.append(budget)
        elif max_tokens is not None:
            in_tokens.append(replace(budget, value=budget.value.of(max_tokens)))
    resolved = {setting: rule for setting, rule in rules.items() if setting != _SETTING}
    if in_tokens:
        resolved[_SETTING] = min(in_tokens, key=lambda budget: budget.value)
    return resolved
