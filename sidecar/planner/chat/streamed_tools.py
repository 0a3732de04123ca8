"""Decides whose calls `tool_stream auto` streams: those that a grammar holds, and that no later check can withdraw.

A piece that has gone out cannot be taken back, so a call that may be dropped or written again waits until it is whole.
"""

from sidecar.planner.chat.decide import ChatDecisions
from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.chat.stops import Stopper
from sidecar.planner.context import Context
from sidecar.planner.grammar.decide import GrammarKind
from sidecar.planner.grammar.tag import tools_held_by_tag
from sidecar.planner.plan import AdditionKind
from sidecar.profile import misreads

_NONE: frozenset[str] = frozenset()


def may_stream_calls(context: Context, request: ChatRequest) -> bool:
    """A call that is written again is checked before it takes the bad one's place."""
    second_try = context.amendments.second_try
    return request.stream and not (second_try and second_try.recovery.rewrites_calls)


def decide_streamed_tools(context: Context, request: ChatRequest, decided: ChatDecisions) -> frozenset[str]:
    profile, choice, kind = context.profile, decided.choice, decided.grammar.kind
    if profile.options.tool_stream != "auto" or choice.toolset is None or not may_stream_calls(context, request):
        return _NONE
    if not _is_enforced(context, decided) or _may_be_stopped(decided) or _may_be_answer(context, decided):
        return _NONE
    if kind is GrammarKind.SIDECARS_TAG and profile.syntax.calls is not None:
        return tools_held_by_tag(profile, choice)
    if kind is GrammarKind.ENGINES and context.engine.parses_tools and context.engine.forces_calls:
        # How much of a schema the engine's own grammar holds is unknown, but only a strict tool's is checked.
        return frozenset(choice.names) - choice.toolset.strict_names
    return _NONE


def _is_enforced(context: Context, decided: ChatDecisions) -> bool:
    """Whether the engine is known to hold the model to the grammar, and to no looser one beside it."""
    profile, engine = context.profile, context.engine
    if not engine.is_recognised or context.withholds(AdditionKind.TAG):
        return False
    if misreads(engine, profile.syntax.reasoning):  # its gate may wait for a closer that this model never writes
        return False
    return not (profile.engine_offers_own_tag and decided.grammar.is_sidecars)


def _may_be_stopped(decided: ChatDecisions) -> bool:
    """The engine looks for its stop strings inside a call too."""
    return bool(decided.stops.strings) and decided.stops.stopper is not Stopper.SIDECAR


def _may_be_answer(context: Context, decided: ChatDecisions) -> bool:
    """Where a call has no marker, only its end tells it from an answer that begins like one."""
    calls = context.profile.syntax.calls
    return not decided.choice.forced and calls is not None and any(layout.unmarked for layout in calls.layouts)
