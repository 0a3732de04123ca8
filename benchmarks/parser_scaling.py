"""Shows that parsing time grows linearly: `python -m benchmarks.parser_scaling`.

Each text is fed in 4-character chunks at 100 KB and at 1 MB: to the parser alone, and as the engine's events to an
Exchange under each `tool_stream`. Linear growth is a ratio of 10.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from sidecar.formats import Parser
from sidecar.planner import Plan
from tests.formats.wire import WRITERS, schema_for
from tests.planner.planning import plan, tool
from tests.reply.wire import DONE, chunk, streaming

SMALL, LARGE, CHUNK = 100_000, 1_000_000, 4
WORST_RATIO = 20
TOOLS = [tool("write", schema_for({"text": "", "rows": [0]}))]
CODE = 'if a < b[0]:\n    print("{a}")\n'
DRAFT = WRITERS["hermes"]([("write", {"text": "x"})])
UNENDED = "<tool_call>write<arg_key>text</arg_key><arg_value>"


@dataclass(frozen=True)
class Load:
    title: str
    format: str
    text: Callable[[int], str]
    calls: int | None = 1  # that must come of it; None for many
    in_reasoning: bool = False


def repeated(unit: str, before: str = "", after: str = "") -> Callable[[int], str]:
    return lambda size: before + unit * (size // len(unit)) + after


def argument(title: str, name: str, unit: str = CODE, **options) -> Load:
    return Load(title, name, lambda size: WRITERS[name]([("write", {"text": repeated(unit)(size)})]), **options)


LOADS = [
    argument("`{json}`", "kimi_k2"),
    argument("`{object}`", "hermes"),
    argument("`{pairs}`, typed by the schema", "qwen3_coder"),
    argument("`{pairs}`, typed by the wire", "deepseek_v4"),
    argument("`{elements}`", "minimax_m3"),
    argument("`{python}`", "pythonic"),
    argument("`{literal}`", "gemma4"),
    Load("A list of numbers", "glm47", lambda size: WRITERS["glm47"]([("write", {"rows": [123] * (size // 5)})])),
    argument("An argument of near-closers", "qwen3_coder", "</parameter>  </param"),
    argument("An argument of quoted calls", "glm47", WRITERS["glm47"]([("write", {"text": "x"})])),
    argument("An argument in unclosed reasoning", "hermes", in_reasoning=True),
    Load("Calls that quote an opener", "glm47", repeated(WRITERS["glm47"]([("write", {"text": "<arg_key>"})])), None),
    Load("Draft calls", "hermes", repeated(f"{DRAFT} no ", after="</think>"), 0, in_reasoning=True),
    Load("Calls that never end", "glm47", repeated(UNENDED), 0),
    Load("Near-markers", "hermes", repeated("<tool_cal"), 0),
    Load("Whitespace", "hermes", repeated(" \n", before="a"), 0),
]


def planned(load: Load, tool_stream: str) -> Plan:
    thinking = "reasoning_parser qwen3_thinking" if load.in_reasoning else "reasoning_parser none"
    rules = f"{thinking}\ntool_parser {load.format}\ntool_stream {tool_stream}"
    return plan(rules, model="scaling", tools=TOOLS, stream=True)


def in_parser(load: Load, pieces: list[str]) -> float:
    parse_options = planned(load, "whole").parse_options
    began = time.process_time()
    parser = Parser(parse_options.syntax, parse_options.start, parse_options.tools)
    for piece in pieces:
        parser.feed(piece)
    parser.finish(cut=False)
    seconds = time.process_time() - began
    assert parser.calls > 1 if load.calls is None else parser.calls == load.calls
    return seconds


def in_exchange(tool_stream: str) -> Callable[[Load, list[str]], float]:
    def run(load: Load, pieces: list[str]) -> float:
        events = {piece: chunk({"content": piece}) for piece in set(pieces)}
        exchange = streaming(planned(load, tool_stream))
        began = time.process_time()
        for piece in pieces:
            exchange.feed(events[piece])
        last = exchange.feed(chunk({}, "stop") + DONE) + exchange.end_attempt() + exchange.close()
        seconds = time.process_time() - began
        assert load.calls == 0 or b'"finish_reason":"tool_calls"' in last
        return seconds

    return run


def best(measure: Callable[[Load, list[str]], float], load: Load, size: int, runs: int) -> float:
    text = load.text(size)
    pieces = [text[at : at + CHUNK] for at in range(0, len(text), CHUNK)]
    return min(measure(load, pieces) for _ in range(runs))


def main() -> int:
    print("Milliseconds of CPU at 100 KB and 1 MB, and their ratio.\n")
    print("| Text | Format | Parser | Exchange, `whole` | Exchange, `incremental` |\n|---|---|---|---|---|")
    ratios = []
    for load in LOADS:
        cells = []
        for measure in (in_parser, in_exchange("whole"), in_exchange("incremental")):
            small, large = best(measure, load, SMALL, runs=3), best(measure, load, LARGE, runs=2)
            ratios.append(large / small)
            cells.append(f"{small * 1000:.0f}, {large * 1000:.0f} (×{ratios[-1]:.1f})")
        print(f"| {load.title} | `{load.format}` | {' | '.join(cells)} |", flush=True)
    return int(max(ratios) > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
