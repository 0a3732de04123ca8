"""Carries one request to the engine and its reply back. What to send, and what a reply means, is the Exchange's."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import perf_counter

from aiohttp import web
from multidict import CIMultiDict

from sidecar.apis.chat.errors import error_body
from sidecar.engines import Refusal
from sidecar.errors import EngineError, SidecarError
from sidecar.exchange import Attempt, Exchange, Purpose
from sidecar.reply.sse import EVENT_END, data_event
from sidecar.server import routes
from sidecar.server.http import headers
from sidecar.server.http.connection import Reply
from sidecar.server.http.pool import Pool
from sidecar.server.http.relay import Relay
from sidecar.server.report import causes
from sidecar.server.report.log import log_fault
from sidecar.server.report.record import Record
from sidecar.server.settings import Address

log = logging.getLogger(__name__)

COUNT_SECONDS = 1.0
HEAD_SECONDS = 10.0  # a refusal comes sooner, and keeps its status; gateways commonly give up after 30 or 60 s
OWN_FAULT = "The sidecar failed on this request; its log has the details."


class Forwarder:
    """Each public method is one way to answer. They raise EngineError only while the client has been sent nothing."""

    def __init__(self, request: web.BaseRequest, record: Record, pool: Pool, address: Address) -> None:
        self._request = request
        self._record = record
        self._pool = pool
        self._address = address
        self.sends_key_as_bearer = False
        """Whether an `x-api-key` is also sent as a Bearer token, which is all that the engine's chat route reads."""
        self._relay: Relay | None = None
        self._answer: Reply | None = None
        """The engine's reply to the first generation, whose headers the client gets."""
        self._unparsed: bytes | None = None
        """Its body, if that came whole."""

    async def unchanged(self, target: str, body: bytes) -> web.StreamResponse:
        head = headers.for_engine(self._request, self._address, self._request.method, target, read=False)
        return await self._pass_on(await self._pool.send(head, body))

    async def edited(self, target: str, edit: Callable[[bytes], bytes]) -> web.StreamResponse:
        """Answer a GET with the engine's reply, changed by `edit` if it is a 200."""
        reply = await self._pool.send(self._head("GET", target), b"")
        if reply.status != 200 or reply.is_compressed:
            return await self._pass_on(reply)
        body = edit(await self._read(reply))
        return web.Response(status=200, headers=self._headers(reply, rewritten=True), body=body)

    async def ask(self, method: str, target: str, body: bytes) -> tuple[int, bytes]:
        """The engine's status and body. This answers nobody."""
        reply = await self._pool.send(self._head(method, target), body)
        return reply.status, await self._read(reply)

    async def exchanged(
        self, target: str, exchange: Exchange, before_last_bytes: Callable[[bytes], Awaitable[bytes]] | None = None
    ) -> web.StreamResponse:
        """Make the exchange's attempts, one after another. `target` is where a generation is sent."""
        try:
            while attempt := exchange.next_attempt():
                if compressed := await self._make(attempt, target, exchange):
                    self._record.notes = (*self._record.notes, "compressed_reply")
                    return await self._pass_on(compressed)
            began = perf_counter()
            last_bytes = exchange.close()
            self._record.overhead += perf_counter() - began
            if before_last_bytes:
                last_bytes = await before_last_bytes(last_bytes)
            self._note_outcome(exchange)
            return self._respond(exchange, last_bytes)
        except (ConnectionError, SidecarError):
            raise
        except Exception as fault:
            return self._after_own_fault(fault, exchange)
        finally:
            self._note_generation(exchange)
            if self._relay:
                self._relay.stop()
                if exchange.delivered:  # clients hang up on reading `[DONE]`, which can be before the body ends
                    self._record.delivered = True
                    self._note_outcome(exchange)
                if self._relay.response is None:  # the request may be planned again, with another exchange
                    self._relay = None

    async def _make(self, attempt: Attempt, target: str, exchange: Exchange) -> Reply | None:
        """Returns the reply if it has to be passed on unread, because the engine compressed it unasked."""
        if attempt.purpose in (Purpose.COUNT, Purpose.LOOK_UP):
            await self._ask_briefly(attempt, exchange)
            return None
        if attempt.purpose is Purpose.RENDER:
            head = self._head("POST", routes.target(attempt.path, ""))
        else:
            head = self._head(self._request.method, target)
        if self._relay:
            self._relay.hold()
        try:
            if exchange.plan.stream and exchange.client_head is None:
                reply = await self._send_patiently(head, attempt.body, exchange)
            else:
                reply = await self._pool.send(head, attempt.body)
        except EngineError as error:
            self._end_attempt(exchange, attempt, str(error))
            return None
        if attempt.purpose is Purpose.ANSWER:
            self._answer = reply
            if reply.is_compressed and exchange.client_head is None and not exchange.api.translates:
                return reply
        exchange.engine_head(reply.status, reply.is_event_stream)
        if reply.is_event_stream and reply.status == 200:
            self._relay = self._relay or Relay(self._request, self._record, exchange)
            await self._relay.pump(reply, self._stream_response)
            self._end_attempt(exchange, attempt, None if exchange.abandon_attempt else reply.error)
        else:
            await self._feed_whole(reply, attempt, exchange)
        if self._relay and self._relay.response is None and exchange.client_head and exchange.client_head.streamed:
            await self._relay.start(self._stream_response())
        return None

    async def _send_patiently(self, head: bytes, body: bytes, exchange: Exchange) -> Reply:
        """SGLang sends a stream's head only with its first token, which a queue or a long prefill holds up."""
        beginning: list[asyncio.Task[None]] = []
        timer = asyncio.get_running_loop().call_later(
            HEAD_SECONDS, lambda: beginning.append(asyncio.create_task(self._begin_stream(exchange)))
        )
        try:
            return await self._pool.send(head, body)
        finally:
            timer.cancel()
            for task in beginning:
                await task

    async def _begin_stream(self, exchange: Exchange) -> None:
        with suppress(ConnectionError):  # a client that has left cancels its handler
            self._relay = self._relay or Relay(self._request, self._record, exchange)
            exchange.begin_stream()
            await self._relay.start_beating(self._stream_response())

    async def _ask_briefly(self, attempt: Attempt, exchange: Exchange) -> None:
        """The reply is finished but for a detail that it can do without, so it does not wait long."""
        error = None
        try:
            async with asyncio.timeout(COUNT_SECONDS):
                status, body = await self.ask(attempt.method, attempt.path, attempt.body)
        except (EngineError, TimeoutError):
            error = "the engine did not answer in time"
        else:
            exchange.engine_head(status, streamed=False)
            exchange.feed(body)
        self._run_on(exchange, error)

    async def _feed_whole(self, reply: Reply, attempt: Attempt, exchange: Exchange) -> None:
        try:
            body = await self._read(reply)
        except EngineError as error:
            self._end_attempt(exchange, attempt, str(error))
            return
        if attempt.purpose is Purpose.ANSWER:
            self._unparsed = body
        exchange.feed(body)
        self._end_attempt(exchange, attempt, None)

    def _end_attempt(self, exchange: Exchange, attempt: Attempt, error: str | None) -> None:
        broke_off = error is not None and not exchange.delivered
        if error and broke_off and self._pool.closed and exchange.client_head is None:
            raise EngineError(error)  # the sidecar is stopping, which the client is told by a 503
        if broke_off:
            self._pool.suspect()
        self._run_on(exchange, error)
        if error and broke_off and exchange.outcome == "engine_error":
            self._fail_for(error)

    def _run_on(self, exchange: Exchange, error: str | None) -> None:
        """To the exchange's next attempt, or to its end."""
        began = perf_counter()
        written = exchange.end_attempt(error)
        self._record.overhead += perf_counter() - began
        if self._relay:
            self._relay.write(written)

    def _respond(self, exchange: Exchange, last_bytes: bytes) -> web.StreamResponse:
        if self._relay and self._relay.response is not None:
            self._relay.write(last_bytes)
            return self._relay.response
        assert exchange.client_head is not None and self._answer is not None
        kept = self._headers(self._answer, rewritten=True)
        if exchange.api.translates or self._answer.is_event_stream:
            kept["content-type"] = "application/json"
        return web.Response(status=exchange.client_head.status, headers=kept, body=last_bytes)

    def _stream_response(self) -> web.StreamResponse:
        if self._answer is not None and self._answer.is_event_stream:
            kept = self._headers(self._answer, rewritten=True)
        else:  # the stream begins before the engine's does
            own = {"content-type": "text/event-stream", "cache-control": "no-cache"}
            kept = CIMultiDict({**own, "x-request-id": self._record.identify()})
        kept.setdefault("x-accel-buffering", "no")  # or an nginx in front holds tokens back
        return web.StreamResponse(status=200, headers=kept)

    def _after_own_fault(self, fault: Exception, exchange: Exchange) -> web.StreamResponse:
        """A stream ends with an error. A whole reply goes through unparsed, if the client can read that."""
        self._record.fail("sidecar_error", "rewriting the reply failed")
        log_fault(log, f"request {self._record.identify()}: rewriting the reply failed", fault)
        refusal = Refusal(500, OWN_FAULT)
        if self._relay and self._relay.response is not None:
            self._relay.write(exchange.fail(refusal))
            return self._relay.response
        if self._answer and self._unparsed is not None and not exchange.api.translates:
            kept = self._headers(self._answer, rewritten=True)
            return web.Response(status=self._answer.status, headers=kept, body=self._unparsed)
        status, body = exchange.api.error_reply(refusal)
        own = {"content-type": "application/json", "x-request-id": self._record.identify()}
        return web.Response(status=status, headers=own, body=body)

    async def _pass_on(self, reply: Reply) -> web.StreamResponse:
        try:
            response = web.StreamResponse(status=reply.status, headers=self._headers(reply, rewritten=False))
            if reply.status >= 400:
                self._record.fail(*causes.of_engines_refusal(Refusal(reply.status, "")))
            relay = Relay(self._request, self._record)
            await relay.start(response)
            await relay.pump(reply)
        finally:
            reply.close()
        if reply.error:
            self._fail_for(reply.error)
            self._pool.suspect()
            if reply.is_event_stream and not reply.is_compressed:
                relay.write(EVENT_END + data_event(error_body(reply.error, 502)))
            relay.break_off()
        return response

    async def _read(self, reply: Reply) -> bytes:
        try:
            return await reply.read()
        except EngineError:
            self._pool.suspect()
            raise
        finally:
            reply.close()

    def _head(self, method: str, target: str) -> bytes:
        head = headers.for_engine(self._request, self._address, method, target, read=True)
        if self.sends_key_as_bearer:
            head += headers.bearer_line(self._request)
        return head

    def _headers(self, reply: Reply, rewritten: bool) -> CIMultiDict[str]:
        kept = headers.for_client(reply, self._address, rewritten)
        kept.setdefault("x-request-id", self._record.identify(kept.get("x-request-id")))
        return kept

    def _note_outcome(self, exchange: Exchange) -> None:
        if self._record.cause:
            return
        self._record.outcome = exchange.outcome
        if self._record.outcome == "engine_error" and (refusal := exchange.refusal):
            self._record.fail(*causes.of_engines_refusal(refusal))

    def _note_generation(self, exchange: Exchange) -> None:
        record = self._record
        record.notes = {*record.notes, *exchange.notes}
        record.finish, record.attempts = exchange.finish, exchange.attempts
        record.recovery_tokens = exchange.recovery_tokens
        if usage := exchange.usage:
            record.prompt_tokens, record.completion_tokens, record.reasoning_tokens = usage

    def _fail_for(self, broken_connection: str) -> None:
        self._record.fail("sidecar_error" if self._pool.closed else "engine_error", broken_connection)
