"""A Plan and the engine's bytes in; the client's bytes out. No I/O."""

from sidecar.request import Plan
from sidecar.response.passthrough import PassedBody, PassedStream
from sidecar.response.rewriter import Rewriter
from sidecar.response.shapes import error_body, list_models
from sidecar.response.stream import ChatStream
from sidecar.response.whole import WholeChat

__all__ = ["Rewriter", "error_body", "list_models", "rewriter_for"]


def rewriter_for(plan: Plan, status: int, event_stream: bool, max_held: int = 16 * 2**20) -> Rewriter:
    """`max_held` bounds the characters that a stream holds back for one call."""
    if status != 200 or plan.reading is None:
        return PassedStream(plan) if event_stream and status == 200 else PassedBody(plan, status)
    return ChatStream(plan, plan.reading, max_held) if event_stream else WholeChat(plan, plan.reading)
