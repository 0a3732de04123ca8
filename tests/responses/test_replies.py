"""Replies through a running sidecar, as the API's clients need them."""

import asyncio
import json

import pytest
from openai import APIError, AsyncOpenAI

from sidecar.server.http import relay
from tests.planner.planning import KIMI, OPENS
from tests.reply.wire import DONE, chunk, whole
from tests.responses.support import (
    ROUTE,
    WEATHER,
    calling,
    create,
    refused,
    request,
    response_in,
    said,
    user,
)
from tests.support.engine import DIE, Json, Raw, Say
from tests.support.serving import CHAT, events, sidecar_for

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
OVERFLOW = {"message": "The input (9000 tokens) is longer than the model's context length (4096 tokens).", "code": 400}


@both_ways
async def test_reasoning_text_and_a_call_are_items(engine, client, stream):
    engine.say("Let", " me", " see.", "</think>", "One", " moment.", calling())
    response = await create(client, stream=stream, tools=[WEATHER], metadata={"a": "b"}, temperature=0)
    assert said(response) == [
        ("reasoning", "Let me see."),
        ("message", "One moment."),
        ("function_call", '{"city": "Oslo"}'),
    ]
    assert (response["status"], response["model"], response["metadata"]) == ("completed", KIMI, {"a": "b"})
    assert (response["temperature"], response["usage"]["total_tokens"]) == (0, 17)
    assert engine.requests[0].path == CHAT


async def test_the_sdks_stream_helper_runs_a_tool_loop(engine, client):
    engine.script(Say("I should", " look.", "</think>", calling()), Say("Done.", "</think>", "It is", " cold."))
    history = [user("Weather in Oslo?")]
    async with AsyncOpenAI(base_url=f"{client.url}/v1", api_key="unused", max_retries=0) as openai:
        async with openai.responses.stream(model=KIMI, input=history, tools=[WEATHER]) as stream:
            first = await stream.get_final_response()
        call = first.output[-1]
        history += [*first.output, {"type": "function_call_output", "call_id": call.call_id, "output": "Cold"}]
        async with openai.responses.stream(model=KIMI, input=history, tools=[WEATHER]) as stream:
            snapshots = [event.snapshot async for event in stream if event.type == "response.output_text.delta"]
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Oslo"})
    assert snapshots == ["It is", "It is cold."]
    _, turn, result = engine.requests[1].json["messages"]
    assert (turn["reasoning_content"], turn["tool_calls"][0]["id"]) == ("I should look.", result["tool_call_id"])


@both_ways
async def test_each_kind_of_tool_is_called_in_its_own_shape(engine, client, stream):
    tools = [
        {"type": "namespace", "name": "sky", "description": "", "tools": [WEATHER, {"type": "custom", "name": "run"}]},
        {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}},
    ]
    calls = (calling("sky__get_weather"), calling("sky__run", input='a\n"b"'), calling("tool_search", query="rain"))
    engine.script(*(Say("</think>", call) for call in calls))
    items = [(await create(client, stream=stream, tools=tools))["output"][0] for _ in calls]
    assert [(item["type"], item.get("namespace"), item.get("name")) for item in items] == [
        ("function_call", "sky", "get_weather"),
        ("custom_tool_call", "sky", "run"),
        ("tool_search_call", None, None),
    ]
    assert (items[1]["input"], items[2]["arguments"]) == ('a\n"b"', {"query": "rain"})


