"""The part of a Plan that depends only on the rules, the engine and the model's name, worked out once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sidecar.engines import Engine
from sidecar.formats import CallFormat, Catalog, ReasoningFormat, Syntax
from sidecar.request.facts import observed_facts
from sidecar.request.plan import Decision, Ledger, ruled, strongest
from sidecar.rules import Alias, ParserChoice, RuleSet, Scope
from sidecar.rules.settings import WIRING_CHOICES

_CACHED_PROFILES = 1024
_LONGEST_CACHED_NAME = 1024
_FACTS = ("native_thinking", "reasoning_starts", "thinking_switch")
_SETTINGS = ("reasoning_grammar", "structural_tag", "tool_schema", "reasoning_field", "tool_stream", "on_missing_call")


@dataclass(frozen=True, eq=False)
class Profile:
    engine: Engine
    model: str
    """The name that the rules were matched against."""
    alias: Alias | None
    label: str
    scope: Scope
    syntax: Syntax
    decisions: Mapping[str, Decision]
    unmet: tuple[str, ...]
    wired: bool
    """Whether anything names a parser. If not, only a rule or a flag may change the request."""
    gate: Decision
    """Whether the engine holds a grammar back while the model thinks."""
    lifts_gate: bool
    raw_reasoning: bool
    raw_calls: bool
    strays: tuple[bytes, ...]

    def __getitem__(self, setting: str) -> Any:
        return self.decisions[setting].value

    @property
    def has_format(self) -> bool:
        return self.syntax.reasoning is not None or self.syntax.calls is not None

    @property
    def switchable(self) -> bool:
        return self["native_thinking"] not in ("always", "never") and self["thinking_switch"] != "none"

    @property
    def unasked(self) -> str | None:
        """The thinking mode of a request that chooses none; None for an unknown model."""
        native: str | None = self["native_thinking"]
        return "on" if native == "always" else "off" if native == "never" else native

    def ledger(self) -> Ledger:
        return Ledger(dict(self.decisions), list(self.unmet))


def profile_for(name: str | None, rules: RuleSet, engine: Engine) -> Profile:
    """A name that is neither an alias nor served counts as the served model, so that it cannot dodge a rule."""
    alias = rules.aliases.get(name.casefold()) if name else None
    model = alias.target if alias else name or ""
    if engine.roots and model not in engine.roots:
        model = _served(model, engine)
    cache = _profiles(rules, engine)
    if (profile := cache.get((model, alias))) is None:
        profile = _build(model, alias, rules, engine)
        if len(cache) >= _CACHED_PROFILES:
            cache.clear()
        if len(model) <= _LONGEST_CACHED_NAME:
            cache[model, alias] = profile
    return profile


@lru_cache(maxsize=4)  # small, so that replaced rules are soon let go
def _profiles(rules: RuleSet, engine: Engine) -> dict[tuple[str, Alias | None], Profile]:
    return {}


def _served(name: str, engine: Engine) -> str:
    adapter = name.rpartition(":")[2]  # SGLang reads base:adapter
    return adapter if adapter in engine.roots else engine.models[0]


def _build(model: str, alias: Alias | None, rules: RuleSet, engine: Engine) -> Profile:
    scope = rules.scope(model, alias, (engine.roots[model],) if model in engine.roots else ())
    catalog, ledger = rules.catalog, Ledger()
    if alias:
        ledger.decide("model", alias.target, f"the alias at {alias.origin}")
    else:
        ledger.decide("model", model, "the served model" if engine.roots else "the request")

    thinker = _parser("reasoning_parser", scope, engine.reasoning_parser, catalog.reasoning_names, ledger)
    caller = _parser("tool_parser", scope, engine.tool_parser, catalog.tool_names, ledger)
    reasoning = catalog.reasoning_names.get(thinker.name) if thinker else None
    syntax = catalog.syntax(reasoning, catalog.tool_names.get(caller.name) if caller else None)
    _decide_facts(scope, reasoning, engine, ledger)
    for setting in _SETTINGS:
        rule = scope.wiring.get(setting)
        ledger.decisions[setting] = ruled(rule) if rule else Decision(WIRING_CHOICES[setting].words[0], "the default")

    _check_wiring(scope, syntax, engine, ledger)
    gate, lifts_gate = _gate(scope, engine, ledger)
    in_sidecar = engine.gives_raw_text and bool(thinker and thinker.in_sidecar)
    return Profile(
        engine=engine,
        model=model,
        alias=alias,
        label=alias.name if alias else model if engine.roots else "unknown",
        scope=scope,
        syntax=syntax,
        decisions=ledger.decisions,
        unmet=tuple(ledger.unmet),
        wired=thinker is not None or caller is not None,
        gate=gate,
        lifts_gate=lifts_gate,
        raw_reasoning=engine.parses_reasoning is not False and in_sidecar,
        raw_calls=engine.parses_tools is not False and engine.takes_token_ids and bool(caller and caller.in_sidecar),
        strays=_strays(catalog) if thinker is None else (),
    )


def misreads(engine: Engine, reasoning: ReasoningFormat | None) -> bool:
    """Whether the engine's reasoning parser is another family's, so that reasoning may reach `content`."""
    if reasoning is None or not engine.parses_reasoning:
        return False
    if engine.reasoning_parser:
        return engine.reasoning_parser not in reasoning.spellings
    return engine.first_token_in == "content"


def _parser(
    setting: str,
    scope: Scope,
    engines_own: str | None,
    known: Mapping[str, ReasoningFormat | CallFormat],
    ledger: Ledger,
) -> ParserChoice | None:
    if rule := scope.wiring.get(setting):
        ledger.decisions[setting] = ruled(rule)._replace(value=str(rule.value))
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


def _decide_facts(scope: Scope, reasoning: ReasoningFormat | None, engine: Engine, ledger: Ledger) -> None:
    """An operator's rule, then what the probe saw, then the built-in rules, then what is usual for the format."""
    usual: dict[str, str | None] = {"native_thinking": None, "reasoning_starts": None, "thinking_switch": "kwargs"}
    if reasoning:
        usual = {fact: getattr(reasoning, fact) for fact in _FACTS}
        usual["native_thinking"] = reasoning.native_by_engine.get(engine.kind, reasoning.native_thinking)
    why = f"usual for {reasoning.name}" if reasoning else "no reasoning format"
    for fact in _FACTS:
        rule = scope.wiring.get(fact)
        ledger.decisions[fact] = ruled(rule) if rule else Decision(usual[fact], why)
    # The probe varies only the template's arguments, so it learns nothing about a model with another switch.
    if reasoning is None or ledger.decisions["thinking_switch"].value != "kwargs":
        return
    for fact, seen in observed_facts(engine, reasoning).items():
        rule, stated = scope.wiring.get(fact), ledger.decisions[fact]
        if rule and not rule.builtin:
            ledger.decisions[fact] = strongest(stated, seen)
        elif engine.prompts or stated.value not in ("always", "never"):
            ledger.decisions[fact] = strongest(seen, stated)


