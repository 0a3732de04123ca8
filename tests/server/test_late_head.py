"""SGLang sends a stream's head only with its first token, and a gateway in front will not wait that long."""

import asyncio
import json

import pytest

from sidecar.server import forwarder
from sidecar.server.http import relay
from tests.support.engine import DIE, Json, Say
from tests.support.serving import chat, events

REQUESTS = {
    "/v1/chat/completions": chat(stream=True),
    "/v1/messages": chat(stream=True, max_tokens=50),
    "/v1/responses": {"model": chat()["model"], "input": "Hi", "stream": True},
}
BUSY = Json({"message": "The request queue is full."}, status=503)
routes = pytest.mark.parametrize("route", REQUESTS)


def after(wait, script):
    async def late(request, wire):
        await wire.obey(wait)
        await (wire.obey(DIE) if script is DIE else script(request, wire))

    return late


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(forwarder, "HEAD_SECONDS", 0.02)
    monkeypatch.setattr(relay, "HEARTBEAT_SECONDS", 0.02)


async def streamed(engine, client, route, script):
    """The engine answers only after the client has had its head and two heartbeats."""
    go_on = asyncio.Event()
    engine.script(after(go_on, script))
    async with client.post(REQUESTS[route], route) as response:
        assert (response.status, response.content_type) == (200, "text/event-stream")
        assert response.headers["x-request-id"]
        early = b"".join([await response.content.readuntil(b"\n\n") for _ in range(3)])
        go_on.set()
        return early + await response.read()


@routes
async def test_a_stream_begins_before_the_engines_does(engine, client, impatient, route):
    data = await streamed(engine, client, route, Say("Hm.", "</think>", "Hello"))
    assert b'"Hello"' in data
    await client.counted("ok")


@routes
@pytest.mark.parametrize(("script", "cause"), [(BUSY, "queue is full"), (DIE, "closed the connection")])
async def test_an_error_after_that_is_an_event(engine, client, impatient, route, script, cause):
    data = await streamed(engine, client, route, script)
    assert any(cause in json.dumps(event.get("error")) for event in events(data))
    await client.counted("engine_error")


@routes
async def test_an_error_that_comes_in_time_keeps_its_status(engine, client, route):
    engine.script(after(0.05, BUSY))
    assert (await client.ask(REQUESTS[route], route)).status in (503, 529)


async def test_a_whole_reply_keeps_its_status_however_late(engine, client, impatient):
    engine.script(after(0.1, BUSY))
    assert (await client.ask(chat())).status == 503
