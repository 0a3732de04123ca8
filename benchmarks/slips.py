"""The share of one-step slips in a call's markup that is mended, by format: `python -m benchmarks.slips`."""

import sys
from collections import Counter

from tests.formats.slips import FORMATS, Verdict, judge, slips

SEEDS = range(5)
TARGET = 0.9


def _row(title: str, counts: Counter[Verdict]) -> str:
    cells = " | ".join(str(counts[verdict]) for verdict in Verdict)
    return f"| {title} | {counts.total()} | {cells} | {counts[Verdict.MENDED] / counts.total():.0%} |"


def main() -> int:
    print("| Format | Slips | Mended | Second try | Reported | Wrong | Share mended |\n|---|---|---|---|---|---|---|")
    overall: Counter[Verdict] = Counter()
    for name in FORMATS:
        distinct = {slip.text: slip for seed in SEEDS for slip in slips(name, seed)}
        if counts := Counter(judge(name, slip) for slip in distinct.values()):
            print(_row(f"`{name}`", counts))
            overall += counts
    print(_row("all", overall))
    return int(overall[Verdict.WRONG] > 0 or overall[Verdict.MENDED] < TARGET * overall.total())


if __name__ == "__main__":
    sys.exit(main())
