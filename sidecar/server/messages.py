"""The routes of the Messages API."""

from time import perf_counter

from aiohttp import web

from sidecar.apis.messages import MessagesApi, read_request, to_chat
from sidecar.apis.messages.counting import TOKENIZE, count_reply, tokenize_request
from sidecar.apis.native import NATIVE
from sidecar.apis.routing import COUNT_TOKENS, MESSAGES, Way, choose_way
from sidecar.engines.errors import read_refusal
from sidecar.planner import CHAT
from sidecar.server.client_request import Turn

ROUTES = frozenset({MESSAGES, COUNT_TOKENS})


async def answer(turn: Turn, data: bytes) -> web.StreamResponse:
    """A POST to one of `ROUTES`."""
    turn.api = MessagesApi()
    route, body = turn.record.path, read_request(data)
    model = body.get("model", str)
    profile = await turn.profile(model)
    way = choose_way(route, body, profile)
    if way is Way.OWN_ROUTE:
        turn.api = NATIVE
        return await turn.native(route, data)

    began = perf_counter()
    translation = to_chat(body, profile)
    del body, data  # a stream may last an hour
    turn.record.overhead += perf_counter() - began
    turn.record.notes = (*turn.record.notes, *translation.notes)
    if way is Way.TOKENIZE:
        return await _count_tokens(turn, translation.chat)
    turn.api = MessagesApi(model, translation.call_ids, omits_thinking=translation.omits_thinking)
    return await turn.translated(translation.chat)


async def _count_tokens(turn: Turn, chat: bytes) -> web.Response:
    plan = await turn.plan(CHAT, chat)
    status, reply = await turn.ask_engine("POST", TOKENIZE, tokenize_request(plan))
    if status == 200:
        reply = count_reply(reply)
    else:
        turn.record.fail("engine_refused" if status < 500 else "engine_error")
        status, reply = turn.api.error_reply(read_refusal(status, reply))
    headers = {"content-type": "application/json", "x-request-id": turn.record.identify()}
    return web.Response(status=status, headers=headers, body=reply)
