"""What to change in a request that the engine has refused, and the memory of what it would not take."""

from collections.abc import Collection
from dataclasses import replace

from cachetools import TTLCache

from sidecar.engines.errors import Refusal
from sidecar.request import Amendments, Plan
from sidecar.request.plan import Addition, AdditionKind

REMEMBER_SECONDS = 600.0
_MOST_REMEMBERED = 4096
_BAD_REQUEST = (400, 422)
_ENGINE_FAULT = (500, 501)


def amended(amendments: Amendments, plan: Plan, refusal: Refusal) -> Amendments | None:
    """The amendments for sending the request again; None if nothing of the sidecar's can be the cause."""
    if overflow := refusal.overflow:
        can_be_fitted = plan.length is not None and not amendments.omits_length and not overflow.leaves_no_room
        return replace(amendments, omits_length=True) if can_be_fitted else None
    suspects = _suspects(plan, refusal) - amendments.without
    return replace(amendments, without=amendments.without | suspects) if suspects else None


def named_additions(plan: Plan, refusal: Refusal) -> set[AdditionKind]:
    said = f"{refusal.param or ''} {refusal.message}".lower()
    return {addition.kind for addition in plan.additions if any(word in said for word in addition.words)}


def _suspects(plan: Plan, refusal: Refusal) -> set[AdditionKind]:
    """What the error names; else the tag, which vLLM 0.17.1 refuses with an empty 500; else, after a 400, the rest."""
    if refusal.status not in (*_BAD_REQUEST, *_ENGINE_FAULT):
        return set()
    if named := named_additions(plan, refusal):
        return named
    added = {addition.kind for addition in plan.additions}
    if AdditionKind.TAG in added:
        return {AdditionKind.TAG}
    return added if refusal.status in _BAD_REQUEST else set()


class RefusedAdditions:
    """The additions that made the engine refuse a request which it took without them. One process shares one.

    An entry is of one value, for one model, on one probed engine, and lapses. An addition that the engine has ever
    taken is not entered: the rest of that request was at fault, and one client must not cost the others their rules.
    """

    def __init__(self) -> None:
        self._refused: TTLCache[int, bool] = TTLCache(_MOST_REMEMBERED, REMEMBER_SECONDS)
        self._accepted: set[int] = set()
        self._ever_refused = False  # looking into the cache costs a microsecond, even when it is empty

    def among(self, plan: Plan) -> frozenset[AdditionKind]:
        if not self._ever_refused:
            return frozenset()
        return frozenset(addition.kind for addition in plan.additions if _key(plan, addition) in self._refused)

    def can_count(self, plan: Plan) -> bool:
        """False for a while after the engine has shown that it has no working tokenize route."""
        return not self._ever_refused or _counting_key(plan) not in self._refused

    def note_cannot_count(self, plan: Plan) -> None:
        self._refused[_counting_key(plan)] = self._ever_refused = True

    def note_accepted(self, plan: Plan) -> None:
        if len(self._accepted) > _MOST_REMEMBERED:
            self._accepted.clear()
        for addition in plan.additions:
            self._accepted.add(_key(plan, addition))

    def note_refused(self, plan: Plan, kinds: Collection[AdditionKind]) -> None:
        for addition in plan.additions:
            key = _key(plan, addition)
            if addition.kind in kinds and key not in self._accepted:
                self._refused[key] = self._ever_refused = True


def _counting_key(plan: Plan) -> int:
    return hash(plan.request.engine if plan.request else None)


def _key(plan: Plan, addition: Addition) -> int:
    assert plan.request is not None
    return hash((plan.request.engine, plan.model_label, plan.route, addition.kind, addition.fingerprint))
