"""Chats that differ only in their messages share decisions, which must never show in a Plan."""

import dataclasses
import json
import random
import re
import sys

import pytest

from sidecar.errors import RequestError
from sidecar.planner import CHAT, Amendments, plan_attempt, plan_request
from sidecar.planner.chat import planning
from sidecar.planner.plan import SecondTry
from sidecar.rules import parse_rules
from tests.planner.planning import BARE, KIMI, PARSING, QWEN, SMOL, TOOLS, VLLM_BARE, VLLM_PARSING

NO_RULES = parse_rules({})
RULES = [
    NO_RULES,
    parse_rules({"a.rules": f'limit max_tokens 99\nalias "fast" = "{KIMI}" {{ force thinking off }}'}),
    parse_rules({"a.rules": "reasoning_field inline\nwhen tool_choice required { force temperature 0.1 }"}),
    parse_rules({"a.rules": "tool_parser kimi_k2 in sidecar\nforce thinking on"}),
]
ENGINES = [BARE, PARSING, VLLM_BARE, VLLM_PARSING]
MODELS = [KIMI, QWEN, SMOL, "fast", "google/gemma-4-31B-it", "mistralai/Magistral-Small", "openai/gpt-oss-20b"]
FIELDS = [
    {},
    {"stream": True, "max_tokens": 500},
    {"tools": TOOLS},
    {"tools": TOOLS, "tool_choice": "required"},
    {"tool_choice": "required"},
    {"thinking": False},
    {"thinking": True},
    {"continue_final_message": True},
    {"response_format": {"type": "json_object"}},
    {"user": "\ud83d\0", "temperature": float("nan")},
]
MESSAGES = [
    {"role": "system", "content": "Be brief. /no_think"},
    {"role": "system", "content": "Be brief.", "tools": TOOLS},
    {"role": "user", "content": "Hi \ud83d\0"},
    {"role": "user", "content": "Hello"},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]},
    {"role": "assistant", "content": "<think>Hm</think>Yes"},
    {"role": "assistant", "content": "Yes", "reasoning": "Hm", "reasoning_content": "Hm"},
    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "get_weather", "arguments": "{}"}}]},
    {"role": "assistant", "tool_calls": [7]},
    {"role": "tool", "tool_call_id": "a", "content": "Rain"},
]


@pytest.fixture(autouse=True)
def _no_plans():
    planning.plans.clear()


def outcome(request, *setting):
    """A Plan with its functions replaced by what they give, or the refusal."""
    try:
        plan = plan_request(CHAT, json.dumps(request).encode(), *setting)
    except RequestError as error:
        return f"refused: {error}"
    retry = plan.retry and (plan.retry, plan_attempt(plan.request, Amendments(SecondTry("Hm", 1, 9))).body)
    plain = dataclasses.replace(
        plan, retry=retry, prerender=plan.prerender and plan.prerender.body, encoded_tag=plan.tag
    )
    return re.sub(r" at 0x\w+", "", repr(plain))  # a NaN or a function has no other repr


def test_a_shared_plan_is_the_plan_that_the_chat_gets_by_itself(monkeypatch):
    chance, shared = random.Random(8), 0
    for _ in range(300):
        fields = {"model": chance.choice(MODELS), **chance.choice(FIELDS), **chance.choice(FIELDS)}
        rules, on = chance.choice(RULES), chance.choice(ENGINES)
        for _ in range(8):
            request = {"messages": chance.choices(MESSAGES, k=chance.randrange(4)), **fields}
            setting = (rules, on, chance.choice([None, None, None, "off"]))
            with monkeypatch.context() as patch:
                patch.setattr(planning, "plans", {})
                alone = outcome(request, *setting)
            kept = set(planning.plans)
            assert outcome(request, *setting) == alone
            shared += not alone.startswith("refused") and set(planning.plans) == kept
    assert shared > 200


def test_what_is_kept_is_bounded_and_holds_no_message():
    def send(**fields):
        request = {"model": KIMI, "messages": [MESSAGES[3]], "tools": TOOLS, "tool_choice": "required", **fields}
        data = json.dumps(request).encode()
        references = sys.getrefcount(data)
        plan_request(CHAT, data, NO_RULES, BARE)
        assert sys.getrefcount(data) == references

    send(vendor="u" * planning.MAX_BYTES)
    assert not planning.plans
    for user in range(3):
        send(user=str(user), seed=user)
    assert len(planning.plans) == 1
    for length in range(1, 200):
        send(max_tokens=length, vendor="u" * 20_000)
    assert 1 < len(planning.plans) < 100
    assert sum(len(arguments.members) for arguments in planning.plans) < planning.MAX_BYTES


@pytest.mark.parametrize(
    ("rules", "expected"),
    [("", [1, 2]), ("default seed 9", [1, 2]), ("force seed 9", [9, 9]), ("when thinking on { force seed 9 }", [9, 9])],
)
def test_each_request_keeps_its_seed_unless_a_rule_takes_it(rules, expected):
    loaded = parse_rules({"a.rules": rules})
    requests = [{"model": KIMI, "messages": [MESSAGES[3]], "seed": seed} for seed in (1, 2)]
    plans = [plan_request(CHAT, json.dumps(request).encode(), loaded, BARE) for request in requests]
    assert [json.loads(plan.body)["seed"] for plan in plans] == expected
    assert [plan.decisions["seed"].value for plan in plans] == expected
