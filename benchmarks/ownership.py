"""Clean replies from each real engine, bare and through the sidecar: python -m benchmarks.ownership

The models are toys, so the counts show each engine's mechanism and not a real model's failure rate.
"""

import asyncio
import json

import click
import openai
import xgrammar

from tests.real.client import Caller
from tests.real.setups import CALL, END, FOUR, REQUIRED
from tests.support.serving import sidecar_for

MOOD = {"type": "object", "properties": {"mood": {"enum": ["good", "bad"]}}, "required": ["mood"]}
ANSWER = '{"mood": "good"}'
THOUGHT = ("This is a simple greeting.", "</think>")


def called(reply):
    return reply.finish == "tool_calls" and not reply.content.strip() and bool(reply.reasoning.strip())


def answered(reply):
    return "".join(reply.content.split()) == "".join(ANSWER.split()) and bool(reply.reasoning.strip())


def cases(setup):
    """Each row's title, its request, and what counts as clean."""
    tools = REQUIRED["tools"]
    yield '`tool_choice: "required"`', {**REQUIRED, **setup.greeting()}, called
    for section, title in (("enabled", "with"), ("disabled", "without")):
        tag = xgrammar.get_model_structural_tag("kimi", tools=tools, tool_choice="required", reasoning=section)
        fields = {"tools": tools, "response_format": tag.model_dump(exclude_none=True), **setup.greeting()}
        yield f"A client's tag {title} a reasoning section", fields, called
    in_schema = {"type": "json_schema", "json_schema": {"name": "mood", "schema": MOOD}}
    yield "JSON schema", {"response_format": in_schema, **setup.wishing(*THOUGHT, ANSWER)}, answered
    stops = setup.wishing(THOUGHT[0], *[END, CALL] * (setup.kind == "vllm"))
    yield "Required, and the model stops while thinking", {**REQUIRED, **stops}, called


async def clean(caller, fields, is_clean, tries):
    async def once(number):
        try:
            return is_clean(await caller.ask(number % 2 == 1, **{**fields, "temperature": 1, "max_tokens": 200}))
        except (openai.APIError, json.JSONDecodeError):
            return False

    return sum(await asyncio.gather(*map(once, range(tries))))


async def column(setup, tries):
    async with (
        sidecar_for(setup.url) as sidecar,
        Caller(setup.url, setup.model) as bare,
        Caller(sidecar.url, setup.model) as through,
    ):
        return {
            title: f"{await clean(bare, fields, judge, tries)} → {await clean(through, fields, judge, tries)}"
            for title, fields, judge in cases(setup)
        }


@click.command(help=__doc__)
@click.option("--tries", type=click.IntRange(1, 100), default=20, show_default=True, help="Half of them are streamed.")
def main(tries):
    columns = {}
    for setup in FOUR:
        with setup.running():
            columns[setup.name] = asyncio.run(column(setup, tries))
    print(f"| Clean replies of {tries}, bare → sidecar | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for title in columns[FOUR[0].name]:
        print(f"| {title} | {' | '.join(cells[title] for cells in columns.values())} |")


if __name__ == "__main__":
    main()
