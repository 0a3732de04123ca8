"""What several commands take in the same way."""

import os
from pathlib import Path

import click

from sidecar.errors import SidecarError

KEY_VARIABLE = "SIDECAR_UPSTREAM_API_KEY"
THINKING = {"enabled": "on", "disabled": "off", None: None}

rules_option = click.option(
    "--rules",
    type=click.Path(path_type=Path),
    envvar="SIDECAR_RULES",
    metavar="PATH",
    help="A rule file, or a folder of them.",
)
default_thinking_option = click.option(
    "--default-thinking-mode",
    type=click.Choice(["enabled", "disabled"], case_sensitive=False),
    envvar="SIDECAR_DEFAULT_THINKING_MODE",
    help="As for `serve`.",
)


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
