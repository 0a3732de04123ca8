"""Compares efforts, and finds the nearest one that a template or an engine takes."""

from collections.abc import Sequence

from sidecar.rules import EFFORTS, Effort

_LEVELS = EFFORTS[1:]  # without "none"
_HIGHEST_FRACTION = 0.99


def exceeds(effort: Effort, limit: str) -> bool:
    """An effort that cannot be ranked may be anything, so it exceeds every limit."""
    if not isinstance(effort, str) and 0 <= effort <= _HIGHEST_FRACTION:
        effort = _level_of(effort, _LEVELS)
    return effort not in EFFORTS or EFFORTS.index(effort) > EFFORTS.index(limit)


def common_levels(*accepted: Sequence[str]) -> list[str]:
    """The levels that all accept, of those that name any. Empty if none does."""
    named = [levels for levels in accepted if levels]
    if not named:
        return []
    return [level for level in _LEVELS if all(level in levels for levels in named)]


def nearest(effort: Effort, levels: Sequence[str], limit: str | None) -> Effort:
    """The closest of the levels, the higher one on a tie. It is above the limit only if they all are."""
    if not levels:
        return effort
    if limit is not None:
        levels = [level for level in levels if not exceeds(level, limit)] or levels[:1]
    if not isinstance(effort, str):
        return _level_of(effort, levels)
    if effort not in EFFORTS:
        return effort
    rank = EFFORTS.index(effort)
    return min(reversed(levels), key=lambda level: abs(EFFORTS.index(level) - rank))


def _level_of(fraction: float, levels: Sequence[str]) -> str:
    return levels[int(min(max(fraction, 0), _HIGHEST_FRACTION) * len(levels))]
