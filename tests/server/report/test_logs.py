import json
import logging
import os
import re

from sidecar.server.report import log as logs
from sidecar.server.report.record import Record


def entry(message, **extra):
    return logging.makeLogRecord({"msg": message, "levelname": "INFO", **extra})


def test_a_value_cannot_pass_for_another_field_or_line():
    request = Record("GET", "my id", path="/a b\n", planned=True, model='a outcome=ok\n"')
    line = logs.Lines("text").format(logs.RequestLine(logging.INFO, request))
    assert " path=/a%20b%0A " in line and r' model="a outcome=ok\n\"" ' in line and "my id" not in line


def test_text_and_json_have_the_same_fields():
    request = Record("POST", "r1", planned=True, model="m", notes=["retried"], cause="why", first_token=1.0)
    text, as_json = (logs.Lines(style).format(logs.RequestLine(logging.INFO, request)) for style in ("text", "json"))
    assert ["time", "level", "message", *re.findall(r"(\w+)=", text)] == list(json.loads(as_json))


def test_a_message_cannot_forge_a_line_or_drive_the_terminal():
    assert logs.Lines("text").format(entry("a\nb\x1b[2J\r")).endswith("INFO a\n    b\\x1b[2J\\r")


def test_a_json_line_is_one_line_whatever_it_holds():
    line = logs.Lines("json").format(entry("a\nb\ud83d"))
    assert "\n" not in line and json.loads(line)["message"] == "a\nb\ud83d"


def test_an_exceptions_message_stays_out():
    prompt = "my secret"
    try:
        raise KeyError(prompt)
    except KeyError as error:
        line = logs.Lines("text").format(entry("failed", exc_info=(KeyError, error, error.__traceback__)))
    assert "KeyError" in line and "test_logs.py" in line and prompt not in line


def test_a_log_that_nobody_reads_drops_lines_and_says_so(monkeypatch):
    monkeypatch.setattr(logs, "MAX_WAITING_LINES", 100)
    reading, writing = os.pipe()
    handler = logs.Background(writing)
    for _ in range(2000):
        handler.handle(entry("x" * 1000))  # far more than a pipe holds
    with os.fdopen(reading) as pipe:
        for _ in range(100):
            pipe.readline()
        handler.handle(entry("last"))
        handler.close()
        os.close(writing)
        rest = pipe.read()
    assert "log lines were dropped" in rest and rest.endswith("last\n")
