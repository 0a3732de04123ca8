"""Who decides whether a request thinks, and how the engine is told."""

import itertools

import pytest

from sidecar.errors import RequestError
from tests.planner.planning import KIMI, PARSING, QWEN, SMOL, VLLM_PARSING, decided, engine, plan, sent

ON = {"thinking": True, "enable_thinking": True, "thinking_mode": "enabled"}
OFF = {"thinking": False, "enable_thinking": False, "thinking_mode": "disabled"}
KWARGS = "chat_template_kwargs"
MISTRAL = "mistralai/Mistral-Small-4-119B"


def spellings(on):
    """The spellings of each rank, strongest rank first."""
    word, effort = ("enabled", "high") if on else ("disabled", "none")
    switches = [{"thinking": on}, {"enable_thinking": on}, {"thinking_mode": word}]
    return [
        [{"thinking": on}, {"thinking": {"type": word}}, {"thinking": {"effort": effort}}],
        [{holder: switch} for holder in (KWARGS, "chat_template_args") for switch in switches],
        [{"enable_thinking": on}],
        [{"reasoning": {"enabled": on}}],
        [{"reasoning_effort": effort}],
    ]


@pytest.mark.parametrize("on", [True, False])
def test_every_spelling_becomes_the_same_three_arguments(on):
    effort = "high" if on else "none"
    others = [{"reasoning": {"effort": effort}}, {KWARGS: {"reasoning_effort": effort}}]
    for fields in itertools.chain(*spellings(on), others):
        body = sent(flag="off" if on else "on", **fields)
        assert body[KWARGS] == (ON if on else OFF), fields
        assert body.keys().isdisjoint(("thinking", "enable_thinking", "chat_template_args", "reasoning"))


@pytest.mark.parametrize("on", [True, False])
def test_a_stronger_spelling_wins_and_the_weaker_one_is_removed(on):
    for strong, weak in itertools.combinations(range(5), 2):
        for wanted, other in itertools.product(spellings(on)[strong], spellings(not on)[weak]):
            body = sent(**wanted, **other)
            assert body[KWARGS] == (ON if on else OFF), (wanted, other)
            assert body.get("reasoning_effort") in ((None, "high") if on else (None, "none"))


def test_null_is_no_choice_and_no_choice_writes_nothing():
    body = sent(thinking=None, reasoning_effort=None, enable_thinking=None, chat_template_kwargs={"thinking": None})
    assert body.keys() == {"model", "messages", "skip_special_tokens"}


@pytest.mark.parametrize(
    ("rules", "flag", "asked", "mode"),
    [
        ("", None, None, "on"),
        ("", "off", None, "off"),
        ("default thinking on", "off", None, "on"),
        ("default thinking on", "on", False, "off"),
        ("force thinking on", "off", False, "on"),
        ("limit thinking off", None, True, "off"),
        ("limit thinking off", None, None, "off"),
        ("force effort none", None, True, "off"),
        ("default effort none", None, True, "on"),
    ],
)
def test_strength(rules, flag, asked, mode):
    assert decided("thinking", rules, flag=flag, thinking=asked) == mode


def test_a_decision_names_its_line_and_what_it_overruled():
    decision = plan("\nforce thinking off", thinking=True).decisions["thinking"]
    assert (decision.why, decision.overruled) == ("force at a.rules:2", ("on (the request's thinking)",))


def test_adaptive_writes_only_the_mode():
    assert sent(thinking={"type": "adaptive"}, reasoning_effort="low")[KWARGS] == {"thinking_mode": "adaptive"}


def test_other_template_arguments_survive():
    body = sent(chat_template_args={"enable_thinking": False, "a": 1, "b": 1}, chat_template_kwargs={"b": 2})
    assert body[KWARGS] == {"a": 1, "b": 2, **OFF}


@pytest.mark.parametrize(
    ("fields", "mode"),
    [
        ({"thinking": "disabled"}, "off"),
        ({"thinking": 1}, "on"),
        ({"thinking": {}}, "on"),
        ({"thinking": {"clear_thinking": False}}, "on"),
        ({"thinking": {"type": "auto"}}, "adaptive"),
        ({"thinking": {"type": "Disabled"}}, "off"),
        ({KWARGS: {"thinking": {"type": "disabled"}}}, "off"),
        ({"reasoning": False}, "off"),
        ({"reasoning": "off"}, "off"),
        ({"reasoning": "none"}, "off"),
        ({"reasoning": "high"}, "on"),
    ],
)
def test_a_loose_spelling_with_one_meaning_is_read(fields, mode):
    assert decided("thinking", flag="off" if mode == "on" else "on", **fields) == mode
    assert sent("force thinking off", **fields)[KWARGS] == OFF


def test_a_negative_budget_asks_for_no_limit():
    asked = {"on": VLLM_PARSING, "thinking": {"type": "enabled", "budget_tokens": -1}}
    assert "thinking_token_budget" not in sent(**asked)
    assert sent("limit thinking_budget 50", **asked)["thinking_token_budget"] == 50


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"thinking": "lots"}, "thinking"),
        ({"thinking": []}, "thinking"),
        ({"thinking": {"type": "maybe"}}, "thinking.type"),
        ({"thinking": {"budget_tokens": "lots"}}, "thinking.budget_tokens"),
        ({"reasoning": "lots"}, "reasoning"),
        ({KWARGS: []}, KWARGS),
        ({KWARGS: {"thinking": "maybe"}}, f"{KWARGS}.thinking"),
        ({"reasoning_effort": []}, "reasoning_effort"),
    ],
)
def test_a_bad_spelling_is_a_400_that_names_the_field(fields, name):
    with pytest.raises(RequestError) as raised:
        plan(**fields)
    assert (raised.value.status, raised.value.param, name in str(raised.value)) == (400, name, True)


