"""The doctor's own logic, before a scripted SGLang. tests/real/test_doctor.py runs it on the real engines."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from tests.support.engine import DIE, Json, Raw, Say, ScriptedEngine
from tests.support.serving import CALL_CLOSES, CALL_OPENS, TOOLS, chat

PLACE = '{"location": "Paris", "unit": "celsius"}'
KIMI_CALL = CALL_OPENS + PLACE + CALL_CLOSES
HERMES_CALL = f'<tool_call>\n{{"name": "get_weather", "arguments": {PLACE}}}\n</tool_call>'
PARSERS = {"reasoning_parser": "kimi_k2", "tool_call_parser": "kimi_k2"}


THOUGHT = "The user speaks of Paris, so let me see."


def right_answer(asked, call):
    last = asked["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    if "tools" in asked:
        return call
    if "capital" in last["content"]:
        return "Paris"
    return PLACE if "response_format" in asked else "Hello."


def model(call=KIMI_CALL, opener="", obeys_switch=True):
    """A model that answers each of the doctor's questions well, on an engine that parses nothing."""

    async def answer(request, wire):
        asked = request.json
        thinks = asked.get("chat_template_kwargs", {}).get("thinking", True) or not obeys_switch
        await Say(f"{opener}{THOUGHT}</think>" * thinks + right_answer(asked, call))(request, wire)

    return answer


def generation(raw, finish="stop", **message):
    """A whole reply, with the logprobs that give its raw text away."""
    tokens = [
        {"token": token, "bytes": list(token.encode())} for token in [*raw, *["<|im_end|>"] * (finish != "length")]
    ]
    choice = {
        "index": 0,
        "message": message or {"content": raw},
        "logprobs": {"content": tokens},
        "finish_reason": finish,
    }
    return Json({"choices": [choice]})


async def doctor(engine, *arguments, **variables):
    command = ["doctor", "--upstream", getattr(engine, "url", engine), *map(str, arguments)]
    return await asyncio.to_thread(CliRunner().invoke, main, command, env=variables)


async def report(engine, *arguments):
    return json.loads((await doctor(engine, "--json", *arguments)).stdout)


def column(found, name):
    return {check["name"]: check[name]["status"] for check in found["checks"]}


def codes(found):
    return [finding["code"] for finding in found["findings"]]


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


async def test_missing_parsers_that_the_sidecar_makes_up_for_need_no_rule_and_are_a_success():
    async with ScriptedEngine() as engine:
        engine.script(model())
        result = await doctor(engine)
    assert result.exit_code == 0
    assert "As a rule" not in result.stdout
    for text in ("SGLang 1.0.1: no reasoning parser", "fail: </think> in content", "The sidecar makes up for this."):
        assert text in result.stdout
    assert "--reasoning-parser kimi_k2\n" in result.stdout
    assert result.stdout.endswith("2 findings. Through the rules: 10 pass. `sidecar serve` needs no further rule.\n")


@pytest.mark.parametrize("name", ["house-blend", 'odd [v2] "*" \\ é\x1b[2J'])
async def test_an_unknown_model_is_recognised_by_its_output_and_the_printed_rule_cures_it(tmp_path, name):
    async with ScriptedEngine(name) as engine:
        engine.script(model(HERMES_CALL, "<think>"))
        result = await doctor(engine)
        assert result.exit_code == 1
        assert "\x1b" not in result.stdout
        found = await report(engine)
        assert codes(found) == ["unknown_model", "missing_reasoning_parser", "missing_tool_parser"]
        assert found["findings"][0]["flags"] == "--reasoning-parser qwen3 --tool-call-parser qwen"
        cured = await report(engine, "--rules", saved(tmp_path, "a.rules", found["findings"][0]["rules"]))
    assert set(column(cured, "through").values()) == {"pass"}


async def unthinking_model(request, wire):
    await Say(right_answer(request.json, HERMES_CALL))(request, wire)


@pytest.mark.parametrize("rules", ["#", "tool_parser hermes", "tool_parser hermes\nreasoning_parser qwen3"])
@pytest.mark.parametrize("name", ["house-blend", "Qwen/Qwen2.5-7B-Instruct", "Qwen/Qwen3-4B-Instruct-2507"])
async def test_a_model_that_does_not_think_is_prescribed_no_reasoning_parser(tmp_path, name, rules):
    async with ScriptedEngine(name) as engine:
        engine.script(unthinking_model)
        found = await report(engine, "--rules", saved(tmp_path, "a.rules", rules))
    assert "missing_tool_parser" in codes(found)
    assert "reasoning" not in json.dumps([(f["code"], f["rules"], f["flags"]) for f in found["findings"]])


async def test_a_rule_that_names_another_format_is_found(tmp_path):
    async with ScriptedEngine() as engine:
        engine.script(model())
        found = await report(engine, "--rules", saved(tmp_path, "a.rules", "tool_parser hermes"))
    assert codes(found)[0] == "wrong_format"
    assert "a.rules:1" in found["findings"][0]["text"]


