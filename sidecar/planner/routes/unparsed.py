"""Plans the requests whose replies are not parsed: aliases, thinking and sampling rules still hold there."""

import math
from dataclasses import replace

from sidecar.body import Body, checked
from sidecar.errors import RequestError
from sidecar.formats import Start
from sidecar.jsonio import as_object
from sidecar.planner.chat.request import CHAT_MEMBERS
from sidecar.planner.context import Context
from sidecar.planner.grammar.tools import read_choice_kind
from sidecar.planner.history.conversation import Conversation
from sidecar.planner.history.fit import fit_history, fit_offered_tools, may_fit
from sidecar.planner.plan import AdditionKind, ParseOptions, Plan, Request
from sidecar.planner.routes.raw_prompt import hold_budget, hold_thinking
from sidecar.planner.sampling import (
    RouteMembers,
    Sampling,
    decide_length,
    decide_sampling,
    read_sampling,
    write_length,
    write_sampling,
)
from sidecar.planner.thinking.budget import Budget, decide_budget, give_to_engine, ignore_budget, write_budget
from sidecar.planner.thinking.efforts import common_levels, nearest
from sidecar.planner.thinking.mode import Thinking, can_write_switch, decide_thinking, select_policy
from sidecar.planner.thinking.requested import Asked, add_effort, read_asked
from sidecar.planner.thinking.switch import (
    ThinkingSpelling,
    decide_spelling,
    list_spelling,
    write_arguments,
    write_spelling,
    write_switch,
)
from sidecar.profile import Decision, strongest
from sidecar.rules import EFFORTS, KWARGS, Mode, Policy

_RESPONSES = RouteMembers({"max_tokens": ("max_output_tokens",)})
_COMPLETIONS = RouteMembers(has_template=False, unset_length=16)

_LEAST_BUDGET = 1024
_MESSAGES = RouteMembers({"stop": ("stop_sequences",)})


def plan_chat_without_format(request: Request, body: Body, context: Context) -> Plan:
    """Only thinking and sampling are the sidecar's business."""
    profile = context.profile
    for name in ("messages", "tools"):
        raw = body.raw(name)
        if raw is not None and memoryview(raw)[0] != ord("["):
            raise RequestError(f"{name} must be an array", name)
    _fit_messages(body, context)
    context.ledger.notes += fit_offered_tools(body, profile)
    _fit_effort(body, context)
    asked = _read_if_needed(body, context)

    thinking = decide_thinking(context, asked)
    if context.engine.spelling.brings_prompt(body):
        hold_thinking(context, body.raw("input_ids"), thinking)
    spelling = _decide_spelling(context, asked, thinking)
    policy, sampling = _decide_route_sampling(context, body, thinking, CHAT_MEMBERS)
    length = decide_length(context, sampling)
    budget = decide_budget(context, asked, policy, thinking.acts, sampling.length)
    engine_budget = give_to_engine(context, budget) if budget else None
    context.ledger.decide("tag", "none", "no format")
    parse_options, strays = None, profile.strays
    if profile.options.reasoning_field != "both":
        choices = checked(sampling.values.get("n"), int, "n") or 1
        parse_options = ParseOptions(
            profile.syntax, Start.AFTER, choices=choices, reasoning_field=profile.options.reasoning_field
        )
        strays = ()

    if spelling:
        write_spelling(body, profile, spelling)
    write_sampling(body, sampling)
    write_length(body, CHAT_MEMBERS, sampling, length)
    write_budget(body, context, budget, engine_budget)
    return context.finish(body, request, length=length, parse_options=parse_options, strays=strays)


def plan_responses(request: Request, body: Body, context: Context) -> Plan:
    engine = context.engine
    asked = _read_if_needed(body, context)
    asked.root_effort = as_object(body.get("reasoning")).get("effort")

    thinking = decide_thinking(context, asked)
    spelling = _decide_spelling(
        context, asked, thinking, engine.release.efforts or EFFORTS
    )  # no engine takes a number here
    policy, sampling = _decide_route_sampling(context, body, thinking, _RESPONSES)
    length = decide_length(context, sampling)
    budget = decide_budget(context, asked, policy, thinking.acts, sampling.length)
    engine_budget = _give_outside_chat(context, budget)

    if spelling:
        write_switch(body, context.profile, spelling)
        would_imply_effort = engine.release.implies_responses_effort and body.get("reasoning") is not None
        if spelling.effort is not None or (would_imply_effort and (thinking.ruled or thinking.mode == "off")):
            body.merge("reasoning", {"effort": spelling.effort})
    write_sampling(body, sampling)
    write_length(body, _RESPONSES, sampling, length)
    if engine.release.budgets_everywhere:
        write_budget(body, context, budget, engine_budget)
    return context.finish(body, request, length=length)


