"""Readiness notices a scheduler that is stuck behind a frontend which says that it is ready."""

import asyncio

import pytest

from sidecar.server.watch import engine as watch
from sidecar.server.watch import health
from tests.server.watch.test_watch import after_some_looks, asked, becomes
from tests.support.engine import Json
from tests.support.serving import chat, sidecar_for


@pytest.fixture(autouse=True)
def quick_clocks(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.03)
    monkeypatch.setattr(health, "DOUBT_SECONDS", 0.1)


async def test_a_stuck_scheduler_is_not_ready_until_it_generates_again(engine):
    engine.routes |= {"/ready": Json({}), "/health": Json({}, 503)}
    async with sidecar_for(engine.url) as sidecar:
        await after_some_looks(engine)
        assert not asked(engine, "/health")
        engine.say(asyncio.Event())
        async with sidecar.post(chat(stream=True)):
            await becomes(sidecar, "engine_not_ready")
        await after_some_looks(engine)
        assert not await sidecar.is_ready()
        engine.routes["/health"].status = 200
        await becomes(sidecar, "ready")


async def test_a_failed_health_check_from_before_the_start_is_repeated(engine):
    async def recovered(request, wire):
        engine.routes["/ready"].status = 200
        await Json({})(request, wire)

    engine.routes |= {"/ready": Json({}, 503), "/health": recovered}
    async with sidecar_for(engine.url) as sidecar:
        assert await sidecar.is_ready()
