"""The engine fails, the client leaves, or the sidecar itself has a bug."""

import asyncio

import aiohttp
import openai
import pytest

from sidecar.formats import Parser
from sidecar.reply.choice import Choice
from sidecar.server import client_request
from tests.support.engine import DIE, Json, Raw, Say
from tests.support.serving import CALL_OPENS, CHAT, TOOLS, chat, events, eventually, said, sidecar_for


async def test_an_engine_that_is_down_gives_502_and_unready_until_it_is_back(engine, client):
    await engine.stop()
    response = await client.ask(chat())
    assert response.status == 502
    assert "connection refused" in (await response.json())["error"]["message"]
    assert not await client.is_ready()
    assert (await client.get("/_sidecar/health")).status == 200
    assert await client.metric("sidecar_engine_up") == 0

    await engine.start()
    await eventually(client.is_ready)
    assert (await client.ask(chat())).status == 200
    assert await client.metric("sidecar_engine_up") == 1


async def test_the_sidecar_may_start_first(engine):
    await engine.stop()
    async with sidecar_for(engine.url, wait=False) as client:
        assert (await client.ask(chat())).status == 502
        await engine.start()
        assert (await client.ask(chat())).status == 200


async def test_an_engine_that_dies_mid_stream_gives_held_text_then_an_error(engine, client):
    engine.say("</think>", "Hello <|tool_c", DIE)
    data = (await client.ask(chat(stream=True, tools=TOOLS))).data
    assert said(data) == "Hello <|tool_c"
    assert "in the middle of its reply" in events(data)[-1]["error"]["message"]
    await client.counted("engine_error")


async def test_the_openai_client_raises_on_a_stream_that_broke(engine, client):
    engine.say("Hm", DIE)
    async with openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="none") as api:
        with pytest.raises(openai.APIError, match="middle of its reply"):
            async for _ in await api.chat.completions.create(**chat(stream=True)):
                pass


async def test_half_a_whole_reply_is_a_502(engine, client):
    engine.raw(b'{"choices": [', DIE, content_type="application/json")
    assert (await client.ask(chat())).status == 502


@pytest.mark.parametrize("content_type", ["text/plain", "text/event-stream"])
async def test_half_a_reply_that_is_not_planned_never_ends_cleanly(engine, client, content_type):
    engine.routes["/metrics"] = Raw(b"half", DIE, content_type=content_type)
    with pytest.raises(aiohttp.ClientPayloadError):
        await client.get("/metrics")


async def test_a_reply_that_is_not_http_is_a_502(engine, client):
    engine.script(lambda request, wire: wire.write(b"SSH-2.0-OpenSSH\r\n"))
    response = await client.ask(chat())
    assert response.status == 502 and b"not valid HTTP" in response.data


@pytest.mark.parametrize("stream", [False, True])
async def test_an_engines_error_keeps_its_status_and_is_readable(engine, client, stream):
    engine.script(Json({"object": "error", "message": "too many tokens", "code": 429}, 429, {"retry-after": "3"}))
    async with openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0) as api:
        with pytest.raises(openai.RateLimitError, match="too many tokens") as caught:
            await api.chat.completions.create(**chat(stream=stream))
    assert caught.value.response.headers["retry-after"] == "3"
    await client.counted("engine_refused")


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_that_leaves_before_any_reply_closes_the_engines_request(engine, client, path, stream):
    engine.routes[path] = lambda request, wire: asyncio.Event().wait()
    _, writer = await client.send_raw(path, chat(stream=stream))
    (request,) = await eventually(lambda: [request for request in engine.seen if request.path == path])
    writer.close()
    await eventually(request.abandoned.is_set)
    await client.counted("client_closed")


async def test_a_client_that_leaves_mid_stream_closes_the_engines_request(engine, client):
    engine.say("Hm", asyncio.Event())
    async with client.post(chat(stream=True)) as response:
        await response.content.readuntil(b"Hm")
    await eventually(engine.requests[0].abandoned.is_set)
    await client.counted("client_closed")
    assert await client.metric("sidecar_requests_in_flight") == 0


async def test_a_stalled_client_that_leaves_closes_the_engines_request(engine, client):
    engine.say(*["x" * 100_000] * 400)
    async with client.post(chat(stream=True)):
        await asyncio.sleep(0.3)
    await eventually(engine.requests[0].abandoned.is_set)
    await client.counted("client_closed")


async def test_a_client_that_leaves_during_a_second_try_closes_that_too(engine, client):
    engine.script(Say("Hm."), Say(CALL_OPENS, asyncio.Event()))
    async with client.post(chat(stream=True, tools=TOOLS, tool_choice="required")):
        await eventually(lambda: len(engine.requests) == 2)
    await eventually(engine.requests[1].abandoned.is_set)


async def test_hanging_up_after_done_is_not_leaving_early(engine, client):
    finish = b'data: {"choices": [{"index": 0, "delta": {"content": "</think>Hi"}, "finish_reason": "stop"}]}\n\n'
    engine.raw(finish, b"data: [DONE]\n\n", asyncio.Event())
    async with client.post(chat(stream=True)) as response:
        await response.content.readuntil(b"[DONE]")
    await client.counted("ok")


def fail(*arguments):
    raise ValueError(f"cannot handle {arguments}")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_bug_in_a_parser_lets_the_text_through_raw(engine, client, monkeypatch, stream):
    monkeypatch.setattr(Parser, "feed", fail)
    engine.say("</think>", "Hello")
    response = await client.ask(chat(stream=stream))
    text = said(response.data) if stream else (await response.json())["choices"][0]["message"]["content"]
    assert text == "</think>Hello"
    assert await client.metric("sidecar_notes_total", note="parser_fault") == 1


async def test_a_bug_in_planning_fails_one_request_and_is_logged_without_the_prompt(
    engine, client, monkeypatch, caplog
):
    with monkeypatch.context() as patch:
        patch.setattr(client_request, "plan_request", fail)
        response = await client.ask(chat("my secret"))
    assert response.status == 500 and not engine.requests
    assert "ValueError" in caplog.text and response.headers["x-request-id"] in caplog.text
    assert "my secret" not in caplog.text
    assert (await client.ask(chat())).status == 200


async def test_a_bug_in_rewriting_a_stream_ends_it_with_an_error_and_stops_the_engine(
    engine, client, monkeypatch, caplog
):
    monkeypatch.setattr(Choice, "take", lambda choice, delta: fail(delta) if delta.content else [])
    engine.say(0.05, "my secret", asyncio.Event())
    data = (await client.ask(chat(stream=True))).data
    assert "sidecar failed" in events(data)[-1]["error"]["message"]
    await eventually(engine.requests[0].abandoned.is_set)
    await client.counted("sidecar_error")
    assert "ValueError" in caplog.text and "my secret" not in caplog.text


async def test_a_bug_in_rewriting_a_whole_reply_lets_it_through(engine, client, monkeypatch):
    monkeypatch.setattr(Choice, "take", fail)
    engine.say("Hm.</think>Hello")
    assert (await (await client.ask(chat())).json())["choices"][0]["message"]["content"] == "Hm.</think>Hello"
