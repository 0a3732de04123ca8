"""An examination, a replay or a capture as text or JSON. Whatever an engine wrote is shown, never obeyed."""

import shutil
import textwrap
from dataclasses import asdict

import click
from tabulate import tabulate

from sidecar.captured import Captured
from sidecar.commands.doctor.checks import CheckResult, Status
from sidecar.commands.doctor.examination import Examination
from sidecar.commands.doctor.findings import Finding, FindingCode
from sidecar.commands.doctor.replaying import Culprit, Replay, captured_replies
from sidecar.commands.doctor.replies import Output
from sidecar.jsonio import Json
from sidecar.profile import describe_learning
from sidecar.rules import RuleSet
from sidecar.rules.options import PARSERS
from sidecar.terminal import printable

_COLOURS = {Status.PASS: "green", Status.FAIL: "red", Status.NOT_RUN: "yellow"}
_SIZE_OF_A_FILE = (120, 24)
_FIRST_COLUMN = 22
_NARROWEST_COLUMN = 16
_LONGEST_CELL = 120
_FROM_THE_LOG = ("id", "caller", "model", "outcome", "cause", "finish", "completion_tokens", "reasoning_tokens")
_DECISIONS = ("thinking", "max_tokens", "thinking_budget")
_LONGEST_CAPTURED_TEXT = 600
_CULPRITS = {
    None: "nothing",
    Culprit.UNKNOWN: "unknown",
    Culprit.REQUEST: "the request",
    Culprit.ENGINE: "the engine",
    Culprit.MODEL: "the model",
    Culprit.ENGINE_PARSER: "the engine's parser",
    Culprit.SIDECAR: "the sidecar",
}


def examination_json(examination: Examination) -> Json:
    profile, seen = examination.profile, examination.seen_format
    return {
        "engine": examination.engine.facts(),
        "model": profile.model,
        "format": {setting: profile[setting] for setting in PARSERS},
        "learned": describe_learning(profile),
        "recognised": {
            "reasoning_parser": seen.reasoning and seen.reasoning.name,
            "tool_parser": seen.calls and seen.calls.name,
        },
        "works": examination.works,
        "checks": [
            {"name": row.check, "bare": row.bare._asdict(), "through": row.through._asdict()}
            for row in examination.rows
        ],
        "findings": [asdict(finding) for finding in examination.findings],
    }


def print_examination(examination: Examination) -> None:
    profile = examination.profile
    _print_facts(
        Engine=examination.engine.describe(),
        Model=profile.model,
        Format=", ".join(f"{name} {profile.decisions[name]}" for name in PARSERS),
        Learned=describe_learning(profile),
    )
    width = _column_width(2)
    rows = [[row.check, _result(row.bare, width), _result(row.through, width)] for row in examination.rows]
    _print_table(["Check", "Bare engine", "Through the rules"], rows)
    for number, finding in enumerate(examination.findings, 1):
        _print_finding(number, finding)
    click.echo(_conclusion(examination))


def _conclusion(examination: Examination) -> str:
    count = len(examination.findings)
    through = [row.through.status for row in examination.rows]
    tally = ", ".join(f"{through.count(status)} {status}" for status in Status if status in through)
    noun = "finding" if count == 1 else "findings"
    conclusion = f"{count or 'No'} {noun}. Through the rules: {tally}."
    if count and examination.works:
        conclusion += " `sidecar serve` needs no further rule."
    return conclusion


def _print_finding(number: int, finding: Finding) -> None:
    click.secho(f"{number}. {printable(finding.text)}", bold=True)
    if finding.mended:
        click.echo("   The sidecar makes up for this.")
    cures = (("As a rule, with no restart:", finding.rules), ("As the engine's flags:", finding.flags))
    for title, cure in cures:
        if cure:
            click.echo(f"   {title}")
            click.echo(textwrap.indent(_lines(cure), " " * 7))  # unbroken, to be pasted
    if finding.code is FindingCode.UNMET_RULE and not (finding.rules or finding.flags):
        click.echo("   No other rule and no flag gives that effect; remove the line.")
    click.echo()


