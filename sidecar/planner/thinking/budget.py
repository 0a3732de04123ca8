"""Settles a thinking budget, and gives it to the engine or reports that nothing can enforce it."""

from msgspec import Struct

from sidecar.body import Body
from sidecar.engines import Engine
from sidecar.formats import Cap
from sidecar.planner.context import Context
from sidecar.planner.plan import AdditionKind
from sidecar.planner.sampling import settle
from sidecar.planner.thinking.requested import Asked
from sidecar.planner.thinking.shares import with_budget_in_tokens
from sidecar.profile.decisions import Decision, strongest
from sidecar.profile.profile import Profile
from sidecar.profile.words import Mode
from sidecar.rules import Policy
from sidecar.rules.settings import BUDGET_MESSAGE

SETTING = "thinking_budget"
_LARGEST_CAP = 2**31 - 1  # that xgrammar takes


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


def decide_budget(context: Context, asked: Asked, policy: Policy, thinks: Mode | None) -> Budget | None:
    policy = with_budget_in_tokens(context, policy, thinks)
    binding = SETTING in policy.force or SETTING in policy.limit
    claims = asked.budgets
    if asked.engine_budget and (binding or SETTING in policy.default):  # with no rule, it is the engine's business
        claims = [*claims, asked.engine_budget]
    decision = settle(SETTING, claims, policy)
    if decision is None or decision.value is None or thinks == "off":
        return None
    if context.withholds(AdditionKind.BUDGET) and not binding:
        return None
    if decision.by_request and not context.profile.wired and not binding:
        return None
    context.ledger.decisions[SETTING] = decision
    return Budget(decision, binding, _decide_message(context, policy))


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
    ledger.decisions[SETTING] = strongest(Decision(None, cause), wanted)
    ledger.notes.append("budget_ignored")
    if not wanted.by_request:
        ledger.report(wanted.origin, SETTING, cause)


def no_budget(engine: Engine) -> str:
    """Why a budget is ignored, with the cure."""
    flags = f"a reasoning parser and {engine.budget_flags}" if engine.budget_flags else "a reasoning parser"
    return (
        f"{engine.name} enforces no budget as it is started, and the sidecar cannot end this reasoning itself: "
        f"name the model's `reasoning_parser` and ask for one choice on chat, or start a current release with {flags}"
    )


def write_budget(body: Body, context: Context, budget: Budget | None, for_engine: int | None) -> None:
    engine = context.engine
    if budget or context.profile.wired:
        body.remove("thinking_token_budget")  # an error on a vLLM that cannot obey it
    if for_engine is not None:
        engine.set_budget(body, for_engine)
    elif budget and engine.own_budget(body):
        engine.set_budget(body, budget.tokens)  # for a logit processor of the client's that reads it
