"""Does a real thinking model give right replies through the sidecar, and how does the bare engine do?

    python -m tests.model [--only REGEX] [--url URL] [--no-bare]

Starts SmolLM3-3B on vLLM, first with no parsers and then with its own. Exits 1 if a kind is right less than five times
in six, or less often than on the bare engine. Every reply goes to stderr.
"""

import asyncio
import contextlib
import itertools
import re
import sys
import tempfile
from pathlib import Path

import anthropic
import click
import openai

from tests.model.agent import finishes_task
from tests.model.asking import MODEL
from tests.model.kinds import KINDS, with_result
from tests.real.setups import Setup
from tests.support.serving import sidecar_for

CASES, FLOOR = 6, 5
TASK = "A two-tool task"
_FAILURES = (openai.APIError, anthropic.APIError, ValueError)  # the last: not JSON, or not the one call
_ROOM = (("THREADS", "2"), ("KV_BYTES", str(2**30)))
_PARSERS = "--reasoning-parser qwen3 --tool-call-parser hermes --enable-auto-tool-choice"
SETUPS = (
    Setup("no parsers", "vllm", 31130, "", MODEL, MODEL, variables=_ROOM),
    Setup("the engine's parsers", "vllm", 31131, _PARSERS, MODEL, MODEL, variables=_ROOM),
)


async def score(kind, url):
    """The six cases take turns at the APIs, whole and streamed."""

    async def is_right(number, ask, stream):
        case = kind.case(number)
        try:
            reply = await ask(url, case.request, stream)
            if case.result is not None:
                reply = await ask(url, with_result(case.request, reply, case.result), stream)
            verdict = all(map(case.is_right, (reply, *reply.others)))
        except _FAILURES as error:
            reply, verdict = error, False
        word = "right" if verdict else "wrong"
        print(f"{url} {word}: {kind.title}, case {number}, {ask.__name__}, {stream=}: {reply!r}", file=sys.stderr)
        return verdict

    ways = itertools.cycle(itertools.product(kind.apis, kind.streams))
    return sum(await asyncio.gather(*(is_right(number, *next(ways)) for number in range(CASES))))


async def score_task(url):
    try:
        return await finishes_task(url)
    except _FAILURES as error:
        print(f"{url} task: {error!r}", file=sys.stderr)
        return False


async def scores(kinds, urls, with_task):
    """`urls` has the server for each kind's rules. The tool runner's result comes last, or None if it is not run."""
    each = (score(kind, urls[kind.rules]) for kind in kinds)
    return await asyncio.gather(*each, score_task(urls[""]) if with_task else asyncio.sleep(0))


async def judge(engine_url, only, with_bare):
    """Prints a table, and says whether the sidecar passed."""
    kinds, with_task = [kind for kind in KINDS if re.search(only, kind.title)], re.search(only, TASK)
    async with contextlib.AsyncExitStack() as stack:
        folder, urls = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for number, rules in enumerate({"", *(kind.rules for kind in kinds)}):
            path = folder / f"{number}.rules"
            path.write_text(rules)
            sidecar = await stack.enter_async_context(
                sidecar_for(engine_url, rules=path if rules else None, wait=False)
            )
            while not await sidecar.is_ready():
                await asyncio.sleep(1)
            urls[rules] = sidecar.url
        *ours, finished = await scores(kinds, urls, with_task)
    *bare, bare_finished = [0] * len(kinds) + [False]
    if with_bare:
        *bare, bare_finished = await scores(kinds, dict.fromkeys(urls, engine_url), with_task)

    rows = [(kind.title, *pair) for kind, *pair in zip(kinds, ours, bare, strict=True)]
    rows += [(f"All {CASES * len(kinds)}", sum(ours), sum(bare)), (TASK, finished, bare_finished)]
    for title, our_score, bare_score in [(f"Right of {CASES}", "sidecar", "bare"), *rows]:
        print(f"{title:36}{our_score!s:>8}{bare_score if with_bare else ''!s:>8}", flush=True)
    return finished is not False and all(ours >= max(FLOOR, bare) for ours, bare in zip(ours, bare, strict=True))


@click.command()
@click.option("--only", default="", metavar="REGEX", help="Only the kinds whose titles match.")
@click.option("--url", help="A vLLM that already serves the model, in place of the two that are started.")
@click.option("--bare/--no-bare", default=True, help="Whether to ask the bare engine too.")
def main(only, url, bare):
    if url:
        sys.exit(not asyncio.run(judge(url, only, bare)))
    verdicts = []
    for setup in SETUPS:
        with setup.running():
            print(f"\nWith {setup.name}")
            verdicts.append(asyncio.run(judge(setup.url, only, bare)))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
