"""What the rules for callers, fields, system prompts, glob aliases and percentages do to a request."""

import json
from dataclasses import replace

import pytest

from sidecar.errors import RequestError
from sidecar.planner import CHAT, Amendments, plan_attempt, plan_request, unmatched_blocks, unmet_rules
from sidecar.planner.plan import AdditionKind
from sidecar.rules import parse_rules
from tests.planner.planning import BARE, KIMI, TOOLS, decided, engine, plan, sent

SERVED = replace(BARE, roots={KIMI: "/srv/weights/k26"})
HI = {"role": "user", "content": "Hi"}


def system(content, role="system"):
    return {"role": role, "content": content}


def test_callers_never_share_a_cached_plan():
    rules = parse_rules(
        {
            "a.rules": """
            caller "a" = user "a-*"    caller "b" = header "x-team" "b"
            default thinking on
            when caller a { default effort none }
            when caller b { force temperature 0.1   reasoning_field reasoning }
            """
        }
    )

    def seen(user, caller=None):
        body = json.dumps({"model": KIMI, "messages": [HI], "user": user}).encode()
        made = plan_request(CHAT, body, rules, BARE, caller=caller)
        return (
            made.decisions["thinking"].value,
            json.loads(made.body).get("temperature"),
            made.parse_options.reasoning_field,
        )

    for _ in range(2):
        assert seen("a-1") == ("off", None, "both")
        assert seen("other") == seen(["a-1"]) == ("on", None, "both")
        assert seen("a-1", caller="b") == ("on", 0.1, "reasoning")


@pytest.mark.parametrize("model", [KIMI, "acme/no-format"])
@pytest.mark.parametrize(
    ("rules", "given", "expected"),
    [
        ("default field.x 5", {}, 5),
        ("default field.x 5", {"x": 0}, 0),
        ("force field.x 5", {"x": 0}, 5),
        ("limit field.x 5", {"x": 9}, 5),
        ("limit field.x 5", {}, None),
        ("drop field.x", {"x": 9}, None),
        ("drop field.x default field.x 5", {"x": 9}, 5),
        ("force field.x.Inner.k on", {"x": {"other": 1}}, {"other": 1, "Inner": {"k": True}}),
        ("force field.x.k 1", {"x": "text"}, {"k": 1}),
        ("force field.x.b 2 force field.x {a: 1}", {"x": {"c": 3}}, {"a": 1, "b": 2}),
        ("drop field.x.a.b", {"x": {"a": {"b": 1, "c": 2}}}, {"a": {"c": 2}}),
        ("drop field.x.a.b", {"x": [1]}, [1]),
        ("when thinking off { force field.x 1 }", {"thinking": False}, 1),
        ("when thinking off { force field.x 1 }", {"thinking": True, "x": 2}, 2),
        ("drop field.x when tool_choice auto { default field.x 1 }", {"tools": TOOLS, "x": 2}, 1),
    ],
)
def test_fields(model, rules, given, expected):
    assert sent(rules, model=model, **given).get("x") == expected


def test_the_planner_sees_what_a_rule_left_and_a_later_attempt_starts_from_the_clients_body():
    made = plan("drop field.temperature default temperature 0.5 drop field.user", temperature="hot", user="u")

    assert json.loads(made.body)["temperature"] == 0.5 and "user" not in json.loads(made.body)
    assert made.decisions["field.user"].why == "drop at a.rules:1"
    assert json.loads(made.request.body)["user"] == "u"


def test_stream_options_go_only_to_a_stream():
    rules = "force field.stream_options.include_usage true"

    assert sent(rules, stream=True)["stream_options"] == {"include_usage": True}
    assert "stream_options" not in sent(rules)


def test_a_default_is_withdrawn_if_the_engine_refuses_it_and_a_force_is_not():
    first = plan('default field.a 1 force field.b 2 default system_prompt "Be brief."')
    again = json.loads(plan_attempt(first.request, Amendments(without=frozenset({AdditionKind.DEFAULTS}))).body)

    named = {word for each in first.additions if each.kind is AdditionKind.DEFAULTS for word in each.words}
    assert named == {"a", "system"}
    assert (again.get("a"), again["b"], again["messages"]) == (None, 2, [HI])


@pytest.mark.parametrize(
    ("strengths", "messages", "expected"),
    [
        ("default", [HI], [system("default"), HI]),
        ("default", [system("own"), HI], [system("own"), HI]),
        ("default", [system(""), HI], [system("default"), HI]),
        ("force", [system("own"), HI], [system("force\n\nown"), HI]),
        ("force default", [HI], [system("force\n\ndefault"), HI]),
        (
            "force",
            [system([{"type": "text", "text": "own"}]), HI],
            [system([{"type": "text", "text": "force\n\n"}, {"type": "text", "text": "own"}]), HI],
        ),
    ],
)
def test_system_prompt(strengths, messages, expected):
    rules = " ".join(f'{strength} system_prompt "{strength}"' for strength in strengths.split())

    assert sent(rules, messages=messages)["messages"] == expected


