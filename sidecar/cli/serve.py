"""`sidecar serve`."""

import logging
import math
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from sidecar.cli.options import ENGINE_KIND, KEY_VARIABLE, PATH, THINKING, THINKING_MODE, api_key
from sidecar.errors import SidecarError
from sidecar.server import Settings, process, shared, workers
from sidecar.server.app import listen, url_of
from sidecar.server.http.loops import refuse_own_upstream
from sidecar.server.report import log as logs
from sidecar.server.report.capture import prepare_folder
from sidecar.server.settings import MB, Address
from sidecar.server.watch.rules import WatchedRules

log = logging.getLogger(__name__)

Command = TypeVar("Command", bound=Callable[..., Any])


def _option(flag: str, **details: Any) -> Callable[[Command], Command]:
    variable = "SIDECAR_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **details)


def _one_of(*words: str) -> "click.Choice[str]":
    return click.Choice(words, case_sensitive=False)


def _address(ctx: click.Context, param: click.Parameter, url: str) -> Address:
    try:
        return Address.parse(url)
    except SidecarError as error:
        raise click.BadParameter(str(error)) from None


def _host_and_port(ctx: click.Context, param: click.Parameter, text: str) -> tuple[str, int]:
    host, _, port = text.strip().removeprefix("http://").rstrip("/").rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535) or "/" in host:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, as in 127.0.0.1:8080 or [::1]:8080")
    return host.strip("[]") or "127.0.0.1", int(port)


def _finite(ctx: click.Context, param: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} is not a finite number")
    return number


_SIZE: dict[str, Any] = {"type": click.FloatRange(0, min_open=True), "callback": _finite, "metavar": "MB"}
_TIME: dict[str, Any] = {"type": click.FloatRange(0), "callback": _finite, "metavar": "SECONDS"}
_HOURS = {**_SIZE, "metavar": "HOURS"}
_HOUR = 3600


@click.command(epilog=f"{KEY_VARIABLE} gives the probes a key. It is never attached to a client's request.")
@_option("--upstream", required=True, metavar="URL", callback=_address, help="The engine's URL.")
@_option("--listen", default="127.0.0.1:8080", metavar="HOST:PORT", callback=_host_and_port, help="Where to serve.")
@_option("--rules", type=PATH, metavar="FILE_OR_FOLDER", help="Rules, reloaded when they change.")
@_option("--preview-rules", type=PATH, metavar="PATH", help="Rules to compare, and not apply.")
@_option("--default-thinking-mode", type=THINKING_MODE, help="When neither request nor rule says.")
@_option("--engine", type=ENGINE_KIND, default="auto", help="Which engine it is.")
@_option("--workers", type=click.IntRange(1), default=1, metavar="N", help="Processes that share the port.")
@_option("--max-body-mb", default=Settings.max_body // MB, help="Largest request body, decompressed.", **_SIZE)
@_option("--max-bodies-mb", default=Settings.max_bodies // MB, help="All bodies that one worker holds.", **_SIZE)
@_option("--max-reply-mb", default=Settings.max_reply // MB, help="Largest reply that is held whole.", **_SIZE)
@_option("--max-held-mb", default=Settings.max_held // MB, help="Most text held back for one tool call.", **_SIZE)
@_option("--drain-timeout", default=Settings.drain_timeout, help="How long requests get after SIGTERM.", **_TIME)
@_option("--store", metavar="WHERE", help="For stored responses: sqlite:PATH, redis://..., or off. Default: memory.")
@_option("--store-mb", help="Size of the store. Default: 256 in memory, else 1024.", **_SIZE)
@_option("--store-hours", default=Settings.store_seconds / _HOUR, help="How long a response is kept.", **_HOURS)
@_option("--capture", type=PATH, metavar="FOLDER", help="Keep bad replies and their prompts.")
@_option("--log-format", type=_one_of("text", "json"), default="text", help="How log lines are written.")
@_option("--log-level", type=_one_of("debug", "info", "warning", "error"), default="info", help="Least level logged.")
def serve(**flags: Any) -> None:
    """Serve in front of an engine. SIGHUP reloads the rules; SIGTERM lets requests finish, then exits."""
    signal.pthread_sigmask(signal.SIG_BLOCK, process.SIGNALS)  # they wait until their handlers are in place
    settings = _settings(flags)
    rules = WatchedRules.load(settings.rules, settings.preview_rules)
    listener = listen(settings)
    refuse_own_upstream(flags["upstream"], listener)
    if settings.capture:
        prepare_folder(settings.capture)
    shared.remove_abandoned_folders()

    def start_log() -> None:
        logs.configure(logs.Background(sys.stderr.fileno()), flags["log_format"], flags["log_level"])

    logs.configure(logging.StreamHandler(), flags["log_format"], flags["log_level"])
    log.info("listening on %s, in front of %s", url_of(listener), settings.upstream)
    if flags["upstream"].dropped_secrets:
        log.warning(
            "--upstream's credentials and query are ignored: remove them, and give the probes a key in %s", KEY_VARIABLE
        )
    if flags["workers"] > 1:
        workers.supervise(settings, rules, listener, flags["workers"], start_log)
    else:
        start_log()
        process.serve(settings, rules, listener)


def _settings(flags: dict[str, Any]) -> Settings:
    host, port = flags["listen"]
    return Settings(
        upstream=flags["upstream"].url,
        host=host,
        port=port,
        rules=flags["rules"],
        preview_rules=flags["preview_rules"],
        default_thinking=THINKING[flags["default_thinking_mode"]],
        engine=flags["engine"],
        api_key=api_key(),
        max_body=int(flags["max_body_mb"] * MB),
        max_held=int(flags["max_held_mb"] * MB),
        max_bodies=int(flags["max_bodies_mb"] * MB),
        max_reply=int(flags["max_reply_mb"] * MB),
        drain_timeout=flags["drain_timeout"],
        store=flags["store"],
        store_bytes=None if flags["store_mb"] is None else int(flags["store_mb"] * MB),
        store_seconds=flags["store_hours"] * _HOUR,
        capture=flags["capture"],
    )
