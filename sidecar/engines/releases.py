"""What follows from an engine's version number.

Each bound is the oldest release whose source was seen to behave so; docs/engines.md lists them. A version that is
missing or means nothing, as that of a build from source, is taken for older than all of them.
"""

import re
from collections.abc import Mapping

Release = tuple[int, int, int]

_UNKNOWN: Release = (0, 0, 0)
_NUMBERS = re.compile(r"v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})")

_THREE_EFFORTS = ("low", "medium", "high")
_SEVEN_EFFORTS = ("none", "minimal", *_THREE_EFFORTS, "xhigh", "max")
_ANY_EFFORT = ()
# The values of `reasoning_effort`, from each release on.
_SGLANG_EFFORTS: Mapping[Release, tuple[str, ...]] = {
    (0, 0, 1): _THREE_EFFORTS,
    (0, 5, 10): ("none", *_THREE_EFFORTS),
    (0, 5, 12): ("none", *_THREE_EFFORTS, "max"),
    (0, 5, 16): _SEVEN_EFFORTS,
    (1, 0, 0): _ANY_EFFORT,
}
_VLLM_EFFORTS: Mapping[Release, tuple[str, ...]] = {
    (0, 0, 1): _THREE_EFFORTS,
    (0, 18, 0): ("none", *_THREE_EFFORTS),
    (0, 22, 0): _SEVEN_EFFORTS,
}


def _release(version: str | None) -> Release:
    numbers = _NUMBERS.match(version or "")
    if numbers is None:
        return _UNKNOWN
    return int(numbers[1]), int(numbers[2]), int(numbers[3])


def _efforts(table: Mapping[Release, tuple[str, ...]], version: str | None) -> tuple[str, ...]:
    """An unknown version gets the widest set, since to narrow a client's effort on a guess would change its request."""
    release = _release(version)
    if release == _UNKNOWN:
        return table[max(table)]
    return table[max(first for first in table if first <= release)]


def before_one(version: str | None) -> bool:
    """Whether it is known to be a 0.x release."""
    return _UNKNOWN < _release(version) < (1, 0, 0)


def sglang_efforts(version: str | None) -> tuple[str, ...]:
    return _efforts(_SGLANG_EFFORTS, version)


def sglang_takes_tags(version: str | None) -> bool:
    """False only for a release known to be older than any that was run: a tag that SGLang refuses harms nothing."""
    return not _UNKNOWN < _release(version) < (0, 5, 9)


def sglang_takes_full_tags(version: str | None) -> bool:
    """Whether it pins xgrammar 0.2.7 or later, which has every node that our tags are made of."""
    return _release(version) >= (0, 5, 23)


def vllm_efforts(version: str | None) -> tuple[str, ...]:
    return _efforts(_VLLM_EFFORTS, version)


def vllm_shares_one_backend(version: str | None) -> bool:
    """Whether the first constrained request fixes the grammar backend for all later ones.

    Up to 0.20.2, a structural tag that then meets the guidance backend makes the server exit.
    """
    return _release(version) < (0, 35, 0)


def vllm_takes_full_tags(version: str | None) -> bool:
    """Whether it pins xgrammar 0.2.8 or later. Older releases allow a range, so theirs may be any."""
    return _release(version) >= (0, 33, 0)


def vllm_counts_reasoning(version: str | None) -> bool:
    """Whether usage has `completion_tokens_details` exactly when there is a reasoning parser."""
    return _release(version) >= (0, 28, 0)


def vllm_usage_is_opt_in(version: str | None) -> bool:
    """Whether `include_usage` is off unless it is sent. In 0.17.1 any `stream_options` turns it on."""
    return _release(version) >= (0, 35, 0)


def vllm_takes_budget(version: str | None) -> bool:
    """Whether it reads `thinking_token_budget`. Older releases ignore the field in silence."""
    return _release(version) >= (0, 20, 2)
