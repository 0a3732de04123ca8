"""Runs `test` blocks through the same planner that serves requests."""

from collections.abc import Iterator
from typing import Any

from sidecar import jsonio
from sidecar.errors import RequestError
from sidecar.loader.planning import plan_case
from sidecar.planner import PLANNED_ROUTES, Plan
from sidecar.rules import ParserChoice, RuleSet, Share
from sidecar.rules.cases import Case, Expectation, RuleTest
from sidecar.rules.options import parser_names
from sidecar.rules.source import did_you_mean, joined_error, one_of, quoted


def run_tests(rules: RuleSet) -> None:
    """Raises a ConfigError that lists the failures. No flag and no live engine counts, so every machine agrees."""
    failures = [failure for test in rules.tests for case in test.cases for failure in _failures(test, case, rules)]
    if failures:
        raise joined_error(failures)


def _failures(test: RuleTest, case: Case, rules: RuleSet) -> Iterator[str]:
    if case.route not in PLANNED_ROUTES:
        advice = did_you_mean(case.route, PLANNED_ROUTES) or f"; expected {one_of(sorted(PLANNED_ROUTES))}"
        yield case.place.report(f"no rule applies to {quoted(case.route)}{advice}")
        return
    failed = f'test "{test.name}" failed'
    try:
        plan = plan_case(test, case, rules)
    except RequestError as error:
        yield case.place.report(f"{failed}: the request is refused with a {error.status}: {error}")
        return
    for expectation in case.expectations:
        if not _holds(expectation, plan, rules):
            yield expectation.place.report(f"{failed}: {_mismatch(expectation, plan)}")


def _holds(expectation: Expectation, plan: Plan, rules: RuleSet) -> bool:
    decision = plan.decisions.get(expectation.decision)
    wanted, got = expectation.value, decision.value if decision else None
    if isinstance(wanted, ParserChoice):
        return _same_parser(expectation.decision, wanted, got, rules)
    if expectation.decision == "require_reasoning" and wanted is False:
        return not got  # to an engine, absent is false
    if expectation.decision == "structural_tag" and wanted == "forced":
        return got in ("auto", "forced")  # they differ only on a live engine
    if expectation.decision == "stop" and isinstance(got, str):
        got = [got]
    return bool(wanted == got) and isinstance(wanted, bool) == isinstance(got, bool)


def _same_parser(setting: str, wanted: ParserChoice, got: Any, rules: RuleSet) -> bool:
    """Two spellings of one format are the same parser."""
    name, _, where = str(got or "none").partition(" ")
    formats = parser_names(setting, rules.catalog)
    return formats.get(wanted.name, wanted.name) == formats.get(name, name) and bool(where) >= wanted.in_sidecar


def _mismatch(expectation: Expectation, plan: Plan) -> str:
    expected = f"expected {expectation.decision} {shown(expectation.value)}"
    decision = plan.decisions.get(expectation.decision)
    if decision is None:
        return f"{expected}, but nothing sets it for this request"
    overruled = f"; overruled: {'; '.join(decision.overruled)}" if decision.overruled else ""
    return f"{expected}, got {shown(decision.value)} ({decision.why}{overruled})"


def shown(value: Any) -> str:
    """A decision's value, much as `expect` takes it."""
    if value is None:
        return "unset"
    return str(value) if isinstance(value, str | ParserChoice | Share) else jsonio.dumps(value).decode()
