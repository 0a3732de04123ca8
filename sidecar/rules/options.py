"""The options: what a rule sets with no strength, as in `on_loop pass`, and no client can change.

A new option is a field of `Options`. Its name and its words in the rules follow from that field.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Literal, get_args

from sidecar.formats import LEFT_TO_ENGINE, Catalog
from sidecar.rules import nodes
from sidecar.rules.source import did_you_mean, quoted
from sidecar.rules.values import OneOf, wrong_value


@dataclass(frozen=True, slots=True)
class Options:
    """What is the operator's to choose. The first word of each is its default."""

    reasoning_grammar: Literal["auto", "engine", "sidecar"]
    structural_tag: Literal["auto", "forced", "always", "off"]
    tool_schema: Literal["declared", "strict"]
    reasoning_field: Literal["both", "reasoning_content", "reasoning", "inline"]
    tool_stream: Literal["auto", "whole", "incremental"]
    on_missing_call: Literal["retry", "pass"]
    on_bad_call: Literal["retry", "pass"]
    on_empty_answer: Literal["retry", "pass"]
    on_loop: Literal["answer", "watch", "pass"]
    stop_applies: Literal["answer", "everywhere"]
    mend_calls: Literal["on", "off"]
    fit_history: Literal["on", "off"]
    restore_reasoning: Literal["on", "off"]
    translate_apis: Literal["on", "off"]
    reasoning_events: Literal["openai", "summary", "open_responses"]
    learn_format: Literal["on", "off"]
    on_unknown_model: Literal["serve", "refuse"]


NativeThinking = Literal["on", "off", "adaptive", "always", "never"]
ReasoningStarts = Literal["prompt", "output"]
ThinkingSwitch = Literal["kwargs", "effort", "none"]

# The parsers and the facts have no fixed default: theirs come from the model's format and from the probe.
PARSERS = ("reasoning_parser", "tool_parser")
FACTS: Mapping[str, OneOf] = {
    "native_thinking": OneOf(get_args(NativeThinking)),
    "reasoning_starts": OneOf(get_args(ReasoningStarts)),
    "thinking_switch": OneOf(get_args(ThinkingSwitch)),
}
OPTION_CHOICES: Mapping[str, OneOf] = {field.name: OneOf(get_args(field.type)) for field in fields(Options)} | {**FACTS}
OPTIONS = (*PARSERS, *OPTION_CHOICES)
ABOUT_THE_MODEL = frozenset({*PARSERS, *FACTS, "reasoning_grammar", "learn_format"})
"""These hold whoever calls. Every other option may stand under `when caller`."""
DEFAULT_OPTIONS: Mapping[str, str] = {field.name: get_args(field.type)[0] for field in fields(Options)}


@dataclass(frozen=True, slots=True)
class ParserChoice:
    """The value of `reasoning_parser` or `tool_parser`: a name in the catalog, `engine` or `none`."""

    name: str
    in_sidecar: bool = False

    def __str__(self) -> str:
        if self.in_sidecar:
            return f"{self.name} in sidecar"
        return self.name


def read_option(name: str, value: nodes.Value, in_sidecar: nodes.Word | None, catalog: Catalog) -> str | ParserChoice:
    if name not in PARSERS:
        if in_sidecar:
            raise in_sidecar.place.error("`in sidecar` goes only with reasoning_parser and tool_parser")
        return OPTION_CHOICES[name].read(name, value)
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
