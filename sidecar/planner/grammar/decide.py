"""Decides the one grammar that a chat request ends up with, and who owns its reasoning section."""

from enum import Enum, auto

from msgspec import Raw, Struct

from sidecar import jsonio
from sidecar.planner.context import Context
from sidecar.planner.grammar.constraint import Constraint
from sidecar.planner.grammar.owner import Section, decide_owner
from sidecar.planner.grammar.tag import build_tag, call_array, encode_tag
from sidecar.planner.grammar.tools import ToolChoice
from sidecar.planner.plan import AdditionKind
from sidecar.planner.thinking.budget import Budget
from sidecar.planner.thinking.opening import Opening
from sidecar.profile import Decision, Profile, RequestSource


class GrammarKind(Enum):
    NONE = auto()
    CLIENTS = auto()  # the request's own constraint, as it came
    CLIENTS_FITTED = auto()  # its structural tag, with a reasoning section added or removed
    SIDECARS_TAG = auto()
    CALL_ARRAY = auto()  # the sidecar's JSON schema for an array of calls
    ENGINES = auto()  # the engine forces the call in its own way


class Needs(Struct, frozen=True):
    """What a grammar has to hold."""

    choice: ToolChoice
    constraint: Constraint | None
    opening: Opening
    gate: Decision
    thinking_is_adaptive: bool
    budget: Budget | None
    engine_reads_calls: bool
    repeats_closer: bool = False

    @property
    def answer(self) -> Constraint | None:
        """A forced call leaves no answer to constrain."""
        return None if self.choice.forced else self.constraint

    @property
    def may_skip_reasoning(self) -> bool:
        """A model that may answer freely may also answer at once, as on the bare engine.

        Made to open a block, it writes its answer in there, and then calls its tool again.
        """
        return self.thinking_is_adaptive or (self.constraint is None and not self.choice.forced)


class Grammar(Struct, frozen=True):
    kind: GrammarKind
    owner: Decision
    decision: Decision
    """Whose tag is sent: the sidecar's, the client's, or none."""
    text: Raw | None = None
    """The tag or the call array, where the sidecar wrote it."""
    holds_budget: bool = False
    notes: tuple[str, ...] = ()

    @property
    def present(self) -> bool:
        return self.kind is not GrammarKind.NONE

    @property
    def is_sidecars(self) -> bool:
        return self.kind in (GrammarKind.SIDECARS_TAG, GrammarKind.CALL_ARRAY)

    @property
    def tag(self) -> Raw | None:
        return None if self.kind is GrammarKind.CALL_ARRAY else self.text


def decide_grammar(context: Context, needs: Needs) -> Grammar:
    profile, ledger = context.profile, context.ledger
    obstacle = _obstacle_to_tags(context, needs)
    grammar = None
    if obstacle is None:
        grammar = _with_tags(context, needs)
    if grammar is None:
        obstacle = obstacle or f"{profile.engine.name} cannot compile the tag"
        owner = decide_owner(profile, needs.opening.thinks, needs.gate, can_tag=False)
        grammar = _without_tags(context, needs, owner, obstacle)

    ledger.decisions["reasoning_owner"] = grammar.owner
    ledger.decisions["tag"] = grammar.decision
    ledger.notes += grammar.notes
    enforces_rule = grammar.holds_budget and needs.budget is not None and needs.budget.binding
    if grammar.tag is not None and not enforces_rule:
        context.add(AdditionKind.TAG, {"structural_tag": grammar.tag}, "structural tag", "response_format", "grammar")
    return grammar


def _obstacle_to_tags(context: Context, needs: Needs) -> str | None:
    """Why the sidecar may write no tag for this request."""
    profile, engine = context.profile, context.engine
    if profile.options.structural_tag == "off":
        return f"structural_tag off ({profile.decisions['structural_tag'].why})"
    if not engine.takes_tags:
        return f"{engine.name} takes no structural tags"
    if not profile.takes_tags:
        return f"{engine.name} writes its own for this format"
    if _would_lose_forced_call(profile, needs):
        return f"{engine.name}'s tool parser cannot read one of the tools' names"
    if needs.answer and not needs.answer.fits_in_tag:
        return f"no tag can hold this {needs.answer.field}"
    may_enforce_rule = needs.budget is not None and needs.budget.binding and _tag_counts_tokens(profile, needs.budget)
    if context.withholds(AdditionKind.TAG) and not (may_enforce_rule and not needs.gate.value):
        return f"{engine.name} refused the sidecar's tag"
    return None


def _would_lose_forced_call(profile: Profile, needs: Needs) -> bool:
    calls = profile.syntax.calls
    if calls is None or not needs.choice.forced or not needs.engine_reads_calls:
        return False
    return any(profile.engine.parser_loses_call(calls.name, name) for name in needs.choice.names)


def _tag_counts_tokens(profile: Profile, budget: Budget) -> bool:
    """Whether a budget belongs in a reasoning section that the sidecar owns."""
    return not profile.engine.basic_tags_only and (profile.lifts_gate or not budget.suits_engine(profile))


