"""Settles a model's parsers, facts and gate from the rules and the probe, and reports what cannot take effect."""

from collections.abc import Mapping

from sidecar.engines import Engine
from sidecar.formats import CallFormat, ReasoningFormat, Syntax
from sidecar.profile.decisions import Decision, Ledger, ruled, sourced, strongest
from sidecar.profile.facts import observed_facts
from sidecar.rules import ParserChoice, Scope
from sidecar.rules.settings import WIRING_CHOICES

_FACTS = ("native_thinking", "reasoning_starts", "thinking_switch")


def decide_parser(
    setting: str,
    scope: Scope,
    engines_own: str | None,
    known: Mapping[str, ReasoningFormat | CallFormat],
    ledger: Ledger,
) -> ParserChoice | None:
    """None: neither a rule nor the engine names one."""
    if rule := scope.wiring.get(setting):
        stated = ruled(rule)
        ledger.decisions[setting] = sourced(stated.source, str(rule.value), stated.why, stated.overruled)
        choice: ParserChoice = rule.value
        # The engines have one name for several formats. Where it fits the one that this model has, it means that one.
        for usual in (other.value.name for other in rule.overruled if other.builtin):
            if usual in known and choice.name in known[usual].spellings:
                return ParserChoice(usual, choice.in_sidecar)
        return choice
    if engines_own and engines_own.lower() in known:
        ledger.decide(setting, engines_own.lower(), "the engine's own parser")
        return ParserChoice(engines_own.lower())
    ledger.decide(setting, "engine", "no rule knows this model")
    return None


def decide_facts(scope: Scope, reasoning: ReasoningFormat | None, engine: Engine, ledger: Ledger) -> None:
    """An operator's rule, then what the probe saw, then the built-in rules, then what is usual for the format."""
    for fact, usual in _usual_facts(reasoning, engine).items():
        rule = scope.wiring.get(fact)
        ledger.decisions[fact] = ruled(rule) if rule else usual
    # The probe varies only the template's arguments, so it learns nothing about a model with another switch.
    if reasoning is None or ledger.decisions["thinking_switch"].value != "kwargs":
        return
    for fact, seen in observed_facts(engine, reasoning).items():
        rule, stated = scope.wiring.get(fact), ledger.decisions[fact]
        if rule and not rule.builtin:
            ledger.decisions[fact] = strongest(stated, seen)
        elif engine.prompts or stated.value not in ("always", "never"):
            ledger.decisions[fact] = strongest(seen, stated)


def decide_learned_facts(scope: Scope, reasoning: ReasoningFormat, ledger: Ledger) -> None:
    """A learned format holds what the template shows, and a built-in rule for the name speaks of another format."""
    values = (reasoning.native_thinking, reasoning.reasoning_starts, reasoning.thinking_switch)
    for fact, value in zip(_FACTS, values, strict=True):
        rule, seen = scope.wiring.get(fact), Decision(value, "the engine's rendered prompts")
        ledger.decisions[fact] = strongest(ruled(rule), seen) if rule and not rule.builtin else seen


def _usual_facts(reasoning: ReasoningFormat | None, engine: Engine) -> dict[str, Decision]:
    values: tuple[str | None, ...] = (None, None, "kwargs")
    why = "no reasoning format"
    if reasoning:
        native = reasoning.native_by_engine.get(engine.kind, reasoning.native_thinking)
        values = (native, reasoning.reasoning_starts, reasoning.thinking_switch)
        why = f"usual for {reasoning.name}"
    return {fact: Decision(value, why) for fact, value in zip(_FACTS, values, strict=True)}


def decide_choices(scope: Scope, ledger: Ledger) -> None:
    """The wiring that is the operator's to choose. The first word of each is its default."""
    for setting, choice in WIRING_CHOICES.items():
        if setting in _FACTS:
            continue
        rule = scope.wiring.get(setting)
        ledger.decisions[setting] = ruled(rule) if rule else Decision(choice.words[0], "the default")


def report_unmet_wiring(scope: Scope, syntax: Syntax, engine: Engine, ledger: Ledger) -> None:
    stated = {setting: rule for setting, rule in scope.wiring.items() if not rule.builtin}
    abilities = (
        ("reasoning_parser", "reasoning", engine.parses_reasoning, engine.gives_raw_text),
        ("tool_parser", "tool", engine.parses_tools, engine.takes_token_ids),
    )
    for setting, role, has_parser, gives_raw_text in abilities:
        rule = stated.get(setting)
        if rule is None:
            continue
        if rule.value.name == "engine" and has_parser is False:
            cause = f"{engine.name} runs with no {role} parser: name a format instead, or start the engine with one"
            ledger.report(rule.origin, f"{setting} engine", cause)
        elif rule.value.in_sidecar and has_parser and not gives_raw_text:
            cause = f"{engine.name} cannot give the raw text while it runs with a {role} parser"
            ledger.report(rule.origin, f"{setting} {rule.value}", f"{cause}: remove `in sidecar`, or that parser")

    rule = stated.get("structural_tag")
    if rule is None or rule.value == "off":
        return
    if not engine.takes_tags:
        cause = f"{engine.name} takes no such tags: write `structural_tag off`, or use a newer release with xgrammar"
        ledger.report(rule.origin, f"structural_tag {rule.value}", cause)
    elif syntax.calls is None:
        ledger.unmet.append(f"{rule.origin}: structural_tag {rule.value} needs a format: name one with `tool_parser`")


def decide_gate(scope: Scope, engine: Engine, ledger: Ledger) -> Decision:
    """Whether to count on a gate."""
    rule = scope.wiring.get("reasoning_grammar")
    if rule is None or rule.value == "auto":
        return _probed_gate(engine)
    wants_gate = rule.value == "engine"
    can_lift = engine.gate and engine.lifts_gate
    if engine.gate in (None, wants_gate) or can_lift:
        return Decision(wants_gate, f"reasoning_grammar {rule.value} at {rule.origin}")
    if wants_gate:
        cause = f"{engine.name} has no gate"
    else:
        cause = f"{engine.name} gates grammars, and its gate cannot be lifted"
    ledger.report(rule.origin, f"reasoning_grammar {rule.value}", f"{cause}: write `reasoning_grammar auto`")
    ledger.decisions["reasoning_grammar"] = strongest(Decision("auto", cause), ruled(rule))
    return _probed_gate(engine)


def _probed_gate(engine: Engine) -> Decision:
    if engine.gate is None:
        return Decision(True, "the probe could not tell, and assuming a gate never doubles the section")
    if engine.gate:
        return Decision(True, f"{engine.name} gates grammars")
    return Decision(False, f"{engine.name} does not gate grammars")
