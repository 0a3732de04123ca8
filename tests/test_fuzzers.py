"""A short run of each fuzzer, so that `make fuzz` keeps working, and proof that a campaign finds and shrinks."""

import pytest

from benchmarks.fuzz import campaign
from benchmarks.fuzz.__main__ import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_short_run_finds_nothing(name):
    report = campaign.Report()

    campaign.run(TARGETS[name](), 300, 0, report)

    assert report.findings == {}
    assert len(report.outcomes) >= 2  # some inputs get past the first check


class FailsOnPair:
    def case(self, chance):
        return campaign.Case(None, "".join(chance.choices("abc", k=20)))

    def check(self, case):
        assert "ab" not in case.text
        return "fine"


def test_findings_of_one_place_are_one_small_input():
    report = campaign.Report()

    campaign.run(FailsOnPair(), 50, 0, report)

    (finding,) = report.findings.values()
    assert finding.case.text == "ab"
    assert finding.count == 50 - report.outcomes["fine"]
