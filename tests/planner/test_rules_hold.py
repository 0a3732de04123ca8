"""A rule holds on every open route and against every spelling that an engine reads, or it is reported."""

import json

import pytest

from sidecar.errors import RequestError
from sidecar.formats import Start
from sidecar.planner import ALIAS_ROUTES, Amendments, plan_attempt, plan_request, unmet_rules
from sidecar.planner.plan import AdditionKind
from sidecar.rules import parse_rules
from tests.planner.planning import BARE, KIMI, PARSING, SMOL, VLLM_PARSING, decided, engine, plan, sent

KWARGS = "chat_template_kwargs"
K3 = "moonshotai/Kimi-K3"
STRICT = engine(has="reasoning", strict_thinking=True, reasoning_parser="kimi_k2")


def test_an_effort_of_off_is_none():
    assert decided("thinking", reasoning_effort="off") == "off"


@pytest.mark.parametrize("rules", ["force effort low", "limit effort low"])
@pytest.mark.parametrize(
    "fields",
    [{"reasoning": {"reasoning_effort": "high"}}, {KWARGS: {"thinking_effort": "high"}}, {"reasoning_effort": "0.9"}],
)
def test_no_spelling_of_an_effort_passes_a_rule(rules, fields):
    body = sent(rules, model=K3, **fields)
    assert (body["reasoning_effort"], body[KWARGS]["thinking_effort"], "reasoning" in body) == ("low", "low", False)


def test_a_summary_does_not_imply_an_effort_past_a_limit():
    body = sent("limit effort low", PARSING, "/v1/responses", reasoning={"summary": "auto"})
    assert body["reasoning"] == {"summary": "auto", "effort": None}


@pytest.mark.parametrize(
    ("rules", "fields", "effort"),
    [
        ("limit effort high", {"model": K3}, "high"),
        ("limit effort max", {"model": K3}, None),
        ("limit effort high default effort low", {"model": K3}, "low"),
        ("limit effort low", {}, None),
    ],
)
def test_a_limit_caps_the_effort_that_a_model_would_choose(rules, fields, effort):
    assert sent(rules, **fields).get("reasoning_effort") == effort


def test_a_limit_caps_top_p_in_a_request_that_gives_none():
    assert sent("limit top_p 0.9")["top_p"] == 0.9


def test_the_nearest_effort_stays_under_a_limit_or_is_reported():
    assert sent("limit effort medium", model=K3, reasoning_effort="max")["reasoning_effort"] == "low"
    [line] = plan("limit effort minimal", model=K3, reasoning_effort="max").unmet
    assert line.startswith("a.rules:1: limit effort minimal, but")


@pytest.mark.parametrize("value", [True, "yes"])
def test_reasoning_enable_switches_thinking(value):
    assert plan(model="deepseek-ai/DeepSeek-V3.1", reasoning={"enable": value}).parse_options.start is Start.INSIDE


@pytest.mark.parametrize(("asked", "value"), [(100, 100), (9000, 4096), (-1, 4096)])
def test_sglangs_own_budget_is_limited_and_never_raised(asked, value):
    body = sent("limit thinking_budget 4096", STRICT, custom_params={"thinking_budget": asked})
    assert body["custom_params"] == {"thinking_budget": value}


@pytest.mark.parametrize("parser", ["deepseek-r1", "gpt-oss", "nemotron_3", "gemma4", "mistral", "minimax-m3", "kimi"])
def test_a_budget_that_sglangs_parser_cannot_count_is_left_to_the_sidecar(parser):
    made = plan("force thinking_budget 7", engine(has="reasoning", strict_thinking=True, reasoning_parser=parser))
    assert (made.retry.budget.tokens, b"custom_params" in made.body) == (7, False)


@pytest.mark.parametrize(
    ("on", "route", "rule", "holds"),
    [
        (PARSING, "/v1/responses", "seed 1", False),
        (PARSING, "/v1/responses", "min_p 0.1", True),
        (PARSING, "/v1/messages", "min_p 0.1", False),
        (PARSING, "/v1/messages", "min_tokens 2", False),
        (VLLM_PARSING, "/v1/responses", "seed 1", True),
        (engine("vllm", "reasoning tools", version="0.35.0"), "/v1/responses", "min_tokens 2", False),
        (VLLM_PARSING, "/v1/messages", "min_tokens 2", True),
        (VLLM_PARSING, "/v1/messages", "presence_penalty 1", False),
    ],
)
def test_a_setting_is_written_where_the_engine_reads_it_and_else_reported(on, route, rule, holds):
    made = plan(f"force {rule}", on, route)
    assert (rule.split()[0] in json.loads(made.body), not made.unmet) == (holds, holds)


