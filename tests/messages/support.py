"""Builds Messages requests, and reads the replies."""

import json
from functools import cache

from sidecar.apis.messages import read_request, to_chat
from sidecar.profile import profile_for
from sidecar.rules import parse_rules
from tests.planner.planning import BARE, CITY, KIMI

ROUTE = "/v1/messages"
WEATHER = {"name": "get_weather", "description": "The weather.", "input_schema": CITY}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def use(call_id="toolu_1", name="get_weather"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {"city": "Oslo"}}


def result(content="21", call_id="toolu_1", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def request(*messages, **members):
    return {"model": KIMI, "max_tokens": 64, "messages": list(messages) or [user(text("Hi"))], **members}


@cache
def _rules(source):
    return parse_rules({"a.rules": source} if source else {})


def translation(body, on=BARE, rules=""):
    data = body if isinstance(body, bytes) else json.dumps(body, indent=1).encode()
    opened = read_request(data)
    profile = profile_for(opened.get("model", str), _rules(rules), on)
    return to_chat(opened, profile)


def chat_of(*messages, on=BARE, **members):
    return json.loads(translation(request(*messages, **members), on).chat)


def events_in(stream):
    """Checks that each event is named for its type."""
    events = []
    for event in stream.decode().removesuffix("\n\n").split("\n\n"):
        name, data = event.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events