async def test_a_failure_with_no_known_cause_is_still_a_finding():
    async with ScriptedEngine() as engine:
        engine.script(model(obeys_switch=False))
        found = await report(engine)
    assert column(found, "through")["thinking off"] == "fail"
    assert codes(found)[-1] == "check_failed"


async def test_a_rule_that_cannot_take_effect_is_a_finding(tmp_path):
    async with ScriptedEngine() as engine:
        engine.script(model())
        found = await report(engine, "--rules", saved(tmp_path, "a.rules", "reasoning_grammar engine"))
    [unmet] = [finding for finding in found["findings"] if finding["code"] == "unmet_rule"]
    assert ("reasoning_grammar auto" in unmet["rules"], unmet["flags"]) == (True, "--reasoning-parser kimi_k2")


async def test_what_a_rule_or_the_model_rules_out_is_not_run(tmp_path):
    async with ScriptedEngine() as engine:
        engine.script(model())
        found = await report(engine, "--rules", saved(tmp_path, "a.rules", "force thinking off"))
    assert found["checks"][1]["through"] == {
        "status": "not run",
        "detail": f"thinking stays off: force at {tmp_path}/a.rules:1",
    }
    async with ScriptedEngine("moonshotai/Kimi-K2-Thinking") as engine:
        engine.script(model())
        found = await report(engine)
    assert column(found, "bare")["thinking off"] == column(found, "through")["thinking off"] == "not run"


async def test_checks_that_get_no_reply_are_not_run_and_that_is_no_success():
    async with ScriptedEngine(**PARSERS) as engine:
        engine.script(Raw(DIE))
        result = await doctor(engine, "--json")
    found = json.loads(result.stdout)
    assert {*column(found, "bare").values(), *column(found, "through").values()} == {"not run"}
    assert (result.exit_code, codes(found)) == (1, ["no_reply"])


async def test_a_slow_engine_shows_progress(monkeypatch):
    monkeypatch.setattr("sidecar.cli.doctor.PROGRESS_SECONDS", 0.01)
    async with ScriptedEngine() as engine:
        engine.say(0.3, "Hello")
        assert "0 of 15 replies" in (await doctor(engine)).stderr


async def test_an_engine_that_is_down_or_locked_is_named():
    async with ScriptedEngine(api_key="sk-right") as engine:
        locked = await doctor(engine)
        assert (locked.exit_code, "SIDECAR_UPSTREAM_API_KEY" in locked.stderr) == (1, True)
        assert "Check" in (await doctor(engine, SIDECAR_UPSTREAM_API_KEY="sk-right")).stdout
        assert (
            "neither an alias nor served"
            in (await doctor(engine, "--model", "x", SIDECAR_UPSTREAM_API_KEY="sk-right")).stderr
        )
    down = await doctor(engine)
    assert (down.exit_code, "cannot be reached" in down.stderr) == (1, True)


def parsed_call(arguments=PLACE):
    return [{"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": arguments}}]


@pytest.mark.parametrize(
    ("parsers", "reply", "at_fault", "says"),
    [
        (PARSERS, generation("Hm.</think>" + KIMI_CALL, reasoning="Hm.", tool_calls=parsed_call()), None, "right"),
        (
            PARSERS,
            generation("Hm.</think>Use <tool_call>.", reasoning="Hm.", content="Use <tool_call>."),
            None,
            "right",
        ),
        ({}, generation("Hm.</think>" + KIMI_CALL), "engine_parser", "no reasoning or tool parser"),
        ({}, Say("Hm.</think>" + KIMI_CALL.replace('"unit":', '"unit"')), "model", "malformed"),
        ({}, generation("</think>"), "model", "no answer"),
        ({}, generation('Hm.</think>{"a":', "length"), "request", "token limit"),
        ({}, generation("Hm.</think>" + KIMI_CALL.replace('"unit":', '"unit"')), "model", "malformed"),
        ({}, generation("Hm.</think>" + KIMI_CALL.replace("get_weather", "other")), "model", "'other'"),
        ({}, generation("Hm."), "model", "inside its reasoning"),
        ({}, generation("Hm.</think>" + CALL_OPENS + "{", "length"), "request", "token limit"),
        ({}, generation("Hm.</think>" + HERMES_CALL), "sidecar", "tool_parser hermes"),
        (PARSERS, Say("Hi"), "unknown", "hidden"),
        ({}, Json({"message": "too long"}, 400), "request", "too long"),
        ({}, Json({"error": {"message": "on fire"}}, 500), "engine", "on fire"),
        (PARSERS, generation("Hm.</think>" + KIMI_CALL, reasoning_content="Hm."), "engine_parser", "in sidecar"),
        (
            PARSERS,
            generation("Hm.</think>" + KIMI_CALL, reasoning_content="Hm.", content=KIMI_CALL),
            "engine_parser",
            "mends",
        ),
        (
            PARSERS,
            generation("Hm.</think>" + KIMI_CALL.replace(PLACE, "{a 1]"), reasoning="Hm.", tool_calls=parsed_call()),
            "sidecar",
            "refuses a call",
        ),
    ],
)
async def test_a_replay_says_who_is_at_fault(tmp_path, parsers, reply, at_fault, says):
    async with ScriptedEngine(**parsers) as engine:
        engine.routes["/server_info"].value["version"] = "0.5.9"  # which gives logprobs, and no token ids
        engine.script(reply)
        request = saved(tmp_path, "r.json", json.dumps(chat(tools=TOOLS)))
        found, printed = await report(engine, "--request", request), await doctor(engine, "--request", request)
    assert (found["at_fault"], says in found["verdict"]) == (at_fault, True)
    assert (printed.exit_code, found["verdict"] in printed.stdout) == (int(at_fault is not None), True)
    assert (found["raw"] or "") in printed.stdout


