"""Replies on their way to the client."""

import asyncio
import gzip
import json
import math
import socket

import openai
import pytest

from sidecar.apis.chat.stream import COMMENT
from sidecar.server.http import relay
from tests.support.engine import Json, Raw, Say
from tests.support.serving import CALL_CLOSES, CALL_OPENS, TOOLS, chat, events, eventually, said, sidecar_for


def delta(text=None, finish=None, ending=b"\n\n", **extra):
    choice = {"index": 0, "delta": {} if text is None else {"content": text}, "finish_reason": finish, **extra}
    return b"data: " + json.dumps({"id": "1", "choices": [choice]}, ensure_ascii=False).encode() + ending


async def test_a_whole_reply_comes_back_parsed(engine, client):
    engine.say("Hm.", "</think>", "Hello")
    response = await client.ask(chat())
    message = (await response.json())["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Hello")
    assert int(response.headers["content-length"]) == len(response.data)


async def test_text_streams_before_the_reply_ends(engine, client):
    go_on = asyncio.Event()
    engine.say("Hm.", "</think>", "Hello", go_on, " there")
    async with client.post(chat(stream=True)) as response:
        first = await response.content.readuntil(b"Hello")
        go_on.set()
        assert said(first + await response.content.read()) == "Hello there"
    assert response.headers["x-accel-buffering"] == "no"


async def test_the_openai_client_reads_a_streamed_call(engine, client):
    engine.say("Hm.", "</think>", CALL_OPENS, '{"city": ', '"Paris"}', CALL_CLOSES)
    async with openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="none") as api:
        chunks = [chunk async for chunk in await api.chat.completions.create(**chat(tools=TOOLS, stream=True))]
    (call,) = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    await client.counted("ok")


@pytest.mark.parametrize("headers", ["", "connection: keep-alive\r\n"])
async def test_an_http_1_0_client_gets_a_stream_without_chunks_that_ends_at_the_close(engine, client, headers):
    engine.say("Hm.", "</think>", "Hello")
    status, data = await client.ask_raw(body=chat(stream=True), version="1.0", headers=headers)
    head, _, body = data.partition(b"\r\n\r\n")
    assert status == 200 and b"chunked" not in head
    assert body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n") and said(body) == "Hello"


async def test_a_stream_split_at_every_byte_with_crlf_and_comments_and_no_done(engine, client):
    stream = b": ping\r\n\r\n" + b"".join(delta(text, ending=b"\r\n\r\n") for text in ("é思", "</think>", "🙂"))
    stream += delta(finish="stop", ending=b"\r\n\r\n")
    engine.raw(*(bytes([byte]) for byte in stream))
    data = (await client.ask(chat(stream=True))).data
    assert (said(data, "reasoning_content"), said(data)) == ("é思", "🙂")
    assert b": ping" in data and not any("error" in event for event in events(data))


async def test_nan_in_logprobs_passes(engine, client):
    engine.raw(delta("Hm", logprobs={"content": [{"logprob": math.nan}]}), delta(finish="stop"), b"data: [DONE]\n\n")
    first = events((await client.ask(chat(stream=True))).data)[0]
    assert math.isnan(first["choices"][0]["logprobs"]["content"][0]["logprob"])


async def test_comments_keep_a_slow_call_alive(engine, client, monkeypatch):
    monkeypatch.setattr(relay, "HEARTBEAT_SECONDS", 0.02)
    go_on = asyncio.Event()
    engine.say("</think>", CALL_OPENS, '{"city": ', go_on, '"Paris"}', CALL_CLOSES)
    async with client.post(chat(stream=True, tools=TOOLS)) as response:
        while_held = await response.content.readuntil(COMMENT) + await response.content.readuntil(COMMENT)
        go_on.set()
        rest = await response.content.read()
    assert b"get_weather" not in while_held and b"get_weather" in rest


async def test_a_call_longer_than_the_limit_ends_the_stream_and_stops_the_engine(engine):
    engine.say("</think>", CALL_OPENS, '{"city": "', *["x" * 500] * 4, asyncio.Event())
    async with sidecar_for(engine.url, max_held=1000) as client:
        data = (await client.ask(chat(stream=True, tools=TOOLS))).data
        assert "limit of 1000" in events(data)[-1]["error"]["message"]
        await eventually(engine.requests[0].abandoned.is_set)
        await client.counted("call_cut_off")


