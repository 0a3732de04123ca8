import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.errors import ConfigError
from sidecar.rules import ParserChoice, parse_rules
from tests.rules.support import defaults, rules, scope, values

KIMI = "moonshotai/Kimi-K2.6"
LADDER = """\
alias "fast" = "acme/big-1" { default seed 1 }
model "acme/big-*" { default seed 2 }
model "acme/*" { default seed 3  default n 3 }
default seed 4  default n 4  default top_k 4
"""


@pytest.mark.parametrize(
    ("model", "seed", "n"), [("fast", 1, 3), ("ACME/Big-2", 2, 3), ("acme/small", 3, 3), ("other", 4, 4)]
)
def test_each_setting_comes_from_the_narrowest_scope_that_states_it(model, seed, n):
    assert defaults(LADDER, model) == {"seed": seed, "n": n, "top_k": 4}


def test_a_value_knows_its_line_and_what_it_beat():
    seed = scope(rules(LADDER), "fast").policy().default["seed"]

    assert seed.origin == "my.rules:1"
    assert [(each.value, each.origin) for each in seed.overruled] == [(n, f"my.rules:{n}") for n in (2, 3, 4)]


def test_wildcards_do_not_count_as_literal_characters():
    assert defaults('model "acm*" { default n 1 } model "a??[e]/*[lmn]" { default n 2 }') == {"n": 1}


def test_the_later_pattern_wins_a_tie_also_across_files():
    files = {"a.rules": 'model "ac*" { default n 1 }', "b.rules": 'model "*/m" { default n 2 }'}

    assert values(parse_rules(files).scope("acme/m").policy().default) == {"n": 2}
    assert values(parse_rules(dict(reversed(files.items()))).scope("acme/m").policy().default) == {"n": 1}


def test_a_pattern_matches_the_whole_name_and_a_dot_is_a_dot():
    assert defaults('model "acme" { default n 1 } model "acme.m" { default n 2 }') == {}


def test_when_beats_a_plain_rule_of_its_scope_but_not_a_narrower_scope():
    text = 'default n 1  when thinking on { default n 2 }  model "x" { default n 3 }'

    assert defaults(text, thinking="off") == {"n": 1}
    assert defaults(text, thinking="on") == {"n": 2}
    assert defaults(text, "x", thinking="on") == {"n": 3}


@pytest.mark.parametrize(
    ("thinking", "effort", "tool_choice", "holds"),
    [
        ("on", "low", "named", True),
        ("adaptive", "low", "required", True),
        ("on", None, "named", True),
        ("on", "anything", "named", True),
        ("off", "low", "named", False),
        ("on", "low", "auto", False),
        (None, None, None, False),
    ],
)
def test_conditions(thinking, effort, tool_choice, holds):
    text = "when thinking on, adaptive and tool_choice required, named { default n 1 }"

    assert bool(defaults(text, thinking=thinking, effort=effort, tool_choice=tool_choice)) == holds


def test_rules_that_agree_or_differ_in_strength_or_exclude_each_other_do_not_conflict():
    text = """
        default top_p 1  default top_p 1.0  force top_p 0.5  limit top_p 0.7
        when thinking on and effort low { default n 1 }
        when thinking on and effort high { default n 2 }
    """
    assert defaults(text, thinking="on", effort="high") == {"top_p": 1.0, "n": 2}


def test_patterns_see_both_an_alias_and_its_model():
    text = 'alias "fast" = "acme/m"  model "fast" { default n 1 }  model "acme/*" { default seed 1 }'

    assert defaults(text, "fast") == {"n": 1, "seed": 1}


def test_an_alias_does_not_choose_a_format_by_its_own_name():
    assert scope(rules('alias "kimi-k2.6" = "acme/m"'), "kimi-k2.6").options == {}


def test_built_in_rules_lie_under_the_top_level():
    options = rules("tool_parser engine").scope(KIMI).options

    assert (options["tool_parser"].value, options["tool_parser"].builtin) == (ParserChoice("engine"), False)
    assert options["reasoning_parser"].builtin
    assert options["reasoning_parser"].origin.startswith("builtin.rules:")


def test_hints_count_only_for_built_in_rules_and_only_for_an_unknown_name():
    rule_set = rules('model "*kimi*" { default n 1 }')
    hinted = rule_set.scope("default", hints=("unknown", f"/models/{KIMI}"))

    assert hinted.options == rule_set.scope(KIMI).options
    assert hinted.policy().default == {}
    assert rule_set.scope("Qwen/Qwen3-8B", hints=(KIMI,)).options == rule_set.scope("Qwen/Qwen3-8B").options


def test_situations_that_no_condition_tells_apart_share_a_policy():
    scope = parse_rules({"a.rules": "default seed 1\nwhen effort low, high { default seed 2 }"}).scope("a")
    assert scope.policy("on", "low") is scope.policy("off", "high", "auto")
    assert scope.policy("on", "medium") is scope.policy()
    assert scope.policy("on", "low").default["seed"].value == 2
    assert scope.policy("on", "medium").default["seed"].value == 1


def test_scopes_and_policies_are_cached_within_a_bound():
    rule_set = rules("default n 1")
    first = rule_set.scope("m")

    assert rule_set.scope("m") is first
    assert first.policy("on", "made-up") is first.policy("on", "also made up")
    for number in range(5000):
        rule_set.scope(str(number))
    assert rule_set.scope("m") is not first


RULES = st.builds(
    "{} {} {}".format, st.sampled_from(["default", "force", "limit"]), st.sampled_from(["n", "seed"]), st.integers(1, 2)
)
CONDITIONS = st.sampled_from(
    ["thinking on", "thinking off", "effort low, high", "thinking off and effort low", "tool_choice named"]
)
OPTIONS = st.sampled_from(["tool_stream whole", "tool_stream incremental", "structural_tag off"])
STATEMENTS = st.lists(RULES | OPTIONS | st.builds("when {} {{ {} }}".format, CONDITIONS, RULES), max_size=5)


def meaning(top, model, alias):
    text = "\n".join([*top, 'model "m" {', *model, "}", 'alias "a" = "m" {', *alias, "}"])
    try:
        found = scope(rules(text), "a")
    except ConfigError:
        return "refused"
    policies = [
        found.policy(thinking, effort, choice)
        for thinking in ("on", "off")
        for effort in (None, "low", "high")
        for choice in ("auto", "named")
    ]
    return values(found.options), [(values(each.default), values(each.force), values(each.limit)) for each in policies]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.tuples(STATEMENTS, STATEMENTS, STATEMENTS), st.data())
def test_order_within_a_scope_changes_nothing(scopes, data):
    shuffled = [data.draw(st.permutations(statements)) for statements in scopes]

    assert meaning(*shuffled) == meaning(*scopes)


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("limit temperature 0.9", True),
        ('model "a" { limit top_k 50 }', True),
        ('limit top_p 0.9  model "a" { default top_p 0.8 }', True),
        ("limit top_p 0.9  when thinking on { default top_p 0.8 }", True),
        ('default top_p 0.8  model "a" { limit top_p 0.9 }', False),
        ("when thinking on { limit temperature 0.9  force temperature 0.6 }", False),
        ("limit temperature 1  limit max_tokens 9", False),
    ],
)
def test_a_limit_that_may_raise_the_models_own_default_is_warned_of(text, warns):
    assert ["model's own is lower" in warning for warning in rules(text).warnings()] == [True] * warns
