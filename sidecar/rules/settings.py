"""The vocabulary of the rules: every setting, and the values that it takes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sidecar.errors import ConfigError
from sidecar.formats import Catalog
from sidecar.formats.left_to_engine import LEFT_TO_ENGINE
from sidecar.rules import nodes
from sidecar.rules.fields import FIELD, is_field, own_setting, refuse_owned
from sidecar.rules.source import did_you_mean, quoted
from sidecar.rules.values import (
    Choice,
    Kind,
    ListOf,
    Number,
    Share,
    Switch,
    Text,
    TokenBiases,
    Whole,
    WholeOrShare,
    wrong_value,
)

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "ultra", "max")
KWARGS = "chat_template_kwargs."
SYSTEM_PROMPT = "system_prompt"
BUDGET_MESSAGE = "thinking_budget_message"

# What `when` can test, in the order of `Scope.policy`'s arguments.
CONDITIONS: Mapping[str, Choice] = {
    "thinking": Choice(("on", "off", "adaptive")),
    "effort": Choice(EFFORTS),
    "tool_choice": Choice(("none", "auto", "required", "named")),
}

# What `default`, `force` and `limit` can set, besides field.PATH and chat_template_kwargs.KEY.
# A range is what both engines accept.
SETTINGS: Mapping[str, Kind] = {
    "thinking": CONDITIONS["thinking"],
    "effort": CONDITIONS["effort"],
    "thinking_budget": WholeOrShare(0),
    BUDGET_MESSAGE: Text(),
    SYSTEM_PROMPT: Text(),
    "max_tokens": Whole(1),
    "min_tokens": Whole(0),
    "temperature": Number(0, 2),
    "top_p": Number(0, 1, low_is_allowed=False),
    "top_k": Whole(-1),
    "min_p": Number(0, 1),
    "presence_penalty": Number(-2, 2),
    "frequency_penalty": Number(-2, 2),
    "repetition_penalty": Number(0, 2, low_is_allowed=False),
    "seed": Whole(-(2**63), 2**63 - 1),
    "n": Whole(1),
    "stop": ListOf(Text()),
    "stop_token_ids": ListOf(Whole(0)),
    "logit_bias": TokenBiases(),
    "ignore_eos": Switch(),
}

# The API's other names for a setting. Were they settings of their own, a rule could make template and parser disagree.
_SYNONYMS = {
    "max_completion_tokens": "max_tokens",
    "reasoning_effort": "effort",
    KWARGS + "reasoning_effort": "effort",
    KWARGS + "thinking": "thinking",
    KWARGS + "enable_thinking": "thinking",
    KWARGS + "thinking_mode": "thinking",
}

PARSERS = ("reasoning_parser", "tool_parser")
WIRING_CHOICES: Mapping[str, Choice] = {
    "reasoning_grammar": Choice(("auto", "engine", "sidecar")),
    "native_thinking": Choice(("on", "off", "adaptive", "always", "never")),
    "reasoning_starts": Choice(("prompt", "output")),
    "thinking_switch": Choice(("kwargs", "effort", "none")),
    "structural_tag": Choice(("forced", "always", "off")),
    "tool_schema": Choice(("declared", "strict")),
    "reasoning_field": Choice(("both", "reasoning_content", "reasoning", "inline")),
    "tool_stream": Choice(("whole", "incremental")),
    "on_missing_call": Choice(("retry", "pass")),
    "on_bad_call": Choice(("retry", "pass")),
    "on_empty_answer": Choice(("retry", "pass")),
    "on_loop": Choice(("answer", "watch", "pass")),
    "stop_applies": Choice(("answer", "everywhere")),
    "mend_calls": Choice(("on", "off")),
    "fit_history": Choice(("on", "off")),
    "translate_apis": Choice(("on", "off")),
    "reasoning_events": Choice(("openai", "summary", "open_responses")),
    "learn_format": Choice(("on", "off")),
    "on_unknown_model": Choice(("serve", "refuse")),
}
WIRING = (*PARSERS, *WIRING_CHOICES)


@dataclass(frozen=True, slots=True)
class ParserChoice:
    """The value of `reasoning_parser` or `tool_parser`: a name in the catalog, `engine` or `none`."""

    name: str
    in_sidecar: bool = False

    def __str__(self) -> str:
        if self.in_sidecar:
            return f"{self.name} in sidecar"
        return self.name


def setting_name(text: str) -> str:
    """A name in lower case, except for the key of a template argument and the path of a field."""
    for prefix in (KWARGS, FIELD):
        if text.lower().startswith(prefix):
            return prefix + text[len(prefix) :]
    return _SYNONYMS.get(text.lower(), text.lower())


def is_template_argument(name: str) -> bool:
    return name.startswith(KWARGS) and name.removeprefix(KWARGS).replace("-", "_").isidentifier()


def unknown_name(word: nodes.Word, what: str, known: Iterable[str]) -> ConfigError:
    known = list(known)
    key = word.text.partition(".")[2]
    if not key.isidentifier():
        key = "KEY"
    advice = did_you_mean(word.text, [*known, KWARGS + key, FIELD + key])
    expected = f"; expected {', '.join(known)}, {KWARGS}KEY or {FIELD}PATH"
    return word.place.error(f"unknown {what} {quoted(word.text)}{advice or expected}")


def read_rule(node: nodes.RuleLine) -> tuple[str, Any]:
    """The setting that a `default`, `force` or `limit` names, and its value."""
    name = setting_name(node.setting.text)
    name = _SYNONYMS.get(name, name)
    strength = node.strength.text.lower()
    if name in WIRING:
        raise node.strength.place.error(f"{name} is wiring, which clients cannot change; write it without `{strength}`")
    if name == "tool_choice":
        raise node.setting.place.error("tool_choice is the request's own: `when` can test it, but no rule can set it")
    if is_field(name):
        refuse_owned(name, node.setting)
        _refuse_second_name(name, node)
    elif name not in SETTINGS and not is_template_argument(name):
        raise unknown_name(node.setting, "setting", SETTINGS)
    value = SETTINGS.get(name, Kind()).read(name, node.value)
    if strength == "limit" and name not in CONDITIONS and type(value) not in (int, float, Share):
        raise node.value.place.error(f"`limit` caps a number, thinking or effort; to fix {name}, use `force`")
    if name == "top_k" and strength == "limit" and value < 1:
        raise wrong_value("a limit on top_k", "1 or more", node.value, ", which means no limit")
    if name == "top_k" and value == 0:
        raise wrong_value(name, "1 or more, or -1 to turn it off,", node.value, ", which SGLang refuses")
    return name, value


def _refuse_second_name(field: str, node: nodes.RuleLine) -> None:
    setting = own_setting(field)
    setting = _SYNONYMS.get(setting, setting)
    if setting in SETTINGS or setting.startswith(KWARGS):
        cure = f"write `{node.strength.text.lower()} {setting}`"
        raise node.setting.place.error(f"{field.removeprefix(FIELD)} has a setting of its own; {cure}")


def read_drop(node: nodes.Drop) -> str:
    """The field that a `drop` names."""
    name = setting_name(node.setting.text)
    if not is_field(name):
        raise node.setting.place.error(
            f"`drop` takes a member of the request; write `drop {FIELD}{node.setting.text[:60]}`"
        )
    refuse_owned(name, node.setting)
    return name


def read_wiring(name: str, value: nodes.Value, in_sidecar: nodes.Word | None, catalog: Catalog) -> str | ParserChoice:
    if name not in PARSERS:
        if in_sidecar:
            raise in_sidecar.place.error("`in sidecar` goes only with reasoning_parser and tool_parser")
        return WIRING_CHOICES[name].read(name, value)
    if not isinstance(value, nodes.Word):
        raise wrong_value(name, "a parser's name", value)
    parser = value.text.lower()
    known: Collection[str] = parser_names(name, catalog)
    if parser in ("engine", "none"):
        if in_sidecar:
            raise in_sidecar.place.error(f"`in sidecar` needs the name of a format, not `{parser}`")
    elif parser not in known and parser in LEFT_TO_ENGINE:
        why = LEFT_TO_ENGINE[parser]
        raise value.place.error(f"the sidecar has no format for `{parser}`, since {why}. Write `{name} engine`")
    elif parser not in known:
        nearest = did_you_mean(parser, [*known, "engine", "none"]) or f"; expected {', '.join(sorted(known))} or none."
        advice = "To leave the parsing to the engine, write `engine`"
        raise value.place.error(f"unknown {name} {quoted(value.text)}{nearest} {advice}")
    return ParserChoice(parser, in_sidecar is not None)


def parser_names(setting: str, catalog: Catalog) -> Mapping[str, object]:
    """Every spelling that `reasoning_parser` or `tool_parser` takes, with the format that it stands for."""
    if setting == "reasoning_parser":
        return catalog.reasoning_names
    return catalog.tool_names
