"""Feeds spoiled inputs, no two alike, to the format parsers, the rules loader and the two translators.

    python -m tests.fuzz [TARGET ...] [--inputs N] [--seed S]

Exits 1, with a small input for each, if anything raises an error that it does not state or breaks an invariant.
"""

import argparse
import gc
import logging
import sys
import time

from tests.fuzz import campaign
from tests.fuzz.parsers import Parsers
from tests.fuzz.rules import Rules
from tests.fuzz.translators import Messages, Responses

TARGETS = {"parsers": Parsers, "rules": Rules, "responses": Responses, "messages": Messages}


def fuzz(name: str, inputs: int, seed: int) -> int:
    """Returns the number of findings."""
    target, report, began = TARGETS[name](), campaign.Report(), time.process_time()
    try:
        campaign.run(target, inputs, seed, report)
    finally:
        seconds = time.process_time() - began
        print(
            f"{name}: {report.outcomes.total():,} inputs in {seconds:.0f} s of CPU:", dict(report.outcomes), flush=True
        )
        for place, finding in report.findings.items():
            print(f"  {finding.count} x {place}")
    return len(report.findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(TARGETS)}; all unless given")
    parser.add_argument("--inputs", type=int, default=1_000_000, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := [name for name in options.targets if name not in TARGETS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(TARGETS)}")
    logging.disable(logging.WARNING)
    gc.set_threshold(20_000)  # or the collector keeps walking the set of inputs seen
    findings = sum(fuzz(name, options.inputs, options.seed) for name in options.targets or TARGETS)
    sys.exit(f"FAILED: {findings} findings" if findings else print("Passed."))


if __name__ == "__main__":
    main()
