"""`--capture`: one private file for each reply with a bad outcome. Nothing here runs without that flag."""

import contextlib
import json
import logging
import os
import re
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from sidecar import jsonio
from sidecar.captured import VERSION, Captured, CapturedAttempt, blotted, could_be_key, without_keys
from sidecar.errors import SidecarError
from sidecar.exchange import Attempt, Exchange
from sidecar.jsonio import Json
from sidecar.server.report.log import fields_of, log_fault
from sidecar.server.report.metrics import release
from sidecar.server.report.record import FAILURE_NOTES, Record
from sidecar.server.settings import MB
from sidecar.terminal import printable

log = logging.getLogger(__name__)

MAX_FILES = 200
MAX_FOLDER_BYTES = 256 * MB
MAX_REQUEST_BYTES = 8 * MB
MAX_REPLY_BYTES = 8 * MB
MAX_HELD_BYTES = 128 * MB
"""For the replies of all the requests in flight, of which any may yet go wrong."""
MAX_WAITING = 8

_NOT_BAD = ("ok", "client_closed")
_NOT_ABOUT_THE_REQUEST = (401, 403, 429)  # and anyone can cause these, which would push the real captures out
_FILE_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z-\w+-[0-9a-f]{8}\.(json|part)")


@dataclass(slots=True)
class _Recording:
    attempt: Attempt
    status: int = 0
    reply: bytearray = field(default_factory=bytearray)
    is_cut: bool = False


class RecordedExchange(Exchange):
    """Keeps what the engine is sent and what it answers, until it is handed to `Captures.finish`."""

    def __init__(self, captures: "Captures", *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.recordings: list[_Recording] = []
        self._captures = captures

    def next_attempt(self) -> Attempt | None:
        attempt = super().next_attempt()
        if attempt:
            self.recordings.append(_Recording(attempt))
        return attempt

    def engine_head(self, status: int, streamed: bool) -> None:
        self.recordings[-1].status = status
        super().engine_head(status, streamed)

    @property
    def reader(self) -> None:
        """Every read has to pass through `feed`."""

    def feed(self, data: bytes) -> bytes:
        recording, captures = self.recordings[-1], self._captures
        if not recording.is_cut:
            room = min(MAX_REPLY_BYTES - len(recording.reply), MAX_HELD_BYTES - captures.held_bytes)
            recording.reply += data[:room]
            recording.is_cut = len(data) > room
            captures.held_bytes += min(len(data), room)
        return super().feed(data)


class Captures:
    """One for a process. Files are made in a thread, and the oldest are removed to stay within the limits.

    `held_bytes` is the size of the replies in all the exchanges that are not yet released or finished.
    """

    def __init__(self, folder: Path, probe_key: str | None) -> None:
        self.held_bytes = 0
        self._folder = folder
        self._probe_keys = [probe_key] if probe_key else []
        self._writer = ThreadPoolExecutor(1, "capture")
        self._places = threading.Semaphore(MAX_WAITING)
        self._is_failing = False

    def release(self, exchange: RecordedExchange) -> None:
        self.held_bytes -= sum(len(recording.reply) for recording in exchange.recordings)

    def finish(self, exchange: RecordedExchange, record: Record, keys: list[str]) -> None:
        """The request has ended. `keys` are the client's, which must not be written."""
        recordings, request = exchange.recordings, exchange.plan.request
        self.release(exchange)
        has_reply = any(each.status and each.status not in _NOT_ABOUT_THE_REQUEST for each in recordings)
        is_bad = record.outcome not in _NOT_BAD or not FAILURE_NOTES.isdisjoint(record.notes)
        if not is_bad or not has_reply or request is None:
            return
        if len(request.body) > MAX_REQUEST_BYTES or not self._places.acquire(blocking=False):
            record.notes = {*record.notes, "capture_skipped"}
            return
        now = datetime.now(UTC)
        record.capture = f"{now:%Y%m%dT%H%M%S.%f}Z-{record.outcome}-{secrets.token_hex(4)}.json"
        hidden = [*filter(could_be_key, keys), *self._probe_keys]
        self._writer.submit(self._save, record.capture, exchange, fields_of(record), now, hidden)

    def close(self) -> None:
        """Waits for the files that are still to be written."""
        self._writer.shutdown()

    def _save(self, name: str, exchange: RecordedExchange, line: Json, now: datetime, keys: list[str]) -> None:
        try:
            self._write(name, msgspec.json.format(jsonio.dumps(_document(exchange, line, now, keys))))
            self._prune()
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                cure = "free some space there, or give --capture another folder"
                log.warning("replies are not being captured in %s: %s; %s", self._folder, error.strerror, cure)
            self._is_failing = True
        except RecursionError:
            log.info("%s is not written: its request is nested too deeply", name)
        except Exception as fault:
            log_fault(log, f"writing {name} failed", fault)
        finally:
            self._places.release()

    def _write(self, name: str, data: bytes) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = (self._folder / name).with_suffix(".part")
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
            draft.replace(self._folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def _prune(self) -> None:
        """Only files with a capture's name are touched. Other workers may be removing the same ones."""
        newest_first = sorted(filter(_FILE_NAME.fullmatch, os.listdir(self._folder)), reverse=True)
        total = 0
        for count, name in enumerate(newest_first, start=1):
            with contextlib.suppress(FileNotFoundError):
                total += (self._folder / name).stat().st_size
                if count > MAX_FILES or total > MAX_FOLDER_BYTES:
                    (self._folder / name).unlink()


def prepare_folder(folder: Path) -> None:
    """At the start, so that a wrong path is not first noticed when a reply is lost."""
    shown = printable(str(folder))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SidecarError(f"--capture {shown}: {error.strerror}; name a folder that this user can write") from None
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise SidecarError(f"--capture {shown}: no permission; name a folder that this user can write")


def _document(exchange: RecordedExchange, line: Json, now: datetime, keys: list[str]) -> Json:
    plan, request = exchange.plan, exchange.plan.request
    assert request is not None
    captured = Captured(
        sidecar_capture=VERSION,
        sidecar=release(),
        time=now.isoformat(timespec="milliseconds"),
        log=line,
        engine=request.engine.facts(),
        default_thinking=request.default_thinking,
        decisions={name: str(each) for name, each in plan.decisions.items()},
        route=request.route,
        request=without_keys(json.loads(request.body), keys),
        attempts=[_attempt(recording, keys) for recording in exchange.recordings],
    )
    document: Json = blotted(msgspec.to_builtins(captured), keys)
    return document


def _attempt(recording: _Recording, keys: list[str]) -> CapturedAttempt:
    attempt = recording.attempt
    return CapturedAttempt(
        path=attempt.path,
        purpose=attempt.purpose.name.lower(),
        sent=without_keys(json.loads(attempt.body), keys),
        status=recording.status,
        reply=recording.reply.decode(errors="replace"),
        reply_is_cut=recording.is_cut,
    )
