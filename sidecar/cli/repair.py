"""`sidecar repair`: mend stored JSONL whose reasoning or tool calls were left in the text."""

import json
import signal
import sys
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from sidecar.engines.base import REASONING_FIELDS
from sidecar.errors import SidecarError
from sidecar.formats import Tool
from sidecar.loader import load
from sidecar.repair import Counts, Mender, Splitter, repair_file
from sidecar.repair.rows import tools_in
from sidecar.rules.source import printable
from sidecar.textfile import read_request

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("source", metavar="IN.jsonl", type=_PATH)
@click.option("--model", required=True, metavar="NAME", help="The model that wrote the rows, or the name of a format.")
@click.option("--output", "-o", required=True, type=_PATH, metavar="OUT.jsonl", help="A name in .gz gets gzip.")
@click.option("--field", metavar="PATH", help="Mend this field instead, such as `completion` or `result.text`.")
@click.option("--rules", type=_PATH, help="Rules that name the model's parsers, with any format files beside them.")
@click.option("--tools", type=_PATH, metavar="REQUEST.json", help="A request whose tools serve rows that list none.")
@click.option(
    "--reasoning-field",
    type=click.Choice(["both", *REASONING_FIELDS]),
    default="both",
    show_default=True,
    help="Where the reasoning goes.",
)
def repair(
    source: Path,
    model: str,
    output: Path,
    field: str | None,
    rules: Path | None,
    tools: Path | None,
    reasoning_field: str,
) -> None:
    """Split reasoning and tool calls out of stored replies.

    Reads chat responses, rows with `messages` and batch output, plain or gzipped. Only assistant turns change.
    """
    fields = REASONING_FIELDS if reasoning_field == "both" else (reasoning_field,)
    mender = Mender(Splitter.for_model(model, load(rules)), field, fields, _read_tools(tools) if tools else ())
    # Exiting by an exception removes the unfinished output.
    handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        counts = _run(source, output, mender)
    finally:
        signal.signal(signal.SIGTERM, handler)
    click.echo(_summary(counts, output))
    if counts.rows and not counts.with_turns:
        raise SidecarError(_why_nothing(counts, field))


def _read_tools(path: Path) -> list[Tool]:
    tools = tools_in(json.loads(read_request(path)))
    if not tools:
        raise SidecarError(f"{printable(str(path))}: this request lists no tools")
    return tools


def _run(source: Path, output: Path, mender: Mender) -> Counts:
    console = Console(stderr=True)
    size = source.stat().st_size if source.is_file() else None
    with Progress(BarColumn(), DownloadColumn(), TimeRemainingColumn(), console=console) as bar:
        task = bar.add_task("", total=size)

        def report(number: int, message: str) -> None:
            console.out(printable(f"{source}: line {number}: {message}"), highlight=False)

        try:
            counts = repair_file(source, output, mender, report, lambda done: bar.update(task, completed=done))
        except SidecarError:
            bar.update(task, visible=False)
            raise
        bar.update(task, completed=size)
    return counts


def _summary(counts: Counts, output: Path) -> str:
    lines = [
        f"{counts.rows} rows written to {printable(str(output))}",
        f"  {counts.mended} repaired ({counts.reasoning} reasoning blocks, {counts.calls} tool calls)",
        f"  {counts.already_split} already split",
        f"  {counts.no_markers} with no markers",
        f"  {counts.unreadable} unreadable",
    ]
    if counts.unclear:
        lines.append(f"  {counts.unclear} unclear, left as they are")
    if counts.no_assistant_turn:
        lines.append(f"  {counts.no_assistant_turn} with no assistant turn")
    return "\n".join(lines)


def _why_nothing(counts: Counts, field: str | None) -> str:
    if not counts.no_assistant_turn:
        return "No line could be read. Expected JSONL: one JSON object on each line."
    if field:
        return f"No row has an assistant's text in the field `{printable(field)}`."
    return "No row has `choices`, `response.body` or an assistant turn in `messages`. Name the text with --field."