def print_replay(replay: Replay) -> None:
    trip = replay.trip
    _print_facts(Engine=replay.subject.engine.describe(), Model=replay.subject.profile.model)
    if trip.raw is not None:
        _print_heading("Raw generation")
        click.echo(_lines(trip.raw))
    if trip.plan and not trip.engines.error:
        readings = {"Raw text, parsed": replay.truth, "Engine's reply": trip.engines, "Sidecar's reply": trip.reply}
        columns = {title: _cells(reply) for title, reply in readings.items() if reply}
        width = _column_width(len(columns))
        parts = ("reasoning", "content", "calls", "finish")
        rows = [[part, *(_wrapped(cells[part], width) for cells in columns.values())] for part in parts]
        _print_table(["", *columns], rows)
    click.secho(f"At fault: {_CULPRITS[replay.verdict.at_fault]}.", bold=True)
    click.echo(printable(replay.verdict.text))


def print_capture(captured: Captured, rules: RuleSet) -> None:
    _print_heading(f"Captured at {captured.time}")
    facts = {name: captured.log[name] for name in _FROM_THE_LOG if name in captured.log}
    facts |= {name: captured.decisions[name] for name in _DECISIONS if name in captured.decisions}
    _print_rows(facts)
    for reply in captured_replies(captured):
        _print_heading("The engine's reply then")
        _print_rows(_parts(reply))
    _print_heading("Replayed now, which samples anew")
    if captured.log.get("rules") != rules.digest:
        _print_rows({"note": "the server had other rules; give --rules the same ones to repeat its decisions"})


def _parts(reply: Output) -> dict[str, object]:
    calls = "; ".join(f"{call.name} {call.arguments}" for call in reply.calls)
    parts = {"reasoning": reply.reasoning, "content": reply.content, "calls": calls, "error": reply.error}
    return {name: text for name, text in parts.items() if text} or {"content": "(empty)"}


def _print_heading(text: str) -> None:
    click.secho(f"\n{printable(text)}", bold=True)


def _print_rows(rows: dict[str, object]) -> None:
    for name, value in rows.items():
        click.echo(f"  {name:<19}{printable(_shortened(str(value), _LONGEST_CAPTURED_TEXT))}")


def _cells(reply: Output) -> dict[str, str]:
    calls = "\n".join(f"{call.name} {_shortened(call.arguments)}" for call in reply.calls)
    texts = {"reasoning": _shortened(reply.reasoning), "content": _shortened(reply.content)}
    return {**texts, "calls": calls, "finish": reply.finish or ""}


def _shortened(text: str, longest: int = _LONGEST_CELL) -> str:
    """Its two ends, which is where parsers go wrong."""
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]} ... {text[-half:]}"


def _print_table(headers: list[str], rows: list[list[str]]) -> None:
    click.echo(f"\n{tabulate(rows, headers, disable_numparse=True)}\n")


def _print_facts(**facts: str) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        click.echo(f"{click.style(name.ljust(width), bold=True)}  {printable(value)}")


def _column_width(columns: int) -> int:
    """For each of the columns after the first."""
    room = shutil.get_terminal_size(_SIZE_OF_A_FILE).columns - _FIRST_COLUMN
    return max(room // columns - 2, _NARROWEST_COLUMN)


def _result(result: CheckResult, width: int) -> str:
    status, detail = result.status.value, result.detail
    if len(detail) > _LONGEST_CELL:
        detail = detail[:_LONGEST_CELL] + "..."
    cell = textwrap.fill(f"{status}: {printable(detail)}", width) if detail else status
    return click.style(status, fg=_COLOURS[result.status]) + cell.removeprefix(status)


def _wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.fill(printable(line), width) for line in text.split("\n"))


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
