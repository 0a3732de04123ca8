"""The `sidecar` command. Each subcommand is a module here, imported only when used, so that `serve` stays light."""

import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from sidecar.errors import SidecarError

COMMANDS = ("serve", "demo", "check", "explain", "doctor", "learn", "repair")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc.disable()  # an import makes many objects and next to no garbage
        try:
            command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        finally:
            gc.enable()
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SidecarError as error:
            click.echo(str(error), err=True)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="reasoning-sidecar")
def main() -> None:
    """A proxy beside SGLang or vLLM that makes reasoning and tool calls come out right."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's text may not fit the terminal's encoding
