"""Who enforces a chat's thinking budget: the engine, else the sidecar's tag, else the sidecar's watch on the stream.

An engine that would close the reasoning badly comes last.
"""

from sidecar.formats import Cap
from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.context import Context
from sidecar.planner.plan import AdditionKind, Retry
from sidecar.planner.sampling import Sampling
from sidecar.planner.thinking.budget import Budget, give_to_engine
from sidecar.planner.thinking.gate import can_disarm, can_name_tokens
from sidecar.planner.thinking.opening import Opening
from sidecar.profile.profile import misreads

_SLACK = 16  # tokens by which the engine's budget lies behind the sidecar's watch, in case that is late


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
    context: Context, budget: Budget | None, sampling: Sampling, retry: Retry | None
) -> int | None:
    """`budget` is one that no tag holds."""
    if budget is None:
        return None
    if retry is not None and retry.budget is not None:
        return give_to_engine(context, budget, _SLACK) if context.engine.has_budget else None
    if not context.engine.has_budget and not budget.can_bind(sampling.length):
        return None
    return give_to_engine(context, budget)
