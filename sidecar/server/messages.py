"""The routes of the Messages API."""

from time import perf_counter

from aiohttp import web

from sidecar.apis.messages import MessagesApi, read_request, to_chat
from sidecar.apis.messages.counting import TOKENIZE, count_reply, tokenize_request
from sidecar.apis.native import NATIVE
from sidecar.apis.routing import Way, choose_way
from sidecar.engines import read_refusal
from sidecar.planner import CHAT
from sidecar.server.client_request import ClientRequest


async def answer(client: ClientRequest, data: bytes) -> web.StreamResponse:
    """A request for a message, or for its count of tokens."""
    client.api = MessagesApi()
    route, body = client.record.path, read_request(data)
    model = body.get("model", str)
    profile = await client.profile(body)
    way = choose_way(route, body, profile)
    if way is Way.OWN_ROUTE:
        client.api = NATIVE
        return await client.native(route, data)

    began = perf_counter()
    translation = to_chat(body, profile)
    del body, data  # a stream may last an hour
    client.record.overhead += perf_counter() - began
    client.note(*translation.notes)
    if way is Way.TOKENIZE:
        return await _count_tokens(client, translation.chat)
    client.api = MessagesApi(model, translation.call_ids, omits_thinking=translation.omits_thinking)
    return await client.translated(translation.chat)


async def _count_tokens(client: ClientRequest, chat: bytes) -> web.Response:
    plan = await client.plan(CHAT, chat)
    status, reply = await client.ask_engine("POST", TOKENIZE, tokenize_request(plan))
    if status == 200:
        reply = count_reply(reply)
    else:
        client.record.fail("engine_refused" if status < 500 else "engine_error")
        status, reply = client.api.error_reply(read_refusal(status, reply))
    return client.json_reply(status, reply)
