"""Keeps conversations in all three APIs going through one sidecar, while its rules change, clients leave and the engine
is killed.

    python -m benchmarks.soak [--streams N] [--seconds S] [--store-mb MB]

Exits 1 on a wrong or crossed reply, a failure that was not injected, or growth in memory or descriptors. Memory can
level off only once the store is full, so a short run needs a small store: --seconds 120 --store-mb 1.
"""

import argparse
import asyncio
import socket
import sys
import time
from itertools import cycle
from statistics import median
from typing import NamedTuple

import aiohttp
import uvloop

from benchmarks.load.servers import Server, Servers
from benchmarks.soak.clients import RIGHT, UNEXPLAINED, WRONG, Clients
from benchmarks.soak.scenes import Plot

OUTAGE_SECONDS = 2
# The two rule sets name the reasoning field differently, so a reply that mixed them would carry both.
RULES = ("reasoning_field reasoning\n", "reasoning_field reasoning_content\n")
MOST_GROWTH = 0.02  # of memory, over the second half of the run


class Sample(NamedTuple):
    megabytes: float
    descriptors: int


class SoakServers(Servers):
    def scene_engine(self, port: int) -> Server:
        return self._start("engine", port, sys.executable, "-m", "benchmarks.soak.engine", port)

    def sidecar_at(self, port: int, engine: Server, *flags: object) -> Server:
        where = ("--upstream", f"http://127.0.0.1:{engine.port}", "--listen", f"127.0.0.1:{port}")
        return self._start("sidecar", port, sys.executable, "-m", "sidecar", "serve", *where, *flags)


class Soak:
    def __init__(self, servers: SoakServers, options: argparse.Namespace) -> None:
        self.servers, self.seconds = servers, options.seconds
        self.rules = servers.folder / "soak.rules"
        self.rules.write_text(RULES[1])
        self.engine = servers.scene_engine(options.port)
        flags = ("--rules", self.rules, "--store-mb", options.store_mb)
        self.sidecar = servers.sidecar_at(options.port + 1, self.engine, *flags)
        self.end = time.monotonic() + self.seconds
        self.samples: list[Sample] = []
        self.store_was_full = False
        """By the middle of the run."""

    async def run(self, streams: int) -> Clients:
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
        base_url = f"http://127.0.0.1:{self.sidecar.port}"
        async with aiohttp.ClientSession(base_url, connector=connector, timeout=timeout) as session:
            clients = Clients(session, self.end)
            background = (self.edit(), self.restart(clients), self.look_at_store(clients), self.sample())
            await asyncio.gather(*background, *map(clients.converse, range(streams)))
        return clients

    async def edit(self) -> None:
        for text in cycle(RULES):
            if time.monotonic() >= self.end:
                return
            self.rules.write_text(text)
            await asyncio.sleep(1)

    async def restart(self, clients: Clients) -> None:
        """In the first half, since the burst of new connections may raise memory once."""
        await asyncio.sleep(self.seconds / 3)
        clients.killed = time.monotonic()
        self.engine.kill()
        await asyncio.sleep(OUTAGE_SECONDS)
        self.engine = await asyncio.to_thread(self.servers.scene_engine, self.engine.port)
        clients.back = time.monotonic()

    async def look_at_store(self, clients: Clients) -> None:
        await asyncio.sleep(self.seconds / 2)
        self.store_was_full = await clients.has_dropped_first_stored()

    async def sample(self) -> None:
        while time.monotonic() < self.end:
            self.samples.append(Sample(self.sidecar.memory(), self.sidecar.descriptors()))
            await asyncio.sleep(self.seconds / 200)

    def tenths(self) -> list[Sample]:
        """The medians of each tenth of the run."""
        count = len(self.samples)
        parts = [self.samples[count * number // 10 : count * (number + 1) // 10] for number in range(10)]
        return [Sample(*map(median, zip(*part, strict=True))) for part in parts]


def problems_with_replies(clients: Clients) -> list[str]:
    print("Clients saw:", dict(clients.results.most_common()))
    print("Right, by API:", dict(sorted(clients.right_by_api.items())))
    print("Right, by what the model did:", dict(clients.right_by_plot.most_common()))
    problems = [f"{clients.results[fault]} {fault}" for fault in (WRONG, UNEXPLAINED) if clients.results[fault]]
    return problems + [f"no {plot} was {RIGHT}" for plot in Plot if not clients.right_by_plot[plot]]


def problems_with_growth(soak: Soak, idle_before: int, idle_after: int) -> list[str]:
    tenths = soak.tenths()
    print("Memory by tenth of the run (MB):", *(f"{tenth.megabytes:.1f}" for tenth in tenths))
    print("Descriptors by tenth:", *(f"{tenth.descriptors:.0f}" for tenth in tenths))
    print(f"Descriptors when idle: {idle_before} before, {idle_after} after")
    problems = []
    if not soak.store_was_full:
        problems.append("the store was not full by the middle of the run (lower --store-mb)")
    if tenths[-1].megabytes > tenths[5].megabytes * (1 + MOST_GROWTH):
        problems.append("memory grew")
    if idle_after > idle_before + 2:
        problems.append("descriptors leaked")
    return problems


def problems_in_sidecar(sidecar: Server) -> list[str]:
    print("Reloads:", sidecar.counts("sidecar_rule_reloads_total", "result"))
    print("Notes:", sidecar.counts("sidecar_notes_total", "note"))
    print(f"The sidecar's CPU: {sidecar.cpu():.0f} s")
    with sidecar.log.open() as log:
        return [f"logged {line.strip()}" for line in log if " ERROR " in line][:5]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=150)
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--store-mb", type=int, default=8)
    parser.add_argument("--port", type=int, default=32700, help="the engine's; the sidecar takes the next")
    options = parser.parse_args()
    for port in (options.port, options.port + 1):
        try:
            socket.create_server(("127.0.0.1", port)).close()  # or another program would get the load
        except OSError as error:
            sys.exit(f"port {port}: {error.strerror}; choose others with --port")
    print(f"{options.streams} clients for {options.seconds:g} s ...", file=sys.stderr)
    with SoakServers() as servers:
        soak = Soak(servers, options)
        idle_before = soak.sidecar.descriptors()
        clients = uvloop.run(soak.run(options.streams))
        time.sleep(3)  # for idle connections to the engine to go
        problems = problems_with_replies(clients)
        problems += problems_with_growth(soak, idle_before, soak.sidecar.descriptors())
        problems += problems_in_sidecar(soak.sidecar)
    sys.exit(f"FAILED: {', '.join(problems)}" if problems else print("Passed."))


if __name__ == "__main__":
    main()
