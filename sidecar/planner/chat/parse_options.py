"""Decides how the reply to a chat is taken apart, and which of the chat's members it is held to."""

from sidecar.formats import Start
from sidecar.planner.chat.decide import ChatDecisions
from sidecar.planner.chat.recoveries import allows_running_counts, ends_runaways
from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.chat.stops import Stopper
from sidecar.planner.chat.streamed_tools import decide_streamed_tools, may_stream_calls
from sidecar.planner.context import Context
from sidecar.planner.demands import Demands
from sidecar.planner.grammar.decide import GrammarKind
from sidecar.planner.grammar.tools import ToolChoice
from sidecar.planner.plan import AdditionKind, ParseOptions, Upstream
from sidecar.planner.sampling import Sampling
from sidecar.profile import Profile, misreads
from sidecar.schema.check import Check


def skips_reasoning_parser(context: Context, request: ChatRequest, decided: ChatDecisions) -> bool:
    """Whether the reasoning will come in `content`, for all that the engine has a parser."""
    profile = context.profile
    if request.wants_inline_reasoning:
        return True
    if not context.engine.release.gives_raw_text or context.withholds(AdditionKind.PARSING):
        return False
    # With no switch to tell it otherwise, the parser would take the answer for reasoning.
    takes_all = decided.opening.gate_would_wait and profile.native_thinking == "always"
    return takes_all or _prefers_own_parser(context, decided) or misreads(context.engine, profile.syntax.reasoning)


def would_only_show_end_tokens(context: Context, request: ChatRequest, decided: ChatDecisions, is_raw: bool) -> bool:
    """Whether asking for special tokens would bring the model's end token into the text, and no marker to read."""
    syntax = context.profile.syntax
    engine_splits = context.engine.parses_reasoning and not is_raw
    reads_reasoning = syntax.reasoning is not None and not engine_splits
    reads_markers = reads_reasoning or decided.choice.toolset is not None or syntax.answer is not None
    return (request.keeps_stop or _ignores_eos(decided)) and not reads_markers


def decide_parse_options(
    context: Context, request: ChatRequest, decided: ChatDecisions, is_raw: bool, stops: tuple[str, ...]
) -> ParseOptions:
    """`is_raw`: the engine's reasoning parser is skipped. `stops`: those that it was told to leave in the text."""
    profile, engine, choice, grammar = context.profile, context.engine, decided.choice, decided.grammar
    second_try, continued, constraint = (
        context.amendments.second_try,
        request.conversation.continuation,
        request.constraint,
    )
    by_choice = is_raw and (request.wants_inline_reasoning or _prefers_own_parser(context, decided))
    engine_splits = bool(engine.parses_reasoning) and not is_raw and not misreads(engine, profile.syntax.reasoning)

    start = decided.opening.start
    held_from_first_token = grammar.present and grammar.owner.value == "nobody"
    if held_from_first_token or (start is Start.INSIDE and engine_splits):
        start = Start.AFTER
    if second_try and not second_try.content and start is Start.AFTER:
        start = Start.BEFORE  # a template that leaves out earlier reasoning makes the model think again
    tools = None
    if choice.toolset and profile.syntax.calls:
        tools = choice.toolset.tools
    # An engine with no tool parser forces a call with an array of its own.
    engines_array = grammar.kind is GrammarKind.ENGINES and tools is not None and not engine.parses_tools
    call_array = engines_array or grammar.kind is GrammarKind.CALL_ARRAY
    engine_sees_calls = not call_array and decided.upstream is not Upstream.TOKEN_IDS_WITHOUT_TOOLS
    return ParseOptions(
        syntax=profile.syntax,
        start=start,
        tools=tools,
        choices=second_try.choices if second_try else decided.sampling.values.get("n") or 1,
        reasoning_field=_reasoning_field(context, request),
        incremental=profile.options.tool_stream == "incremental" and may_stream_calls(context, request),
        streamed_tools=decide_streamed_tools(context, request, decided),
        needs_call=choice.forced,
        call_array=call_array,
        engine_parses_reasoning=bool(engine.parses_reasoning) and not by_choice,
        engine_parses_calls=bool(engine.parses_tools) and engine_sees_calls,
        stops=stops,
        requested_stops=decided.stops.strings,
        continues=continued is not None and continued.ends_in_text,
        exact_answer=constraint is not None and constraint.exact_answer and not choice.forced,
        check_arguments=decided.check_arguments,
        mends=profile.options.mend_calls == "on",
        json_answer=constraint is not None or call_array,
        answer_stops=decided.stops.strings if decided.stops.stopper is Stopper.SIDECAR else (),
        keeps_stop=request.keeps_stop,
        drops_end_token=_brings_unwanted_end_token(context, request, decided, stops),
        under_grammar=grammar.present,
        ignores_eos=_ignores_eos(decided),
        ends_runaways=ends_runaways(context, request, decided.sampling),
        hides_usage=decided.hides_usage,
        demands=_decide_demands(profile, request, choice, decided.sampling),
        allows_running_counts=allows_running_counts(context, request),
        style=engine.reply_style,
        resumes=second_try is not None and second_try.recovery.resumes,
    )


