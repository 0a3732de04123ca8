"""One request's trip to the engine and back."""

import logging
from collections.abc import Callable
from time import perf_counter

from aiohttp import web
from multidict import CIMultiDict

from sidecar.errors import EngineError
from sidecar.request import Plan
from sidecar.response import Rewriter, error_body, rewriter_for
from sidecar.server import doors, headers
from sidecar.server.connection import Reply
from sidecar.server.logs import log_fault
from sidecar.server.pool import Pool
from sidecar.server.record import Record
from sidecar.server.relay import Relay
from sidecar.server.settings import Address

log = logging.getLogger(__name__)

OWN_FAULT = "The sidecar failed on this request; its log has the details."


class Exchange:
    """Each public method is one way to answer. They raise EngineError only while the client has been sent nothing."""

    def __init__(self, request: web.BaseRequest, record: Record, pool: Pool, address: Address) -> None:
        self._request = request
        self._record = record
        self._pool = pool
        self._address = address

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

    async def planned(self, target: str, plan: Plan, max_held: int) -> web.StreamResponse:
        head = self._head(self._request.method, target)
        body = await self._after_prelude(plan) if plan.prelude else plan.body
        reply = await self._pool.send(head, body)
        try:
            if reply.status == 400 and plan.supplied_length and (refitted := plan.refitted(body, await reply.peek())):
                reply = await self._pool.send(head, refitted)
            if reply.is_compressed:
                self._record.notes = (*plan.notes, "compressed_reply")
                return await self._pass_on(reply)
            streamed = reply.is_event_stream
            rewriter = rewriter_for(plan, reply.status, streamed, max_held)
            try:
                return await (self._stream if streamed else self._whole)(head, reply, rewriter)
            finally:
                self._record.notes = (*self._record.notes, *rewriter.notes)
        finally:
            reply.close()

    async def _after_prelude(self, plan: Plan) -> bytes:
        assert plan.prelude is not None
        reply = await self._pool.send(self._head("POST", doors.target(plan.prelude.path, "")), plan.prelude.body)
        body = await self._read(reply)
        return plan.prelude.apply(body) if reply.status == 200 else plan.body

    async def _pass_on(self, reply: Reply) -> web.StreamResponse:
        try:
            response = web.StreamResponse(status=reply.status, headers=self._headers(reply, rewritten=False))
            if reply.status >= 400:
                self._record.fail("engine_error")
            relay = await self._start(response)
            await relay.pump(reply)
        finally:
            reply.close()
        if reply.error:
            self._broke(reply.error)
            if reply.is_event_stream and not reply.is_compressed:
                relay.write(b"\n\n" + _error_event(reply.error, 502))
            relay.break_off()
        return response

    async def _whole(self, head: bytes, reply: Reply, rewriter: Rewriter) -> web.StreamResponse:
        raw = await self._read(reply)
        try:
            body = self._rewrite(rewriter, raw)
            if rewriter.retry is not None:
                body += await self._whole_again(head, rewriter.retry, rewriter)
            self._record.outcome = rewriter.outcome
        except Exception as fault:
            self._own_fault(fault)
            body = raw
        return web.Response(status=reply.status, headers=self._headers(reply, rewritten=True), body=body)

    async def _whole_again(self, head: bytes, body: bytes, rewriter: Rewriter) -> bytes:
        try:
            reply = await self._pool.send(head, body)
            raw = await self._read(reply)
        except EngineError:
            return rewriter.give_up()
        if reply.status != 200:
            return rewriter.give_up()
        rewriter.resume()
        return self._rewrite(rewriter, raw)

    def _rewrite(self, rewriter: Rewriter, raw: bytes) -> bytes:
        began = perf_counter()
        body = rewriter.feed(raw) + rewriter.end()
        self._record.overhead += perf_counter() - began
        return body

    async def _stream(self, head: bytes, reply: Reply, rewriter: Rewriter) -> web.StreamResponse:
        response = web.StreamResponse(status=reply.status, headers=self._headers(reply, rewritten=True))
        response.headers.setdefault("x-accel-buffering", "no")  # or an nginx in front holds tokens back
        relay = await self._start(response)
        try:
            await self._stream_through(relay, reply, rewriter)
            if rewriter.retry is not None and not reply.error:
                await self._stream_again(relay, head, rewriter.retry, rewriter)
            if self._record.outcome == "ok":
                self._record.outcome = rewriter.outcome
        except ConnectionError:
            raise
        except Exception as fault:
            self._own_fault(fault)
            relay.write(_error_event(OWN_FAULT, 500))
        finally:
            relay.stop_comments()
            if relay.said_done and not self._record.cause:
                self._record.outcome, self._record.delivered = rewriter.outcome, True
        return response

    async def _stream_through(self, relay: Relay, reply: Reply, rewriter: Rewriter) -> None:
        await relay.pump(reply, rewriter)
        if rewriter.stopped:
            return
        if reply.error and not relay.said_done:
            self._broke(reply.error)
            relay.write(rewriter.broken(reply.error))
        else:
            relay.write(rewriter.end())

    async def _stream_again(self, relay: Relay, head: bytes, body: bytes, rewriter: Rewriter) -> None:
        relay.keep_alive()
        try:
            reply = await self._pool.send(head, body)
        except EngineError:
            relay.write(rewriter.give_up())
            return
        try:
            if reply.status == 200 and reply.is_event_stream:
                rewriter.resume()
                await self._stream_through(relay, reply, rewriter)
            else:
                relay.write(rewriter.give_up())
        finally:
            reply.close()

    async def _start(self, response: web.StreamResponse) -> Relay:
        relay = Relay(self._request, response, self._record)
        await relay.start()
        self._record.status = response.status
        return relay

    async def _read(self, reply: Reply) -> bytes:
        try:
            return await reply.read()
        except EngineError:
            self._pool.suspect()
            raise
        finally:
            reply.close()

    def _head(self, method: str, target: str) -> bytes:
        return headers.for_engine(self._request, self._address, method, target, read=True)

    def _headers(self, reply: Reply, rewritten: bool) -> CIMultiDict[str]:
        kept = headers.for_client(reply, self._address, rewritten)
        kept.setdefault("x-request-id", self._record.identify(kept.get("x-request-id")))
        return kept

    def _broke(self, reason: str) -> None:
        self._record.fail("sidecar_error" if self._pool.closed else "engine_error", reason)
        self._pool.suspect()

    def _own_fault(self, fault: Exception) -> None:
        self._record.fail("sidecar_error", "rewriting the reply failed")
        log_fault(log, f"request {self._record.identify()}: rewriting the reply failed", fault)


def _error_event(message: str, status: int) -> bytes:
    return b"data: %b\n\n" % error_body(message, status)
