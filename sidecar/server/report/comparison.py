"""How two Plans for one request differ, in terms that hold no text of a client's or of a rule file's."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from sidecar.planner import Decision, Plan
from sidecar.profile import RuleSource
from sidecar.rules.options import OPTIONS
from sidecar.rules.settings import CONDITIONS, KWARGS, is_field

Verdict = Plan | int | None
"""A request's plan, or the status with which it is refused. None: it is forwarded as it is."""

_HIDDEN = '"(not shown)"'
_AS_SENT = '"(as sent)"'
_WORDED = frozenset({*OPTIONS, "reasoning_owner", "stop_checked_by", "tag"})
"""The decisions whose values are the sidecar's own words. Any other string may be somebody's text."""
_LARGEST_NUMBER = 2**64


class Change(NamedTuple):
    setting: str
    old: str
    """As JSON, like `new`."""
    new: str
    line: str | None = None
    """The rule that sets the new value, or else the one that set the old."""


def changes(old: Verdict, new: Verdict) -> list[Change]:
    if not isinstance(old, Plan) or not isinstance(new, Plan):
        before, after = _refusal(old), _refusal(new)
        if before == after:
            return []
        return [Change("refused", before, after)]
    found = list(_changed_decisions(old, new))
    if not found and old.body != new.body:
        return [Change("body", _HIDDEN, _HIDDEN)]
    return found


def _refusal(verdict: Verdict) -> str:
    return json.dumps(verdict if isinstance(verdict, int) else None)


def _changed_decisions(old: Plan, new: Plan) -> Iterator[Change]:
    for setting in {**old.decisions, **new.decisions}:
        before, after = old.decisions.get(setting), new.decisions.get(setting)
        if _is_same(setting, before, after) or (_names_member(setting) and old.body == new.body):
            continue
        yield Change(setting, _shown(setting, before), _shown(setting, after), _line(after) or _line(before))


def _is_same(setting: str, before: Decision | None, after: Decision | None) -> bool:
    if before is not None and after is not None:
        return bool(before.value == after.value)
    only = before or after
    assert only is not None
    # The other plan leaves the request as it came. A member that is decided to be absent has been dropped.
    return only.by_request or (only.value is None and not _names_member(setting))


def _names_member(setting: str) -> bool:
    """Whether it is one of those that can name anything that a client sends."""
    return is_field(setting) or setting.startswith(KWARGS)


def _shown(setting: str, decision: Decision | None) -> str:
    if _names_member(setting) and (decision is None or decision.by_request):
        return _AS_SENT
    value = None if decision is None else decision.value
    is_number = isinstance(value, int | float) and abs(value) < _LARGEST_NUMBER
    is_word = isinstance(value, str) and (
        setting in _WORDED or (setting in CONDITIONS and value in CONDITIONS[setting].words)
    )
    if value is None or is_number or is_word:
        return json.dumps(value)
    return _HIDDEN


def _line(decision: Decision | None) -> str | None:
    if decision is not None and isinstance(decision.source, RuleSource):
        return decision.source.origin
    return None
