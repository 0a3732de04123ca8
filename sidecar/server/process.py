"""Runs one server as a whole process: its event loop, its signals and its tuning."""

import asyncio
import contextlib
import ctypes
import gc
import resource
import signal
import socket
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvloop

from sidecar.server.app import Sidecar
from sidecar.server.settings import MB, Settings
from sidecar.server.watch.rules import WatchedRules

SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Crew:
    """What ties a worker to its supervisor."""

    shared: Path
    """A folder for metrics, and for the default store."""
    line: socket.socket
    """Takes a byte for each reload, which is an index into `WatchedRules.each`, and closes when the supervisor dies."""


def serve(settings: Settings, rules: WatchedRules, listener: socket.socket, crew: Crew | None = None) -> None:
    """Serve until SIGTERM or SIGINT, then drain. The caller may block `SIGNALS`, so that none comes too early."""
    _tune()
    uvloop.run(_serve(settings, rules, listener, crew))


async def _serve(settings: Settings, rules: WatchedRules, listener: socket.socket, crew: Crew | None) -> None:
    loop = asyncio.get_running_loop()
    stop, hurry = asyncio.Event(), asyncio.Event()

    def interrupted() -> None:
        stop.set()
        loop.add_signal_handler(signal.SIGINT, hurry.set)

    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, interrupted)
    loop.add_signal_handler(signal.SIGHUP, rules.request_reload)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    if crew is not None:
        _join(crew, rules, stop)

    async with Sidecar(settings, rules, listener, crew.shared if crew else None) as sidecar:
        await stop.wait()
        waits = [asyncio.create_task(sidecar.drain(settings.drain_timeout)), asyncio.create_task(hurry.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
    for number in SIGNALS:  # a late signal must not spoil the exit status
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_IGN)


def _join(crew: Crew, rules: WatchedRules, stop: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def orphaned() -> None:
        loop.remove_reader(crew.line.fileno())
        stop.set()

    def reloaded(index: int, success: bool) -> None:
        if success:
            with contextlib.suppress(OSError):
                crew.line.send(bytes([index]))

    crew.line.setblocking(False)
    loop.add_reader(crew.line.fileno(), orphaned)
    for index, watched in enumerate(rules.each):
        watched.on_reload.append(partial(reloaded, index))


def _tune() -> None:
    # A stream takes two descriptors, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # Left alone, glibc maps each large buffer afresh, and every copy of a long prompt pays for its page faults.
    with contextlib.suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 * MB)
        mallopt(_M_TRIM_THRESHOLD, 16 * MB)
    # What is loaded by now stays for good, and a request leaves few cycles.
    gc.freeze()
    gc.set_threshold(10_000, 10, 10)
