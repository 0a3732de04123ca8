"""Rules, engine and request in; a Plan, with the body for the engine, out. No I/O."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sidecar.engines import Engine
from sidecar.errors import RequestError
from sidecar.request.audit import describe_format, parsers_for, unmet_rules
from sidecar.request.chat import plan_chat
from sidecar.request.draft import Draft
from sidecar.request.generate import plan_generate
from sidecar.request.plan import Amendments, Decision, Plan, Reading, Request
from sidecar.request.unparsed import plan_alias_only, plan_completions, plan_messages, plan_responses
from sidecar.rules import RuleSet

__all__ = [
    "CHAT",
    "PLANNED_ROUTES",
    "Amendments",
    "Decision",
    "Plan",
    "Reading",
    "Request",
    "describe_format",
    "parsers_for",
    "plan_attempt",
    "plan_request",
    "unmet_rules",
]

CHAT = "/v1/chat/completions"
_PLANNERS: Mapping[str, Callable[[Draft], Plan]] = {
    CHAT: plan_chat,
    "/v1/completions": plan_completions,
    "/v1/responses": plan_responses,
    "/v1/messages": plan_messages,
    "/v1/messages/count_tokens": plan_alias_only,
    "/generate": plan_generate,
}
PLANNED_ROUTES = frozenset(_PLANNERS)


def plan_request(route: str, body: bytes, rules: RuleSet, engine: Engine, default_thinking: str | None = None) -> Plan:
    """Raises RequestError for a request that deserves a 400. `default_thinking` is "on" or "off"."""
    return plan_attempt(Request(route, body, rules, engine, default_thinking), Amendments())


def plan_attempt(request: Request, amendments: Amendments) -> Plan:
    try:
        draft = Draft(request)
        if amendments.second_try:
            return plan_chat(draft, amendments.second_try)
        plan = _PLANNERS[request.route](draft)
        if plan.supplied_length and amendments.omits_length:
            draft.body.remove(plan.supplied_length)
            return replace(plan, body=draft.body.encode())
        return replace(plan, length=draft.body.get(plan.supplied_length)) if plan.supplied_length else plan
    except RecursionError:
        raise RequestError("the request is nested too deeply") from None
