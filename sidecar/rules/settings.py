"""The vocabulary of the rules: every setting, and the values that it takes.

`field.PATH` names any member of a request that has no setting of its own, and that the sidecar does not own.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

from sidecar.errors import ConfigError
from sidecar.rules import nodes
from sidecar.rules.options import OPTIONS
from sidecar.rules.source import did_you_mean, quoted
from sidecar.rules.values import (
    Kind,
    ListOf,
    Number,
    OneOf,
    Share,
    Switch,
    Text,
    TokenBiases,
    Whole,
    WholeOrShare,
    wrong_value,
)

Mode = Literal["on", "off", "adaptive"]
ChoiceKind = Literal["none", "auto", "required", "named"]
Strength = Literal["force", "default", "limit"]
Effort = str | float
"""A level such as "high". Engines and templates also take words and numbers of their own."""

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "ultra", "max")
KWARGS = "chat_template_kwargs"
FIELD = "field."
SYSTEM_PROMPT = "system_prompt"
BUDGET_MESSAGE = "thinking_budget_message"
DETAILS = "sidecar_details"
_ARGUMENT = f"{KWARGS}."

# What `when` can test, in the order of `Scope.policy`'s arguments.
CONDITIONS: Mapping[str, OneOf] = {
    "thinking": OneOf(get_args(Mode)),
    "effort": OneOf(EFFORTS),
    "tool_choice": OneOf(get_args(ChoiceKind)),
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
    _ARGUMENT + "reasoning_effort": "effort",
    _ARGUMENT + "thinking": "thinking",
    _ARGUMENT + "enable_thinking": "thinking",
    _ARGUMENT + "thinking_mode": "thinking",
}

_PATH = re.compile(r"[\w-]+(\.[\w-]+){0,15}")
_TEMPLATE_ARGUMENTS = (KWARGS, "chat_template_args")

# The members from which thinking is decided, each with the setting that governs it.
_THINKING = {
    **dict.fromkeys(("thinking", "enable_thinking", "thinking_mode", "reasoning"), "thinking"),
    "reasoning_effort": "effort",
    "thinking_token_budget": "thinking_budget",
}
# What makes the request the one that it is, and what the sidecar sets so that it can read the reply.
_OWNED = frozenset(
    {
        *("model", "messages", "prompt", "input", "stream", "tools", "tool_choice", "response_format"),
        *("continue_final_message", "add_generation_prompt", "require_reasoning", "separate_reasoning"),
        *("include_reasoning", "skip_special_tokens", "include_stop_str_in_output", "no_stop_trim"),
    }
)


def setting_name(text: str) -> str:
    """A name in lower case, except for the key of a template argument and the path of a field."""
    for prefix in (_ARGUMENT, FIELD):
        if text.lower().startswith(prefix):
            return prefix + text[len(prefix) :]
    return _SYNONYMS.get(text.lower(), text.lower())


def is_template_argument(name: str) -> bool:
    return name.startswith(_ARGUMENT) and name.removeprefix(_ARGUMENT).replace("-", "_").isidentifier()


def unknown_name(word: nodes.Word, what: str, known: Iterable[str]) -> ConfigError:
    known = list(known)
    key = word.text.partition(".")[2]
    if not key.isidentifier():
        key = "KEY"
    advice = did_you_mean(word.text, [*known, _ARGUMENT + key, FIELD + key])
    expected = f"; expected {', '.join(known)}, {_ARGUMENT}KEY or {FIELD}PATH"
    return word.place.error(f"unknown {what} {quoted(word.text)}{advice or expected}")


def read_rule(node: nodes.RuleLine) -> tuple[str, Any]:
    """The setting that a `default`, `force` or `limit` names, and its value."""
    name = setting_name(node.setting.text)
    name = _SYNONYMS.get(name, name)
    strength = node.strength.text.lower()
    if name in OPTIONS:
        raise node.strength.place.error(
            f"{name} is an option, which clients cannot change; write it without `{strength}`"
        )
    if name == "tool_choice":
        raise node.setting.place.error("tool_choice is the request's own: `when` can test it, but no rule can set it")
    if is_field(name):
        _refuse_owned(name, node.setting)
        _refuse_second_name(name, node)
    elif name not in SETTINGS and not is_template_argument(name):
        raise unknown_name(node.setting, "setting", SETTINGS)
    value = SETTINGS.get(name, Kind()).read(name, node.value)
    if name == FIELD + DETAILS and not isinstance(value, bool | Mapping):
        raise wrong_value(name, "true, false or an object", node.value)
    if strength == "limit" and name not in CONDITIONS and type(value) not in (int, float, Share):
        raise node.value.place.error(f"`limit` caps a number, thinking or effort; to fix {name}, use `force`")
    if name == "top_k" and strength == "limit" and value < 1:
        raise wrong_value("a limit on top_k", "1 or more", node.value, ", which means no limit")
    if name == "top_k" and value == 0:
        raise wrong_value(name, "1 or more, or -1 to turn it off,", node.value, ", which SGLang refuses")
    return name, value


def _refuse_second_name(field: str, node: nodes.RuleLine) -> None:
    setting = _own_setting(field)
    setting = _SYNONYMS.get(setting, setting)
    if setting in SETTINGS or setting.startswith(_ARGUMENT):
        cure = f"write `{node.strength.text.lower()} {setting}`"
        raise node.setting.place.error(f"{field.removeprefix(FIELD)} has a setting of its own; {cure}")


def read_drop(node: nodes.Drop) -> str:
    """The field that a `drop` names."""
    name = setting_name(node.setting.text)
    if not is_field(name):
        raise node.setting.place.error(
            f"`drop` takes a member of the request; write `drop {FIELD}{node.setting.text[:60]}`"
        )
    _refuse_owned(name, node.setting)
    return name


def is_field(setting: str) -> bool:
    return setting.startswith(FIELD)


def path_of(setting: str) -> list[str]:
    return setting.removeprefix(FIELD).split(".")


def _refuse_owned(setting: str, word: nodes.Word) -> None:
    """No rule may name these, not even `drop`."""
    if not _PATH.fullmatch(setting.removeprefix(FIELD)):
        raise word.place.error(f"expected a path such as `field.priority` or `field.a.b`, found {quoted(word.text)}")
    member, *inner = path_of(setting)
    if member in _OWNED:
        raise word.place.error(f"the sidecar owns {member}, so no `field` rule can change it; remove this rule")
    if member in _TEMPLATE_ARGUMENTS:
        if not inner:
            raise word.place.error(f"{member} holds the thinking switch; name one key, as in chat_template_kwargs.KEY")
        member = inner[0]
    if member in _THINKING:
        raise word.place.error(f"{member} has a setting of its own; write a rule on `{_THINKING[member]}`")


def _own_setting(setting: str) -> str:
    """The name that a setting for this member would have."""
    member, *inner = path_of(setting)
    if member in _TEMPLATE_ARGUMENTS:
        return _ARGUMENT + inner[0]
    return {"max_output_tokens": "max_tokens", "stop_sequences": "stop"}.get(member, member)
