"""The part of a Plan that depends only on the rules, the engine and the model's name, worked out once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

from sidecar.engines import Engine, Quirks, ReasoningBlock
from sidecar.formats import Catalog, Padding, ReasoningFormat, Syntax
from sidecar.profile.decisions import Decision, Ledger, RequestSource, RuleSource
from sidecar.profile.facts import decide_facts, decide_learned_facts
from sidecar.profile.format_choice import Halves, decide_parser, may_learn, tag_fits_template, with_learned
from sidecar.profile.options import decide_gate, decide_options, report_unmet_options, rule_for_tags
from sidecar.rules import Alias, Mode, Options, RuleSet, Scope
from sidecar.rules.options import NativeThinking, ReasoningStarts, ThinkingSwitch

_CACHED_PROFILES = 1024
_LONGEST_CACHED_NAME = 1024
_THINKING_SETTINGS = frozenset({"thinking", "effort"})


@dataclass(frozen=True, eq=False)
class Profile:
    rules: RuleSet
    engine: Engine
    model: str
    """The name that the rules were matched against."""
    alias: Alias | None
    scope: Scope
    syntax: Syntax
    decisions: Mapping[str, Decision]
    """For people. Code reads the other fields."""
    unmet: tuple[str, ...]
    learning_notes: tuple[str, ...]
    """What the template overruled, and what was learned from it and is not used."""
    overrules_name: bool
    """Whether the template contradicts the format that the name, or the engine's parser, gives."""
    names_parser: bool
    """Whether anything names a parser. If not, only a rule or a flag may change the request."""
    gate: Decision
    """Whether to count on the engine holding a grammar back while the model thinks."""
    reasoning_in_sidecar: bool
    """Whether to go round the engine's reasoning parser."""
    calls_in_sidecar: bool
    """Whether to go round the engine's tool parser."""
    strays: tuple[bytes, ...]

    native_thinking: NativeThinking | None
    reasoning_starts: ReasoningStarts | None
    thinking_switch: ThinkingSwitch
    options: Options

    def __getitem__(self, setting: str) -> Any:
        """A setting's value by its name in the rules, for printing."""
        return self.decisions[setting].value

    @cached_property
    def label(self) -> str:
        """A name for the metrics, which is never the client's own text."""
        if self.alias:
            return self.alias.name
        if self.engine.roots:
            return self.model
        return "unknown"

    @cached_property
    def has_format(self) -> bool:
        return self.syntax.reasoning is not None or self.syntax.calls is not None

    @cached_property
    def block(self) -> ReasoningBlock:
        """What the engine's template shows of this format's reasoning block."""
        reasoning = self.syntax.reasoning
        if reasoning is None or not self.engine.shares_template(self.model):
            return ReasoningBlock()
        return self.engine.blocks.get(reasoning.closer, ReasoningBlock())

    @cached_property
    def padding(self) -> Padding:
        """The template's, or else the format's."""
        reasoning = self.syntax.reasoning
        return self.block.padding or (reasoning.padding if reasoning else Padding())

    @cached_property
    def switchable(self) -> bool:
        return self.native_thinking not in ("always", "never") and self.thinking_switch != "none"

    @cached_property
    def unasked(self) -> Mode | None:
        """The thinking mode of a request that chooses none; None for an unknown model."""
        if self.native_thinking == "always":
            return "on"
        if self.native_thinking == "never":
            return "off"
        return self.native_thinking

    @cached_property
    def lifts_gate(self) -> bool:
        return bool(self.engine.gate) and not self.gate.value

    @cached_property
    def quirks(self) -> Quirks:
        for part in (self.syntax.reasoning, self.syntax.calls):
            if part and part.name in self.engine.release.quirks:
                return self.engine.release.quirks[part.name]
        return Quirks()

    @cached_property
    def efforts(self) -> tuple[str, ...]:
        """The levels that the model is known to have."""
        reasoning = self.syntax.reasoning
        return self.quirks.efforts or (reasoning.efforts if reasoning else ())

    @cached_property
    def template_efforts(self) -> tuple[str, ...]:
        """Those that the probe saw the template take; empty for any. Some tokenizers refuse the probe's spelling."""
        if self.options.fit_history == "off" or self.thinking_switch == "effort":
            return ()
        return self.engine.histories.efforts

    @cached_property
    def engine_offers_own_tag(self) -> bool:
        return bool(self.engine.parses_tools) and self.quirks.offers_own_tag

    @cached_property
    def takes_tags(self) -> bool:
        """Whether the sidecar may write a structural tag for this model."""
        calls, engine = self.syntax.calls, self.engine
        left_to_engine = calls is not None and engine.kind in calls.engine_owns_tag and engine.parses_tools is not False
        return engine.takes_tags and self.options.structural_tag != "off" and not left_to_engine

    @cached_property
    def binds_thinking(self) -> bool:
        """Whether a `force` or a `limit` speaks of thinking or effort."""
        policy = self.scope.policy()
        return not _THINKING_SETTINGS.isdisjoint((*policy.force, *policy.limit))

    @cached_property
    def rules_thinking(self) -> bool:
        """Whether any rule speaks of thinking or effort."""
        return self.binds_thinking or not _THINKING_SETTINGS.isdisjoint(self.scope.policy().default)