@both_ways
async def test_a_summary_and_sealed_reasoning_come_when_asked_for(engine, client, stream):
    engine.say("Hm", " 思考.", "</think>", "Hi")
    plain = (await create(client, stream=stream))["output"][0]
    assert (plain["summary"], plain.get("encrypted_content")) == ([], None)
    asked = {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
    item = (await create(client, stream=stream, **asked))["output"][0]
    assert item["summary"] == [{"type": "summary_text", "text": "Hm 思考."}]
    sealed = {"type": "reasoning", "encrypted_content": item["encrypted_content"]}
    await create(client, input=[user("Hi"), sealed, {"role": "assistant", "content": "Hi"}, user("And?")])
    assert engine.requests[-1].json["messages"][1]["reasoning_content"] == "Hm 思考."


@pytest.mark.parametrize(
    ("word", "name"),
    [("openai", "reasoning_text"), ("summary", "reasoning_summary_text"), ("open_responses", "reasoning")],
)
async def test_a_rule_names_the_reasonings_events(engine, rules, word, name):
    engine.say("Hm.", "</think>", "Hi")
    async with sidecar_for(engine.url, rules=rules(f"reasoning_events {word}")) as client:
        sent = events((await client.ask(request(stream=True), ROUTE)).data)
    deltas = [(event["type"], event["delta"]) for event in sent if "delta" in event]
    assert deltas == [(f"response.{name}.delta", "Hm."), ("response.output_text.delta", "Hi")]


@both_ways
async def test_hidden_reasoning_leaves_no_item(engine, client, stream):
    engine.say("Hm", " hm", " hm", "</think>", "Hi")
    assert said(await create(client, stream=stream, include_reasoning=False)) == [("message", "Hi")]


@both_ways
async def test_a_cut_reply_is_incomplete(engine, client, stream):
    engine.say("Hm.", "</think>", "Once upon", finish="length")
    response = await create(client, stream=stream)
    assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
    assert [item["status"] for item in response["output"]] == ["completed", "incomplete"]


async def test_a_call_that_is_cut_while_it_streams_is_incomplete(engine, rules):
    engine.say(
        "</think>", OPENS, '<|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>{"ci', finish="length"
    )
    async with sidecar_for(engine.url, rules=rules("tool_stream incremental")) as client:
        [call] = (await create(client, stream=True, tools=[WEATHER]))["output"]
    assert (call["type"], call["status"]) == ("function_call", "incomplete")


async def test_usage_has_the_first_prompt_and_all_that_was_generated(engine, client):
    first = {"prompt_tokens": 10, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 8}}
    first["completion_tokens_details"] = {"reasoning_tokens": 1}
    second = {"prompt_tokens": 14, "completion_tokens": 6}
    replies = (whole("Hm.</think>No.", usage=first), whole(calling(), usage=second))
    engine.script(*(Json(json.loads(reply)) for reply in replies))
    assert (await create(client, tools=[WEATHER], tool_choice="required"))["usage"] == {
        "input_tokens": 10,
        "input_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 0},
        "output_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 1},
        "total_tokens": 20,
    }


@both_ways
async def test_logprobs_are_the_answers_own(engine, client, stream):
    tokens = ["Hm", "</think>", "Hi", " you"]
    rows = [{"token": token, "logprob": -1.0, "bytes": None, "top_logprobs": []} for token in tokens]
    if stream:
        chunks = [chunk({"content": row["token"]}, row={"logprobs": {"content": [row]}}) for row in rows]
        engine.raw(*chunks, chunk({}, "stop"), DONE)
    else:
        engine.script(Json(json.loads(whole("".join(tokens), row={"logprobs": {"content": rows}}))))
    response = await create(client, stream=stream, include=["message.output_text.logprobs"], top_logprobs=2)
    assert [entry["token"] for entry in response["output"][1]["content"][0]["logprobs"]] == ["Hi", " you"]
    assert engine.requests[0].json["top_logprobs"] == 2


async def test_a_request_laid_out_on_many_lines_does_not_break_the_events(engine, client):
    body = json.dumps(request(stream=True, tools=[WEATHER], metadata={"a": "b\n"}), indent=1).replace("\n", "\r\n")
    response = response_in((await client.ask(None, ROUTE, data=body)).data)
    assert (response["metadata"], response["tools"][0]["parameters"]) == ({"a": "b\n"}, WEATHER["parameters"])


