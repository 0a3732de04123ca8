"""Later attempts go through the same planner: a fitted length, a second try, and leaving out what was refused."""

import json

import pytest

from sidecar.errors import RequestError
from sidecar.formats import Start
from sidecar.planner import CHAT, Amendments, Decision, plan_attempt, plan_request
from sidecar.planner.plan import AdditionKind, SecondTry, Upstream
from sidecar.profile import RequestSource, RuleSource
from sidecar.recovery import BAD_CALL
from sidecar.rules import parse_rules
from tests.formats.grammar import accepts
from tests.planner.planning import (
    BARE,
    CALL,
    CLOSES,
    KIMI,
    OPENS,
    PARSING,
    TOOLS,
    VLLM_BARE,
    VLLM_PARSING,
    engine,
    kimi_call,
    plan,
    tool,
)

REQUIRED = {"tools": TOOLS, "tool_choice": "required"}
KWARGS = "chat_template_kwargs"
SECOND = SecondTry("Hm.", 1, 60)


def again(first, **amendments):
    made = plan_attempt(first.request, Amendments(**amendments))
    return made, json.loads(made.body)


def without(kind, first):
    assert kind in kinds(first)
    made, body = again(first, without=frozenset({kind}))
    assert kind not in kinds(made)
    return made, body


def kinds(made):
    return {addition.kind for addition in made.additions}


@pytest.mark.parametrize(
    ("route", "name"), [(CHAT, "max_tokens"), (CHAT, "max_completion_tokens"), ("/v1/responses", "max_output_tokens")]
)
@pytest.mark.parametrize("model", [KIMI, "acme/x"])
def test_a_clients_length_can_be_left_out(route, name, model):
    first = plan(route=route, model=model, **{name: 32000})
    fitted, body = again(first, omits_length=True)
    assert (first.length, fitted.length, name in body) == (32000, None, False)


def test_a_second_try_obeys_the_rules_for_thinking_off():
    first = plan("when thinking off { limit max_tokens 20 }", PARSING, max_tokens=100, **REQUIRED)
    assert (first.length, again(first, second_try=SECOND)[1]["max_tokens"]) == (100, 20)


def test_a_second_try_keeps_the_way_round_the_parser_and_drops_the_request_id():
    first = plan(on=PARSING, tools=[tool("files/read")], tool_choice="required", rid="a")
    second, body = again(first, second_try=SECOND)
    assert (second.upstream, "rid" in body) == (Upstream.TOKEN_IDS_WITHOUT_TOOLS, False)
    assert "tools" not in json.loads(second.prerender.apply(b'{"tokens": [1]}'))


@pytest.mark.parametrize(
    ("on", "turn"),
    [(BARE, {"content": "<think>Hm.</think>"}), (VLLM_BARE, {"content": "", "reasoning": "Hm."})],
)
def test_a_model_with_no_switch_goes_on_after_its_reasoning(on, turn):
    second, body = again(plan(on=on, model="moonshotai/Kimi-K2-Thinking", **REQUIRED), second_try=SECOND)
    assert (body["messages"][-1], body["continue_final_message"]) == ({"role": "assistant", **turn}, True)
    assert (second.parse_options.start, accepts(second.tag, "Hm.</think>" + CALL)) == (Start.BEFORE, False)


def test_a_call_that_breaks_its_schema_is_asked_for_again_under_the_exact_grammar():
    keys = list("abcdefg")
    wide = tool("wide", {"type": "object", "properties": {key: {"type": "integer"} for key in keys}, "required": keys})
    first = plan(tools=[tool(), wide], parallel_tool_calls=False, thinking=False)
    assert (first.parse_options.check_arguments("wide", '{"a": 1}'), BAD_CALL in first.retry.recoveries) == (
        "required",
        True,
    )
    second, body = again(first, second_try=SecondTry("", 1, None, BAD_CALL, tools=("wide",)))
    calls = [OPENS + kimi_call("wide", json.dumps(dict.fromkeys(some, 1))) + CLOSES for some in (keys, keys[:6])]
    assert [accepts(second.tag, text) for text in (*calls, CALL, "Hi")] == [True, False, False, False]
    assert (len(body["tools"]), second.retry) == (2, None)