def _decide_demands(profile: Profile, request: ChatRequest, choice: ToolChoice, sampling: Sampling) -> Demands:
    """A rule that says `pass` asks for what the model wrote, however wrong that is."""
    can_be_read = profile.syntax.calls is not None or bool(profile.engine.parses_tools)  # or a call comes as text
    call = choice.forced and can_be_read and profile.options.on_missing_call == "retry"
    toolset = choice.toolset
    if profile.options.on_bad_call == "pass":
        return Demands(toolset, call)
    constraint, answer = request.constraint, None
    if constraint and constraint.kind == "json" and not choice.forced and _answer_stands_alone(request, sampling):
        # A grammar and a validator differ over what an email address or a URI is, so one of them judges `format`.
        answer = Check(constraint.value, checks_formats=constraint.loses_format)
    return Demands(
        offered=toolset,
        call=call,
        one_call_at_most=not choice.parallel,
        allowed_tools=choice.names if toolset and request.names_tools else None,
        strict_tools=toolset.strict_names if toolset else frozenset(),
        answer=answer,
    )


def _answer_stands_alone(request: ChatRequest, sampling: Sampling) -> bool:
    """False if the client has asked for the end token, or for text after it."""
    return not (sampling.values.get("ignore_eos") or (request.keeps_stop and request.wants_special_tokens))


def _brings_unwanted_end_token(
    context: Context, request: ChatRequest, decided: ChatDecisions, stops: tuple[str, ...]
) -> bool:
    """An engine that keeps a stop string, or ignores the end token, shows it once the sidecar asks for markers."""
    if stops and not _ignores_eos(decided):  # the client did not ask for the last token, special or not
        return True
    if request.wants_special_tokens or context.withholds(AdditionKind.PARSING):
        return False
    return request.keeps_stop or _ignores_eos(decided)


def _ignores_eos(decided: ChatDecisions) -> bool:
    return bool(decided.sampling.values.get("ignore_eos"))


def _prefers_own_parser(context: Context, decided: ChatDecisions) -> bool:
    profile, engine = context.profile, context.engine
    if profile.reasoning_in_sidecar or decided.reasons_past_parser:
        return True
    if not profile.quirks.parsers_need_each_other or not engine.parses_reasoning or decided.choice.toolset is None:
        return False
    return not engine.parses_tools or decided.upstream is Upstream.TOKEN_IDS_WITHOUT_TOOLS


def _reasoning_field(context: Context, request: ChatRequest) -> str:
    if request.hides_reasoning:
        return "hidden"
    if request.wants_inline_reasoning:
        return "inline"
    return context.profile.options.reasoning_field
