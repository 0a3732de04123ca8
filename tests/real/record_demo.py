"""Records the demo's output from a real SGLang with no parsers: python -m tests.real.record_demo"""

import asyncio
import itertools
import json

from sidecar import jsonio
from sidecar.commands.demo.recording import GREETING, PATH, TOOLS, WEATHER, take_name
from sidecar.engines.client import Client, new_session
from sidecar.engines.probe import probe
from sidecar.loader import load
from sidecar.planner import CHAT, plan_request
from tests.real.setups import FOUR
from tests.support.serving import events

KEPT = ("version", "grammar_backend", "reasoning_parser", "tool_call_parser")


def requests(model, engine):
    required = {"tools": TOOLS, "tool_choice": "required"}
    for question, thinking in itertools.product((GREETING, WEATHER), (True, False)):
        chat = {
            "model": model,
            "messages": [{"role": "user", "content": question}],
            "chat_template_kwargs": {"thinking": thinking},
        }
        yield from ({**chat, **fields} for fields in ({}, {"tools": TOOLS}, required))
        yield json.loads(plan_request(CHAT, jsonio.dumps({**chat, **required}), load(None), engine).body)


async def take(client, request):
    options = {"stream": True, "stream_options": {"include_usage": True}, "temperature": 0, "max_tokens": 200}
    *chunks, last = events((await client.post(CHAT, {**request, **options})).body)
    choices = [chunk["choices"][0] for chunk in chunks]
    pieces = [piece for choice in choices if (piece := choice["delta"].get("content"))]
    return {"pieces": pieces, "finish_reason": choices[-1]["finish_reason"], "usage": last["usage"]}


async def record(setup):
    async with new_session() as session:
        client = Client(session, setup.url)
        engine = await probe(client)
        info = await client.get("/server_info")
        return {
            "source": f"{engine.name}, started with no parser flags, serving a toy model with Kimi's markers",
            "model": setup.model,
            "routes": {
                "/health": {},
                "/v1/models": await client.get("/v1/models"),
                "/server_info": {key: info[key] for key in KEPT},
            },
            "takes": {take_name(request): await take(client, request) for request in requests(setup.model, engine)},
        }


def as_lines(members, indent):
    return ",\n".join(f"{indent}{json.dumps(name)}: {json.dumps(value)}" for name, value in members.items())


if __name__ == "__main__":
    with FOUR[0].running() as running:
        recorded = asyncio.run(record(running))
    takes = as_lines(recorded.pop("takes"), "  ")
    PATH.write_text(f'{{\n{as_lines(recorded, " ")},\n "takes": {{\n{takes}\n }}\n}}\n')