def plan_completions(request: Request, body: Body, context: Context) -> Plan:
    """The client wrote the prompt, so the deployment's thinking mode only selects `when` rules."""
    asked = Asked()
    thinking = decide_thinking(context, asked)
    policy, sampling = _decide_route_sampling(context, body, thinking, _COMPLETIONS)
    unset_length = None if "max_tokens" in body else _COMPLETIONS.unset_length  # null lifts the route's own
    length = sampling.length or unset_length or math.inf
    hold_thinking(context, body.raw("prompt"), thinking)
    hold_budget(context, body.raw("prompt"), policy, thinking, sampling.length, length)

    write_sampling(body, sampling)
    if not _lacks_usage(body, context):
        return context.finish(body, request)
    body.merge("stream_options", {"include_usage": True})
    context.add(AdditionKind.PARSING, {"stream_options": {"include_usage": True}})
    return replace(context.finish(body, request), hides_usage=True)


def _lacks_usage(body: Body, context: Context) -> bool:
    """Whether a stream has to be asked for the token counts that the log needs, and can be with no other effect."""
    engine, options = context.engine, body.get("stream_options")
    if not body.get("stream", bool) or engine.forces_usage or not engine.is_recognised:
        return False
    if context.withholds(AdditionKind.PARSING):
        return False
    if not isinstance(options, dict):
        return options is None
    wants_usage = options.get("include_usage", engine.release.stream_options_imply_usage)
    return not wants_usage and not options.get("continuous_usage_stats")


def _fit_messages(body: Body, context: Context) -> None:
    if not may_fit(body, context.profile):
        return
    conversation = Conversation(body.raw("messages"), context.profile.syntax)
    fit_history(conversation, context.profile, body)
    if conversation.changed:
        body.set("messages", conversation.messages)
        context.ledger.notes += conversation.notes


def _fit_effort(body: Body, context: Context) -> None:
    """Where no parser and no rule applies, nothing else would replace an effort that the template refuses."""
    profile, effort = context.profile, body.get("reasoning_effort")
    levels = profile.engine.histories.efforts
    if not levels or profile.names_parser or profile.rules_thinking or not may_fit(body, profile):
        return
    if effort in EFFORTS and effort not in levels and (taken := common_levels(levels, profile.engine.release.efforts)):
        body.set("reasoning_effort", nearest(effort, taken, None))
        context.ledger.notes.append("effort_fitted")


def _read_if_needed(body: Body, context: Context) -> Asked:
    """Where nothing concerns the sidecar, the engine is the judge of a spelling that is not understood."""
    profile = context.profile
    try:
        return read_asked(body, profile, strict=False)
    except RequestError:
        if profile.names_parser or profile.rules_thinking or context.default_thinking:
            raise
        return Asked()


def _decide_spelling(
    context: Context, asked: Asked, thinking: Thinking, route_levels: tuple[str, ...] = ()
) -> ThinkingSpelling | None:
    """None: the request's own spellings stay."""
    if not (context.profile.names_parser or thinking.ruled):
        return None
    spelling = decide_spelling(context, asked, thinking.written, thinking.effort, route_levels)
    list_spelling(context, asked, spelling)
    return spelling


def _decide_route_sampling(
    context: Context, body: Body, thinking: Thinking, route: RouteMembers
) -> tuple[Policy, Sampling]:
    names_choice = body.get("tool_choice") is not None
    policy = select_policy(context, thinking, read_choice_kind(body), names_choice=names_choice)
    arguments = as_object(body.get(KWARGS))
    return policy, decide_sampling(context, read_sampling(body, route), arguments, policy, route)


