"""Plans a request for the engine's own /v1/messages, where thinking has a spelling of its own."""

from sidecar.body import Body, checked
from sidecar.jsonio import as_object
from sidecar.planner.context import Context
from sidecar.planner.plan import Plan, Request
from sidecar.planner.routes.unparsed import decide_route_sampling, give_outside_chat
from sidecar.planner.sampling import RouteMembers, write_sampling
from sidecar.planner.thinking.budget import Budget, decide_budget, ignore_budget
from sidecar.planner.thinking.mode import can_write_switch, decide_thinking
from sidecar.planner.thinking.requested import add_effort, read_asked
from sidecar.planner.thinking.switch import (
    ThinkingSpelling,
    decide_spelling,
    list_spelling,
    write_arguments,
)
from sidecar.profile import Decision, strongest
from sidecar.rules import KWARGS, Mode

_LEAST_BUDGET = 1024
_MESSAGES = RouteMembers({"stop": ("stop_sequences",)})


def plan_messages(request: Request, body: Body, context: Context) -> Plan:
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
    policy, sampling = decide_route_sampling(context, body, thinking, _MESSAGES)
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
    return give_outside_chat(context, budget)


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
