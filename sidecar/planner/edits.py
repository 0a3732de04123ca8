"""The rules that edit a request before it is planned: `field.PATH`, `drop` and `system_prompt`.

The planner then sees their work as the client's own, so nothing that it decides can disagree with them.
"""

from collections.abc import Callable
from dataclasses import replace

from sidecar.body import Body
from sidecar.planner.context import Context, can_be_resent
from sidecar.planner.fields import apply_fields
from sidecar.planner.plan import AdditionKind, Amendments, Plan, Request
from sidecar.planner.routes.raw_prompt import WRITTEN_BY_CLIENT, refuse_unless_exposed
from sidecar.planner.system_prompt import PLACES, apply_system_prompt
from sidecar.profile.decisions import Decision
from sidecar.profile.profile import Profile
from sidecar.rules import Policy, RuleSet
from sidecar.rules.fields import is_field
from sidecar.rules.settings import CONDITIONS, SYSTEM_PROMPT


def plan_edited(
    request: Request, body: Body, profile: Profile, amendments: Amendments, plan: Callable[[Body], Plan]
) -> Plan:
    """`plan` plans a body as it stands."""

    def under(policy: Policy, body: Body) -> Plan:
        context = Context(request.route, profile, request.default_thinking, amendments)
        _edit(body, context, policy, request.rules)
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


def _edit(body: Body, context: Context, policy: Policy, rules: RuleSet) -> None:
    if context.withholds(AdditionKind.DEFAULTS):
        policy = replace(policy, default={})
    forced = policy.force.get(SYSTEM_PROMPT)
    if forced and (context.route not in PLACES or context.engine.brings_prompt(body)):
        refuse_unless_exposed(rules, context, forced.origin, f"force {SYSTEM_PROMPT}", WRITTEN_BY_CLIENT)
    if context.route in PLACES:
        apply_system_prompt(body, context, policy)
    apply_fields(body, context, policy, rules)
