"""The recorded output, and a small server that replays it as SGLang with no parser flags would. It runs no model."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from aiohttp import web

from sidecar import jsonio
from sidecar.apis.chat.errors import error_body
from sidecar.body import Body
from sidecar.errors import RequestError
from sidecar.jsonio import Json, as_object, as_objects
from sidecar.planner import CHAT
from sidecar.reply.sse import DONE, data_event

PATH = Path(__file__).with_name("recording.json")
GREETING = "Hi, how are you?"
WEATHER = "What is the weather in Tokyo?"
_TOOL = "get_weather"
_PARAMETERS = {
    "type": "object",
    "properties": {
        "location": {"type": "string", "enum": ["Paris", "Tokyo"]},
        "unit": {"type": "string", "enum": ["celsius", "fahrenheit"]},
    },
    "required": ["location", "unit"],
}
TOOLS = [{"type": "function", "function": {"name": _TOOL, "parameters": _PARAMETERS}}]

_PAUSE = 0.01  # seconds between pieces, about the pace at which they were recorded


@cache
def recording() -> Json:
    """`routes` holds the replies to a probe; `takes` each generation, in the pieces in which it was streamed."""
    loaded: Json = json.loads(PATH.read_text(encoding="utf-8"))
    return loaded


def take_name(request: Json) -> str:
    """A request as SGLang reads it: it obeys `chat_template_kwargs.thinking`, and no other spelling."""
    messages = request.get("messages")
    if not isinstance(messages, list) or not messages:
        raise RequestError("messages must be an array with at least one message", "messages")
    topic, thinking = "greeting", "on"
    if "weather" in str(as_object(messages[-1]).get("content")).lower():
        topic = "weather"
    if as_object(request.get("chat_template_kwargs")).get("thinking") is False:
        thinking = "off"
    return f"{topic}, thinking {thinking}, {_tools(request)}"


def _tools(request: Json) -> str:
    choice = request.get("tool_choice") or "auto"
    grammar = as_object(request.get("response_format")).get("type")
    tools = request.get("tools")
    offers_tools = bool(tools) and choice != "none"
    has_tag = offers_tools and grammar == "structural_tag"
    if grammar not in (None, "text") and not has_tag:
        raise RequestError("the demo engine has no recording with this response_format", "response_format")
    if not offers_tools:
        return "no tools"
    if _TOOL not in (as_object(tool.get("function")).get("name") for tool in as_objects(tools)):
        raise RequestError(f"the demo engine has recordings only for a tool named {_TOOL}", "tools")
    if has_tag:
        return "a structural tag"
    if choice == "auto":
        return "auto"
    return "required"


@asynccontextmanager
async def replay_engine() -> AsyncIterator[str]:
    """Serves on a free loopback port, and gives its URL."""
    app = web.Application()
    app.router.add_post(CHAT, _chat)
    for path in recording()["routes"]:
        app.router.add_get(path, _recorded_route)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _recorded_route(request: web.Request) -> web.Response:
    return web.json_response(recording()["routes"][request.path])


async def _chat(request: web.Request) -> web.StreamResponse:
    data = await request.read()
    try:
        body = Body(data)
        take = recording()["takes"][take_name(jsonio.loads(data))]
        counts_usage = (body.get("stream_options", dict) or {}).get("include_usage")
    except RequestError as error:
        return web.Response(status=400, body=error_body(str(error), 400, error.param), content_type="application/json")
    head = {"id": secrets.token_hex(16), "created": int(time.time()), "model": recording()["model"]}
    if not body.get("stream"):
        message = {"role": "assistant", "content": "".join(take["pieces"]), "reasoning_content": None}
        choice = {"index": 0, "message": message, "finish_reason": take["finish_reason"]}
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": take["usage"]})

    response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
    await response.prepare(request)
    try:
        for chunk in _chunks(take, bool(counts_usage)):
            await response.write(data_event(jsonio.dumps({**head, "object": "chat.completion.chunk", **chunk})))
            await asyncio.sleep(_PAUSE)
        await response.write(DONE)
    except ConnectionError:
        pass  # the client has left
    return response


def _chunks(take: Json, with_usage: bool) -> Iterator[Json]:
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in take["pieces"])]
    for delta in deltas:
        yield {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": take["finish_reason"]}]}
    if with_usage:
        yield {"choices": [], "usage": take["usage"]}
