"""Requests to the Responses API, and the checks that every reply has to pass."""

import json
from typing import Annotated

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import Field, TypeAdapter

from sidecar.apis.responses import ResponsesRequest
from sidecar.body import Body
from sidecar.profile import profile_for
from sidecar.rules import parse_rules
from tests.planner.planning import BARE, CITY, CLOSES, KIMI, OPENS, kimi_call

ROUTE = "/v1/responses"
WEATHER = {"type": "function", "name": "get_weather", "parameters": CITY}
NO_RULES = parse_rules({})
_EVENT = TypeAdapter(Annotated[ResponseStreamEvent, Field(discriminator="type")])


def request(**fields):
    return {"model": KIMI, "input": "Hi", **fields}


def translation(body, on=BARE):
    opened = Body(body if isinstance(body, bytes) else json.dumps(body).encode())
    return ResponsesRequest(opened).to_chat(profile_for(opened.get("model", str), NO_RULES, on))


def chat(on=BARE, **fields):
    return json.loads(translation(request(**fields), on).chat)


def user(text):
    return {"role": "user", "content": text}


def calling(name="get_weather", **arguments):
    return OPENS + kimi_call(name, json.dumps(arguments or {"city": "Oslo"})) + CLOSES


def key(name):
    return {"headers": {"authorization": f"Bearer {name}"}}


def events_in(data):
    """A stream's events, which must be well framed, numbered in order, and of the official SDK's types."""
    events = []
    for frame in data.removesuffix(b"\n\n").split(b"\n\n"):
        name, line = frame.splitlines()
        event = json.loads(line.removeprefix(b"data: "))
        assert (name.decode(), event["sequence_number"]) == (f"event: {event['type']}", len(events))
        _EVENT.validate_python(event)
        events.append(event)
    return events


def response_in(data):
    """The response object of a whole reply or a stream. In a stream, the pieces must add up to it."""
    if data.startswith(b"{"):
        Response.model_validate_json(data)
        return json.loads(data)
    events = events_in(data)
    response = events[-1]["response"]
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", f"response.{response['status']}")
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == response["output"]
    for item, (_, text) in zip(response["output"], said(response), strict=True):
        if item["type"] in ("reasoning", "message", "function_call", "custom_tool_call"):
            assert "".join(event.get("delta", "") for event in events if event.get("item_id") == item["id"]) == text
    return response


def said(response):
    """The type and the text of each item."""
    texts = []
    for item in response["output"]:
        text = item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))
        texts.append((item["type"], text))
    return texts


async def create(client, options=None, **fields):
    reply = await client.ask(request(**fields), ROUTE, **(options or {}))
    assert reply.status == 200, reply.data
    return response_in(reply.data)


async def refused(client, options=None, **fields):
    """The status and the error."""
    reply = await client.ask(request(**fields), ROUTE, **(options or {}))
    return reply.status, json.loads(reply.data)["error"]
