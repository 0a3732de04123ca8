"""Replies in Anthropic's shape, through a running sidecar."""

import asyncio
import json
import random

import anthropic
import pytest

from sidecar.apis.messages import MessagesApi
from sidecar.engines.errors import Refusal
from sidecar.server.http import relay
from tests.messages.support import ROUTE, WEATHER, assistant, events_in, request, result, text, use, user
from tests.planner.planning import CALL, CLOSES, KIMI, OPENS, TOOLS, kimi_call, plan
from tests.reply.wire import parsed_stream
from tests.support.engine import DIE, Json, Raw, Say, ScriptedEngine
from tests.support.serving import sidecar_for

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])


async def ask(client, stream, **members):
    """The message that Anthropic's own client makes of the reply."""
    async with anthropic.AsyncAnthropic(base_url=client.url, api_key="key", max_retries=0) as sdk:
        body = {**request(), **members}
        if not stream:
            return await sdk.messages.create(**body)
        async with sdk.messages.stream(**body) as events:
            return await events.get_final_message()


def completion(stream, message, finish="stop", usage=None, **choice):
    """A reply with members that `Say` does not write."""
    choice |= {"index": 0, "finish_reason": finish}
    if not stream:
        return Json({"choices": [{**choice, "message": message}], "usage": usage})
    chunks = [{"choices": [{**choice, "delta": message}]}, {"choices": [], "usage": usage or {}}]
    return Raw(*(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks), b"data: [DONE]\n\n")


@both_ways
async def test_the_official_client_runs_a_tool_loop(engine, client, stream):
    engine.script(Say("Look ", "it up.", "</think>", "One moment.", CALL), Say("Got it.</think>", "It is ", "21."))
    messages = [user(text("Weather?"))]
    first = await ask(client, stream, messages=messages, tools=[WEATHER])
    thought, said, call = first.content
    assert (thought.thinking, bool(thought.signature), said.text) == ("Look it up.", True, "One moment.")
    assert (call.name, call.input, first.stop_reason) == ("get_weather", {"city": "Oslo"}, "tool_use")

    messages += [{"role": "assistant", "content": first.content}, user(result(call_id=call.id))]
    second = await ask(client, stream, messages=messages, tools=[WEATHER])
    assert (second.content[-1].text, second.stop_reason, second.model) == ("It is 21.", "end_turn", KIMI)
    assert (second.usage.input_tokens, second.usage.output_tokens, second.id != first.id) == (10, 3, True)
    sent = engine.requests[-1]
    _, turn, answer = sent.json["messages"]
    assert (sent.path, sent.headers["authorization"]) == ("/v1/chat/completions", "Bearer key")
    assert turn["reasoning_content"] == "Look it up."
    assert turn["tool_calls"][0]["id"] == answer["tool_call_id"] == "functions.get_weather:0"


async def test_every_block_is_opened_and_closed_in_order(engine, client):
    engine.say("Hm.", "</think>", OPENS, kimi_call(), kimi_call(arguments="{}", index=1), CLOSES)
    events = events_in((await client.ask(request(tools=[WEATHER], stream=True), ROUTE + "?beta=true")).data)
    blocks = [(event["type"].removeprefix("content_block_"), event["index"]) for event in events[1:-2]]
    calls = [(step, index) for index in (1, 2) for step in ("start", "delta", "stop")]
    assert blocks == [("start", 0), ("delta", 0), ("delta", 0), ("stop", 0), *calls]
    assert [event["type"] for event in (events[0], *events[-2:])] == ["message_start", "message_delta", "message_stop"]


async def test_arguments_stream_as_they_come_by_rule(engine, rules):
    engine.say("</think>", *CALL)
    async with sidecar_for(engine.url, rules=rules("tool_stream incremental")) as client:
        assert (await ask(client, True, tools=[WEATHER])).content[0].input == {"city": "Oslo"}


@both_ways
async def test_an_unknown_models_calls_have_new_ids_and_an_object_as_input(stream):
    given = [("toolu_1", "{}"), ("b", '{"city": Oslo}'), ("b", '{"city": "a\nb"}')]
    calls = [{"index": n, "id": i, "function": {"name": "f", "arguments": a}} for n, (i, a) in enumerate(given)]
    async with ScriptedEngine("unknown") as engine, sidecar_for(engine.url) as client:
        engine.script(completion(stream, {"tool_calls": calls}, "tool_calls"))
        blocks = (await ask(client, stream, messages=[assistant(use()), user(result())])).content
    assert [block.input for block in blocks] == [{}, {"_unparsed_arguments": '{"city": Oslo}'}, {"city": "a\nb"}]
    assert (len({"toolu_1", *(block.id for block in blocks)}), blocks[1].id) == (4, "b")