async def test_a_stalled_reader_slows_only_its_own_stream_and_then_gets_all_of_it(engine, client, monkeypatch):
    """The kernel's buffers can grow to tens of megabytes, so those that lead to the client are made small."""
    relays, start, go_on = [], relay.Relay.start, asyncio.Event()
    monkeypatch.setattr(relay.Relay, "start", lambda self, response: relays.append(self) or start(self, response))
    piece, count = "x" * 100_000, 60
    engine.script(Say("</think>", go_on, *[piece] * count), Say("</think>", "Hello"))
    async with client.post(chat(stream=True)) as stalled:
        to_client, from_engine = relays[0]._transport, relays[0]._reply._connection.transport
        to_client.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**17)
        stalled.connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**17)
        go_on.set()
        await eventually(lambda: not from_engine.is_reading() and not stalled.connection.transport.is_reading())
        assert said((await client.ask(chat(stream=True))).data) == "Hello"
        assert not relays[0]._reply.ended
        assert to_client.get_write_buffer_size() < 3 * relay.MAX_UNSENT
        assert said(await stalled.content.read()) == piece * count


async def test_concurrent_streams_are_not_capped_or_crossed(engine, client):
    all_open = asyncio.Event()
    engine.script(
        lambda request, wire: Say("</think>", all_open, request.json["messages"][0]["content"])(request, wire)
    )
    asked = [asyncio.create_task(client.ask(chat(f"n{number}", stream=True))) for number in range(200)]
    await eventually(lambda: len(engine.requests) == 200)
    all_open.set()
    assert [said((await task).data) for task in asked] == [f"n{number}" for number in range(200)]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_missing_required_call_is_asked_for_once_more(engine, client, stream):
    engine.script(Say("Hm."), Say(CALL_OPENS, "{}", CALL_CLOSES))
    data = (await client.ask(chat(stream=stream, tools=TOOLS, tool_choice="required"))).data
    assert b"get_weather" in data and data.count(b"[DONE]") == stream
    assert len(engine.requests) == 2
    await client.counted("ok")
    assert await client.metric("sidecar_notes_total", note="retried") == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_a_refused_second_try_leaves_a_required_call_reported_missing(engine, client, stream):
    engine.script(Say("Hm."), Json({"message": "busy"}, 503))
    response = await client.ask(chat(stream=stream, tools=TOOLS, tool_choice="required"))
    assert response.status == (200 if stream else 502)
    assert b"requires a tool call" in response.data
    await client.counted("required_call_missing")


async def test_a_reply_that_is_not_planned_passes_byte_for_byte_with_its_headers(engine, client):
    packed = gzip.compress(b"# metrics\n")
    engine.routes["/metrics"] = Raw(packed, content_type="text/plain", headers={"content-encoding": "gzip"})
    response = await client.get("/metrics", auto_decompress=False, headers={"accept-encoding": "gzip"})
    assert (response.data, response.headers["content-encoding"]) == (packed, "gzip")
    assert engine.last_to("/metrics").headers["accept-encoding"] == "gzip"


async def test_head_and_bodiless_replies_do_not_hang_or_spoil_the_next(engine, client):
    async def nothing(request, wire):
        wire.head(103, {"link": "</x>"})
        wire.head(204, {})

    engine.routes["/v1/files/1"] = nothing
    head = await client.ask(path="/model_info", method="HEAD")
    assert (head.status, head.data) == (200, b"") and int(head.headers["content-length"]) > 0
    assert (await client.ask(path="/v1/files/1", method="DELETE")).status == 204
    assert (await client.ask(chat())).status == 200


async def test_a_reply_that_ends_at_the_close_is_whole(engine, client):
    async def old_fashioned(request, wire):
        wire.head(200, {"content-type": "text/event-stream", "connection": "close"})
        await wire.write(delta("</think>Hello") + delta(finish="stop") + b"data: [DONE]\n\n")
        wire.transport.close()

    engine.script(old_fashioned)
    assert said((await client.ask(chat(stream=True))).data) == "Hello"
    await client.counted("ok")
