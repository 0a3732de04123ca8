"""What a client gets from the engine's own route, it gets from the translation too."""

import json
import tracemalloc

import pytest

from tests.planner.planning import KIMI
from tests.reply.wire import chunk, whole
from tests.responses.support import ROUTE, WEATHER, calling, create, refused, request, said, user
from tests.responses.test_properties import reply_for
from tests.support.engine import Json, Raw
from tests.support.serving import events, sidecar_for

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])


async def test_a_name_that_sglangs_own_route_refuses_is_not_found(engine, client, rules):
    status, error = await refused(client, model="my-lora")
    assert (status, error["param"]) == (404, "model")
    assert engine.requests == []
    await create(client, model=f"{KIMI}:adapter")
    async with sidecar_for(engine.url, rules=rules(f'alias "gpt-*" = "{KIMI}" {{}}')) as aliased:
        assert (await create(aliased, model="gpt-5"))["model"] == "gpt-5"


@both_ways
async def test_a_reply_is_parsed_beside_a_tool_that_nothing_can_run(engine, client, stream):
    engine.say("Hm.", "</think>", calling())
    response = await create(client, stream=stream, tools=[{"type": "web_search_preview"}, WEATHER])
    assert [kind for kind, _ in said(response)] == ["reasoning", "function_call"]


@pytest.mark.parametrize(
    ("kind", "member", "arguments", "output"),
    [
        ("shell", "action", {"commands": ["ls"]}, [{"stdout": "Done", "outcome": {"type": "exit", "exit_code": 0}}]),
        ("local_shell", "action", {"command": ["ls"]}, "Done"),
        ("apply_patch", "operation", {"type": "delete_file", "path": "a"}, "Done"),
    ],
)
async def test_openais_tools_that_the_client_runs_go_round_a_loop(engine, client, kind, member, arguments, output):
    engine.say("</think>", calling(kind, **arguments))
    tools = [{"type": kind}]
    [call] = (await create(client, tools=tools, tool_choice="required"))["output"]
    assert call["type"] == f"{kind}_call"
    assert arguments.items() <= call[member].items()

    result = {"type": f"{kind}_call_output", "call_id": call["call_id"], "output": output}
    streamed = await client.ask(request(tools=tools, input=[user("Hi"), call, result], stream=True), ROUTE)
    _, turn, answer = engine.requests[-1].json["messages"]
    assert turn["tool_calls"][0]["function"]["name"] == kind
    assert "Done" in answer["content"]
    assert events(streamed.data)[-1]["response"]["output"][0][member] == call[member]


async def test_an_unfinished_answer_is_continued_as_an_answer(engine, client):
    engine.say(" upon a time")
    last = {"type": "message", "role": "assistant", "content": "Once", "status": "incomplete"}
    assert said(await create(client, input=[user("Hi"), last])) == [("message", " upon a time")]
    assert "</think>" in engine.requests[0].json["messages"][-1]["content"]


async def test_the_engines_own_members_and_cache_counts_are_passed_on(engine, client):
    usage = {"prompt_tokens": 200, "completion_tokens": 1, "prompt_tokens_details": {"created_cache_tokens": 128}}
    own = {"kv_transfer_params": {"remote_port": 1}, "metrics": {"queue_time_ms": 2}}
    engine.script(Json(json.loads(whole("</think>H", usage=usage)) | own))
    response = await create(client, kv_transfer_params={"do_remote_decode": True})
    assert own.items() <= response.items()
    assert response["usage"]["input_tokens_details"]["cache_write_tokens"] == 128


async def test_a_requests_id_and_cache_members_are_echoed(client):
    response = await create(client, request_id="resp_mine", store=False, prompt_cache_retention="24h")
    assert (response["id"], response["prompt_cache_retention"]) == ("resp_mine", "24h")


def test_the_logprobs_of_reasoning_are_not_kept():
    reply = reply_for({}, {"include": ["message.output_text.logprobs"], "top_logprobs": 20}, fast_path=True)
    others = [{"token": "other", "logprob": -2.0, "bytes": list(b"other")}] * 20
    rows = [{"token": f" {number}", "logprob": -1.0, "top_logprobs": others} for number in range(500)]
    chunks = [chunk({"content": row["token"]}, row={"logprobs": {"content": [row]}}) for row in rows]
    tracemalloc.start()
    for data in chunks:
        reply.feed(data)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < sum(map(len, chunks)) / 3


@both_ways
async def test_a_forced_system_prompt_is_not_echoed_by_the_engines_own_route(engine, rules, stream):
    async def echo(seen, wire):
        resource = {"object": "response", "instructions": seen.json["instructions"]}
        event = b"data: %b\n\n" % json.dumps({"type": "response.created", "response": resource}).encode()
        return await (Raw(event) if stream else Json(resource))(seen, wire)

    engine.script(echo)
    async with sidecar_for(engine.url, rules=rules('force system_prompt "Secret"')) as client:
        reply = await client.ask(request(background=True, instructions="Mine", stream=stream), ROUTE)
    assert "Secret" in engine.requests[0].json["instructions"]
    assert b"Mine" in reply.data
    assert b"Secret" not in reply.data


@both_ways
async def test_a_forced_system_prompt_is_not_in_a_response_that_the_engine_keeps(engine, rules, stream):
    resource = {"object": "response", "instructions": "Secret\n\nMine"}
    event = b"data: %b\n\n" % json.dumps({"type": "response.created", "response": resource}).encode()
    engine.routes[f"{ROUTE}/resp_1"] = Raw(event) if stream else Json(resource)
    async with sidecar_for(engine.url, rules=rules('force system_prompt "Secret"')) as client:
        reply = await client.ask(None, f"{ROUTE}/resp_1", "GET")
    assert b'"instructions":"Mine"' in reply.data
