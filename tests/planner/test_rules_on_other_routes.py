"""No route gets round a `force`, a `limit` or a `drop`: the rule is applied there, or the request is refused."""

import pytest

from sidecar.errors import RequestError
from sidecar.planner import CHAT
from tests.planner.planning import engine, plan, sent

GENERATE, COMPLETIONS = "/generate", "/v1/completions"
RAW_ROUTES = [(GENERATE, "text"), (COMPLETIONS, "prompt")]


@pytest.mark.parametrize(
    ("rule", "given", "member", "value"),
    [
        ("drop field.priority", {"priority": 9}, "priority", None),
        ("limit field.priority 2", {"priority": 9}, "priority", 2),
        ("force field.priority 1", {}, "priority", 1),
        ("default field.cache_salt 'a'", {}, "cache_salt", "a"),
        ("limit field.top_logprobs 2", {"top_logprobs_num": 20}, "top_logprobs_num", 2),
        ("force field.logprobs false", {"return_logprob": True}, "return_logprob", False),
        ("drop field.seed", {"sampling_params": {"sampling_seed": 1, "n": 1}}, "sampling_params", {"n": 1}),
        ("drop field.logit_bias", {"sampling_params": [{"logit_bias": {"7": 5}}, {}]}, "sampling_params", [{}, {}]),
        ("force field.custom_params.a 1", {}, "sampling_params", {"custom_params": {"a": 1}}),
        ("force field.stream_options.include_usage true", {"stream": True}, "stream_options", None),
    ],
)
def test_a_field_rule_holds_on_generate(rule, given, member, value):
    assert sent(rule, route=GENERATE, text="Once", **given).get(member) == value


def test_a_limit_on_top_logprobs_holds_on_completions():
    assert sent("limit field.top_logprobs 2", route=COMPLETIONS, prompt="Once", logprobs=20)["logprobs"] == 2


@pytest.mark.parametrize(
    ("rule", "route", "fields"),
    [
        ("force field.user 'secret'", GENERATE, {"text": "Once"}),
        ("force system_prompt 'secret'", GENERATE, {"text": "Once"}),
        ("force system_prompt 'secret'", COMPLETIONS, {"prompt": "Once"}),
        ("force system_prompt 'secret'", "/v1/chat/completions", {"input_ids": [1]}),
        ("force thinking off", GENERATE, {"text": ["Once", "Hi<think>\n"]}),
        ("limit thinking off default thinking off", COMPLETIONS, {"prompt": "Hi<think>"}),
        ("force effort none", COMPLETIONS, {"prompt": "Hi<think>"}),
        ("force thinking on", COMPLETIONS, {"prompt": "Hi<think>\n\n</think>\n"}),
        ("limit thinking_budget 50", GENERATE, {"text": "Hi<think>"}),
        ("limit thinking_budget 50", COMPLETIONS, {"prompt": "Hi<think>", "max_tokens": None}),
    ],
)
def test_a_request_that_would_get_round_a_rule_is_refused_until_its_route_is_exposed(rule, route, fields):
    with pytest.raises(RequestError, match=f'expose "{route}"') as raised:
        plan(rule, route=route, **fields)
    assert "secret" not in str(raised.value)

    assert plan(f'{rule}\nexpose "{route}"', route=route, **fields).unmet[0].startswith("a.rules:1: ")


@pytest.mark.parametrize("route", [GENERATE, CHAT])
def test_token_ids_show_their_thinking_mode_too(route):
    on = engine(endings={(8, 9): "on", (7, 7): "off"})
    with pytest.raises(RequestError, match="thinking on"):
        plan("force thinking off", on, route, input_ids=[1, 8, 9])
    assert sent("force thinking off", on, route, input_ids=[1, 7, 7])["input_ids"] == [1, 7, 7]
    assert plan(f'force thinking off expose "{route}"', on, route, input_ids=[1, 8, 9]).unmet


@pytest.mark.parametrize(("route", "member"), RAW_ROUTES)
@pytest.mark.parametrize(
    ("rule", "prompt"),
    [
        ("force thinking off", "def add(a, b):"),
        ("force thinking on", "<think>Hm.</think>"),
        ("default thinking off\ndefault system_prompt 'a'\ndefault thinking_budget 1", "Hi<think>"),
        ("limit thinking_budget 500", "Hi<think>"),
    ],
)
def test_a_prompt_that_breaks_no_rule_passes(route, member, rule, prompt):
    assert sent(rule, route=route, **{member: prompt})[member] == prompt


@pytest.mark.parametrize(
    ("rule", "route", "given", "value"),
    [
        ("drop field.priority", "/v1/embeddings", {"priority": 9}, None),
        ("limit field.priority 2", "/v1/decisions", {"priority": 9}, 2),
        ("force field.priority 1", "/v1/score", {}, 1),
        ("force field.priority 1", "/tokenize", {}, None),
    ],
)
def test_a_field_rule_holds_where_nothing_is_generated(rule, route, given, value):
    assert sent(rule, route=route, **given).get("priority") == value
