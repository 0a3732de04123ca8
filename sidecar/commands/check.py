"""Compiles the structural tags that a RuleSet can produce, with the library that both engines use for them."""

import json
import re
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product
from typing import Any

from sidecar.engines import KINDS, assumed_engine
from sidecar.errors import RequestError
from sidecar.loader.planning import plan_case
from sidecar.planner import CHAT, plan_request
from sidecar.rules import RuleSet
from sidecar.rules.source import Place, joined_error, quoted

_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
_TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "parameters": _SCHEMA}},
    {"type": "function", "function": {"name": "get_time"}},
]
_CONSTRAINTS: tuple[dict[str, Any], ...] = (
    {"tools": _TOOLS, "tool_choice": "auto"},
    {"tools": _TOOLS, "tool_choice": "required"},
    {"tools": _TOOLS, "tool_choice": {"type": "function", "function": {"name": "get_weather"}}},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "trip", "schema": _SCHEMA}}},
)
_THINKING = ("enabled", "disabled", "adaptive")
_ENGINES = tuple(product(KINDS, ((), ("reasoning", "tools"))))


def can_compile() -> bool:
    return find_spec("xgrammar") is not None


def compile_tags(rules: RuleSet) -> int:
    """How many different tags compiled. Raises a ConfigError that points at the rules behind any that did not."""
    tags: dict[str, tuple[Place, str]] = {}
    for tag, place, occasion in _tags(rules):
        tags.setdefault(json.dumps({"type": "structural_tag", "format": tag}), (place, occasion))
    failures: dict[Place, str] = {}
    for tag_json, (place, occasion) in tags.items():
        if place not in failures and (cause := _refusal(tag_json)):
            failures[place] = place.report(f"xgrammar refuses the tag for {occasion}: {cause}")
    if failures:
        raise joined_error(list(failures.values()))
    return len(tags)


def _refusal(tag_json: str) -> str | None:
    import xgrammar  # takes seconds, so not before there is a tag

    try:
        xgrammar.Grammar.from_structural_tag(tag_json)
    except (RuntimeError, ValueError) as error:
        return re.sub(r"^\[[\d:]+\] \S+: ", "", str(error)).strip()  # without its clock time and C++ file name
    return None


def _tags(rules: RuleSet) -> Iterator[tuple[dict[str, Any], Place, str]]:
    for test in rules.tests:
        for case in test.cases:
            if tag := plan_case(test, case, rules).tag:
                yield tag, case.place, "this request"
    for model, place in _models(rules):
        for (kind, has), thinking, constraint in product(_ENGINES, _THINKING, _CONSTRAINTS):
            messages = [{"role": "user", "content": "Hello."}]
            body = json.dumps({"model": model, "messages": messages, "thinking": {"type": thinking}, **constraint})
            try:
                tag = plan_request(CHAT, body.encode(), rules, assumed_engine(kind, has)).tag
            except RequestError:
                continue  # the sidecar would refuse this request itself, so no tag reaches an engine
            if tag:
                yield tag, place, f"{quoted(model)} on {kind} with thinking {thinking}"


def _models(rules: RuleSet) -> Iterator[tuple[str, Place]]:
    """A name for each different way in which the rules treat a model."""
    named = [(pattern.example(), pattern.place) for block in rules.own.models for pattern in block.patterns]
    named += [(alias.name, alias.place) for alias in rules.aliases.values()]
    named += [("any other model", rule.place) for rule in rules.own.top.rules if rule.strength == "option"][:1]
    seen = set()
    for name, place in named:
        alias = rules.aliases.get(name.casefold())
        scope = rules.scope(alias.target if alias else name, alias)
        policy = scope.policy("on")
        treatment = (
            tuple((setting, ruled.value) for setting, ruled in scope.options.items()),
            policy.force["thinking"].value if "thinking" in policy.force else None,
            "thinking_budget" in {**policy.default, **policy.force, **policy.limit},
        )
        if treatment not in seen:
            seen.add(treatment)
            yield name, place
