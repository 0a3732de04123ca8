"""What several commands take in the same way."""

import os
from pathlib import Path

import click

from sidecar.engines import KINDS
from sidecar.errors import SidecarError

KEY_VARIABLE = "SIDECAR_UPSTREAM_API_KEY"
KEY_HELP = f"{KEY_VARIABLE} gives the engine's key."
THINKING = {"enabled": "on", "disabled": "off", None: None}

PATH = click.Path(path_type=Path)
ENGINE_KIND = click.Choice(["auto", *KINDS], case_sensitive=False)
THINKING_MODE = click.Choice(["enabled", "disabled"], case_sensitive=False)


def engine_url(ctx: click.Context, param: click.Parameter, url: str | None) -> str | None:
    """The URL as `serve` reads it, without any credentials."""
    if url is None:
        return None
    from sidecar.server.settings import Address  # brings in aiohttp, which a command with no URL does without

    try:
        return Address.parse(url).url
    except SidecarError as error:
        raise click.BadParameter(str(error)) from None


def api_key() -> str | None:
    return os.environ.get(KEY_VARIABLE, "").strip() or None


upstream = click.option("--upstream", required=True, envvar="SIDECAR_UPSTREAM", metavar="URL", callback=engine_url)
engine = click.option("--engine", type=ENGINE_KIND, default="auto")
rules = click.option(
    "--rules", type=PATH, envvar="SIDECAR_RULES", metavar="PATH", help="A rule file, or a folder of them."
)
default_thinking = click.option(
    "--default-thinking-mode", type=THINKING_MODE, envvar="SIDECAR_DEFAULT_THINKING_MODE", help="As for `serve`."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for scripts.")
