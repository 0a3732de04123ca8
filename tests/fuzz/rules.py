"""The loader, on spoiled rule files and format files, and then the planner or the parser on what it let through."""

import contextlib
import json
import re
from collections.abc import Sequence
from functools import cache
from random import Random
from typing import NamedTuple

from sidecar import loader, shipped
from sidecar.engines import assumed_engine
from sidecar.errors import ConfigError, RequestError
from sidecar.formats import FORMAT_SUFFIX, Catalog, Start
from sidecar.planner import CHAT, plan_request
from sidecar.rules import RuleSet
from sidecar.rules.options import OPTION_CHOICES
from sidecar.rules.options import OPTIONS as WIRING
from sidecar.rules.settings import CONDITIONS, SETTINGS
from tests.formats.support import parse, syntax_of
from tests.fuzz.campaign import Case
from tests.fuzz.mutation import spoiled_text

_RULES, _FORMAT = "a.rules", f"mine{FORMAT_SUFFIX}"
_FORMAT_SHARE = 0.01  # such a file takes far longer
_TOKEN = re.compile(r'"[^"\n]*"|[\w.%-]+|\s+|.')
_PLACE = re.compile(rf"({re.escape(_RULES)}|{re.escape(_FORMAT)})[:,]")
_VALUES = (
    *("on", "off", "0", "1", "-1", "0.5", "2000", "80%", "1e999", "nan", "9" * 30, "low", "max", "true", "null"),
    *('""', '"a"', '"*"', '"[a"', '"\\ud83d"', "[]", '["a"]', "[1]", "{}", '{"1": 2}', "{a: [{}]}"),
    *("kimi_k2", "hermes", "harmony", "qwen3 in sidecar"),
    *sorted({word for choice in OPTION_CHOICES.values() for word in choice.words}),
)
_NAMES = (*SETTINGS, "field.priority", "field.a.b", "field.stream_options.x", "chat_template_kwargs.a")
_SHAPES = (
    "RULE",
    "RULE RULE",
    "RULE WIRING",
    "WIRING WIRING RULE",
    "WIRING",
    "drop NAME",
    'model "*kimi*" { RULE }',
    'model "a", "*" { WIRING }',
    'alias "m*" = "Qwen/Qwen3-8B" { RULE }',
    "when CONDITION { RULE }",
    'caller "c" = user "u*" when caller "c" { RULE }',
    f'caller "c" = header "x-team" "a*", key "sha256:{"9f" * 32}"',
    'expose "/flush_cache" hide "/v1/*"',
    'test "t" { send {model: "kimi-k2.6"} expect thinking VALUE }',
    'test "t" { engine vllm has tools send "/v1/responses" {input: VALUE} expect NAME VALUE }',
)
_SLOT = re.compile("RULE|WIRING|NAME|VALUE|CONDITION")
_TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
_REQUEST = {"model": "moonshotai/Kimi-K2.6", "messages": [{"role": "user", "content": "Hi"}], "user": "u"}
_REQUESTS = [json.dumps(_REQUEST | more).encode() for more in ({}, {"tools": _TOOLS, "tool_choice": "required"})]
_ENGINES = (assumed_engine("sglang"), assumed_engine("vllm", ("reasoning", "tools")))


class Setup(NamedTuple):
    file: str
    request: int
    engine: int
    other_encoding: str | None
    """The file is also loaded in this one, with CRLF."""


