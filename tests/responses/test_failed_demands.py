"""A reply that does not hold what the client demanded is an error, in each API's own way."""

import json

import anthropic
import openai
import pytest

from tests.messages.test_replies import ask, both_ways
from tests.planner.planning import KIMI
from tests.responses.support import ROUTE, calling, request, response_in

ROUND = {"type": "object", "properties": {"n": {"type": "integer", "multipleOf": 100}}, "required": ["n"]}
PAY = {"type": "function", "name": "pay", "parameters": ROUND}
OTHER = {"type": "function", "name": "other", "parameters": ROUND}
ONLY_PAY = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "pay"}]}
MESSAGES_PAY = {"name": "pay", "input_schema": ROUND}
RESPONSES_DEMANDS = {
    "strict": ({"tools": [{**PAY, "strict": True}]}, calling("pay", n=150)),
    "forced": ({"tools": [PAY], "tool_choice": "required"}, "No."),
    "allowed": ({"tools": [PAY, OTHER], "tool_choice": ONLY_PAY}, calling("other", n=100)),
    "schema": ({"text": {"format": {"type": "json_schema", "name": "a", "schema": ROUND}}}, '{"n": 7}'),
}
MESSAGES_DEMANDS = {
    "strict": ({"tools": [{**MESSAGES_PAY, "strict": True}]}, calling("pay", n=150)),
    "forced": ({"tools": [MESSAGES_PAY], "tool_choice": {"type": "any"}}, "No."),
    "schema": ({"output_config": {"format": {"type": "json_schema", "schema": ROUND}}}, '{"n": 7}'),
}


@pytest.mark.parametrize("demand", RESPONSES_DEMANDS)
async def test_a_whole_response_is_an_error_status(engine, client, demand):
    fields, written = RESPONSES_DEMANDS[demand]
    engine.say("Hm.", "</think>", written)
    reply = await client.ask(request(**fields), ROUTE)
    assert reply.status >= 400
    assert json.loads(reply.data)["error"]["message"]


@pytest.mark.parametrize("demand", RESPONSES_DEMANDS)
async def test_a_streamed_response_fails_with_no_completed_call(engine, client, demand):
    fields, written = RESPONSES_DEMANDS[demand]
    engine.say("Hm.", "</think>", written)
    response = response_in((await client.ask(request(stream=True, **fields), ROUTE)).data)
    assert response["status"] == "failed"
    assert [item for item in response["output"] if "call_id" in item and item["status"] == "completed"] == []
    async with openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="unused", max_retries=0) as sdk:
        with pytest.raises(openai.APIError):
            [event async for event in await sdk.responses.create(model=KIMI, input="Hi", stream=True, **fields)]


@both_ways
@pytest.mark.parametrize("demand", MESSAGES_DEMANDS)
async def test_anthropics_client_raises(engine, client, stream, demand):
    members, written = MESSAGES_DEMANDS[demand]
    engine.say("Hm.", "</think>", written)
    with pytest.raises(anthropic.APIStatusError) as raised:
        await ask(client, stream, extra_body=members)
    assert raised.value.body["type"] == "error"
