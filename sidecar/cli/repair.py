"""`sidecar repair`: mend stored replies whose reasoning or tool calls were left in the text."""

import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click
from tqdm import tqdm

from sidecar import loader
from sidecar.cli.options import PATH
from sidecar.commands.repair import Counts, Mender, Splitter, repair_file
from sidecar.commands.repair.files import check_output
from sidecar.commands.repair.rows import tools_in
from sidecar.engines import REASONING_FIELDS
from sidecar.errors import SidecarError
from sidecar.formats import Tool
from sidecar.loader.textfile import read_request
from sidecar.terminal import printable

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_EXPECTED = "Expected a JSON array of objects, or JSONL: one JSON object on each line."


@click.command()
@click.argument("source", metavar="IN.jsonl", type=PATH)
@click.option("--model", required=True, metavar="NAME", help="The model that wrote the rows, or the name of a format.")
@click.option("--output", "-o", required=True, type=PATH, metavar="OUT.jsonl", help="A name in .gz gets gzip.")
@click.option(
    "--field", multiple=True, metavar="PATH", help="Mend this field instead, such as `result.text`. Repeatable."
)
@click.option("--rules", type=PATH, help="Rules that name the model's parsers, with any format files beside them.")
@click.option("--tools", type=PATH, metavar="REQUEST.json", help="A request whose tools serve rows that list none.")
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
    field: tuple[str, ...],
    rules: Path | None,
    tools: Path | None,
    reasoning_field: str,
) -> None:
    """Split reasoning and tool calls out of stored replies.

    Reads replies to chats, completions and /generate, rows with `messages` and batch output: JSONL or a JSON array,
    plain or gzipped. Only assistant turns change.
    """
    fields = REASONING_FIELDS if reasoning_field == "both" else (reasoning_field,)
    snapshot = loader.read(rules) if rules else {}
    inputs = [Path(name) for name in snapshot]
    listed_tools = []
    if tools is not None:
        inputs.append(tools)
        listed_tools = _read_tools(tools)
    check_output(output, inputs)
    paths = list(dict.fromkeys(filter(None, field)))
    mender = Mender(Splitter.for_model(model, loader.build(snapshot)), paths, fields, listed_tools)
    with _exiting_on_signals():
        counts = _run(source, output, mender)
    click.echo(_summary(counts, output))


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Exiting by an exception removes the unfinished output. A signal that is ignored, as under nohup, stays so."""
    fatal = [number for number in _ENDING_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]

    def leave(number: int, frame: object) -> None:
        for each in fatal:
            signal.signal(each, signal.SIG_IGN)  # a closing terminal sends two, and the second would cut the clean-up
        sys.exit(128 + number)

    for number in fatal:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _read_tools(path: Path) -> list[Tool]:
    tools = tools_in(json.loads(read_request(path)))
    if not tools:
        raise SidecarError(f"{printable(str(path))}: this request lists no tools")
    return tools


def _run(source: Path, output: Path, mender: Mender) -> Counts:
    size = source.stat().st_size if os.path.isfile(source) else None
    with tqdm(total=size, unit="B", unit_scale=True, disable=None) as bar:

        def report(number: int, message: str) -> None:
            bar.write(printable(f"{source}: line {number}: {message}"), file=sys.stderr)

        def advance(position: int) -> None:
            bar.update(position - bar.n)

        def check(counts: Counts) -> None:
            _refuse_fruitless(counts, source, output, mender.paths)

        try:
            counts = repair_file(source, output, mender, report, advance, check)
        except SidecarError:
            bar.leave = False
            raise
        if size is not None:
            advance(size)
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


def _refuse_fruitless(counts: Counts, source: Path, output: Path, paths: Sequence[str]) -> None:
    """A run that found no assistant turn, or none in a field, had the wrong file or field, and writes nothing."""
    missing = [path for path in paths if path not in counts.paths]
    if counts.with_turns and not missing:
        return
    if not counts.rows:
        if not (os.path.isfile(output) and os.path.getsize(output)):
            return
        cause = "it is empty, and the output is not."
    elif counts.mostly_unreadable and not counts.with_turns:
        first = f"The first is {printable(counts.first_unreadable)}."
        cause = f"{counts.unreadable} of its {counts.rows} lines cannot be read. {first} {_EXPECTED}"
    elif missing:
        cause = f"no row has an assistant's text in the field `{printable(missing[0])}`."
    else:
        cause = "no row has `choices`, `response.body` or an assistant turn in `messages`. Name the text with --field."
    raise SidecarError(f"{printable(str(source))}: {cause} Nothing was written.")
