"""`sidecar serve` as a process: its flags, its log and its signals."""

import asyncio
import json
import signal
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.cli.serve import serve
from tests.support.engine import Say, ScriptedEngine
from tests.support.serving import ROOT, TOOLS, chat, command, events, eventually, said

UPSTREAM = ["--upstream", "http://127.0.0.1:1"]


@pytest.fixture
async def engine():
    async with ScriptedEngine() as engine:
        yield engine


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--default-thinking-mode", "sometimes"),
        ("--engine", "tgi"),
        ("--workers", "0"),
        ("--listen", "127.0.0.1:http"),
        ("--listen", "127.0.0.1:99999"),
        ("--upstream", "ftp://localhost"),
        ("--max-body-mb", "0"),
        ("--max-body-mb", "nan"),
        ("--drain-timeout", "-1"),
        ("--log-format", "xml"),
    ],
)
def test_a_bad_value_exits_2_from_a_flag_or_its_variable(flag, value):
    rest = [] if flag == "--upstream" else UPSTREAM
    variable = "SIDECAR_" + flag[2:].upper().replace("-", "_")
    for arguments, env in ([flag, value], {}), ([], {variable: value}):
        result = CliRunner().invoke(main, ["serve", *rest, *arguments], env=env)
        assert result.exit_code == 2 and flag in result.output


def test_the_default_is_loopback():
    assert serve.make_context("serve", list(UPSTREAM)).params["listen"] == ("127.0.0.1", 8080)


def test_every_flag_is_in_the_manual_and_its_variable_in_the_help():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    shown = CliRunner().invoke(main, ["serve", "--help"], terminal_width=200).output
    assert [flag.name for flag in serve.params if flag.opts[0] not in manual or flag.envvar not in shown] == []


def test_a_taken_port_or_broken_rules_exit_1_with_the_cause(tmp_path):
    (tmp_path / "site.rules").write_text("default thinking sometimes")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        start = [sys.executable, "-m", "sidecar", "serve", *UPSTREAM, f"--listen=127.0.0.1:{taken.getsockname()[1]}"]
        for more, cause in ([], "already in use"), (["--rules", tmp_path / "site.rules"], "site.rules:1:"):
            result = subprocess.run([*start, *more], cwd=ROOT, capture_output=True, text=True, timeout=30)
            assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


async def test_variables_set_the_default_thinking_mode_and_a_json_log_without_secrets(engine, tmp_path):
    variables = {
        "SIDECAR_UPSTREAM": f"http://user:hunter1@127.0.0.1:{engine.port}/v1",
        "SIDECAR_UPSTREAM_API_KEY": "hunter2",
        "SIDECAR_DEFAULT_THINKING_MODE": "disabled",
        "SIDECAR_LOG_FORMAT": "json",
    }
    async with command(tmp_path, **variables) as client:
        await client.ask_raw(headers="authorization: Bearer hunter3\x00\r\n")
        response = await client.ask(chat("hunter4"), headers={"authorization": "Bearer hunter5"})
        await client.ask(chat(thinking=True))
        client.process.terminate()
        assert await client.process.wait() == 0
    assert [request.json["chat_template_kwargs"]["thinking"] for request in engine.requests] == [False, True]
    lines = [json.loads(line) for line in client.log().splitlines()]
    assert [line["outcome"] for line in lines if line.get("id") == response.headers["x-request-id"]] == ["ok"]
    assert "hunter" not in client.log()


async def test_serving_imports_nothing_heavy(engine, tmp_path):
    async with command(tmp_path, "--upstream", engine.url, PYTHONPROFILEIMPORTTIME="1") as client:
        await client.ask(chat(tools=TOOLS, tool_choice="required"))
    imported = {line.rpartition("|")[2].strip() for line in client.log().splitlines()}
    assert "uvloop" in imported and not imported & {"torch", "transformers", "xgrammar", "tabulate", "tqdm"}


async def test_sighup_reloads(engine, tmp_path):
    (tmp_path / "site.rules").write_text("default thinking on")
    async with command(tmp_path, "--upstream", engine.url, "--rules", tmp_path / "site.rules") as client:
        client.process.send_signal(signal.SIGHUP)
        await eventually(lambda: "rules reloaded" in client.log())
        assert (await client.ask(chat())).status == 200


async def test_sigterm_turns_readiness_off_lets_a_stream_finish_and_exits_0(engine, tmp_path):
    go_on = asyncio.Event()
    engine.say("</think>", "Hello", go_on, " there")
    async with command(tmp_path, "--upstream", engine.url) as client, client.post(chat(stream=True)) as response:
        first = await response.content.readuntil(b"Hello")
        client.process.terminate()
        await eventually(lambda: "stopping" in client.log())
        statuses = [(await client.get(path)).status for path in ("/_sidecar/ready", "/health", "/_sidecar/health")]
        assert statuses == [503, 503, 200]
        assert (await client.ask(chat())).status == 503
        go_on.set()
        assert said(first + await response.content.read()) == "Hello there"
        assert await client.process.wait() == 0


async def test_at_the_deadline_what_is_left_gets_an_error_and_the_exit_is_still_0(engine, tmp_path):
    never = asyncio.Event()
    engine.script(Say(*["x" * 100_000] * 200), Say("</think>", "Hello <|tool", never))
    async with command(tmp_path, "--upstream", engine.url, "--drain-timeout", 0.2) as client:
        _, stalled = await client.send_raw(body=chat(stream=True))
        await eventually(lambda: engine.requests)
        stream, whole = (asyncio.create_task(client.ask(chat(stream=way, tools=TOOLS))) for way in (True, False))
        await eventually(lambda: len(engine.requests) == 3)
        client.process.terminate()
        data = (await stream).data
        assert said(data) == "Hello <|tool" and "shutting down" in events(data)[-1]["error"]["message"]
        assert (await whole).status == 503
        assert await client.process.wait() == 0
        stalled.close()
    assert client.log().count("outcome=sidecar_error") == 3 and " ERROR " not in client.log()


async def test_a_second_ctrl_c_does_not_wait(engine, tmp_path):
    engine.say("Hm", asyncio.Event())
    async with command(tmp_path, "--upstream", engine.url) as client, client.post(chat(stream=True)) as response:
        client.process.send_signal(signal.SIGINT)
        await eventually(lambda: "stopping" in client.log())
        client.process.send_signal(signal.SIGINT)
        assert "error" in events(await response.content.read())[-1]
        assert await client.process.wait() == 0
