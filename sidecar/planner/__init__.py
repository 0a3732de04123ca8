"""Rules, engine and request in; a Plan, with the body for the engine, out. No I/O.

Each route's request is read into typed values, then decided, then written. For a chat with a known format those steps
are `request`, `decide` and `writing` in `chat/`, and `planning` joins them. Before all that, `edits` applies the rules
that name a member or a system prompt.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from sidecar import jsonio
from sidecar.body import Body
from sidecar.engines import Engine
from sidecar.errors import RequestError
from sidecar.planner.audit import describe_format, parsers_for, unmatched_blocks, unmet_rules
from sidecar.planner.chat.planning import plan_chat
from sidecar.planner.chat.request import CHAT
from sidecar.planner.context import Context
from sidecar.planner.details import plan_with_details
from sidecar.planner.edits import plan_edited, restrict_fields
from sidecar.planner.plan import Addition, AdditionKind, Amendments, ParseOptions, Plan, Request
from sidecar.planner.routes.generate import plan_generate
from sidecar.planner.routes.unparsed import plan_chat_without_format, plan_completions, plan_messages, plan_responses
from sidecar.profile import Decision, Profile, profile_for
from sidecar.rules import RuleSet
from sidecar.rules.ruleset import is_served
from sidecar.rules.settings import DETAILS

__all__ = [
    "ALIAS_ROUTES",
    "CHAT",
    "PLANNED_ROUTES",
    "Amendments",
    "Decision",
    "ParseOptions",
    "Plan",
    "Request",
    "describe_format",
    "parsers_for",
    "plan_attempt",
    "plan_request",
    "profile_for_request",
    "unmatched_blocks",
    "unmet_rules",
]


def _plan_alias(request: Request, body: Body, context: Context) -> Plan:
    return context.finish(body, request)


_PLANNERS: Mapping[str, Callable[[Request, Body, Context], Plan]] = {
    CHAT: plan_chat_without_format,
    "/v1/completions": plan_completions,
    "/v1/responses": plan_responses,
    "/v1/messages": plan_messages,
    "/v1/messages/count_tokens": _plan_alias,
    "/generate": plan_generate,
}
PLANNED_ROUTES = frozenset(_PLANNERS)
"""The routes on which the rules apply."""

ALIAS_ROUTES = frozenset(
    {
        *("/tokenize", "/detokenize", "/v1/tokenize", "/v1/detokenize"),
        *("/v1/embeddings", "/v2/embed", "/pooling", "/classify", "/v1/classify"),
        *("/score", "/v1/score", "/generative_scoring", "/rerank", "/v1/rerank", "/v2/rerank"),
        *("/v1/chat/completions/render", "/v1/completions/render", "/v1/responses/render", "/v1/messages/render"),
        *("/v1/decisions", "/v1/systemone"),
    }
)
"""The routes that name a model but generate nothing, so that only aliases and `field` rules apply. Some are closed."""

_FIRST_ATTEMPT = Amendments()
_RESTORED = Addition(AdditionKind.RESTORED, ("reasoning_content",))


def plan_request(
    route: str,
    body: bytes,
    rules: RuleSet,
    engine: Engine,
    default_thinking: str | None = None,
    caller: str | None = None,
) -> Plan:
    """Raises RequestError for a request that deserves a 400.

    `default_thinking` is "on" or "off". `caller` is the one that the request's key or headers name.
    """
    return plan_attempt(Request(route, body, rules, engine, default_thinking, caller), _FIRST_ATTEMPT)


def plan_attempt(request: Request, amendments: Amendments) -> Plan:
    """Raises RequestError, even for a later attempt: how deep JSON may nest depends on the caller's own stack."""
    if request.route in ALIAS_ROUTES:
        return _plan_alias_route(request, amendments)
    try:
        return _plan(request, amendments)
    except RecursionError:
        raise RequestError("the request is nested too deeply") from None
    except UnicodeDecodeError:  # a value's bytes are first checked when it is opened
        raise RequestError("the request is not valid UTF-8") from None


def _plan(request: Request, amendments: Amendments) -> Plan:
    if request.restored is not None and AdditionKind.RESTORED not in amendments.without:
        plan = _plan(replace(request, body=request.restored, restored=None), amendments)
        notes, additions = (*plan.notes, "reasoning_restored"), (*plan.additions, _RESTORED)
        return replace(plan, notes=notes, additions=additions, request=request)
    body = Body(request.body)
    # SGLang 1.0.1 refuses half a character anywhere in a request, and no tokenizer takes one.
    if not body.is_standard and (mended := jsonio.replace_lone_surrogates(request.body)):
        plan = _plan(replace(request, body=mended), amendments)
        return replace(plan, notes=(*plan.notes, "text_mended"), request=request)
    profile = _profile(request, body)
    if profile.scope.edits_request:
        return plan_edited(request, body, profile, amendments, partial(_plan_as_it_is, request, profile, amendments))
    return _plan_as_it_is(request, profile, amendments, body)


def profile_for_request(body: Body, rules: RuleSet, engine: Engine, caller: str | None) -> Profile:
    """`caller` is the one that the key or the headers name. With none, the body's user may name one."""
    if caller is None and rules.callers.users:
        user = body.get("user") or jsonio.as_object(body.get("metadata")).get("user_id")
        caller = rules.callers.by_user(user)
    return profile_for(body.get("model", str), rules, engine, caller)


def _profile(request: Request, body: Body) -> Profile:
    model, profile = body.get("model", str), profile_for_request(body, request.rules, request.engine, request.caller)
    if profile.options.on_unknown_model == "refuse" and _is_unknown(model, profile):
        raise RequestError(f"The model {model!r:.200} does not exist. /v1/models lists those that do.", "model", 404)
    return profile


def _is_unknown(model: str | None, profile: Profile) -> bool:
    """Until the engine has listed its models, none is known to be missing."""
    served = profile.engine.roots
    if not model or not served or profile.alias:
        return False
    return not is_served(model, served)


def _plan_as_it_is(request: Request, profile: Profile, amendments: Amendments, body: Body) -> Plan:
    if DETAILS in body:
        return plan_with_details(request.route, body, profile, partial(_plan_as_it_is, request, profile, amendments))
    if request.route == CHAT and profile.has_format:
        return plan_chat(request, body, profile, amendments)
    context = Context(request.route, profile, request.default_thinking, amendments)
    return _PLANNERS[request.route](request, body, context)


def _plan_alias_route(request: Request, amendments: Amendments) -> Plan:
    """Whatever cannot be read passes as it is, for the engine to judge."""
    try:
        body = Body(request.body)
        context = Context(request.route, _profile(request, body), None, amendments)
        restrict_fields(body, context)
        body.remove(DETAILS)
        return _plan_alias(request, body, context)
    except (RequestError, RecursionError) as error:
        if isinstance(error, RequestError) and error.status == 404:
            raise
        label = profile_for(None, request.rules, request.engine).label
        return Plan(request.route, request.body, stream=False, model_label=label, decisions={}, request=request)
