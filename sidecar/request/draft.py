"""A request on its way to a Plan, with the steps that every route shares."""

from typing import Any

from sidecar.body import Body
from sidecar.request.plan import Decision, Plan, Request
from sidecar.request.profile import Profile, profile_for
from sidecar.request.settings import Fields, apply_settings, settle
from sidecar.request.spellings import Asked
from sidecar.request.thinking import Thinking, decide_thinking
from sidecar.request.tools import choice_kind
from sidecar.rules import Policy

_LARGEST_BUDGET = 2**31 - 1  # that xgrammar takes


class Draft:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.route = request.route
        self.flag = request.default_thinking
        self.body = Body(request.body)
        self.profile = profile_for(self.body.get("model", str), request.rules, request.engine)
        self.ledger = self.profile.ledger()
        if self.profile.alias:
            self.body.set("model", self.profile.alias.target)

    def thinking(self, asked: Asked, override: Decision | None = None) -> Thinking:
        return decide_thinking(asked, self.profile, self.flag, self.ledger, override)

    def settings(self, thinking: Thinking, fields: Fields, tool_choice: str | None = None) -> Policy:
        if tool_choice is None:
            tools = self.body.raw("tools")
            tool_choice = choice_kind(self.body.get("tool_choice"), tools is not None and len(tools) > len(b"[ ]"))
        why = "the request's tool_choice" if self.body.raw("tool_choice") else "the request's tools, or their absence"
        self.ledger.decide("tool_choice", tool_choice, why)
        policy = thinking.policy(self.profile, tool_choice)
        apply_settings(self.body, policy, fields, self.profile, self.ledger)
        return policy

    def budget(self, asked: Asked, policy: Policy, thinks: str | None, *, in_tag: bool = False) -> int | None:
        """Give the thinking budget to the engine, or return it for the tag if `in_tag`, or report that neither can."""
        body, engine = self.body, self.profile.engine
        decision = settle("thinking_budget", asked.budgets, policy)
        by_rule = decision is not None and not decision.by_request
        if not (self.profile.wired or by_rule):
            return None
        body.remove("thinking_token_budget")  # an error on a vLLM that cannot obey it
        if decision is None or decision.value is None or thinks == "off":
            return None
        self.ledger.decisions["thinking_budget"] = decision
        if in_tag and (self.profile.lifts_gate or not engine.has_budget):
            return min(int(decision.value), _LARGEST_BUDGET)
        if engine.has_budget:
            engine.set_budget(body, decision.value)
            return None
        self.ignore_budget(decision, no_budget(self.profile))
        return None

    def ignore_budget(self, budget: Decision, cause: str) -> None:
        self.ledger.decisions["thinking_budget"] = Decision(None, cause, (f"{budget.value} ({budget.why})",))
        self.ledger.notes.append("budget_ignored")
        if not budget.by_request:
            self.ledger.unmet.append(f"{budget.why.partition(' at ')[2]}: thinking_budget, but {cause}")

    def plan(self, **parts: Any) -> Plan:
        profile, ledger = self.profile, self.ledger
        return Plan(
            route=self.route,
            body=self.body.encode(),
            stream=bool(self.body.get("stream", bool)),
            model_label=profile.label,
            decisions=ledger.decisions,
            unmet=tuple(ledger.unmet),
            notes=tuple(ledger.notes),
            alias=profile.alias.name if profile.alias else None,
            supplied_length=ledger.supplied_length,
            request=self.request,
            **parts,
        )


def no_budget(profile: Profile) -> str:
    engine = profile.engine
    return f"{engine.name} has no budget of its own as it is started, and no tag of the sidecar's holds the reasoning"
