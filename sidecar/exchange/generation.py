"""Gets one generation started: plans it, has its prompt rendered, and sends it again after a refusal."""

from collections.abc import Callable
from dataclasses import dataclass

from sidecar.engines.errors import Overflow, Refusal
from sidecar.errors import RequestError
from sidecar.exchange.attempt import Attempt, Purpose
from sidecar.exchange.fetching import AS_ASKED, Fetching
from sidecar.exchange.refusals import amended, named_additions
from sidecar.planner import Amendments, Plan, plan_attempt

MAX_RESENDS = 3


@dataclass(frozen=True, slots=True)
class Refused:
    """An attempt that the engine did not accept."""

    refusal: Refusal
    body: bytes
    """As the engine sent it."""
    in_stream: bool


class Generation:
    """The first generation and the second go through the same steps.

    `plan` is always the plan of `amendments`. Each resend leaves more out than the last, and generates nothing unless
    the engine accepts it.
    """

    def __init__(
        self, plan: Plan, amendments: Amendments, purpose: Purpose, choose_fetching: Callable[[Plan], Fetching]
    ) -> None:
        """A resend may leave a budget to the sidecar's watch, so the way of fetching is chosen again for each."""
        self.fetching = choose_fetching(plan)
        self._choose_fetching = choose_fetching
        self.was_accepted = False
        self.plan = plan
        self.amendments = amendments
        self.purpose = purpose
        self.overflow: Overflow | None = None
        """What the engine said of the context, if the length had to be fitted."""
        self.refused: Refused | None = None
        """What to tell the client: the first error that is about its own request, or else the last."""
        self._client_is_at_fault = False
        self._resends = 0
        self._has_left_out = False

    @property
    def notes(self) -> list[str]:
        notes = [*self.plan.notes, *(f"without_{kind}" for kind in self.amendments.without)]
        if self.amendments.omits_length:
            notes.append("length_fitted")
        if self._has_left_out:
            notes.append("resent")
        return notes

    def first_attempt(self) -> Attempt:
        if prelude := self.plan.prelude:
            return Attempt(prelude.path, prelude.body, Purpose.RENDER, self.plan)
        return self._attempt(self.plan.body)

    def after_rendering(self, rendering: bytes | None) -> Attempt:
        """`rendering` is None if the engine refused to render. The plain body then gets the engine's own verdict."""
        assert self.plan.prelude is not None
        return self._attempt(self.plan.body if rendering is None else self.plan.prelude.apply(rendering))

    def after_refusal(self, refused: Refused) -> Attempt | None:
        plan, before, refusal = self.plan, self.amendments, refused.refusal
        if not self._client_is_at_fault or refusal.overflow:
            self.refused = refused
            self._client_is_at_fault = refusal.status < 500 and not (refusal.overflow or named_additions(plan, refusal))
        amendments = amended(before, plan, refusal)
        if amendments is None or self._resends == MAX_RESENDS or not self._amend(amendments):
            return self._unfolded()
        self._resends += 1
        if amendments.without != before.without:
            self._has_left_out = True
        else:
            self.overflow = refusal.overflow
        return self.first_attempt()

    def _unfolded(self) -> Attempt | None:
        """Ask as the client did, so that it gets the engine's verdict on that, in the shape that it expects."""
        if not self.fetching.folds or self.purpose is Purpose.RECOVER:
            return None
        if self.plan.retry and self.plan.retry.budget:  # which only a stream can be held to
            return None
        self.fetching, self._client_is_at_fault = AS_ASKED, False
        return self.first_attempt()

    def _amend(self, amendments: Amendments) -> bool:
        assert self.plan.request is not None
        try:
            self.plan = plan_attempt(self.plan.request, amendments)
        except RequestError:
            return False  # the request cannot be served without that
        self.amendments = amendments
        self.fetching = self._choose_fetching(self.plan)
        return True

    def _attempt(self, body: bytes) -> Attempt:
        return Attempt(self.plan.route, self.fetching.written_into(body), self.purpose, self.plan)
