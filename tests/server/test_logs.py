import json
import logging
import os

from sidecar.server import logs


def entry(message, **extra):
    return logging.makeLogRecord({"msg": message, "levelname": "INFO", **extra})


def test_a_value_cannot_pass_for_another_field_or_line():
    line = logs.Lines("text").format(entry("request", fields={"model": 'a outcome=ok\n"', "status": 200}))
    assert line.endswith(r'INFO request model="a outcome=ok\n\"" status=200')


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
