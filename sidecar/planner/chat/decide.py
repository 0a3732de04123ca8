"""Decides a chat once, so that the template, the gate, the grammar and the parser can all be told the same."""

from msgspec import Struct, structs

from sidecar.formats import Start
from sidecar.planner.chat.recoveries import FirstGeneration, Pickup, decide_pickup, decide_retry, gate_may_never_open
from sidecar.planner.chat.request import CHAT_MEMBERS, ChatRequest
from sidecar.planner.chat.stops import Stops, decide_stops
from sidecar.planner.context import Context
from sidecar.planner.grammar.decide import Grammar, GrammarKind, Needs, decide_grammar
from sidecar.planner.grammar.owner import armed_gate
from sidecar.planner.grammar.tools import ToolChoice
from sidecar.planner.grammar.toolset import ArgumentCheck
from sidecar.planner.history.conversation import InlineBlock, Message, MessageEdits
from sidecar.planner.plan import AdditionKind, Retry, Upstream
from sidecar.planner.routes.raw_prompt import hold_thinking
from sidecar.planner.sampling import Sampling, decide_length, decide_sampling
from sidecar.planner.thinking.budget import (
    Budget,
    decide_budget,
    decide_engine_budget,
    needs_section_for_budget,
    sidecars_cap,
)
from sidecar.planner.thinking.mode import Thinking, decide_thinking, select_policy
from sidecar.planner.thinking.opening import Opening, decide_opening, doubt_opening, usual_start
from sidecar.planner.thinking.switch import (
    ThinkingSpelling,
    can_disarm,
    can_name_tokens,
    decide_chat_spelling,
    decide_spelling,
    gate_needs_telling,
    list_spelling,
)
from sidecar.profile import Decision, Profile


class ChatDecisions(Struct, frozen=True):
    choice: ToolChoice
    spelling: ThinkingSpelling
    """For the template."""
    off_for_gate: ThinkingSpelling | None
    """Thinking off, for a gate that would otherwise wait for ever. Unless the prompt is kept, it shapes that too."""
    keeps_prompt: bool
    """The prompt is rendered before `off_for_gate` is written."""
    opening: Opening
    sampling: Sampling
    length: int | None
    budget: Budget | None
    engine_budget: int | None
    grammar: Grammar
    require_reasoning: bool | None
    upstream: Upstream
    check_arguments: ArgumentCheck | None
    stops: Stops
    retry: Retry | None
    hides_usage: bool
    hides_engines_reasoning: bool
    """Which is how vLLM's gate is lifted."""
    edits: MessageEdits | None

    @property
    def reasons_past_parser(self) -> bool:
        """The model reasons, while the engine's gate and parser have been told that it does not."""
        return self.off_for_gate is not None and self.opening.thinks != "off"


class _Reasoning(Struct, frozen=True):
    """What is settled before the grammar: whether the model reasons, for how long, and who is told what."""

    thinking: Thinking
    opening: Opening
    spelling: ThinkingSpelling
    off_for_gate: ThinkingSpelling | None
    sampling: Sampling
    budget: Budget | None
    gate: Decision

    @property
    def needs_own_prompt(self) -> bool:
        """Whether writing `off_for_gate` would spoil the prompt."""
        return self.off_for_gate is not None and (self.opening.prompt_holds_reasoning or self.opening.thinks != "off")


