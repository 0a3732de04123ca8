"""The sidecar's own routes, its metrics and its warnings."""

import logging

import pytest

from tests.support.engine import Json, ScriptedEngine
from tests.support.serving import CALL_CLOSES, CALL_OPENS, TOOLS, chat, eventually, sidecar_for


def lines(caplog):
    return [record.fields for record in caplog.records if record.name == "sidecar.requests"]


async def reload(client):
    done = []
    client.sidecar.rules.on_reload.append(done.append)
    client.sidecar.rules.request_reload()
    await eventually(lambda: done)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("outcome", "pieces", "finish"),
    [
        ("ok", ["Hm.", "</think>", "Hello"], "stop"),
        ("length_in_reasoning", ["Hm."], "length"),
        ("call_cut_off", ["</think>", CALL_OPENS, '{"city'], "length"),
        ("call_malformed", ["</think>", CALL_OPENS, "not JSON", CALL_CLOSES], "stop"),
    ],
)
async def test_a_request_ends_with_one_outcome_in_one_line_and_one_count(
    engine, client, caplog, stream, outcome, pieces, finish
):
    caplog.set_level(logging.INFO)
    engine.say(*pieces, finish=finish)
    response = await client.ask(chat("my secret", stream=stream, tools=TOOLS))
    await client.counted(outcome)
    (line,) = lines(caplog)
    assert (line["id"], line["outcome"], line["status"]) == (response.headers["x-request-id"], outcome, 200)
    assert "my secret" not in str(line)
    assert await client.metric("sidecar_requests_total") == 1
    assert await client.metric("sidecar_overhead_seconds_count", model=engine.model) == 1
    assert await client.metric("sidecar_time_to_first_token_seconds_count") == stream


async def test_the_id_is_the_clients_else_the_engines_else_new(engine, client, caplog):
    caplog.set_level(logging.INFO)
    assert (await client.ask(chat(), headers={"x-request-id": "mine"})).headers["x-request-id"] == "mine"
    await client.ask(chat(), headers={"x-request-id": 'a" outcome=ok'})
    engine.script(Json({"choices": []}, headers={"x-request-id": "engines"}))
    await client.ask(chat())
    first, second, third = (line["id"] for line in lines(caplog))
    assert (first, second.isalnum(), third) == ("mine", True, "engines")


async def test_clients_cannot_grow_the_label_set(client):
    async def series_after(numbers):
        for number in numbers:
            await client.ask(chat(model=f'model"{number}\n'))
            await client.get(f"/v1/made-up/{number}")
            await client.get(f"/closed/{number}")
        return (await client.get("/_sidecar/metrics")).data.count(b"\n")

    assert await series_after(range(1)) == await series_after(range(1, 20))


async def test_status_and_gauges_follow_reloads(engine, rules):
    async with sidecar_for(engine.url, rules=rules("default thinking on")) as client:
        first = (await client.status())["rules"]
        rules("default thinking sometimes")
        await reload(client)
        broken = (await client.status())["rules"]
        assert (broken["hash"], broken["loaded_at"]) == (first["hash"], first["loaded_at"])
        assert "site.rules:1:" in broken["last_reload_error"]
        assert await client.metric("sidecar_rules_last_reload_successful") == 0

        rules("default thinking off")
        await reload(client)
        mended = (await client.status())["rules"]
        assert mended["hash"] != first["hash"] and mended["last_reload_error"] is None
        assert await client.metric("sidecar_rules_last_reload_successful") == 1
        assert await client.metric("sidecar_rule_reloads_total", result="error") == 1


async def test_status_shows_the_engine_and_no_secret(engine):
    engine.routes["/server_info"].value["api_key"] = "hunter1"
    url = f"http://user:hunter2@127.0.0.1:{engine.port}/v1/?key=hunter3"
    async with sidecar_for(url, api_key="hunter4") as client:
        status = await client.status()
    assert (status["engine"]["kind"], status["engine"]["url"]) == ("sglang", engine.url)
    assert "hunter" not in str(status)


async def test_a_rule_that_cannot_be_honoured_is_in_status_and_logged_once(engine, rules, caplog):
    async with sidecar_for(engine.url, rules=rules("\nreasoning_grammar engine")) as client:
        (unmet,) = (await client.status())["rules"]["unmet"]
        assert "site.rules:2" in unmet
        await client.ask(chat(tools=TOOLS, tool_choice="required"))
        await reload(client)
        assert caplog.text.count("site.rules:2") == 1

        rules("reasoning_grammar auto")
        await reload(client)
        assert (await client.status())["rules"]["unmet"] == []


async def test_markers_from_a_model_with_no_format_warn_once_and_point_to_doctor(caplog):
    async with ScriptedEngine("acme/unheard-of") as engine, sidecar_for(engine.url) as client:
        caplog.clear()
        engine.say("<think>", "Hm.", "</think>", "Hello")
        for stream in (True, False, True):
            await client.ask(chat(model=engine.model, stream=stream))
    (warning,) = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert f"sidecar doctor --upstream {engine.url}" in warning


async def test_own_routes_never_reach_the_engine(engine, client):
    assert (await client.get("/_sidecar/other")).status == 404
    assert (await client.ask({}, "/_sidecar/status")).status == 405
    assert not [request for request in engine.seen if "_sidecar" in request.path]
