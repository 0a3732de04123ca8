"""Who enforces a budget, and how the reasoning is closed for a second generation."""

import json

import pytest

from sidecar.engines import ReasoningBlock
from sidecar.formats import Padding
from sidecar.planner import Amendments, plan_attempt
from sidecar.planner.plan import SecondTry
from sidecar.recovery import BUDGET
from tests.formats.grammar import generates
from tests.planner.planning import BARE, KIMI, SMOL, VLLM_BARE, VLLM_PARSING, engine, plan

DROPS_FIELD = {"</think>": ReasoningBlock(Padding("\n", "\n", "\n"), keeps_field=False, opener_in_text="<think>")}
MESSAGE = 'default thinking_budget_message "Enough."'


def showing(blocks, has=""):
    return engine("vllm", has, roots={SMOL: SMOL}, blocks=blocks)


def budgeted(rules="", on=VLLM_BARE, model=SMOL, **fields):
    return plan(rules, on, model=model, thinking_token_budget=8, max_tokens=100, **fields)


def second_body(first):
    second_try = SecondTry("\nOkay, the sun emits ", 8, 92, recovery=BUDGET)
    return json.loads(plan_attempt(first.request, Amendments(second_try=second_try)).body)


def test_the_tag_closes_a_thought_as_the_model_saw_it_closed():
    tag = budgeted().tag
    assert generates(tag, "<think>Okay, so\n</think>\nBlue.")
    assert not generates(tag, "<think>Okay, so</think>start from the beginning")


def test_a_budget_does_not_make_a_model_think_that_would_answer_at_once():
    assert generates(budgeted().tag, "It is sunny in Oslo.")
    assert not generates(budgeted().tag, "<think>Okay, so the user asks about Oslo\n</think>\nSunny.")


def test_what_the_template_shows_overrules_the_format():
    shown = showing({"</think>": ReasoningBlock(Padding("", " ", "\n\n"))})
    assert generates(budgeted(on=shown).tag, "<think>Okay, so </think>\n\nBlue.")


@pytest.mark.parametrize("message", ["Enough.", "</think>Enough."])
def test_the_message_is_a_paragraph_with_no_marker(message):
    tag = budgeted(f'default thinking_budget_message "{message}"').tag
    assert generates(tag, "<think>Okay, so\n\nEnough.\n</think>\nBlue.")


def test_the_engine_enforces_a_budget_that_it_closes_well():
    made = budgeted(on=VLLM_PARSING, model=KIMI)
    assert json.loads(made.body)["thinking_token_budget"] == 8
    assert made.retry.budget is None


@pytest.mark.parametrize(("rules", "model"), [("", SMOL), (MESSAGE, KIMI)])
def test_otherwise_the_sidecar_does_and_the_engine_stands_behind_it(rules, model):
    made = budgeted(rules, VLLM_PARSING, model)
    assert made.retry.budget.tokens == 8
    assert 8 < json.loads(made.body)["thinking_token_budget"] < 100


def test_where_there_can_be_no_second_generation_only_the_engine_can():
    assert json.loads(budgeted(on=VLLM_PARSING, logprobs=True).body)["thinking_token_budget"] == 8


@pytest.mark.parametrize("on", [BARE, showing(DROPS_FIELD), showing(DROPS_FIELD, "reasoning tools")])
def test_a_second_generation_goes_on_after_a_block_with_its_line_breaks(on):
    body = second_body(budgeted("structural_tag off", on))
    assert body["messages"][-1] == {"role": "assistant", "content": "<think>\nOkay, the sun emits\n</think>\n"}
    assert body.get("chat_template_kwargs", {}).get("enable_thinking") is not False


def test_where_no_block_would_reach_the_prompt_it_goes_with_thinking_off():
    loses_all = showing({"</think>": ReasoningBlock(keeps_field=False)})
    body = second_body(budgeted("structural_tag off", loses_all))
    assert body["messages"][-1]["role"] == "user"
    assert body["chat_template_kwargs"]["enable_thinking"] is False
