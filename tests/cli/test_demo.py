import asyncio
import json
import re
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.commands.demo.recording import TOOLS, WEATHER, replay_engine
from sidecar.engines.client import Client, new_session
from tests.support.serving import CHAT, ROOT, chat


def test_each_scene_is_wrong_without_the_sidecar_and_right_with_it():
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 0
    assert "replays output recorded from SGLang" in result.stdout
    scenes = re.findall(r"Without the sidecar\n(.*?)With the sidecar\n(.*?)\n\n", result.stdout, re.S)
    fields = [[re.findall(r"^ +(reasoning|content|tool call|error)", half, re.M) for half in scene] for scene in scenes]
    assert fields == [
        [["content"], ["reasoning", "content"]],
        [["content"], ["reasoning", "tool call"]],
        [["content"], ["reasoning", "tool call"]],
        [["content"], ["content"]],
    ]
    assert ["</think>" in without for without, _ in scenes] == [True, True, False, True]
    assert not any("<" in mended for _, mended in scenes)


def test_the_demo_loads_no_torch():
    script = "import sys, sidecar.cli as c; c.main(['demo'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True).returncode == 0


async def test_serve_keeps_both_up_until_it_is_stopped():
    command = (sys.executable, "-m", "sidecar", "demo", "--serve")
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=asyncio.subprocess.PIPE)
    try:
        printed = await asyncio.wait_for(process.stdout.readuntil(b"Ctrl-C"), 30)
        engine, sidecar = re.findall(r"is at (\S+)", printed.decode())
        async with new_session() as session:
            request = chat(WEATHER, tools=TOOLS)
            bare, mended = [(await Client(session, url).post(CHAT, request)).message for url in (engine, sidecar)]
        assert "<|tool_call_begin|>" in bare["content"]
        assert json.loads(mended["tool_calls"][0]["function"]["arguments"])["location"] == "Tokyo"
    finally:
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 0


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "JSON"),
        ({"messages": []}, "messages"),
        (chat(response_format={"type": "json_object"}), "no recording"),
        (chat(tools=[{"type": "function", "function": {"name": "other"}}]), "only for a tool named get_weather"),
    ],
)
async def test_the_engine_says_what_it_has_no_recording_of(body, cause):
    async with replay_engine() as url, new_session() as session:
        answer = await Client(session, url).post(CHAT, body)
    assert (answer.status, cause in answer.error) == (400, True)
