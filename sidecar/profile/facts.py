"""Reads facts about a model from the prompts that its template renders."""

from collections.abc import Mapping
from typing import Literal

from sidecar.engines.base import PROBE_TEXT, THINKING_KWARGS, Engine
from sidecar.formats import ReasoningFormat
from sidecar.profile.decisions import Decision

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


def observed_facts(engine: Engine, reasoning: ReasoningFormat) -> dict[str, Decision]:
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
