"""Answers each request: the routes, the limits, the plan, and the one place where an error becomes a reply."""

import asyncio
import contextlib
import logging
from pathlib import Path
from typing import cast

from aiohttp import web

from sidecar.apis.models import alias_card, list_models
from sidecar.engines import Refusal
from sidecar.errors import EngineError, RequestError
from sidecar.server import messages, responses, routes
from sidecar.server.client_request import ClientRequest, Services
from sidecar.server.forwarder import OWN_FAULT
from sidecar.server.http import headers
from sidecar.server.http.bodies import BodyBudget, Claim, read_body
from sidecar.server.http.clients import ClientConnection
from sidecar.server.http.cors import Cors
from sidecar.server.http.pool import Pool
from sidecar.server.report import causes
from sidecar.server.report.capture import Captures
from sidecar.server.report.log import log_fault
from sidecar.server.report.monitor import Monitor
from sidecar.server.report.record import Record
from sidecar.server.routes import Handler
from sidecar.server.settings import Address, Settings
from sidecar.server.watch.engine import EngineWatch
from sidecar.server.watch.rules import LiveRules

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.1
RETRY_AFTER_SECONDS = 1


class Proxy:
    def __init__(
        self,
        settings: Settings,
        address: Address,
        rules: LiveRules,
        watch: EngineWatch,
        monitor: Monitor,
        shared: Path | None = None,
    ) -> None:
        self.pool = Pool(address, watch.suspect, settings.max_reply)
        self.cors = Cors(address.url)
        self.responses = responses.Responses(settings, shared)
        self.captures = Captures(settings.capture, settings.api_key) if settings.capture else None
        self._services = Services(
            settings, address, rules, watch, monitor, self.pool, self.captures, self.responses.reasoning
        )
        self._budget = BodyBudget(settings.max_body, settings.max_bodies)
        self._watch = watch
        self._monitor = monitor

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(ClientConnection, request.protocol)
        connection.begin_request(request.content)
        try:
            return await self._handle(request)
        finally:
            connection.end_request()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        raw_path, _, query = _origin_form(request).partition("?")
        if raw_path.startswith(routes.OWN):
            name = raw_path.removeprefix(routes.OWN)
            return await self._monitor.answer(request.method, name, headers.authorization(request))
        record = Record(request.method, request.headers.get("x-request-id"))
        record.traceparent = request.headers.get("traceparent")
        client = ClientRequest(self._services, request, record)
        self._monitor.began()
        try:
            response = await self._answer(client, raw_path, query)
            record.status = response.status
            if self._monitor.draining or request.content.exception() is not None:
                response.force_close()
            return response
        except asyncio.CancelledError:
            self._left(record)
            raise
        finally:
            client.end()
            self._monitor.ended(record)

    async def _answer(self, client: ClientRequest, raw_path: str, query: str) -> web.StreamResponse:
        request, record = client.http, client.record
        origin = request.headers.get("origin")
        claim = Claim(self._budget)
        try:
            record.path = routes.plain_path(raw_path)
            client.target = routes.target(record.path, query)
            response = await self._forward(client, claim)
        except ConnectionError:
            raise asyncio.CancelledError from None  # the client left, and aiohttp is about to cancel this handler
        except Exception as failure:
            error = _error(client, self._refusal_for(await self._as_told_to(request, failure), record))
            engine_failed = isinstance(failure, EngineError)
        else:
            if origin is not None:
                self.cors.learn(origin, response.status, response.headers)
            return response
        finally:
            claim.release()
        if engine_failed:
            await self._look_again()
        if origin is None:
            return error
        return await self.cors.share(request, error, self._watch.up)

    async def _as_told_to(self, request: web.BaseRequest, failure: Exception) -> Exception:
        """A stranger gets the engine's 401 for every name, so that a 404 does not tell which models exist."""
        is_about_model = isinstance(failure, RequestError) and (failure.status, failure.param) == (404, "model")
        if is_about_model and await self._monitor.accepts(headers.authorization(request)) is False:
            return RequestError("The engine does not accept this API key.", status=401)
        return failure

    def _refusal_for(self, failure: Exception, record: Record) -> Refusal:
        if isinstance(failure, RequestError):
            record.fail("refused", causes.of_own_refusal(failure))
            return Refusal(failure.status, str(failure), param=failure.param)
        if not isinstance(failure, EngineError):
            record.fail("sidecar_error", "an unexpected exception")
            log_fault(log, f"request {record.identify()} failed", failure)
            return Refusal(500, OWN_FAULT)
        if self.pool.closed:
            record.fail("sidecar_error", str(failure))
            return Refusal(503, f"The request failed: {failure}.")
        record.fail("engine_error", str(failure))
        return Refusal(502, f"The request failed: {failure}.")

    async def _forward(self, client: ClientRequest, claim: Claim) -> web.StreamResponse:
        rules, path, method = client.rules, client.record.path, client.http.method
        routes.admit(path, rules)
        if self._monitor.draining:
            raise RequestError("The sidecar is shutting down. Send the request again.", status=503)
        body = await read_body(client.http, claim)
        routing = routes.choose_handler(method, path, body, rules, self._watch.engine.roots)
        client.planned_as, client.body = routing.planned_as, body
        match routing.handler:
            case Handler.PLANNED:
                return await client.native(routing.planned_as, body)
            case Handler.MESSAGES:
                return await messages.answer(client, body)
            case Handler.NEW_RESPONSE:
                return await self.responses.create(client, body, claim)
            case Handler.STORED_RESPONSE:
                return await self.responses.about_stored(client, claim)
            case Handler.ENGINES_RESPONSE:
                return await responses.about_engines_own(client, body)
            case Handler.COMPACT:
                return await responses.compact(client, body)
            case Handler.MODEL_LIST:
                return await client.forwarder.edited(client.target, lambda listing: list_models(listing, rules))
            case Handler.ALIAS_CARD:
                alias, name = routing.alias, routes.model_named_by(path)
                assert alias is not None
                return await client.forwarder.edited(routes.MODELS, lambda listing: alias_card(listing, alias, name))
            case Handler.UNCHANGED:
                return await client.forwarder.unchanged(client.target, body)

    async def _look_again(self) -> None:
        """Let the watch notice a dead engine, so that whoever gets the 502 finds readiness already off."""
        if self._watch.ready and not self.pool.closed:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._watch.look_again(), LOOK_SECONDS)

    def _left(self, record: Record) -> None:
        if record.delivered:
            return
        if self.pool.closed:
            record.fail("sidecar_error", self.pool.closed)
        else:
            record.fail("client_closed")


def _origin_form(request: web.BaseRequest) -> str:
    """The path and query as sent. A client that takes the sidecar for a forward proxy sends a whole URL."""
    return request.raw_path if request.raw_path.startswith("/") else request.rel_url.raw_path_qs


def _error(client: ClientRequest, refusal: Refusal) -> web.Response:
    reply = client.json_reply(*client.api.error_reply(refusal))
    if refusal.status == 503:
        reply.headers["retry-after"] = str(RETRY_AFTER_SECONDS)
    return reply
