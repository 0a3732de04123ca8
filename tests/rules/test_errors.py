import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.errors import ConfigError
from sidecar.rules import parse_rules
from tests.rules.support import EXAMPLE, error, rules


def test_an_error_gives_the_place_the_line_a_caret_and_the_nearest_word():
    assert error("# sampling\ndefault temprature 0.6\n") == (
        "my.rules:2:9: error: unknown setting `temprature`; did you mean `temperature`?\n"
        "default temprature 0.6\n"
        "        ^"
    )


@pytest.mark.parametrize(
    ("text", "place", "says"),
    [
        ("defualt thinking off", "1:1", "did you mean `default`?"),
        ("tool_parsr hermes", "1:1", "did you mean `tool_parser`?"),
        ("default thinking of", "1:18", "expected on, off or adaptive for thinking, found `of`; did you mean `off`?"),
        ("default thinking enbled", "1:18", "did you mean `enabled`?"),
        ("default chat_template_kwarg.k 1", "1:9", "did you mean `chat_template_kwargs.k`?"),
        ("default chat_template_kwargs 1", "1:9", "did you mean `chat_template_kwargs.KEY`?"),
        ("default colour 1", "1:9", "unknown setting `colour`; expected thinking, effort,"),
        ("tool_parser hermez", "1:13", "did you mean `hermes`? To leave the parsing to the engine, write `engine`"),
        ("tool_parser hermes in sidcar", "1:23", "did you mean `sidecar`?"),
        ("tool_parser engine in sidecar", "1:23", "needs the name of a format"),
        ("tool_stream whole in sidecar", "1:22", "only with reasoning_parser and tool_parser"),
        ("default thinking\nlimit max_tokens 3", "1:17", "expected a value after `thinking`"),
        ("default", "1:8", "expected the name of a setting"),
        ("temperature 0.5", "1:1", "`default temperature ...`"),
        ("default tool_parser hermes", "1:1", "write it without `default`"),
        ("force tool_choice required", "1:7", "no rule can set it"),
        ("default temperature = 1", "1:21", "only a space stands between"),
        ("default temperature 2.1", "1:21", "from 0 to 2 for temperature, found `2.1`, which is out of range"),
        ("default temperature nan", "1:21", "expected a number"),
        ("default temperature 1e999", "1:21", "expected a number"),
        ("default top_p 0", "1:15", "above 0 and at most 1"),
        ("default top_k 0", "1:15", "SGLang refuses"),
        ("limit top_k -1", "1:13", "means no limit"),
        ("limit max_tokens 0", "1:18", "out of range"),
        ("limit max_tokens 1.5", "1:18", "expected a whole number"),
        ("limit max_tokens 32k", "1:18", "expected a whole number"),
        ("limit max_tokens 32,768", "1:20", "without commas"),
        ('limit stop "x"', "1:12", "use `force`"),
        ("default stop [1]", "1:15", "text in quotes"),
        ("model qwen* {}", "1:7", 'write "qwen*"'),
        ('model "" {}', "1:7", "cannot be empty"),
        ('model "a {}', "1:7", "never closed"),
        ('model "a\\d" {}', "1:9", "unknown escape"),
        ("model “a” {}", "1:7", "curly quotes"),
        ("model ‘a’ {}", "1:7", "curly quotes"),
        ('model "a” {}', "1:9", "curly quotes"),
        ('model "a" {\n  default n 1\n', "1:11", "this `{` is never closed"),
        ('model "a" {\n  default n 1\nmodel "b" {}', "3:1", "is the `{` on line 1 missing its `}`?"),
        ("```rules\ndefault n 1\n```", "1:1", "Markdown fence"),
        ("\x1b[32mdefault n 1", "1:1", "terminal escape code"),
        ("}", "1:1", "found `}`"),
        ("when thinkin on {}", "1:6", "did you mean `thinking`?"),
        ("when tool_choice any {}", "1:18", "none, auto, required or named"),
        ("when thinking on or effort low {}", "1:18", "joined by commas"),
        ("when effort low and effort high {}", "1:21", "tested twice"),
        ("when effort low { force thinking off }", "1:25", "cannot set it"),
        ("when effort low { force chat_template_kwargs.thinking off }", "1:25", "cannot set it"),
        ("when thinking on { tool_parser hermes }", "1:20", "an option cannot depend on the request"),
        ("when thinking on { when effort low {} }", "1:20", "does not nest"),
        ('alias "a" "b"', "1:11", "expected `=`"),
        ('alias "a" = "m"\nalias "A" = "m"', "2:7", "already defined at my.rules:1"),
        ('alias "a" = "b"\nalias "b" = "a"', "1:13", "itself an alias"),
        ('alias "a\\n" = "m"', "1:7", "do not print"),
        ("expose /x", "1:8", "a path goes in quotes"),
        ('expose "x"', "1:8", "a plain path"),
        ('expose "/a/../b"', "1:8", "a plain path"),
        ('expose "/_sidecar/status"', "1:8", "the sidecar's own"),
        ("expect thinking on", "1:1", "belongs in a `test` block"),
        ('test "t" { expect thinking on }', "1:6", "sends nothing"),
        ('test "t" { send {} }', "1:12", "nothing is expected"),
        ('test "t" { send {"a": tru} expect n 1 }', "1:23", "did you mean `true`?"),
        ('test "t" { send {"a": 1 "b": 2} }', "1:25", "expected `,` or `}`"),
        ('test "t" { send {} expect thinkng on }', "1:27", "did you mean `thinking`?"),
        ('test "t" { engine vlm send {} expect n 1 }', "1:19", "did you mean `vllm`?"),
        ('test "t" { engine vllm has tool send {} expect n 1 }', "1:28", "did you mean `tools`?"),
        ('test "t" { engine vllm engine sglang send {} expect n 1 }', "1:31", "already names its engine"),
    ],
)
def test_mistakes(text, place, says):
    first_line = error(text).split("\n")[0]

    assert first_line.startswith(f"my.rules:{place}: error: ")
    assert says in first_line


