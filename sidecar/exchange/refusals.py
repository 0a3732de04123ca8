"""What to change in a request that the engine has refused.

Nothing is remembered from one request to the next: a resend that works does not prove what was at fault.
"""

from dataclasses import replace

from sidecar.engines import Overflow, Refusal
from sidecar.planner import Amendments, Plan
from sidecar.planner.plan import AdditionKind

_BAD_REQUEST = (400, 422)
_TOO_LARGE = 413
_ENGINE_FAULT = (500, 501)


def amended(amendments: Amendments, plan: Plan, refusal: Refusal) -> Amendments | None:
    """The amendments for sending the request again; None if nothing of the sidecar's can be the cause."""
    overflow = refusal.overflow
    is_too_large = overflow is not None or refusal.status == _TOO_LARGE
    if is_too_large and any(addition.kind is AdditionKind.RESTORED for addition in plan.additions):
        return replace(amendments, without=amendments.without | {AdditionKind.RESTORED})
    if overflow and (plan.length is None or overflow.leaves_no_room):
        return None
    if overflow and plan.length is not None and _leaves_less_than(plan.length, overflow):
        return replace(amendments, omits_length=True)
    suspects = _suspects(plan, refusal) - amendments.without
    return replace(amendments, without=amendments.without | suspects) if suspects else None


def _leaves_less_than(length: int, overflow: Overflow) -> bool:
    """With no length the engine takes what the context has left. Unless that is less, a rule's limit would be lost."""
    if overflow.context_tokens is None:
        return False
    return overflow.prompt_tokens is None or overflow.prompt_tokens + length >= overflow.context_tokens


def named_additions(plan: Plan, refusal: Refusal) -> set[AdditionKind]:
    said = f"{refusal.param or ''} {refusal.message}".lower()
    return {addition.kind for addition in plan.additions if any(word in said for word in addition.words)}


def _suspects(plan: Plan, refusal: Refusal) -> set[AdditionKind]:
    """What the error names; else the tag, which vLLM 0.17.1 refuses with an empty 500; else, after a 400, the rest."""
    if refusal.status not in (*_BAD_REQUEST, *_ENGINE_FAULT):
        return set()
    added = {addition.kind for addition in plan.additions}
    if refusal.overflow:
        return added & {AdditionKind.DEFAULTS}
    if named := named_additions(plan, refusal):
        return named
    if AdditionKind.TAG in added:
        return {AdditionKind.TAG}
    return added if refusal.status in _BAD_REQUEST else added & {AdditionKind.RESTORED}
