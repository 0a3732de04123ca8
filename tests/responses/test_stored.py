"""Stored responses, as a client meets them."""

import asyncio
import json

import aiohttp
import pytest
from openai import AsyncOpenAI

from sidecar.store import StoreError
from sidecar.store import responses as stored
from sidecar.store.sqlite import SqliteBackend
from tests.planner.planning import KIMI
from tests.responses.support import ROUTE, WEATHER, calling, create, events_in, key, refused, request, said, user
from tests.support.engine import DIE, Json, Say, ScriptedEngine
from tests.support.serving import Client, eventually, sidecar_for


def reference(item):
    return {"type": "item_reference", "id": item["id"]}


async def uses_of(client, response, options):
    """The status of each way to use a stored response, deleting it last."""
    path = f"{ROUTE}/{response['id']}"
    replies = [
        await client.ask({"input": "And?", "previous_response_id": response["id"]}, ROUTE, **options),
        await client.ask({"input": [user("Hi"), reference(response["output"][0]), user("And?")]}, ROUTE, **options),
        await client.get(path, **options),
        await client.get(f"{path}/input_items", **options),
        await client.ask(None, path, "DELETE", **options),
    ]
    return [reply.status for reply in replies]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_continued_response_gives_the_chat_that_its_whole_history_would(engine, client, stream):
    engine.script(Say("Look.", "</think>", calling()), Say("Done.", "</think>", "Cold."))
    question, common = user("Weather? " * 2000), {"tools": [WEATHER], "stream": stream}
    first = await create(client, input=[question], instructions="Only once.", **common)
    result = {"type": "function_call_output", "call_id": first["output"][1]["call_id"], "output": "Cold"}
    second = await create(client, input=[result], previous_response_id=first["id"], **common)
    await client.ask(None, f"{ROUTE}/{first['id']}", "DELETE")

    await create(client, input="And?", previous_response_id=second["id"], **common)
    await create(client, input=[question, *first["output"], result, *second["output"], user("And?")], **common)
    await create(
        client, input=[question, *first["output"], result, *map(reference, second["output"]), user("And?")], **common
    )
    continued, spelled_out, referred = (sent.json for sent in engine.requests[2:])
    assert continued == spelled_out == referred
    assert [message["role"] for message in continued["messages"]] == ["user", "assistant", "tool", "assistant", "user"]


async def test_the_sdk_retrieves_lists_and_deletes(client):
    history = [user(f"Question {number}") for number in range(5)]
    response = await create(client, input=history, instructions="Long. " * 2000)
    assert json.loads((await client.get(f"{ROUTE}/{response['id']}")).data) == response
    async with AsyncOpenAI(base_url=f"{client.url}/v1", api_key="a", max_retries=0) as openai:
        made = await openai.responses.create(model=KIMI, input=history)
        assert await openai.responses.retrieve(made.id) == made
        listed = [item.content[0].text async for item in openai.responses.input_items.list(made.id, limit=2)]
        assert listed == [message["content"] for message in reversed(history)]
        await openai.responses.delete(made.id)
    assert (await client.get(f"{ROUTE}/{made.id}", **key("a"))).status == 404


@pytest.mark.parametrize("query", ["limit=0", "limit=x", "order=up", "after=nothing"])
async def test_a_bad_page_is_named(client, query):
    reply = await client.get(f"{ROUTE}/{(await create(client))['id']}/input_items?{query}")
    assert (reply.status, json.loads(reply.data)["error"]["param"]) == (400, query.partition("=")[0])


async def test_only_the_key_that_made_a_response_can_use_it(client):
    response = await create(client, key("ann"))
    assert await uses_of(client, response, key("bob")) == [400, 400, 404, 404, 404]
    assert await uses_of(client, response, {}) == [400, 400, 404, 404, 404]
    assert await uses_of(client, response, {"headers": {"x-api-key": "ann"}}) == [200] * 5


async def test_a_key_that_the_engine_no_longer_takes_can_use_nothing():
    async with ScriptedEngine(api_key="old") as engine, sidecar_for(engine.url, api_key="old") as client:
        response = await create(client, key("old"))
        engine.api_key = "new"
        assert await uses_of(client, response, key("old")) == [401] * 5


async def test_store_false_keeps_nothing(client):
    response = await create(client, store=False)
    assert await uses_of(client, response, {}) == [400, 400, 404, 404, 404]
    assert (await refused(client, previous_response_id=response["id"]))[1]["code"] == "previous_response_not_found"


async def test_with_no_store_every_use_says_so(engine):
    async with sidecar_for(engine.url, store="off") as client:
        response = await create(client)
        assert response["store"] is False
        assert await uses_of(client, response, {}) == [400] * 5
        assert "--store off" in (await refused(client, previous_response_id=response["id"]))[1]["message"]


async def test_the_engines_own_responses_stay_with_it(engine, client):
    engine.routes[f"{ROUTE}/resp_1"] = Json({"id": "resp_1"})
    assert (await client.get(f"{ROUTE}/resp_1")).data == b'{"id": "resp_1"}'


async def test_the_engines_route_is_given_the_stored_history(engine, client):
    first = await create(client)
    await client.ask({"input": "And?", "previous_response_id": first["id"], "background": True}, ROUTE)
    sent = engine.requests[-1].json
    assert (sent["input"], sent.get("previous_response_id")) == ([user("Hi"), *first["output"], user("And?")], None)


async def test_references_cannot_multiply_a_request_past_the_limit(engine):
    engine.say("</think>", "a" * 10_000)
    async with sidecar_for(engine.url, max_body=100_000) as client:
        item = (await create(client))["output"][0]
        assert (await refused(client, input=[reference(item)] * 11))[0] == 413


