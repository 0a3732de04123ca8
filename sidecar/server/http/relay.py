"""Writes a stream to the client as it arrives: one write for each read, and no faster than the client reads."""

import asyncio
from collections.abc import Callable
from time import perf_counter

from aiohttp import HttpVersion11, web

from sidecar.exchange import Exchange
from sidecar.exchange.parsed import ParsedReply
from sidecar.server.http.connection import Reply
from sidecar.server.http.shortcut import Shortcut
from sidecar.server.report.record import Record

MAX_UNSENT = 256 * 1024  # past this a stream waits, so that a slow client cannot fill the memory
HEARTBEAT_SECONDS = 2.0


class Relay:
    """The body of one streamed response. aiohttp sends its head and its end; the rest goes straight to the socket.

    Bytes that come before the head has gone out wait in `_early`, since only a task can send the head.
    """

    def __init__(self, request: web.BaseRequest, record: Record, exchange: Exchange | None = None) -> None:
        """With no `exchange`, the engine's bytes pass as they are."""
        if request.transport is None:
            raise ConnectionResetError
        self.response: web.StreamResponse | None = None
        self._request = request
        self._record = record
        self._exchange = exchange
        self._transport = request.transport
        self._shortcut = Shortcut(request.transport)
        self._chunked = False
        self._early = b""
        self._reply: Reply | None = None
        self._fault: Exception | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def start(self, response: web.StreamResponse) -> None:
        self._chunked = response.content_length is None and self._request.version >= HttpVersion11
        if response.content_length is None and not self._chunked:
            response.force_close()  # in HTTP/1.0 only the close can end a body of unknown length
        await response.prepare(self._request)
        self.response, self._record.status = response, response.status
        early, self._early = self._early, b""
        self.write(early)

    async def start_beating(self, response: web.StreamResponse) -> None:
        """Start before the engine has answered, and send heartbeats until it does."""
        assert self._exchange is not None
        await self.start(response)
        self.write(self._exchange.heartbeat())
        if self._timer is None:
            self._set_timer(HEARTBEAT_SECONDS)

    async def pump(self, reply: Reply, new_response: Callable[[], web.StreamResponse] | None = None) -> None:
        """Send `reply` on until it ends, well or badly, or is abandoned. A bug in the exchange is raised here.

        `new_response` makes the head, for the moment at which the exchange has settled on one.
        """
        self._reply = reply
        if self._exchange and self._timer is None:
            self._set_timer(HEARTBEAT_SECONDS)
        try:
            reply.divert(self._on_read if self._record.first_token else self._on_first_read)
            while not reply.ended:
                if new_response and self._head_is_due:
                    await self.start(new_response())
                if self._transport.get_write_buffer_size() > MAX_UNSENT:
                    await self._request.writer.drain()
                reply.resume()
                if not reply.ended:
                    await reply.changed()
        finally:
            reply.close()
        if self._fault is not None:
            raise self._fault

    def write(self, data: bytes) -> None:
        if self.response is None:
            self._early += data
        elif data and not self._transport.is_closing():
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def hold(self) -> None:
        """Send heartbeats until the next bytes, so that nothing in front takes the wait for a dead stream."""
        self._shortcut.is_holding = True

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def break_off(self) -> None:
        """Close without ending the body, so that the client cannot take it for whole."""
        self._transport.close()

    @property
    def _head_is_due(self) -> bool:
        return self.response is None and self._exchange is not None and self._exchange.client_head is not None

    def _on_first_read(self, data: bytes) -> None:
        assert self._reply is not None
        self._record.first_token = perf_counter()
        self._reply.divert(self._on_read)
        self._on_read(data)

    def _on_read(self, data: bytes) -> None:
        exchange, reply = self._exchange, self._reply
        assert reply is not None
        if self._shortcut.fault:
            self._fail(self._shortcut.fault)
            return
        if exchange is not None:
            began = perf_counter()
            try:
                data = exchange.feed(data)
            except Exception as fault:
                self._fail(fault)
                return
            self._record.overhead += perf_counter() - began
            if exchange.abandon_attempt:
                reply.close()
            self._shortcut.is_holding = not data
            if data:
                self._shortcut.last_write = began
        self.write(data)
        if self._head_is_due or self._transport.get_write_buffer_size() > MAX_UNSENT:
            reply.pause()
        elif exchange is not None and isinstance(reader := exchange.reader, ParsedReply) and reader.fast_path:
            is_fetched_whole = exchange.client_head is None  # and so nothing is written yet
            if (self._chunked or is_fetched_whole) and self._shortcut.expect(reader.fast_path, reader.decoder.counts):
                reply.shortcut = self._shortcut

    def _fail(self, fault: Exception) -> None:
        assert self._reply is not None
        self._fault = fault
        self._reply.close()

    def _set_timer(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        assert self._exchange is not None
        quiet_for = perf_counter() - self._shortcut.last_write
        if quiet_for < HEARTBEAT_SECONDS / 2:
            self._set_timer(HEARTBEAT_SECONDS - quiet_for)
            return
        self._set_timer(HEARTBEAT_SECONDS)
        if self.response is None:
            self.write(self._exchange.heartbeat())
            if self._head_is_due and self._reply is not None:
                self._reply.wake()
            return
        needs_one = self._shortcut.is_holding or self._exchange.beats_when_idle
        if needs_one and not self._transport.get_write_buffer_size():
            self.write(self._exchange.heartbeat())
