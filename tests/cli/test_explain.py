import asyncio
import json
import re

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from tests.rules.support import EXAMPLE
from tests.support.engine import ScriptedEngine

HELLO = [{"role": "user", "content": "Hello"}]
FAST = {"model": "kimi-fast", "messages": HELLO, "thinking": True, "max_tokens": 50000}
REQUIRED = {
    "model": "moonshotai/Kimi-K2.6",
    "messages": HELLO,
    "tools": [{"type": "function", "function": {"name": "f"}}],
    "tool_choice": "required",
}


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(request, *options, rules=EXAMPLE):
        (tmp_path / "my.rules").write_text(rules)
        (tmp_path / "request.json").write_text(json.dumps(request))
        return CliRunner().invoke(main, ["explain", "request.json", "--rules", "my.rules", *options])

    return run


def test_each_decision_comes_with_its_reason_and_then_the_body(explain):
    table, body = explain(FAST, "--engine", "sglang").stdout.split("Body for POST /v1/chat/completions:")

    assert re.search(r"^thinking +off +.*my\.rules:17.*\n +overruled: .*thinking", table, re.MULTILINE)
    assert re.search(r"^temperature +0\.6 +.*my\.rules:11", table, re.MULTILINE)
    assert re.search(r"^max_tokens +32768 +.*my\.rules:2\b.*\n +overruled: .*50000", table, re.MULTILINE)
    assert json.loads(body)["chat_template_kwargs"]["thinking"] is False


def test_json_for_scripts(explain):
    report = json.loads(explain(FAST, "--engine", "vllm", "--json").stdout)

    assert report["decisions"]["thinking"]["value"] == "off"
    assert "my.rules:17" in report["decisions"]["thinking"]["why"]
    assert (report["engine"]["kind"], report["body"]["model"]) == ("vllm", "moonshotai/Kimi-K2.6")


@pytest.mark.parametrize(("has", "owner"), [("", "sidecar"), ("tools", "sidecar"), ("Reasoning, tools", "engine")])
def test_the_engines_parsers_decide_the_owner(explain, has, owner):
    report = json.loads(explain(REQUIRED, "--engine", "sglang", "--engine-has", has, "--json").stdout)

    assert report["decisions"]["reasoning_owner"]["value"] == owner


async def test_a_live_engine_is_probed_and_not_sent_the_request(explain):
    async with ScriptedEngine(reasoning_parser="kimi_k2") as engine:
        result = await asyncio.to_thread(explain, REQUIRED, "--upstream", engine.url, "--json")

    assert json.loads(result.stdout)["decisions"]["reasoning_owner"]["value"] == "engine"
    assert engine.requests == []


def test_the_default_thinking_mode(explain):
    result = explain(REQUIRED, "--engine", "vllm", "--default-thinking-mode", "disabled", "--json", rules="# none")

    assert json.loads(result.stdout)["decisions"]["thinking"]["value"] == "off"


def test_another_route(explain):
    result = explain({"model": "kimi-fast", "prompt": "Once"}, "--engine", "vllm", "--route", "/v1/completions")

    assert json.loads(result.stdout.split("Body for POST /v1/completions:")[1])["model"] == "moonshotai/Kimi-K2.6"


def test_a_rule_that_the_engine_cannot_honour_is_shown(explain):
    result = explain(REQUIRED, "--engine", "vllm", "--engine-has", "reasoning", rules="reasoning_grammar sidecar")

    assert "Rules that this engine cannot honour:\n  my.rules:1" in result.stdout


def test_a_request_that_would_be_refused(explain):
    result = explain({**FAST, "thinking": 3}, "--engine", "sglang")

    assert result.exit_code == 1
    assert "the sidecar would answer 400" in result.stderr


def test_the_requests_text_cannot_drive_the_terminal(explain):
    text = "\x1b[2J\x9b\u202e\ud800"
    shown = explain({"model": text, "messages": HELLO}, "--engine", "sglang").stdout

    assert shown.replace("\n", "").isprintable()
    assert json.loads(shown.split("completions:\n")[1])["model"] == text.replace("\ud800", "\ufffd")


@pytest.mark.parametrize(
    "options", [[], ["--engine", "vllm", "--upstream", "http://127.0.0.1"], ["--engine", "vllm", "--engine-has", "x"]]
)
def test_wrong_usage_exits_2(explain, options):
    assert explain(FAST, *options).exit_code == 2


@pytest.mark.parametrize("options", [["-H", "X-Team: search"], ["--caller", "Search"]])
def test_a_translated_request_of_a_caller(explain, options):
    rules = 'caller "search" = header "x-team" "search" when caller search { force field.priority 5 }'
    request = {"model": "moonshotai/Kimi-K2.6", "input": "Hello", "tools": [{"type": "web_search"}]}
    result = explain(request, "--engine", "vllm", "--route", "/v1/responses", *options, rules=rules)
    table, body = result.stdout.split("Body for POST /v1/chat/completions:")

    assert re.search(r"^caller +search +the caller at my\.rules:1", table, re.MULTILINE)
    assert "web_search_skipped" in table
    assert json.loads(body)["priority"] == 5
    assert "did you mean `search`?" in explain(request, "--engine", "vllm", "--caller", "serch", rules=rules).stderr


def test_the_released_keys_are_all_there(explain):
    report = json.loads(explain(REQUIRED, "--engine", "sglang", "--json").output)
    facts = "kind version models reasoning_parser tool_parser gate structural_tags thinking_budget renders_prompts"
    decided = (
        "model reasoning_parser tool_parser native_thinking reasoning_starts thinking_switch reasoning_grammar "
        "structural_tag tool_schema reasoning_field tool_stream on_missing_call thinking starts_in_reasoning "
        "tool_choice reasoning_owner tag require_reasoning"
    )
    assert report.keys() >= {"engine", "rules", "route", "decisions", "unmet", "prelude", "body"}
    assert report["engine"].keys() >= set(facts.split())
    assert report["decisions"].keys() >= set(decided.split())
    assert report["decisions"]["thinking"].keys() >= {"value", "why", "overruled"}
