"""Settles the facts about a model, from the rules, its format and the prompts that its template renders."""

from collections.abc import Mapping
from typing import Literal

from sidecar.engines import PROBE_TEXT, THINKING_KWARGS, Engine
from sidecar.formats import ReasoningFormat
from sidecar.profile.decisions import Decision, ruled, strongest
from sidecar.rules import Scope
from sidecar.rules.options import FACTS

_SEEN = "the engine's rendered prompt"


def generation_prompt(prompt: str) -> str:
    """What the template writes after the probe's message."""
    return prompt.rpartition(PROBE_TEXT)[2]


def block_state(text: str, reasoning: ReasoningFormat) -> Literal["open", "closed"] | None:
    """None unless the text ends with a reasoning marker."""
    tail = text[-200:].rstrip()
    if tail.endswith(reasoning.opener.strip()):
        return "open"
    if tail.endswith(reasoning.closer.strip()):
        return "closed"
    return None


def decide_facts(scope: Scope, reasoning: ReasoningFormat | None, engine: Engine) -> dict[str, Decision]:
    """An operator's rule, then what the probe saw, then the built-in rules, then what is usual for the format."""
    facts = _usual_facts(reasoning, engine)
    facts |= {fact: ruled(scope.options[fact]) for fact in FACTS if fact in scope.options}
    # The probe varies only the template's arguments, so it learns nothing about a model with another switch.
    if reasoning is None or facts["thinking_switch"].value != "kwargs":
        return facts
    for fact, seen in _observed_facts(engine, reasoning).items():
        stated = facts[fact]
        if scope.states(fact):
            facts[fact] = strongest(stated, seen)
        elif engine.prompts or stated.value not in ("always", "never"):
            facts[fact] = strongest(seen, stated)
    return facts


def decide_learned_facts(scope: Scope, reasoning: ReasoningFormat) -> dict[str, Decision]:
    """A learned format holds what the template shows, and a built-in rule for the name speaks of another format."""
    facts = {fact: Decision(getattr(reasoning, fact), "the engine's rendered prompts") for fact in FACTS}
    return facts | {fact: strongest(ruled(scope.options[fact]), facts[fact]) for fact in FACTS if scope.states(fact)}


def _usual_facts(reasoning: ReasoningFormat | None, engine: Engine) -> dict[str, Decision]:
    values: tuple[str | None, ...] = (None, None, "kwargs")
    why = "no reasoning format"
    if reasoning:
        native = reasoning.native_by_engine.get(engine.kind, reasoning.native_thinking)
        values = (native, reasoning.reasoning_starts, reasoning.thinking_switch)
        why = f"usual for {reasoning.name}"
    return {fact: Decision(value, why) for fact, value in zip(FACTS, values, strict=True)}


def _observed_facts(engine: Engine, reasoning: ReasoningFormat) -> dict[str, Decision]:
    """`native_thinking` and `reasoning_starts`, as far as the engine shows them."""
    if not engine.prompts:
        return _from_defaults(engine.template_defaults)
    unasked, on, off = (engine.prompts[mode] for mode in ("unasked", "on", "off"))
    state = block_state(on, reasoning)
    facts = {"reasoning_starts": "prompt" if state == "open" else "output"}
    if on == off:
        # With no marker either way, a model that always opens its own block looks like one that never does.
        if state:
            facts["native_thinking"] = "always" if state == "open" else "never"
    elif unasked in (on, off):
        facts["native_thinking"] = "on" if unasked == on else "off"
    elif unasked_state := block_state(unasked, reasoning):
        facts["native_thinking"] = "on" if unasked_state == "open" else "off"
    return {name: Decision(value, _SEEN) for name, value in facts.items()}


def _from_defaults(defaults: Mapping[str, object]) -> dict[str, Decision]:
    for key in THINKING_KWARGS:
        if defaults.get(key) in (True, False, "enabled", "disabled"):
            mode = "on" if defaults[key] in (True, "enabled") else "off"
            return {"native_thinking": Decision(mode, "the engine's default template arguments")}
    return {}
