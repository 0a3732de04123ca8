"""Spells a thinking mode and an effort as the model's template, the engine's parser and its gate all read them.

The gate and the parser may have to be told that thinking is off, while the prompt says otherwise.
"""

from msgspec import Struct

from sidecar.body import Body
from sidecar.engines import THINKING_KWARGS
from sidecar.jsonio import Json, as_object
from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.context import Context
from sidecar.planner.plan import AdditionKind
from sidecar.planner.thinking.efforts import common_levels, exceeds, nearest
from sidecar.planner.thinking.mode import Thinking, can_write_switch
from sidecar.planner.thinking.opening import Opening
from sidecar.planner.thinking.requested import (
    KWARGS_ALIAS,
    REASONING_EFFORTS,
    REASONING_SWITCHES,
    THINKING_MEMBERS,
    Asked,
    effort_arguments,
)
from sidecar.profile import Profile
from sidecar.rules import KWARGS, Effort, Mode


class ThinkingSpelling(Struct, frozen=True):
    mode: Mode | None
    switches: Json
    """The template's arguments that switch thinking."""
    effort: Effort | None
    """For the route's own member."""
    effort_arguments: Json


def decide_spelling(
    context: Context, asked: Asked, mode: Mode | None, effort: Effort | None, route_levels: tuple[str, ...] = ()
) -> ThinkingSpelling:
    """`route_levels`: the efforts that the route takes, where they are fewer than the engine's."""
    profile = context.profile
    if not can_write_switch(context) and profile.thinking_switch == "kwargs":
        switches = {key: asked.arguments[key] for key in THINKING_KWARGS if key in asked.arguments}
    elif mode and profile.thinking_switch == "kwargs":
        switches = context.engine.spelling.thinking_kwargs(mode)
    else:
        switches = {}

    if effort is None and (mode is None or profile.thinking_switch != "effort"):
        return ThinkingSpelling(mode, switches, None, {})
    if context.withholds(AdditionKind.EFFORT) and not profile.binds_thinking:
        return ThinkingSpelling(mode, switches, effort if effort == asked.root_effort else None, {})
    reasoning = profile.syntax.reasoning
    if mode == "off" and reasoning and reasoning.off_effort:  # the engines take it only as a template's argument
        return ThinkingSpelling(mode, switches, None, {"reasoning_effort": reasoning.off_effort})
    if _is_templates_own(effort, asked, profile):
        return ThinkingSpelling(mode, switches, None, {effort_arguments(profile)[-1]: effort})

    sent = effort_to_send(profile, mode, effort, route_levels)
    _report_exceeded_limit(context, sent)
    if sent is not None and profile.template_efforts and effort not in profile.template_efforts:
        context.ledger.notes.append("effort_fitted")
    if reasoning and reasoning.effort_kwarg and sent not in (None, "none"):
        return ThinkingSpelling(mode, switches, sent, {reasoning.effort_kwarg: sent})
    return ThinkingSpelling(mode, switches, sent, {})


def effort_to_send(
    profile: Profile, mode: str | None, effort: Effort | None, route_levels: tuple[str, ...] = ()
) -> Effort | None:
    """An effort that agrees with the mode, and that the model's template, the engine and the route all accept."""
    switch, engine = profile.thinking_switch, profile.engine
    if switch == "effort" and not profile.switchable:
        return None  # the tokenizer of a model with no switch refuses any effort
    if mode == "off":
        is_wanted = switch == "effort" or (switch == "kwargs" and effort == "none")
        accepted = (engine.release.efforts, profile.quirks.efforts, route_levels, profile.template_efforts)
        is_taken = all("none" in levels for levels in accepted if levels)
        return "none" if is_wanted and is_taken else None
    if mode == "adaptive" and switch == "kwargs":
        return None  # both engines would turn an effort into `enable_thinking: true`
    if effort is None or effort == "none":
        if switch != "effort" or mode is None:
            return None
        effort = "high"

    engine_levels = route_levels or engine.release.efforts
    if not isinstance(effort, str) and not engine_levels:
        return effort  # SGLang also takes a fraction
    limit = profile.scope.policy().limit.get("effort")
    levels = common_levels(profile.efforts, engine_levels, profile.template_efforts)
    return nearest(effort, levels or common_levels(profile.efforts, engine_levels), limit.value if limit else None)


