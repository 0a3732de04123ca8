"""Model-labelled raw outputs of every family: at every split point, and over HTTP by the model's name alone."""

import json
from pathlib import Path

import pytest

from tests.formats.replay import replay, request_for, served
from tests.formats.support import parse_any_split, setup_for, tools_of
from tests.formats.variants import FAMILIES, variants

CASES = [json.loads(line) for line in Path(__file__).with_name("parser-cases.jsonl").read_text("utf-8").splitlines()]
CASES += [case for model in FAMILIES for case in variants(model)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    syntax, start = setup_for(case["model"], case["thinking"], case["after_tool_result"])
    cut = case["engine_finish"] == "length"

    reply = parse_any_split(syntax, case["raw"], start, tools=tools_of(case["tools"]) or None, cut=cut)

    expected = case["expect"]
    assert (reply.reasoning or None, reply.content or None) == (expected["reasoning"], expected["content"])
    assert _typed(reply.calls) == _typed([(call["name"], call["arguments"]) for call in expected["tool_calls"]])
    assert reply.cut_off == (case["kind"] == "truncated-call")
    assert not reply.malformed


@pytest.mark.parametrize("model", sorted({case["model"] for case in CASES}))
async def test_cases_over_http(model):
    async with served(model) as (engine, client):
        for case in (case for case in CASES if case["model"] == model):
            body, raw = request_for(model, case["tools"], case["thinking"], case["after_tool_result"]), case["raw"]
            for text in (raw, [raw], list(raw), [raw[at : at + 5] for at in range(0, len(raw), 5)]):
                reply, finish = await replay(engine, client, body, text, case["engine_finish"])
                got = {
                    "reasoning": reply.reasoning_content,
                    "content": reply.content,
                    "tool_calls": [{"name": call.name, "arguments": call.arguments()} for call in reply.tool_calls],
                    "finish_reason": finish,
                }
                assert _typed(got) == _typed(case["expect"]), case["id"]


@pytest.mark.parametrize(
    "first",
    [
        "<think>Hm.</think>\n<|im_start|>user\nWhy?",
        '<think>I could write <tool_call>\n{"name": "f", "arguments": {}}\n</tool_call> but I must not.',
    ],
)
async def test_a_reply_with_only_a_draft_or_the_next_turn_is_asked_for_its_answer(first):
    model = "HuggingFaceTB/SmolLM3-3B"
    body = request_for(model, [{"type": "function", "function": {"name": "f"}}], True, False)
    async with served(model) as (engine, client):
        engine.say(first)
        reply, finish = await replay(engine, client, body, "Four.")
    assert (reply.content, list(reply.tool_calls), finish) == ("Four.", [], "stop")


def _typed(value):
    """As JSON, since 0 and False are equal in Python."""
    return json.dumps(value, sort_keys=True)
