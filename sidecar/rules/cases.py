"""`test` blocks, checked and ready to run. `sidecar.loader` runs them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sidecar.formats import Catalog
from sidecar.rules import nodes
from sidecar.rules.callers import Callers
from sidecar.rules.options import OPTIONS, read_option
from sidecar.rules.settings import (
    CONDITIONS,
    SETTINGS,
    is_field,
    is_template_argument,
    setting_name,
    unknown_name,
)
from sidecar.rules.source import Place
from sidecar.rules.values import Kind, OneOf, Switch, Whole, bare_word, json_value
from sidecar.shipped import ENGINE_KINDS

CHAT = "/v1/chat/completions"
_USUAL_ENGINE = "sglang"  # of a test that names none

# What `expect` can name, besides the options, `caller`, field.PATH and chat_template_kwargs.KEY.
_DECISIONS: Mapping[str, Kind] = {
    "model": Kind(),
    **CONDITIONS,
    **SETTINGS,
    "thinking_budget": Whole(0),  # a percentage has become tokens by then
    "reasoning_owner": OneOf(("engine", "sidecar", "nobody")),
    "require_reasoning": Switch(),
    "starts_in_reasoning": Switch(),
    "tag": OneOf(("sidecar", "client", "none")),
}


@dataclass(frozen=True)
class Expectation:
    """`value` is None where the test expects the decision to be `unset`."""

    decision: str
    value: Any
    place: Place


@dataclass(frozen=True)
class Case:
    """One `send`, with the `expect` lines that follow it."""

    route: str
    body: bytes
    place: Place
    expectations: tuple[Expectation, ...]
    caller: str | None = None
    """The one that its key or headers name."""


@dataclass(frozen=True)
class RuleTest:
    name: str
    engine: str
    engine_has: frozenset[str]
    cases: tuple[Case, ...]


def read_test(node: nodes.Test, catalog: Catalog, callers: Callers) -> RuleTest:
    sends = [step for step in node.steps if isinstance(step, nodes.Send)]
    if not sends:
        raise node.name.place.error('this test sends nothing; expected a line such as `send {"model": "NAME"}`')
    expected: list[list[Expectation]] = [[] for _ in sends]
    sent = 0
    for step in node.steps:
        if isinstance(step, nodes.Send):
            sent += 1
        elif isinstance(step, nodes.Expect):
            expected[max(sent - 1, 0)].append(_expectation(step, catalog, callers))
    cases = tuple(_case(send, lines, callers) for send, lines in zip(sends, expected, strict=True))
    return RuleTest(node.name.text, *_engine(node), cases)


def _engine(node: nodes.Test) -> tuple[str, frozenset[str]]:
    engines = [step for step in node.steps if isinstance(step, nodes.EngineLine)]
    if not engines:
        return _USUAL_ENGINE, frozenset()
    first, *others = engines
    if others:
        raise others[0].kind.place.error(f"this test already names its engine, at {first.kind.place.origin}")
    parsers = OneOf(("reasoning", "tools"))
    kind = OneOf(ENGINE_KINDS).read("engine", first.kind)
    return kind, frozenset(parsers.read("`has`", word) for word in first.has)


def _case(send: nodes.Send, expectations: list[Expectation], callers: Callers) -> Case:
    if not expectations:
        raise send.place.error("nothing is expected of this request; expected a line such as `expect thinking off`")
    route = send.route.text if send.route else CHAT
    body = json_value(send.body)
    if route in (CHAT, "/v1/messages", "/v1/messages/count_tokens"):
        body.setdefault("messages", [{"role": "user", "content": "Hello."}])
    elif route == "/v1/responses":
        body.setdefault("input", "Hello.")
    return Case(route, json.dumps(body).encode(), send.place, tuple(expectations), callers.by_signs(send.signs))


def _expectation(node: nodes.Expect, catalog: Catalog, callers: Callers) -> Expectation:
    name = setting_name(node.decision.text)
    known = [*_DECISIONS, "caller", *OPTIONS]
    if name not in known and not is_template_argument(name) and not is_field(name):
        raise unknown_name(node.decision, "decision", known)
    if node.in_sidecar and name not in OPTIONS:
        raise node.in_sidecar.place.error("`in sidecar` goes only with reasoning_parser and tool_parser")
    value: Any
    if bare_word(node.value) in ("unset", "null"):
        value = None
    elif name == "caller" and isinstance(node.value, nodes.Word):
        value = callers.named(node.value)
    elif name in OPTIONS:
        value = read_option(name, node.value, node.in_sidecar, catalog)
    else:
        value = _DECISIONS.get(name, Kind()).read(name, node.value)
    return Expectation(name, value, node.value.place)
