"""The share of one-step slips in markup that is mended, by format: `python -m benchmarks.slips`."""

import sys
from collections import Counter
from enum import Enum
from types import ModuleType

from tests.formats import frame_slips, slips

SEEDS = range(5)
TARGET = 0.9
"""For calls. A thought whose opener or closer is lost cannot be told from the answer, so the others have none."""


def _table(title: str, suite: ModuleType) -> Counter[Enum]:
    def row(name: str, counts: Counter[Enum]) -> str:
        cells = " | ".join(str(counts[verdict]) for verdict in suite.Verdict)
        return f"| {name} | {counts.total()} | {cells} | {counts[suite.Verdict.MENDED] / counts.total():.0%} |"

    titles = [title, "Slips", *(each.name.replace("_", " ").capitalize() for each in suite.Verdict), "Share mended"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    overall: Counter[Enum] = Counter()
    for name in suite.FORMATS:
        distinct = {(slip.text, slip.start): slip for seed in SEEDS for slip in suite.slips(name, seed)}
        if counts := Counter(suite.judge(name, slip) for slip in distinct.values()):
            print(row(f"`{name}`", counts))
            overall += counts
    print(row("all", overall), end="\n\n")
    return overall


def main() -> int:
    calls, frames = _table("Calls", slips), _table("Reasoning and answers", frame_slips)
    is_wrong = calls[slips.Verdict.WRONG] > 0 or frames[frame_slips.Verdict.WRONG] > 0
    return int(is_wrong or calls[slips.Verdict.MENDED] < TARGET * calls.total())


if __name__ == "__main__":
    sys.exit(main())