def _with_tags(context: Context, needs: Needs) -> Grammar | None:
    """None if the engine's release cannot compile the tag."""
    profile, choice, constraint = context.profile, needs.choice, needs.constraint
    owner = decide_owner(profile, needs.opening.thinks, needs.gate, can_tag=True)
    budget = None
    if needs.budget and owner.value == "sidecar" and _tag_counts_tokens(profile, needs.budget):
        budget = needs.budget.cap(profile)
    section = Section(owner.value, needs.opening.start, needs.may_skip_reasoning, budget, needs.repeats_closer)

    if constraint and constraint.is_tag:
        return _clients_tag(context, constraint, owner, section)
    if choice.forced and not _has_calls(profile, choice):
        # The engine's grammar holds from the first token, unless its gate lets the model think.
        owner = decide_owner(profile, needs.opening.thinks, needs.gate, can_tag=False)
        return _without_tags(context, needs, owner, "tool calls are the engine's")
    if choice.forced and profile.engine_offers_own_tag and owner.value != "sidecar":
        return _without_tags(context, needs, owner, f"{context.engine.name} would offer its own tag beside ours")
    why = _reason_for_tag(profile, needs, section)
    if why is None and _can_bound_whitespace(profile, needs):
        return _bounded_answer(context, needs, owner)
    if why is None:
        return _without_tags(context, needs, owner, "nothing needs one")
    read_by = context.engine.kind if needs.engine_reads_calls else None
    tag = build_tag(profile, choice, needs.answer, section, exact=_is_exact(context), read_by=read_by)
    if tag is None:
        return None
    return Grammar(GrammarKind.SIDECARS_TAG, owner, Decision("sidecar", why), tag, holds_budget=budget is not None)


def _can_bound_whitespace(profile: Profile, needs: Needs) -> bool:
    """Whether the engine would treat a tag that holds the answer's schema as it treats the schema itself."""
    if needs.answer is None or needs.answer.kind != "json" or needs.choice.toolset is not None:
        return False
    return not profile.engine.basic_tags_only and not profile.quirks.prints_response_format


def _bounded_answer(context: Context, needs: Needs, owner: Decision) -> Grammar:
    """The grammar that the engine would have compiled, but for its limit on whitespace."""
    assert needs.answer is not None
    decision = Decision("sidecar", f"{context.engine.name} would let the JSON answer idle in whitespace")
    return Grammar(GrammarKind.SIDECARS_TAG, owner, decision, encode_tag(needs.answer.as_format(), context.engine))


def _without_tags(context: Context, needs: Needs, owner: Decision, why: str) -> Grammar:
    profile, choice, constraint = context.profile, needs.choice, needs.constraint
    if constraint and constraint.is_tag:
        # Even where the sidecar writes no tag, a second reasoning section would let the model talk for ever.
        section = Section(owner.value, needs.opening.start)
        return _clients_tag(context, constraint, owner, section) or _unchanged_tag(constraint, owner)
    decision = Decision("none", why)
    if not choice.forced:
        return Grammar(GrammarKind.CLIENTS if constraint else GrammarKind.NONE, owner, decision)
    if choice.toolset is None or profile.syntax.calls is None:
        return Grammar(GrammarKind.ENGINES, owner, Decision("none", "tool calls are the engine's"))
    if context.engine.forces_calls:
        return Grammar(GrammarKind.ENGINES, owner, decision)
    tools = choice.toolset.for_grammar(choice.names, profile.options.tool_schema == "strict", exact=_is_exact(context))
    schema = call_array(tools, parallel=choice.parallel)
    return Grammar(GrammarKind.CALL_ARRAY, owner, decision, Raw(jsonio.dumps(schema)))


def _clients_tag(context: Context, constraint: Constraint, owner: Decision, section: Section) -> Grammar | None:
    """None if the engine's release cannot compile the fitted tag."""
    syntax = context.profile.syntax
    if syntax.reasoning is None or (context.withholds(AdditionKind.TAG) and section.budget is None):
        return _unchanged_tag(constraint, owner)
    fitted = section.fit(syntax, constraint.as_format())
    if fitted.tag is None:
        return _unchanged_tag(constraint, owner, fitted.notes)
    tag = encode_tag(fitted.tag, context.engine)
    if tag is None:
        return None
    change = "added" if section.owner == "sidecar" else "removed"
    decision = _clients(constraint, f"with its reasoning section {change}")
    return Grammar(GrammarKind.CLIENTS_FITTED, owner, decision, tag, section.budget is not None, fitted.notes)


def _unchanged_tag(constraint: Constraint, owner: Decision, notes: tuple[str, ...] = ()) -> Grammar:
    return Grammar(GrammarKind.CLIENTS, owner, _clients(constraint, "unchanged"), notes=notes)


def _clients(constraint: Constraint, state: str) -> Decision:
    return Decision("client", f"the request's {constraint.field}, {state}", RequestSource(constraint.field))


def _reason_for_tag(profile: Profile, needs: Needs, section: Section) -> str | None:
    choice, constraint = needs.choice, needs.constraint
    if choice.toolset and profile.syntax.calls:
        if choice.forced:
            return f"tool_choice {choice.kind}"
        if constraint:
            return "the model may call a tool or give the constrained answer"
        if choice.narrowed:
            return "allowed_tools"
        if choice.toolset.any_strict:
            return "a strict tool"
        if not choice.parallel:
            return "parallel_tool_calls is false"
        if profile.options.structural_tag == "always":
            return f"structural_tag always ({profile.decisions['structural_tag'].why})"
    if constraint and section.owner == "sidecar":
        return f"with no gate, {constraint.field} alone would keep the model from thinking"
    if section.budget is not None:
        return "thinking_budget"
    return None


def _has_calls(profile: Profile, choice: ToolChoice) -> bool:
    return profile.syntax.calls is not None and choice.toolset is not None


def _is_exact(context: Context) -> bool:
    """Whether this attempt writes again a call that was broken."""
    second_try = context.amendments.second_try
    return second_try is not None and second_try.recovery.rewrites_calls