@both_ways
async def test_stop_reasons_and_usage(engine, client, stream):
    engine.say("Hm.", "</think>", CALL[:-60], finish="length")
    cut = await ask(client, stream, tools=[WEATHER])
    assert (cut.stop_reason, [block.type for block in cut.content]) == ("max_tokens", ["thinking"])

    usage = {"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 64}}
    usage["completion_tokens_details"] = {"reasoning_tokens": 4}
    engine.script(completion(stream, {"content": "</think>a"}, usage=usage, matched_stop="END"))
    stopped = await ask(client, stream, stop_sequences=["END"])
    counts = stopped.usage
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "END")
    assert (counts.input_tokens, counts.cache_read_input_tokens, counts.output_tokens) == (36, 64, 9)
    assert counts.output_tokens_details.thinking_tokens == 4


@both_ways
async def test_hidden_reasoning_is_not_sent(engine, client, stream):
    engine.say("Se", "cr", "et", "</think>", "Hi")
    message = await ask(client, stream, extra_body={"include_reasoning": False})
    assert [block.type for block in message.content] == ["text"]


@pytest.mark.parametrize(
    ("engines_words", "words"),
    [
        ("Input length (10009 tokens) exceeds the maximum allowed length (4090 tokens).", "10009 tokens > 4090"),
        ("Input length (4090 tokens) exceeds the maximum allowed length (4090 tokens).", "4090 tokens > 4089"),
        (
            "maximum context length is 2048 tokens. However, your prompt contains at least 2049 input tokens",
            "2049 tokens > 2048",
        ),
        ("maximum context length is 2048 tokens. However, your prompt contains 99999 characters", "2049 tokens > 2048"),
    ],
)
def test_an_overflow_has_the_words_that_make_claude_code_compact(engines_words, words):
    status, body = MessagesApi().error_reply(Refusal(400, engines_words))
    error = {"type": "invalid_request_error", "message": f"prompt is too long: {words} maximum"}
    assert (status, json.loads(body)["error"]) == (400, error)


async def test_an_error_in_the_first_event_is_an_http_error(engine, client):
    error = {"message": "Input length (9 tokens) exceeds the maximum allowed length (8 tokens).", "code": 400}
    engine.raw(b"data: %b\n\n" % json.dumps({"error": error}).encode())
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 9 tokens > 8 maximum"):
        await ask(client, True)


@both_ways
@pytest.mark.parametrize(
    "script", [Say("Hm.", "</think>", "Hel", DIE), Say("Hm.", finish="abort")], ids=["dies", "aborts"]
)
async def test_a_reply_that_breaks_off_is_an_error(engine, client, stream, script):
    engine.script(script)
    with pytest.raises(anthropic.APIStatusError) as raised:
        await ask(client, stream)
    assert raised.value.body["error"]["type"] == "api_error"


@pytest.mark.parametrize("data", [b"", b"[]", b'{"model": 5}', b'{"messages": 5}', b'{"a":' + b"[" * 10**5])
async def test_the_sidecars_own_refusals_are_in_anthropics_shape(client, data):
    reply = await client.ask(path=ROUTE, data=data)
    body = json.loads(reply.data)
    assert (reply.status, body["type"], body["error"]["type"]) == (400, "error", "invalid_request_error")


async def test_a_prefill_servers_handover_reaches_the_router(engine, client):
    choice = {"index": 0, "message": {"content": "H"}, "finish_reason": "length"}
    engine.script(Json({"choices": [choice], "kv_transfer_params": {"remote_port": 1}, "ec_transfer_params": None}))
    reply = json.loads((await client.ask(request(kv_transfer_params={"do_remote_decode": True}), ROUTE)).data)
    assert (reply["kv_transfer_params"], "ec_transfer_params" in reply) == ({"remote_port": 1}, False)


async def test_the_engine_judges_the_key():
    async with ScriptedEngine(api_key="right") as engine, sidecar_for(engine.url, wait=False) as client:
        wrong, right = [await client.ask(request(), ROUTE, headers={"x-api-key": key}) for key in ("wrong", "right")]
    assert (wrong.status, json.loads(wrong.data)["error"]["type"], right.status) == (401, "authentication_error", 200)


