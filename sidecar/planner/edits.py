"""The rules that edit a request before it is planned: `field.PATH`, `drop` and `system_prompt`.

The planner then sees their work as the client's own, so nothing that it decides can disagree with them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sidecar import jsonio
from sidecar.body import Body
from sidecar.planner.chat.request import CHAT
from sidecar.planner.context import Context, can_be_resent
from sidecar.planner.fields import apply_fields
from sidecar.planner.history.conversation import Message, read
from sidecar.planner.plan import AdditionKind, Amendments, Plan, Request
from sidecar.planner.routes.raw_prompt import WRITTEN_BY_CLIENT, refuse_unless_exposed
from sidecar.profile import Decision, Profile, requested, ruled, strongest
from sidecar.rules import Policy
from sidecar.rules.settings import SYSTEM_PROMPT, is_field

_PLACES = {
    CHAT: "messages",
    "/v1/responses": "instructions",
    "/v1/messages": "system",
    "/v1/messages/count_tokens": "system",
}
"""By route, the member that holds the system prompt."""

_SYSTEM_ROLES = ("system", "developer")
_CLIENTS_OWN = "the client's own"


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
    policy = profile.scope.policy(*first.situation)
    if policy is unconditional:
        return first
    return under(policy, Body(request.body))


def _with_edits(plan: Plan, context: Context, can_be_withdrawn: bool) -> Plan:
    ledger = context.ledger
    edits = {name: each for name, each in ledger.decisions.items() if is_field(name) or name == SYSTEM_PROMPT}
    if not edits and not ledger.unmet:
        return plan
    additions = plan.additions
    if can_be_withdrawn:
        additions += tuple(context.additions)
    unmet = tuple(dict.fromkeys((*plan.unmet, *ledger.unmet)))
    return replace(plan, decisions={**plan.decisions, **edits}, unmet=unmet, additions=additions, store=context.store)


def _edit(body: Body, context: Context, policy: Policy) -> None:
    if context.withholds(AdditionKind.DEFAULTS):
        policy = replace(policy, default={})
    forced = policy.force.get(SYSTEM_PROMPT)
    if forced and (context.route not in _PLACES or context.engine.spelling.brings_prompt(body)):
        refuse_unless_exposed(context, forced.origin, f"force {SYSTEM_PROMPT}", WRITTEN_BY_CLIENT)
    if context.route in _PLACES:
        _apply_system_prompt(body, context, policy)
    apply_fields(body, context, policy)


def _apply_system_prompt(body: Body, context: Context, policy: Policy) -> None:
    """The default stands in for a client's own, and a forced one goes before either."""
    default, forced = policy.default.get(SYSTEM_PROMPT), policy.force.get(SYSTEM_PROMPT)
    if default is None and forced is None:
        return
    place = _PLACES[context.route]
    messages = _messages(body, "input" if place == "instructions" else "messages")
    if place == "messages" and not messages:
        return  # the planner or the engine refuses it, with the cause
    has_own = bool(messages) and _is_system(messages[0]) and bool(read(messages[0], "content"))
    if place != "messages" and body.get(place):
        has_own = True

    decisions: list[Decision] = []
    if forced:
        decisions.append(ruled(forced, "force"))
    if default and not has_own:
        decisions.append(ruled(default, "default"))
        context.add(AdditionKind.DEFAULTS, {"system": default.value})
    if not decisions:
        assert default is not None
        context.ledger.decisions[SYSTEM_PROMPT] = strongest(requested(_CLIENTS_OWN, place), ruled(default, "default"))
        return
    text = "\n\n".join(decision.value for decision in decisions)
    context.ledger.decisions[SYSTEM_PROMPT] = decisions[0].implying(text)
    if place == "messages":
        body.set(place, _with_system_message(messages, text))
    else:
        body.set(place, _before(body.get(place), text))


def _messages(body: Body, member: str) -> list[Message]:
    raw = body.raw(member)
    try:
        return jsonio.objects(raw) if raw is not None else []
    except ValueError:
        return []


def _is_system(message: Message) -> bool:
    return read(message, "role") in _SYSTEM_ROLES


def _with_system_message(messages: list[Message], text: str) -> list[Message]:
    """Joined to the client's first message if that is one, since many templates take only one."""
    first, *rest = messages
    only_declares_tools = "tools" in first and not read(first, "content")
    if only_declares_tools or not _is_system(first):
        return [{"role": "system", "content": text}, *messages]
    return [{**first, "content": _before(read(first, "content"), text)}, *rest]


def _before(content: Any, text: str) -> Any:
    if not content:
        return text
    if isinstance(content, list):
        return [{"type": "text", "text": f"{text}\n\n"}, *content]
    if isinstance(content, str):
        return f"{text}\n\n{content}"
    return content  # which no engine takes
