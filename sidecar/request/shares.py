"""Turns `thinking_budget 80%` into tokens."""

from collections.abc import Mapping
from dataclasses import replace

from sidecar.request.context import Context
from sidecar.request.words import Mode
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


def _holds_share(rules: Mapping[str, Ruled]) -> bool:
    return _SETTING in rules and isinstance(rules[_SETTING].value, Share)


def _in_tokens(rules: Mapping[str, Ruled], max_tokens: int | None) -> Mapping[str, Ruled]:
    if not _holds_share(rules):
        return rules
    resolved = dict(rules)
    share = resolved.pop(_SETTING)
    if max_tokens is not None:
        resolved[_SETTING] = replace(share, value=share.value.of(max_tokens))
    return resolved