@pytest.mark.parametrize("fields", [{"bootstrap_room": 0}, {"kv_transfer_params": {"do_remote_prefill": True}}])
def test_a_disaggregated_request_is_sent_once(fields):
    made = plan(on=PARSING, max_tokens=9, **REQUIRED, **fields)
    assert (made.retry, made.length, made.additions) == (None, None, ())


@pytest.mark.parametrize("forced", [False, True])
def test_usage_is_asked_for_unless_the_engine_always_sends_it(forced):
    made = plan(on=engine("vllm", forces_usage=forced), stream=True, max_tokens=9, **REQUIRED)
    assert (made.parse_options.hides_usage, b"include_usage" in made.body) == (not forced, not forced)


def test_without_a_tag_the_engine_or_an_array_forces_the_call():
    made, body = without(AdditionKind.TAG, plan(on=PARSING, **REQUIRED))
    assert (body["tool_choice"], "response_format" in body, made.parse_options.call_array) == ("required", False, False)
    made, body = without(AdditionKind.TAG, plan(on=VLLM_BARE, **REQUIRED))
    assert (body["response_format"]["type"], made.parse_options.call_array) == ("json_schema", True)
    assert made.parse_options.start is Start.AFTER


def test_without_the_switch_the_reading_follows_what_the_model_then_does():
    made, body = without(AdditionKind.THINKING, plan("default thinking off"))
    assert (KWARGS in body, made.parse_options.start) == (False, Start.INSIDE)
    made, body = without(AdditionKind.THINKING, plan(chat_template_kwargs={"thinking": False}))
    assert (body[KWARGS], made.parse_options.start) == ({"thinking": False}, Start.AFTER)


@pytest.mark.parametrize(
    ("kind", "rules", "on", "name"),
    [
        (AdditionKind.EFFORT, "default effort low", BARE, "reasoning_effort"),
        (AdditionKind.BUDGET, "default thinking_budget 7", VLLM_PARSING, "thinking_token_budget"),
        (AdditionKind.DEFAULTS, "default min_p 0.1", BARE, "min_p"),
        (AdditionKind.PARSING, "", BARE, "skip_special_tokens"),
    ],
)
def test_an_addition_names_its_member_and_can_be_left_out(kind, rules, on, name):
    first = plan(rules, on)
    [words] = [addition.words for addition in first.additions if addition.kind is kind]
    assert (name in words, name in json.loads(first.body), name in without(kind, first)[1]) == (True, True, False)


@pytest.mark.parametrize("on", [BARE, VLLM_PARSING])
@pytest.mark.parametrize(
    "rules",
    ["force thinking off", "force effort low", "limit thinking_budget 7", "force min_p 0.1\nlimit max_tokens 9"],
)
def test_what_a_force_or_a_limit_wrote_is_never_listed_or_left_out(rules, on):
    first = plan(rules, on)
    assert kinds(first) == {AdditionKind.PARSING}
    assert again(first, without=frozenset(AdditionKind) - {AdditionKind.PARSING})[0].body == first.body


def test_a_chat_with_an_image_does_not_go_as_token_ids():
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    made = plan(on=PARSING, tools=[tool("files/read")], messages=messages)
    assert (made.upstream, made.prerender, made.parse_options.engine_parses_calls) == (Upstream.DIRECT, None, True)


def test_a_budget_that_a_basic_tag_cannot_hold_is_watched_for():
    made = plan("force thinking_budget 7", engine(basic_tags_only=True), **REQUIRED)
    assert (b"max_tokens" in made.body, made.retry.budget.tokens, made.unmet) == (False, 7, ())


def test_deep_nesting_on_a_deeper_stack_is_a_request_error():
    def deeper(frames, request):
        return deeper(frames - 1, request) if frames else plan_attempt(request, Amendments(SECOND))

    body = b'{"model": "%b", "x": %b}' % (KIMI.encode(), b"[" * 700 + b"]" * 700)
    first = plan_request(CHAT, body, parse_rules({}), PARSING)
    with pytest.raises(RequestError, match="nested too deeply"):
        deeper(400, first.request)


def test_a_decision_has_a_typed_source_and_still_unpacks_as_three():
    decisions = plan("force thinking off", temperature=1).decisions
    assert decisions["thinking"].source == RuleSource("a.rules:1", "force")
    assert decisions["temperature"].source == RequestSource("temperature")
    assert decisions["thinking"] == Decision("off", "force at a.rules:1", RuleSource("a.rules:1", "force"))
