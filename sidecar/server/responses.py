"""The routes of the Responses API. Only here do its translation and its store meet."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from time import perf_counter

from aiohttp import web

from sidecar import jsonio
from sidecar.apis.responses import ERRORS, ResponsesApi, ResponsesRequest, ids
from sidecar.apis.responses.engines_own import system_prompts, without_system_prompts
from sidecar.apis.responses.listing import list_items
from sidecar.apis.responses.wire import EngineOnlyError
from sidecar.apis.routing import Way, choose_way
from sidecar.body import Body
from sidecar.errors import RequestError
from sidecar.planner import CHAT, Plan
from sidecar.profile.profile import Profile
from sidecar.server import routes
from sidecar.server.client_request import Turn
from sidecar.server.http import headers
from sidecar.server.http.bodies import Claim
from sidecar.server.settings import Settings
from sidecar.server.stored import StoredReader, not_stored
from sidecar.store import Owner, ResponseStore, StoreError, open_store

ROUTE = "/v1/responses"
COMPACT = f"{ROUTE}/compact"


class Responses:
    """One for a process. `shared` is the folder that the workers have in common, if there are several."""

    def __init__(self, settings: Settings, shared: Path | None) -> None:
        self._settings = settings
        self._store = open_store(settings.store, settings.store_bytes, settings.store_seconds, shared)
        if self._store and shared is None:  # else the supervisor has done it
            self._store.check()

    async def answer(self, turn: Turn, body: bytes, claim: Claim) -> web.StreamResponse:
        """A request with any method to `ROUTE`, or to a path below it."""
        path, method = turn.record.path, turn.request.method
        response_id, _, action = path.removeprefix(f"{ROUTE}/").partition("/")
        try:
            if path == ROUTE and method == "POST":
                return await self._create(turn, body, claim)
            if ids.is_own(response_id) and method != "OPTIONS":
                return await self._about_stored(turn, response_id, action, claim)
        except StoreError as error:
            cause = "The response store is not working; the sidecar's log has the cause. Send the request again."
            _note(turn, ["store_failed"])
            raise RequestError(cause, status=503) from error
        if path == COMPACT and method == "POST":
            return await _compact(turn, body)
        reads_engines_response = path != ROUTE and (method == "GET" or action == "cancel")
        if reads_engines_response and (prompts := system_prompts(turn.rules)):
            status, answer = await turn.ask_engine(method, turn.target, body)
            reply = _json(turn, status, without_system_prompts(answer, prompts))
            if status == 200 and turn.request.query.get("stream") == "true":
                reply.content_type = "text/event-stream"
            return reply
        route = routes.planned_as(path, body) if body or method == "POST" else None
        if route is None:
            return await turn.forwarder.unchanged(turn.target, body)
        return await turn.native(route, body)

    async def keep_sweeping(self) -> None:
        if self._store:
            await self._store.keep_sweeping()

    async def close(self) -> None:
        """The server is stopping, and no request is left."""
        if self._store:
            await self._store.close()

    async def _create(self, turn: Turn, data: bytes, claim: Claim) -> web.StreamResponse:
        turn.api = ERRORS
        try:
            body = Body(data)
            profile = await turn.profile(body.get("model", str))
            way = choose_way(ROUTE, body, profile)
            if way is Way.OWN_ROUTE:
                return await turn.native(ROUTE, data)
            if way is Way.ENGINES_STORE:
                return await _leave_to_engine(turn, data)
            return await self._translate(turn, body, profile, claim)
        except RecursionError:
            raise RequestError("the request is nested too deeply") from None

    async def _translate(self, turn: Turn, body: Body, profile: Profile, claim: Claim) -> web.StreamResponse:
        request = ResponsesRequest(body)
        references = request.references()
        refers_to_store = bool(request.previous_id or references)
        if refers_to_store:
            member = "previous_response_id" if request.previous_id else f"input[{min(references)}].id"
            await StoredReader(self._open(member), _owner(turn), claim, self._settings).resolve(request)

        began = perf_counter()
        try:
            translation = request.to_chat(profile)
        except EngineOnlyError:
            return await _leave_to_engine(turn, request.self_contained() if refers_to_store else body.encode())
        turn.record.overhead += perf_counter() - began
        _note(turn, translation.notes)
        plan = await turn.plan(CHAT, translation.chat)
        store = self._store if _is_to_be_stored(request, plan) else None
        if store and not store.has_room_for(request.items):
            _note(turn, ["not_stored"])
            store = None
        api = turn.api = ResponsesApi(request, translation, stored=store is not None)
        save = partial(_save, store, turn, api, request) if store else None
        return await turn.translated(translation.chat, plan, save)

    async def _about_stored(self, turn: Turn, response_id: str, action: str, claim: Claim) -> web.StreamResponse:
        turn.api = ERRORS
        await _let_engine_judge_key(turn)
        store, owner, query = self._open("response_id"), _owner(turn), turn.request.query
        reader = StoredReader(store, owner, claim, self._settings)
        answer: bytes | None = None
        match turn.request.method, action:
            case "GET", "" if query.get("stream") != "true":
                if response := await reader.response(response_id):
                    answer = jsonio.dumps(response)
            case "GET", "input_items":
                if conversation := await reader.conversation(response_id):
                    answer = await asyncio.to_thread(list_items, response_id, conversation.input, query)
            case "DELETE", "":
                if await store.delete(owner, response_id):
                    answer = jsonio.dumps({"id": response_id, "object": "response", "deleted": True})
            case ("GET", "") | ("POST", "cancel"):
                raise RequestError("only a background response can be cancelled or streamed again")
            case _:
                raise RequestError("a stored response takes GET, DELETE and GET input_items", status=405)
        if answer is None:
            raise not_stored(f"response {response_id}", "response_id", 404)
        return _json(turn, 200, answer)

    def _open(self, member: str) -> ResponseStore:
        if self._store is None:
            cause = "this server keeps no responses (--store off); send the whole history, with store: false"
            raise RequestError(f"{member} cannot be used: {cause}", member)
        return self._store


def _is_to_be_stored(request: ResponsesRequest, plan: Plan) -> bool:
    """The chat that was planned lacks the client's `store`, so a `default` is weighed against it here."""
    rule = plan.decisions.get("field.store")
    if rule is None or (rule.by_default_rule and request.body.get("store", bool) is not None):
        return request.wants_store
    return rule.value is True


