"""Decides a chat once, so that the template, the gate, the grammar and the parser can all be told the same."""

from msgspec import Struct, structs

from sidecar.formats import Start
from sidecar.request.budget import Budget, decide_budget, give_to_engine
from sidecar.request.chat_request import CHAT_MEMBERS, ChatRequest
from sidecar.request.context import Context
from sidecar.request.controls import decide_length, report_clients_prompt, select_policy
from sidecar.request.conversation import Continuation, MessageEdits
from sidecar.request.decisions import Decision
from sidecar.request.grammar import Grammar, GrammarKind, Needs, decide_grammar
from sidecar.request.opening import Opening, decide_opening, usual_start
from sidecar.request.ownership import armed_gate
from sidecar.request.plan import AdditionKind, Retry, Upstream
from sidecar.request.sampling import Sampling, decide_sampling
from sidecar.request.spellings import Spelling, decide_spelling, list_spelling
from sidecar.request.thinking import Thinking, can_write_switch, decide_thinking
from sidecar.request.tools import ToolChoice
from sidecar.request.toolset import ArgumentCheck


class ChatDecisions(Struct, frozen=True):
    choice: ToolChoice
    spelling: Spelling
    """For the template."""
    disarming: Spelling | None
    """Thinking off, for a gate that would otherwise wait for ever. Unless the prompt is kept, it shapes that too."""
    opening: Opening
    sampling: Sampling
    length: int | None
    budget: Budget | None
    engine_budget: int | None
    grammar: Grammar
    require_reasoning: bool | None
    upstream: Upstream
    check_arguments: ArgumentCheck | None
    retry: Retry | None
    edits: MessageEdits | None


def decide_chat(context: Context, request: ChatRequest) -> ChatDecisions:
    profile, asked, second_try = context.profile, request.asked, context.amendments.second_try
    choice, conversation = request.choice, request.conversation
    if second_try and second_try.tool is not None:
        choice = choice.only(second_try.tool)
    resumes = second_try is not None and _can_resume(context, request)
    if resumes:
        conversation = structs.replace(conversation, continuation=Continuation(has_reasoning_field=True))

    override = None
    if second_try and profile.switchable:
        override = Decision("off", "a second try for the required call")
    thinking = decide_thinking(context, asked, override)
    if request.brings_prompt:
        report_clients_prompt(context)
    opening = decide_opening(context, thinking, conversation)
    spelling, disarming = _decide_spellings(context, request, thinking, opening)

    policy = select_policy(context, thinking, request.choice.kind, names_choice=request.names_choice)
    sampling = decide_sampling(context, request.sampling, asked.arguments, policy, CHAT_MEMBERS)
    budget = decide_budget(context, asked, policy, opening.thinks)

    avoids_tool_parser = _avoids_tool_parser(context, request, choice)
    needs = Needs(
        choice=choice,
        constraint=request.constraint,
        opening=opening,
        gate=armed_gate(profile, opening.thinks, spelling.effort),
        may_skip_reasoning=thinking.mode == "adaptive",
        budget=budget,
        engine_reads_calls=bool(context.engine.parses_tools) and not avoids_tool_parser,
    )
    grammar = decide_grammar(context, needs)
    engine_budget = None
    if budget and not grammar.holds_budget:
        engine_budget = give_to_engine(context, budget)

    keeps_prompt = disarming is not None and opening.prompt_holds_reasoning
    upstream = _decide_upstream(context, request, grammar, keeps_prompt, avoids_tool_parser)
    check_arguments = _argument_check(context, choice, grammar)
    # With thinking switched off in the prompt, the template closes the block itself.
    shows_reasoning = opening.prompt_holds_reasoning and (disarming is None or upstream is not Upstream.DIRECT)
    inlines = (
        shows_reasoning and conversation.continuation is not None and conversation.continuation.has_reasoning_field
    )
    return ChatDecisions(
        choice=choice,
        spelling=spelling,
        disarming=disarming,
        opening=opening,
        sampling=sampling,
        length=decide_length(context, sampling),
        budget=budget,
        engine_budget=engine_budget,
        grammar=grammar,
        require_reasoning=_decide_require_reasoning(context, grammar),
        upstream=upstream,
        check_arguments=check_arguments,
        retry=_decide_retry(context, request, opening, sampling, check_arguments),
        edits=_decide_edits(context, request, thinking, resumes=resumes, inlines=inlines),
    )


