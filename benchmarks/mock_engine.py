"""An engine that costs almost nothing: it looks like SGLang with no parsers, and says what each request's Script asks.

A request with the member `counts_reasoning` gets the usage of an engine that has a reasoning parser.

    python -m benchmarks.mock_engine PORT
"""

import asyncio
import json
import re
import sys
from functools import lru_cache

import httptools
import uvloop

from benchmarks.script import MODEL, Script

STAND_IN = "0123456789abcdef"  # for a script's name, so that replies of one length are built once
INFO = {"model_path": MODEL, "served_model_name": MODEL, "is_generation": True, "version": "1.0.1"}
INFO |= {"reasoning_parser": None, "tool_call_parser": None, "grammar_backend": "xgrammar"}
ROUTES = {
    b"/health": {},
    b"/v1/models": {"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": "sglang", "root": MODEL}]},
    b"/model_info": INFO,
    b"/server_info": INFO,
}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n"
STREAMED = re.compile(rb'"stream": ?true')


def encoded(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def whole(value: object, status: bytes = b"200 OK") -> bytes:
    body = encoded(value)
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


def envelope(kind: str, key: str, part: dict, finish: str | None) -> dict:
    choice = {"index": 0, key: part, "logprobs": None, "finish_reason": finish, "matched_stop": None}
    return {"id": STAND_IN, "object": kind, "created": 1798172189, "model": MODEL, "choices": [choice]}


@lru_cache(maxsize=1024)
def whole_reply(words: int, counts_reasoning: bool = False) -> bytes:
    message = {"role": "assistant", "content": "".join(Script(words, name=STAND_IN).pieces()), "tool_calls": None}
    return whole({**envelope("chat.completion", "message", message, "stop"), "usage": usage(words, counts_reasoning)})


def usage(words: int, counts_reasoning: bool = False) -> dict:
    """A piece is a token, and so is the end of the text."""
    script = Script(words)
    generated, reasoned = len(script.pieces()) + 1, len(script.prose()) + 1 if counts_reasoning else 0
    totals = {"prompt_tokens": 90, "total_tokens": 90 + generated, "completion_tokens": generated}
    return {**totals, "reasoning_tokens": reasoned, "completion_tokens_details": {"reasoning_tokens": reasoned}}


@lru_cache(maxsize=1024)
def chunks(words: int, with_usage: bool = False) -> list[bytes]:
    def event(delta: dict, finish: str | None = None) -> bytes:
        chunk = envelope("chat.completion.chunk", "delta", {"reasoning_content": None, **delta}, finish)
        return framed(b"data: %b\n\n" % encoded(chunk))

    def framed(data: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data), data)

    texts = [event({"content": piece}) for piece in Script(words, name=STAND_IN).pieces()]
    counts = {**envelope("chat.completion.chunk", "delta", {}, None), "choices": [], "usage": usage(words)}
    ending = event({}, "stop") + (framed(b"data: %b\n\n" % encoded(counts)) if with_usage else b"")
    ending += framed(b"data: [DONE]\n\n") + framed(b"")
    return [STREAM_HEAD + event({"role": "assistant", "content": ""}), *texts, ending]


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.body = []
        self.on_body = self.body.append
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.path = url

    def on_message_complete(self):
        request = b"".join(self.body)
        self.body.clear()
        script = Script.found_in(request) if self.path == b"/v1/chat/completions" else None
        if self.path == b"/tokenize" and b'"prompt"' in request:
            self.transport.write(whole({"count": request.count(b" ") + 1}))
        elif script is None:
            known = self.path in ROUTES
            self.transport.write(whole(ROUTES[self.path]) if known else whole({}, b"404 Not Found"))
        elif not STREAMED.search(request):
            self.write(script, whole_reply(script.words, b'"counts_reasoning"' in request))
        elif script.pace_ms:
            self.write_paced(script, iter(chunks(script.words, b"include_usage" in request)))
        else:
            self.write(script, b"".join(chunks(script.words, b"include_usage" in request)))

    def write(self, script, data):
        self.transport.write(data.replace(STAND_IN.encode(), script.name.encode()))

    def write_paced(self, script, rest):
        chunk = next(rest, None)
        if chunk is not None and not self.transport.is_closing():
            self.write(script, chunk)
            asyncio.get_running_loop().call_later(script.pace_ms / 1000, self.write_paced, script, rest)


async def serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
