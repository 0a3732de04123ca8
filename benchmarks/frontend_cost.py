"""What an operator trades: python -m benchmarks.frontend_cost

An engine's frontend is the process that serves HTTP and runs its parsers. This compares its CPU time with its own
parsers against its CPU time without them plus the sidecar's. Both write the same scripted reply at the same moment.

The models are toys. The frontends and their parsers are the real ones.
"""

import asyncio
import json
import tempfile
from pathlib import Path
from statistics import median

import aiohttp
import click

from benchmarks.load.script import words_of_prose
from benchmarks.load.servers import cpu_seconds
from tests.real.setups import FOUR, HOME, Setup, kimi_calls
from tests.support.serving import Client, command, events, said

PAIRS = [FOUR[:2], FOUR[2:]]
"""An engine without parsers, and the same with them."""
WORDS = {"sglang": 400, "vllm": 1200}
"""About 1,200 tokens for each toy."""
WARM_UP_WORDS = 20
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [{"type": "function", "function": {"name": "write_note", "parameters": SCHEMA}}]
LOADS = {
    "Long reasoning": (False, "auto"),
    "A long call, `auto`": (True, "auto"),
    "A long call, `required`": (True, "required"),
}
"""Whether the text is a call's argument, and the `tool_choice`."""


async def tokens_of_reply(client: Client, request: dict, scripted: str) -> int:
    stream = (await client.ask(request)).data
    deltas = [choice["delta"] for event in events(stream) for choice in event.get("choices", ())]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls") or ()]
    arguments = "".join(call.get("arguments") or "" for call in calls)
    text = (
        json.loads(arguments)["text"] if arguments else said(stream, "reasoning_content") or said(stream, "reasoning")
    )
    if text != scripted:
        raise click.ClickException(f"{client.url} did not give the scripted text: {stream[-500:]!r}")
    return events(stream)[-1]["usage"]["completion_tokens"]


def request_for(engine: Setup, text: str, is_call: bool, tool_choice: str) -> dict:
    call = kimi_calls(("write_note", {"text": text}))
    segments = ("Write it.", "</think>", call) if is_call else (text, "</think>", "Done.")
    request = {"model": engine.model, "messages": [{"role": "user", "content": "Write a note."}], "temperature": 0}
    request |= {"tools": TOOLS, "tool_choice": tool_choice, "stream": True, "stream_options": {"include_usage": True}}
    return request | engine.wishing(*segments)


async def rows(plain: Setup, parsing: Setup, rounds: int, streams: int, folder: Path) -> None:
    async with command(folder, "--upstream", plain.url) as sidecar, aiohttp.ClientSession() as session:
        clients = Client(parsing.url, session), Client(sidecar.url, session)
        frontends = [int((HOME / "run" / f"{engine.port}.pid").read_text()) for engine in (parsing, plain)]
        processes = [*frontends, sidecar.process.pid]
        for title, load in LOADS.items():
            costs = []
            for words in (WARM_UP_WORDS, *[WORDS[plain.kind]] * rounds):
                text = "".join(words_of_prose(words)).replace("é", "e").strip()
                request = request_for(plain, text, *load)
                before = [cpu_seconds(pid) for pid in processes]
                counts = await asyncio.gather(*(tokens_of_reply(client, request, text) for client in clients * streams))
                tokens = sum(counts) / len(clients)
                costs.append(
                    [(cpu_seconds(pid) - at) / tokens * 1e6 for pid, at in zip(processes, before, strict=True)]
                )
            del costs[0]
            cells = " | ".join(f"{median(column):.0f}" for column in zip(*costs, strict=True))
            ratio = median((without + ours) / bare for bare, without, ours in costs)
            print(f"| {plain.kind} | {title} | {counts[0]:,} | {cells} | {ratio:.2f} |", flush=True)


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(1, 100), default=3, show_default=True)
@click.option("--streams", type=click.IntRange(1, 16), default=8, show_default=True, help="At once, on each side.")
@click.option("--engine", "kinds", type=click.Choice(["sglang", "vllm"]), multiple=True, default=["sglang", "vllm"])
def main(rounds: int, streams: int, kinds: tuple[str, ...]) -> None:
    print("| Engine | Reply | Tokens | With parsers (us a token) | Without | Sidecar | Pair / with parsers |")
    print("|---" * 7 + "|")
    for plain, parsing in PAIRS:
        if plain.kind in kinds:
            with plain.running(), parsing.running(), tempfile.TemporaryDirectory(prefix="sidecar-bench-") as folder:
                asyncio.run(rows(plain, parsing, rounds, streams, Path(folder)))


if __name__ == "__main__":
    main()