def test_rules_hold_on_generate_for_each_set_of_parameters():
    params = [{"max_new_tokens": 900}, {"max_new_tokens": None}, {}]
    body = sent("limit max_tokens 200\nforce seed 1", route="/generate", text=["a", "b", "c"], sampling_params=params)
    capped = {"max_new_tokens": 200, "sampling_seed": 1}
    assert body["sampling_params"] == [capped, capped, {"sampling_seed": 1}]


@pytest.mark.parametrize("fields", [{"route": "/generate"}, {"route": "/v1/completions"}, {"input_ids": [1]}])
def test_forced_thinking_is_reported_where_the_client_wrote_the_prompt(fields):
    assert plan("force thinking off", **fields).unmet[0].startswith("a.rules:1: force thinking off, but")


def test_an_exposed_route_that_no_rule_reaches_is_reported():
    rules = parse_rules({"a.rules": 'limit max_tokens 9\nexpose "/api/*"'})
    assert (
        "a.rules:1: limit max_tokens, but no rule applies on /api/chat"
        in unmet_rules(rules, engine(roots={KIMI: KIMI}))[0]
    )


def test_a_number_in_quotes_is_taken_as_the_engines_take_it_and_limited():
    assert [sent("limit max_tokens 9", max_tokens=given)["max_tokens"] for given in ("5", "50")] == ["5", 9]


@pytest.mark.parametrize("route", sorted(ALIAS_ROUTES))
def test_an_alias_is_resolved_where_nothing_is_generated_and_no_body_is_refused(route):
    rules = parse_rules({"a.rules": f'alias "fast" = "{KIMI}" {{ force temperature 0 }}'})
    assert json.loads(plan_request(route, b'{"model": "fast"}', rules, VLLM_PARSING).body) == {"model": KIMI}
    assert plan_request(route, b"[1", rules, VLLM_PARSING).body == b"[1"


def test_more_stop_strings_than_vllm_takes_are_reported_and_requests_still_work():
    rules = 'default stop ["a", "b", "c", "d", "e"]'
    assert (len(sent(rules, VLLM_PARSING)["stop"]), len(sent(rules, BARE)["stop"])) == (4, 5)
    [line] = unmet_rules(parse_rules({"a.rules": rules}), engine("vllm", roots={KIMI: KIMI}))
    assert line.startswith("a.rules:1: stop lists 5, but")


@pytest.mark.parametrize("strength", ["default", "force"])
def test_the_narrower_of_thinking_on_and_effort_none_wins(strength):
    template = f'{strength} {{}}\nalias "a" = "{KIMI}" {{{{ {strength} {{}} }}}}'
    assert decided("thinking", template.format("thinking on", "effort none"), model="a") == "off"
    assert decided("thinking", template.format("effort none", "thinking on"), model="a") == "on"


def test_a_rules_place_may_hold_any_words():
    rules = parse_rules({"work at home/a.rules": "force thinking off"})
    made = plan_request("/v1/messages", json.dumps({"model": KIMI}).encode(), rules, BARE)
    assert made.unmet[0].startswith("work at home/a.rules:1: thinking off, but")


def test_taking_out_a_prompt_switch_leaves_none_behind():
    messages = [{"role": "system", "content": "/no_" * 500 + "think" * 500}]
    text = sent("force thinking on", model=SMOL, messages=messages)["messages"][0]["content"]
    assert ("/no_think" in text, "/think" in text) == (False, False)


def test_a_resend_keeps_the_default_that_stands_beside_a_limit():
    first = plan("default temperature 0.2  limit temperature 0.9  default seed 1")
    again = json.loads(plan_attempt(first.request, Amendments(without=frozenset({AdditionKind.DEFAULTS}))).body)
    assert (again["temperature"], again.get("seed")) == (0.2, None)


@pytest.mark.parametrize("strength", ["force", "limit"])
def test_asking_for_logprobs_does_not_lift_a_budget(strength):
    rules = f"structural_tag off  {strength} thinking_budget 50"
    with pytest.raises(RequestError, match="cap thinking at 50 tokens"):
        plan(rules, PARSING, logprobs=True)
    assert sent(rules, PARSING, logprobs=True, max_tokens=50)["logprobs"]
    assert sent(rules, VLLM_PARSING, logprobs=True)["thinking_token_budget"] == 50
