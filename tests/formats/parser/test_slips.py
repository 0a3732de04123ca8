"""Every one-step edit to the markup of a call, in every shipped format."""

from collections import Counter

import pytest

from tests.formats.slips import FORMATS, Verdict, judge, read, slips

NEVER_MARKED = ("functionary_v32",)  # it has no marker to edit


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in NEVER_MARKED])
def test_a_slip_is_the_call_that_was_meant_or_a_bad_call(name):
    verdicts = Counter()
    for number, slip in enumerate(slips(name)):
        verdict = judge(name, slip)
        assert verdict is not Verdict.WRONG, slip
        verdicts[verdict] += 1
        if number % 3 == 0:
            assert read(name, slip, piece=1 + number % 7) == read(name, slip), slip
    assert verdicts[Verdict.MENDED] > verdicts.total() / 2
