"""xgrammar's CPU time for the sidecar's tags, against the engines' own: python -m benchmarks.grammar_cost

Each engine's own code builds its tag for the same request, with 40 tools. For tools that are not strict, the engines'
Kimi tags take any object or any JSON, while the sidecar's also holds which keys are required.

- First compile: in a compiler that has seen nothing.
- Compile: after one request with another tool, as in a running engine, which keeps the masks of rules it has seen.
- Parse: the part of compiling that vLLM repeats for every request, even when the grammar is cached.
- Mask: filling the mask and accepting the token, as a mean over ten calls.

Each figure is the least of several rounds, on one thread, with SmolLM3's 128,000 tokens and Kimi's markers.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click
import xgrammar
from tokenizers import Tokenizer

from sidecar.engines import assumed_engine
from sidecar.loader import load
from sidecar.planner import CHAT, plan_request
from tests.formats.wire import WRITERS
from tests.real.setups import END, HOME, KIMI, SCRIPT
from tests.schema.agent_tools import CALLS, TOOLS, choice, integer, strict, text, tool

ENGINES = {"sglang": "SGLang", "vllm": "vLLM"}
MODELS = {"kimi_k2": KIMI, "qwen3_coder": "Qwen/Qwen3.5-27B"}
"""By the name of their tool parser, which is the same in both engines and the sidecar."""
EARLIER_TOOLS = [tool("get_weather", "", "city", city=text(""), days=integer(""), unit=choice("celsius", "kelvin"))]


@dataclass(frozen=True)
class Case:
    parser: str
    is_strict: bool
    tool_choice: str

    @property
    def title(self) -> str:
        return f"`{self.parser}`, {'strict' if self.is_strict else 'not strict'}, `{self.tool_choice}`"

    def request(self, tools: list[dict]) -> dict:
        return {
            "model": MODELS[self.parser],
            "messages": [{"role": "user", "content": "Hi"}],
            "tools": strict(tools) if self.is_strict else tools,
            "tool_choice": self.tool_choice,
        }


# With no strict tool, `auto` gets no tag from anyone.
CASES = [Case(parser, *how) for parser in MODELS for how in ((False, "required"), (True, "required"), (True, "auto"))]


class Cost(NamedTuple):
    first_compile_ms: float
    compile_ms: float
    parse_ms: float
    mask_us: float


class Meter:
    def __init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(str(HOME / "vllm/models/tiny-kimi/tokenizer.json"))
        ids = self._tokenizer.get_vocab()
        vocabulary = sorted(ids, key=ids.get)
        self._info = xgrammar.TokenizerInfo(vocabulary, xgrammar.VocabType.BYTE_LEVEL, stop_token_ids=[ids[END]])

    def cost(self, case: Case, earlier_tag: str, tag: str) -> Cost:
        fresh, running = (xgrammar.GrammarCompiler(self._info, max_threads=1) for _ in range(2))
        running.compile_structural_tag(earlier_tag)
        return Cost(
            _cpu_ms(fresh.compile_structural_tag, tag),
            _cpu_ms(running.compile_structural_tag, tag),
            _cpu_ms(xgrammar.Grammar.from_structural_tag, tag),
            self._mask_us(running.compile_structural_tag(tag), [WRITERS[case.parser]([call]) for call in CALLS]),
        )

    def _mask_us(self, grammar: xgrammar.CompiledGrammar, replies: list[str]) -> float:
        mask = xgrammar.allocate_token_bitmask(1, self._info.vocab_size)
        encoded = [self._tokenizer.encode(reply, add_special_tokens=False).ids for reply in replies]
        began = time.thread_time()
        for reply, tokens in zip(replies, encoded, strict=True):
            matcher = xgrammar.GrammarMatcher(grammar)
            for token in tokens:
                matcher.fill_next_token_bitmask(mask)
                if not matcher.accept_token(token):
                    raise click.ClickException(f"a tag refuses {self._tokenizer.id_to_token(token)!r} in {reply!r}")
        return (time.thread_time() - began) * 1e6 / sum(map(len, encoded))


def _cpu_ms(work: Callable[[str], object], tag: str) -> float:
    began = time.thread_time()
    work(tag)
    return (time.thread_time() - began) * 1000


def sidecar_tags(requests: list[tuple[str, dict]]) -> list[dict]:
    rules, engine = load(None), assumed_engine("vllm", ("reasoning", "tools"))
    plans = (plan_request(CHAT, json.dumps(body).encode(), rules, engine) for _, body in requests)
    return [json.loads(plan.body)["response_format"] for plan in plans]


def engine_tags(kind: str, requests: list[tuple[str, dict]]) -> list[dict]:
    subprocess.run(["bash", SCRIPT, "install", kind], check=True)
    variables = {"PYTHONPATH": str(HOME / kind / "shim"), "SGLANG_USE_CPU_ENGINE": "1", "VLLM_TARGET_DEVICE": "cpu"}
    with tempfile.TemporaryDirectory(prefix="sidecar-bench-") as folder:
        asked, answers = Path(folder, "asked.json"), Path(folder, "answers.json")
        asked.write_text(json.dumps(requests))
        script = Path(__file__).with_name("grammar_cost_engines.py")
        command = [HOME / kind / "venv/bin/python", "-P", script, kind, asked, answers]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        if done.returncode:
            raise click.ClickException(f"{ENGINES[kind]} built no tags:\n{done.stderr[-2000:]}")
        return json.loads(answers.read_text())


def cell(ours: float, *theirs: float) -> str:
    return f"{ours:.0f} / {' / '.join(f'{figure:.0f} ({ours / figure:.1f} x)' for figure in theirs)}"


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(1, 20), default=5, show_default=True)
def main(rounds: int) -> None:
    requests = [(case.parser, case.request(tools)) for case in CASES for tools in (EARLIER_TOOLS, TOOLS)]
    builders = [sidecar_tags(requests), *(engine_tags(kind, requests) for kind in ENGINES)]
    meter = Meter()
    titles = [f"Sidecar / {' / '.join(ENGINES.values())}", "First compile, ms", "Compile, ms", "Parse, ms", "Mask, us"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for number, case in enumerate(CASES):
        pairs = [[json.dumps(tag) for tag in tags[2 * number : 2 * number + 2]] for tags in builders]
        # The builders take turns, so that a busy moment falls on all of them.
        taken = [[meter.cost(case, *pair) for pair in pairs] for _ in range(rounds)]
        least = [Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*taken, strict=True)]
        cells = [cell(*figures) for figures in zip(*least, strict=True)]
        print(f"| {case.title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