async def test_a_silent_engine_is_covered_by_pings(engine, client, monkeypatch):
    monkeypatch.setattr(relay, "HEARTBEAT_SECONDS", 0.02)
    resume = asyncio.Event()
    engine.say("Hm.", resume, "</think>", "Hi")
    async with client.post(request(stream=True), ROUTE) as response:
        seen = await response.content.readuntil(b'data: {"type":"ping"}\n\n')
        resume.set()
        events = events_in(seen + await response.read())
    assert (events[0]["type"], events[-1]["type"]) == ("message_start", "message_stop")


async def test_a_long_prefill_is_covered_by_pings(engine, client, monkeypatch):
    monkeypatch.setattr(relay, "HEARTBEAT_SECONDS", 0.02)
    resume = asyncio.Event()
    engine.raw(resume, *Say("Hm.</think>Hi")._events({}))
    async with client.post(request(stream=True), ROUTE) as response:
        seen = await response.content.readuntil(b"\n\n")
        resume.set()
        kinds = [event["type"] for event in events_in(seen + await response.read())]
    assert (kinds[0], kinds.count("message_start"), kinds[-1]) == ("ping", 1, "message_stop")


async def test_tokens_are_counted_on_the_chat_that_would_be_sent(engine, rules):
    engine.routes["/tokenize"] = engine.routes["/v1/tokenize"] = Json({"tokens": [1, 2, 3], "count": 3})
    engine.routes["/v1/detokenize"] = Json({"text": "Hello there<think>"})
    async with sidecar_for(engine.url, rules=rules(f'alias "claude" = "{KIMI}" {{}}')) as client:
        body = {"model": "claude", "system": "Be brief.", "messages": [user(text("Hi"))], "tools": [WEATHER]}
        reply = await client.ask(body, ROUTE + "/count_tokens?beta=true")
    asked = next(seen for seen in engine.seen if seen.path == "/tokenize").json
    assert (json.loads(reply.data)["input_tokens"], engine.requests) == (3, [])
    assert (asked["model"], len(asked["messages"]), len(asked["tools"])) == (KIMI, 2, 1)


async def test_an_engine_that_cannot_tokenize_a_chat_counts_by_itself(engine, client):
    engine.routes[ROUTE + "/count_tokens"] = Json({"input_tokens": 7})
    assert json.loads((await client.ask(request(), ROUTE + "/count_tokens")).data) == {"input_tokens": 7}


async def test_a_rule_sends_the_request_to_the_engines_own_route(engine, rules):
    engine.script(Json({"type": "message"}))
    async with sidecar_for(engine.url, rules=rules("translate_apis off")) as client:
        reply = await client.ask(request(), ROUTE)
    assert (engine.requests[0].path, engine.requests[0].json) == (ROUTE, request())
    assert json.loads(reply.data) == {"type": "message"}


def test_the_fast_path_writes_what_the_plain_path_does(monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "0" * size)
    words = ["a", " b", "100%", "%b", '"', "\\", "\n", " ", "é", "😀", "<", "</", "think>", "</think>", CALL, OPENS]
    planned, rng = plan(tools=TOOLS, stream=True), random.Random(1)
    for _ in range(200):
        said = Say(*rng.choices(words, [8] * 3 + [1] * (len(words) - 3), k=40))
        chunks = list(said._events({"stream_options": {"include_usage": True}}))
        written = []
        for fast_path in (True, False):
            encoder = MessagesApi().encoder(planned, planned.parse_options, streamed=True)
            reply = parsed_stream(encoder, planned.parse_options, 10**6, retry=None, fast_path=fast_path)
            written.append(b"".join(map(reply.feed, chunks)) + reply.end() + reply.close())
        assert written[0] == written[1]


async def test_a_stream_with_no_text_begins_with_the_counts_of_its_usage_chunk(engine, client):
    engine.script(completion(True, {}, usage={"prompt_tokens": 41, "completion_tokens": 1}))
    reply = await client.ask(request(stream=True, thinking={"type": "disabled"}), ROUTE)
    events = events_in(reply.data)
    assert events[0]["message"]["usage"]["input_tokens"] == 41
    assert events[-1]["type"] == "message_stop"
