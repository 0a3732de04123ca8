"""`sidecar_turns_total`, and the tokens that recoveries cost."""

import pytest

from tests.support.engine import Json, Say, ScriptedEngine
from tests.support.serving import CALL_CLOSES, CALL_OPENS, CHAT, TOOLS, chat, sidecar_for

RESULTS = ("clean", "mended", "recovered", "failed")
REQUESTS = {
    CHAT: chat(tools=TOOLS),
    "/v1/messages": chat(max_tokens=500, tools=[{"name": "get_weather", "input_schema": {"type": "object"}}]),
    "/v1/responses": {"model": chat()["model"], "input": "Hi", "tools": [{"type": "function", "name": "get_weather"}]},
}
REPLIES = {
    "clean": [Say("Hm.", "</think>", "Hello")],
    "mended": [Say("Hm.", "</think>", CALL_OPENS, "{'city': 'Oslo'}", CALL_CLOSES)],
    "recovered": [Say("Hm.", "</think>"), Say("Hel", "l", "o")],
    "failed": [Say("Hm.", finish="length")],
}


async def turns(client, **labels):
    counts = {result: await client.metric("sidecar_turns_total", result=result, **labels) for result in RESULTS}
    return {result: count for result, count in counts.items() if count}


@pytest.mark.parametrize("result", RESULTS)
async def test_a_turn_counts_once_for_its_caller_on_every_api(engine, rules, result):
    async with sidecar_for(engine.url, rules=rules('caller "agents" = header "x-team" "agents"')) as client:
        for path, request in REQUESTS.items():
            for stream in (False, True):
                engine.script(*REPLIES[result])
                await client.ask({**request, "stream": stream}, path, headers={"x-team": "agents"})
        assert await turns(client, caller="agents") == {result: 6}
        assert await client.metric("sidecar_tokens_total", kind="recovery") == (6 * 3 if result == "recovered" else 0)


async def test_a_recovery_that_does_not_help_is_a_failed_turn_and_still_costs_tokens(engine, client):
    engine.script(Say("Hm.", "</think>"), Say(" "))
    await client.ask(chat())
    assert await turns(client) == {"failed": 1}
    assert await client.metric("sidecar_tokens_total", kind="recovery") == 1


async def test_an_engines_error_is_a_failed_turn(engine, client):
    engine.script(Json({}, 503))
    await client.ask(chat())
    assert await turns(client) == {"failed": 1}


async def test_what_asks_for_no_generation_or_is_turned_away_is_no_turn():
    key = {"authorization": "Bearer sk-1"}
    async with ScriptedEngine() as engine, sidecar_for(engine.url) as client:
        engine.routes |= dict.fromkeys(["/tokenize", "/v1/messages/count_tokens"], Json({"count": 3}))
        assert (await client.ask(chat(), "/tokenize", headers=key)).status == 200
        assert (await client.ask(chat(), "/v1/messages/count_tokens", headers=key)).status == 200
        assert (await client.ask(chat(max_tokens="many", stream="x"), headers=key)).status == 400
        engine.api_key = "sk-1"
        assert (await client.ask(chat())).status == 401
        assert await turns(client) == {}
