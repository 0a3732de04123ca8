"""Sampling rules, budgets, aliases, and the routes whose replies are not parsed."""

import pytest

from sidecar.errors import RequestError
from sidecar.planner import unmet_rules
from sidecar.rules import parse_rules
from tests.planner.planning import BARE, KIMI, PARSING, TOOLS, VLLM_PARSING, engine, plan, sent

ALIAS = f'alias "fast" = "{KIMI}" {{ force thinking off\ndefault temperature 0.6\nlimit max_tokens 100 }}'


@pytest.mark.parametrize(
    ("rules", "asked", "value"),
    [
        ("default temperature 0.6", None, 0.6),
        ("default temperature 0.6", 0, 0),
        ("force temperature 0.6", 1, 0.6),
        ("limit temperature 0.6", 1, 0.6),
        ("limit temperature 0.6", 0.2, 0.2),
        ("limit temperature 0.6", None, 0.6),
        ("limit temperature 1", None, None),
        ("limit temperature 0.6 default temperature 0.2", None, 0.2),
        ("when thinking on and tool_choice none { default temperature 1 }\ndefault temperature 0", None, 1),
        ("when thinking off { default temperature 1 }\ndefault temperature 0", None, 0),
    ],
)
def test_a_sampling_field(rules, asked, value):
    assert sent(rules, temperature=asked)["temperature"] == value


def test_a_limit_on_length_covers_both_names_and_a_request_with_neither():
    body = sent("limit max_tokens 100", max_tokens=500, max_completion_tokens=900)
    assert (body["max_tokens"], body["max_completion_tokens"]) == (100, 100)
    assert sent("limit max_tokens 100")["max_tokens"] == 100
    assert "max_tokens" not in sent("limit max_tokens 9000", engine(context_length=4096))


def test_a_template_argument():
    rules = 'default chat_template_kwargs.a 1\nforce chat_template_kwargs.b "x"'
    assert sent(rules, chat_template_kwargs={"a": 5, "b": "y"})["chat_template_kwargs"] == {"a": 5, "b": "x"}


@pytest.mark.parametrize("name", ["max_tokens", "temperature", "n", "stream", "model", "messages", "tools"])
def test_a_wrong_type_names_the_field(name):
    with pytest.raises(RequestError, match=name) as raised:
        plan(**{name: {"a": "b"}})
    assert raised.value.param == name


def test_unknown_fields_pass_exactly():
    assert (
        b'"vendor":{"big": 1180591620717411303424, "text": "\\u00e9"}' in plan(vendor={"big": 2**70, "text": "é"}).body
    )


@pytest.mark.parametrize("fields", [{"thinking": {"budget_tokens": 7}}, {"thinking_token_budget": 7}])
def test_a_budget_goes_to_whoever_can_enforce_it(fields):
    assert sent(on=VLLM_PARSING, **fields)["thinking_token_budget"] == 7
    strict = engine(has="reasoning", strict_thinking=True)
    assert sent(on=strict, **fields)["custom_params"] == {"thinking_budget": 7}
    in_tag = plan(on=BARE, **fields)
    assert (b'"max_tokens":7' in in_tag.body, b"thinking_token_budget" in in_tag.body) == (True, False)
    assert b'"max_tokens":7' in plan(on=PARSING, **fields).body
    assert plan("structural_tag off", PARSING, logprobs=True, **fields).notes == ("budget_ignored",)


def test_a_budget_rule_that_nothing_can_enforce_is_reported():
    rules = "default thinking_budget 7\nstructural_tag off"
    assert plan(rules, PARSING, logprobs=True).unmet[0].startswith("a.rules:1: thinking_budget, but SGLang")
    assert plan(rules, PARSING, logprobs=True, thinking=False).unmet == ()


def test_an_alias_on_each_route():
    chat = plan(ALIAS, model="FAST", tools=TOOLS)
    assert (chat.alias, chat.model_label) == ("fast", "fast")
    for route, length in (
        ("/v1/chat/completions", "max_tokens"),
        ("/v1/completions", "max_tokens"),
        ("/v1/responses", "max_output_tokens"),
        ("/v1/messages", "max_tokens"),
    ):
        body = sent(ALIAS, PARSING, route, model="fast", **{length: 500})
        assert (body["model"], body["temperature"], body[length]) == (KIMI, 0.6, 100), route


def test_thinking_on_the_responses_route():
    body = sent(ALIAS, PARSING, "/v1/responses", model="fast", reasoning={"effort": "high", "summary": "auto"})
    assert (body["chat_template_kwargs"]["thinking"], body["reasoning"]) == (False, {"summary": "auto", "effort": None})


def test_thinking_on_the_messages_route_in_each_engines_spelling():
    asks = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    for on in (PARSING, VLLM_PARSING):
        assert sent("force thinking off", on, "/v1/messages", **asks)["thinking"] == {"type": "disabled"}
    assert sent("default thinking on", PARSING, "/v1/messages")["thinking"] == {"type": "enabled"}
    assert sent("default thinking on", VLLM_PARSING, "/v1/messages")["chat_template_kwargs"]["thinking"] is True
    ignored = plan("force thinking off", BARE, "/v1/messages", **asks)
    assert (ignored.notes, b'"thinking"' in ignored.body) == (("thinking_ignored",), False)
    assert ignored.unmet[0].startswith("a.rules:1: thinking off, but")


def test_completions_get_no_template_arguments():
    assert "chat_template_kwargs" not in sent("force thinking off", route="/v1/completions")


def test_a_request_can_lift_a_default_budget_but_not_a_limit():
    assert "thinking_token_budget" not in sent("default thinking_budget 7", VLLM_PARSING, thinking_token_budget=-1)
    assert sent("limit thinking_budget 7", VLLM_PARSING, thinking_token_budget=-1)["thinking_token_budget"] == 7


def test_a_budget_on_the_other_routes_holds_or_is_reported():
    rules = "force thinking_budget 2000"
    assert sent(rules, VLLM_PARSING, "/v1/responses")["thinking_token_budget"] == 2000
    assert sent(rules, VLLM_PARSING, "/v1/messages", max_tokens=9000)["thinking"]["budget_tokens"] == 2000
    for rule, on, route in (
        (rules, PARSING, "/v1/responses"),
        (rules, PARSING, "/v1/messages"),
        ("force thinking_budget 7", VLLM_PARSING, "/v1/messages"),
    ):
        assert plan(rule, on, route, max_tokens=9000).unmet[0].startswith("a.rules:1: thinking_budget, but")


def test_a_limit_below_the_budget_does_not_earn_a_400_on_the_messages_route():
    asks = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 1100}
    body = sent("limit max_tokens 8", VLLM_PARSING, "/v1/messages", **asks)
    assert ("thinking" in body, body["chat_template_kwargs"]["thinking"]) == (False, True)


def test_an_alias_of_a_model_that_is_not_served_is_reported():
    rules = parse_rules({"a.rules": f'{ALIAS}\nalias "typo" = "moonshotai/Kimi-K2.5"'})
    [line] = unmet_rules(rules, engine(roots={KIMI: KIMI}))
    assert line.startswith("a.rules:4: this alias names")
