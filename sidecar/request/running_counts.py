"""Decides whether a stream is asked for its token counts in every chunk. One that is closed early has no others."""

from sidecar.request.chat import ChatDecisions
from sidecar.request.chat_request import ChatRequest
from sidecar.request.context import Context
from sidecar.request.plan import AdditionKind
from sidecar.request.stops import Stopper


def needs_running_counts(context: Context, request: ChatRequest, decided: ChatDecisions) -> bool:
    """They cost the engine some work for each token, so a rare ending, such as a loop's, is counted afterwards."""
    engine = context.engine
    if engine.kind == "unknown" or context.withholds(AdditionKind.PARSING):
        return False
    comes_anyway = request.wants_running_usage or (engine.forces_usage and engine.kind == "vllm")
    if comes_anyway or (decided.sampling.values.get("n") or 1) != 1:
        return False
    watches_budget = decided.retry is not None and decided.retry.budget is not None
    return watches_budget or (decided.stops.stopper is Stopper.SIDECAR and not decided.hides_usage)