async def test_a_store_that_hangs_costs_only_the_requests_that_need_it(engine, client, monkeypatch):
    engine.say("</think>", "Hi")
    first, tries = await create(client), []

    async def hang(*_):
        tries.append(1)
        await asyncio.Event().wait()

    with monkeypatch.context() as patch:
        patch.setattr(stored, "PATIENCE_SECONDS", 0.02)
        patch.setattr(SqliteBackend, "put", hang)
        patch.setattr(SqliteBackend, "get", hang)
        for _ in range(3):
            response = await create(client, stream=True)
            assert said(response) == [("message", "Hi")]
            assert response["store"] is False
        assert len(tries) == 1
        assert (await refused(client, previous_response_id=first["id"]))[0] == 503
    second = await create(client, previous_response_id=first["id"])
    assert await uses_of(client, second, {}) == [200] * 5
    assert await client.metric("sidecar_notes_total", note="not_stored") == 3


@pytest.mark.parametrize(
    ("rule", "asked", "is_stored"),
    [
        ("force field.store false", None, False),
        ("force field.store false", True, False),
        ("default field.store false", None, False),
        ("default field.store false", True, True),
        ("default field.store true", False, False),
        ("when thinking on { force field.store false }", True, False),
        ("when thinking off { force field.store false }", None, True),
    ],
)
async def test_rules_decide_what_is_stored(engine, rules, rule, asked, is_stored):
    async with sidecar_for(engine.url, rules=rules(rule)) as client:
        response = await create(client, store=asked)
        assert response["store"] is is_stored
        assert (await client.get(f"{ROUTE}/{response['id']}")).status == (200 if is_stored else 404)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("question", "answer"), [("a" * 30_000, "Hi"), ("Hi", "a" * 30_000)], ids=["input", "output"])
async def test_a_response_too_large_for_the_store_says_store_false(engine, stream, question, answer):
    engine.say("</think>", answer)
    async with sidecar_for(engine.url, store_bytes=40_000) as client:
        response = await create(client, input=question, stream=stream, metadata={"store": "true"})
        assert response["store"] is False
        assert said(response) == [("message", answer)]
        assert (await client.get(f"{ROUTE}/{response['id']}")).status == 404


async def test_a_stream_whose_input_is_too_large_says_so_from_its_first_event(engine):
    async with sidecar_for(engine.url, store_bytes=40_000) as client:
        reply = await client.ask(request(input="a" * 30_000, stream=True), ROUTE)
    assert {event["response"]["store"] for event in events_in(reply.data) if "response" in event} == {False}


async def test_a_stream_promises_nothing_while_the_store_is_known_to_fail(engine, tmp_path, monkeypatch):
    async def fail(*_):
        raise StoreError("the disk is full")

    async def promises():
        events = events_in((await client.ask(request(stream=True), ROUTE)).data)
        return [event["response"]["store"] for event in events if "response" in event]

    async with sidecar_for(engine.url, store=f"sqlite:{tmp_path}/a.db") as client:
        with monkeypatch.context() as patch:
            patch.setattr(SqliteBackend, "put", fail)
            assert await promises() == [True, True, False]
            assert await promises() == [False, False, False]
        assert await promises() == [True, True, True]


async def test_a_request_that_ends_in_an_error_with_no_id_leaves_nothing_in_the_store(engine, tmp_path):
    engine.say("Hm.", DIE)
    async with sidecar_for(engine.url, store=f"sqlite:{tmp_path}/a.db") as client:
        assert (await refused(client, input="My secret"))[0] == 502
    assert b"My secret" not in (tmp_path / "a.db").read_bytes()


async def test_a_listed_input_item_can_be_referred_to(engine, client):
    first = await create(client, input=[user("One"), user("Two")])
    listed = json.loads((await client.get(f"{ROUTE}/{first['id']}/input_items")).data)["data"]
    await create(client, input=[reference(listed[0])])
    assert engine.requests[-1].json["messages"] == [user("Two")]


async def test_stored_input_counts_against_the_limit_on_all_bodies(engine):
    go_on = asyncio.Event()
    engine.script(Say("</think>", "Hi"), Say("</think>", go_on, "Hi"))
    async with sidecar_for(engine.url, max_bodies=500_000) as client:
        first = await create(client, input="a" * 200_000)
        waiting = [asyncio.create_task(create(client, previous_response_id=first["id"])) for _ in range(2)]
        await eventually(lambda: len(engine.requests) == 3)
        assert (await refused(client, previous_response_id=first["id"]))[0] == 503
        assert (await client.get(f"{ROUTE}/{first['id']}/input_items")).status == 503
        go_on.set()
        await asyncio.gather(*waiting)
        await create(client, previous_response_id=first["id"])


async def test_references_cannot_multiply_a_request_past_the_limit_on_all_bodies(engine):
    engine.say("</think>", "a" * 10_000)
    async with sidecar_for(engine.url, max_bodies=100_000) as client:
        item = (await create(client))["output"][0]
        status, error = await refused(client, input=[reference(item)] * 11)
    assert status == 413
    assert "--max-bodies-mb" in error["message"]


async def test_a_whole_response_that_shutdown_cuts_short_is_a_503(engine):
    engine.say("Hm.", asyncio.Event())
    async with aiohttp.ClientSession() as session:
        async with sidecar_for(engine.url) as client:
            asking = asyncio.create_task(refused(Client(client.url, session)))
            await eventually(lambda: engine.requests)
            await asyncio.sleep(0.05)  # for the engine's first events
        assert (await asking)[0] == 503
