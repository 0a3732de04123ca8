"""Readiness follows the engine's own word and costs it no generation, and a page reads errors as from the engine."""

import aiohttp
import pytest

from tests.real.setups import FOUR, OLD_SGLANG_PARSERS, OLD_VLLM_PARSERS, Setup
from tests.support.serving import Client, eventually, sidecar_for

SGLANG, _, VLLM, _ = FOUR
RELEASES = (SGLANG, VLLM, OLD_SGLANG_PARSERS, OLD_VLLM_PARSERS)
# SGLang 1.0.1 can be paused only with an admin key.
PAUSABLE = Setup("sglang-pausable", "sglang", 31141, "--admin-api-key sk-admin")


@pytest.mark.on(*RELEASES)
async def test_an_idle_engine_is_asked_only_what_is_free(setup, monkeypatch):
    asked = []
    send = aiohttp.ClientSession.request

    def recording(session, method, url, **options):
        asked.append(url)
        return send(session, method, url, **options)

    def others_over_three_polls():
        paths = [url.removeprefix(setup.url) for url in asked]
        polls = [position for position, path in enumerate(paths) if path == "/v1/models"]
        return set(paths[polls[-4] :]) - {"/v1/models"} if len(polls) >= 4 else None

    free = {SGLANG: {"/ready"}, OLD_SGLANG_PARSERS: set()}.get(setup, {"/health"})
    async with sidecar_for(setup.url) as client:
        monkeypatch.setattr(aiohttp.ClientSession, "request", recording)
        await eventually(lambda: others_over_three_polls() == free)  # learning the format may come first
        assert await client.is_ready()


@pytest.mark.on(PAUSABLE)
async def test_a_paused_sglang_is_not_ready(setup):
    key = {"authorization": "Bearer sk-admin"}
    async with sidecar_for(setup.url) as client:
        engine = Client(setup.url, client.session)

        async def is_out_of_service():
            return (await client.status())["status"] == "engine_not_ready"

        assert (await engine.ask({"mode": "in_place"}, "/pause_generation", headers=key)).status == 200
        try:
            await eventually(is_out_of_service)
        finally:
            await engine.ask({}, "/continue_generation", headers=key)
        await eventually(client.is_ready)


@pytest.mark.on(*RELEASES)
async def test_a_page_can_read_the_sidecars_errors_just_if_it_can_read_the_engines(setup):
    page = {"origin": "https://app.example"}
    async with sidecar_for(setup.url) as client:
        replies = [await client.get(path, headers=page) for path in ("/v1/missing", "/closed")]
    is_allowed = setup is not VLLM  # which allows no origin unless it is given --allowed-origins
    for reply in replies:
        assert reply.status == 404
        assert (reply.headers.get("access-control-allow-origin") in ("*", page["origin"])) == is_allowed
