"""The sidecar's score on canitoolcall's fixtures, by family: `python -m benchmarks.conformance`."""

import asyncio
import sys
from collections import Counter

from canitoolcall.results import Status

from tests.conformance.judging import PASSING, Verdict, judge

TARGET = 460


def _row(title: str, verdicts: list[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in verdicts)
    strict, soft = (counts[status] for status in PASSING)
    return f"| {title} | {len(verdicts)} | {strict} | {soft} | {len(verdicts) - strict - soft} |"


def main() -> int:
    verdicts = asyncio.run(judge())
    print("| Family | Fixtures | Pass | Soft pass | Fail |\n|---|---|---|---|---|")
    for family in sorted({verdict.fixture.family for verdict in verdicts}):
        print(_row(family, [verdict for verdict in verdicts if verdict.fixture.family == family]))
    print(_row("all", verdicts), end="\n\n")
    for verdict in sorted(verdicts, key=lambda verdict: verdict.status in PASSING):
        if verdict.status is not Status.PASS:
            print(f"{verdict.status.value} {verdict.fixture.id}: {verdict.detail}")
    return int(sum(verdict.status in PASSING for verdict in verdicts) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