def test_a_switch_in_the_prompt_beats_the_arguments_and_only_force_removes_it():
    messages = [{"role": "system", "content": "Be brief. /no_think"}, {"role": "user", "content": "Hi"}]
    body = sent(model=SMOL, on=PARSING, messages=messages, thinking=True)
    assert (body[KWARGS], body["messages"]) == (OFF, messages)
    body = sent("force thinking on", model=SMOL, messages=messages)
    assert (body[KWARGS], body["messages"][0]["content"]) == (ON, "Be brief. ")


@pytest.mark.parametrize(("thinking", "effort"), [(True, "high"), (False, "none")])
def test_a_model_that_switches_by_effort_gets_no_template_arguments(thinking, effort):
    body = sent(model=MISTRAL, on=VLLM_PARSING, chat_template_kwargs={"thinking": thinking})
    assert (body["reasoning_effort"], KWARGS in body) == (effort, False)


def test_a_model_with_no_switch_is_planned_by_what_it_does_and_the_rule_is_reported():
    made = plan("default thinking off", model="openai/gpt-oss-20b", reasoning_effort="none")
    assert made.decisions["thinking"].value == "on"
    assert b"reasoning_effort" not in made.body
    assert made.unmet == (
        "a.rules:1: default thinking off, but openai/gpt-oss-20b has no thinking switch and stays on: "
        "remove the rule for this model",
    )
    assert decided("thinking", model="moonshotai/Kimi-K2-Instruct", thinking=True) == "off"


def test_sglang_0_5_9_gets_only_the_efforts_that_it_takes():
    old = engine(version="0.5.9")
    assert "reasoning_effort" not in sent(on=old, reasoning_effort="none")
    assert sent(on=old, reasoning_effort="xhigh")["reasoning_effort"] == "high"


def test_the_probe_beats_the_built_in_rules_and_an_operator_beats_both():
    prompts = {"unasked": "Hello there<think></think>", "on": "Hello there<think>", "off": "Hello there<think></think>"}
    seen = engine(prompts=prompts)
    assert decided("thinking", on=seen, model=QWEN) == "off"
    assert decided("starts_in_reasoning", on=seen, model=QWEN, thinking=True) is True
    assert decided("thinking", "native_thinking on", on=seen, model=QWEN) == "on"


def test_an_unknown_model_is_left_alone_until_a_rule_or_the_flag_speaks():
    fields = {"model": "acme/x", "thinking": False, "chat_template_args": {"thinking": "whatever"}}
    assert sent(**fields) == {**fields, "messages": [{"role": "user", "content": "Hi"}]}
    assert sent(model="acme/x", flag="off")[KWARGS] == OFF


@pytest.mark.parametrize("name", ["anything", None, "MOONSHOTAI/kimi-k2.6", f"{KIMI}:adapter"])
def test_a_name_that_is_not_served_cannot_dodge_a_rule(name):
    assert (
        decided("thinking", f'model "{KIMI}" {{ force thinking off }}', engine(roots={KIMI: KIMI}), model=name) == "off"
    )


@pytest.mark.parametrize(
    ("facts", "parser"),
    [
        ({"roots": {"default": "/models/Kimi-K2.6/snapshots/0a1b"}}, "kimi_k2"),
        ({"roots": {"default": "/srv/mistral/Qwen3-8B"}}, "hermes"),
        ({"roots": {"default": "/srv/kimi/k2.6"}}, "kimi_k2"),
        ({"roots": {"default": "/m"}, "tool_parser": "glm47"}, "glm47"),
    ],
)
def test_the_engines_path_or_parser_picks_the_format_of_a_name_that_says_nothing(facts, parser):
    assert decided("tool_parser", on=engine(**facts), model="default") == parser


@pytest.mark.parametrize("flag", ["on", "off"])
def test_a_mistral_model_with_no_switch_gets_no_effort(flag):
    body = sent(model="mistralai/Devstral-Small-2507", on=VLLM_PARSING, flag=flag)
    assert body.keys().isdisjoint(("reasoning_effort", KWARGS))


@pytest.mark.parametrize(("asked", "taken"), [("ultra", "max"), (0.5, "high"), (0, "minimal"), (7, "max")])
def test_vllm_gets_only_the_efforts_that_it_takes(asked, taken):
    assert sent(on=VLLM_PARSING, reasoning={"effort": asked})["reasoning_effort"] == taken
    assert sent(on=PARSING, reasoning={"effort": asked})["reasoning_effort"] == asked


def test_the_engine_judges_an_unknown_models_fields():
    fields = {"model": "acme/x", "thinking": "lots", "reasoning": "some", "temperature": "0.5"}
    assert sent(**fields).items() >= fields.items()
    with pytest.raises(RequestError, match="thinking"):
        plan(flag="off", **fields)
