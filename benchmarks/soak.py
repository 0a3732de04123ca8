"""Keeps 1,000 streams going through one sidecar while its rules change, clients leave and the engine is killed.

    python -m benchmarks.soak [--streams N] [--seconds S]

Exits 1 on a wrong or crossed reply, a failure that was not injected, or growth in memory or descriptors.
"""

import argparse
import asyncio
import math
import random
import sys
import time
from collections import Counter
from itertools import cycle
from statistics import median

import uvloop

from benchmarks.load import Answer, Caller
from benchmarks.script import Heard, Script
from benchmarks.servers import Servers

PACE_MS = 100
LEAVING = 0.1
OUTAGE_SECONDS = 2
# The two rule sets name the reasoning field differently, so a reply that mixed them would carry both.
RULES = ("reasoning_field reasoning\n", "reasoning_field reasoning_content\n")
FAULTS = ("wrong", "failed without cause")


class Soak:
    def __init__(self, servers: Servers, seconds: float) -> None:
        self.servers, self.seconds = servers, seconds
        self.rules = servers.folder / "soak.rules"
        self.rules.write_text(RULES[1])
        self.engine = servers.engine()
        self.sidecar = servers.sidecar(self.engine, "--rules", self.rules)
        self.end = time.monotonic() + seconds
        self.killed = self.back = math.inf
        self.results: Counter[str] = Counter()
        self.samples: list[tuple[float, int]] = []

    async def run(self, streams: int) -> None:
        await asyncio.gather(self.edit(), self.restart(), self.sample(), *map(self.call, range(streams)))

    async def call(self, seed: int) -> None:
        chance, caller = random.Random(seed), Caller(self.sidecar.port)
        await asyncio.sleep(chance.uniform(0, 2))
        while (began := time.monotonic()) < self.end:
            script = Script(chance.randrange(20, 200, 2), PACE_MS)
            leaves = chance.random() < LEAVING
            patience = chance.uniform(0, script.words * PACE_MS / 1000) if leaves else 120
            answer = await caller.ask(script.request(stream=True), patience)
            self.results[self.judge(script, answer, began, leaves)] += 1
            if answer.status != 200:
                await asyncio.sleep(chance.uniform(0.2, 1))
        caller.close()

    def judge(self, script: Script, answer: Answer, began: float, leaves: bool) -> str:
        heard = Heard.of(answer.body)
        if answer.complete and answer.status == 200 and not heard.error:
            return "right" if heard.is_parsed(script) and len(heard.texts) == 2 else "wrong"
        if not heard.is_start_of(script):
            return "wrong"
        if leaves and not answer.complete:
            return "left on purpose"
        if answer.complete and heard.error and began <= self.back and time.monotonic() >= self.killed:
            return "error event when the engine died" if answer.status == 200 else f"{answer.status} while it was down"
        return "failed without cause"

    async def edit(self) -> None:
        for text in cycle(RULES):
            if time.monotonic() >= self.end:
                return
            self.rules.write_text(text)
            await asyncio.sleep(1)

    async def restart(self) -> None:
        await asyncio.sleep(self.seconds / 2)
        self.killed = time.monotonic()
        self.engine.kill()
        await asyncio.sleep(OUTAGE_SECONDS)
        self.engine = await asyncio.to_thread(self.servers.engine, self.engine.port)
        self.back = time.monotonic()

    async def sample(self) -> None:
        while time.monotonic() < self.end:
            self.samples.append((self.sidecar.memory(), self.sidecar.descriptors()))
            await asyncio.sleep(self.seconds / 100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=300)
    options = parser.parse_args()
    print(f"{options.streams} streams for {options.seconds:g} s ...", file=sys.stderr)
    with Servers() as servers:
        soak = Soak(servers, options.seconds)
        sidecar = soak.sidecar
        idle_before = sidecar.descriptors()
        uvloop.run(soak.run(options.streams))
        time.sleep(3)  # for idle connections to the engine to go
        idle_after = sidecar.descriptors()
        print("Clients saw:", dict(soak.results.most_common()))
        print("The sidecar counted:", sidecar.counts("sidecar_requests_total", "outcome"))
        print("Reloads:", sidecar.counts("sidecar_rule_reloads_total", "result"))
        errors = sidecar.log.read_text().count(" ERROR ")

    size = len(soak.samples) // 5
    fifths = [soak.samples[number * size :][:size] for number in range(5)]
    memory, descriptors = ([median(sample[kind] for sample in fifth) for fifth in fifths] for kind in (0, 1))
    print("Memory by fifth of the run (MB):", *(f"{value:.1f}" for value in memory))
    print(
        "Descriptors by fifth:", *(f"{value:.0f}" for value in descriptors), f"(idle {idle_before}, then {idle_after})"
    )
    problems = [f"{soak.results[fault]} {fault}" for fault in FAULTS if soak.results[fault]]
    problems += ["no reply was right"] * (not soak.results["right"]) + [f"{errors} errors in the log"] * bool(errors)
    # The restart, in the third fifth, is a burst that may raise memory once.
    problems += ["memory grew"] * (memory[4] > memory[3] * 1.02 or memory[4] > memory[1] * 1.25)
    problems += ["descriptors leaked"] * (idle_after > idle_before + 2)
    sys.exit(f"FAILED: {', '.join(problems)}" if problems else print("Passed."))


if __name__ == "__main__":
    main()
