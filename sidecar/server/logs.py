"""The log: text or JSON lines on standard error, which never hold a prompt or a key and never block a stream."""

import json
import logging
import os
import re
import select
import threading
import time
import traceback
from collections import deque
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec

from sidecar.server import doors
from sidecar.server.record import Record

MAX_WAITING_LINES = 20_000
GATHER_SECONDS = 0.02

_requests = logging.getLogger("sidecar.requests")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
_BARE_VALUE = re.compile(r"[\w./:@+,%=-]+", re.ASCII)


def log_request(level: int, record: Record) -> None:
    if not _requests.isEnabledFor(level):
        return
    fields: dict[str, Any] = {
        "id": record.identify(),
        "method": record.method,
        "path": record.path if record.path in doors.KNOWN else quote(record.path[:200]),
        "status": record.status or 499,
        "outcome": record.outcome,
        "ms": round((time.perf_counter() - record.began) * 1000, 1),
    }
    if record.planned:
        fields["model"] = record.model
        fields["overhead_ms"] = round(record.overhead * 1000, 2)
        if record.first_token:
            fields["first_token_ms"] = round((record.first_token - record.began) * 1000, 1)
    if record.notes:
        fields["notes"] = ",".join(sorted(record.notes))
    if record.cause:
        fields["cause"] = record.cause
    # Built by hand, since `Logger.log` walks the stack to find its caller.
    entry = logging.LogRecord(_requests.name, level, "", 0, "request", None, None)
    entry.fields = fields
    _requests.handle(entry)


def log_fault(logger: logging.Logger, what: str, fault: BaseException) -> None:
    logger.error("%s\n%s", what, _trace(fault))


def _trace(fault: BaseException) -> str:
    """Where an exception arose and its type. Its message is left out, since it may quote a prompt or a key."""
    return "".join(traceback.format_tb(fault.__traceback__, limit=-20)) + type(fault).__name__


class Lines(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        when = f"{_second(int(record.created))}.{int(record.msecs):03}Z"
        fields: dict[str, Any] | None = getattr(record, "fields", None)
        message = record.getMessage()
        if record.exc_info and record.exc_info[1]:
            message += "\n" + _trace(record.exc_info[1])
        if self._json:
            line = {"time": when, "level": record.levelname.lower(), "message": message, **(fields or {})}
            try:
                return msgspec.json.encode(line).decode()
            except UnicodeEncodeError:
                return json.dumps(line)
        if fields:
            message += "".join([f" {key}={_word(v) if type(v) is str else v}" for key, v in fields.items()])
        else:
            # Further lines are indented, so that no text can pass for a line of the log.
            message = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], message).replace("\n", "\n    ")
        return f"{when} {record.levelname} {message}"


@lru_cache(maxsize=1)
def _second(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))


def _word(value: str) -> str:
    return value if _BARE_VALUE.fullmatch(value) else json.dumps(value)


class Background(logging.Handler):
    """Writes from a thread, in batches. If nothing reads the log, lines are dropped and serving goes on."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: deque[str] = deque()
        self._dropped = 0
        self._closing = False
        self._wanted = threading.Event()
        self._writer = threading.Thread(target=self._run, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._lines) >= MAX_WAITING_LINES:
            self._dropped += 1
            return
        if self._dropped:
            lost = f"{self._dropped} log lines were dropped, because nothing was reading them"
            self._lines.append(self.format(logging.LogRecord(__name__, logging.WARNING, "", 0, lost, None, None)))
            self._dropped = 0
        try:
            self._lines.append(self.format(record))
        except Exception:
            self.handleError(record)
        if not self._wanted.is_set():
            self._wanted.set()

    def close(self) -> None:
        self._closing = True
        self._wanted.set()
        self._writer.join(timeout=1)
        super().close()

    def _run(self) -> None:
        while not self._closing or self._lines:
            if not self._closing:
                self._wanted.wait()
            self._wanted.clear()
            self._write_waiting()
            time.sleep(GATHER_SECONDS)

    def _write_waiting(self) -> None:
        batch = b""
        for _ in range(len(self._lines)):
            line = self._lines.popleft().encode("utf-8", "backslashreplace") + b"\n"
            # A pipe keeps a write of this size whole, so workers' lines do not mix.
            if len(batch) + len(line) > select.PIPE_BUF:
                self._write(batch)
                batch = b""
            batch += line
        self._write(batch)

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                time.sleep(GATHER_SECONDS)
            except OSError:
                return  # a closed pipe or a full disk


def configure(handler: logging.Handler, style: str, level: str) -> None:
    """Send the process's log to `handler`. Libraries are heard from only when something is wrong."""
    handler.setFormatter(Lines(style))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sidecar").setLevel(level.upper())
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
