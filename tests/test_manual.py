"""The manual's commands run, its reference is complete, and its links work. Its rule snippets are in test_examples."""

import asyncio
import json
import os
import re
import shlex
import sys

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.reply.outcomes import Fault
from sidecar.rules.options import OPTION_CHOICES, OPTIONS
from sidecar.rules.settings import SETTINGS
from tests.rules.support import EXAMPLE
from tests.support.engine import Json, ScriptedEngine
from tests.support.serving import CALL_CLOSES, CALL_OPENS, sidecar_for
from tests.test_examples import PAGES, ROOT, fenced

TURN = "<think>Hm.</think>Hello"
REQUEST = json.dumps({"model": "moonshotai/Kimi-K2.6", "messages": [{"role": "user", "content": "Hi"}]})
FILES = {
    "site.rules": EXAMPLE,
    "request.json": REQUEST,
    "FILE": REQUEST,
    "samples.jsonl": json.dumps({"messages": [{"role": "assistant", "content": TURN}]}),
    "pairs.json": json.dumps([{"chosen": TURN, "rejected": TURN}]),
}
# What each prints when it has done its work. `doctor` also exits 1, since the scripted model fails its checks.
SIGNS = {"doctor": "engine", "explain": "thinking", "learn": "[reasoning]", "repair": "1", "serve": "listening on"}


def commands(program):
    for page in PAGES:
        text = page.read_text(encoding="utf-8").replace("\\\n", "")
        lines = [line for _, block in fenced(text, "sh") for line in re.split(r"\n(?! )", block)]
        lines += [line[2:] for _, block in fenced(text, "text") for line in block.splitlines() if line.startswith("$ ")]
        for line in lines:
            words = shlex.split(line, comments=True)
            if words[:1] == [program]:
                yield pytest.param(words[1:], id=f"{page.name}: {' '.join(words[:2])}")


class Rendering:
    """A tokenizer whose tokens are characters, under a template with a reasoning block."""

    async def __call__(self, request, wire):
        asked = request.json
        if "tokens" in asked:
            return await Json({"text": "".join(map(chr, asked["tokens"]))})(request, wire)
        text = asked.get("prompt") or "".join(map(self.turn, asked["messages"]))
        if asked.get("add_generation_prompt", "messages" in asked):
            text += "<|assistant|><think>"
        return await Json({"tokens": list(map(ord, text)), "count": len(text)})(request, wire)

    def turn(self, message):
        thought = f"<think>{message.get('reasoning_content', '')}</think>" * (message["role"] == "assistant")
        return f"<|{message['role']}|>{thought}{message.get('content') or ''}<|end|>"


@pytest.mark.parametrize("arguments", list(commands("sidecar")))
async def test_a_sidecar_command(arguments, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    async with ScriptedEngine() as engine:
        engine.say("Hm.", "</think>", "Hello")
        engine.routes |= dict.fromkeys(["/tokenize", "/v1/tokenize", "/detokenize", "/v1/detokenize"], Rendering())
        here = {"http://127.0.0.1:30000": engine.url, "0.0.0.0:8080": "127.0.0.1:0"}
        arguments = [here.get(word, word) for word in arguments[: [*arguments, ">"].index(">")]]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "sidecar", *arguments),
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT), "SIDECAR_LISTEN": "127.0.0.1:0"},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        printed = b""
        if arguments[0] == "serve":
            printed = await process.stdout.readline()
            process.terminate()
        printed = (printed + (await process.communicate())[0]).decode()
    assert process.returncode in ((0, 1) if arguments[0] == "doctor" else (0,)), printed
    assert SIGNS[arguments[0]] in printed


@pytest.mark.parametrize("arguments", list(commands("curl")))
async def test_a_curl_command(arguments):
    async with ScriptedEngine("moonshotai/Kimi-K2.6") as engine, sidecar_for(engine.url) as client:
        answer = CALL_OPENS + '{"location": "Tokyo"}' + CALL_CLOSES if "get_weather" in str(arguments) else "Hello"
        engine.say("Hm.", "</think>", answer)
        words = arguments[: [*arguments, "|"].index("|")]
        words = [word.replace("http://127.0.0.1:8080", client.url) for word in words]
        words = [word.replace("MODEL", "moonshotai/Kimi-K2.6") for word in words]
        process = await asyncio.create_subprocess_exec(
            "curl", "--silent", "--fail-with-body", *words, stdout=asyncio.subprocess.PIPE
        )
        printed, _ = await process.communicate()
    assert process.returncode == 0, printed


def not_shown(names, page):
    """The names that stand in no code span of the page."""
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text())
    return set(names) - {word for span in spans for word in span.split()}


@pytest.mark.parametrize("command", ["doctor", "explain", "learn", "repair"])
def test_every_flag_is_shown(command):
    manual = "".join(page.read_text() for page in PAGES)
    flags = re.findall(r"--(?!help)[\w-]+", CliRunner().invoke(main, [command, "--help"]).stdout)
    assert flags
    assert [flag for flag in flags if flag not in manual] == []


def test_every_rule_word_is_shown():
    values = [word for choice in OPTION_CHOICES.values() for word in choice.words]
    assert not_shown([*SETTINGS, *OPTIONS, *values], "rules.md") == set()


async def test_every_metric_and_outcome_is_shown():
    async with ScriptedEngine() as engine, sidecar_for(engine.url) as client:
        scraped = (await client.get("/_sidecar/metrics")).data.decode()
    metrics = re.findall(r"^# TYPE sidecar_(\w+)", scraped, re.MULTILINE)
    assert "turns_total" in metrics
    assert not_shown([*metrics, *Fault], "monitoring.md") == set()


def test_every_make_target_that_is_named_exists():
    targets = " ".join(re.findall(r"^\.PHONY:(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)).split()
    named = {name for page in PAGES for name in re.findall(r"(?:`|^)make ([\w-]+)", page.read_text(), re.MULTILINE)}
    assert named <= set(targets)


def test_the_readme_shows_what_the_demo_prints():
    printed = " ".join(CliRunner().invoke(main, ["demo"]).stdout.split())
    (shown,) = [block for _, block in fenced(PAGES[0].read_text(), "text") if "Without the sidecar" in block]
    assert [piece for piece in shown.split("…") if " ".join(piece.split()) not in printed] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []
