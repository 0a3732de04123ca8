"""The rules that edit a request before it is planned: `field.PATH`, `drop` and `system_prompt`.

They name the members of a chat, and apply on any route. The planner then sees their work as the client's own, so
nothing that it decides can disagree with them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sidecar import jsonio
from sidecar.body import Body
from sidecar.jsonio import Json
from sidecar.planner.chat.request import CHAT
from sidecar.planner.context import Context, can_be_resent
from sidecar.planner.history.conversation import Message, read
from sidecar.planner.history.roles import INSTRUCTING
from sidecar.planner.plan import AdditionKind, Amendments, Plan, Request
from sidecar.planner.routes.raw_prompt import WRITTEN_BY_CLIENT, refuse_unless_exposed
from sidecar.planner.sampling import settle
from sidecar.profile import Decision, Profile, RuleSource, requested, ruled, strongest
from sidecar.rules import Policy
from sidecar.rules.settings import DETAILS, SYSTEM_PROMPT, is_field, path_of

_PLACES = {
    CHAT: "messages",
    "/v1/responses": "instructions",
    "/v1/messages": "system",
    "/v1/messages/count_tokens": "system",
}
"""By route, the member that holds the system prompt."""

_CLIENTS_OWN = "the client's own"

_GENERATE = "/generate"
_PARAMS = "sampling_params"

# By route, the names that it has for a chat's members.
_RENAMED: Mapping[str, Mapping[str, str]] = {
    "/v1/completions": {"top_logprobs": "logprobs"},
    _GENERATE: {
        "logprobs": "return_logprob",
        "top_logprobs": "top_logprobs_num",
        "max_tokens": "max_new_tokens",
        "max_completion_tokens": "max_new_tokens",
        "min_tokens": "min_new_tokens",
        "seed": "sampling_seed",
    },
}
# Where SGLang 1.0.1's /generate reads the members that its chat has too, and for which there is no setting.
_IN_GENERATE = frozenset(
    {
        *("priority", "logprobs", "top_logprobs", "lora_path", "custom_logit_processor", "watermark"),
        *("rid", "session_id", "session_params", "extra_key", "cache_salt", "routed_dp_rank"),
        *("return_hidden_states", "return_routed_experts", "routed_experts_start_len", "return_prompt_token_ids"),
        *("return_sampling_mask", "sampling_logprobs_mode", "return_flat_raw_output_top_logprobs"),
        *("max_dynamic_patch", "min_dynamic_patch", "use_audio_in_video", "images_config", "video_config"),
        "mm_processor_kwargs",
        DETAILS,  # which the sidecar reads itself
    }
)
_IN_PARAMS = frozenset({"custom_params", "regex", "ebnf", "stop_regex", "watermark"})
_NEEDLESS_ON_GENERATE = frozenset({"stream_options"})  # each of its events has the usage
_QUEUED_BY_PRIORITY = frozenset(
    {"/v1/embeddings", "/v2/embed", "/pooling", "/classify", "/v1/classify"}
    | {"/score", "/v1/score", "/rerank", "/v1/rerank", "/v2/rerank"}
)


def plan_edited(
    request: Request, body: Body, profile: Profile, amendments: Amendments, plan: Callable[[Body], Plan]
) -> Plan:
    """`plan` plans a body as it stands."""

    def under(policy: Policy, body: Body) -> Plan:
        context = Context(request.route, profile, request.default_thinking, amendments)
        _edit(body, context, policy)
        edited = body.encode()
        if edited is not request.body:
            body = Body(edited)  # the planner takes only a body that is as it was read
        can_be_withdrawn = can_be_resent(body)
        return _with_edits(plan(body), context, can_be_withdrawn)

    unconditional = profile.scope.policy()
    first = under(unconditional, body)
    if not profile.scope.edits_by_situation:
        return first
    # No edit can touch what `when` tests, so the first plan's situation is also the last one's.
    policy = profile.scope.policy(*first.situation)
    if policy is unconditional:
        return first
    return under(policy, Body(request.body))


def _with_edits(plan: Plan, context: Context, can_be_withdrawn: bool) -> Plan:
    ledger = context.ledger
    edits = {name: each for name, each in ledger.decisions.items() if is_field(name) or name == SYSTEM_PROMPT}
    if not edits and not ledger.unmet:
        return plan
    additions = plan.additions
    if can_be_withdrawn:
        additions += tuple(context.additions)
    unmet = tuple(dict.fromkeys((*plan.unmet, *ledger.unmet)))
    return replace(plan, decisions={**plan.decisions, **edits}, unmet=unmet, additions=additions, store=context.store)


def _edit(body: Body, context: Context, policy: Policy) -> None:
    if context.withholds(AdditionKind.DEFAULTS):
        policy = replace(policy, default={})
    forced = policy.force.get(SYSTEM_PROMPT)
    if forced and (context.route not in _PLACES or context.engine.spelling.brings_prompt(body)):
        refuse_unless_exposed(context, forced.origin, f"force {SYSTEM_PROMPT}", WRITTEN_BY_CLIENT)
    if context.route in _PLACES:
        _apply_system_prompt(body, context, policy)
    apply_fields(body, context, policy)


def _apply_system_prompt(body: Body, context: Context, policy: Policy) -> None:
    """The default stands in for a client's own, and a forced one goes before either."""
    default, forced = policy.default.get(SYSTEM_PROMPT), policy.force.get(SYSTEM_PROMPT)
    if default is None and forced is None:
        return
    place = _PLACES[context.route]
    messages = _messages(body, "input" if place == "instructions" else "messages")
    if place == "messages" and not messages:
        return  # the planner or the engine refuses it, with the cause
    has_own = bool(messages) and _is_system(messages[0]) and bool(read(messages[0], "content"))
    if place != "messages" and body.get(place):
        has_own = True

    decisions: list[Decision] = []
    if forced:
        decisions.append(ruled(forced, "force"))
    if default and not has_own:
        decisions.append(ruled(default, "default"))
        context.add(AdditionKind.DEFAULTS, {"system": default.value})
    if not decisions:
        assert default is not None
        context.ledger.decisions[SYSTEM_PROMPT] = strongest(requested(_CLIENTS_OWN, place), ruled(default, "default"))
        return
    text = "\n\n".join(decision.value for decision in decisions)
    context.ledger.decisions[SYSTEM_PROMPT] = decisions[0].implying(text)
    if place == "messages":
        body.set(place, _with_system_message(messages, text))
    else:
        body.set(place, _before(body.get(place), text))


def _messages(body: Body, member: str) -> list[Message]:
    raw = body.raw(member)
    try:
        return jsonio.objects(raw) if raw is not None else []
    except ValueError:
        return []


def _is_system(message: Message) -> bool:
    return read(message, "role") in INSTRUCTING


def _with_system_message(messages: list[Message], text: str) -> list[Message]:
    """Joined to the client's first message if that is one, since many templates take only one."""
    first, *rest = messages
    only_declares_tools = "tools" in first and not read(first, "content")
    if only_declares_tools or not _is_system(first):
        return [{"role": "system", "content": text}, *messages]
    return [{**first, "content": _before(read(first, "content"), text)}, *rest]


def _before(content: Any, text: str) -> Any:
    if not content:
        return text
    if isinstance(content, list):
        return [{"type": "text", "text": f"{text}\n\n"}, *content]
    if isinstance(content, str):
        return f"{text}\n\n{content}"
    return content  # which no engine takes


def apply_fields(body: Body, context: Context, policy: Policy) -> None:
    """For a route that generates. Raises RequestError if it has no place for a forced member."""
    if context.route != _GENERATE:
        _apply(body, context, policy)
        return
    known = _IN_GENERATE | _IN_PARAMS | _NEEDLESS_ON_GENERATE
    for setting in filter(is_field, policy.force):
        if path_of(setting)[0] not in known:
            origin = policy.force[setting].origin
            refuse_unless_exposed(context, origin, f"force {setting}", "there is no such member")
    _apply(body, context, _setting_only(policy, _IN_GENERATE.__contains__))
    _apply_to_params(body, context, _setting_only(policy, _IN_PARAMS.__contains__))


