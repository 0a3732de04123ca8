"""Settles a thinking budget and who enforces it, or reports that nothing can.

In a chat that is the engine, else the sidecar's tag, else the sidecar's watch on the stream. An engine that would close
the reasoning badly comes last.
"""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import Struct

from sidecar.body import Body
from sidecar.engines import Engine
from sidecar.errors import RequestError
from sidecar.formats.tags import Cap
from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.context import Context
from sidecar.planner.plan import AdditionKind, Retry
from sidecar.planner.sampling import Sampling, settle
from sidecar.planner.thinking.opening import Opening
from sidecar.planner.thinking.requested import Asked
from sidecar.planner.thinking.switch import can_disarm, can_name_tokens
from sidecar.profile import Decision, Profile, misreads, strongest
from sidecar.rules import Mode, Policy, Ruled, Share
from sidecar.rules.settings import BUDGET_MESSAGE

SETTING = "thinking_budget"
_LARGEST_CAP = 2**31 - 1  # that xgrammar takes
_SLACK = 16  # tokens by which the engine's budget lies behind the sidecar's watch, in case that is late


class Budget(Struct, frozen=True):
    decision: Decision
    binding: bool
    """A `force` or a `limit` depends on it, so it is never withdrawn."""
    message: str = ""
    """For the end of reasoning that it cuts."""

    @property
    def tokens(self) -> int:
        return int(self.decision.value)

    def can_bind(self, max_tokens: int | None) -> bool:
        """Claude Code, for one, sends a budget of `max_tokens` less one, which leaves no room for an answer."""
        return max_tokens is None or self.tokens < max_tokens - 1

    def suits_engine(self, profile: Profile) -> bool:
        """An engine forces the bare closer, and a model that has never seen one in mid-line thinks on after it."""
        return profile.engine.has_budget and not self.message and not profile.padding.before_closer

    def cap(self, profile: Profile) -> Cap:
        return Cap(min(self.tokens, _LARGEST_CAP), profile.padding, self.message, profile.block.closer_token)


def decide_budget(
    context: Context, asked: Asked, policy: Policy, thinks: Mode | None, max_tokens: int | None
) -> Budget | None:
    policy = _without_percentages(context, policy, thinks, max_tokens)
    binding = SETTING in policy.force or SETTING in policy.limit
    claims = asked.budgets
    if asked.engine_budget and (binding or SETTING in policy.default):  # with no rule, it is the engine's business
        claims = [*claims, asked.engine_budget]
    decision = settle(SETTING, claims, policy)
    if decision is None or decision.value is None or thinks == "off":
        return None
    if context.withholds(AdditionKind.BUDGET) and not binding:
        return None
    if decision.by_request and not context.profile.names_parser and not binding:
        return None
    context.ledger.decisions[SETTING] = decision
    budget = Budget(decision, binding, _decide_message(context, policy))
    context.budget = budget.cap(context.profile)
    return budget


def _without_percentages(context: Context, policy: Policy, thinks: Mode | None, max_tokens: int | None) -> Policy:
    """The policy with `thinking_budget 80%` turned into tokens. A request with no length may fill the context."""
    if not any(map(_holds_share, (policy.default, policy.force, policy.limit))):
        return policy
    length = context.engine.context_length if max_tokens is None else max_tokens
    if length is None and thinks != "off":
        _report_percentages(context, policy)
    default, force, limit = (_in_tokens(rules, length) for rules in (policy.default, policy.force, policy.limit))
    return replace(policy, default=default, force=force, limit=limit)


def _report_percentages(context: Context, policy: Policy) -> None:
    cause = f"a request has no max_tokens, and {context.engine.name} does not report its context length"
    context.ledger.decide(SETTING, None, cause)
    context.ledger.notes.append("budget_without_max_tokens")
    if context.engine.assumed:
        return
    for rules in (policy.default, policy.force, policy.limit):
        for budget in _budgets(rules):
            if isinstance(budget.value, Share):
                context.ledger.report(budget.origin, SETTING, f"{cause}: write `default max_tokens`")


def _budgets(rules: Mapping[str, Ruled]) -> list[Ruled]:
    rule = rules.get(SETTING)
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
    resolved = {setting: rule for setting, rule in rules.items() if setting != SETTING}
    if in_tokens:
        resolved[SETTING] = min(in_tokens, key=lambda budget: budget.value)
    return resolved


