"""The steps that every route shares once thinking is settled: the rules that it selects, and the length."""

from sidecar.body import Body
from sidecar.planner.context import Context
from sidecar.planner.sampling import RouteMembers, Sampling
from sidecar.planner.thinking.mode import Thinking
from sidecar.profile.decisions import RequestSource, sourced
from sidecar.profile.words import ChoiceKind
from sidecar.rules import Policy


def select_policy(context: Context, thinking: Thinking, kind: ChoiceKind, *, names_choice: bool) -> Policy:
    """The rules whose `when` holds. `names_choice`: the request has a `tool_choice`."""
    if names_choice:
        decision = sourced(RequestSource("tool_choice"), kind, "the request's tool_choice")
    else:
        decision = sourced(RequestSource("tools"), kind, "the request's tools, or their absence")
    context.ledger.decisions["tool_choice"] = decision
    return thinking.policy(context.profile, kind)


def report_clients_prompt(context: Context) -> None:
    """No rule can switch thinking in a prompt that the client wrote."""
    if not context.profile.binds_thinking:
        return
    policy = context.profile.scope.policy()
    cause = f"on {context.route} the client wrote the prompt: have clients send messages, or `hide` that route"
    for strength, rules in (("force", policy.force), ("limit", policy.limit)):
        for setting in ("thinking", "effort"):
            if rule := rules.get(setting):
                context.ledger.report(rule.origin, f"{strength} {setting} {rule.value}", cause)


def decide_length(context: Context, sampling: Sampling) -> int | None:
    """The most tokens that this attempt asks for. None: what the context has left."""
    if context.amendments.omits_length:
        context.ledger.decide("max_tokens", None, "the prompt leaves less of the context than was asked for")
        return None
    second_try = context.amendments.second_try
    if second_try is None or second_try.max_tokens is None:
        return sampling.length
    if sampling.length is None:
        return second_try.max_tokens
    return min(sampling.length, second_try.max_tokens)  # a rule may limit the second try alone


def write_length(body: Body, route: RouteMembers, sampling: Sampling, length: int | None) -> None:
    """After the sampling members are written."""
    if length == sampling.length:
        return
    names = route.names("max_tokens")
    if length is None:
        body.remove(*names)
        return
    given = [name for name in names if name in body]
    body.update(dict.fromkeys(given or names[-1:], length))