def decide_chat(context: Context, request: ChatRequest) -> ChatDecisions:
    pickup = decide_pickup(context, request)
    choice, reasoning = pickup.choice, _decide_reasoning(context, request, pickup)

    avoids_tool_parser = _avoids_tool_parser(context, request, choice)
    needs = Needs(
        choice=choice,
        constraint=request.constraint,
        opening=reasoning.opening,
        gate=reasoning.gate,
        thinking_is_adaptive=reasoning.thinking.mode == "adaptive",
        budget=reasoning.budget,
        engine_reads_calls=bool(context.engine.parses_tools) and not avoids_tool_parser,
        repeats_closer=context.amendments.second_try is not None and gate_may_never_open(context, choice),
    )
    grammar = decide_grammar(context, needs)
    check_arguments = _argument_check(context, choice, grammar)
    unheld_budget = None if grammar.holds_budget else reasoning.budget

    first = FirstGeneration(
        opening=reasoning.opening,
        sampling=reasoning.sampling,
        checks_arguments=check_arguments is not None,
        engine_reads_calls=needs.engine_reads_calls,
        stops=decide_stops(context, request, choice, reasoning.opening, reasoning.sampling),
        unenforced_budget=sidecars_cap(context, unheld_budget, reasoning.sampling),
    )
    retry = decide_retry(context, request, first)

    upstream = _decide_upstream(context, request, grammar, reasoning.needs_own_prompt, avoids_tool_parser)
    keeps_prompt = reasoning.needs_own_prompt and upstream is not Upstream.DIRECT
    return ChatDecisions(
        choice=choice,
        spelling=reasoning.spelling,
        off_for_gate=reasoning.off_for_gate,
        keeps_prompt=keeps_prompt,
        opening=reasoning.opening,
        sampling=reasoning.sampling,
        length=decide_length(context, reasoning.sampling),
        budget=reasoning.budget,
        engine_budget=decide_engine_budget(context, request, unheld_budget, reasoning.sampling, retry),
        grammar=grammar,
        require_reasoning=_decide_require_reasoning(context, grammar),
        upstream=upstream,
        check_arguments=check_arguments,
        stops=first.stops.under(retry),
        retry=retry,
        hides_usage=_asks_for_usage(context, request),
        hides_engines_reasoning=needs.repeats_closer,
        edits=_decide_edits(context, request, pickup, reasoning, keeps_prompt=keeps_prompt),
    )


def _decide_reasoning(context: Context, request: ChatRequest, pickup: Pickup) -> _Reasoning:
    asked, conversation = request.asked, request.conversation
    if pickup.continuation:
        conversation = structs.replace(conversation, continuation=pickup.continuation)
    thinking = decide_thinking(context, asked, pickup.thinking)
    if request.brings_prompt:
        hold_thinking(context, request.input_ids, thinking)
    opening = decide_opening(context, thinking, conversation)
    spelling = decide_chat_spelling(context, request, thinking)

    policy = select_policy(context, thinking, request.choice.kind, names_choice=request.names_choice)
    sampling = decide_sampling(context, request.sampling, asked.arguments, policy, CHAT_MEMBERS)
    if not request.brings_prompt:
        doubt_opening(context, thinking, opening, (*asked.arguments, *sampling.arguments))
    budget = decide_budget(context, asked, policy, opening.thinks, sampling.length)

    gate = armed_gate(context.profile, opening.thinks, spelling.effort)
    takes_over = bool(gate.value) and needs_section_for_budget(context, request, opening, sampling, budget)
    if takes_over:
        gate = Decision(False, "the gate is disarmed, so that a tag can hold the budget")
    off_for_gate = None
    if (takes_over or gate_needs_telling(context, request, opening)) and can_disarm(context):
        off_for_gate = decide_spelling(context, asked, "off", None)
    list_spelling(context, asked, off_for_gate or spelling)
    return _Reasoning(thinking, opening, spelling, off_for_gate, sampling, budget, gate)


def _asks_for_usage(context: Context, request: ChatRequest) -> bool:
    """The log and a second try both need the token counts, which a stream gives only when asked."""
    gets_usage = not request.stream or request.wants_usage or context.engine.forces_usage
    is_known = context.engine.is_recognised  # another frontend may send it unasked, and it would then be hidden
    return is_known and not gets_usage and not context.withholds(AdditionKind.PARSING)


def _avoids_tool_parser(context: Context, request: ChatRequest, choice: ToolChoice) -> bool:
    profile, engine = context.profile, context.engine
    if choice.toolset is None or profile.syntax.calls is None or not can_name_tokens(context, request):
        return False
    if profile.calls_in_sidecar:
        return True
    if not engine.parses_tools:
        return False
    if choice.toolset.has_odd_name:  # SGLang 1.0.1 swallows a call to a name like `files/read`
        why = "may not read one of the tools' names"
    elif profile.quirks.parsers_need_each_other and not engine.parses_reasoning:
        why = "would swallow the reasoning"
    else:
        return False
    context.ledger.decide("raw_calls", True, f"{engine.title}'s tool parser {why}")
    return True


