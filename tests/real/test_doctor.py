"""`sidecar doctor` names what is wrong with each real engine, and nothing else."""

import json

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from tests.real.setups import CALL, END, FOUR, RENAMED, REQUIRED, WRONG, WRONG_FOR_TOOLS


def doctor(setup, *arguments):
    result = CliRunner().invoke(main, ["doctor", "--upstream", setup.url, "--json", *map(str, arguments)])
    return result.exit_code, json.loads(result.stdout)


def cures(report):
    return {finding["code"]: finding["flags"] for finding in report["findings"]}


def statuses(report, column):
    """Less the last check: no toy has been taught what a tool's result is."""
    return [check[column]["status"] for check in report["checks"] if check["name"] != "second tool turn"]


def with_its_rules(setup, report, folder):
    rules = folder / "cure.rules"
    rules.write_text("# cures\n" + "\n".join(finding["rules"] or "" for finding in report["findings"]))
    return doctor(setup, "--rules", rules)[1]


def tool_flags(setup):
    return "--tool-call-parser kimi_k2" + " --enable-auto-tool-choice" * (setup.kind == "vllm")


def test_missing_parsers_are_found_exactly_where_they_are_missing(setup):
    code, report = doctor(setup)
    missing = {"missing_reasoning_parser": "--reasoning-parser kimi_k2", "missing_tool_parser": tool_flags(setup)}
    calls_again = report["checks"][-1]["through"]["status"] == "fail"
    assert code == int(calls_again)
    parser_findings = [finding for finding in report["findings"] if finding["code"].endswith("_parser")]
    assert cures({"findings": parser_findings}) == ({} if setup.has_parsers else missing)
    assert all(finding["mended"] and finding["rules"] is None for finding in parser_findings)
    assert "fail" not in statuses(report, "through")
    if setup.kind == "sglang":  # vLLM's toy has random weights, so most of its answers prove nothing
        assert statuses(report, "through")[:6] == ["pass"] * 6
        assert statuses(report, "bare").count("fail") == (0 if setup.has_parsers else 4)


@pytest.mark.on(FOUR[2], FOUR[3])
@pytest.mark.parametrize(("answer", "status"), [("Paris", "pass"), ("Let me see. " * 14, "fail")])
def test_the_answer_after_a_budget_is_judged(setup, tmp_path, answer, status):
    script = {"script": ["France a b c d e f g h i j k l m n o p q r s t u v w x y z", "</think>", answer]}
    rules = tmp_path / "a.rules"
    rules.write_text(f"default field.vllm_xargs {json.dumps(script)}")
    _, report = doctor(setup, "--rules", rules, "--max-tokens", 60)
    assert report["checks"][6]["through"]["status"] == status


@pytest.mark.on(*WRONG)
def test_the_wrong_reasoning_parser_is_named(setup):
    code, report = doctor(setup)
    assert (code, cures(report)["wrong_reasoning_parser"]) == (1, "--reasoning-parser kimi_k2")


@pytest.mark.on(WRONG[0], WRONG_FOR_TOOLS)
def test_the_wrong_tool_parser_is_named_and_the_printed_rules_cure_it(setup, tmp_path):
    _, report = doctor(setup)
    assert cures(report)["wrong_tool_parser"] == tool_flags(setup)
    assert ("wrong_reasoning_parser" in cures(report)) == (setup in WRONG)
    assert "fail" not in statuses(with_its_rules(setup, report, tmp_path), "through")[:6]


@pytest.mark.on(RENAMED)
def test_a_model_with_an_unknown_name_is_recognised_by_its_prompt(setup, tmp_path):
    _, report = doctor(setup)
    assert "unknown_model" in cures(report)
    assert report["recognised"]["tool_parser"] == "hermes"
    cured = with_its_rules(setup, report, tmp_path)
    assert set(cures(cured)) == {"missing_reasoning_parser", "missing_tool_parser"}
    assert cured["checks"][4]["through"]["status"] == "pass"


def replayed(setup, folder, stream, *segments):
    path = folder / "request.json"
    path.write_text(json.dumps({**REQUIRED, "tool_choice": "auto", "stream": stream, **setup.wishing(*segments)}))
    return doctor(setup, "--request", path)


def test_a_replay_shows_the_raw_generation(setup, stream, tmp_path):
    code, report = replayed(setup, tmp_path, stream, "Zürich.", "</think>", CALL)
    assert report["raw"] == "Zürich.</think>" + CALL
    assert (code, report["at_fault"]) == ((0, None) if setup.has_parsers else (1, "engine_parser"))


def test_a_replay_blames_the_model_for_a_malformed_call(setup, stream, tmp_path):
    code, report = replayed(setup, tmp_path, stream, "Hm.", "</think>", CALL.replace('"unit":', '"unit"'))
    assert (code, report["at_fault"]) == (1, "model")


@pytest.mark.on(FOUR[1])
def test_a_replay_blames_an_engine_that_takes_a_draft_for_a_call(setup, stream, tmp_path):
    _, report = replayed(setup, tmp_path, stream, "Draft: ", CALL, "</think>", "No.", END)
    assert report["at_fault"] == "engine_parser"


@pytest.mark.on(*WRONG, WRONG_FOR_TOOLS)
def test_a_replay_blames_the_wrong_parser(setup, stream, tmp_path):
    _, report = replayed(setup, tmp_path, stream, "Hm.", "</think>", CALL)
    assert report["at_fault"] == "engine_parser"
    assert report["sidecar_reply"] == report["raw_parsed"]
