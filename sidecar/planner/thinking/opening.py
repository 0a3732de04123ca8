"""Where a reply begins: inside a reasoning block, before one, or past any."""

from collections.abc import Iterable

from msgspec import Struct

from sidecar.engines import THINKING_KWARGS
from sidecar.formats import Start
from sidecar.planner.context import Context
from sidecar.planner.history.conversation import Continuation, ConversationFacts
from sidecar.planner.plan import BlockState, DoubtedBlock
from sidecar.planner.thinking.mode import SHOWN_BY_PROMPT, Thinking, shown_mode
from sidecar.planner.thinking.requested import effort_arguments
from sidecar.profile import Profile, generation_prompt
from sidecar.rules import Mode

_STARTS_AFTER_TOOL = {"prompt": Start.INSIDE, "output": Start.BEFORE, "closed": Start.AFTER}


class Opening(Struct, frozen=True):
    start: Start
    thinks: Mode
    """Whether reasoning is still to come."""
    why: str = ""
    gate_would_wait: bool = False
    """Thinking is nominally on but none will come, so a gate that reads the template arguments would wait for ever."""
    prompt_holds_reasoning: bool = False
    """The prompt already holds this turn's reasoning, so switching thinking off would spoil it."""


def decide_opening(context: Context, thinking: Thinking, conversation: ConversationFacts) -> Opening:
    shown = context.amendments.shown_block
    if shown is None:
        opening = _opening(context.profile, thinking.acts or "on", conversation)
    elif shown_mode(context) == "off":
        opening = Opening(Start.BEFORE, "off", SHOWN_BY_PROMPT, gate_would_wait=True)
    else:
        start = Start.INSIDE if shown is BlockState.OPEN else Start.BEFORE
        opening = _within(context.profile, Opening(start, "on", SHOWN_BY_PROMPT), conversation)
    context.starts_in_reasoning = opening.start is Start.INSIDE
    context.ledger.decide("starts_in_reasoning", context.starts_in_reasoning, opening.why)
    return opening


def doubt_opening(context: Context, thinking: Thinking, opening: Opening, arguments: Iterable[str]) -> None:
    """`arguments` are the names that the template is given. Any that we do not know may be its thinking switch."""
    profile, amendments, reasoning = context.profile, context.amendments, context.profile.syntax.reasoning
    if reasoning is None or amendments.shown_block or amendments.second_try or opening.thinks != thinking.acts:
        return
    prompt = context.engine.prompts.get(opening.thinks)
    if prompt and not {*THINKING_KWARGS, *effort_arguments(profile)}.issuperset(arguments):
        context.doubted_block = DoubtedBlock(reasoning, BlockState.of(generation_prompt(prompt), reasoning))


def usual_start(profile: Profile, thinks: str | None) -> Start:
    """Where the reply to a user's message begins."""
    if profile.syntax.reasoning is None or profile.native_thinking == "never":
        return Start.AFTER
    if profile.reasoning_starts == "output" or thinks == "adaptive":
        return Start.BEFORE  # also with thinking off: a model that opens a block regardless is still parsed
    if thinks == "on":
        return Start.INSIDE
    return Start.AFTER


def _opening(profile: Profile, thinks: Mode, conversation: ConversationFacts) -> Opening:
    reasoning = profile.syntax.reasoning
    if reasoning is None:
        return Opening(Start.AFTER, thinks, "no reasoning format")
    start = usual_start(profile, thinks)
    why = f"thinking {thinks}, reasoning_starts {profile.reasoning_starts}"
    if thinks == "off":
        return Opening(start, "off", why, gate_would_wait=profile.native_thinking == "never")
    return _within(profile, Opening(start, thinks, why), conversation)


def _within(profile: Profile, usual: Opening, conversation: ConversationFacts) -> Opening:
    """`usual` is how a reply with thinking on begins after a user's message."""
    reasoning, start, why = profile.syntax.reasoning, usual.start, usual.why
    if reasoning and reasoning.starts_after_tool and conversation.after_tool_result:
        start = _STARTS_AFTER_TOOL[reasoning.starts_after_tool]
        why = f"the last message is a tool result, in the {reasoning.name} format"

    holds_reasoning = False
    if continued := conversation.continuation:
        start = _after(continued, start, profile)
        why = "the end of the continued message"
        holds_reasoning = continued.holds_closer or continued.has_reasoning_field
    if start is Start.AFTER:
        return Opening(start, "off", why, gate_would_wait=True, prompt_holds_reasoning=holds_reasoning)
    return Opening(start, usual.thinks, why)


def _after(continued: Continuation, start: Start, profile: Profile) -> Start:
    if continued.has_reasoning_field:
        return Start.AFTER
    if not profile.engine.release.appends_continuation:
        start = Start.BEFORE  # the template has rendered a turn, with no block left open
    elif continued.is_blank:
        return start
    if start in continued.open_from:
        return Start.INSIDE
    return Start.AFTER
