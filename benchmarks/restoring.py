"""What restoring reasoning does for a real engine's prefix cache: python -m benchmarks.restoring

An agent makes ten calls, and sends each reply back with or without its reasoning. The counts are the engine's own.
The models are scripted toys. Their frontends, templates and prefix caches are the real ones.
"""

import asyncio
import json
import tempfile
import uuid
from pathlib import Path

import aiohttp
import click

from tests.real.setups import FOUR, Setup
from tests.support.serving import CHAT, Client, command

ENGINES = [setup for setup in FOUR if setup.has_parsers]
TURNS = 10
TASK = [{"role": "user", "content": "A cart's total is off by a cent. Find out why."}]
TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": {"type": "object"}}}]
THOUGHT = "The rounding is not in this file, so it is in the next. I will read that one."


async def agent_loop(engine: Setup, client: Client, keeps_reasoning: bool) -> str:
    """The prompt tokens that the engine found in its cache, of all. A salt of its own makes each loop start cold."""
    request = {"model": engine.model, "tools": TOOLS, "max_tokens": 200, "temperature": 0}
    request |= {"cache_salt": uuid.uuid4().hex, "return_cached_tokens_details": True}
    messages, cached, prompts = list(TASK), 0, 0
    for turn in range(TURNS):
        call = (
            f"<|tool_calls_section_begin|><|tool_call_begin|>functions.read_file:{turn}<|tool_call_argument_begin|>"
            f'{{"path": "/shop/{turn}.py"}}<|tool_call_end|><|tool_calls_section_end|>'
        )
        response = await client.ask(request | {"messages": messages} | engine.wishing(THOUGHT, "</think>", call), CHAT)
        reply = json.loads(response.data)
        if response.status != 200 or not reply["choices"][0]["message"].get("tool_calls"):
            raise click.ClickException(f"{client.url} gave no call in turn {turn + 1}: {response.data[:500]!r}")
        cached += cached_tokens(reply)
        prompts += reply["usage"]["prompt_tokens"]
        message = reply["choices"][0]["message"]
        if not keeps_reasoning:
            message = {name: message[name] for name in ("role", "content", "tool_calls")}
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": f"total += net[{turn}]"}
        messages += [message, result]
    return f"{cached / prompts:.1%} ({cached:,} of {prompts:,})"


def cached_tokens(reply: dict) -> int:
    """SGLang's are in a member of its own."""
    in_usage = (reply["usage"].get("prompt_tokens_details") or {}).get("cached_tokens")
    return in_usage or ((reply.get("sglext") or {}).get("cached_tokens_details") or {}).get("device", 0)


async def measure(engine: Setup, folder: Path) -> None:
    async with command(folder, "--upstream", engine.url) as sidecar, aiohttp.ClientSession() as session:
        clients = Client(engine.url, session), Client(sidecar.url, session)
        for keeps in (True, False):
            cells = [await agent_loop(engine, client, keeps) for client in clients]
            print(f"| {engine.kind} | {'keeps' if keeps else 'drops'} reasoning | {' | '.join(cells)} |", flush=True)


@click.command(help=__doc__)
def main() -> None:
    print("| Engine | The client | Bare | Through the sidecar |", "|---" * 4 + "|", sep="\n")
    for engine in ENGINES:
        with engine.running(), tempfile.TemporaryDirectory(prefix="sidecar-bench-") as folder:
            asyncio.run(measure(engine, Path(folder)))


if __name__ == "__main__":
    main()