def _check_wiring(scope: Scope, syntax: Syntax, engine: Engine, ledger: Ledger) -> None:
    """Report each of the operator's wiring rules that cannot take effect here."""
    stated = {setting: rule for setting, rule in scope.wiring.items() if not rule.builtin}
    abilities = (
        ("reasoning_parser", "reasoning", engine.parses_reasoning, engine.gives_raw_text),
        ("tool_parser", "tool", engine.parses_tools, engine.takes_token_ids),
    )
    for setting, role, present, gives_raw in abilities:
        if rule := stated.get(setting):
            if rule.value.name == "engine" and present is False:
                ledger.unmet.append(f"{rule.origin}: {setting} engine, but {engine.name} runs with no {role} parser")
            elif rule.value.in_sidecar and present and not gives_raw:
                cause = f"{engine.name} cannot give the raw text while it runs with a {role} parser"
                ledger.unmet.append(f"{rule.origin}: {setting} {rule.value}, but {cause}")
    if (rule := stated.get("structural_tag")) and rule.value != "off":
        if not engine.takes_tags:
            ledger.unmet.append(f"{rule.origin}: structural_tag {rule.value}, but {engine.name} takes no such tags")
        elif syntax.calls is None:
            ledger.unmet.append(f"{rule.origin}: structural_tag {rule.value} needs a tool_parser that names a format")


def _gate(scope: Scope, engine: Engine, ledger: Ledger) -> tuple[Decision, bool]:
    """Whether to count on a gate, and whether to lift the one that is there."""
    if engine.gate is None:
        probed = Decision(True, "the probe could not tell, and assuming a gate never doubles the section")
    else:
        probed = Decision(engine.gate, f"{engine.name} {'gates' if engine.gate else 'does not gate'} grammars")
    rule = scope.wiring.get("reasoning_grammar")
    if rule is None or rule.value == "auto":
        return probed, False
    wanted = rule.value == "engine"
    if engine.gate in (None, wanted) or (engine.gate and engine.lifts_gate):
        return Decision(wanted, f"reasoning_grammar {rule.value} at {rule.origin}"), bool(engine.gate) and not wanted
    cause = "has no gate" if wanted else "gates grammars, and its gate cannot be lifted"
    ledger.unmet.append(f"{rule.origin}: reasoning_grammar {rule.value}, but {engine.name} {cause}")
    ledger.decisions["reasoning_grammar"] = strongest(Decision("auto", f"{engine.name} {cause}"), ruled(rule))
    return probed, False


def _strays(catalog: Catalog) -> tuple[bytes, ...]:
    pairs = ((reasoning.opener, reasoning.closer) for reasoning in catalog.reasoning_names.values())
    return tuple({marker.strip().encode() for pair in pairs for marker in pair})
