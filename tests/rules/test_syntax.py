import pytest

from sidecar.rules import ParserChoice, parse_rules
from tests.rules.support import EXAMPLE, defaults, rules, scope, values


def test_the_full_example_says_what_it_reads_as():
    rule_set = rules(EXAMPLE)
    fast = scope(rule_set, "KIMI-fast")

    assert fast.options["tool_parser"].value == ParserChoice("kimi_k2")
    assert values(fast.policy().force) == {"thinking": "off"}
    assert values(fast.policy().limit) == {"max_tokens": 32768}
    assert values(fast.policy("off").default) == {"thinking": "on", "temperature": 0.6}
    assert values(fast.policy("on", "low").default) == {"thinking": "on", "temperature": 1.0, "thinking_budget": 1024}
    assert [test.name for test in rule_set.tests] == ["the fast alias never thinks"]


@pytest.mark.parametrize(
    "text",
    [
        'model "acme/*" { default thinking off default top_p 0.5 }',
        'model "acme/*" { default thinking off; default top_p 0.5; }',
        "MODEL 'ACME/*'\n{\n\tDefault\tTHINKING\tOff\n\tDEFAULT Top_P .5\n}",
        'model"acme/*"{default thinking disabled\r\ndefault top_p 5e-1}',
        'model "acme/*" { # first\r default thinking False // second\r default top_p "0.5" }',
        '\ufeffmodel\u00a0"x", "acme/*" { default thinking "off" default top_p 0.50 }\x1a',
    ],
)
def test_spellings_of_one_block(text):
    assert defaults(text) == {"thinking": "off", "top_p": 0.5}


@pytest.mark.parametrize(
    ("word", "meaning"), [("enabled", "on"), ("TRUE", "on"), ("disabled", "off"), ("false", "off")]
)
def test_on_and_off_have_the_same_other_names_everywhere(word, meaning):
    found = scope(rules(f"native_thinking {word} when thinking {word} {{ default seed 1 }}"), "m")

    assert found.options["native_thinking"].value == meaning
    assert values(found.policy(meaning).default) == {"seed": 1}


@pytest.mark.parametrize(
    ("rule", "setting", "value"),
    [
        ("max_tokens 32_768", "max_tokens", 32768),
        ("max_completion_tokens 1e3", "max_tokens", 1000),
        ("temperature 1", "temperature", 1.0),
        ("top_k -1", "top_k", -1),
        ("effort HIGH", "effort", "high"),
        ("ignore_eos on", "ignore_eos", True),
        ('stop "# {\\n"', "stop", ["# {\n"]),
        ("stop ['it\\'s', \"\\ud83d\\ude00\",]", "stop", ["it's", "😀"]),
        ('logit_bias {"7": -100, 8: 1}', "logit_bias", {"7": -100.0, "8": 1.0}),
        ("CHAT_TEMPLATE_KWARGS.keepCase Word", "chat_template_kwargs.keepCase", "Word"),
        ("chat_template_kwargs.k off", "chat_template_kwargs.k", False),
        ('chat_template_kwargs.k "off"', "chat_template_kwargs.k", "off"),
        ("chat_template_kwargs.k {model: [1, True, None]}", "chat_template_kwargs.k", {"model": [1, True, None]}),
        ("chat_template_kwargs.enable_thinking false", "thinking", "off"),
        ("chat_template_kwargs.reasoning_effort low", "effort", "low"),
    ],
)
def test_values(rule, setting, value):
    assert repr(defaults(f"default {rule}")) == repr({setting: value})


def test_parser_choices():
    options = scope(
        rules("reasoning_parser Qwen3 IN Sidecar tool_parser engine reasoning_grammar sidecar"), "m"
    ).options

    assert values(options) == {
        "reasoning_parser": ParserChoice("qwen3", in_sidecar=True),
        "tool_parser": ParserChoice("engine"),
        "reasoning_grammar": "sidecar",
    }


def test_exposed_paths_are_listed_once():
    assert rules('expose "/a", "/b/*"\nexpose "/a"').exposed == ("/a", "/b/*")


def test_the_digest_follows_the_text_and_not_its_line_ends():
    assert rules(EXAMPLE).digest == rules(EXAMPLE.replace("\n", "\r\n").rstrip()).digest
    assert rules(EXAMPLE).digest != rules(EXAMPLE.replace("32768", "32769")).digest


def test_hide_is_still_a_value_and_a_key():
    text = 'default chat_template_kwargs.mode hide\nhide "/v1/x"\ndefault chat_template_kwargs.view {hide: true}'
    rules = parse_rules({"site.rules": text})
    values = {name: ruled.value for name, ruled in rules.scope("m").policy().default.items()}
    assert values == {"chat_template_kwargs.mode": "hide", "chat_template_kwargs.view": {"hide": True}}
    assert rules.hides("/v1/x") and not rules.hides("/v1/xy")
