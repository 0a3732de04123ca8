"""A real small model's tool calls, read by vLLM's own parser and by the sidecar: python -m benchmarks.accuracy

The cases are a seeded sample of the Berkeley Function Calling Leaderboard, judged by its own checker. Decoding is
greedy, and every other case is streamed. What else is in a batch can change a token, so a case on which the verdicts
differ is asked again with the engine to itself, and that verdict counts. Exits with 1 if the sidecar loses a case.

Two engines run, with and without the parser, in about 7 GB. Each case's results go to stderr as a line of JSON.
"""

import asyncio
import contextlib
import json
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import click
import openai

from benchmarks.accuracy_cases import CATEGORIES, RELEASE, Bfcl, Call, Case, is_valid
from tests.real.client import Caller
from tests.real.setups import Setup
from tests.support.serving import sidecar_for

MODEL = "ibm-granite/granite-4.0-350m"
FLAGS = "--max-model-len 8192 --dtype float32"
PARSER_FLAGS = f"{FLAGS} --tool-call-parser granite4 --enable-auto-tool-choice"
VARIABLES = (("KV_BYTES", str(2**30)),)
MAX_TOKENS = 256
CASES_AT_ONCE = 64  # on a CPU a step costs about the same for any batch, so the engines are kept full
PATIENCE = 1800  # seconds for a reply: the model runs on one core

BARE = "vLLM's parser"
SIDECARS = ("Sidecar, vLLM with its parser", "Sidecar, vLLM without")


@dataclass(frozen=True)
class Result:
    calls: list[Call]
    content: str
    """Or the error that came in place of a reply."""
    valid: bool
    right: bool

    def beats(self, other: "Result") -> bool:
        return self.valid > other.valid or self.right > other.right


Results = dict[str, Result]
"""One case's, by column."""


class Trial:
    def __init__(self, bfcl: Bfcl, callers: dict[str, Caller], cases: list[Case]) -> None:
        self._bfcl = bfcl
        self._callers = callers
        self._cases = cases
        self._streamed = {case.id for case in cases[1::2]}
        self._places = asyncio.Semaphore(CASES_AT_ONCE)

    async def run(self) -> list[Results]:
        rows = await asyncio.gather(*map(self._in_batch, self._cases))
        for number, case in enumerate(self._cases):
            if len({(result.valid, result.right) for result in rows[number].values()}) > 1:
                click.echo(f"{case.id}: the verdicts differ, so it is asked again alone", err=True)
                for column in self._callers:  # so that each finds the prompt cached
                    await self._ask(column, case, max_tokens=1)
                rows[number] = _logged(case, {column: await self._ask(column, case) for column in self._callers})
        return rows

    async def _in_batch(self, case: Case) -> Results:
        async with self._places:
            results = await asyncio.gather(*(self._ask(column, case) for column in self._callers))
        return _logged(case, dict(zip(self._callers, results, strict=True)))

    async def _ask(self, column: str, case: Case, max_tokens: int = MAX_TOKENS) -> Result:
        fields = {"messages": case.messages, "tools": case.tools, "max_tokens": max_tokens}
        try:
            reply = await self._callers[column].ask(case.id in self._streamed, **fields)
        except openai.APIConnectionError:
            raise  # the run is broken, which is no verdict on a parser
        except openai.APIError as error:
            return Result([], f"error: {error}", valid=False, right=False)
        calls = [(name, arguments) for _, name, arguments in reply.parts.values()]
        return Result(calls, reply.content, is_valid(case, calls), self._bfcl.is_right(case, calls))


def _logged(case: Case, row: Results) -> Results:
    click.echo(json.dumps({case.id: {column: asdict(result) for column, result in row.items()}}), err=True)
    return row


async def measure(with_parser: Setup, without: Setup, bfcl: Bfcl, cases: list[Case]) -> list[Results]:
    async with contextlib.AsyncExitStack() as stack:
        urls = {BARE: with_parser.url}
        for column, engine in zip(SIDECARS, (with_parser, without), strict=True):
            sidecar = await stack.enter_async_context(sidecar_for(engine.url, wait=False))
            async with asyncio.timeout(PATIENCE):  # its probe generates too
                while not await sidecar.is_ready():
                    await asyncio.sleep(1)
            urls[column] = sidecar.url
        callers = {column: await stack.enter_async_context(Caller(url, MODEL)) for column, url in urls.items()}
        for caller in callers.values():
            caller.openai.timeout = PATIENCE
        return await Trial(bfcl, callers, cases).run()


def raw_text(engine: Setup, case: Case) -> str:
    """What the model writes, before any parser."""
    prompt = engine.post("/tokenize", {"messages": case.messages, "tools": case.tools})["tokens"]
    fields = {"prompt": prompt, "max_tokens": MAX_TOKENS, "temperature": 0, "skip_special_tokens": False}
    return engine.post("/v1/completions", fields)["choices"][0]["text"]


def print_table(judged: list[tuple[Case, Results]]) -> None:
    columns = [BARE, *SIDECARS]

    def print_rate(title: str, rows: list[Results], verdict: str) -> None:
        counts = [sum(getattr(row[column], verdict) for row in rows) for column in columns]
        print(f"| {title} | {len(rows)} | {' | '.join(f'{count} ({count / len(rows):.0%})' for count in counts)} |")

    print(f"| {MODEL} on {RELEASE} | Cases | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
    print_rate("Valid calls, where one is due", [row for case, row in judged if case.answers], "valid")
    print_rate("Right, in all", [row for _, row in judged], "right")
    for category in CATEGORIES:
        print_rate(f"Right, `{category}`", [row for case, row in judged if case.category == category], "right")
    won = [sum(row[column].beats(row[BARE]) for _, row in judged) for column in SIDECARS]
    lost = [sum(row[BARE].beats(row[column]) for _, row in judged) for column in SIDECARS]
    print(f"| Won; lost | | | {' | '.join(f'{wins}; {losses}' for wins, losses in zip(won, lost, strict=True))} |")


@click.command(help=__doc__)
@click.option("--each", type=click.IntRange(1, 200), default=10, show_default=True, help="Cases of each category.")
@click.option("--seed", default=0, show_default=True)
@click.option("--port", default=31130, show_default=True, help="The first engine's. The second takes the next.")
def main(each: int, seed: int, port: int) -> None:
    with_parser = Setup("granite-parser", "vllm", port, PARSER_FLAGS, MODEL, MODEL, variables=VARIABLES)
    without = Setup("granite", "vllm", port + 1, FLAGS, MODEL, MODEL, variables=VARIABLES)
    with tempfile.TemporaryDirectory(prefix="sidecar-accuracy-") as folder, with_parser.running(), without.running():
        bfcl = Bfcl(Path(folder))
        cases = bfcl.sample(each, seed)
        judged = list(zip(cases, asyncio.run(measure(with_parser, without, bfcl, cases)), strict=True))
        print_table(judged)
        lost = [(case, row) for case, row in judged if any(map(row[BARE].beats, row.values()))]
        print(f"\nCases that vLLM's parser wins and the sidecar loses: {len(lost) or 'none'}")
        for case, row in lost:
            print(f"\n- {case.id}: the model wrote {raw_text(with_parser, case)!r}")
            for column, result in row.items():
                print(f"  - {column}: {result}")
    sys.exit(bool(lost))


if __name__ == "__main__":
    main()
