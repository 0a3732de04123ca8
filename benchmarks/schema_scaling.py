"""Shows that work on schemas and tool names grows with the input: `python -m benchmarks.schema_scaling`.

Each load runs at one size and at ten times that. Linear growth is a ratio of 10.
"""

import sys
import time
from collections.abc import Callable

from sidecar.formats import Tool
from sidecar.schema.patterns import supports_pattern
from tests.formats.support import parse
from tests.formats.wire import WRITERS
from tests.schema.support import holding, tag_for
from tests.schema.test_growth import extended_models, many_definitions, many_unions

WORST_RATIO = 20
Work = Callable[[], object]


def tagging(name: str, make: Callable[[int], dict]) -> Callable[[int], Work]:
    def prepare(size: int) -> Work:
        schema = make(size)
        return lambda: tag_for(name, schema)

    return prepare


def unclosed_sets(size: int) -> Work:
    return lambda: supports_pattern("^[a-z" + r"\.[" * size)


def long_enum(size: int) -> Work:
    words = [f"word{n}" for n in range(size)]
    tools = [Tool("f", holding({"type": "array", "items": {"enum": words}}))]
    text = WRITERS["minimax_m3"]([("f", {"v": words})])
    return lambda: parse("minimax_m3", text, tools=tools)


def dotted_names(size: int) -> Work:
    tools = [Tool(f"srv.t{n}") for n in range(size)]
    text = WRITERS["qwen3_coder"]([(tool.name, {}) for tool in tools[::2]])
    return lambda: parse("qwen3_coder", text, tools=tools)


LOADS = [
    ("N models that each extend one of N fields", 500, tagging("kimi_k2", extended_models)),
    ("N definitions and N properties, in `minimax_m3`", 300, tagging("minimax_m3", many_definitions)),
    ("An `allOf` of N unions", 300, tagging("kimi_k2", many_unions)),
    ("A pattern with N sets that never close", 500, unclosed_sets),
    ("A list of N values from an enum of N", 5000, long_enum),
    ("N tools named like `srv.t1`, and N/2 calls", 2000, dotted_names),
]


def seconds(work: Work) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def main() -> int:
    print("| Load | N | Milliseconds at N and 10 N |\n|---|---|---|")
    ratios = []
    for title, size, prepare in LOADS:
        small, large = (min(seconds(prepare(n)) for _ in range(2)) for n in (size, 10 * size))
        ratios.append(large / small)
        print(f"| {title} | {size} | {small * 1000:.1f}, {large * 1000:.1f} (×{ratios[-1]:.1f}) |", flush=True)
    return int(max(ratios) > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
