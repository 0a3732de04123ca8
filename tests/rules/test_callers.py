"""Callers, fields, glob aliases and percentages, as the language reads them."""

import hashlib

import pytest

from sidecar import loader
from sidecar.errors import ConfigError
from tests.rules.support import defaults, error, rules, values

DIGEST = "sha256:" + hashlib.sha256(b"batch-secret").hexdigest()
CALLERS = f"""\
caller "first" = header "X-Team" "search*", user "u-*"
caller "second" = header "x-team" "*", header "x-app" "cli", user "*"
caller "batch" = key "{DIGEST.upper()}"
"""


@pytest.mark.parametrize(
    ("headers", "caller"),
    [
        ({"x-team": " Search-EU "}, "first"),
        ({"x-team": "ads"}, "second"),
        ({"x-app": "cli", "x-team": "search"}, "first"),
        ({"x-team": "search", "authorization": "bearer  batch-secret"}, "batch"),
        ({"x-api-key": "batch-secret"}, "batch"),
        ({"authorization": "Bearer other", "x-api-key": "batch-secret"}, "batch"),
        ({"authorization": f"Bearer {DIGEST}"}, None),
        ({"authorization": "Bearer \udcff", "x-api-key": ""}, None),
    ],
)
def test_a_key_beats_a_header_and_of_equals_the_first_wins(headers, caller):
    assert rules(CALLERS).callers.by_headers(headers) == caller


def test_a_callers_rules_rank_above_everyones_within_a_scope():
    rule_set = rules(
        """
        default n 1
        when thinking on { default n 2 }
        when caller "FIRST", second { default n 3 }
        when effort low and caller first { default n 4 }
        model "special" { default n 5 }
        """
        + CALLERS
    )

    def n(caller, model="m", effort=None):
        return values(rule_set.scope(model, caller=caller).policy("on", effort).default)["n"]

    assert [n(None), n("batch"), n("first"), n("first", effort="low"), n("second", effort="low")] == [2, 2, 3, 4, 3]
    assert n("first", "special") == 5


def test_only_rules_for_the_same_caller_can_conflict():
    assert rules(CALLERS + "when caller first { force n 1 } when caller second { force n 2 }")
    assert "conflicting" in error(CALLERS + "when caller first { force n 1 } when caller first, batch { force n 2 }")
    assert "is 50% here and 80%" in error("default thinking_budget 80% default thinking_budget 50%")


@pytest.mark.parametrize("word", ["caller", "drop", "key", "header", "user", "on_loop", "fit_history", "field.x"])
def test_a_file_of_version_1_may_use_a_new_keyword_as_a_value_or_a_key(word):
    text = f"default chat_template_kwargs.a {word} default chat_template_kwargs.b {{{word}: 1}}"

    assert defaults(text) == {"chat_template_kwargs.a": word, "chat_template_kwargs.b": {word: 1}}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("when caller frist {}", "unknown caller `frist`; did you mean `first`?"),
        ('caller "First" = user "x"', "already declared at my.rules:1"),
        ('caller "a" = header "x-team"', 'expected `header "NAME" "GLOB"`'),
        ('caller "a" = header "x-team:" "a"', "the name of a header"),
        ('caller "a" = usr "a"', "did you mean `user`?"),
        ('caller "a" = caller "first"', "not by another caller"),
        ("when caller first and effort low { force thinking off }", "cannot set it"),
        ("when caller first and effort low { reasoning_field inline }", "an option cannot depend"),
        ("when caller first { tool_parser hermes }", "tool_parser is about the model"),
        ("when caller first { native_thinking never }", "the same for every caller"),
        ("when caller first { learn_format off }", "the same for every caller"),
        ("force field.temperature 1", "write `force temperature`"),
        ("default field.max_completion_tokens 1", "write `default max_tokens`"),
        ("default field.chat_template_kwargs.k 1", "write `default chat_template_kwargs.k`"),
        ("force field.reasoning_effort low", "a rule on `effort`"),
        ("drop field.chat_template_kwargs.enable_thinking", "a rule on `thinking`"),
        ("drop field.chat_template_kwargs", "holds the thinking switch"),
        ("drop field.messages", "the sidecar owns messages"),
        ("force field.skip_special_tokens true", "the sidecar owns"),
        ("drop logit_bias", "write `drop field.logit_bias`"),
        ("drop field.a..b", "expected a path"),
        ('limit field.a "x"', "use `force`"),
        ('limit system_prompt "x"', "use `force`"),
        ("default thinking_budget 101%", "from 0% to 100%"),
        ("default max_tokens 80%", "expected a whole number"),
        ('test "t" { send user "u" {} expect n 1 }', "a member of the body"),
    ],
)
def test_mistakes(text, says):
    assert says in error(CALLERS + text).split("\n")[0]


@pytest.mark.parametrize(
    "line",
    [
        'caller "a" = key "hunter2hunter2"',
        'caller "a" = key "Bearer hunter2hunter2"',
        'caller "a" = key hunter2hunter2',
        f'caller "a" = key {"hunter2" * 20}',
        'caller "a" = key “hunter2hunter2”',
        'caller "a" = key"hunter2hunter2"',
        'caller "a" = key = "hunter2hunter2"',
        'caller "a" = key\n  "hunter2hunter2"',
        f'caller "a" = key "{DIGEST}", "hunter2hunter2"',
        'caller "a" key "hunter2hunter2"',
        'caller "a" = header "Authorization" "Bearer hunter2hunter2"',
        'caller "a" = header "x-api-key" "hunter2hunter2"',
    ],
)
def test_a_key_that_is_written_plainly_is_refused_and_not_repeated(line):
    assert "hunter2" not in error(line)


def test_a_served_name_or_a_literal_alias_beats_a_glob_and_the_more_exact_glob_wins():
    rule_set = rules('alias "c-*-small" = "m" alias "*" = "m" alias "c-big" = "m" alias "c[1m]" = "m"')

    def alias(name, *served):
        found = rule_set.alias_for(name, served)
        return found and found.name

    assert [alias(name, "m") for name in ("C-4-Small", "c-big", "c[1m]", "c1")] == ["c-*-small", "c-big", "c[1m]", "*"]
    assert [alias("m"), alias("other", "other"), alias("base:other", "other"), alias("")] == [None] * 4


def test_a_test_can_send_as_a_caller_and_fails_with_the_reason():
    text = CALLERS + 'test "t" { send header "x-team" "ads" {} expect caller "first" }'
    with pytest.raises(ConfigError, match=r"expected caller first, got second \(the caller at my.rules:2\)"):
        loader.build({"my.rules": text.encode()})


@pytest.mark.parametrize(
    ("callers", "block", "warns"),
    [
        ("force n 1", 'model "m*" { force n 2 }', True),
        ("on_loop pass", 'alias "a" = "m" { on_loop watch }', True),
        ("default n 1", 'model "m" { when thinking on { default n 2 } }', True),
        ("force n 1", 'model "m" { force n 1 }', False),
        ("force n 1", 'model "m" { default n 2 }', False),
        ("force n 1", "force n 2", False),
        ("limit n 1", 'model "m" { limit n 2 }', False),
        ("force n 1", 'model "m" { force n 2 when caller first { force n 3 } }', False),
    ],
)
def test_a_callers_rule_that_a_block_overrules_for_everyone_gets_a_warning(callers, block, warns):
    warnings = rules(f"{CALLERS}when caller first {{ {callers} }}\n{block}").warnings()

    assert len(warnings) == warns
    for warning in warnings:
        assert warning.startswith("my.rules:4:21: warning: ")
        assert "at my.rules:5 overrules" in warning
