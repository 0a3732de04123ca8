"""`sidecar check`: load rules as the server would, before the server does."""

from pathlib import Path

import click

from sidecar.commands.check import can_compile, compile_tags
from sidecar.loader import load
from sidecar.terminal import printable


@click.command()
@click.argument("path", metavar="FILE_OR_FOLDER", type=click.Path(path_type=Path))
@click.option("--tags/--no-tags", default=True, help="Compile the rules' structural tags, if xgrammar is installed.")
def check(path: Path, tags: bool) -> None:
    """Load rules with the server's own loader and run their tests."""
    rules = load(path)
    for warning in rules.warnings():
        click.echo(warning, err=True)
    findings = [f"{_count(len(rules.files), 'rule file')} loaded", f"{_count(len(rules.tests), 'test')} passed"]
    if tags and can_compile():
        findings.append(f"{_count(compile_tags(rules), 'tag')} compiled")
    elif tags:
        findings.append("tags not compiled without the [xgrammar] extra")
    click.echo(f"{printable(str(path))}: ok, {', '.join(findings)} (hash {rules.digest})")


def _count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}s"
