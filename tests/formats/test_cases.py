"""Model-labelled raw outputs of every family, each at every split point."""

import json
from pathlib import Path

import pytest

from tests.formats.support import parse_any_split, setup_for, tools_of

CASES = [json.loads(line) for line in Path(__file__).with_name("parser-cases.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    syntax, start = setup_for(case["model"], case["thinking"], case["after_tool_result"])
    cut = case["engine_finish"] == "length"

    reply = parse_any_split(syntax, case["raw"], start, tools=tools_of(case["tools"]) or None, cut=cut)

    expected = case["expect"]
    assert (reply.reasoning or None, reply.content or None) == (expected["reasoning"], expected["content"])
    assert reply.calls == [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    assert reply.cut_off == (case["kind"] == "truncated-call")
    assert not reply.malformed
