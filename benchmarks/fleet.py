"""SMG in front of two sidecar-and-engine pairs, one of which is killed under load.

    python -m benchmarks.fleet [--streams N] [--seconds S]

Exits 1 on a wrong reply, or if any request fails but the streams that the dead pair had begun.
"""

import argparse
import asyncio
import math
import random
import sys
import time
from collections import Counter

import uvloop

from benchmarks.load.client import Caller
from benchmarks.load.script import Heard, Script
from benchmarks.load.servers import Server, Servers

ROUTER_FLAGS = ("--health-check-endpoint", "/_sidecar/ready", "--health-check-interval-secs", 1)
CUT = "begun before the kill, and visibly cut by it"


async def run(router: Server, doomed: list[Server], streams: int, seconds: float) -> Counter[str]:
    results: Counter[str] = Counter()
    end, killed = time.monotonic() + seconds, math.inf

    async def call(seed: int) -> None:
        chance, caller = random.Random(seed), Caller(router.port)
        while (began := time.monotonic()) < end:
            script = Script(chance.randrange(20, 80, 2), pace_ms=20)
            answer = await caller.ask(script.request(stream=True), patience=30)
            heard = Heard.of(answer.body)
            visibly_cut = (heard.error or not answer.complete) and heard.is_start_of(script)
            if heard.is_parsed(script):
                results[f"right, begun {'before' if began < killed else 'after'} the kill"] += 1
            else:
                results[CUT if visibly_cut and began < killed <= time.monotonic() else "FAILED"] += 1
        caller.close()

    async def kill() -> None:
        nonlocal killed
        await asyncio.sleep(seconds / 2)
        print("The pair to be killed has served:", doomed[0].counts("sidecar_requests_total", "outcome"))
        for server in doomed:
            server.kill()
        killed = time.monotonic()

    await asyncio.gather(kill(), *map(call, range(streams)))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    with Servers() as servers:
        engines = [servers.engine(), servers.engine()]
        sidecars = [servers.sidecar(engine) for engine in engines]
        router = servers.smg(sidecars, *ROUTER_FLAGS)
        results = uvloop.run(run(router, [sidecars[0], engines[0]], options.streams, options.seconds))
        print("The other has served:", sidecars[1].counts("sidecar_requests_total", "outcome"))
    print("Clients saw:", dict(results.most_common()))
    if results["FAILED"]:
        sys.exit(f"FAILED: {results['FAILED']} requests that the kill does not explain")
    if not results[CUT]:
        sys.exit("FAILED: the pair that was killed carried no stream")
    print("Passed.")


if __name__ == "__main__":
    main()
