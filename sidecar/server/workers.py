"""`--workers N`: a supervisor that forks servers onto one listening socket, passes signals on, and replaces the dead.

It runs no event loop and no thread, so that forking is safe. It keeps the last good rules, so that a worker can be
replaced while the rule file is broken.
"""

import contextlib
import logging
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path

from sidecar.errors import ConfigError
from sidecar.server import process
from sidecar.server.report.log import log_fault
from sidecar.server.settings import Settings
from sidecar.server.shared import forget_worker, leave_folder, new_folder
from sidecar.server.watch.rules import WatchedRules
from sidecar.store import open_store

log = logging.getLogger(__name__)

RESTART_SECONDS = 1.0
KILL_AFTER_DRAIN_SECONDS = 5.0


def supervise(
    settings: Settings, rules: WatchedRules, listener: socket.socket, count: int, start_log: Callable[[], None]
) -> None:
    """Serve until SIGTERM or SIGINT. Each worker first calls `start_log`."""
    shared = new_folder()
    try:
        # Or every worker would find the mistake for itself. A temporary folder that is full costs only the storing.
        if settings.store and (store := open_store(settings.store, settings.store_bytes, settings.store_seconds, None)):
            store.check()
        _Supervisor(settings, rules, listener, shared, start_log).run(count)
    finally:
        leave_folder(shared)


class _Supervisor:
    """`_workers` holds the children that are not yet reaped. Once `_stopping` is set, none is started."""

    def __init__(
        self,
        settings: Settings,
        rules: WatchedRules,
        listener: socket.socket,
        shared: Path,
        start_log: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._rules = rules
        self._listener = listener
        self._start_log = start_log
        self._line, far_end = socket.socketpair()
        self._crew = process.Crew(shared, far_end)
        self._workers: set[int] = set()
        self._stopping = False

    def run(self, count: int) -> None:
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGHUP, lambda *_: self._tell(signal.SIGHUP))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, process.SIGNALS)
        next_start = 0.0
        while not self._stopping:
            # Workers that die at once are not restarted in a tight loop.
            if len(self._workers) < count and time.monotonic() >= next_start:
                for _ in range(count - len(self._workers)):
                    self._start_worker(replacing=next_start > 0)
                next_start = time.monotonic() + RESTART_SECONDS
            if select.select([self._line], [], [], 0.1)[0]:
                for index in set(self._line.recv(4096)):
                    with contextlib.suppress(ConfigError):
                        self._rules.each[index].load()
            self._reap()
        self._wind_up()

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._tell(signal.SIGTERM)

    def _tell(self, number: int) -> None:
        for pid in list(self._workers):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _wind_up(self) -> None:
        self._listener.close()
        self._tell(signal.SIGTERM)
        deadline = time.monotonic() + self._settings.drain_timeout + KILL_AFTER_DRAIN_SECONDS
        while self._workers:
            if time.monotonic() > deadline:
                self._tell(signal.SIGKILL)
            time.sleep(0.02)
            self._reap()

    def _reap(self) -> None:
        for pid in list(self._workers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            self._workers.remove(pid)
            forget_worker(pid, self._crew.shared)
            if not self._stopping:
                code = os.waitstatus_to_exitcode(status)
                if code < 0:
                    log.warning("worker %d was killed by signal %d; starting another; check free memory", pid, -code)
                else:
                    log.warning("worker %d exited with %d; starting another; see its last lines above", pid, code)

    def _start_worker(self, replacing: bool) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, process.SIGNALS)  # until the worker has its own handlers
        try:
            pid = os.fork()
            if pid == 0:
                os._exit(self._work(replacing))
            self._workers.add(pid)
        except OSError as error:
            log.error("cannot start a worker: %s", error.strerror)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, process.SIGNALS)

    def _work(self, replacing: bool) -> int:
        try:
            self._workers.clear()
            self._line.close()
            self._start_log()
            if replacing:
                self._rules.request_reload()  # to report a broken file as the others do
            process.serve(self._settings, self._rules, self._listener, self._crew)
        except BaseException as fault:
            log_fault(log, "a worker failed", fault)
            return 1
        finally:
            leave_folder(self._crew.shared)
            logging.shutdown()
        return 0
