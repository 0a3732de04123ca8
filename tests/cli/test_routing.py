"""`explain` and rule tests send a request the way that `serve` does."""

import json

import pytest

from sidecar.apis.responses import ids
from sidecar.engines import assumed_engine
from sidecar.engines.probe import probe_url
from sidecar.loader.planning import plan_as_served
from sidecar.planner import CHAT, Request
from sidecar.rules import parse_rules
from tests.support.engine import Json, ScriptedEngine
from tests.support.serving import chat, sidecar_for

COUNT_TOKENS = "/v1/messages/count_tokens"
NO_RULES = parse_rules({})


def planned(route, body, engine):
    return plan_as_served(Request(route, json.dumps(body).encode(), NO_RULES, engine))


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (COUNT_TOKENS, chat()),
        ("/v1/messages", chat(max_tokens=9)),
        ("/v1/responses", {"input": "Hi", "previous_response_id": "resp_of_the_engine"}),
    ],
)
async def test_the_plan_names_the_route_that_the_engine_is_sent(route, body):
    async with ScriptedEngine() as engine, sidecar_for(engine.url) as client:
        engine.routes[COUNT_TOKENS] = Json({"input_tokens": 7})
        await client.ask(body, route, headers={"x-test": "1"})
        first = next(request for request in engine.seen if "x-test" in request.headers)
        assert planned(route, body, await probe_url(engine.url)).route == first.path


def test_a_current_release_counts_the_chat_itself():
    plan = planned(COUNT_TOKENS, chat(), assumed_engine("vllm"))

    assert plan.route == "/tokenize"
    assert json.loads(plan.body)["messages"] == chat()["messages"]


def test_a_turn_after_a_stored_response_is_a_chat_without_the_stored_part():
    body = {"input": "Hi", "previous_response_id": ids.new_response_id()}
    plan = planned("/v1/responses", body, assumed_engine("sglang"))

    assert plan.route == CHAT
    assert "stored_items_not_shown" in plan.notes
