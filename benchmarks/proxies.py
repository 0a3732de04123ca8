"""The CPU time that the sidecar, nginx, SMG and a bare relay on uvloop each spend on the same traffic.

    python -m benchmarks.proxies [--rounds N] [--only LOAD] [--against CHECKOUT]

Wall time on a shared machine is noise, so the proxies take each load at the same moment, each one's own CPU time is
read before and after, and the result is the median over rounds of the ratio within a round.
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import uvloop
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.load.client import CHAT, Answer, Caller
from benchmarks.load.script import MODEL, WORDS, Heard, Script, tool
from benchmarks.load.servers import Server, Servers
from benchmarks.load.translations import MESSAGES, RESPONSES, is_right, translated

TURN = "".join(WORDS * 16)[:4900]
HISTORY = tuple({"role": ("user", "assistant")[turn % 2], "content": f"{turn}.{TURN}"} for turn in range(199))
MANY_TOOLS = [tool("get_weather"), *(tool(f"look_up_{number}") for number in range(39))]


@dataclass(frozen=True)
class Load:
    title: str
    callers: int
    words: int
    pace_ms: int = 0
    call_words: int = 0
    waves: int = 1
    """How many times in a round each caller asks."""
    fields: dict = field(default_factory=lambda: {"stream": True})
    alike: bool = True
    """Whether requests differ only in their messages, which lets the sidecar reuse its decisions."""
    path: str = CHAT
    """The API in which the sidecar is asked. The others are sent the same as a chat."""

    def script(self) -> Script:
        return Script(self.words, self.pace_ms, self.call_words)

    @property
    def units(self) -> int:
        """Chunks in a round, or requests if it does not stream."""
        return self.callers * self.waves * (len(self.script().pieces()) + 2 if self.fields.get("stream") else 1)


PACED = Load("Paced: 100 streams, a chunk every 20 ms (us a chunk)", callers=100, words=238, pace_ms=20)
BURSTS = Load("Bursts: 32 streams of 2,000 chunks (us a chunk)", callers=32, words=1988, waves=2)
SMALL = Load("Small whole requests, 16 at a time (us a request)", callers=16, words=20, waves=150, fields={})
LARGE = Load(
    "1 MB, 200 messages, 40 tools, required (us a request)",
    callers=4,
    words=20,
    waves=20,
    fields={"history": HISTORY, "tools": MANY_TOOLS, "tool_choice": "required"},
)
COUNTED = replace(SMALL, title="The same, reasoning counted by the engine (us)", fields={"counts_reasoning": True})
UNLIKE = replace(SMALL, title="The same, each with its own `user` and `seed` (us)", alike=False)
LOADS = {
    "paced": (PACED, {"nginx": 1.35, "SMG": 0.8}),
    "paced-responses": (replace(PACED, title="The same as Responses", path=RESPONSES), {"nginx": 1.35, "SMG": 0.8}),
    "paced-messages": (replace(PACED, title="The same as Messages", path=MESSAGES), {"nginx": 1.35, "SMG": 0.8}),
    "bursts": (BURSTS, {"SMG": 0.25}),
    "small": (SMALL, {"SMG": 1.5}),
    "counted": (COUNTED, {"SMG": 1.5}),
    "unlike": (UNLIKE, {"SMG": 1.5}),
    "large": (LARGE, {"SMG": 1.0}),
    "large-responses": (replace(LARGE, title="The same as Responses", path=RESPONSES), {"SMG": 1.0}),
    "large-messages": (replace(LARGE, title="The same as Messages", path=MESSAGES), {"SMG": 1.0}),
}
"""Each with its targets: the most that the sidecar may spend, as a multiple of what another proxy does."""
HELD_CALL = replace(PACED, title="A long call that is held until it is whole", words=8, call_words=230)
STREAMED_CALL = replace(HELD_CALL, title="A long call that streams", fields={"stream": True, "tool_choice": "required"})
CALL_TARGET = 1.5
LAUNCHES = 5

Costs = dict[str, list[float]]
"""Microseconds a unit, by server and round."""


async def one_round(loads: dict[str, tuple[Server, Load]]) -> dict[str, float]:
    """Put each server under its load, wave by wave together, and check every reply afterwards."""
    callers = {name: [Caller(server.port) for _ in range(load.callers)] for name, (server, load) in loads.items()}
    await asyncio.gather(*(caller.connect() for group in callers.values() for caller in group))
    answers: list[tuple[Server, str, Script, Answer]] = []

    async def ask(server: Server, load: Load, caller: Caller, place: float) -> None:
        script = load.script()
        if load.pace_ms:
            await asyncio.sleep(place * 10 * load.pace_ms / 1000)  # real streams are not in step
        fields = load.fields if load.alike else {**load.fields, "user": script.name, "seed": int(script.name[:8], 16)}
        body = script.request(**fields)
        if load.path != CHAT:
            body = translated(load.path, body)
        answers.append((server, load.path, script, await caller.ask(body, path=load.path)))

    before = {name: server.cpu() for name, (server, _) in loads.items()}
    for _ in range(max(load.waves for _, load in loads.values())):
        await asyncio.gather(
            *(
                ask(server, load, caller, number * 0.618 % 1)
                for name, (server, load) in loads.items()
                for number, caller in enumerate(callers[name])
            )
        )
    costs = {name: (server.cpu() - before[name]) / load.units * 1e6 for name, (server, load) in loads.items()}
    for caller in (caller for group in callers.values() for caller in group):
        caller.close()
    for server, path, script, answer in answers:
        if not is_as_scripted(server, path, script, answer):
            sys.exit(f"{server.name} gave a wrong reply ({answer.status}): {answer.body[-600:]!r}")
    return costs


def is_as_scripted(server: Server, path: str, script: Script, answer: Answer) -> bool:
    if path != CHAT:
        return is_right(path, answer.body, script)
    heard = Heard.of(answer.body)
    return heard.is_parsed(script) if server.name == "sidecar" else heard.is_raw(script)


def measure(loads: dict[str, tuple[Server, Load]], rounds: int) -> Costs:
    results = [uvloop.run(one_round(loads)) for _ in range(rounds + 1)][1:]  # the first only warms up
    return {name: [result[name] for result in results] for name in loads}


def ratio(costs: Costs, name: str, base: str) -> tuple[float, str]:
    ratios = [ours / theirs for ours, theirs in zip(costs[name], costs[base], strict=True)]
    return median(ratios), f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def launch(servers: Servers, engine: Server) -> list[Server]:
    return [servers.nginx(engine), servers.relay(engine), servers.smg([engine]), servers.sidecar(engine)]


def compare(servers: Servers, engine: Server, wanted: Callable[[str], bool], rounds: int) -> Table:
    proxies = *others, sidecar = launch(servers, engine)
    table = Table("Load", *(proxy.name for proxy in proxies), "x nginx", "x SMG", "Target", box=box.MARKDOWN)
    for key, (load, targets) in LOADS.items():
        if not wanted(key):
            continue
        print(f"{key} ...", file=sys.stderr)
        loads = {proxy.name: (proxy, replace(load, path=CHAT)) for proxy in others}
        costs = measure(loads | {"sidecar": (sidecar, load)}, rounds)
        table.add_row(
            load.title,
            *(f"{median(costs[proxy.name]):,.1f}" for proxy in proxies),
            *(ratio(costs, "sidecar", other)[1] for other in ("nginx", "SMG")),
            "; ".join(verdict(ratio(costs, "sidecar", base)[0], most, f"x {base}") for base, most in targets.items()),
        )
    for proxy in proxies:
        proxy.kill()
    return table


def start(servers: Servers, engine: Server) -> Table:
    launches: list[list[Server]] = []
    for _ in range(LAUNCHES):
        for proxy in launches[-1] if launches else ():
            proxy.kill()
        launches.append(launch(servers, engine))
    proxies = launches[-1]
    seconds = [median(proxy.started_in for proxy in same) for same in zip(*launches, strict=True)]
    cpu = [median(proxy.start_cpu for proxy in same) for same in zip(*launches, strict=True)]
    time.sleep(1)
    memory = [proxy.memory() for proxy in proxies]
    table = Table("", *(proxy.name for proxy in proxies), "Target", box=box.MARKDOWN)
    table.add_row("Idle memory (MB)", *(f"{size:.0f}" for size in memory), verdict(memory[-1], 60, "MB"))
    table.add_row("Start to first reply (s)", *(f"{took:.2f}" for took in seconds), verdict(seconds[-1], 1, "s"))
    table.add_row("CPU time until then (s)", *(f"{took:.2f}" for took in cpu), "")
    for proxy in proxies:
        proxy.kill()
    return table


def verdict(value: float, limit: float, unit: str) -> str:
    return f"{limit:g} {unit}: {'met' if value <= limit else 'MISSED'}"


def calls(servers: Servers, engine: Server, rounds: int) -> Table:
    """One sidecar is sent paced prose, and another as many chunks of one call."""
    writing, calling = servers.sidecar(engine), servers.sidecar(engine)
    table = Table("A paced chunk (us)", "Of prose", "Of the call", "Ratio", "Target", box=box.MARKDOWN)
    for load in (STREAMED_CALL, HELD_CALL):
        print(f"{load.title} ...", file=sys.stderr)
        costs = measure({"prose": (writing, PACED), "call": (calling, load)}, rounds)
        middle, shown = ratio(costs, "call", "prose")
        figures = (f"{median(each):,.1f}" for each in costs.values())
        table.add_row(load.title, *figures, shown, verdict(middle, CALL_TARGET, "x prose"))
    return table


def against(servers: Servers, engine: Server, checkout: Path, wanted: Callable[[str], bool], rounds: int) -> Table:
    """This sidecar beside another version of it."""
    theirs, ours = servers.sidecar(engine, checkout=checkout), servers.sidecar(engine)
    table = Table("Load", "That one", "This one", "Ratio", box=box.MARKDOWN)
    for key, (load, _) in LOADS.items():
        if wanted(key):
            costs = measure({"theirs": (theirs, load), "ours": (ours, load)}, rounds)
            figures = (f"{median(each):,.1f}" for each in costs.values())
            table.add_row(key, *figures, ratio(costs, "ours", "theirs")[1])
    return table


def scaling(servers: Servers, engine: Server, rounds: int) -> Table:
    """Two sidecars at once, whose loads or rules differ in one thing."""

    def with_rules(count: int) -> Server:
        path = servers.folder / f"{count}.rules"
        blocks = [f'model "*team-{number}/*" {{ default temperature 0.{number % 10} }}' for number in range(count - 1)]
        path.write_text("\n".join([*blocks, f'model "{MODEL}" {{ default temperature 0.6 }}']))
        return servers.sidecar(engine, "--rules", path)

    few, other, many = with_rules(10), with_rules(10), with_rules(1000)
    # At 20 ms a chunk, 1,000 streams would need more than two cores for the engine, the sidecar and the client.
    hundred = Load("", callers=100, words=138, pace_ms=60)
    thousand = Load("", callers=1000, words=138, pace_ms=60)
    table = Table("Cost (us)", "Few", "Many", "Many / few", box=box.MARKDOWN)
    for title, loads in {
        "A chunk, at 100 and 1,000 streams": {"few": (few, hundred), "many": (other, thousand)},
        "A chunk, under 10 and 1,000 rules": {"few": (few, PACED), "many": (many, PACED)},
        "A small request, under 10 and 1,000 rules": {"few": (few, UNLIKE), "many": (many, UNLIKE)},
    }.items():
        print(f"{title} ...", file=sys.stderr)
        costs = measure(loads, rounds)
        table.add_row(title, *(f"{median(costs[name]):.1f}" for name in loads), ratio(costs, "many", "few")[1])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", action="append", choices=[*LOADS, "calls", "start", "scaling"])
    parser.add_argument("--against", type=Path, help="compare with the sidecar in this checkout, and nothing else")
    options = parser.parse_args()
    console = Console(width=200)

    def wanted(key: str) -> bool:
        return not options.only or key in options.only

    with Servers() as servers:
        engine = servers.engine()
        if options.against:
            console.print(against(servers, engine, options.against, wanted, options.rounds))
            return
        if any(map(wanted, LOADS)):
            console.print(compare(servers, engine, wanted, options.rounds))
        if wanted("calls"):
            console.print(calls(servers, engine, options.rounds))
        if wanted("start"):
            console.print(start(servers, engine))
        if wanted("scaling"):
            console.print(scaling(servers, engine, options.rounds))
    print("Every reply was checked.")


if __name__ == "__main__":
    main()
