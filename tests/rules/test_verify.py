import pytest

from sidecar.errors import ConfigError
from sidecar.loader.rule_tests import run_tests
from tests.rules.support import EXAMPLE, rules

KIMI = '"model": "moonshotai/Kimi-K2.6"'
REQUIRED = KIMI + ', "tool_choice": "required", "tools": [{"type": "function", "function": {"name": "f"}}]'


def failures(text):
    """The first line of each failure."""
    try:
        run_tests(rules(text))
    except ConfigError as error:
        return [line for line in str(error).split("\n") if line.startswith("my.rules:")]
    return []


def test_a_failure_says_what_was_expected_what_came_and_why():
    assert failures(EXAMPLE) == []
    [failure] = failures(EXAMPLE.replace("expect temperature 0.6", "expect temperature 1"))

    assert failure.startswith('my.rules:22:24: error: test "the fast alias never thinks" failed: ')
    assert "expected temperature 1.0, got 0.6" in failure
    assert "my.rules:11" in failure


@pytest.mark.parametrize(
    ("setup", "sent", "right", "wrong"),
    [
        ("", KIMI, "thinking enabled", "thinking off"),
        ("", KIMI, "temperature unset", "temperature 1"),
        ("", KIMI, "tool_parser kimi_k2", "tool_parser hermes"),
        ("", KIMI, "reasoning_parser kimi_k25", "reasoning_parser kimi_k2 in sidecar"),
        ("", KIMI, "tool_stream auto", "tool_stream whole"),
        ("", '"model": "acme/m"', "tool_parser engine", "tool_parser hermes"),
        ("", REQUIRED, "reasoning_owner sidecar", "reasoning_owner engine"),
        ("", REQUIRED, "require_reasoning false", "require_reasoning true"),
        ("", KIMI, "require_reasoning false", "require_reasoning true"),
        ("", REQUIRED, "tag sidecar", "tag none"),
        ("", REQUIRED, "tool_choice required", "tool_choice auto"),
        ('alias "a" = "acme/M"', '"model": "a"', 'model "acme/M"', 'model "a"'),
        ("limit max_tokens 9", '"max_completion_tokens": 99', "max_tokens 9", "max_tokens 99"),
        ("limit effort low", '"reasoning_effort": "high"', "effort low", "effort unset"),
        ("", '"stop": "x"', 'stop "x"', 'stop "y"'),
        ("force chat_template_kwargs.k 1", "", "chat_template_kwargs.k 1", "chat_template_kwargs.k true"),
    ],
)
def test_expectations(setup, sent, right, wrong):
    assert failures(f'{setup}\ntest "t" {{ send {{{sent}}} expect {right} }}') == []
    assert len(failures(f'{setup}\ntest "t" {{ send {{{sent}}} expect {wrong} }}')) == 1


def test_a_test_can_name_its_engine():
    text = (
        f'test "t" {{\n engine vllm has reasoning, tools\n send {{\n{REQUIRED}\n}}\n expect reasoning_owner engine }}'
    )

    assert failures(text) == []
    assert len(failures(text.replace(" has reasoning, tools", ""))) == 1


def test_each_send_has_its_own_expectations_and_route():
    text = """
        default max_tokens 5
        test "t" {
            send {"max_tokens": 7}                      expect max_tokens 7
            send "/v1/completions" {"prompt": "Once"}   expect max_tokens 7
        }
    """
    [failure] = failures(text)

    assert failure.startswith("my.rules:5:")


def test_a_refused_request_and_an_unknown_route_fail():
    assert "refused with a 400" in failures('test "t" { send {"model": "qwen3", "thinking": 3} expect thinking on }')[0]
    assert "did you mean `/v1/responses`?" in failures('test "t" { send "/v1/response" {} expect thinking on }')[0]
