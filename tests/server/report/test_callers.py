"""Callers on the three APIs, and what the log and the metrics say about a request."""

import hashlib
import logging

import pytest

from sidecar.reply.outcomes import Fault
from sidecar.server.report import causes
from tests.support.engine import Json
from tests.support.serving import CHAT, chat, sidecar_for

KEY = "batch-secret-0123456789"
RULES = f"""\
caller "search" = header "x-team" "search*", user "search-*"
caller "batch" = key "sha256:{hashlib.sha256(KEY.encode()).hexdigest()}"
when caller "search" {{ default thinking off   force system_prompt "Be brief." }}
when caller "batch" {{ force field.priority 5   drop field.top_p }}
alias "claude-*" = "moonshotai/Kimi-K2.6"
on_unknown_model refuse
"""
HI = [{"role": "user", "content": "Hi"}]
APIS = {
    CHAT: lambda user: {"messages": HI, "user": user},
    "/v1/responses": lambda user: {"input": "Hi", "user": user},
    "/v1/messages": lambda user: {"messages": HI, "max_tokens": 50, "metadata": {"user_id": user}},
}


@pytest.fixture
async def client(engine, rules, caplog):
    caplog.set_level(logging.INFO)
    async with sidecar_for(engine.url, rules=rules(RULES)) as client:
        yield client


def last_line(caplog):
    return [record.fields for record in caplog.records if record.name == "sidecar.requests"][-1]


@pytest.mark.parametrize("route", APIS)
async def test_rules_follow_the_caller_on_every_api(engine, client, caplog, route):
    async def ask(user, model="claude-x", **headers):
        return await client.ask({"model": model, "top_p": 0.5, **APIS[route](user)}, route, headers=headers)

    reply = await ask("search-1")
    sent, line = engine.requests[-1].json, last_line(caplog)
    assert sent["chat_template_kwargs"]["thinking"] is False and sent["messages"][0]["content"] == "Be brief."
    assert (await reply.json())["model"] == "claude-x"
    assert (line["caller"], line["model"], line["thinking"]) == ("search", "claude-*", "off")
    assert line["thinking_by"].endswith("site.rules:3")

    await ask("search-1", **{"x-api-key": KEY, "x-team": "search"})
    sent = engine.requests[-1].json
    assert (sent["priority"], sent.get("top_p"), len(sent["messages"])) == (5, None, 1)
    assert last_line(caplog)["caller"] == "batch" and KEY not in caplog.text

    refused = await ask("nobody", model="gpt-4o")
    assert refused.status == 404 and "gpt-4o" in (await refused.json())["error"]["message"]
    assert last_line(caplog)["cause"] == "the model is neither served nor an alias"


async def test_a_glob_alias_is_not_listed_but_has_a_card(engine, client):
    assert [card["id"] for card in (await (await client.get("/v1/models")).json())["data"]] == [engine.model]
    assert (await (await client.get("/v1/models/claude-x")).json())["id"] == "claude-x"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_line_says_why_it_thought_and_what_it_spent(engine, client, caplog, stream):
    engine.say("Hm", ".", "</think>", "Hello")
    asked = chat(thinking=True, stream=stream, stream_options={"include_usage": True})
    await client.ask(asked, headers={"x-team": "search", "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    await client.counted("ok")
    line, digest = last_line(caplog), (await client.status())["rules"]["hash"]

    expected = {"thinking": "on", "thinking_by": "thinking", "rules": digest, "trace_id": "ab" * 16}
    expected |= {"prompt_tokens": 10, "completion_tokens": 4, "finish": "stop", "attempts": 1}
    assert expected.items() <= line.items() and "cause" not in line
    assert 0 < line["reasoning_tokens"] < 4
    for kind in ("prompt", "completion", "reasoning"):
        assert await client.metric("sidecar_tokens_total", caller="search", kind=kind) == line[f"{kind}_tokens"]
    assert await client.metric("sidecar_request_duration_seconds_count", model=engine.model) == 1
    assert await client.metric("sidecar_info", rules=digest) == await client.metric("sidecar_info") == 1


@pytest.mark.parametrize("route", APIS)
@pytest.mark.parametrize(
    ("status", "message", "outcome", "cause"),
    [
        (400, "my secret is bad", "engine_refused", "the engine answered 400"),
        (400, "my secret is over the context length", "engine_refused", "does not fit its context"),
        (401, "my secret", "engine_refused", "it does not accept the key"),
        (503, "my secret", "engine_error", "the engine answered 503"),
    ],
)
async def test_only_the_engines_own_fault_is_an_engine_error(
    engine, client, caplog, route, status, message, outcome, cause
):
    engine.script(Json({"error": {"message": message}}, status))
    await client.ask({"model": engine.model, **APIS[route]("u")}, route)

    assert last_line(caplog)["outcome"] == outcome and last_line(caplog)["cause"].endswith(cause)
    assert "my secret" not in caplog.text


async def test_a_refusal_inside_a_stream_or_on_a_forwarded_route_is_a_refusal_too(engine, client):
    engine.raw(b'data: {"error": {"message": "no", "code": 400}}\n\n', b"data: [DONE]\n\n")
    await client.ask(chat(stream=True))
    await client.get("/v1/no-such-route")
    await client.counted("engine_refused", 2)


async def test_every_failure_has_a_cause_in_the_sidecars_words(engine, client, caplog):
    await client.ask(chat(tool_choice="my secret"))
    assert last_line(caplog)["cause"] == "the request is not valid: see its tool_choice"
    await client.get("/closed", headers={"traceparent": "my secret"})
    assert "the route is closed" in last_line(caplog)["cause"] and "my secret" not in caplog.text
    assert set(Fault) <= causes.OF_OUTCOME.keys()


async def test_clients_cannot_add_a_series_by_their_names(client):
    async def series_after(numbers):
        for number in numbers:
            await client.ask(chat(model=f"claude-{number}", user=f"search-{number}"))
            await client.ask(chat(), headers={"x-team": f"team-{number}", "authorization": f"Bearer key-{number}"})
        return (await client.get("/_sidecar/metrics")).data.count(b"\n")

    assert await series_after(range(1)) == await series_after(range(1, 10))


async def test_a_block_that_matches_nothing_is_in_status_and_warned_of_once(engine, rules, caplog):
    async with sidecar_for(engine.url, rules=rules('\nmodel "Kimi-K2.6" {}\nmodel "*qwen*" {}')) as client:
        status = (await client.status())["rules"]
    slip, other = status["unmatched"]
    assert status["unmet"] == [slip] and "site.rules:2" in slip and engine.model in slip
    assert (caplog.text.count(slip), caplog.text.count(other)) == (1, 1)
