"""The rule options, as a whole."""

import json
from dataclasses import replace
from itertools import product

import pytest

from sidecar import loader
from sidecar.loader.planning import plan_as_served
from sidecar.planner import CHAT, Request
from sidecar.rules import parse_rules
from sidecar.rules.options import DEFAULT_OPTIONS
from tests.planner.planning import BARE, KIMI, PARSING, QWEN, TOOLS, VLLM_PARSING, engine

ENGINES = (BARE, PARSING, VLLM_PARSING, engine(takes_tags=False, tags_need_rule=True))
HI = [{"role": "user", "content": "Hi"}]
REQUESTS = (
    (CHAT, {"messages": HI, "stop": "."}),
    (CHAT, {"messages": HI, "tools": TOOLS, "stream": True}),
    (CHAT, {"messages": HI, "tools": TOOLS, "tool_choice": "required"}),
    ("/v1/messages", {"messages": HI, "max_tokens": 9000}),
    ("/v1/responses", {"input": "Hi"}),
)


def effects(text):
    """Of each request under these rules, all but the reasons that are given to people."""
    rules = parse_rules({"a.rules": text})
    for on, model, (route, members) in product(ENGINES, (KIMI, QWEN, "acme/unknown"), REQUESTS):
        plan = plan_as_served(Request(route, json.dumps({"model": model, **members}).encode(), rules, on))
        values = {name: decision.value for name, decision in plan.decisions.items()}
        parsing = plan.parse_options and replace(plan.parse_options, demands=None, check_arguments=None)
        yield replace(plan, decisions=values, parse_options=parsing)


@pytest.mark.parametrize("option", DEFAULT_OPTIONS)
def test_writing_out_a_default_changes_nothing(option):
    assert list(effects(f"{option} {DEFAULT_OPTIONS[option]}")) == list(effects("# none"))


def test_a_rule_test_may_call_the_default_structural_tag_forced():
    assert loader.build({"a.rules": b'test "t" { send {} expect structural_tag forced }'}).tests