def restrict_fields(body: Body, context: Context) -> None:
    """For a route that generates nothing. It may refuse a chat's members, so it gains none but a priority."""

    def takes(member: str) -> bool:
        return member in body or (member == "priority" and context.route in _QUEUED_BY_PRIORITY)

    scope = context.profile.scope
    if scope.edits_request:
        _apply(body, context, _setting_only(replace(scope.policy(), default={}), takes))


def _setting_only(policy: Policy, takes: Callable[[str], bool]) -> Policy:
    """A `limit` and a `drop` add no member, so they can stay."""
    default, force = (
        {setting: rule for setting, rule in rules.items() if takes(path_of(setting)[0])}
        for rules in (policy.default, policy.force)
    )
    return replace(policy, default=default, force=force)


def _apply_to_params(body: Body, context: Context, policy: Policy) -> None:
    given = body.get(_PARAMS)
    entries = given if isinstance(given, list) else [given or {}]
    if not all(isinstance(entry, dict) for entry in entries):
        return  # the planner refuses it, with the cause
    edited = []
    for entry in entries:
        params = Body(jsonio.dumps(entry))
        _apply(params, context, policy)
        edited.append(jsonio.loads(params.encode()))
    if edited != entries:
        body.set(_PARAMS, edited if isinstance(given, list) else edited[0])


def _apply(body: Body, context: Context, policy: Policy) -> None:
    for setting, rule in policy.drop.items():
        if _remove(body, _path_on(context.route, setting)):
            _record(context, setting, Decision(None, f"drop at {rule.origin}", RuleSource(rule.origin)))
    # In order of name, so that a rule on an object comes before one on its member.
    for setting in sorted(filter(is_field, {*policy.default, *policy.force, *policy.limit})):
        _settle_field(body, context, policy, setting)


def _record(context: Context, setting: str, decision: Decision) -> None:
    context.ledger.decisions[setting] = decision
    if setting == "field.store":
        context.store = decision


def _path_on(route: str, setting: str) -> list[str]:
    member, *inner = path_of(setting)
    return [_RENAMED.get(route, {}).get(member, member), *inner]


def _settle_field(body: Body, context: Context, policy: Policy, setting: str) -> None:
    path = _path_on(context.route, setting)
    if path[0] == "stream_options" and not body.get("stream", bool):
        return  # vLLM 0.35 refuses them in a request that is not streamed
    given = _find(body, path)
    claims = []
    if given is not None:
        claims.append(requested(given, ".".join(path)))
    decision = settle(setting, claims, policy)
    if decision is None:
        return
    _record(context, setting, decision)
    if decision.by_request:
        return
    body.set(path[0], _with_value(body.get(path[0]), path[1:], decision.value))
    if decision.by_default_rule and path[0] != DETAILS:  # which the engine never sees, and so cannot refuse
        context.add(AdditionKind.DEFAULTS, {path[-1]: decision.value}, path[0].lower())


def _find(body: Body, path: list[str]) -> Any:
    value = body.get(path[0])
    for name in path[1:]:
        value = jsonio.as_object(value).get(name)
    return value


def _with_value(holder: Any, path: list[str], value: Any) -> Any:
    """A copy of `holder` with `value` at `path`. What is in the way and is no object gives way to one."""
    if not path:
        return value
    members = jsonio.as_object(holder)
    return {**members, path[0]: _with_value(members.get(path[0]), path[1:], value)}


def _remove(body: Body, path: list[str]) -> bool:
    """Whether there was anything to remove."""
    *holders, last = path
    if not holders:
        was_there = last in body
        body.remove(last)
        return was_there
    holder = _find(body, holders)
    if not isinstance(holder, Mapping) or last not in holder:
        return False
    rest: Json = {name: value for name, value in holder.items() if name != last}
    body.set(path[0], _with_value(body.get(path[0]), holders[1:], rest))
    return True
