"""What holds for any stream and any request."""

import copy
import json
import random

import pytest

from sidecar.apis.responses import ResponsesApi, ResponsesRequest, resource
from sidecar.apis.responses.encoder import ResponseStreamEncoder
from sidecar.body import Body
from sidecar.profile import profile_for
from tests.exchange.test_fast_path import engine_reads
from tests.planner.planning import BARE, CALL, CITY, KIMI, OPENS, PARSING, QWEN, plan
from tests.reply.wire import chunk, parsed_stream
from tests.responses.support import NO_RULES, ROUTE, WEATHER, calling, create, request, user

SETUPS = [
    ({}, {}),
    ({"on": PARSING}, {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}),
    ({}, {"include_reasoning": False}),
    ({"rules": "tool_stream incremental"}, {"tool_choice": "required"}),
]


def reply_for(setup, fields, fast_path, streamed=True):
    asked = ResponsesRequest(Body(json.dumps(request(stream=True, tools=[WEATHER], **fields)).encode()))
    translation = asked.to_chat(profile_for(asked.body.get("model"), NO_RULES, setup.get("on", BARE)))
    planned = plan(**setup, **json.loads(translation.chat))
    encoder = ResponsesApi(asked, translation, stored=False).encoder(planned, planned.parse_options, streamed)
    return parsed_stream(encoder, planned.parse_options, 300, retry=planned.retry, fast_path=fast_path)


@pytest.mark.parametrize("model", [KIMI, QWEN, "openai/gpt-oss-20b"])
def test_the_fast_path_changes_no_byte(model, monkeypatch):
    monkeypatch.setattr(resource, "new_response_id", lambda: "resp_1")
    monkeypatch.setattr(resource.time, "time", lambda: 1.0)
    syntax, chance = plan(model=model).parse_options.syntax, random.Random(model)
    monkeypatch.setattr(type(syntax.calls), "new_id", lambda _, name, index: f"{name}:{index}")
    for setup, fields in SETUPS * 20:
        streamed = chance.random() < 0.8
        reads = engine_reads(chance, [*syntax.markers, OPENS, CALL])
        quick, plain = (reply_for(setup, {"model": model, **fields}, use, streamed) for use in (True, False))
        for data in reads:
            assert quick.feed(data) == plain.feed(data)
            if chance.random() < 0.05:
                assert quick.heartbeat() == plain.heartbeat()
        assert quick.end() + quick.close() == plain.end() + plain.close()


def test_plain_text_takes_the_fast_path(monkeypatch):
    slow, add = [], ResponseStreamEncoder.add_to_part
    monkeypatch.setattr(ResponseStreamEncoder, "add_to_part", lambda *given: slow.append(given[2]) or add(*given))
    reply = reply_for({}, {}, True)
    for text in ("So", " 思考", " on", "</think>", "It", " is", " far"):
        reply.feed(chunk({"content": text}))
    assert slow == ["So", "It"]


ODD = [
    None,
    True,
    -1,
    2.5,
    10**30,
    float("nan"),
    "",
    "a",
    "\ud83d",
    "\0",
    [],
    [None],
    [[]],
    {},
    {"type": []},
    {"a": {}},
]
WORDS = ["function", "custom", "namespace", "message", "reasoning", "item_reference", "assistant", "mcp", "input_file"]


def rich_request(stored):
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "a"+'}
    group = {"type": "namespace", "name": "n", "description": "d", "tools": [dict(WEATHER)]}
    parts = [
        {"type": "input_text", "text": "a"},
        {"type": "input_image", "image_url": "data:,", "detail": "low"},
        {"type": "input_audio", "data": "AA==", "format": "wav"},
        {"type": "input_file", "filename": "f", "file_data": "YQ=="},
    ]
    return request(
        instructions="Be brief.",
        previous_response_id=stored["id"],
        input=[
            {"type": "additional_tools", "tools": [group]},
            user(parts),
            {"type": "item_reference", "id": stored["output"][0]["id"]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "s"}], "encrypted_content": "e"},
            {"role": "assistant", "content": [{"type": "refusal", "refusal": "r"}], "status": "incomplete"},
            {"type": "function_call", "call_id": "a", "name": "get_weather", "namespace": "n", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "run", "input": "a"},
            {"type": "tool_search_call", "call_id": "c", "arguments": {}},
            {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "o"}]},
            {"type": "tool_search_output", "call_id": "c", "tools": [dict(WEATHER)]},
        ],
        tools=[
            {**WEATHER, "strict": False, "defer_loading": True},
            {"type": "custom", "name": "run", "format": grammar},
            {"type": "tool_search", "execution": "client", "parameters": {}},
        ],
        tool_choice={"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "get_weather"}]},
        text={"format": {"type": "json_schema", "name": "c", "schema": CITY}},
        reasoning={"effort": "low", "summary": "auto"},
        include=["message.output_text.logprobs"],
        top_logprobs=1,
        max_output_tokens=50,
        truncation="auto",
        metadata={},
        user="u",
        stream=True,
        store=True,
        background=False,
        parallel_tool_calls=True,
        temperature=1,
    )


def places(value):
    for name in value if isinstance(value, dict) else range(len(value)):
        yield value, name
        if isinstance(value[name], dict | list):
            yield from places(value[name])


async def test_no_value_of_any_member_is_the_sidecars_fault(engine, client):
    engine.say("Hm.", "</think>", calling())
    chance, usual, statuses = random.Random(0), json.dumps(rich_request(await create(client))), []
    for _ in range(400):
        body = json.loads(usual)
        body["stream"] = chance.random() < 0.5
        for holder, name in chance.sample(list(places(body)), chance.choice([1, 1, 2])):
            holder[name] = copy.deepcopy(chance.choice(ODD + WORDS))
        reply = await client.ask(body, ROUTE)
        statuses.append(reply.status)
        failed_demand = reply.status == 502 and b"the model" in reply.data.lower()
        assert reply.status in (200, 400, 404) or failed_demand, (body, reply.data)
    assert 100 < statuses.count(200) < 350
    assert await client.metric("sidecar_requests_total", outcome="sidecar_error") == 0


@pytest.mark.parametrize("member", ["input", "tools", "metadata", "text"])
@pytest.mark.parametrize("depth", [400, 900, 5000])
async def test_deep_nesting_is_not_the_sidecars_fault(client, member, depth):
    nested = '{"a":' * depth + "1" + "}" * depth
    value = {"input": f'[{{"role":"user","content":"a","x":{nested}}}]', "tools": f"[{nested}]"}.get(member, nested)
    reply = await client.ask(None, ROUTE, data=f'{{"input":"Hi","{member}":{value}}}')
    assert reply.status in (200, 400)
