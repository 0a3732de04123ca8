"""No request pays for a probe that waits in the engine's queue."""

import asyncio
import logging

import pytest

from sidecar.engines import PROBE_TEXT
from sidecar.server.watch import engine as watch
from tests.engines.test_probe import as_vllm
from tests.server.watch.test_watch import after_some_looks, asked, becomes
from tests.support.engine import Json, Say, ScriptedEngine
from tests.support.serving import CALL_CLOSES, CALL_OPENS, TOOLS, chat, eventually, sidecar_for

NO_TOOL_PARSER = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
NO_BUDGET = "thinking_token_budget is set but reasoning_config is not configured. Please set --reasoning-parser"
CALL = CALL_OPENS + "{}" + CALL_CLOSES
WITH_TOOLS = {
    "/v1/chat/completions": chat(tools=TOOLS, tool_choice="auto"),
    "/v1/messages": chat(max_tokens=64, tools=[{"name": "get_weather", "input_schema": {"type": "object"}}]),
    "/v1/responses": {"input": "Hi", "tools": [{"type": "function", **TOOLS[0]["function"]}]},
}


@pytest.fixture(autouse=True)
def quick_clocks(monkeypatch):
    for name in ("POLL", "RETRY", "GENERATION", "UNREADY", "PROGRESS"):
        monkeypatch.setattr(watch, f"{name}_SECONDS", 0.03)


def as_busy_vllm(engine, parsers=False):
    """Its frontend refuses at once. The probe's generations wait until the returned event is set."""
    as_vllm(engine, reasoning=parsers, tools=parsers)
    engine.routes["/v1/models"].value["data"][0]["id"] = engine.model
    [answer_probe], has_room = engine._scripts, asyncio.Event()

    async def answer(request, wire):
        body, error = request.json, None
        if body.get("tools") and body.get("tool_choice", "auto") == "auto" and not parsers:
            error = NO_TOOL_PARSER
        elif "thinking_token_budget" in body and not parsers:
            error = NO_BUDGET
        elif "x-data-parallel-rank" in request.headers:
            error = "data_parallel_rank 1000000 is out of range [0, 1)."
        if error:
            return await Json({"error": {"message": error}}, 400)(request, wire)
        if body["messages"][0]["content"] != PROBE_TEXT:
            return await Say("Hm.</think>" + CALL)(request, wire)
        if body["max_tokens"] == 1 and "structured_outputs" not in body:
            await has_room.wait()
        return await answer_probe(request, wire)

    engine.script(answer)
    return has_room


async def assert_gets_a_call(sidecar, path="/v1/chat/completions", **fields):
    reply = await sidecar.ask(WITH_TOOLS[path] | fields, path)
    assert reply.status == 200
    assert b'"get_weather"' in reply.data
    assert b"<|tool_call" not in reply.data


@pytest.mark.parametrize("parsers", [False, True])
async def test_what_is_known_without_generating_is_used_while_the_probe_waits(parsers, caplog):
    caplog.set_level(logging.INFO, "sidecar.engine")
    async with ScriptedEngine() as engine:
        has_room = as_busy_vllm(engine, parsers)
        async with sidecar_for(engine.url, wait=False) as sidecar:
            await assert_gets_a_call(sidecar)
            await becomes(sidecar, "ready")
            facts = (await sidecar.status())["engine"]
            assert {facts["reasoning_parser"], facts["tool_parser"], facts["gate"]} == {parsers}
            await eventually(lambda: "the probe has waited" in caplog.text)
            has_room.set()
            await eventually(lambda: not sidecar.sidecar.watch.engine.is_provisional)


async def test_a_restarted_engine_is_not_served_on_the_old_facts_while_the_probe_waits():
    async with ScriptedEngine() as engine:
        as_busy_vllm(engine, parsers=True).set()
        async with sidecar_for(engine.url) as sidecar:
            await engine.stop()
            await becomes(sidecar, "engine_down")
            as_busy_vllm(engine)
            await engine.start()
            await assert_gets_a_call(sidecar)
            assert [request.json["tool_choice"] for request in engine.requests if b'"Hi"' in request.body] == ["none"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", WITH_TOOLS)
async def test_a_swap_that_only_a_refusal_shows_costs_no_request(path, stream):
    async with ScriptedEngine() as engine:
        as_busy_vllm(engine, parsers=True).set()
        async with sidecar_for(engine.url) as sidecar:
            as_busy_vllm(engine)
            await asyncio.gather(*(assert_gets_a_call(sidecar, path, stream=stream) for _ in range(3)))
            await sidecar.counted("ok", 3)


async def test_a_second_probe_of_the_same_engine_keeps_what_its_generations_showed():
    async with ScriptedEngine() as engine:
        has_room = as_busy_vllm(engine, parsers=True)
        has_room.set()
        async with sidecar_for(engine.url) as sidecar:
            await eventually(lambda: sidecar.sidecar.watch.settled)
            has_room.clear()
            sidecar.sidecar.watch.suspect()
            await eventually(lambda: asked(engine, "/version") == 2)
            await after_some_looks(engine)
            assert sidecar.sidecar.watch.engine.first_token_in == "reasoning"
