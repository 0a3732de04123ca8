"""The requests that the demo sends, each straight to the engine and through the sidecar."""

import json
from typing import NamedTuple

import click

from sidecar.commands.demo.recording import GREETING, TOOLS, WEATHER, recording
from sidecar.commands.doctor.replies import Output, read_reply
from sidecar.engines.client import Client
from sidecar.jsonio import Json
from sidecar.planner import CHAT


class Scene(NamedTuple):
    title: str
    question: str
    fields: Json

    def request(self) -> Json:
        return {"model": recording()["model"], "messages": [{"role": "user", "content": self.question}], **self.fields}


SCENES = (
    Scene("Thinking lands in the answer", GREETING, {}),
    Scene("A tool call arrives as raw markers", WEATHER, {"tools": TOOLS}),
    Scene("A required call is no call", GREETING, {"tools": TOOLS, "tool_choice": "required"}),
    Scene("The thinking switch is ignored", GREETING, {"thinking": False}),
)


async def play(engine: Client, sidecar: Client) -> None:
    for number, scene in enumerate(SCENES, 1):
        asked = [_in_short(name, value) for name, value in scene.fields.items()]
        click.secho(f"\n{number}. {scene.title}", bold=True)
        click.secho(f"   {', '.join([json.dumps(scene.question), *asked])}", dim=True)
        for title, colour, client in (("Without the sidecar", "red", engine), ("With the sidecar", "green", sidecar)):
            answer = await client.post(CHAT, {**scene.request(), "stream": True})
            click.secho(f"   {title}", fg=colour)
            for name, value in _parts(read_reply(answer.status, answer.body)):
                click.echo(f"     {name:<11}{value}")


def _in_short(name: str, value: object) -> str:
    if name == "tools":
        return "tools: [get_weather]"
    return f"{name}: {json.dumps(value)}"


def _parts(reply: Output) -> list[tuple[str, str]]:
    parts = [("error", reply.error), ("reasoning", reply.reasoning), ("content", reply.content)]
    parts += [("tool call", f"{call.name} {call.arguments}") for call in reply.calls]
    return [(name, " ".join(value.split())) for name, value in parts if value]