def _decide_spellings(
    context: Context, request: ChatRequest, thinking: Thinking, opening: Opening
) -> tuple[Spelling, Spelling | None]:
    """Gate and parser read the template's arguments, not the prompt, so they may need a spelling of their own."""
    profile, engine, asked = context.profile, context.engine, request.asked
    reads_switch = engine.parses_reasoning is not False and profile.thinking_switch != "none"
    mode = thinking.written
    if mode is None and reads_switch and engine.own_thinking_default and thinking.acts != "adaptive":
        mode = thinking.acts
    spelling = decide_spelling(context, asked, mode, thinking.effort)
    disarming = None
    if reads_switch and opening.gate_would_wait and profile.native_thinking != "always" and can_write_switch(context):
        disarming = decide_spelling(context, asked, "off", None)
    list_spelling(context, asked, disarming or spelling)
    return spelling, disarming


def _takes_token_ids(context: Context, request: ChatRequest) -> bool:
    return (
        context.engine.takes_token_ids and not request.brings_prompt and not context.withholds(AdditionKind.TOKEN_IDS)
    )


def _avoids_tool_parser(context: Context, request: ChatRequest, choice: ToolChoice) -> bool:
    profile, engine = context.profile, context.engine
    if choice.toolset is None or profile.syntax.calls is None or not _takes_token_ids(context, request):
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
    elif (keeps_prompt or hides_printed_format) and _takes_token_ids(context, request):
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


def _can_resume(context: Context, request: ChatRequest) -> bool:
    """Whether a second try can go on after the first one's reasoning, for a model that cannot be told to skip it."""
    profile = context.profile
    if profile.switchable or profile.unasked == "off" or profile.syntax.reasoning is None:
        return False
    gate_ignores_prompt = profile.engine.appends_continuation and profile.gate.value
    return profile.takes_tags and not gate_ignores_prompt and request.conversation.continuation is None


def _decide_retry(
    context: Context, request: ChatRequest, opening: Opening, sampling: Sampling, check: ArgumentCheck | None
) -> Retry | None:
    """For a missing call, a second try helps only if the first one reasons and the second can be made to skip that."""
    profile = context.profile
    if not (request.choice.forced or check) or context.amendments.second_try or not request.can_be_resent:
        return None
    can_skip_reasoning = (profile.switchable and can_write_switch(context)) or _can_resume(context, request)
    reasons_first = opening.thinks != "off" and request.conversation.continuation is None and not request.brings_prompt
    is_wanted = request.choice.forced and profile.on_missing_call == "retry"
    for_missing_call = is_wanted and reasons_first and can_skip_reasoning
    if not for_missing_call and check is None:
        return None
    gets_usage = not request.stream or request.wants_usage or context.engine.forces_usage
    asks_for_usage = sampling.length is not None and not gets_usage and not context.withholds(AdditionKind.PARSING)
    return Retry(sampling.length, hides_usage=asks_for_usage, for_missing_call=for_missing_call)


def _decide_edits(
    context: Context, request: ChatRequest, thinking: Thinking, *, resumes: bool, inlines: bool
) -> MessageEdits | None:
    profile, engine, second_try = context.profile, context.engine, context.amendments.second_try
    in_prompt, reasoning = request.conversation.prompt_modes, profile.syntax.reasoning
    contradicts_prompt = bool(in_prompt) and in_prompt[0] != thinking.mode
    turn = None
    if resumes and second_try:
        turn = {"content": "", engine.history_reasoning or "reasoning_content": second_try.reasoning}
    opener = None
    drops_reasoning_field = engine.appends_continuation and not profile.quirks.renders_continued_reasoning
    if inlines and reasoning and drops_reasoning_field:
        opener = "" if usual_start(profile, "on") is Start.INSIDE else reasoning.opener
    if not contradicts_prompt and turn is None and opener is None:
        return None
    return MessageEdits(contradicts_prompt, turn, opener)
