"""`--capture`, and the commands that read its files."""

import asyncio
import json
import stat

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.server.report import capture
from tests.support.engine import DIE, Json, Say
from tests.support.serving import chat, eventually, sidecar_for

KEY = 'team-key-"0123456789'
PROBE_KEY = "probe-key-0123456789"
RULES = (
    'caller "search" = header "x-team" "search" when caller search { default temperature 0.25 } on_empty_answer pass'
)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "captures"


@pytest.fixture
def serving(engine, folder, rules):
    """Leaving it waits for the files."""
    engine.say("Let me", " think.", finish="length")
    return sidecar_for(engine.url, capture=folder, rules=rules(RULES), api_key=PROBE_KEY)


def files(folder):
    return sorted(folder.glob("*"))


async def run(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, main, list(map(str, arguments)))


@pytest.mark.parametrize("stream", [False, True])
async def test_a_bad_reply_is_kept_in_private_with_what_led_to_it(engine, serving, folder, stream):
    async with serving as client:
        reply = await client.ask(chat("Why?", stream=stream), headers={"x-team": "search"})
    [path] = files(folder)
    kept = json.loads(path.read_text())

    assert (stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(path.stat().st_mode)) == (0o700, 0o600)
    assert kept["request"] == chat("Why?", stream=stream)
    assert (kept["log"]["id"], kept["log"]["capture"]) == (reply.headers["x-request-id"], path.name)
    assert (kept["log"]["outcome"], kept["log"]["caller"]) == ("length_in_reasoning", "search")
    [attempt] = kept["attempts"]
    assert attempt["sent"] == engine.requests[-1].json and " think." in attempt["reply"]


async def test_a_reply_that_is_good_or_says_nothing_about_the_request_is_not_kept(engine, serving, folder):
    async with serving as client:
        engine.say("</think>", "Hello")
        await client.ask(chat())
        await client.ask(chat(tool_choice=7))
        engine.script(Json({"error": "Unauthorized"}, 401))
        await client.ask(chat())
        engine.say(DIE)
        await client.ask(chat())
    assert files(folder) == []


@pytest.mark.parametrize(
    ("route", "header"), [("/v1/chat/completions", "authorization"), ("/v1/messages", "x-api-key")]
)
async def test_no_key_is_written_wherever_it_stands(engine, serving, folder, route, header):
    engine.script(Json({"error": {"message": f"bad:\n{KEY} {PROBE_KEY} body-key"}}, 400))
    asked = chat(f"My key is{KEY}.", max_tokens=9, extra={"api_key": "body-key", KEY: 1})
    async with serving as client:
        await client.ask(asked, route, headers={header: KEY if header == "x-api-key" else f"Bearer {KEY}"})
    text = files(folder)[0].read_text()

    assert "0123456789" not in text and "body-key" not in text
    assert "My key is[removed]." in text


async def test_the_folder_and_each_reply_are_bounded_and_other_files_stay(engine, serving, folder, monkeypatch):
    monkeypatch.setattr(capture, "MAX_FILES", 2)
    monkeypatch.setattr(capture, "MAX_HELD_BYTES", 100)
    monkeypatch.setattr(capture, "MAX_REQUEST_BYTES", 1000)
    folder.mkdir()
    (folder / "0-mine.json").touch()
    async with serving as client:
        for text in ("a", "b", "c", "d" * 1000):
            await client.ask(chat(text))
        assert await client.metric("sidecar_notes_total", note="capture_skipped") == 1
    mine, *kept = files(folder)
    kept = [json.loads(path.read_text()) for path in kept]

    assert mine.name == "0-mine.json"
    assert [each["request"]["messages"][0]["content"] for each in kept] == ["b", "c"]
    assert all(len(each["attempts"][0]["reply"]) == 100 and each["attempts"][0]["reply_is_cut"] for each in kept)


async def test_a_folder_that_cannot_be_written_costs_one_warning_and_no_reply(serving, folder, caplog):
    folder.touch()
    async with serving as client:
        assert [(await client.ask(chat())).status for _ in range(3)] == [200] * 3
    assert caplog.text.count("give --capture another folder") == 1


async def test_doctor_and_explain_take_a_capture_as_its_callers_request(engine, serving, folder, tmp_path):
    async with serving as client:
        await client.ask(chat(stream=True), headers={"x-team": "search"})
        [path] = await eventually(lambda: list(folder.glob("*.json")))
    engine.say("</think>", "Hello")
    rules, report = ("--rules", tmp_path / "site.rules"), tmp_path / "report.json"
    doctor = await run("doctor", "--upstream", engine.url, "--request", path, "--report", report, *rules)
    explain = await run("explain", path, "--engine", "sglang", "--json", *rules)

    assert "length_in_reasoning" in doctor.stdout and "Let me think." in doctor.stdout
    assert engine.requests[-1].json["temperature"] == json.loads(explain.stdout)["body"]["temperature"] == 0.25
    assert json.loads(report.read_text())["captured"]["engine_replies"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(("text", "says"), [('{"sidecar_capture": 2}', "release"), ('{"sidecar_capture": 1}', "whole")])
async def test_a_capture_that_cannot_be_read_is_named(tmp_path, text, says):
    (tmp_path / "bad.json").write_text(text)
    result = await run("explain", tmp_path / "bad.json", "--engine", "vllm")

    assert result.exit_code == 1 and says in result.stderr


async def test_an_answer_that_stays_empty_is_kept_with_both_generations(engine, folder):
    engine.script(Say("Hm.", "</think>"), Say(""))
    async with sidecar_for(engine.url, capture=folder) as client:
        await client.ask(chat())
    [path] = files(folder)

    assert [each["purpose"] for each in json.loads(path.read_text())["attempts"]][:2] == ["answer", "recover"]