def profile_for(name: str | None, rules: RuleSet, engine: Engine, caller: str | None = None) -> Profile:
    """A name that is neither an alias nor served counts as the served model, so that it cannot dodge a rule."""
    model = name or ""
    alias = rules.alias_for(model, engine.roots)
    if alias:
        model = alias.target
    if engine.roots and model not in engine.roots:
        model = _served(model, engine)
    if len(model) > _LONGEST_CACHED_NAME:
        return _build(rules, engine, model, alias, caller)
    return _cached_builder(rules, engine)(model, alias, caller)


def wants_learning(rules: RuleSet, engine: Engine) -> bool:
    """Whether the rules leave anything to learn about a served model or an alias."""
    names = (*engine.models, *(alias.name for alias in rules.aliases.values()))
    return bool(engine.models) and any(may_learn(profile_for(name, rules, engine).scope) for name in names)


def describe_learning(profile: Profile) -> str:
    """What was learned from the template and what became of it, or why nothing was."""
    if profile.options.learn_format == "off":
        return f"nothing: learn_format off ({profile.decisions['learn_format'].why})"
    if not may_learn(profile.scope):
        return "nothing: the rules name both parsers"
    learned = profile.engine.learned
    if learned is None:
        return "nothing yet"
    if not learned.has_format:
        return f"nothing: {learned.summary}"
    return "; ".join((learned.summary, *profile.learning_notes))


def misreads(engine: Engine, reasoning: ReasoningFormat | None) -> bool:
    """Whether the engine's reasoning parser is another family's, so that reasoning may reach `content`."""
    if reasoning is None or not engine.parses_reasoning:
        return False
    if engine.reasoning_parser:
        return engine.reasoning_parser not in reasoning.spellings
    return engine.first_token_in == "content"


@lru_cache(maxsize=4)  # small, so that replaced rules are soon let go
def _cached_builder(rules: RuleSet, engine: Engine) -> Callable[[str, Alias | None, str | None], Profile]:
    return lru_cache(_CACHED_PROFILES)(partial(_build, rules, engine))


def _served(name: str, engine: Engine) -> str:
    adapter = name.rpartition(":")[2]  # SGLang reads base:adapter
    if adapter in engine.roots:
        return adapter
    return engine.models[0]


def _build(rules: RuleSet, engine: Engine, model: str, alias: Alias | None, caller: str | None) -> Profile:
    paths = (engine.roots[model],) if model in engine.roots else ()
    scope, catalog = rules.scope(model, alias, paths, caller), rules.catalog
    ledger = Ledger({"model": _model_decision(model, alias, engine)})
    if rule_for_tags(scope):
        engine = engine.with_tags_allowed()

    reasoning_parser = decide_parser(
        "reasoning_parser", scope, engine.reasoning_parser, catalog.reasoning_names, ledger
    )
    tool_parser = decide_parser("tool_parser", scope, engine.tool_parser, catalog.tool_names, ledger)
    named = used = Halves(
        catalog.reasoning_names.get(reasoning_parser.name) if reasoning_parser else None,
        catalog.tool_names.get(tool_parser.name) if tool_parser else None,
    )
    if engine.shares_template(model):
        used = with_learned(named, scope, engine, catalog, ledger)
    syntax = catalog.syntax(used.reasoning, used.calls)
    if used.reasoning is None or used.reasoning is named.reasoning:
        facts = decide_facts(scope, used.reasoning, engine)
    else:
        facts = decide_learned_facts(scope, used.reasoning)
    ledger.decisions |= facts
    options = decide_options(scope, ledger, tag_fits_template=tag_fits_template(named, used, engine))
    report_unmet_options(scope, syntax, engine, ledger)
    gate = decide_gate(scope, engine, ledger)

    wants_raw_reasoning = (reasoning_parser is not None and reasoning_parser.in_sidecar) or engine.garbles_reasoning
    wants_raw_calls = tool_parser is not None and tool_parser.in_sidecar
    return Profile(
        rules=rules,
        engine=engine,
        model=model,
        alias=alias,
        scope=scope,
        syntax=syntax,
        decisions=ledger.decisions,
        unmet=tuple(ledger.unmet),
        learning_notes=used.notes,
        overrules_name=used.overrules_name,
        names_parser=any((reasoning_parser, tool_parser, used.reasoning, used.calls)),
        gate=gate,
        reasoning_in_sidecar=wants_raw_reasoning
        and engine.release.gives_raw_text
        and engine.parses_reasoning is not False,
        calls_in_sidecar=wants_raw_calls and engine.release.takes_token_ids and engine.parses_tools is not False,
        strays=_strays(catalog) if reasoning_parser is None and used.reasoning is None else (),
        native_thinking=facts["native_thinking"].value,
        reasoning_starts=facts["reasoning_starts"].value,
        thinking_switch=facts["thinking_switch"].value,
        options=options,
    )


def _model_decision(model: str, alias: Alias | None, engine: Engine) -> Decision:
    if alias:
        return Decision(alias.target, f"the alias at {alias.origin}", RuleSource(alias.origin))
    if engine.roots:
        return Decision(model, "the served model")
    return Decision(model, "the request", RequestSource("model"))


def _strays(catalog: Catalog) -> tuple[bytes, ...]:
    pairs = ((reasoning.opener, reasoning.closer) for reasoning in catalog.reasoning_names.values())
    markers = {marker.strip() for pair in pairs for marker in pair}
    return tuple(marker.encode() for marker in markers if not marker[0].isalpha())  # any answer may hold a phrase