def test_a_conflict_shows_both_lines_even_across_files():
    with pytest.raises(ConfigError) as raised:
        parse_rules({"a.rules": "\ndefault thinking on", "b.rules": "default thinking off"})

    assert str(raised.value).split("\n") == [
        "b.rules:1:1: error: conflicting rules: default thinking is off here and on at a.rules:2",
        "default thinking off",
        "^",
        "a.rules:2:1: note: the other rule is here",
        "default thinking on",
        "^",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "tool_parser hermes\ntool_parser engine",
        "limit max_tokens 1\nlimit max_completion_tokens 2",
        "default chat_template_kwargs.k 1\ndefault chat_template_kwargs.k true",
        "when effort low, medium { force n 1 }\nwhen effort medium, high { force n 2 }",
        "when thinking on { force n 1 }\nwhen thinking on and effort low { force n 2 }",
    ],
)
def test_rules_of_one_rank_that_can_both_hold_must_agree(text):
    assert "conflicting rules" in error(f'model "m" {{ {text} }}')


def test_a_conflict_between_conditions_names_a_request_that_meets_both():
    message = error("when thinking on { force n 1 }\nwhen tool_choice named { force n 2 }")

    assert "both hold for a request with thinking on and tool_choice named" in message


def test_every_mistake_is_reported_at_once_up_to_a_bound():
    assert error("default top_p 2\ndefault min_p 2\ntool_stream x").count(": error: ") == 3
    flood = error("default top_p 2\n" * 500)
    assert flood.count(": error: ") == 20
    assert flood.endswith("more errors, which are not shown")


def test_the_caret_stands_under_the_fault_after_tabs_and_wide_characters():
    _, line, caret = error('\tmodel "模型" { default\tn x }').split("\n")

    assert line == ' model "模型" { default n x }'
    assert caret.index("^") == line.index("x") + 2


def test_a_long_line_is_cut_around_the_fault():
    _, line, caret = error("default n 1 " * 1000 + "oops " + "default n 1 " * 1000).split("\n")

    assert len(line) < 210
    assert line[caret.index("^") :].startswith("oops")


@pytest.mark.parametrize("text", ["\x1b[2J", 'default thinking "\x1b]0;title\x07"', "default n x # \u202e\x9b"])
def test_control_characters_never_reach_the_terminal(text):
    assert error(text).replace("\n", "").isprintable()


def test_deep_nesting_is_an_error_and_not_a_crash():
    assert "nests more than 128 levels" in error("default chat_template_kwargs.k " + "[" * 5000 + "]" * 5000)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.integers(0, len(EXAMPLE)), st.integers(0, 12), st.text('{}[]",:;=#\\\n\0 a1.-“', max_size=3))
def test_any_damage_gives_rules_or_a_config_error(start, length, inserted):
    with contextlib.suppress(ConfigError):
        assert rules(EXAMPLE[:start] + inserted + EXAMPLE[start + length :]).files == ("my.rules",)
