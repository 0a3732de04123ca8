"""A scripted engine on a real loopback socket. Unless told otherwise it looks like SGLang with no parsers.

    async with ScriptedEngine(model="moonshotai/Kimi-K2.6") as engine:
        engine.say("Hm.", "</think>", "Hello", finish="stop")    # streamed or whole, as the request asks
        engine.raw(b"data: {", b"}\\n\\n")                         # exact bytes, one write a piece
        engine.script(Say("no call"), Say("a call"))             # one a request; the last one repeats
        engine.routes["/version"] = Json({"version": "0.35.0"})  # any other route
        engine.requests[-1].json                                 # what the engine was sent

Among the pieces, a number is a pause in seconds, an `asyncio.Event` is waited for, and `DIE` drops the connection.
A script is any `async (request, wire)`.
"""

import asyncio
import json
from dataclasses import dataclass, field

import httptools
import msgspec

GENERATION_ROUTES = {"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/generate"}
DIE = object()


@dataclass
class Request:
    method: str = ""
    target: str = ""
    headers: dict = field(default_factory=dict)  # names in lower case
    body: bytes = b""
    connection: int = 0  # which connection carried it, counted from 1
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)  # the caller left before the reply ended

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body)


class Json:
    """A whole JSON reply."""

    def __init__(self, value, status=200, headers=None):
        self.value, self.status, self.headers = value, status, headers or {}

    async def __call__(self, request, wire):
        body = json.dumps(self.value).encode()
        wire.head(self.status, {"content-type": "application/json", "content-length": len(body), **self.headers})
        if request.method != "HEAD":
            await wire.write(body)


class Raw:
    """A chunked reply of exactly these bytes."""

    def __init__(self, *pieces, status=200, content_type="text/event-stream; charset=utf-8", headers=None):
        self.pieces, self.status = pieces, status
        self.headers = {"content-type": content_type, "transfer-encoding": "chunked", **(headers or {})}

    async def __call__(self, request, wire):
        wire.head(self.status, self.headers)
        for piece in self.pieces:
            if isinstance(piece, bytes):
                await wire.chunk(piece)
            else:
                await wire.obey(piece)
        await wire.write(b"0\r\n\r\n")


class Say:
    """A chat completion whose raw text is these pieces, in SGLang's shape."""

    def __init__(self, *pieces, finish="stop"):
        self.pieces, self.finish = pieces, finish
        self.texts = [piece for piece in pieces if isinstance(piece, str)]
        self.usage = {"prompt_tokens": 10, "total_tokens": 10 + len(self.texts), "completion_tokens": len(self.texts)}

    async def __call__(self, request, wire):
        asked = request.json
        if asked.get("stream"):
            return await Raw(*self._events(asked))(request, wire)
        for piece in self.pieces:
            if not isinstance(piece, str):
                await wire.obey(piece)
        message = {"role": "assistant", "content": "".join(self.texts), "reasoning_content": None, "tool_calls": None}
        choices = [_choice(index, "message", message, self.finish) for index in range(asked.get("n") or 1)]
        return await Json({**_envelope(asked, "chat.completion", choices), "usage": self.usage})(request, wire)

    def _events(self, asked):
        def event(choices, **extra):
            chunk = {**_envelope(asked, "chat.completion.chunk", choices), **extra}
            return b"data: %b\n\n" % msgspec.json.encode(chunk)

        def deltas(finish=None, **delta):
            for index in range(asked.get("n") or 1):
                yield event([_choice(index, "delta", {"reasoning_content": None, **delta}, finish)])

        yield from deltas(role="assistant", content="")
        for piece in self.pieces:
            yield from deltas(content=piece) if isinstance(piece, str) else [piece]
        yield from deltas(self.finish)
        if (asked.get("stream_options") or {}).get("include_usage"):
            yield event([], usage=self.usage)
        yield b"data: [DONE]\n\n"


def _envelope(asked, kind, choices):
    model = asked.get("model", "default")
    return {"id": "0" * 32, "object": kind, "created": 1798172189, "model": model, "choices": choices}


def _choice(index, key, value, finish):
    return {"index": index, key: value, "logprobs": None, "finish_reason": finish, "matched_stop": None}


