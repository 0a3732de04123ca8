"""Whatever a member holds, on any route, the planner gives a Plan whose body is JSON, or a RequestError."""

import copy
import json
import random

import pytest

from sidecar.errors import RequestError
from sidecar.planner import CHAT, PLANNED_ROUTES, Amendments, plan_attempt, plan_request
from sidecar.planner.plan import AdditionKind, SecondTry
from sidecar.rules import parse_rules
from sidecar.rules.settings import SETTINGS
from tests.planner.planning import BARE, CITY, KIMI, PARSING, SMOL, VLLM_BARE, VLLM_PARSING, engine, tool

NAMED = {"type": "function", "function": {"name": "get_weather"}}
TAG = {"type": "structural_tag", "format": {"type": "sequence", "elements": [{"type": "const_string", "value": "a"}]}}
OLD_TAG = {"type": "structural_tag", "structures": [{"begin": "<a", "schema": CITY, "end": ">"}], "triggers": ["<a"]}
ARGUMENTS = {"thinking": True, "thinking_mode": "adaptive", "reasoning_effort": "low", "thinking_effort": "low", "a": 1}
CALLED = {"role": "assistant", "tool_calls": [{"id": "functions.f:3", "function": {"name": "f", "arguments": "{}"}}]}
SYSTEM = {"role": "system", "content": [{"type": "text", "text": "/no_think"}], "tools": [tool("g")]}

# For each member, well-formed values. The test replaces a part of one.
MEMBERS = {
    **{name: [2] for name in (*SETTINGS, "max_completion_tokens", "max_output_tokens", "thinking_token_budget")},
    **{name: [True] for name in ("stream", "enable_thinking", "continue_final_message", "require_reasoning")},
    **{name: [False] for name in ("parallel_tool_calls", "include_reasoning", "separate_reasoning")},
    **{name: ["a"] for name in ("regex", "ebnf", "user", "rid", "bootstrap_room", "reasoning_effort")},
    **{name: [["a", "<think>"]] for name in ("stop", "stop_sequences", "text")},
    "model": [KIMI],
    "messages": [
        [SYSTEM, CALLED, {"role": "tool", "tool_call_id": "functions.f:3", "content": "a"}],
        [
            {"role": "assistant", "content": "<think>a</think>b"},
            {"role": "assistant", "reasoning": "a", "content": "b"},
        ],
    ],
    "tools": [[tool(strict=True), tool("a/b"), {"type": "custom", "function": {"name": "c"}}]],
    "tool_choice": [
        "required",
        NAMED,
        {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}},
        {"type": "allowed_tools", "allowed_tools": ["get_weather"]},
    ],
    "thinking": [{"type": "enabled", "effort": "low", "budget_tokens": 2000, "keep": "all"}, False],
    "reasoning": [{"enabled": True, "enable": True, "effort": "low", "reasoning_effort": "low", "summary": "auto"}],
    "chat_template_kwargs": [ARGUMENTS],
    "chat_template_args": [ARGUMENTS],
    "output_config": [{"effort": "low"}],
    "custom_params": [{"thinking_budget": 5}],
    "kv_transfer_params": [{"prompt_token_ids": [1]}],
    "stream_options": [{"include_usage": False}],
    "input_ids": [[[1, 2], [3]]],
    "response_format": [{"type": "json_schema", "json_schema": {"schema": CITY, "strict": True}}, TAG, OLD_TAG],
    "structured_outputs": [{"json": CITY}, {"choice": ["a"]}, {"grammar": "a"}, {"structural_tag": TAG}],
    "sampling_params": [{"structural_tag": TAG, "max_new_tokens": 9}, [{"regex": "a", "top_k": 1}, {}]],
}
ODD = [None, True, 0, -1, 1.5, 10**400, float("nan"), "", "x", "7", "\ud83d", [], [1], ["x"], [{}], {}, {"name": []}]
MODELS = [KIMI, SMOL, "acme/x", "Kimi-K3", "DeepSeek-V4.1", "GLM-4.7", "gpt-oss-20b", "Mistral-Small-4", "Magistral"]
ENGINES = [BARE, PARSING, VLLM_BARE, VLLM_PARSING, engine(has="reasoning", strict_thinking=True, basic_tags_only=True)]
RULES = [
    "",
    "force thinking on\nlimit effort low\nlimit thinking_budget 1500\nlimit max_tokens 9\nlimit top_k 5\nlimit n 1",
    "default thinking off\ndefault thinking_budget 7\nreasoning_field inline\nlimit chat_template_kwargs.a 3",
]


def spoiled(value, chance):
    if not value or not isinstance(value, dict | list) or chance.random() < 0.25:
        return chance.choice(ODD)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = copy.copy(value)
    value[key] = spoiled(value[key], chance)
    return value


def fuzzed(name, chance):
    others = [*chance.sample(sorted(MEMBERS), 3), *chance.sample(["tools", "tool_choice", "messages"], 2)]
    request = {other: chance.choice(MEMBERS[other]) for other in others}
    request["model"] = chance.choice(MODELS)
    request[name] = spoiled(chance.choice(MEMBERS[name]), chance)
    return json.dumps(request).encode()


@pytest.mark.parametrize("route", [*sorted(PLANNED_ROUTES), "/tokenize"])
def test_never_anything_but_a_plan_or_a_request_error(route):
    chance, planned = random.Random(route), 0
    rule_sets = [parse_rules({"a.rules": text}) for text in RULES]
    names = sorted(MEMBERS) * (120 if route == CHAT else 25)
    for name in names:
        body = fuzzed(name, chance)
        later = Amendments(None, chance.random() < 0.5, frozenset(chance.sample(list(AdditionKind), 2)))
        try:
            first = plan_request(route, body, chance.choice(rule_sets), chance.choice(ENGINES))
            attempts = [first, plan_attempt(first.request, later)]
            if first.retry:
                attempts.append(plan_attempt(first.request, Amendments(SecondTry("Hm.", 1, 5))))
        except RequestError:
            continue
        assert all(isinstance(json.loads(attempt.body), dict) for attempt in attempts), body
        planned += 1
    assert planned > len(names) / 4