@pytest.mark.parametrize(("route", "member"), [("/v1/responses", "instructions"), ("/v1/messages", "system")])
def test_system_prompt_on_the_engines_own_routes(route, member):
    assert sent('default system_prompt "A"', route=route)[member] == "A"
    assert sent('default system_prompt "A"', route=route, **{member: "own"})[member] == "own"
    assert sent('force system_prompt "A"', route=route, **{member: "own"})[member] == "A\n\nown"


@pytest.mark.parametrize(
    ("rules", "given", "tokens"),
    [
        ("default thinking_budget 80%", {"max_tokens": 1000}, 800),
        ("default thinking_budget 12.5%", {"max_completion_tokens": 1001}, 125),
        ("default thinking_budget 80% limit max_tokens 100", {"max_tokens": 1000}, 80),
        ("limit thinking_budget 50%", {"max_tokens": 1000, "thinking": {"budget_tokens": 900}}, 500),
        ("default thinking_budget 80% limit thinking_budget 64", {"max_tokens": 1000}, 64),
    ],
)
def test_a_percentage_is_of_the_length_that_holds(rules, given, tokens):
    assert decided("thinking_budget", rules, **given) == tokens


@pytest.mark.parametrize("strength", ["default", "force", "limit"])
def test_with_no_length_a_percentage_is_of_the_context(strength):
    assert decided("thinking_budget", f"{strength} thinking_budget 80%", engine(context_length=1000)) == 800


def test_a_percentage_of_nothing_known_is_an_unmet_rule():
    made = plan("limit thinking_budget 80%", engine(assumed=False))

    assert (made.decisions["thinking_budget"].value, made.notes) == (None, ("budget_without_max_tokens",))
    assert ["write `default max_tokens`" in line for line in made.unmet] == [True]
    assert plan("default thinking_budget 80%", thinking=False).notes == ()


def test_a_glob_alias_echoes_the_name_and_is_counted_under_its_pattern():
    for name in ("claude-a", "Claude-B"):
        made = plan(f'alias "claude-*" = "{KIMI}"', SERVED, model=name)
        assert (json.loads(made.body)["model"], made.alias, made.model_label) == (KIMI, name, "claude-*")


@pytest.mark.parametrize("route", [CHAT, "/v1/completions", "/v1/embeddings"])
def test_an_unknown_model_is_refused_only_on_request(route):
    rules = f'on_unknown_model refuse alias "claude-*" = "{KIMI}"'
    with pytest.raises(RequestError, match="'gpt-4o' does not exist") as raised:
        plan(rules, SERVED, route, model="gpt-4o")

    assert (raised.value.status, raised.value.param) == (404, "model")
    assert [plan(rules, SERVED, route, model=name).model_label for name in (KIMI, None)] == [KIMI, KIMI]
    assert plan(rules, SERVED, route, model="claude-x").alias == "claude-x"
    assert plan("", SERVED, route, model="gpt-4o").model_label == KIMI


def test_a_block_that_matches_nothing_is_listed_and_counts_as_unmet_if_it_looks_like_a_slip():
    text = f'model "Kimi-K2.6" {{}}\nmodel "*qwen*" {{}}\nmodel "*kimi*" {{}} model "fast" {{}} alias "fast" = "{KIMI}"'
    rules = parse_rules({"a.rules": text})
    slip, other_family = unmatched_blocks(rules, SERVED)

    assert slip.startswith("a.rules:1: this `model` block matches nothing") and slip.endswith(f'`model "{KIMI}"`')
    assert other_family.startswith("a.rules:2: ")
    assert unmet_rules(rules, SERVED) == [slip]


def test_a_callers_rule_that_cannot_hold_is_found_before_that_caller_comes():
    rules = parse_rules({"a.rules": 'caller "a" = user "a" thinking_switch none\nwhen caller a { force thinking off }'})

    assert [line[:29] for line in unmet_rules(rules, SERVED)] == ["a.rules:2: force thinking off"]


@pytest.mark.parametrize(
    ("setting", "callers", "models", "asked", "value"),
    [
        ("max_tokens", 512, 4096, {}, 512),
        ("max_tokens", 9000, 4096, {}, 4096),
        ("max_tokens", 9000, "4096 when caller a { limit max_tokens 8000 }", {}, 8000),
        ("thinking", "off", "on", {"thinking": True}, "off"),
        ("thinking_budget", "10%", 500, {"max_tokens": 1000}, 100),
        ("thinking_budget", 50, "10%", {"max_tokens": 1000}, 50),
        ("thinking_budget", 50, "10%", {}, 50),
    ],
)
def test_of_a_callers_limit_and_a_models_the_lower_holds(setting, callers, models, asked, value):
    text = (
        f'caller "a" = user "a" when caller a {{ limit {setting} {callers} }} model "*" {{ limit {setting} {models} }}'
    )

    assert plan(text, user="a", **asked).decisions[setting].value == value
