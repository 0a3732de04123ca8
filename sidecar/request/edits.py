"""The rules that edit a request before it is planned: `field.PATH`, `drop` and `system_prompt`.

The planner then sees their work as the client's own, so nothing that it decides can disagree with them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sidecar import jsonio
from sidecar.body import Body
from sidecar.jsonio import Json
from sidecar.request.context import Context, can_be_resent
from sidecar.request.decisions import Decision, RuleSource, requested, sourced
from sidecar.request.plan import AdditionKind, Amendments, Plan, Request
from sidecar.request.profile import Profile
from sidecar.request.sampling import settle
from sidecar.request.system_prompt import PLACES, apply_system_prompt
from sidecar.rules import Policy
from sidecar.rules.fields import is_field, path_of
from sidecar.rules.settings import CONDITIONS, SYSTEM_PROMPT

_NATIVE_ROUTE = "/generate"  # which keeps the members of a chat under other names


def plan_edited(
    request: Request, body: Body, profile: Profile, amendments: Amendments, plan: Callable[[Body], Plan]
) -> Plan:
    """`plan` plans a body as it stands."""

    def under(policy: Policy, body: Body) -> Plan:
        context = Context(request.route, profile, request.default_thinking, amendments)
        _edit(body, context, policy)
        edited = body.encode()
        if edited is not request.body:
            body = Body(edited)  # the planner takes only a body that is as it was read
        can_be_withdrawn = can_be_resent(body)
        return _with_edits(plan(body), context, can_be_withdrawn)

    unconditional = profile.scope.policy()
    first = under(unconditional, body)
    if not profile.scope.edits_by_situation:
        return first
    # No edit can touch what `when` tests, so the first plan's situation is also the last one's.
    policy = profile.scope.policy(*(_word(first.decisions.get(name)) for name in CONDITIONS))
    if policy is unconditional:
        return first
    return under(policy, Body(request.body))


def _word(decision: Decision | None) -> str | None:
    if decision is not None and isinstance(decision.value, str):
        return decision.value
    return None


def _with_edits(plan: Plan, context: Context, can_be_withdrawn: bool) -> Plan:
    ledger = context.ledger
    edits = {name: each for name, each in ledger.decisions.items() if is_field(name) or name == SYSTEM_PROMPT}
    if not edits and not ledger.unmet:
        return plan
    additions = plan.additions
    if can_be_withdrawn:
        additions += tuple(context.additions)
    unmet = tuple(dict.fromkeys((*plan.unmet, *ledger.unmet)))
    return replace(plan, decisions={**plan.decisions, **edits}, unmet=unmet, additions=additions)


def _edit(body: Body, context: Context, policy: Policy) -> None:
    if context.withholds(AdditionKind.DEFAULTS):
        policy = replace(policy, default={})
    if context.route in PLACES:
        apply_system_prompt(body, context, policy)
    elif rule := policy.force.get(SYSTEM_PROMPT):
        context.ledger.report(rule.origin, f"force {SYSTEM_PROMPT}", _closing(context, "the client wrote the prompt"))
    if context.route == _NATIVE_ROUTE:
        _report_fields(context, policy)
        return
    for setting, rule in policy.drop.items():
        if _remove(body, path_of(setting)):
            context.ledger.decisions[setting] = sourced(RuleSource(rule.origin), None, f"drop at {rule.origin}")
    # In order of name, so that a rule on an object comes before one on its member.
    for setting in sorted(filter(is_field, {*policy.default, *policy.force, *policy.limit})):
        _settle_field(body, context, policy, setting)


def _report_fields(context: Context, policy: Policy) -> None:
    cause = _closing(context, "the members have other names")
    for strength, rules in (("force", policy.force), ("limit", policy.limit), ("drop", policy.drop)):
        for setting in filter(is_field, rules):
            context.ledger.report(rules[setting].origin, f"{strength} {setting}", cause)


def _closing(context: Context, cause: str) -> str:
    return f'on {context.route} {cause}: close that route with `hide "{context.route}"`'


def _settle_field(body: Body, context: Context, policy: Policy, setting: str) -> None:
    path = path_of(setting)
    if path[0] == "stream_options" and not body.get("stream", bool):
        return  # vLLM 0.35 refuses them in a request that is not streamed
    given = _find(body, path)
    claims = []
    if given is not None:
        claims.append(requested(given, ".".join(path)))
    decision = settle(setting, claims, policy)
    if decision is None:
        return
    context.ledger.decisions[setting] = decision
    if decision.by_request:
        return
    body.set(path[0], _with_value(body.get(path[0]), path[1:], decision.value))
    if decision.by_default_rule:
        context.add(AdditionKind.DEFAULTS, {path[-1]: decision.value}, path[0].lower())


def _find(body: Body, path: list[str]) -> Any:
    value = body.get(path[0])
    for name in path[1:]:
        value = jsonio.as_object(value).get(name)
    return value


def _with_value(holder: Any, path: list[str], value: Any) -> Any:
    """A copy of `holder` with `value` at `path`. What is in the way and is no object gives way to one."""
    if not path:
        return value
    members = jsonio.as_object(holder)
    return {**members, path[0]: _with_value(members.get(path[0]), path[1:], value)}


def _remove(body: Body, path: list[str]) -> bool:
    """Whether there was anything to remove."""
    *holders, last = path
    if not holders:
        was_there = last in body
        body.remove(last)
        return was_there
    holder = _find(body, holders)
    if not isinstance(holder, Mapping) or last not in holder:
        return False
    rest: Json = {name: value for name, value in holder.items() if name != last}
    body.set(path[0], _with_value(body.get(path[0]), holders[1:], rest))
    return True
