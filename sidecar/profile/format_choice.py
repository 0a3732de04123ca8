"""Settles a model's format: the one that its name gives, or a learned one that stands in for it.

An operator's rule beats the template, and the template beats a built-in rule that it contradicts.
"""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from msgspec import structs

from sidecar.engines import Engine
from sidecar.formats import CallFormat, Catalog, ReasoningFormat
from sidecar.learn import Learned, is_derived
from sidecar.profile.decisions import Decision, Ledger, ruled, strongest
from sidecar.rules import ParserChoice, Scope
from sidecar.rules.options import PARSERS

_WHY = "learned from the engine's chat template"
P = TypeVar("P", ReasoningFormat, CallFormat)


class Halves(NamedTuple):
    reasoning: ReasoningFormat | None
    calls: CallFormat | None
    notes: tuple[str, ...] = ()
    """For the operator: what the template overruled, and what was learned and is not used."""
    overrules_name: bool = False


class _Half(NamedTuple, Generic[P]):
    setting: str
    named: P | None
    learned: P | None
    obstacle: str | None
    """Why the learned one is left to the engine."""


def decide_parser(
    setting: str,
    scope: Scope,
    engines_own: str | None,
    known: Mapping[str, ReasoningFormat | CallFormat],
    ledger: Ledger,
) -> ParserChoice | None:
    """None: neither a rule nor the engine names one."""
    if rule := scope.options.get(setting):
        ledger.decisions[setting] = structs.replace(ruled(rule), value=str(rule.value))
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


def may_learn(scope: Scope) -> bool:
    rule = scope.options.get("learn_format")
    is_off = rule is not None and rule.value == "off"
    return not is_off and not all(map(scope.states, PARSERS))


def with_learned(named: Halves, scope: Scope, engine: Engine, catalog: Catalog, ledger: Ledger) -> Halves:
    """Writes over the decisions of the halves that change."""
    learned = engine.learned
    if learned is None or not learned.has_format or not may_learn(scope):
        return named
    contradicted = learned.contradicted
    notes: list[str] = []

    def settle(half: _Half[P]) -> P | None:
        stated = ledger.decisions[half.setting]
        if scope.states(half.setting) or (half.named and half.named not in contradicted):
            return half.named
        if half.learned is None and half.named is None:
            return None
        if half.named:
            notes.append(f"the template overrules {half.setting} {stated}")
        decision = Decision("engine", half.obstacle or _WHY)
        if half.obstacle:
            notes.append(f"{half.setting} stays the engine's, since {half.obstacle}")
        elif half.learned:
            decision = Decision(half.learned.name, _WHY)
        ledger.decisions[half.setting] = strongest(decision, stated) if half.named else decision
        return None if half.obstacle else half.learned

    calls = settle(_Half("tool_parser", named.calls, learned.calls, _obstacle_to_calls(learned, engine, catalog)))
    # The reasoning that the calls' family usually has is only a precaution, which goes with those calls.
    is_offered = learned.shows_reasoning or (calls is not None and calls is learned.calls and calls is not named.calls)
    offered = learned.reasoning if is_offered else None
    obstacle = _obstacle_to_reasoning(learned, engine, catalog) if offered else None
    reasoning = settle(_Half("reasoning_parser", named.reasoning, offered, obstacle))
    overrules_name = named.reasoning not in (None, reasoning) or named.calls not in (None, calls)
    return Halves(reasoning, calls, tuple(notes), overrules_name)


def tag_fits_template(named: Halves, used: Halves, engine: Engine) -> bool:
    """A tag that would refuse what the template writes would force the model off its training."""
    if engine.learned is None or engine.learned.tag_accepts:
        return True
    uses_calls = used.calls is not None and used.calls is not named.calls
    uses_only_reasoning = used.calls is None and used.reasoning not in (None, named.reasoning)
    return not (uses_calls or uses_only_reasoning)


def _obstacle_to_calls(learned: Learned, engine: Engine, catalog: Catalog) -> str | None:
    """A parser of the engine's that the sidecar does not know may be the model's own, and read what ours cannot."""
    if learned.calls is None:
        return None
    if engine.tool_parser and engine.tool_parser.lower() not in catalog.tool_names:
        return f"the sidecar does not know its parser {engine.tool_parser}"
    if is_derived(learned.calls) and engine.parses_tools is not False:
        return "the engine has a tool parser of its own"
    if is_derived(learned.calls) and learned.calls.framing.answer and engine.parses_reasoning is not False:
        return "its reasoning parser may take the markers around a call"
    return None


def _obstacle_to_reasoning(learned: Learned, engine: Engine, catalog: Catalog) -> str | None:
    reasoning = learned.reasoning
    assert reasoning is not None
    if is_derived(reasoning) and reasoning.framing.answer and engine.parses_tools is not False:
        return "its tool parser may need the markers around the answer"
    if engine.parses_reasoning is False:
        return None
    if engine.reasoning_parser and engine.reasoning_parser.lower() not in catalog.reasoning_names:
        return f"the sidecar does not know its parser {engine.reasoning_parser}"
    may_never_think = reasoning.thinking_switch == "none" and reasoning.native_thinking == "adaptive"
    if is_derived(reasoning) or may_never_think:
        return "the engine has a reasoning parser of its own"
    return None
