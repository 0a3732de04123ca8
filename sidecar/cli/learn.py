"""`sidecar learn`: prints the format that an engine's chat template shows, as a file to keep or edit."""

import asyncio

import click

from sidecar.cli import options
from sidecar.engines.client import Client, bearer, new_session
from sidecar.engines.probe import learn_format, probe_rendering
from sidecar.errors import SidecarError
from sidecar.learn import Learned
from sidecar.terminal import printable


@click.command(epilog=options.KEY_HELP)
@options.upstream
@options.engine
def learn(upstream: str, engine: str) -> None:
    """Print the model's format, learned from its chat template, as a format file. Nothing is generated."""
    learned = asyncio.run(_learn(upstream, engine))
    if not learned.has_format:
        raise SidecarError(printable(f"no format was learned: {learned.summary}. See docs/adding-a-format.md"))
    click.echo(learned.text.encode(), nl=False)  # TOML is UTF-8, whatever the terminal is


async def _learn(url: str, kind: str) -> Learned:
    async with new_session() as session:
        client = Client(session, url, bearer(options.api_key()))
        return await learn_format(client, await probe_rendering(client, kind))