class Rules:
    def __init__(self) -> None:
        self._words = [*_VALUES, *_NAMES, *WIRING, *_TOKEN.findall(" ".join(_SHAPES))]
        paths = sorted(shipped.GRAMMARS.glob(f"*{FORMAT_SUFFIX}"))
        self._formats = [re.sub(r"(?m)^#.*\n", "", path.read_text(encoding="utf-8")) for path in paths]
        self._format_words = sorted({word for text in self._formats for word in _TOKEN.findall(text)})
        self._format_lines = sorted({line for text in self._formats for line in text.splitlines(keepends=True)})

    def case(self, chance: Random) -> Case:
        encoding = chance.choice(("utf-8-sig", "utf-16")) if chance.random() < 0.05 else None
        if chance.random() < _FORMAT_SHARE:
            return Case(Setup(_FORMAT, 0, 0, encoding), self._format_file(chance))
        text = _filled(chance.choice(_SHAPES), chance)
        for _ in range(chance.choice((0, 0, 0, 1, 1, 2))):
            text = _spoiled(text, self._words, chance)
        return Case(Setup(_RULES, chance.randrange(2), chance.randrange(2), encoding), text)

    def check(self, case: Case) -> str:
        setup, text = case
        loaded = _loaded(setup.file, text.encode(errors="surrogateescape"))
        if setup.other_encoding and text.isascii() and text.isprintable():
            other = _loaded(setup.file, f"{text}\r\n".encode(setup.other_encoding))
            assert type(other) is type(loaded), f"in {setup.other_encoding}: {other}"
        if isinstance(loaded, ConfigError):
            message = str(loaded)
            assert _PLACE.match(message), f"names no file: {message}"
            assert message.replace("\n", "").isprintable(), f"a terminal would obey it: {message}"
            return "refused"
        if setup.file == _FORMAT:
            _check_format(loaded.catalog)
            return "format loaded"
        with contextlib.suppress(RequestError):
            plan = plan_request(CHAT, _REQUESTS[setup.request], loaded, _ENGINES[setup.engine])
            assert isinstance(json.loads(plan.body), dict)
        return "rules loaded"

    def _format_file(self, chance: Random) -> str:
        lines = chance.choice(self._formats).splitlines(keepends=True)
        if chance.random() < 0.5:  # without one, more spoiled formats load
            lines = [line for line in lines if not line.startswith("sample")]
        at = chance.randrange(len(lines))
        if chance.random() < 0.3:
            lines[at : at + chance.randrange(2)] = chance.choices(self._format_lines, k=chance.randrange(2))
        else:
            lines[at] = _spoiled(lines[at], self._format_words, chance)
        return "".join(lines)


def _pair(names: Sequence[str], chance: Random) -> str:
    """A setting, most often with a value that it takes."""
    name = chance.choice(names)
    return f"{name} {chance.choice(_values_for(name) if chance.random() < 0.85 else _VALUES)}"


@cache
def _values_for(name: str) -> list[str]:
    strength = "" if name in WIRING else "default"
    texts = {value: f"{strength} {name} {value}".encode() for value in _VALUES}
    return [value for value, text in texts.items() if isinstance(_loaded(_RULES, text), RuleSet)] or ["none"]


def _filled(shape: str, chance: Random) -> str:
    def slot(found: re.Match[str]) -> str:
        match found[0]:
            case "RULE":
                return f"{chance.choice(('default', 'default', 'force', 'force', 'limit'))} {_pair(_NAMES, chance)}"
            case "WIRING":
                return _pair(WIRING, chance)
            case "CONDITION":
                return _pair(list(CONDITIONS), chance)
        return chance.choice(_NAMES if found[0] == "NAME" else _VALUES)

    return _SLOT.sub(slot, shape)


def _spoiled(text: str, words: list[str], chance: Random) -> str:
    tokens = _TOKEN.findall(text)
    if not tokens or chance.random() < 0.5:
        return spoiled_text(text, words, chance)
    tokens[chance.randrange(len(tokens))] = chance.choice(words)
    return "".join(tokens)


def _loaded(name: str, data: bytes) -> RuleSet | ConfigError:
    try:
        return loader.build({name: data})
    except ConfigError as error:
        return error


def _check_format(catalog: Catalog) -> None:
    syntax = syntax_of("mine", catalog)
    text = catalog.formats["mine"].sample or "a".join(syntax.markers)
    assert parse(syntax, list(text), Start.BEFORE) == parse(syntax, text, Start.BEFORE)
