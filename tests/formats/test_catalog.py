"""An operator's format files: what they can say, and how their mistakes are reported."""

import re

import pytest

from sidecar.errors import ConfigError
from sidecar.formats import Start
from sidecar.formats.tags import calls_tag
from tests.formats.grammar import accepts
from tests.formats.support import CATALOG, WEATHER, parse_any_split, syntax_of
from tests.support.serving import ROOT

OSLO = ("get_weather", {"city": "Oslo"})
CALLS = "version = 1\n[calls]\n"


def loaded(text, name="acme"):
    return CATALOG.extended({f"rules/{name}.format.toml": text})


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ('call = "<function={name}>{json}</function>"', '<function=get_weather>{"city": "Oslo"}</function>'),
        ('call = "Action: {name}\\nInput: {json}"', 'Action: get_weather\nInput: {"city": "Oslo"}'),
        (
            'section = "functools[{calls}]"\ncall = "{object}"\nseparator = ", "\n'
            'name_key = "tool"\nargument_keys = "with"',
            'functools[{"tool": "get_weather", "with": {"city": "Oslo"}}]',
        ),
        ('call = "<py>{name}({python})</py>"', '<py>get_weather(city="Oslo")</py>'),
        (
            'call = "<do {name}>{pairs}</do>"\npair = "<arg {key}:{type}>{value}</arg>"\nstring_type = "str"',
            "<do get_weather><arg city:str>Oslo</arg></do>",
        ),
        (
            'call = "<do {name}>{elements}</do>"\npair = "<x:{key}>{value}</x:{key}>"',
            "<do get_weather><x:city>Oslo</x:city></do>",
        ),
        (
            'call = "@call {name}\\n{pairs}@end"\npair = "- {key}: {value};\\n"',
            "@call get_weather\n- city: Oslo;\n@end",
        ),
    ],
)
def test_a_file_gives_a_parser_and_a_tag_that_agree(keys, text):
    syntax = syntax_of("acme", loaded(CALLS + keys))

    reply = parse_any_split(syntax, f"Checking. {text}")

    assert (reply.content, reply.calls) == ("Checking.", [OSLO])
    for required in (False, True):
        tag = calls_tag(syntax, [WEATHER], required=required, parallel=True)
        assert accepts(tag, text)
        assert not accepts(tag, text.replace("get_weather", "get_time"))


def test_a_file_may_change_one_half_of_a_built_in_format():
    catalog = loaded('version = 1\nextends = "hermes"\n[reasoning]\nopener = "<r>"\ncloser = "</r>"')

    reply = parse_any_split(syntax_of("acme", catalog), "<r>Hm.</r>Hi", Start.BEFORE)

    assert (reply.reasoning, reply.content) == ("Hm.", "Hi")
    assert catalog.tool_names["acme"] is CATALOG.tool_names["hermes"]
    assert catalog.reasoning_names["qwen3"] is CATALOG.reasoning_names["qwen3"]


def test_a_file_with_a_built_in_name_replaces_it_under_every_spelling():
    catalog = loaded(CALLS + 'call = "<call>{object}</call>"', name="hermes")
    assert catalog.tool_names["qwen25"].openers == ("<call>",)
    assert CATALOG.tool_names["qwen25"].openers == ("<tool_call>",)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[calls]", "1:1: `version` is missing"),
        ("version = 2", "1:1: `version` must be 1"),
        ("version = 1", "a format needs a [reasoning] table"),
        ("version = 1\n[calls", "2:1: not valid TOML"),
        ('version = 1\nextends = "hermez"', "did you mean `hermes`?"),
        (
            'version = 1\n[reasoning]\nopenr = "<a>"',
            "3:1: `reasoning.openr` is not a known key; did you mean `opener`?",
        ),
        (CALLS + "call = 3", "3:1: `calls.call` must be a string"),
        (CALLS + 'call = "<c>{name}</c>"', "must hold its arguments once"),
        (CALLS + 'call = "<c>{json}</c>"', "must hold {name} before the arguments"),
        (CALLS + 'call = "<c>{nme}:{json}</c>"', "has the unknown field {nme}"),
        (CALLS + 'call = "<c {any}>{object}</c>"', "has the unknown field {any}"),
        (CALLS + 'call = "{object}"', "must begin with a marker"),
        (CALLS + 'call = "{name}({python})"\nunmarked = true', "must begin with some text"),
        (CALLS + 'call = "<c {name}>{pairs}</c>"', "`calls.pair` is missing"),
        ('sample = "<d>{}</d>"\n' + CALLS + 'call = "<c>{object}</c>"', "1:1: `sample` does not parse as a call"),
    ],
)
def test_a_mistake_is_reported_with_its_place(text, complaint):
    with pytest.raises(ConfigError, match=rf"^rules/acme\.format\.toml:.*{re.escape(complaint)}"):
        loaded(text)


def test_the_reference_file_loads_with_every_key_in_force():
    text = (ROOT / "docs" / "every-key.format.toml").read_text("utf-8")
    uncommented = re.sub(r"^# (?=[\w.]+ = )", "", text, flags=re.MULTILINE)
    for each in (text, uncommented):
        assert loaded(each).formats["acme"].calls.slips


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('version = 1\nextends = "mistral"\n[reasoning]\nnative_thinking = "\\u001b[2J"', "acme"),
        ('version = 1\nextends = "mistral"\n"\\u001b[2J" = 1', "acme"),
        ("version = 1\n[calls", "\x1b[2J"),
    ],
)
def test_a_message_shows_control_characters_as_escapes(text, name):
    with pytest.raises(ConfigError, match=re.escape(r"\x1b[2J")) as raised:
        loaded(text, name)
    assert str(raised.value).isprintable()
