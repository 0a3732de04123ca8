"""The doctor judges a turn under a budget, and one after a tool's result, as the user who gets it would."""

import asyncio
import json

import pytest

from sidecar.commands.doctor.checks import AFTER_RESULT, CAPITAL, NO_REASON_TO_CALL, WEATHER
from tests.cli.test_doctor import KIMI_CALL, THOUGHT, column, doctor, model, report, saved
from tests.support.engine import Say, ScriptedEngine

MUSING = "Let me start from the beginning, since Paris may not be right. "


def model_that_slips(question, slip):
    async def answer(request, wire):
        messages = request.json["messages"]
        is_asked = messages[0]["content"] == question.text and len(messages) > len(question.later_messages)
        has_result = messages[-1]["role"] == "tool"
        await (slip if is_asked and has_result == bool(question.later_messages) else model())(request, wire)

    return answer


@pytest.mark.parametrize(
    ("check", "question", "slip", "detail"),
    [
        ("budget", CAPITAL, Say(f"{THOUGHT}</think>{MUSING}", finish="length"), "thinks on"),
        ("budget", CAPITAL, Say(f"{THOUGHT}</think>{MUSING * 4}Paris"), "thinks on"),
        ("budget", CAPITAL, Say(f"{MUSING * 4}</think>Paris"), "words of reasoning"),
        ("budget", CAPITAL, Say(f"{THOUGHT}</think>Lyon"), "Lyon"),
        ("budget, auto", WEATHER, Say(f"{THOUGHT}</think>{MUSING}", finish="length"), "no call"),
        ("budget, auto", WEATHER, Say(THOUGHT + MUSING, finish="length"), "no call"),
        ("budget, required", NO_REASON_TO_CALL, Say(f"{THOUGHT}</think>{KIMI_CALL * 2}"), "same call"),
        ("second tool turn", AFTER_RESULT, Say(KIMI_CALL), "calls again"),
    ],
)
async def test_a_turn_that_ends_badly_fails(check, question, slip, detail):
    async with ScriptedEngine() as engine:
        engine.script(model_that_slips(question, slip))
        result = await doctor(engine, "--json")
    found = json.loads(result.stdout)
    [failed] = [row for row in found["checks"] if row["through"]["status"] != "pass"]
    assert failed["name"] == check
    assert failed["through"]["status"] == "fail"
    assert detail in failed["through"]["detail"]
    assert result.exit_code == 1


async def test_a_budget_that_the_sidecar_watches_is_cut_where_serve_would_cut_it(tmp_path):
    async def thinks_at_length(request, wire):
        is_first = request.json["messages"][-1]["role"] == "user"
        await (Say("Paris ", *["hm "] * 99) if is_first else Say("Paris"))(request, wire)

    async with ScriptedEngine() as engine:
        engine.script(model_that_slips(CAPITAL, thinks_at_length))
        found = await report(engine, "--rules", saved(tmp_path, "a.rules", "structural_tag off"))
    assert column(found, "through")["budget"] == "pass"


@pytest.mark.parametrize(
    ("rules", "arguments"), [("force thinking_budget 100", ()), ("force thinking off", ()), ("#", ("--max-tokens", 30))]
)
async def test_a_budget_that_cannot_be_tried_is_not_run(tmp_path, rules, arguments):
    async with ScriptedEngine() as engine:
        engine.script(model())
        found = await report(engine, "--rules", saved(tmp_path, "a.rules", rules), *arguments)
    assert {status for name, status in column(found, "through").items() if "budget" in name} == {"not run"}
    assert found["works"]


async def test_every_question_is_sent_before_any_is_answered():
    all_arrived = asyncio.Barrier(15)

    async def waits_for_the_rest(request, wire):
        await all_arrived.wait()
        await model()(request, wire)

    async with ScriptedEngine() as engine:
        engine.script(waits_for_the_rest)
        assert (await doctor(engine, "--timeout", 10)).exit_code == 0
