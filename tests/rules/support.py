"""Short ways to write rules and read what they say."""

import pytest

from sidecar.errors import ConfigError
from sidecar.rules import parse_rules

EXAMPLE = """\
default thinking off
limit max_tokens 32768

model "*kimi-k2.6*" {
    reasoning_parser kimi_k2
    tool_parser kimi_k2
    reasoning_grammar auto
    default thinking on

    when thinking on  { default temperature 1.0 }
    when thinking off { default temperature 0.6 }
    when effort low   { default thinking_budget 1024 }
}

model "acme/*" { tool_parser engine }    # a format that only the engine knows

alias "kimi-fast" = "moonshotai/Kimi-K2.6" { force thinking off }

test "the fast alias never thinks" {
    send {"model": "kimi-fast", "thinking": true}
    expect thinking off
    expect temperature 0.6
}
"""


def rules(text):
    return parse_rules({"my.rules": text})


def error(text):
    with pytest.raises(ConfigError) as raised:
        rules(text)
    return str(raised.value)


def scope(rule_set, model):
    alias = rule_set.aliases.get(model.casefold())
    return rule_set.scope(alias.target if alias else model, alias)


def values(ruled):
    return {setting: each.value for setting, each in ruled.items()}


def defaults(text, model="acme/m", **situation):
    return values(scope(rules(text), model).policy(**situation).default)
