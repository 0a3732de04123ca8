"""`sidecar learn`: prints the format that an engine's chat template shows, as a file to keep or edit."""

import asyncio

import click

from sidecar.cli.options import api_key, engine_url
from sidecar.engines import KINDS
from sidecar.engines.client import Client, bearer, new_session
from sidecar.engines.probe import learn_format, probe_rendering
from sidecar.errors import SidecarError
from sidecar.learn import Learned
from sidecar.terminal import printable


@click.command(epilog="SIDECAR_UPSTREAM_API_KEY gives the engine's key.")
@click.option("--upstream", required=True, envvar="SIDECAR_UPSTREAM", metavar="URL", callback=engine_url)
@click.option("--engine", type=click.Choice(["auto", *KINDS], case_sensitive=False), default="auto")
def learn(upstream: str, engine: str) -> None:
    """Print the model's format, learned from its chat template, as a format file. Nothing is generated."""
    learned = asyncio.run(_learn(upstream, engine))
    if not learned.has_format:
        raise SidecarError(printable(f"no format was learned: {learned.summary}. See docs/adding-a-format.md"))
    click.echo(learned.text.encode(), nl=False)  # TOML is UTF-8, whatever the terminal is


async def _learn(url: str, kind: str) -> Learned:
    async with new_session() as session:
        client = Client(session, url, bearer(api_key()))
        return await learn_format(client, await probe_rendering(client, kind))
