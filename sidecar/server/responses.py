"""The routes of the Responses API. Only here do its translation and its store meet."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter

from aiohttp import web
from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.responses import ERRORS, EngineOnlyError, ResponsesApi, ResponsesRequest, ids
from sidecar.apis.responses.engines_own import system_prompts, without_system_prompts
from sidecar.apis.responses.errors import NOT_STORED
from sidecar.apis.responses.listing import list_items
from sidecar.apis.routing import RESPONSES, Way, choose_way
from sidecar.apis.translating import refusing_unreadable
from sidecar.body import Body
from sidecar.errors import RequestError
from sidecar.jsonio import Members
from sidecar.planner import CHAT, Plan
from sidecar.profile import Profile
from sidecar.server import routes
from sidecar.server.client_request import ClientRequest
from sidecar.server.http import headers
from sidecar.server.http.bodies import Claim
from sidecar.server.settings import MB, Settings
from sidecar.store import Owner, Remembered, ResponseStore, StoredConversation, StoreError, open_store

MOST_REFERENCED_RESPONSES = 10_000

_WHY_NOT_STORED = "it has expired, was deleted, was made with store: false, or is another key's"


class Responses:
    """One for a process. `shared` is the folder that the workers have in common, if there are several."""

    def __init__(self, settings: Settings, shared: Path | None) -> None:
        self._settings = settings
        self._store = open_store(settings.store, settings.store_bytes, settings.store_seconds, shared)
        if self._store and shared is None:  # else the supervisor has done it
            self._store.check()
        self.reasoning = self._store.reasoning if self._store else None

    async def create(self, client: ClientRequest, data: bytes, claim: Claim) -> web.StreamResponse:
        client.api = ERRORS
        with _needing_store(client), refusing_unreadable():
            body = Body(data)
            profile = await client.profile(body)
            way = choose_way(RESPONSES, body, profile)
            if way is Way.OWN_ROUTE:
                return await client.native(RESPONSES, data)
            if way is Way.ENGINES_STORE:
                return await _leave_to_engine(client, data)
            return await self._translate(client, body, profile, claim)

    async def about_stored(self, client: ClientRequest, claim: Claim) -> web.StreamResponse:
        """A request with any method about a response that the sidecar made."""
        client.api = ERRORS
        await _let_engine_judge_key(client)
        with _needing_store(client):
            return await self._about_stored(client, claim)

    async def keep_sweeping(self) -> None:
        if self._store:
            await self._store.keep_sweeping()

    async def close(self) -> None:
        """The server is stopping, and no request is left."""
        if self._store:
            await self._store.close()

    async def _translate(self, client: ClientRequest, body: Body, profile: Profile, claim: Claim) -> web.StreamResponse:
        request = ResponsesRequest(body)
        references = request.references()
        refers_to_store = bool(request.previous_id or references)
        if refers_to_store:
            member = "previous_response_id" if request.previous_id else f"input[{min(references)}].id"
            await StoredReader(self._open(member), _owner(client), claim, self._settings).resolve(request)

        began = perf_counter()
        try:
            translation = request.to_chat(profile)
        except EngineOnlyError:
            return await _leave_to_engine(client, request.self_contained() if refers_to_store else body.encode())
        client.record.overhead += perf_counter() - began
        client.note(*translation.notes)
        plan = await client.plan(CHAT, translation.chat)
        store = self._store if _is_to_be_stored(request, plan) else None
        if store and not await _can_promise(store, request):
            client.note("not_stored")
            store = None
        api = client.api = ResponsesApi(request, translation, stored=store is not None)
        reasoning: list[Remembered] = []
        if restorer := client.restorer_for(plan):
            restorer.may_remember, restorer.held = store is not None, reasoning
        save = partial(_save, store, client, api, request, reasoning) if store else None
        return await client.translated(translation.chat, plan, save)

    async def _about_stored(self, client: ClientRequest, claim: Claim) -> web.StreamResponse:
        response_id, action = routes.response_named_by(client.record.path)
        store, owner, query = self._open("response_id"), _owner(client), client.http.query
        reader = StoredReader(store, owner, claim, self._settings)
        answer: bytes | None = None
        match client.http.method, action:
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
            raise _not_stored(f"response {response_id}", "response_id", 404)
        return client.json_reply(200, answer)

    def _open(self, member: str) -> ResponseStore:
        if self._store is None:
            cause = "this server keeps no responses (--store off); send the whole history, with store: false"
            raise RequestError(f"{member} cannot be used: {cause}", member)
        return self._store


@contextmanager
def _needing_store(client: ClientRequest) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        client.note("store_failed")
        cause = "The response store is not working; the sidecar's log has the cause. Send the request again."
        raise RequestError(cause, status=503) from error


def _is_to_be_stored(request: ResponsesRequest, plan: Plan) -> bool:
    """The chat that was planned lacks the client's `store`, so a `default` is weighed against it here."""
    rule = plan.store
    if rule is None or (rule.by_default_rule and request.body.get("store", bool) is not None):
        return request.wants_store
    return rule.value is True


async def _can_promise(store: ResponseStore, request: ResponsesRequest) -> bool:
    """A stream's first event says `store`, so a stream that the store would probably fail is not stored at all."""
    return store.has_room_for(request.items) and (not request.body.get("stream", bool) or await store.is_working())


