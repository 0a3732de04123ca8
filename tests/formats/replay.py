"""Plays a raw output through a sidecar over HTTP, and reads the reply as an OpenAI client does."""

import contextlib
import json

from canitoolcall.results import StreamAccumulator

from tests.support.engine import ScriptedEngine
from tests.support.serving import events, sidecar_for

QUESTION = {"role": "user", "content": "Hi"}
_EARLIER_CALL = {"id": "call_1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
TOOL_TURN = [
    {"role": "assistant", "content": None, "tool_calls": [_EARLIER_CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "4 degrees"},
]


def request_for(model, tools, thinking, after_tool):
    body = {"model": model, "messages": [QUESTION, *(TOOL_TURN if after_tool else ())]}
    return body | ({"tools": list(tools)} if tools else {}) | ({} if thinking is None else {"thinking": thinking})


@contextlib.asynccontextmanager
async def served(model):
    """An engine with no parsers, and a client of a sidecar with no rules in front of it."""
    async with ScriptedEngine(model) as engine, sidecar_for(engine.url) as client:
        yield engine, client


async def replay(engine, client, body, text, finish="stop"):
    """The parse and the finish reason. A string is answered whole, and a list of strings as a stream."""
    whole = isinstance(text, str)
    engine.say(*([text] if whole else text), finish=finish)
    response = await client.ask({**body, "stream": not whole})
    assert response.status == 200, response.data
    reply = StreamAccumulator()
    if whole:
        [choice] = json.loads(response.data)["choices"]
        calls = [{**call, "index": index} for index, call in enumerate(choice["message"].get("tool_calls") or ())]
        reply.add_openai_delta({**choice["message"], "tool_calls": calls})
        return reply.result(), choice["finish_reason"]
    choices = [choice for event in events(response.data) for choice in event["choices"]]
    for choice in choices:
        reply.add_openai_delta(choice["delta"])
    [reason] = [choice["finish_reason"] for choice in choices if choice["finish_reason"]]
    return reply.result(), reason
