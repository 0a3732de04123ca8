"""The facts stay current while the engine starts late, restarts with other flags, or wants a key."""

import asyncio
import logging

import pytest

from sidecar.engines import client as engine_client
from sidecar.server.watch import engine as watch
from sidecar.server.watch import health
from tests.support.engine import DIE, Json, Say, ScriptedEngine
from tests.support.serving import CALL_CLOSES, CALL_OPENS, TOOLS, chat, eventually, sidecar_for

REQUIRED = chat(tools=TOOLS, tool_choice="required")


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(watch, "RETRY_SECONDS", 0.02)


async def hang(request, wire):
    await asyncio.Event().wait()


def asked(engine, path):
    return sum(request.path == path for request in engine.seen)


async def becomes(client, state):
    async def reached():
        return (await client.status())["status"] == state

    await eventually(reached)


async def after_some_looks(engine):
    enough = asked(engine, "/v1/models") + 5
    await eventually(lambda: asked(engine, "/v1/models") >= enough)


async def test_the_sidecar_may_start_first_and_says_in_one_line_what_it_found(caplog):
    caplog.set_level(logging.INFO, "sidecar.engine")
    async with ScriptedEngine() as engine:
        await engine.stop()
        async with sidecar_for(engine.url, wait=False) as sidecar:
            assert not await sidecar.is_ready()
            await engine.start()
            await eventually(sidecar.is_ready)
    assert [line for line in caplog.messages if "SGLang" in line] == [
        "SGLang 1.0.1: no reasoning parser, no tool parser, does not gate grammars;"
        " 'moonshotai/Kimi-K2.6' gets reasoning_parser kimi_k2, tool_parser kimi_k2"
    ]


async def test_the_first_request_after_a_restart_is_planned_for_the_new_flags():
    async with ScriptedEngine() as first, sidecar_for(first.url) as sidecar:
        await sidecar.ask(REQUIRED)
        await first.stop()
        await eventually(lambda: not sidecar.sidecar.watch.up)
        async with ScriptedEngine(port=first.port, reasoning_parser="kimi_k2") as second:
            await sidecar.ask(REQUIRED)
    assert [engine.requests[0].json["require_reasoning"] for engine in (first, second)] == [False, True]


async def test_a_keyed_engine_is_ready_and_is_probed_with_the_first_key_that_it_accepts():
    async with ScriptedEngine(api_key="sk-1") as engine, sidecar_for(engine.url) as sidecar:
        assert (await sidecar.ask(REQUIRED, headers={"Authorization": "Bearer sk-wrong"})).status == 401
        assert (await sidecar.status())["engine"]["gate"] is None
        await sidecar.ask(REQUIRED, headers={"Authorization": "Bearer sk-1"})
        assert engine.requests[0].json["require_reasoning"] is False
        assert (await sidecar.ask(REQUIRED)).status == 401


async def test_another_familys_reasoning_parser_earns_a_pointer_to_the_doctor(caplog):
    caplog.set_level(logging.INFO, "sidecar.engine")
    async with ScriptedEngine(reasoning_parser="mistral") as engine, sidecar_for(engine.url):
        assert "sidecar doctor" in caplog.text


@pytest.mark.parametrize("route", ["/server_info", "/v1/models"])
async def test_requests_use_the_known_facts_while_a_new_probe_waits(engine, client, route):
    engine.routes[route], before = hang, asked(engine, route)
    engine.script(Say(DIE), Say("</think>", CALL_OPENS, "{}", CALL_CLOSES))
    assert (await client.ask(chat())).status == 502
    await eventually(lambda: asked(engine, route) > before)
    assert (await client.ask(REQUIRED)).status == 200
    assert engine.requests[1].json["require_reasoning"] is False
    assert await client.is_ready()


async def test_a_slow_model_list_leaves_a_healthy_engine_ready(engine, client, monkeypatch):
    monkeypatch.setattr(engine_client, "_QUICK", 0.05)
    engine.routes["/v1/models"] = hang
    await after_some_looks(engine)
    assert await client.is_ready()


