"""Tells an engine's gate and parser that thinking is off, while the prompt says otherwise."""

from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.context import Context
from sidecar.planner.plan import AdditionKind
from sidecar.planner.thinking.mode import Thinking, can_write_switch
from sidecar.planner.thinking.opening import Opening
from sidecar.planner.thinking.switch import ThinkingSpelling, decide_spelling


def _reads_switch(context: Context) -> bool:
    """Gate and parser read the template's arguments, not the prompt, so they may need a spelling of their own."""
    return context.engine.parses_reasoning is not False and context.profile.thinking_switch != "none"


def decide_chat_spelling(context: Context, request: ChatRequest, thinking: Thinking) -> ThinkingSpelling:
    mode = thinking.written
    if mode is None and _reads_switch(context) and context.engine.own_thinking_default and thinking.acts != "adaptive":
        mode = thinking.acts
    return decide_spelling(context, request.asked, mode, thinking.effort)


def can_disarm(context: Context) -> bool:
    return _reads_switch(context) and context.profile.native_thinking != "always" and can_write_switch(context)


def gate_needs_telling(context: Context, request: ChatRequest, opening: Opening) -> bool:
    """Whether the gate would wait for ever, unless it is told that thinking is off.

    vLLM finds a closer in the prompt of a stream by itself. That matters where thinking off would drop the reasoning.
    """
    block, second_try = context.profile.block, context.amendments.second_try
    is_inlined = opening.prompt_holds_reasoning and not block.keeps_field and block.opener_in_text is not None
    is_streamed = request.stream or (second_try is not None and second_try.recovery.ends_reasoning)
    sees_closer = is_inlined and is_streamed and not context.engine.release.appends_continuation
    return opening.gate_would_wait and not sees_closer


def decide_off_for_gate(context: Context, request: ChatRequest, *, needed: bool) -> ThinkingSpelling | None:
    if not needed or not can_disarm(context):
        return None
    return decide_spelling(context, request.asked, "off", None)


def can_name_tokens(context: Context, request: ChatRequest) -> bool:
    """Whether the prompt can be rendered first and sent as tokens, so that the chat's members no longer shape it."""
    return (
        context.engine.release.takes_token_ids
        and not request.brings_prompt
        and not context.withholds(AdditionKind.TOKEN_IDS)
    )
