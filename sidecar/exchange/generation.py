"""Gets one generation started: plans it, has its prompt rendered, and sends it again after a refusal."""

from collections.abc import Callable
from dataclasses import replace

from sidecar.engines import Overflow, Refusal
from sidecar.errors import RequestError
from sidecar.exchange.attempt import Arrival, Attempt, Purpose, Steps
from sidecar.exchange.fetching import AS_ASKED, Fetching
from sidecar.exchange.opening import unexpected_block
from sidecar.exchange.refusals import amended, named_additions
from sidecar.planner import Amendments, Plan, plan_attempt

MAX_RESENDS = 3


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
        self.plan = plan
        self.amendments = amendments
        self.purpose = purpose
        self.overflow: Overflow | None = None
        """What the engine said of the context, if the length had to be fitted."""
        self.refused: Arrival | None = None
        """Until an attempt is accepted: the first refusal that is about the client's own request, or else the last."""
        self._client_is_at_fault = False
        self._resends = 0
        self._has_left_out = False

    @property
    def notes(self) -> list[str]:
        notes = [*self.plan.notes, *map("without_{}".format, self.amendments.without)]
        if self.amendments.omits_length:
            notes.append("length_fitted")
        if self._has_left_out:
            notes.append("resent")
        return notes

    def start(self) -> Steps[Arrival]:
        """Returns the first answer that is accepted, that breaks off, or whose refusal no resend can cure.

        Raises RequestError if the request's template arguments turn out to get round a rule on thinking.
        """
        if self.plan.doubted_block and (shown := (yield from unexpected_block(self.plan))):
            self._plan_with(replace(self.amendments, shown_block=shown))
        while True:
            arrival = yield from self._send()
            if arrival.refusal is None:
                if arrival.error is None:
                    self.refused = None
                return arrival
            self._remember(arrival, arrival.refusal)
            if not (self._amend(arrival.refusal) or self._fetch_as_asked()):
                return arrival

    def _send(self) -> Steps[Arrival]:
        plan, body = self.plan, self.plan.body
        if prerender := plan.prerender:
            rendering = yield Attempt(prerender.path, prerender.body, Purpose.RENDER, plan)
            if rendering.error is not None:
                return rendering
            if rendering.status == 200:  # otherwise the plain body gets the engine's own verdict
                body = prerender.apply(rendering.take_body())
        body = self.fetching.written_into(body, plan.passed_bytes if body is plan.body else 0)
        return (yield Attempt(plan.route, body, self.purpose, plan))

    def _remember(self, arrival: Arrival, refusal: Refusal) -> None:
        if self._client_is_at_fault and not refusal.overflow:
            return
        self.refused = arrival
        may_be_ours = refusal.overflow or named_additions(self.plan, refusal)
        self._client_is_at_fault = refusal.status < 500 and not may_be_ours

    def _amend(self, refusal: Refusal) -> bool:
        """Plan again without what may have caused the refusal. False if nothing can be left out."""
        amendments = amended(self.amendments, self.plan, refusal)
        if amendments is None or self._resends == MAX_RESENDS:
            return False
        leaves_out = amendments.without != self.amendments.without
        if not self._plan_again(amendments):
            return False
        if leaves_out:
            self._has_left_out = True
        else:
            self.overflow = refusal.overflow
        self._resends += 1
        return True

    def _plan_again(self, amendments: Amendments) -> bool:
        """False if the request cannot be served like that."""
        try:
            self._plan_with(amendments)
        except RequestError:
            return False
        return True

    def _plan_with(self, amendments: Amendments) -> None:
        assert self.plan.request is not None
        self.plan = plan_attempt(self.plan.request, amendments)
        self.amendments = amendments
        self.fetching = self._choose_fetching(self.plan)

    def _fetch_as_asked(self) -> bool:
        """Ask as the client did, so that it gets the engine's verdict on that, in the shape that it expects."""
        if not self.fetching.fetches_as_stream or self.purpose is Purpose.RECOVER:
            return False
        if self.plan.retry and self.plan.retry.budget:  # which only a stream can be held to
            return False
        self.fetching, self._client_is_at_fault = AS_ASKED, False
        return True