async def test_a_request_that_the_sidecar_refuses_never_reaches_the_engine(tmp_path):
    async with ScriptedEngine() as engine:
        found = await report(engine, "--request", saved(tmp_path, "r.json", json.dumps(chat(thinking="lots"))))
    assert (found["at_fault"], "thinking must be" in found["verdict"], engine.requests) == ("request", True, [])


async def test_a_report_holds_no_key_and_overwrites_nothing(tmp_path):
    keys = {"api_key": "sk-body", "hf_token": "sk-hub", "accessToken": "sk-a", "extra_headers": {"X-Auth": "sk-head"}}
    body = chat("My key is sk-probe", **keys, user="sk-" + "a" * 20, max_tokens=9, stop_token_ids=[1])
    request, path = saved(tmp_path, "r.json", json.dumps(body)), tmp_path / "report.json"
    async with ScriptedEngine(api_key="sk-probe") as engine:
        engine.script(Json({"message": "unknown field api_key=sk-body"}, 400))
        url = engine.url.replace("//", "//user:sk-url@")
        await doctor(url, "--request", request, "--report", path, SIDECAR_UPSTREAM_API_KEY="sk-probe")
        assert (await doctor(url, "--request", request, "--report", request)).exit_code == 2
    assert "sk-" not in path.read_text()
    assert json.loads(path.read_text())["request"]["messages"][0]["content"] == "My key is [removed]"
    assert json.loads(path.read_text())["request"]["max_tokens"] == 9
    assert json.loads(request.read_text()) == body


async def replayed(folder, reply, rules, *arguments, **parsers):
    async with ScriptedEngine(**parsers) as engine:
        engine.script(reply)
        request = saved(folder, "r.json", json.dumps(chat(tools=TOOLS)))
        return await report(engine, "--request", request, "--rules", saved(folder, "a.rules", rules), *arguments)


async def test_a_wrong_fact_in_the_rules_is_the_sidecars_fault(tmp_path):
    found = await replayed(tmp_path, generation("Hm.</think>Hi"), "reasoning_starts output")
    assert (found["at_fault"], "reasoning_starts output" in found["verdict"]) == ("sidecar", True)


async def test_a_parser_that_the_rules_leave_to_the_engine_is_not_blamed(tmp_path):
    reply = generation("Hm.</think>" + KIMI_CALL, reasoning="Hm.", tool_calls=parsed_call())
    assert (await replayed(tmp_path, reply, "tool_parser engine", **PARSERS))["at_fault"] is None


async def test_logprobs_that_lack_the_end_token_lose_no_text(tmp_path):
    reply = generation("Hm.</think>Hi", reasoning="Hm.", content="Hi")
    reply.value["choices"][0]["logprobs"]["content"].pop()
    assert (await replayed(tmp_path, reply, "#", **PARSERS))["raw"] == "Hm.</think>Hi"


async def test_a_replay_under_an_alias(tmp_path):
    rules = 'alias "fast" = "moonshotai/Kimi-K2.6" { force thinking off }'
    found = await replayed(tmp_path, generation("Hi"), rules, "--model", "fast")
    assert (found["sent"]["chat_template_kwargs"]["thinking"], found["at_fault"]) == (False, None)


async def test_reasoning_that_a_rule_leaves_inline_is_no_failure(tmp_path):
    async with ScriptedEngine() as engine:
        engine.script(model())
        found = await report(engine, "--rules", saved(tmp_path, "a.rules", "reasoning_field inline"))
    assert set(column(found, "through").values()) == {"pass"}


@pytest.mark.parametrize(
    ("name", "efforts"), [("mistralai/Devstral-Small-2507", {None}), ("mistralai/Mistral-Small-4", {"high", "none"})]
)
async def test_only_a_model_with_a_switch_is_sent_an_effort(name, efforts):
    async with ScriptedEngine(name) as engine:
        await doctor(engine)
    assert {request.json.get("reasoning_effort") for request in engine.requests} == efforts
