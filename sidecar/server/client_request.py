"""One client's request inside the server, with the ways in which a route can have it answered."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from aiohttp import web

from sidecar.apis.base import Api
from sidecar.apis.native import NATIVE
from sidecar.body import Body
from sidecar.exchange import Exchange
from sidecar.planner import CHAT, Plan, Request, plan_request, profile_for_request
from sidecar.profile import Profile
from sidecar.rules import RuleSet
from sidecar.rules.callers import keys_in
from sidecar.server.forwarder import Forwarder
from sidecar.server.http import headers
from sidecar.server.http.pool import Pool
from sidecar.server.report.capture import Captures, RecordedExchange
from sidecar.server.report.monitor import Monitor
from sidecar.server.report.preview import Preview, Served
from sidecar.server.report.record import KEY_REFUSED, Record
from sidecar.server.restorer import Restorer
from sidecar.server.settings import Address, Settings
from sidecar.server.watch.engine import EngineWatch
from sidecar.server.watch.rules import LiveRules
from sidecar.store import ReasoningStore

LastBytesHook = Callable[[bytes], Awaitable[bytes]]
"""Is given the end of a reply before the client is, and returns what to send."""


@dataclass(frozen=True, slots=True)
class Services:
    """What all the requests of one process share."""

    settings: Settings
    address: Address
    rules: LiveRules
    watch: EngineWatch
    monitor: Monitor
    pool: Pool
    captures: Captures | None = None
    reasoning: ReasoningStore | None = None


class ClientRequest:
    """It keeps its rules to the end. An error that is raised from it reaches the client in the shape of `api`."""

    def __init__(self, services: Services, http: web.BaseRequest, record: Record) -> None:
        self._services = services
        self.http = http
        self.record = record
        self.rules: RuleSet = services.rules.current
        self.forwarder = Forwarder(http, record, services.pool, services.address)
        self.api: Api = NATIVE
        self.target = ""
        """The plain path and the query."""
        self.body = b""
        self.planned_as = ""
        """The route whose rules govern it, once its body has been read."""
        self._plan: Plan | None = None
        self._recorded: RecordedExchange | None = None
        self._restorer: Restorer | None = None
        self._caller = record.caller = self.rules.callers.by_headers(http.headers)

    def end(self) -> None:
        """The outcome is settled, and is about to be logged."""
        if self._recorded is not None and self._services.captures is not None:
            self._services.captures.finish(self._recorded, self.record, keys_in(self.http.headers))
        if preview := self._services.monitor.preview:
            self._offer_to(preview)

    def _offer_to(self, preview: Preview) -> None:
        services = self._services
        if not self.record.path or self.record.status in KEY_REFUSED or not services.watch.settled:
            return
        engine, flag = services.watch.engine, services.settings.default_thinking
        request = Request(self.planned_as, self.body, self.rules, engine, flag, self._caller)
        plan = self._plan if self._plan and self._plan.request == request else None  # not that of a translation
        preview.compare_soon(Served(self.record.path, self.http.headers, request, plan))

    def note(self, *notes: str) -> None:
        self.record.notes = {*self.record.notes, *notes}

    def json_reply(self, status: int, body: bytes) -> web.Response:
        """A reply that the sidecar writes itself."""
        own = {"content-type": "application/json", "x-request-id": self.record.identify()}
        return web.Response(status=status, headers=own, body=body)

    async def profile(self, body: Body) -> Profile:
        if not self._services.watch.settled:
            await self._wait_for_probe()
        return profile_for_request(body, self.rules, self._services.watch.engine, self._caller)

    async def plan(self, route: str, body: bytes) -> Plan:
        services, record = self._services, self.record
        if not services.watch.settled:
            await self._wait_for_probe()
        began = perf_counter()
        plan = self._plan = plan_request(
            route, body, self.rules, services.watch.engine, services.settings.default_thinking, self._caller
        )
        record.overhead += perf_counter() - began
        record.note_plan(plan)
        record.rules = self.rules.digest
        if plan.unmet and self.rules is services.rules.current:
            services.monitor.report_unmet(plan.unmet)
        return plan

    def restorer_for(self, plan: Plan) -> Restorer | None:
        """A request has one at most, made for its first plan."""
        store = self._services.reasoning
        if self._restorer is None and plan.restoring is not None and store is not None:
            self._restorer = Restorer(store, headers.authorization(self.http) or "", plan, self.record)
        return self._restorer

    async def native(self, route: str, body: bytes) -> web.StreamResponse:
        """Answer from the engine's route of the same name, under the rules of `route`."""
        return await self._exchanged(route, body, await self.plan(route, body), self.target, NATIVE)

    async def translated(
        self, chat: bytes, plan: Plan | None = None, before_last_bytes: LastBytesHook | None = None
    ) -> web.StreamResponse:
        """Answer from the engine's chat route, in the client's `api`. `plan` is the chat's, if it has been made."""
        self.forwarder.sends_key_as_bearer = True
        plan = plan or await self.plan(CHAT, chat)
        return await self._exchanged(CHAT, chat, plan, CHAT, self.api, before_last_bytes)

    async def ask_engine(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        """The status and body of a request of the sidecar's own, which is made with the client's key."""
        self.forwarder.sends_key_as_bearer = True
        return await self.forwarder.ask(method, path, body)

    async def _exchanged(
        self, route: str, body: bytes, plan: Plan, target: str, api: Api, before_last_bytes: LastBytesHook | None = None
    ) -> web.StreamResponse:
        """If the engine's refusal shows that it is not the one that was probed, the request is planned once more."""
        watch = self._services.watch
        engine = watch.engine
        if restorer := self.restorer_for(plan):
            plan = await restorer.restored_plan()
        exchange = self._exchange(plan, api)
        response = await self.forwarder.exchanged(target, exchange, before_last_bytes)
        if response.prepared or exchange.refusal is None or not engine.is_contradicted_by(exchange.refusal):
            return response
        watch.disbelieve(engine)
        self.record.outcome, self.record.cause = "ok", ""
        exchange = self._exchange(await self.plan(route, body), api)
        return await self.forwarder.exchanged(target, exchange, before_last_bytes)

    def _exchange(self, plan: Plan, api: Api) -> Exchange:
        services = self._services
        options: dict[str, Any] = {
            "max_held": services.settings.max_held,
            "max_reply": services.settings.max_reply,
            "earlier_notes": self.record.notes,
            "on_turn": self._restorer.remember if self._restorer else None,
        }
        if services.captures is None:
            return Exchange(plan, api, **options)
        if self._recorded is not None:
            services.captures.release(self._recorded)
        self._recorded = RecordedExchange(services.captures, plan, api, **options)
        return self._recorded

    async def _wait_for_probe(self) -> None:
        await self._services.watch.settle(headers.authorization(self.http))
