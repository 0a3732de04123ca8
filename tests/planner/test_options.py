"""The rule options, as a whole."""

import json
from dataclasses import replace
from itertools import product

import pytest

from sidecar import loader
from sidecar.body import Body
from sidecar.loader.planning import plan_as_served
from sidecar.planner import CHAT, Request, profile_for_request
from sidecar.rules import parse_rules
from sidecar.rules.options import ABOUT_THE_MODEL, DEFAULT_OPTIONS, OPTION_CHOICES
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


@pytest.mark.parametrize("option", sorted(DEFAULT_OPTIONS.keys() - ABOUT_THE_MODEL))
def test_an_option_under_when_caller_holds_for_that_caller_alone(option):
    word = OPTION_CHOICES[option].words[-1]
    rules = parse_rules({"a.rules": f'caller "a" = user "a" when caller a {{ {option} {word} }}'})

    def value_for(user):
        profile = profile_for_request(Body(json.dumps({"model": KIMI, "user": user}).encode()), rules, BARE, None)
        return getattr(profile.options, option)

    assert value_for("a") == word
    assert value_for("b") == DEFAULT_OPTIONS[option]


def test_a_pipeline_has_no_retries_while_agents_keep_theirs():
    options = "on_missing_call pass on_bad_call pass on_empty_answer pass on_loop pass mend_calls off"
    rules = parse_rules({"a.rules": f'caller "batch" = user "batch" when caller batch {{ {options} }}'})

    def plan_for(user):
        body = {"model": KIMI, "messages": HI, "tools": TOOLS, "tool_choice": "required", "user": user}
        return plan_as_served(Request(CHAT, json.dumps(body).encode(), rules, BARE))

    agent, batch = plan_for("agent"), plan_for("batch")
    assert agent.retry.recoveries
    assert agent.parse_options.mends
    assert batch.retry is None
    assert not batch.parse_options.mends