def _give_outside_chat(context: Context, budget: Budget | None) -> int | None:
    if budget is None:
        return None
    if context.engine.release.budgets_everywhere:
        return give_to_engine(context, budget)
    if not budget.decision.by_request or budget.binding:
        cause = f"{context.engine.name} takes no budget on {context.route}: use `limit max_tokens`"
        ignore_budget(context, budget, cause)
    return None


def plan_messages(request: Request, body: Body, context: Context) -> Plan:
    """For the engine's own /v1/messages, where thinking has a spelling of its own."""
    profile, given = context.profile, body.get("thinking")
    asked = read_asked(body, profile, strict=False)
    output_config = body.get("output_config", dict) or {}
    asked.root_effort = add_effort(asked, output_config.get("effort"), "output_config.effort")

    thinking = decide_thinking(context, asked)
    spelling = None
    if thinking.written and (profile.names_parser or thinking.ruled or isinstance(given, bool)):
        spelling = decide_spelling(
            context, asked, thinking.written, thinking.effort, context.engine.release.messages_efforts
        )
        list_spelling(context, asked, spelling)
        _report_ignored_switch(context, thinking.written, thinking.decision)
    policy, sampling = _decide_route_sampling(context, body, thinking, _MESSAGES)
    budget = decide_budget(context, asked, policy, thinking.acts, sampling.length)
    if budget and budget.decision.by_request:
        budget = None  # it is in this API's own spelling already
    engine_budget = _give_to_messages(context, budget)

    if isinstance(given, bool):
        body.remove("thinking")
    if spelling and thinking.written:
        _write_messages_thinking(body, context, spelling, thinking.written)
    write_sampling(body, sampling)
    if engine_budget is not None:
        body.merge("thinking", {"type": "enabled", "budget_tokens": engine_budget})
    if budget or "max_tokens" in sampling.members:
        _drop_budget_above_length(body, context)
    return context.finish(body, request)


def _give_to_messages(context: Context, budget: Budget | None) -> int | None:
    if budget and context.engine.release.budgets_everywhere and budget.tokens < _LEAST_BUDGET:
        cause = f"{context.engine.name} takes no budget below {_LEAST_BUDGET} on {context.route}: raise it"
        ignore_budget(context, budget, cause)
        return None
    return _give_outside_chat(context, budget)


def _report_ignored_switch(context: Context, mode: Mode, wanted: Decision) -> None:
    profile, engine, ledger = context.profile, context.engine, context.ledger
    has_switch = profile.switchable or profile.native_thinking is None
    if engine.switches_messages_thinking or not has_switch or mode == profile.native_thinking:
        return
    cause = f"on {context.route} {engine.name} switches thinking only if it runs with a reasoning parser"
    ledger.decisions["thinking"] = strongest(Decision(profile.native_thinking, cause), wanted)
    ledger.notes.append("thinking_ignored")
    if not wanted.by_request:
        ledger.report(wanted.origin, f"thinking {mode}", f"{cause}: remove `translate_apis off`")


def _write_messages_thinking(body: Body, context: Context, spelling: ThinkingSpelling, mode: Mode) -> None:
    profile, engine = context.profile, context.engine
    body.remove_members("output_config", "effort")
    if spelling.effort not in (None, "none"):
        body.merge("output_config", {"effort": spelling.effort})
    if KWARGS not in engine.release.unread_settings.get(context.route, ()):
        write_arguments(body, profile, spelling)
    if profile.native_thinking is not None and not profile.switchable:
        if mode == "off" or as_object(body.get("thinking")).get("type") == "disabled":
            body.remove("thinking")  # a 400 on SGLang
    elif can_write_switch(context):
        engine.spelling.set_messages_thinking(body, mode)


def _drop_budget_above_length(body: Body, context: Context) -> None:
    """vLLM 0.35 refuses it. The length is then the tighter cap, and the template's arguments keep thinking on."""
    tokens = checked(as_object(body.get("thinking")).get("budget_tokens"), int, "thinking.budget_tokens")
    if (
        context.engine.release.budgets_everywhere
        and tokens is not None
        and tokens >= (body.get("max_tokens", int) or 0)
    ):
        body.remove("thinking")