async def test_an_engine_that_hangs_during_a_probe_is_not_ready_until_it_answers(engine, client, monkeypatch):
    monkeypatch.setattr(engine_client, "_QUICK", 0.5)
    monkeypatch.setattr(health, "PATIENCE_SECONDS", 0.3)
    working = dict(engine.routes)
    engine.routes["/server_info"] = hang
    client.sidecar.watch.suspect()
    await eventually(lambda: asked(engine, "/server_info") >= 2)
    engine.routes = dict.fromkeys(working, hang)
    await becomes(client, "engine_down")
    engine.routes = working
    await becomes(client, "ready")


async def test_wrong_keys_do_not_stand_before_a_good_one():
    async with ScriptedEngine(api_key="sk-1") as engine, sidecar_for(engine.url) as sidecar:
        answer = engine.script_for

        def slow_to_refuse(request):
            script = answer(request)
            return hang if "wrong" in request.headers.get("authorization", "") else script

        engine.script_for = slow_to_refuse
        keys = [{"Authorization": f"Bearer wrong-{number}"} for number in range(120)]
        waiting = [asyncio.create_task(sidecar.ask(chat(), headers=key)) for key in keys]
        await eventually(lambda: sum("wrong" in str(request.headers) for request in engine.seen) >= 120)
        await sidecar.ask(REQUIRED, headers={"Authorization": "Bearer sk-1"})
        assert engine.requests[0].json["require_reasoning"] is False
        for task in waiting:
            task.cancel()


async def test_a_5xx_is_asked_again_and_does_not_keep_the_engine_out_of_service():
    async with ScriptedEngine(reasoning_parser="kimi_k2") as engine:
        working = dict(engine.routes)
        engine.routes["/server_info"] = engine.routes["/model_info"] = Json({}, 500)
        async with sidecar_for(engine.url) as sidecar:
            assert sidecar.sidecar.watch.engine.gate is None
            engine.routes = working
            await eventually(lambda: sidecar.sidecar.watch.engine.gate)


async def test_a_5xx_does_not_replace_what_is_known(engine, client):
    engine.routes["/server_info"] = engine.routes["/model_info"] = Json({}, 500)
    client.sidecar.watch.suspect()
    await eventually(lambda: asked(engine, "/server_info") > watch.TRIES_BEFORE_PARTIAL_FACTS + 1)
    assert (await client.status())["engine"]["gate"] is False


async def test_an_adapter_added_to_a_keyed_engine_gets_its_parents_format_before_any_probe_ends():
    key = {"Authorization": "Bearer sk-1"}
    async with ScriptedEngine(api_key="sk-1") as engine, sidecar_for(engine.url) as sidecar:
        engine.say("Hm.", "</think>", "Hello")
        await sidecar.ask(chat(), headers=key)
        engine.routes["/server_info"] = hang
        engine.routes["/v1/models"].value["data"].append({"id": "tuned", "root": "/srv/tuned", "parent": engine.model})
        await eventually(lambda: "tuned" in sidecar.sidecar.watch.engine.models)
        reply = await (await sidecar.ask(chat(model="tuned"), headers=key)).json()
        assert reply["choices"][0]["message"]["content"] == "Hello"
        assert (await sidecar.ask(chat())).status == 401


@pytest.mark.parametrize("route", ["/ready", "/health"])
async def test_readiness_follows_the_engines_own_route(engine, route):
    engine.routes[route] = Json({}, 503)
    async with sidecar_for(engine.url, wait=False) as client:
        await becomes(client, "engine_not_ready")
        assert (await client.ask(chat())).status == 200
        for status, state in ((200, "ready"), (503, "engine_not_ready")):
            engine.routes[route].status = status
            await becomes(client, state)
    assert route == "/health" or not asked(engine, "/health")


async def test_a_health_route_that_generates_is_asked_again_only_while_requests_run(engine, monkeypatch):
    async def generating(request, wire):
        await asyncio.sleep(0.1)
        await Json({})(request, wire)

    monkeypatch.setattr(health, "_GENERATING_SECONDS", 0.05)
    engine.routes["/health"] = generating
    async with sidecar_for(engine.url) as client:
        await after_some_looks(engine)
        assert asked(engine, "/health") == 1
        engine.say("Hm", asyncio.Event())
        async with client.post(chat(stream=True)):
            engine.routes["/health"] = Json({}, 503)
            await becomes(client, "engine_not_ready")
