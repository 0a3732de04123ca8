"""What the sidecar costs a real engine that has its own parsers: python -m benchmarks.engine_cost

Time to the first token: the same streamed request goes to the bare engine and through `sidecar serve`, in pairs whose
order alternates, with prompt and grammar already cached. It needs an idle machine.

Cached share: an agent makes ten calls, and sends each reply back as it came. The count is the engine's own.

The models are scripted toys. Their frontends, templates, prefix caches and grammars are the real ones.
"""

import asyncio
import json
import math
import statistics
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import click

from tests.real.setups import FOUR, Setup
from tests.schema.agent_tools import TOOLS
from tests.support.serving import CHAT, Client, command, events

ENGINES = [setup for setup in FOUR if setup.has_parsers]
FEW_TOOLS = TOOLS[:6]  # the toys' context has no room for more
TURNS = 10
WARM_UP_PAIRS = 5
TASK = [
    {"role": "system", "content": "You are a coding agent. Read before you edit."},
    {"role": "user", "content": "A cart's total is off by a cent. Find out why."},
]
NAMED = {"type": "function", "function": {"name": "read_file"}}
LOOPS = {"`auto`": ["auto"], "`required`, named and `auto` by turns": ["required", NAMED, "auto"]}
"""The values of `tool_choice` that each loop goes through."""


def first_token_requests(engine: Setup) -> Iterator[tuple[str, dict]]:
    chat = {"model": engine.model, "messages": TASK, "stream": True, "max_tokens": 2, "temperature": 0}
    chat |= engine.wishing("This is")
    yield "Plain chat", chat
    yield f"{len(FEW_TOOLS)} tools, `auto`", chat | {"tools": FEW_TOOLS}
    yield f"{len(FEW_TOOLS)} tools, `required`", chat | {"tools": FEW_TOOLS, "tool_choice": "required"}
    if engine.kind == "vllm":  # it parses the tag anew for each request, and can cut a prompt to fit
        many = chat | {"tools": TOOLS, "truncate_prompt_tokens": 300}
        yield f"{len(TOOLS)} tools, `auto`", many
        yield f"{len(TOOLS)} tools, `required`", many | {"tool_choice": "required"}


async def first_token(client: Client, body: bytes) -> float:
    """Milliseconds until the first text. The reply is read to its end, so that the engine is idle afterwards."""
    began, arrivals = time.perf_counter(), []
    async with client.post(data=body, headers={"content-type": "application/json"}) as response:
        async for line in response.content:
            arrivals.append((time.perf_counter(), line))
    for arrived, line in arrivals:
        deltas = [choice["delta"] for event in events(line) for choice in event.get("choices", ())]
        if any(delta.get("reasoning_content") or delta.get("reasoning") for delta in deltas):
            return (arrived - began) * 1000
    raise click.ClickException(f"{client.url} sent no token: {b''.join(line for _, line in arrivals)[:500]!r}")


async def first_token_cells(bare: Client, through: Client, request: dict, pairs: int) -> str:
    body = json.dumps(request).encode()
    times: dict[Client, list[float]] = {bare: [], through: []}
    order = [bare, through]
    for _ in range(WARM_UP_PAIRS + pairs):
        for client in order:
            times[client].append(await first_token(client, body))
        order.reverse()
    without, within = times[bare][WARM_UP_PAIRS:], times[through][WARM_UP_PAIRS:]
    added = sorted(second - first for first, second in zip(without, within, strict=True))
    # The ranks between which a median lies 19 times in 20, whatever the distribution.
    margin = max(math.floor(pairs / 2 - 0.98 * math.sqrt(pairs)) - 1, 0)
    medians = f"{statistics.median(without):.1f} | {statistics.median(within):.1f} | {statistics.median(added):+.2f}"
    return f"{medians} | {added[margin]:+.2f} to {added[-1 - margin]:+.2f}"


async def agent_loop(engine: Setup, bare: Client, client: Client, choices: list) -> str:
    """The prompt tokens that the engine found in its cache, of all. A salt of its own makes each loop start cold."""
    request = {"model": engine.model, "tools": FEW_TOOLS, "max_tokens": 200, "temperature": 0}
    request |= {"cache_salt": uuid.uuid4().hex, "return_cached_tokens_details": True}
    messages, cached, prompts = list(TASK), 0, 0
    for turn in range(TURNS):
        call = (
            f"<|tool_calls_section_begin|><|tool_call_begin|>functions.read_file:{turn}<|tool_call_argument_begin|>"
            f'{{"path": "/shop/{turn}.py"}}<|tool_call_end|><|tool_calls_section_end|>'
        )
        asked = {"messages": messages, "tool_choice": choices[turn % len(choices)]}
        before = await cache_hits(engine, bare)
        response = await client.ask(request | asked | engine.wishing("Read on.", "</think>", call), CHAT)
        reply = json.loads(response.data)
        if response.status != 200 or not reply["choices"][0]["message"].get("tool_calls"):
            raise click.ClickException(f"{client.url} gave no call in turn {turn + 1}: {response.data[:500]!r}")
        cached += await cache_hits(engine, bare) - before + cached_in_reply(reply)
        prompts += reply["usage"]["prompt_tokens"]
        message = reply["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": f"total += net[{turn}]"}
        messages += [message, result]
    return f"{cached / prompts:.1%} ({cached:,.0f} of {prompts:,})"


async def cache_hits(engine: Setup, bare: Client) -> float:
    """vLLM's count for all its clients, so nothing else may use it meanwhile. SGLang tells each request instead."""
    if engine.kind != "vllm":
        return 0
    lines = (await bare.get("/metrics")).data.decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("vllm:prefix_cache_hits_total"))


def cached_in_reply(reply: dict) -> int:
    details = (reply.get("sglext") or {}).get("cached_tokens_details") or {}
    return details.get("device", 0)


async def measure(engine: Setup, pairs: int, folder: Path) -> tuple[list[str], list[str]]:
    """The rows of the two tables."""
    async with command(folder, "--upstream", engine.url) as sidecar, aiohttp.ClientSession() as session:
        bare, through = Client(engine.url, session), Client(sidecar.url, session)
        waits = [
            f"| {engine.kind} | {title} | {await first_token_cells(bare, through, request, pairs)} |"
            for title, request in first_token_requests(engine)
        ]
        shares = []
        for title, choices in LOOPS.items():
            cells = [await agent_loop(engine, bare, client, choices) for client in (bare, through)]
            shares.append(f"| {engine.kind} | {title} | {' | '.join(cells)} |")
    return waits, shares


@click.command(help=__doc__)
@click.option("--pairs", type=click.IntRange(10, 2000), default=60, show_default=True, help="For each time.")
def main(pairs: int) -> None:
    waits = [
        f"| Engine | First token, ms, median of {pairs} | Bare | Sidecar | Added | 95% interval |",
        "|---" * 6 + "|",
    ]
    shares = [f"| Engine | Prompt tokens cached in {TURNS} turns | Bare | Sidecar |", "|---" * 4 + "|"]
    for engine in ENGINES:
        with engine.running(), tempfile.TemporaryDirectory(prefix="sidecar-bench-") as folder:
            more_waits, more_shares = asyncio.run(measure(engine, pairs, Path(folder)))
        waits += more_waits
        shares += more_shares
    print(*waits, "", *shares, sep="\n")


if __name__ == "__main__":
    main()
