"""Plans a request as `serve` would, with no server: a Responses or Messages request is first translated to a chat."""

from collections.abc import Collection
from dataclasses import replace

from sidecar.apis.messages import to_chat
from sidecar.apis.responses import ResponsesRequest
from sidecar.apis.responses.wire import EngineOnlyError
from sidecar.body import Body
from sidecar.engines import assumed_engine
from sidecar.errors import RequestError
from sidecar.request import CHAT, Amendments, Plan, Request, plan_attempt
from sidecar.request.profile import profile_for
from sidecar.rules import RuleSet
from sidecar.rules.cases import Case, RuleTest

_RESPONSES = "/v1/responses"
_TRANSLATED_ROUTES = (_RESPONSES, "/v1/messages", "/v1/messages/count_tokens")


def plan_as_served(request: Request) -> Plan:
    """Raises RequestError for a request that the sidecar would refuse. The Plan's route is the engine's."""
    try:
        translation = _translation(request)
    except RecursionError:
        raise RequestError("the request is nested too deeply") from None
    if translation is None:
        return plan_attempt(request, Amendments())
    chat, notes = translation
    plan = plan_attempt(replace(request, route=CHAT, body=chat), Amendments())
    return replace(plan, notes=(*sorted(notes), *plan.notes))


def plan_case(test: RuleTest, case: Case, rules: RuleSet) -> Plan:
    engine = assumed_engine(test.engine, test.engine_has)
    return plan_as_served(Request(case.route, case.body, rules, engine, caller=case.caller))


def _translation(request: Request) -> tuple[bytes, Collection[str]] | None:
    """The chat, and the notes on it. None: the request goes to the engine's route of the same name."""
    if request.route not in _TRANSLATED_ROUTES:
        return None
    body = Body(request.body)
    profile = profile_for(body.get("model", str), request.rules, request.engine, request.caller)
    if profile.translate_apis == "off":
        return None
    if request.route != _RESPONSES:
        messages = to_chat(body, profile)
        return messages.chat, messages.notes
    responses = ResponsesRequest(body)
    if responses.previous_id or responses.references():
        return None  # with no store, every id is one that the sidecar does not hold
    try:
        translation = responses.translate()
    except EngineOnlyError:
        return None
    return translation.chat, translation.notes