def _is_templates_own(effort: Effort | None, asked: Asked, profile: Profile) -> bool:
    """Whether it is a value that the engines take only among the template's arguments."""
    if effort is None or profile.thinking_switch == "effort":
        return False
    is_whole = isinstance(effort, int) and effort >= 1
    return effort == asked.template_effort or (is_whole and profile.quirks.takes_whole_effort)


def _report_exceeded_limit(context: Context, sent: Effort | None) -> None:
    limit = context.profile.scope.policy().limit.get("effort")
    if limit and sent is not None and exceeds(sent, limit.value):
        cause = f"the least that can be sent is {sent}: write `limit effort {sent}`"
        context.ledger.report(limit.origin, f"limit effort {limit.value}", cause)


def list_spelling(context: Context, asked: Asked, spelling: ThinkingSpelling) -> None:
    """List as additions the parts that the request did not hold already."""
    if context.profile.binds_thinking:
        return
    if spelling.switches and not spelling.switches.items() <= asked.arguments.items():
        context.add(AdditionKind.THINKING, spelling.switches, KWARGS)
    if spelling.effort is not None and (spelling.effort != asked.root_effort or spelling.effort_arguments):
        context.add(AdditionKind.EFFORT, {"reasoning_effort": spelling.effort, **spelling.effort_arguments}, "effort")


def write_spelling(body: Body, profile: Profile, spelling: ThinkingSpelling) -> None:
    """Leave one account of thinking in a chat request, so that template, gate and parser cannot read different ones."""
    write_switch(body, profile, spelling)
    if spelling.effort is not None:
        body.set("reasoning_effort", spelling.effort)


def write_switch(body: Body, profile: Profile, spelling: ThinkingSpelling) -> None:
    """Replace every spelling of thinking and effort with the template's arguments."""
    write_arguments(body, profile, spelling)
    body.remove("enable_thinking", "reasoning_effort")
    if "reasoning" in body:
        body.remove_members("reasoning", *REASONING_SWITCHES, *REASONING_EFFORTS)
    if "thinking" not in body:
        return
    # Members that we do not know are a template's, and stay. SGLang reads an object with no type as on.
    extras = {key: value for key, value in as_object(body.get("thinking")).items() if key not in THINKING_MEMBERS}
    if extras and spelling.mode == "on":
        body.set("thinking", {"type": "enabled", **extras})
    elif extras and spelling.mode == "off":
        body.set("thinking", {"type": "disabled", **extras})
    else:
        body.remove("thinking")


def write_arguments(body: Body, profile: Profile, spelling: ThinkingSpelling) -> None:
    arguments = {**as_object(body.get(KWARGS_ALIAS)), **as_object(body.get(KWARGS))}
    if arguments:
        for key in (*THINKING_KWARGS, *effort_arguments(profile)):
            arguments.pop(key, None)
    arguments |= spelling.switches | spelling.effort_arguments
    body.remove(KWARGS_ALIAS)
    if not arguments:
        body.remove(KWARGS)  # vLLM refuses template arguments for some tokenizers
    elif arguments != body.get(KWARGS) or spelling.switches:
        body.set(KWARGS, arguments)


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


def can_name_tokens(context: Context, request: ChatRequest) -> bool:
    """Whether the prompt can be rendered first and sent as tokens, so that the chat's members no longer shape it."""
    return (
        context.engine.release.takes_token_ids
        and not request.brings_prompt
        and not context.withholds(AdditionKind.TOKEN_IDS)
    )
