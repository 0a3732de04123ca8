"""Decides which recoveries a chat's first generation is armed with, and how a second one picks up from it."""

from msgspec import Struct

from sidecar.formats.tags import Cap
from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.chat.stops import Stopper, Stops
from sidecar.planner.context import Context
from sidecar.planner.grammar.tools import ToolChoice
from sidecar.planner.history.conversation import Continuation
from sidecar.planner.plan import AdditionKind, Retry, Streaming
from sidecar.planner.sampling import Sampling
from sidecar.planner.thinking.mode import can_write_switch
from sidecar.planner.thinking.opening import Opening
from sidecar.profile import Decision, Profile, misreads
from sidecar.recovery import BAD_CALL, BUDGET, EMPTY_ANSWER, LOOP, MISSING_CALL, PAST_STOP, Prompt, Recovery

_SHORTEST_LOOP = 512  # tokens; a reply with fewer ends before it can be told from a loop


class Pickup(Struct, frozen=True):
    """How a generation differs from the one that the client asked for. The first differs in nothing."""

    choice: ToolChoice
    thinking: Decision | None = None
    continuation: Continuation | None = None
    """Of the turn that holds what the client has been sent."""


class FirstGeneration(Struct, frozen=True):
    """What has been decided about it, as far as a recovery depends on that."""

    opening: Opening
    sampling: Sampling
    checks_arguments: bool
    engine_reads_calls: bool
    stops: Stops
    unenforced_budget: Cap | None

    @property
    def stops_anywhere(self) -> bool:
        """The engine is sent stop strings that are meant for the answer alone."""
        return self.stops.stopper is Stopper.ENGINE_FIRST

    @property
    def has_one_choice(self) -> bool:
        return (self.sampling.values.get("n") or 1) == 1


def decide_pickup(context: Context, request: ChatRequest) -> Pickup:
    profile, second_try, choice = context.profile, context.amendments.second_try, request.choice
    if second_try is None or not second_try.recovery.resumes:
        return Pickup(choice)
    if second_try.recovery.rewrites_calls:
        choice = choice.rewriting(second_try.tools)
    skip = Decision("off", "a second try") if profile.switchable else None
    if skip and second_try.recovery.prompt is Prompt.REASONING_IF_NO_SWITCH:
        return Pickup(choice, skip)
    if request.conversation.continuation is not None or not profile.engine.histories.can_continue:
        return Pickup(choice, skip)
    has_no_switch = skip is None and profile.unasked != "off" and profile.syntax.reasoning is not None
    if (second_try.reasoning and _can_show_reasoning(profile)) or has_no_switch:
        return Pickup(choice, None, Continuation(is_blank=not second_try.content, has_reasoning_field=True))
    if second_try.content:
        return Pickup(choice, skip, Continuation(is_blank=False))
    return Pickup(choice, skip)


def _can_show_reasoning(profile: Profile) -> bool:
    """Whether a continued turn's reasoning reaches the prompt. If not, the model would begin to think again."""
    block = profile.block
    return profile.engine.release.appends_continuation or block.keeps_field or block.opener_in_text is not None


def _can_resume(profile: Profile) -> bool:
    """Whether a second generation is known to get an answer, once the first has been ended in its reasoning."""
    engine = profile.engine
    return engine.is_recognised and (engine.histories.can_continue or profile.switchable)


def gate_may_never_open(context: Context, choice: ToolChoice) -> bool:
    """Whether a forced call's grammar may never come into force, and a second try can go round the gate.

    vLLM 0.35 with another family's reasoning parser waits for a closer that this model never writes.
    """
    profile, engine = context.profile, context.engine
    if not choice.forced or not engine.gate or not profile.takes_tags or profile.syntax.calls is None:
        return False
    return engine.hiding_reasoning_lifts_gate and misreads(engine, profile.syntax.reasoning)


def decide_retry(context: Context, request: ChatRequest, first: FirstGeneration) -> Retry | None:
    """Token ids, logprobs and the like describe one sequence, so a request for them gets one generation."""
    if context.amendments.second_try or not request.can_be_resent or request.wants_token_details:
        return None
    possible = _for_calls(context, request, first) | _for_reasoning(context, request, first)
    recoveries = {recovery for recovery in possible if _is_on(recovery, context.profile)}
    is_doubtful = MISSING_CALL in recoveries and gate_may_never_open(context, request.choice)
    streaming = _decide_streaming(context, request, first, recoveries, is_doubtful)
    if first.stops_anywhere and streaming is Streaming.AS_ASKED:
        recoveries.add(PAST_STOP)
    if not recoveries and streaming is Streaming.AS_ASKED:
        return None
    return Retry(
        max_tokens=first.sampling.length,
        recoveries=frozenset(recoveries),
        budget=first.unenforced_budget if BUDGET in recoveries else None,
        gate_may_never_open=is_doubtful,
        streaming=streaming,
    )


