"""An examination or a replay as text for a terminal, or as JSON. Whatever an engine wrote is shown, never obeyed."""

from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidecar.doctor.checks import CheckResult, Status
from sidecar.doctor.examination import Examination
from sidecar.doctor.findings import Finding, FindingCode
from sidecar.doctor.replaying import Replay
from sidecar.doctor.replies import Output
from sidecar.doctor.verdict import Culprit
from sidecar.jsonio import Json
from sidecar.request.profile import describe_learning
from sidecar.rules.source import printable

_STYLES = {Status.PASS: "green", Status.FAIL: "bold red", Status.NOT_RUN: "yellow"}
_LONGEST_CELL = 120
_ABOUT_PARSERS = (
    FindingCode.MISSING_REASONING_PARSER,
    FindingCode.MISSING_TOOL_PARSER,
    FindingCode.WRONG_REASONING_PARSER,
    FindingCode.WRONG_TOOL_PARSER,
)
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
        "format": {setting: profile[setting] for setting in ("reasoning_parser", "tool_parser")},
        "learned": describe_learning(profile),
        "recognised": {
            "reasoning_parser": seen.reasoning and seen.reasoning.name,
            "tool_parser": seen.calls and seen.calls.name,
        },
        "checks": [
            {"name": row.check, "bare": row.bare._asdict(), "through": row.through._asdict()}
            for row in examination.rows
        ],
        "findings": [asdict(finding) for finding in examination.findings],
    }


def print_examination(examination: Examination, console: Console) -> None:
    profile = examination.profile
    parsers = [
        f"{name} {profile[name]} ({profile.decisions[name].why})" for name in ("reasoning_parser", "tool_parser")
    ]
    facts = _facts(
        Engine=examination.engine.describe(),
        Model=profile.model,
        Format=", ".join(parsers),
        Learned=describe_learning(profile),
    )
    _print_table(facts, console)
    table = Table("Check", "Bare engine", "Through the rules", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in examination.rows:
        table.add_row(row.check, _result(row.bare), _result(row.through))
    _print_table(table, console)
    for number, finding in enumerate(examination.findings, 1):
        _print_finding(number, finding, console)
    console.print(_plain(_conclusion(examination)))


def _conclusion(examination: Examination) -> str:
    count = len(examination.findings)
    through = [row.through.status for row in examination.rows]
    tally = ", ".join(f"{through.count(status)} {status}" for status in Status if status in through)
    noun = "finding" if count == 1 else "findings"
    conclusion = f"{count or 'No'} {noun}. Through the rules: {tally}."
    only_parsers = count > 0 and all(finding.code in _ABOUT_PARSERS for finding in examination.findings)
    if only_parsers and set(through) == {Status.PASS} and examination.seen_format is examination.profile.syntax:
        conclusion += " `sidecar serve` needs no further rule."
    return conclusion


def _print_finding(number: int, finding: Finding, console: Console) -> None:
    console.print(Text(f"{number}. {printable(finding.text)}", style="bold"), soft_wrap=True)
    cures = (("As a rule, with no restart:", finding.rules), ("As the engine's flags:", finding.flags))
    for title, cure in cures:
        if cure:
            console.print(f"   {title}")
            for line in cure.split("\n"):
                console.print(_plain(" " * 7 + line), soft_wrap=True)  # unbroken, to be pasted
    if finding.code is FindingCode.UNMET_RULE and not (finding.rules or finding.flags):
        console.print("   No other rule and no flag gives that effect; remove the line.")
    console.print()


def print_replay(replay: Replay, console: Console) -> None:
    trip = replay.trip
    _print_table(_facts(Engine=replay.subject.engine.describe(), Model=replay.subject.profile.model), console)
    if trip.raw is not None:
        console.print("\n[bold]Raw generation")
        console.print(_lines(trip.raw), soft_wrap=True)
    if trip.plan and not trip.engines.error:
        readings = {"Raw text, parsed": replay.truth, "Engine's reply": trip.engines, "Sidecar's reply": trip.reply}
        columns = {title: _cells(reply) for title, reply in readings.items() if reply}
        table = Table("", box=box.SIMPLE_HEAD, pad_edge=False)
        for title in columns:
            table.add_column(title, overflow="fold", ratio=1)
        for part in ("reasoning", "content", "calls", "finish"):
            table.add_row(part, *(_lines(cells[part]) for cells in columns.values()))
        _print_table(table, console)
    console.print(Text(f"At fault: {_CULPRITS[replay.verdict.at_fault]}.", style="bold"))
    console.print(_plain(replay.verdict.text), soft_wrap=True)


def _cells(reply: Output) -> dict[str, str]:
    calls = "\n".join(f"{call.name} {_shortened(call.arguments)}" for call in reply.calls)
    texts = {"reasoning": _shortened(reply.reasoning), "content": _shortened(reply.content)}
    return {**texts, "calls": calls, "finish": reply.finish or ""}


def _shortened(text: str) -> str:
    """Its two ends, which is where parsers go wrong."""
    half = _LONGEST_CELL // 2
    return text if len(text) <= _LONGEST_CELL else f"{text[:half]} ... {text[-half:]}"


def _print_table(table: Table, console: Console) -> None:
    """Without the blanks that pad each line, so that the text can be pasted."""
    for segments in console.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _facts(**facts: str) -> Table:
    grid = Table.grid(padding=(0, 2))
    for name, value in facts.items():
        grid.add_row(Text(name, style="bold"), _plain(value))
    return grid


def _result(result: CheckResult) -> Text:
    cell, detail = Text.assemble((result.status.value, _STYLES[result.status])), result.detail
    if len(detail) > _LONGEST_CELL:
        detail = detail[:_LONGEST_CELL] + "..."
    if detail:
        cell.append(f": {printable(detail)}")
    return cell


def _plain(text: str) -> Text:
    return Text(printable(text))


def _lines(text: str) -> Text:
    return Text("\n".join(map(printable, text.split("\n"))))
