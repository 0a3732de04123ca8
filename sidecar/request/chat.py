"""Decides a chat once, so that the template, the gate, the grammar and the parser can all be told the same."""

from msgspec import Struct, structs

from sidecar.formats import Start
from sidecar.request.budget import Budget, decide_budget
from sidecar.request.chat_budget import decide_engine_budget, needs_section_for_budget, unenforced_tokens
from sidecar.request.chat_request import CHAT_MEMBERS, ChatRequest
from sidecar.request.context import Context
from sidecar.request.controls import decide_length, report_clients_prompt, select_policy
from sidecar.request.conversation import MessageEdits
from sidecar.request.decisions import Decision
from sidecar.request.disarming import can_name_tokens, decide_chat_spelling, decide_disarming
from sidecar.request.grammar import Grammar, GrammarKind, Needs, decide_grammar
from sidecar.request.opening import Opening, decide_opening, usual_start
from sidecar.request.ownership import armed_gate
from sidecar.request.plan import AdditionKind, Retry, Streaming, Upstream
from sidecar.request.recoveries import FirstGeneration, decide_pickup, decide_retry, doubts_gate
from sidecar.request.sampling import Sampling, decide_sampling
from sidecar.request.spellings import Spelling, list_spelling
from sidecar.request.stops import Stopper, Stops, decide_stops
from sidecar.request.thinking import Thinking, decide_thinking
from sidecar.request.tools import ToolChoice
from sidecar.request.toolset import ArgumentCheck


class ChatDecisions(Struct, frozen=True):
    choice: ToolChoice
    spelling: Spelling
    """For the template."""
    disarming: Spelling | None
    """Thinking off, for a gate that would otherwise wait for ever. Unless the prompt is kept, it shapes that too."""
    keeps_prompt: bool
    """The prompt is rendered before `disarming` is written."""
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
        return self.disarming is not None and self.opening.thinks != "off"


def decide_chat(context: Context, request: ChatRequest) -> ChatDecisions:
    profile, asked = context.profile, request.asked
    pickup = decide_pickup(context, request)
    choice, conversation = pickup.choice, request.conversation
    if pickup.continuation:
        conversation = structs.replace(conversation, continuation=pickup.continuation)

    thinking = decide_thinking(context, asked, pickup.thinking)
    if request.brings_prompt:
        report_clients_prompt(context)
    opening = decide_opening(context, thinking, conversation)
    spelling = decide_chat_spelling(context, request, thinking)

    policy = select_policy(context, thinking, request.choice.kind, names_choice=request.names_choice)
    sampling = decide_sampling(context, request.sampling, asked.arguments, policy, CHAT_MEMBERS)
    budget = decide_budget(context, asked, policy, opening.thinks)

    gate = armed_gate(profile, opening.thinks, spelling.effort)
    takes_over = bool(gate.value) and needs_section_for_budget(context, request, opening, sampling, budget)
    if takes_over:
        gate = Decision(False, "the gate is disarmed, so that a tag can hold the budget")
    disarming = decide_disarming(context, request, needed=opening.gate_would_wait or takes_over)
    list_spelling(context, asked, disarming or spelling)

    avoids_tool_parser = _avoids_tool_parser(context, request, choice)
    goes_round_gate = context.amendments.second_try is not None and doubts_gate(context, choice)
    needs = Needs(
        choice=choice,
        constraint=request.constraint,
        opening=opening,
        gate=gate,
        may_skip_reasoning=thinking.mode == "adaptive",
        budget=budget,
        engine_reads_calls=bool(context.engine.parses_tools) and not avoids_tool_parser,
        repeats_closer=goes_round_gate,
    )
    grammar = decide_grammar(context, needs)

    check_arguments = _argument_check(context, choice, grammar)
    stops = decide_stops(context, request, choice, opening, sampling)
    left_over = None if grammar.holds_budget else budget
    first = FirstGeneration(
        opening=opening,
        sampling=sampling,
        checks_arguments=check_arguments is not None,
        engine_reads_calls=needs.engine_reads_calls,
        stops_anywhere=stops.stopper is Stopper.ENGINE_FIRST,
        unenforced_budget=unenforced_tokens(context, left_over, sampling),
    )
    retry = decide_retry(context, request, first)
    if retry and retry.streaming is Streaming.ALWAYS and stops.stopper is Stopper.ENGINE_FIRST:
        stops = Stops(stops.strings, Stopper.SIDECAR)  # as for any stream

    needs_own_prompt = disarming is not None and (opening.prompt_holds_reasoning or takes_over)
    upstream = _decide_upstream(context, request, grammar, needs_own_prompt, avoids_tool_parser)
    keeps_prompt = needs_own_prompt and upstream is not Upstream.DIRECT
    # With thinking switched off in the prompt, the template closes the block itself.
    shows_reasoning = opening.prompt_holds_reasoning and (disarming is None or keeps_prompt)
    continued = conversation.continuation
    inlines = shows_reasoning and continued is not None and continued.has_reasoning_field
    return ChatDecisions(
        choice=choice,
        spelling=spelling,
        disarming=disarming,
        keeps_prompt=keeps_prompt,
        opening=opening,
        sampling=sampling,
        length=decide_length(context, sampling),
        budget=budget,
        engine_budget=decide_engine_budget(context, left_over, sampling, retry),
        grammar=grammar,
        require_reasoning=_decide_require_reasoning(context, grammar),
        upstream=upstream,
        check_arguments=check_arguments,
        stops=stops,
        retry=retry,
        hides_usage=_asks_for_usage(context, request),
        hides_engines_reasoning=goes_round_gate,
        edits=_decide_edits(context, request, thinking, resumes=pickup.continuation is not None, inlines=inlines),
    )


def _asks_for_usage(context: Context, request: ChatRequest) -> bool:
    """The log and a second try both need the token counts, which a stream gives only when asked."""
    gets_usage = not request.stream or request.wants_usage or context.engine.forces_usage
    is_known = context.engine.kind != "unknown"  # another frontend may send it unasked, and it would then be hidden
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
    if not grammar.present or not context.engine.reads_require_reasoning or context.withholds(AdditionKind.PARSING):
        return None
    required: bool = grammar.owner.value == "engine"
    context.ledger.decide("require_reasoning", required, f"reasoning_owner {grammar.owner.value}")
    return required


def _argument_check(context: Context, choice: ToolChoice, grammar: Grammar) -> ArgumentCheck | None:
    profile = context.profile
    if choice.toolset is None or profile.syntax.calls is None or not grammar.is_sidecars:
        return None
    return choice.toolset.argument_check(choice.names, profile.tool_schema == "strict")


def _decide_edits(
    context: Context, request: ChatRequest, thinking: Thinking, *, resumes: bool, inlines: bool
) -> MessageEdits | None:
    profile, engine, second_try = context.profile, context.engine, context.amendments.second_try
    in_prompt, reasoning = request.conversation.prompt_modes, profile.syntax.reasoning
    contradicts_prompt = bool(in_prompt) and in_prompt[0] != thinking.mode
    turn = None
    if resumes and second_try:
        turn = {"content": second_try.content}
        if second_try.reasoning or not second_try.content:
            turn[engine.history_reasoning or "reasoning_content"] = second_try.reasoning
    opener = None
    drops_reasoning_field = engine.appends_continuation and not profile.quirks.renders_continued_reasoning
    if inlines and reasoning and drops_reasoning_field:
        opener = "" if usual_start(profile, "on") is Start.INSIDE else reasoning.opener
    if not contradicts_prompt and turn is None and opener is None:
        return None
    return MessageEdits(contradicts_prompt, turn, opener)
