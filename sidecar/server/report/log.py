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
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote

from sidecar import jsonio
from sidecar.profile import RequestSource
from sidecar.server import routes
from sidecar.server.report import causes
from sidecar.server.report.record import Record
from sidecar.terminal import printable

MAX_WAITING_LINES = 20_000
GATHER_SECONDS = 0.05
CLIENT_LEFT = 499

_requests = logging.getLogger("sidecar.requests")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_BARE_VALUE = re.compile(r"[\w./:@+,%=~-]+", re.ASCII)


class RequestLine(logging.LogRecord):
    """A request's entry. Both styles of log render `fields`, in the writer's thread."""

    def __init__(self, level: int, request: Record) -> None:
        vars(self).update(_blank_entry(level))  # far cheaper than LogRecord's own `__init__`
        self.created = time.time()
        self.msecs = self.created % 1 * 1000
        self.fields = fields_of(request)

    def getMessage(self) -> str:
        fields = self.fields
        if "notes" in fields:
            fields = {**fields, "notes": ",".join(fields["notes"])}
        pairs = [f"{name}={_as_text(value) if isinstance(value, str) else value}" for name, value in fields.items()]
        return "request " + " ".join(pairs)


@cache
def _blank_entry(level: int) -> dict[str, Any]:
    return vars(logging.LogRecord(_requests.name, level, "requests", 0, "request", None, None))


def fields_of(request: Record) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": request.identify(),
        "method": request.method,
        "path": _path(request.path),
        "status": request.status or CLIENT_LEFT,
        "outcome": request.outcome,
        "ms": round((time.perf_counter() - request.began) * 1000, 1),
    }
    if request.planned:
        fields["model"] = request.model
        fields["overhead_ms"] = round(request.overhead * 1000, 2)
        if request.first_token:
            fields["first_token_ms"] = round((request.first_token - request.began) * 1000, 1)
    if request.notes:
        fields["notes"] = sorted(request.notes)
    if request.outcome != "ok":
        fields["cause"] = request.cause or causes.OF_OUTCOME.get(request.outcome, request.outcome.replace("_", " "))
    if request.caller:
        fields["caller"] = request.caller
    if request.planned:
        _add_generation(fields, request)
    if request.traceparent and (trace := _TRACEPARENT.match(request.traceparent)):
        fields["trace_id"] = trace[1]
    if request.capture:
        fields["capture"] = request.capture
    return fields


def _add_generation(fields: dict[str, Any], request: Record) -> None:
    thinking = request.thinking
    if thinking is not None and thinking.value is not None:
        fields["thinking"] = thinking.value
        if isinstance(thinking.source, RequestSource):
            fields["thinking_by"] = thinking.source.field
        else:
            fields["thinking_by"] = thinking.origin
    for name in ("prompt_tokens", "completion_tokens", "reasoning_tokens"):
        if (count := getattr(request, name)) is not None:
            fields[name] = count
    if request.finish:
        fields["finish"] = request.finish
    fields["attempts"] = request.attempts
    fields["rules"] = request.rules


@lru_cache(maxsize=256)
def _as_text(value: str) -> str:
    """A field's value, quoted if it could pass for another field or line."""
    return value if _BARE_VALUE.fullmatch(value) else json.dumps(value)


def log_request(level: int, request: Record) -> None:
    if _requests.isEnabledFor(level):
        _requests.callHandlers(RequestLine(level, request))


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
        if self._json:
            line = {"time": when, "level": record.levelname.lower()}
            if isinstance(record, RequestLine):
                line |= {"message": "request", **record.fields}
            else:
                line["message"] = _message(record)
            return jsonio.dumps(line).decode()
        if isinstance(record, RequestLine):
            return f"{when} {record.levelname} {record.getMessage()}"
        # Further lines are indented, so that no text can pass for a line of the log.
        message = _CONTROL.sub(lambda found: printable(found[0]), _message(record)).replace("\n", "\n    ")
        return f"{when} {record.levelname} {message}"


def _message(record: logging.LogRecord) -> str:
    if record.exc_info and record.exc_info[1]:
        return f"{record.getMessage()}\n{_trace(record.exc_info[1])}"
    return record.getMessage()


@lru_cache(maxsize=1)
def _second(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))


def _path(path: str) -> str:
    if path in routes.KNOWN:
        return path
    return quote(path[:200]) or "-"


class Background(logging.Handler):
    """Formats and writes in a thread, in batches. If nothing reads the log, lines are dropped and serving goes on."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._waiting: deque[logging.LogRecord] = deque()
        self._dropped = 0
        self._closing = False
        self._wanted = threading.Event()
        self._writer = threading.Thread(target=self._run, name="log", daemon=True)
        self._writer.start()

    def handle(self, record: logging.LogRecord) -> bool:
        if len(self._waiting) >= MAX_WAITING_LINES:
            self._dropped += 1
            return False
        if self._dropped:
            lost = f"{self._dropped} log lines were dropped, because nothing was reading them: mend the log's reader"
            self._waiting.append(logging.LogRecord(__name__, logging.WARNING, "", 0, lost, None, None))
            self._dropped = 0
        self._waiting.append(record)
        if not self._wanted.is_set():
            self._wanted.set()
        return True

    def close(self) -> None:
        self._closing = True
        self._wanted.set()
        self._writer.join(timeout=1)
        super().close()

    def _run(self) -> None:
        while not self._closing or self._waiting:
            if not self._closing:
                self._wanted.wait()
            self._wanted.clear()
            self._write_waiting()
            time.sleep(GATHER_SECONDS)

    def _write_waiting(self) -> None:
        batch = b""
        for _ in range(len(self._waiting)):
            record = self._waiting.popleft()
            try:
                line = self.format(record).encode("utf-8", "backslashreplace") + b"\n"
            except Exception:
                self.handleError(record)
                continue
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
