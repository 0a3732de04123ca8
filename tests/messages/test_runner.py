"""Anthropic's tool runner, which asks the server to keep the conversation as a thread."""

import anthropic
import pytest

from tests.messages.support import ROUTE, request
from tests.support.engine import Say
from tests.support.serving import CALL_CLOSES, CALL_OPENS


@anthropic.beta_async_tool
async def get_weather(city: str) -> str:
    """The weather."""
    return f"rain in {city}"


@anthropic.beta_async_tool
async def get_time(city: str) -> str:
    """The time."""
    return f"noon in {city}"


def calling(name):
    return Say("Hm.", "</think>", CALL_OPENS.replace("get_weather", name), '{"city": "Oslo"}', CALL_CLOSES)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
async def test_a_task_with_two_tools_runs_to_its_end_with_the_whole_history(engine, client, stream):
    engine.script(calling("get_weather"), calling("get_time"), Say("Hm.", "</think>", "Rain at noon."))
    async with anthropic.AsyncAnthropic(base_url=client.url, api_key="key", max_retries=0) as sdk:
        runner = sdk.beta.messages.tool_runner(**request(), tools=[get_weather, get_time], stream=stream)
        final = await runner.until_done()

    assert final.content[-1].text == "Rain at noon."
    assert len(engine.requests) == 3
    last = engine.requests[-1].json["messages"]
    assert [message["role"] for message in last] == ["user", "assistant", "tool", "assistant", "tool"]
    assert [message["content"] for message in last[2::2]] == ["rain in Oslo", "noon in Oslo"]
    assert not any("thread" in asked.json for asked in engine.requests)
    assert await client.metric("sidecar_requests_total", outcome="refused") == 1


@pytest.mark.parametrize("kind", ["enabled", "disabled"])
async def test_an_offer_to_be_resumed_has_no_effect(engine, client, kind):
    assert (await client.ask(request(resumption={"type": kind}), ROUTE)).status == 200
    assert "resumption" not in engine.requests[-1].json


async def test_a_turn_that_another_server_paused_is_refused(client):
    reply = await client.ask(request(resumption={"type": "enabled", "token": "t"}), ROUTE)
    assert reply.status == 400
    assert "resumption.token" in (await reply.json())["error"]["message"]