async def _save(
    store: ResponseStore,
    client: ClientRequest,
    api: ResponsesApi,
    request: ResponsesRequest,
    reasoning: list[Remembered],
    last_bytes: bytes,
) -> bytes:
    """A client that gets an error in place of the response never learns its id, and so could not delete it."""
    response = api.response
    if response is None or response["id"].encode() not in last_bytes:
        return last_bytes
    if await store.save(_owner(client), response, request.items, reasoning):
        return last_bytes
    client.note("not_stored")
    return api.as_not_stored(last_bytes)


async def _leave_to_engine(client: ClientRequest, body: bytes) -> web.StreamResponse:
    client.note("not_translated")
    return await client.native(RESPONSES, body)


async def about_engines_own(client: ClientRequest, body: bytes) -> web.StreamResponse:
    """A response that the engine keeps, without the system prompt that a rule put into it."""
    status, answer = await client.ask_engine(client.http.method, client.target, body)
    reply = client.json_reply(status, without_system_prompts(answer, system_prompts(client.rules)))
    if status == 200 and client.http.query.get("stream") == "true":
        reply.content_type = "text/event-stream"
    return reply


async def compact(client: ClientRequest, body: bytes) -> web.StreamResponse:
    """An engine without this route takes `compact` for a response's id, and says 405. Clients look for a 404."""
    status, answer = await client.ask_engine("POST", client.target, body)
    if status == 405:
        client.api = ERRORS
        raise RequestError(f"The engine has no {routes.COMPACT}. Ask the model for a summary instead.", status=404)
    return client.json_reply(status, answer)


async def _let_engine_judge_key(client: ClientRequest) -> None:
    """A key that has been revoked must not go on reading what it made."""
    status, _ = await client.ask_engine("GET", routes.MODELS)
    if status in (401, 403):
        raise RequestError("The engine does not accept this API key.", status=status)
    if status >= 500:
        raise RequestError("The engine could not check the API key. Send the request again.", status=503)


def _owner(client: ClientRequest) -> Owner:
    return Owner(headers.authorization(client.http) or "")


class StoredReader:
    """The store as one request reads it: only its owner's responses, and within the limits on bodies.

    What it reads is added to the request's claim first. Every method may raise RequestError or StoreError.
    """

    def __init__(self, store: ResponseStore, owner: Owner, claim: Claim, settings: Settings) -> None:
        self._store = store
        self._owner = owner
        self._claim = claim
        self._settings = settings

    async def response(self, response_id: str) -> Members | None:
        return await self._store.response(self._owner, response_id, self._reserve)

    async def conversation(self, response_id: str) -> StoredConversation | None:
        return await self._store.conversation(self._owner, response_id, self._reserve)

    async def resolve(self, request: ResponsesRequest) -> None:
        """Give the request the items that its `previous_response_id` and its references stand for."""
        body_size = self._claim.size
        earlier: list[Raw] = []
        if request.previous_id:
            conversation = await self.conversation(request.previous_id)
            if conversation is None:
                raise _not_stored(f"previous_response_id {request.previous_id}", "previous_response_id", 400)
            earlier = [*conversation.input, *conversation.output]
        referenced = await self._referenced(request.references())
        # An item is read once and may be named any number of times. Not even a request that is alone gets that room.
        referenced_size = sum(map(len, referenced.values()))
        _refuse_over(self._settings.max_bodies, "--max-bodies-mb", referenced_size)
        self._grow_to(body_size + sum(map(len, earlier)) + referenced_size)
        request.resolve(earlier, referenced)

    async def _referenced(self, references: Mapping[int, str]) -> dict[int, Raw]:
        in_outputs = {index: place for index, item_id in references.items() if (place := ids.place_of(item_id))}
        in_inputs = {index: place for index, item_id in references.items() if (place := ids.input_place_of(item_id))}
        with_output, with_input = _responses_at(in_outputs), _responses_at(in_inputs)
        if len(with_output | with_input) > MOST_REFERENCED_RESPONSES:
            raise RequestError(f"input refers to more than {MOST_REFERENCED_RESPONSES:,} responses", "input", 413)
        outputs = await self._store.outputs(self._owner, with_output, self._reserve)
        inputs = {name: found.input for name in with_input if (found := await self.conversation(name))}
        items = _items_at(in_outputs, outputs) | _items_at(in_inputs, inputs)
        for index, item_id in references.items():
            if index not in items:
                raise _not_stored(f"input[{index}], item {item_id[:100]!r},", f"input[{index}].id", 400)
        return items

    def _reserve(self, size: int) -> None:
        self._grow_to(self._claim.size + size)

    def _grow_to(self, size: int) -> None:
        _refuse_over(self._settings.max_body, "--max-body-mb", size)
        self._claim.grow_to(size)


def _not_stored(what: str, member: str, status: int) -> RequestError:
    return RequestError(f"{what} {NOT_STORED}: {_WHY_NOT_STORED}", member, status)


def _responses_at(places: Mapping[int, tuple[str, int]]) -> set[str]:
    return {response_id for response_id, _ in places.values()}


def _items_at(places: Mapping[int, tuple[str, int]], items: Mapping[str, list[Raw]]) -> dict[int, Raw]:
    return {
        index: items[response_id][position]
        for index, (response_id, position) in places.items()
        if position < len(items.get(response_id, ()))
    }


def _refuse_over(limit: int, flag: str, size: int) -> None:
    if size > limit:
        cause = f"with its stored items, input is over the sidecar's limit of {limit / MB:g} MB ({flag})"
        raise RequestError(cause, "input", 413)