def _is_on(recovery: Recovery, profile: Profile) -> bool:
    return recovery.option is None or getattr(profile.options, recovery.option) != "pass"


def _for_calls(context: Context, request: ChatRequest, first: FirstGeneration) -> set[Recovery]:
    profile, choice = context.profile, request.choice
    recoveries = set()
    if choice.forced:
        # Only a model that reasons first can stop before its grammar is in force.
        can_miss = _reasons_first(request, first) and _can_hold_to_grammar(context)
        if can_miss or gate_may_never_open(context, choice):
            recoveries.add(MISSING_CALL)
    writes_calls = choice.toolset is not None and profile.syntax.calls is not None
    can_force_call = first.checks_arguments or (writes_calls and not request.brings_prompt)
    may_bring_grammar = choice.forced or not context.engine.first_grammar_pins_backend
    if can_force_call and may_bring_grammar:
        recoveries.add(BAD_CALL)
    return recoveries


def _for_reasoning(context: Context, request: ChatRequest, first: FirstGeneration) -> set[Recovery]:
    profile = context.profile
    if not _reasons_first(request, first) or profile.syntax.reasoning is None:
        return set()
    if request.constraint and not _can_hold_to_grammar(context):
        return set()
    recoveries = set()
    # A client that names stop tokens may be after the reasoning alone.
    is_meant_to_stop = "stop_token_ids" in request.sampling
    if not request.choice.forced and not is_meant_to_stop:
        recoveries.add(EMPTY_ANSWER)
    if _can_resume(profile):
        # The engine ends all of a request's choices or none, so one of several would loop on all the same.
        if first.has_one_choice and ends_runaways(context, request, first.sampling):
            recoveries.add(LOOP)
        if first.unenforced_budget is not None:
            recoveries.add(BUDGET)
    return recoveries


def _decide_streaming(
    context: Context, request: ChatRequest, first: FirstGeneration, recoveries: set[Recovery], is_doubtful: bool
) -> Streaming:
    """An engine's stream lacks members that its whole reply has, and its tool parsers do worse on one."""
    if request.stream:
        return Streaming.AS_ASKED
    if BUDGET in recoveries:
        return Streaming.ALWAYS
    if not first.has_one_choice or context.withholds(AdditionKind.PARSING):
        return Streaming.AS_ASKED
    if is_doubtful:
        return Streaming.ALWAYS
    if first.stops.stopper is Stopper.SIDECAR and not request.choice.forced:
        # Otherwise the engine would write on past a stop string in the answer.
        engine_has_calls = first.engine_reads_calls and request.choice.toolset
        return Streaming.IF_TRANSLATED if engine_has_calls else Streaming.ALWAYS
    return _streaming_for_runaways(context, request, first, LOOP in recoveries)


def _streaming_for_runaways(
    context: Context, request: ChatRequest, first: FirstGeneration, closes_loops: bool
) -> Streaming:
    profile, choice, length = context.profile, request.choice, first.sampling.length
    writes_calls = choice.toolset is not None and profile.syntax.calls is not None
    may_repeat_calls = writes_calls and choice.parallel and ends_runaways(context, request, first.sampling)
    if not (closes_loops or may_repeat_calls) or (length is not None and length < _SHORTEST_LOOP):
        return Streaming.AS_ASKED
    if profile.options.on_loop == "watch":
        return Streaming.ALWAYS
    if first.stops_anywhere or (choice.toolset is not None and first.engine_reads_calls):
        return Streaming.AS_ASKED
    # Under a forced choice the model can write nothing but calls, which invites one more.
    return Streaming.ALWAYS if may_repeat_calls and choice.forced else Streaming.IF_TRANSLATED


def ends_runaways(context: Context, request: ChatRequest, sampling: Sampling) -> bool:
    """Not for a client that makes the model write on, or that wants every token of the generation."""
    is_meant_to_ramble = sampling.values.get("ignore_eos") or sampling.values.get("min_tokens")
    return context.profile.options.on_loop != "pass" and not is_meant_to_ramble and not request.wants_token_details


def allows_running_counts(context: Context, request: ChatRequest) -> bool:
    engine = context.engine
    if not engine.is_recognised or context.withholds(AdditionKind.PARSING):
        return False
    client_gets_them = request.wants_running_usage or engine.forces_running_usage
    return not client_gets_them


def _reasons_first(request: ChatRequest, first: FirstGeneration) -> bool:
    return first.opening.thinks != "off" and request.conversation.continuation is None and not request.brings_prompt


def _can_hold_to_grammar(context: Context) -> bool:
    """Whether a second generation's grammar would be in force from its first token."""
    profile = context.profile
    if profile.switchable:
        return can_write_switch(context)
    gate_ignores_prompt = profile.engine.release.appends_continuation and profile.gate.value
    return profile.syntax.reasoning is not None and profile.takes_tags and not gate_ignores_prompt
