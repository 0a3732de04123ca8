"""Readiness follows the engine's own word and costs it no generation, and a page reads errors as from the engine."""

import asyncio

import aiohttp
import pytest

from tests.real.setups import FOUR, OLD_SGLANG_PARSERS, OLD_VLLM_PARSERS
from tests.support.serving import eventually, sidecar_for

SGLANG, _, VLLM, _ = FOUR
RELEASES = (SGLANG, VLLM, OLD_SGLANG_PARSERS, OLD_VLLM_PARSERS)


@pytest.mark.on(*RELEASES)
async def test_an_idle_engine_is_asked_only_what_is_free(setup, monkeypatch):
    asked = []
    send = aiohttp.ClientSession.request

    def recording(session, method, url, **options):
        asked.append(url)
        return send(session, method, url, **options)

    async with sidecar_for(setup.url) as client:
        monkeypatch.setattr(aiohttp.ClientSession, "request", recording)
        await eventually(lambda: asked.count(f"{setup.url}/v1/models") >= 4)
        paths = {url.removeprefix(setup.url) for url in asked} - {"/v1/models"}
        assert await client.is_ready()
    free = {SGLANG: {"/ready"}, OLD_SGLANG_PARSERS: set()}.get(setup, {"/health"})
    assert paths == free


@pytest.mark.on(SGLANG)
async def test_a_paused_sglang_is_not_ready(setup):
    async with sidecar_for(setup.url) as client:

        async def is_out_of_service():
            return (await client.status())["status"] == "engine_not_ready"

        try:
            await asyncio.to_thread(setup.post, "/pause_generation", {"mode": "in_place"})
            await eventually(is_out_of_service)
        finally:
            await asyncio.to_thread(setup.post, "/continue_generation", {})
        await eventually(client.is_ready)


@pytest.mark.on(*RELEASES)
async def test_a_page_can_read_the_sidecars_errors_as_it_can_the_engines(setup):
    page = {"origin": "https://app.example"}
    async with sidecar_for(setup.url) as client:
        engines, own = [await client.get(path, headers=page) for path in ("/v1/missing", "/closed")]
    for reply in (engines, own):
        assert (reply.status, reply.headers["access-control-allow-origin"] in ("*", page["origin"])) == (404, True)
