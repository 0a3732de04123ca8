"""`sidecar doctor`: finds what is wrong with a deployment, or with one request."""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from sidecar.captured import Captured, read_request_or_capture
from sidecar.cli import options
from sidecar.cli.options import PATH, THINKING, api_key
from sidecar.commands.doctor.examination import Examination, examine
from sidecar.commands.doctor.printing import examination_json, print_capture, print_examination, print_replay
from sidecar.commands.doctor.replaying import Replay, replay
from sidecar.commands.doctor.subject import Subject
from sidecar.engines.client import Client, bearer, new_session
from sidecar.engines.probe import probe
from sidecar.errors import SidecarError
from sidecar.jsonio import Json
from sidecar.loader import load
from sidecar.planner import CHAT
from sidecar.rules import RuleSet
from sidecar.terminal import printable

PROGRESS_SECONDS = 5.0
_REDRAW_SECONDS = 0.2


@click.command(epilog=options.KEY_HELP)
@options.upstream
@options.rules
@click.option("--request", type=PATH, metavar="REQUEST.json", help="Replay this chat request, or captured file.")
@click.option("--report", type=PATH, metavar="FILE", help="With --request: save a bug report, with no key in it.")
@click.option("--model", metavar="NAME", help="The served name or alias to check.  [default: the first served]")
@options.engine
@options.default_thinking
@click.option("--max-tokens", type=click.IntRange(1), default=256, show_default=True, help="For each check.")
@click.option("--timeout", type=click.IntRange(1), default=600, show_default=True, help="Seconds, for each reply.")
@options.as_json
def doctor(request: Path | None, report: Path | None, rules: Path | None, as_json: bool, **flags: Any) -> None:
    """Check an engine, bare and through the rules, and print each finding with its cure.

    Exits 0 if everything works through the rules.
    """
    if report and not request:
        raise click.UsageError("--report saves the replay of a request, so it needs --request")
    if report and report.exists():
        raise click.UsageError(f"--report would overwrite {printable(str(report))}; name a new file")
    rule_set = load(rules)
    body, captured = read_request_or_capture(request) if request else (None, None)
    if captured and captured.route != CHAT:
        cure = "read its `attempts`, or give it to `sidecar explain`"
        raise SidecarError(printable(f"{request}: doctor replays chats, and this was sent to {captured.route}; {cure}"))
    if captured and not as_json:
        print_capture(captured, rule_set)  # first, since it needs no engine
    result = asyncio.run(_run(rule_set, body, captured, flags))
    if as_json:
        facts = result.report(api_key()) if isinstance(result, Replay) else examination_json(result)
        click.echo(json.dumps(facts, indent=2))
    elif isinstance(result, Replay):
        print_replay(result)
    else:
        print_examination(result)
    if report and isinstance(result, Replay):
        _save(result, report)
    if not result.works:
        sys.exit(1)


async def _run(rules: RuleSet, request: bytes | None, captured: Captured | None, flags: Json) -> Examination | Replay:
    async with _progress() as tell, new_session() as session:
        client = Client(session, flags["upstream"], bearer(api_key()), flags["timeout"])
        engine = await probe(client, flags["engine"])
        subject = Subject(client, engine, rules, flags["model"], THINKING[flags["default_thinking_mode"]])
        if request is not None:
            tell("replaying the request")
            return await replay(subject, request, captured)
        _check_model(subject)
        return await examine(subject, flags["max_tokens"], lambda done, total: tell(f"{done} of {total} replies"))


def _check_model(subject: Subject) -> None:
    name, served = subject.model, subject.engine.models
    if name is None and not served:
        raise SidecarError("the server lists no model at /v1/models; check --upstream, or name one with --model")
    if name and served and name not in served and subject.profile.alias is None:
        raise SidecarError(printable(f"{name!r} is neither an alias nor served; the engine has {', '.join(served)}"))


@asynccontextmanager
async def _progress() -> AsyncIterator[Callable[[str], None]]:
    """One line that changes on a terminal; elsewhere a line now and then."""
    doing, began = "probing the engine", time.monotonic()

    def tell(text: str) -> None:
        nonlocal doing
        doing = text

    async def show() -> None:
        with tqdm(bar_format="{desc}", leave=False, disable=None) as line:
            while True:
                await asyncio.sleep(PROGRESS_SECONDS if line.disable else _REDRAW_SECONDS)
                text = f"{doing} ({time.monotonic() - began:.0f} s)"
                if line.disable:
                    click.echo(text, err=True)
                else:
                    line.set_description_str(text)

    showing = asyncio.create_task(show())
    try:
        yield tell
    finally:
        showing.cancel()


def _save(result: Replay, path: Path) -> None:
    try:
        with open(path, "x", opener=lambda name, mode: os.open(name, mode, 0o600)) as file:
            json.dump(result.report(api_key()), file, indent=2)
    except OSError as error:
        raise SidecarError(f"{printable(str(path))}: cannot be written: {error.strerror}") from None
    click.echo(f"Saved {printable(str(path))}. It holds the request's text, and no key.", err=True)