async def _save(
    store: ResponseStore, turn: Turn, api: ResponsesApi, request: ResponsesRequest, last_bytes: bytes
) -> bytes:
    """A client that gets an error in place of the response never learns its id, and so could not delete it."""
    response = api.response
    if response is None or response["id"].encode() not in last_bytes:
        return last_bytes
    if await store.save(_owner(turn), response, request.items):
        return last_bytes
    _note(turn, ["not_stored"])
    return api.as_not_stored(last_bytes)


async def _leave_to_engine(turn: Turn, body: bytes) -> web.StreamResponse:
    _note(turn, ["not_translated"])
    return await turn.native(ROUTE, body)


async def _compact(turn: Turn, body: bytes) -> web.StreamResponse:
    """An engine without this route takes `compact` for a response's id, and says 405. Clients look for a 404."""
    status, answer = await turn.ask_engine("POST", turn.target, body)
    if status == 405:
        turn.api = ERRORS
        raise RequestError(f"The engine has no {COMPACT}. Ask the model for a summary instead.", status=404)
    return _json(turn, status, answer)


async def _let_engine_judge_key(turn: Turn) -> None:
    """A key that has been revoked must not go on reading what it made."""
    status, _ = await turn.ask_engine("GET", routes.MODELS)
    if status in (401, 403):
        raise RequestError("The engine does not accept this API key.", status=status)
    if status >= 500:
        raise RequestError("The engine could not check the API key. Send the request again.", status=503)


def _owner(turn: Turn) -> Owner:
    return Owner(headers.authorization(turn.request) or "")


def _note(turn: Turn, notes: Iterable[str]) -> None:
    turn.record.notes = {*turn.record.notes, *notes}


def _json(turn: Turn, status: int, body: bytes) -> web.Response:
    own = {"content-type": "application/json", "x-request-id": turn.record.identify()}
    return web.Response(status=status, headers=own, body=body)
