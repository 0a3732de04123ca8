"""Plans a request as `serve` would, with no server and no store."""

from collections.abc import Collection
from dataclasses import replace

from sidecar.apis.messages import to_chat
from sidecar.apis.messages.counting import TOKENIZE, tokenize_request
from sidecar.apis.responses import ResponsesRequest
from sidecar.apis.responses.wire import EngineOnlyError
from sidecar.apis.routing import RESPONSES, TRANSLATED_ROUTES, Way, choose_way
from sidecar.body import Body
from sidecar.engines import assumed_engine
from sidecar.errors import RequestError
from sidecar.planner import CHAT, Amendments, Plan, Request, plan_attempt, profile_for_request
from sidecar.profile import Profile
from sidecar.rules import RuleSet
from sidecar.rules.cases import Case, RuleTest


def plan_as_served(request: Request) -> Plan:
    """Raises RequestError for a request that the sidecar would refuse. The Plan's route is the engine's."""
    if request.route not in TRANSLATED_ROUTES:
        return _plan(request)
    try:
        return _plan_translated(request)
    except EngineOnlyError:
        return _plan(request, ["not_translated"])
    except RecursionError:
        raise RequestError("the request is nested too deeply") from None


def plan_case(test: RuleTest, case: Case, rules: RuleSet) -> Plan:
    engine = assumed_engine(test.engine, test.engine_has)
    return plan_as_served(Request(case.route, case.body, rules, engine, caller=case.caller))


def _plan_translated(request: Request) -> Plan:
    body = Body(request.body)
    profile = profile_for_request(body, request.rules, request.engine, request.caller)
    way = choose_way(request.route, body, profile)
    if way is Way.OWN_ROUTE:
        return _plan(request)
    if way is Way.ENGINES_STORE:
        return _plan(request, ["not_translated"])
    chat, notes = _as_chat(request.route, body, profile)
    plan = _plan(replace(request, route=CHAT, body=chat), notes)
    if way is Way.TOKENIZE:
        return replace(plan, route=TOKENIZE, body=tokenize_request(plan), prerender=None, passed_bytes=0)
    return plan


def _as_chat(route: str, body: Body, profile: Profile) -> tuple[bytes, Collection[str]]:
    """The chat, and the notes on it."""
    if route != RESPONSES:
        messages = to_chat(body, profile)
        return messages.chat, messages.notes
    responses, notes = ResponsesRequest(body), set()
    if (references := responses.references()) or responses.previous_id:
        body.set("input", [item for index, item in enumerate(responses.items) if index not in references])
        body.remove("previous_response_id")
        responses, notes = ResponsesRequest(Body(body.encode())), {"stored_items_not_shown"}
    translation = responses.to_chat(profile)
    return translation.chat, notes | translation.notes


def _plan(request: Request, notes: Collection[str] = ()) -> Plan:
    plan = plan_attempt(request, Amendments())
    return replace(plan, notes=(*sorted(notes), *plan.notes))
