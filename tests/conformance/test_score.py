"""At least the canitoolcall score that docs/correctness.md states, with fewer random splits than the benchmark."""

from collections import Counter

from canitoolcall.results import Status

from tests.conformance.judging import PASSING, judge

# Both expect text to be thrown away, which the sidecar does only to a call that was cut off.
MISSES = {"kimi/k2i-vllm-noise-between-markers", "gpt-oss/llamacpp-builtin-python-recipient"}


async def test_the_score_over_http():
    verdicts = await judge(("one", "char:0", "rand:1:8"))

    failures = {verdict.fixture.id: verdict.detail for verdict in verdicts if verdict.status not in PASSING}
    assert set(failures) <= MISSES, failures
    statuses = Counter(verdict.status for verdict in verdicts)
    assert statuses[Status.PASS] >= 460
    assert statuses[Status.PASS] + statuses[Status.SOFT_PASS] >= 467