class Wire(asyncio.Protocol):
    """One connection to the engine, and what a script writes to."""

    def __init__(self, engine):
        self._engine = engine
        self._parser = httptools.HttpRequestParser(self)
        self._writable = asyncio.Event()
        self._writable.set()
        self._task = self._idle_timer = None

    def head(self, status, headers):
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.transport.write(f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode())

    async def write(self, data):
        self.transport.write(data)
        self._engine.bytes_sent += len(data)
        await self._writable.wait()

    async def chunk(self, data):
        if data:
            await self.write(b"%x\r\n%b\r\n" % (len(data), data))
            await asyncio.sleep(0)  # so that a reader on the same loop sees each piece apart

    async def obey(self, step):
        if step is DIE:
            self.transport.close()
            raise asyncio.CancelledError
        await (step.wait() if isinstance(step, asyncio.Event) else asyncio.sleep(step))

    def connection_made(self, transport):
        self.transport = transport
        self._engine.wires.add(self)
        self._engine.connections += 1
        self._number = self._engine.connections

    def connection_lost(self, exc):
        self._engine.wires.discard(self)
        if self._task and not self._task.done():
            self._answering.abandoned.set()
            self._task.cancel()

    def pause_writing(self):
        self._writable.clear()

    def resume_writing(self):
        self._writable.set()

    def data_received(self, data):
        if self._idle_timer:
            self._idle_timer.cancel()
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._request, self._body = Request(connection=self._number), []

    def on_url(self, url):
        self._request.target += url.decode()

    def on_header(self, name, value):
        self._request.headers[name.decode().lower()] = value.decode("latin-1")

    def on_body(self, body):
        self._body.append(body)

    def on_message_complete(self):
        self._answering = self._request
        self._answering.method, self._answering.body = self._parser.get_method().decode(), b"".join(self._body)
        self._task = asyncio.create_task(self._answer(self._answering))

    async def _answer(self, request):
        try:
            await self._engine.script_for(request)(request, self)
        except Exception:
            self.transport.close()  # a mistake in a script fails the test rather than hanging it
            raise
        self._idle_timer = asyncio.get_running_loop().call_later(self._engine.idle_timeout, self.transport.close)


class ScriptedEngine:
    """`requests` holds the generation requests, and `seen` every request, probes included."""

    def __init__(self, model="moonshotai/Kimi-K2.6", *, api_key=None, port=0, ssl=None, **info):
        """`info` is added to /model_info and /server_info, as in `reasoning_parser="kimi_k2"`."""
        self.model, self.api_key, self.port, self._ssl = model, api_key, port, ssl
        # Real engines close a connection after 5 s. This one shares its loop with the sidecar, so on a busy machine
        # that timer could fire between a request's sending and its arrival.
        self.idle_timeout = 3600
        self.requests, self.seen, self.wires = [], [], set()
        self.connections = self.bytes_sent = 0
        self._scripts = [Say("</think>Hello")]
        info = {
            "model_path": model,
            "served_model_name": model,
            "is_generation": True,
            "reasoning_parser": None,
            "tool_call_parser": None,
            **info,
        }
        server = {"version": "1.0.1", "grammar_backend": "xgrammar", "default_chat_template_kwargs": None}
        card = {"id": model, "object": "model", "created": 1798172191, "owned_by": "sglang", "root": model}
        self.routes = {
            "/health": Raw(content_type="text/plain"),
            "/v1/models": Json({"object": "list", "data": [{**card, "parent": None, "max_model_len": 4096}]}),
            "/model_info": Json(info),
            "/server_info": Json({**server, "enable_strict_thinking": False, **info}),
        }

    @property
    def url(self):
        return f"{'https' if self._ssl else 'http'}://127.0.0.1:{self.port}"

    def script(self, *scripts):
        self._scripts = list(scripts)

    def say(self, *pieces, finish="stop"):
        self.script(Say(*pieces, finish=finish))

    def raw(self, *pieces, **options):
        self.script(Raw(*pieces, **options))

    def last_to(self, path):
        """`seen[-1]` will not do, since the sidecar's own polls arrive at any time."""
        return next(request for request in reversed(self.seen) if request.path == path)

    def script_for(self, request):
        self.seen.append(request)
        if self.api_key and request.path != "/health":  # noqa: SIM102
            if request.headers.get("authorization") != f"Bearer {self.api_key}":
                return Json({"error": "Unauthorized"}, 401)
        if request.path in self.routes:
            return self.routes[request.path]
        if request.path not in GENERATION_ROUTES or not request.body:
            return Json({"detail": "Not Found"}, 404)
        self.requests.append(request)
        return self._scripts.pop(0) if len(self._scripts) > 1 else self._scripts[0]

    async def start(self):
        """Listen; after `stop`, on the same port again."""
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: Wire(self), "127.0.0.1", self.port, backlog=2048, ssl=self._ssl)
        self.port = self._server.sockets[0].getsockname()[1]

    async def stop(self):
        """Die: stop listening and drop every connection."""
        self._server.close()
        while self.wires:
            for wire in self.wires:
                wire.transport.abort()
            await asyncio.sleep(0)

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *error):
        await self.stop()
