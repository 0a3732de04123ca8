"""Sends a model's outputs through a sidecar with no rules, whole and streamed, and compares what a client gets."""

import json

from tests.support.serving import events, eventually, sidecar_for
from tests.support.templates.engine import TemplateEngine
from tests.support.templates.model import ASK, TOOLS, Parts

ANONYMOUS = "prod-model"


async def learned(client):
    """What the sidecar's status says, once it has finished learning."""

    async def settled():
        said = (await client.status())["learned"]
        return said if said != "nothing yet" else None

    return await eventually(settled)


async def ask(client, body):
    response = await client.ask(body)
    chunks = events(response.data) if body.get("stream") else [json.loads(response.data)]
    choices = [choice for chunk in chunks for choice in chunk.get("choices", ())]
    messages = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    calls = [call["function"] for message in messages for call in message.get("tool_calls") or ()]
    return Parts(
        "".join(message.get("reasoning_content") or "" for message in messages).strip(),
        "".join(message.get("content") or "" for message in messages).strip(),
        [(call["name"], json.loads(call["arguments"])) for call in calls],
    )


async def wrong_parts(model, name):
    """The names of the parts that some turn gets wrong."""
    wrong = set()
    async with TemplateEngine(model, name) as engine, sidecar_for(engine.url) as client:
        await learned(client)
        body = {"model": name, "messages": ASK, "tools": TOOLS, "chat_template_kwargs": model.thinking_on}
        for output, wanted in model.turns():
            for stream in (False, True):
                got = await ask(client, {**body, "say": output, "stream": stream})
                wrong |= {part for part in Parts._fields if _exact(getattr(got, part)) != _exact(getattr(wanted, part))}
    return sorted(wrong)


def _exact(value):
    return json.dumps(value, sort_keys=True)  # in which 1 is not true
