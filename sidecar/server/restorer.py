"""Puts back the reasoning that a client dropped from its history, and remembers that of the reply."""

from dataclasses import replace
from functools import cached_property
from time import perf_counter

from sidecar.body import Body
from sidecar.engines import TurnKind
from sidecar.errors import RequestError
from sidecar.planner import Amendments, Plan, plan_attempt
from sidecar.planner.chat.restoring import leaves_room_to_reply, was_cut_by_budget, with_reasoning
from sidecar.planner.history.lineage import Lineage, Turn
from sidecar.server.report.record import Record
from sidecar.store import Owner, ReasoningStore, Remembered

MOST_GAPS = 1000

_UNREADABLE = (RequestError, ValueError, RecursionError)


class Restorer:
    """For one chat whose plan has `restoring`. What it cannot read, it leaves as the client wrote it."""

    def __init__(self, store: ReasoningStore, api_key: str, plan: Plan, record: Record) -> None:
        assert plan.request is not None and plan.restoring is not None
        self._store = store
        self._api_key = api_key
        self._plan = plan
        self._request = plan.request
        self._restoring = plan.restoring
        self._record = record
        self.may_remember = plan.store is None or plan.store.value is not False
        self.held: list[Remembered] | None = None
        """If it is set, it takes what would be remembered. A response's reasoning is kept only with the response."""

    async def restored_plan(self) -> Plan:
        lineage = self._lineage if self._restoring.has_replies else None
        if lineage is None or not lineage.gaps:
            return self._plan
        keys = {gap.position: self._owner.reasoning_key(gap.digest) for gap in lineage.gaps[-MOST_GAPS:]}
        found = await self._store.recall(list(keys.values()))
        if not found:
            return self._plan
        began = perf_counter()
        try:
            by_position = {position: found[key] for position, key in keys.items() if key in found}
            restored = with_reasoning(Body(self._request.body), by_position)
            plan = plan_attempt(replace(self._request, restored=restored), Amendments())
            return plan if leaves_room_to_reply(plan) else self._plan
        except _UNREADABLE:
            return self._plan
        finally:
            self._record.overhead += perf_counter() - began

    def remember(self, turn: Turn, reasoning: str) -> None:
        is_shown = turn.calls or TurnKind.ANSWER in self._restoring.shown
        lineage = self._lineage if is_shown and not was_cut_by_budget(reasoning, self._plan) else None
        if lineage is None or lineage.ends_with_assistant or not self.may_remember:
            return
        try:
            entry = Remembered(self._owner.reasoning_key(lineage.digest_of_next(turn)), reasoning)
        except _UNREADABLE:
            return
        if self.held is None:
            self._store.remember(entry)
        else:
            self.held.append(entry)

    @cached_property
    def _owner(self) -> Owner:
        return Owner(self._api_key)

    @cached_property
    def _lineage(self) -> Lineage | None:
        """A first request is read only once its reply is worth remembering."""
        began = perf_counter()
        try:
            chat = Body(self._request.body)
            if chat.get("store") not in (None, True):
                self.may_remember = False
            return Lineage(chat, self._plan.model, self._plan.caller, self._restoring.shown)
        except _UNREADABLE:
            return None
        finally:
            self._record.overhead += perf_counter() - began