@pytest.mark.parametrize("silent_after", [0, 2])
async def test_a_silent_engine_brings_events_that_reset_an_idle_timer(engine, client, monkeypatch, silent_after):
    monkeypatch.setattr(relay, "HEARTBEAT_SECONDS", 0.02)
    go_on, data = asyncio.Event(), b""
    chunks = [chunk({"content": text}) for text in ("Hm", " hm", " hm", "</think>", "Hi")]
    engine.raw(*chunks[:silent_after], go_on, *chunks[silent_after:], chunk({}, "stop"), DONE)
    async with client.post(request(stream=True), ROUTE) as reply:
        while data.count(b"event: response.in_progress") < 3:
            data += await reply.content.readany()
        go_on.set()
        assert said(response_in(data + await reply.read())) == [("reasoning", "Hm hm hm"), ("message", "Hi")]


@pytest.mark.parametrize(
    "reply", [Json(OVERFLOW, 400), Raw(b"data: %b\n\n" % json.dumps({"error": OVERFLOW}).encode())]
)
async def test_an_overflow_has_the_code_that_makes_agents_compact(engine, client, reply):
    engine.script(reply)
    status, error = await refused(client, stream=True)
    assert (status, error["code"], error["param"]) == (400, "context_length_exceeded", "input")


async def test_the_engines_refusal_names_the_clients_member(engine, client):
    engine.script(Json({"error": {"message": "No.", "param": "max_completion_tokens"}}, 400))
    assert (await refused(client, max_output_tokens=-1))[1]["param"] == "max_output_tokens"


async def test_a_stream_that_breaks_keeps_its_text_and_fails(engine, client):
    engine.say("Hm.", "</think>", "Once", DIE)
    response = await create(client, stream=True)
    assert (response["status"], response["error"]["code"]) == ("failed", "server_error")
    assert said(response) == [("reasoning", "Hm."), ("message", "Once")]
    async with AsyncOpenAI(base_url=f"{client.url}/v1", api_key="unused", max_retries=0) as openai:
        with pytest.raises(APIError, match="engine"):
            [event async for event in await openai.responses.create(model=KIMI, input="Hi", stream=True)]


@pytest.mark.parametrize(
    "fields",
    [
        {"background": True},
        {"previous_response_id": "resp_" + "0" * 32},
    ],
)
async def test_what_only_the_engine_can_do_goes_to_its_route(engine, client, fields):
    engine.script(Json({"id": "the engine's"}))
    assert (await client.ask(request(**fields), ROUTE)).data == b'{"id": "the engine\'s"}'
    assert engine.requests[0].path == ROUTE
    assert fields.items() <= engine.requests[0].json.items()


async def test_a_rule_turns_translation_off(engine, rules):
    async with sidecar_for(engine.url, rules=rules("translate_apis off")) as client:
        await client.ask(request(), ROUTE)
    assert engine.requests[0].path == ROUTE


async def test_web_search_is_skipped_and_counted(engine, client):
    await create(client, tools=[{"type": "web_search"}, WEATHER])
    assert len(engine.requests[0].json["tools"]) == 1
    assert await client.metric("sidecar_notes_total", note="web_search_skipped") == 1


async def test_a_request_may_leave_out_the_model_unless_unknown_ones_are_refused(engine, client, rules):
    assert (await create(client, model=None))["model"] == KIMI
    async with sidecar_for(engine.url, rules=rules("on_unknown_model refuse")) as strict:
        status, error = await refused(strict, model=None)
    assert (status, error["param"]) == (400, "model")


@pytest.mark.parametrize(("engines", "clients"), [(405, 404), (200, 200)])
async def test_compaction_is_the_engines_if_it_has_any(engine, client, engines, clients):
    engine.routes[f"{ROUTE}/compact"] = Json({}, engines)
    assert (await client.ask(request(), f"{ROUTE}/compact")).status == clients
