"""What a client can do and learn that has no key, or has no business with the rule files."""

import pytest

from tests.server.report.test_monitor import reload
from tests.support.engine import Json, ScriptedEngine
from tests.support.serving import chat, eventually, sidecar_for

KEY = {"authorization": "Bearer sk-1"}
WRONG_KEY = {"authorization": "Bearer sk-2"}
ADMIN_ROUTES = ("/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/v1/fault_tolerance/apply", "/v1/set_lora")


async def text(client, name, headers=None):
    return (await client.get(f"/_sidecar/{name}", headers=headers)).data.decode()


@pytest.mark.parametrize(("rule", "status"), [("# none", 404), ('expose "/v1/*"', 200)])
async def test_routes_that_change_the_engine_are_closed_until_exposed(engine, rules, rule, status):
    engine.routes |= dict.fromkeys(ADMIN_ROUTES, Json({}))
    async with sidecar_for(engine.url, rules=rules(rule)) as client:
        for route in ADMIN_ROUTES:
            assert (await client.ask({}, route)).status == status
            assert (await client.ask_raw(f"/v1/models/../../{route}/", {}))[0] == status


@pytest.mark.parametrize(
    ("broken", "places"),
    [
        ('force system_prompt "secret" }', ["1:30"]),
        ('force system_prompt "secret"\nforce system_prompt "secret too"', ["2:1", "1:1"]),
        ('force system_prompt "secret" test "secret" { send {} expect system_prompt "x" }', ["1:75"]),
        ('caller "a" = header "x-pass" "secret" "b" {', ["1:43"]),
    ],
)
async def test_status_gives_only_the_place_of_a_slip(engine, rules, caplog, broken, places):
    async with sidecar_for(engine.url, rules=rules("# none")) as client:
        path = rules(broken)
        await reload(client)
        status = await client.status()
    assert status["rules"]["last_reload_error"] == ", ".join(f"{path}:{place}" for place in places)
    assert "secret" in caplog.text


async def test_status_quotes_no_name_from_a_rule_that_has_no_effect(engine, rules):
    async with sidecar_for(engine.url, rules=rules('model "secret" {}\nalias "secret-*" = "secret"')) as client:
        status = (await client.status())["rules"]
    assert len(status["unmet"]) == 1
    assert "secret" not in str(status)


@pytest.mark.parametrize("own_key", ["sk-1", None])
async def test_only_a_key_that_the_engine_accepts_sees_its_models(rules, own_key):
    path = rules('caller "acme" = header "x-team" "*"\nmodel "Kimi-K2.6" {}')
    async with ScriptedEngine(api_key="sk-1") as engine, sidecar_for(engine.url, api_key=own_key, rules=path) as client:
        await client.ask(chat(), headers={**KEY, "x-team": "a"})
        await client.ask(chat(), headers=KEY)
        await client.counted("ok", 2)
        for headers in (None, WRONG_KEY):
            seen = await text(client, "status", headers) + await text(client, "metrics", headers)
            assert [word for word in ("kimi", "1.0.1", "acme") if word in seen.lower()] == []
        assert (await client.status())["rules"]["unmet"] == [f"{path}:2"]
        assert await client.metric("sidecar_request_duration_seconds_count", model="hidden") == 2
        assert "1.0.1" in await text(client, "status", KEY)
        assert 'caller="acme"' in await text(client, "metrics", {"x-api-key": "sk-1"})


async def test_the_engines_last_word_on_a_key_holds_while_it_is_down():
    async with ScriptedEngine(api_key="sk-2") as engine, sidecar_for(engine.url, api_key="sk-2") as client:
        assert engine.model in await text(client, "status", WRONG_KEY)
        engine.api_key = "sk-1"
        assert engine.model not in await text(client, "status", WRONG_KEY)
        assert engine.model in await text(client, "status", KEY)
        await engine.stop()
        await eventually(lambda: not client.sidecar.watch.up)
        assert engine.model in await text(client, "status", KEY)
        assert engine.model not in await text(client, "status", WRONG_KEY)


@pytest.mark.parametrize(("route", "word"), [("/v1/models", "Kimi"), ("/version", "1.0.1")])
async def test_status_does_not_show_what_a_hidden_route_would(engine, rules, route, word):
    async with sidecar_for(engine.url, rules=rules(f'hide "{route}"')) as client:
        assert word not in await text(client, "status")


async def test_a_name_that_is_not_served_is_reported_nowhere(rules, caplog):
    async with (
        ScriptedEngine(api_key="sk-1") as engine,
        sidecar_for(engine.url, rules=rules("force thinking off")) as client,
    ):
        assert (await client.ask(chat(model="Visit-my-shop-qwq"), headers=WRONG_KEY)).status == 401
        assert "shop" not in await text(client, "status", KEY) + caplog.text


async def test_a_404_does_not_tell_a_stranger_which_models_exist(rules):
    path = rules("on_unknown_model refuse")
    async with ScriptedEngine(api_key="sk-1") as engine, sidecar_for(engine.url, api_key="sk-1", rules=path) as client:
        assert (await client.ask(chat(model="other"))).status == 401
        assert (await client.ask(chat(model="other"), headers=KEY)).status == 404
