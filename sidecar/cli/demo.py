"""`sidecar demo`: the same requests without and with the sidecar. It needs no engine and no network."""

import asyncio
import json
import shlex
import signal
from contextlib import AsyncExitStack
from pathlib import Path

import click

from sidecar.commands.demo.recording import recording, replay_engine
from sidecar.commands.demo.scenes import SCENES, play
from sidecar.engines.client import Client, new_session
from sidecar.errors import ConfigError, SidecarError
from sidecar.planner import CHAT
from sidecar.server import Settings, Sidecar, running


@click.command()
@click.option("--serve", is_flag=True, help="Keep the engine and the sidecar up afterwards, to try with curl.")
@click.option("--rules", type=click.Path(path_type=Path), metavar="PATH", help="Rules, reloaded when they change.")
def demo(serve: bool, rules: Path | None) -> None:
    """Show what the sidecar mends, before a built-in engine that replays recorded SGLang output."""
    asyncio.run(_demo(serve, rules))


async def _demo(serve: bool, rules: Path | None) -> None:
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(replay_engine())
        sidecar = await _start_sidecar(stack, engine, rules, Settings.port if serve else 0)
        session = await stack.enter_async_context(new_session())
        click.echo(f"The engine here runs no model. It replays output recorded from {recording()['source']}.")
        click.echo("The sidecar is the real one" + ("." if rules else ", with no rule file."))
        await play(Client(session, engine), Client(session, sidecar.url))
        if not serve:
            click.echo("\nTo try it with curl: sidecar demo --serve\nOn your engine: sidecar doctor --upstream URL")
            return
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        body = shlex.quote(json.dumps(SCENES[0].request()))
        for title, url in (("The engine", engine), ("The sidecar", sidecar.url)):
            click.echo(f"\n{title} is at {url}\n  curl {url}{CHAT} -H content-type:application/json -d {body}")
        click.echo("\nPress Ctrl-C to stop.")
        await stop.wait()


async def _start_sidecar(stack: AsyncExitStack, engine: str, rules: Path | None, port: int) -> Sidecar:
    """On the usual port if that is free, else on any."""
    try:
        return await stack.enter_async_context(running(Settings(engine, port=port, rules=rules)))
    except SidecarError as error:
        if port == 0 or isinstance(error, ConfigError):
            raise
        return await _start_sidecar(stack, engine, rules, 0)