def _decide_message(context: Context, policy: Policy) -> str:
    """A paragraph of its own. A marker in it would end the reasoning before the closer that follows."""
    decision = settle(BUDGET_MESSAGE, [], policy)
    if decision is None:
        return ""
    context.ledger.decisions[BUDGET_MESSAGE] = decision
    message: str = decision.value
    for marker in context.profile.syntax.markers:
        message = message.replace(marker, " ")
    return f"\n\n{message.strip()}" if message.strip() else ""


def sidecars_cap(context: Context, budget: Budget | None, sampling: Sampling) -> Cap | None:
    """A budget that the engine cannot enforce well, if the reply may be long enough to pass it."""
    if budget is None or budget.suits_engine(context.profile) or not budget.can_bind(sampling.length):
        return None
    return budget.cap(context.profile)


def needs_section_for_budget(
    context: Context, request: ChatRequest, opening: Opening, sampling: Sampling, budget: Budget | None
) -> bool:
    """Whether to disarm the gate, with the prompt sent as tokens, so that the sidecar's tag holds the reasoning."""
    profile, constraint = context.profile, request.constraint
    if sidecars_cap(context, budget, sampling) is None or opening.thinks != "on":
        return False
    has_switch = profile.switchable and profile.thinking_switch == "kwargs" and can_disarm(context)
    if misreads(context.engine, profile.syntax.reasoning):  # another family's gate may not read the switch
        return False
    writes_tags = profile.takes_tags and not context.engine.basic_tags_only and not context.withholds(AdditionKind.TAG)
    tag_holds_answer = constraint is None or (constraint.fits_in_tag and not constraint.is_tag)
    tag_holds_calls = request.choice.toolset is None or profile.syntax.calls is not None
    is_possible = has_switch and writes_tags and tag_holds_answer and tag_holds_calls
    return is_possible and profile.syntax.reasoning is not None and can_name_tokens(context, request)


def decide_engine_budget(
    context: Context, request: ChatRequest, budget: Budget | None, sampling: Sampling, retry: Retry | None
) -> int | None:
    """`budget` is one that no tag holds."""
    if budget is None:
        return None
    if retry is not None and retry.budget is not None:
        return give_to_engine(context, budget, _SLACK) if context.engine.has_budget else None
    if not context.engine.has_budget and not budget.can_bind(sampling.length):
        return None
    sidecar_could = context.profile.syntax.reasoning is not None and not context.engine.has_budget
    if budget.binding and sidecar_could and request.wants_token_details:
        raise RequestError(
            f"This server's rules cap thinking at {budget.tokens} tokens, which {context.engine.name} cannot "
            "enforce in a request for logprobs or token ids. Leave those out, or keep max_tokens within the cap."
        )
    return give_to_engine(context, budget)


def give_to_engine(context: Context, budget: Budget, slack: int = 0) -> int | None:
    """The tokens to write for the engine. None if it has no budget of its own, which is then reported."""
    if not context.engine.has_budget:
        ignore_budget(context, budget, no_budget(context.engine))
        return None
    if not budget.binding:
        context.add(AdditionKind.BUDGET, {SETTING: budget.tokens}, "thinking_token_budget", "custom_params")
    return budget.tokens + slack


def ignore_budget(context: Context, budget: Budget, cause: str) -> None:
    ledger, wanted = context.ledger, budget.decision
    context.budget = None
    ledger.decisions[SETTING] = strongest(Decision(None, cause), wanted)
    ledger.notes.append("budget_ignored")
    if not wanted.by_request:
        ledger.report(wanted.origin, SETTING, cause)


def no_budget(engine: Engine) -> str:
    """Why a budget is ignored, with the cure."""
    flags = (
        f"a reasoning parser and {engine.release.budget_flags}" if engine.release.budget_flags else "a reasoning parser"
    )
    return (
        f"{engine.name} enforces no budget as it is started, and the sidecar cannot end this reasoning itself: "
        f"name the model's `reasoning_parser` and ask for no logprobs on chat, or start a current release with {flags}"
    )


def write_budget(body: Body, context: Context, budget: Budget | None, for_engine: int | None) -> None:
    engine = context.engine
    if budget or context.profile.names_parser:
        body.remove("thinking_token_budget")  # an error on a vLLM that cannot obey it
    if for_engine is not None:
        engine.spelling.set_budget(body, for_engine)
    elif budget and engine.spelling.own_budget(body):
        engine.spelling.set_budget(body, budget.tokens)  # for a logit processor of the client's that reads it