def _decide_upstream(
    context: Context, request: ChatRequest, grammar: Grammar, keeps_prompt: bool, avoids_tool_parser: bool
) -> Upstream:
    constraint = request.constraint
    hides_printed_format = (
        context.profile.quirks.prints_response_format
        and grammar.is_sidecars
        and constraint is not None
        and constraint.field == "response_format"
    )
    if avoids_tool_parser and grammar.kind is not GrammarKind.ENGINES:  # which forces a call only if it sees the tools
        upstream = Upstream.TOKEN_IDS_WITHOUT_TOOLS
    elif (keeps_prompt or hides_printed_format) and can_name_tokens(context, request):
        upstream = Upstream.TOKEN_IDS
    else:
        return Upstream.DIRECT
    context.add(AdditionKind.TOKEN_IDS, {"input_ids": upstream.value})
    return upstream


def _decide_require_reasoning(context: Context, grammar: Grammar) -> bool | None:
    if (
        not grammar.present
        or not context.engine.release.reads_require_reasoning
        or context.withholds(AdditionKind.PARSING)
    ):
        return None
    required: bool = grammar.owner.value == "engine"
    context.ledger.decide("require_reasoning", required, f"reasoning_owner {grammar.owner.value}")
    return required


def _argument_check(context: Context, choice: ToolChoice, grammar: Grammar) -> ArgumentCheck | None:
    profile = context.profile
    if choice.toolset is None or profile.syntax.calls is None or not grammar.is_sidecars:
        return None
    return choice.toolset.argument_check(choice.names, profile.options.tool_schema == "strict")


def _decide_edits(
    context: Context, request: ChatRequest, pickup: Pickup, reasoning: _Reasoning, *, keeps_prompt: bool
) -> MessageEdits | None:
    in_prompt = request.conversation.prompt_modes
    contradicts_prompt = bool(in_prompt) and in_prompt[0] != reasoning.thinking.mode
    turn = _turn_to_resume(context) if pickup.continuation else None

    continued = pickup.continuation or request.conversation.continuation
    # With thinking switched off in the prompt, the template closes the block itself.
    keeps_mode = reasoning.off_for_gate is None or keeps_prompt
    block = before_calls = None
    if keeps_mode and reasoning.opening.prompt_holds_reasoning and continued and continued.has_reasoning_field:
        block = _block_to_inline(context)
    if keeps_mode and reasoning.thinking.acts == "on" and request.conversation.has_calls_in_text:
        before_calls = _block_before_calls(context.profile)

    edits = MessageEdits(contradicts_prompt, turn, block, before_calls)
    return None if edits == MessageEdits() else edits


def _block_before_calls(profile: Profile) -> InlineBlock | None:
    """For a template that shows an earlier turn's text as it is, and never its reasoning field.

    After a call with no block before it, SmolLM3 thinks its answer and calls again half of the time. After a block
    whose reasoning a budget cut, it does worse still. So the block is empty.
    """
    if profile.block.keeps_field or not profile.block.opener_in_text:
        return None
    return InlineBlock(profile.block.opener_in_text, profile.padding)


def _turn_to_resume(context: Context) -> Message:
    second_try = context.amendments.second_try
    assert second_try is not None
    turn = {"content": second_try.content}
    if second_try.reasoning or not second_try.content:
        turn[context.engine.release.history_reasoning or "reasoning_content"] = second_try.reasoning
    return turn


def _block_to_inline(context: Context) -> InlineBlock | None:
    """None if the engine keeps a continued message's reasoning field, or would lose it from the text too."""
    profile, reasoning = context.profile, context.profile.syntax.reasoning
    if reasoning is None or profile.quirks.renders_continued_reasoning:
        return None
    if context.engine.release.appends_continuation:
        opener = "" if usual_start(profile, "on") is Start.INSIDE else reasoning.opener
        return InlineBlock(opener, profile.padding)
    if profile.block.keeps_field or profile.block.opener_in_text is None:
        return None
    return InlineBlock(profile.block.opener_in_text, profile.padding)
