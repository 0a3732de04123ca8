"""`--preview-rules`: plans each request again under other rules, and counts what would change.

A change is told in terms that hold no text of a client's or of a rule file's.
"""

import asyncio
import contextlib
import json
import logging
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from sidecar.errors import RequestError
from sidecar.jsonio import Json
from sidecar.loader.planning import plan_as_served
from sidecar.planner import Decision, Plan, Request
from sidecar.profile import RuleSource
from sidecar.rules.options import OPTIONS
from sidecar.rules.settings import CONDITIONS, KWARGS, is_field
from sidecar.server import routes
from sidecar.server.report.log import log_fault
from sidecar.server.watch.rules import LiveRules, PreviewRules

Verdict = Plan | int | None
"""A request's plan, or the status with which it is refused. None: it is forwarded as it is."""

_HIDDEN = '"(not shown)"'
_AS_SENT = '"(as sent)"'
_WORDED = frozenset({*OPTIONS, "reasoning_owner", "stop_checked_by", "tag"})
"""The decisions whose values are the sidecar's own words. Any other string may be somebody's text."""
_LARGEST_NUMBER = 2**64

log = logging.getLogger(__name__)

MOST_ROWS = 10
"""For one setting. Clients choose the old values, so there can be any number of them."""
SHARE_SECONDS = 0.5
_OTHERS = '"(others)"'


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


class Served(NamedTuple):
    """A request that has been answered under the live rules."""

    path: str
    headers: Mapping[str, str]
    request: Request
    """As the client sent it. Its route is empty if it was not read, or if no rule applies to it."""
    plan: Plan | None
    """The plan for that very request, if one was made."""


class PreviewCounts(msgspec.Struct):
    """For one pair of rule sets. Its size depends on the rules alone."""

    hashes: tuple[str, str]
    requests: int = 0
    changed: int = 0
    settings: dict[str, list[tuple[Change, int]]] = {}

    def count(self, change: Change, times: int = 1) -> None:
        rows = self.settings.setdefault(change.setting, [])
        counts = Counter(dict(rows))
        if change not in counts and sum(row.old != _OTHERS for row in counts) >= MOST_ROWS:
            change = change._replace(old=_OTHERS, new=_OTHERS)
        counts[change] += times
        rows[:] = counts.most_common()

    def add(self, other: "PreviewCounts") -> None:
        self.requests += other.requests
        self.changed += other.changed
        for rows in other.settings.values():
            for change, times in rows:
                self.count(change, times)


class Preview:
    """One for a process. Workers leave their counts in `shared`, where those of a dead one stay."""

    def __init__(self, live: LiveRules, previewed: PreviewRules, shared: Path | None) -> None:
        self._live = live
        self._previewed = previewed
        self._file = shared and shared / f"{secrets.token_hex(8)}.preview"
        self._counts = PreviewCounts(self._hashes())
        self._has_failed = False
        live.on_reload.append(self._reloaded)
        previewed.on_reload.append(self._reloaded)

    def compare_soon(self, served: Served) -> None:
        """Not at once, since the end of the reply has still to be written."""
        asyncio.get_running_loop().call_soon(self._compare, served)

    async def keep_sharing(self) -> None:
        written = b""
        while self._file is not None:
            await asyncio.sleep(SHARE_SECONDS)
            data = msgspec.json.encode(self._counts)
            with contextlib.suppress(OSError):  # a full disk, or a folder that is about to be put back
                if data != written or not self._file.exists():
                    draft = self._file.with_suffix(".part")
                    draft.write_bytes(data)
                    draft.replace(self._file)
                    written = data

    def status(self, shows_traffic: bool) -> Json:
        rules = self._previewed.current if self._previewed.has_loaded else None
        status: Json = {
            "hash": rules.digest if rules else None,
            "files": list(rules.files) if rules else [],
            "last_reload_error": self._previewed.error_places,
            **dict.fromkeys(("requests", "changed", "settings")),
        }
        if not shows_traffic:
            return status
        total = PreviewCounts(self._counts.hashes)
        for each in (self._counts, *self._other_workers()):
            if each.hashes == total.hashes:
                total.add(each)
        settings = {name: [_row(*row) for row in total.settings[name]] for name in sorted(total.settings)}
        return status | {"requests": total.requests, "changed": total.changed, "settings": settings}

    def _hashes(self) -> tuple[str, str]:
        return self._live.current.digest, self._previewed.current.digest

    def _reloaded(self, success: bool) -> None:
        if self._counts.hashes != self._hashes():
            self._counts, self._has_failed = PreviewCounts(self._hashes()), False

    def _compare(self, served: Served) -> None:
        if not self._previewed.has_loaded or served.request.rules.digest != self._live.current.digest:
            return
        try:
            found = self._changes_to(served)
        except Exception as fault:
            if not self._has_failed:
                log_fault(log, "previewing a request failed, so it is not counted", fault)
            self._has_failed = True
            return
        if not found and not served.request.route:
            return
        self._counts.requests += 1
        self._counts.changed += bool(found)
        for change in found:
            self._counts.count(change)

    def _changes_to(self, served: Served) -> list[Change]:
        live, rules = served.request, self._previewed.current
        if rules.digest == live.rules.digest:
            return []
        previewed = replace(live, rules=rules, caller=rules.callers.by_headers(served.headers))
        return changes(served.plan or _verdict(served.path, live), _verdict(served.path, previewed))

    def _other_workers(self) -> Iterator[PreviewCounts]:
        if self._file is None:
            return
        with contextlib.suppress(OSError):
            for path in sorted(self._file.parent.glob("*.preview")):
                if path != self._file:
                    with contextlib.suppress(OSError, msgspec.DecodeError):
                        yield msgspec.json.decode(path.read_bytes(), type=PreviewCounts)


def _verdict(path: str, request: Request) -> Verdict:
    try:
        routes.admit(path, request.rules)
        return plan_as_served(request) if request.route else None
    except RequestError as error:
        return error.status


def _row(change: Change, count: int) -> Json:
    return {"old": json.loads(change.old), "new": json.loads(change.new), "line": change.line, "count": count}
