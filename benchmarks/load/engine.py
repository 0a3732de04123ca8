"""An engine that costs almost nothing: it looks like SGLang with no parsers, and says what each request's Script asks.

A request with the member `counts_reasoning` gets the usage of an engine that has a reasoning parser.

    python -m benchmarks.load.engine PORT
"""

import asyncio
import json
import re
import sys
from functools import lru_cache

import httptools
import uvloop

from benchmarks.load.script import MODEL, Script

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


NOT_FOUND = whole({}, b"404 Not Found")


def framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def envelope(kind: str, key: str, part: dict, finish: str | None) -> dict:
    choice = {"index": 0, key: part, "logprobs": None, "finish_reason": finish, "matched_stop": None}
    return {"id": STAND_IN, "object": kind, "created": 1798172189, "model": MODEL, "choices": [choice]}


@lru_cache(maxsize=1024)
def whole_reply(words: int, call_words: int, counts_reasoning: bool) -> bytes:
    script = Script(words, call_words=call_words, name=STAND_IN)
    message = {"role": "assistant", "content": "".join(script.pieces()), "tool_calls": None}
    counts = usage(len(script.pieces()) + 1, len(script.prose()) + 1 if counts_reasoning else 0)
    return whole({**envelope("chat.completion", "message", message, "stop"), "usage": counts})


def usage(generated: int, reasoned: int = 0) -> dict:
    """A piece is a token, and so is the end of the text."""
    totals = {"prompt_tokens": 90, "total_tokens": 90 + generated, "completion_tokens": generated}
    return {**totals, "reasoning_tokens": reasoned, "completion_tokens_details": {"reasoning_tokens": reasoned}}


@lru_cache(maxsize=1024)
def chunks(words: int, call_words: int, with_usage: bool, with_running_counts: bool) -> list[bytes]:
    def event(delta: dict, finish: str | None = None, generated: int = 0) -> bytes:
        chunk = envelope("chat.completion.chunk", "delta", {"reasoning_content": None, **delta}, finish)
        if with_running_counts and generated:
            chunk["usage"] = usage(generated)
        return framed(b"data: %b\n\n" % encoded(chunk))

    pieces = Script(words, call_words=call_words, name=STAND_IN).pieces()
    texts = [event({"content": piece}, generated=generated) for generated, piece in enumerate(pieces, 1)]
    counts = {**envelope("chat.completion.chunk", "delta", {}, None), "choices": [], "usage": usage(len(pieces) + 1)}
    ending = event({}, "stop") + (framed(b"data: %b\n\n" % encoded(counts)) if with_usage else b"")
    ending += framed(b"data: [DONE]\n\n") + framed(b"")
    return [STREAM_HEAD + event({"role": "assistant", "content": ""}), *texts, ending]


class Connection(asyncio.Protocol):
    """A subclass may answer chats in its own way."""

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
        if self.path == b"/v1/chat/completions" and request:
            self.answer_chat(request)
        elif self.path == b"/tokenize" and b'"prompt"' in request:
            self.transport.write(whole({"count": request.count(b" ") + 1}))
        else:
            self.transport.write(whole(ROUTES[self.path]) if self.path in ROUTES else NOT_FOUND)

    def answer_chat(self, request):
        script = Script.found_in(request)
        if script is None:
            self.transport.write(NOT_FOUND)
            return
        if not STREAMED.search(request):
            self.write(script, whole_reply(script.words, script.call_words, b'"counts_reasoning"' in request))
            return
        stream = chunks(script.words, script.call_words, b"include_usage" in request, b"continuous_usage" in request)
        if script.pace_ms:
            self.write_paced(script, iter(stream))
        else:
            self.write(script, b"".join(stream))

    def write(self, script, data):
        self.transport.write(data.replace(STAND_IN.encode(), script.name.encode()))

    def write_paced(self, script, rest):
        chunk = next(rest, None)
        if chunk is not None and not self.transport.is_closing():
            self.write(script, chunk)
            asyncio.get_running_loop().call_later(script.pace_ms / 1000, self.write_paced, script, rest)


async def serve(port: int, connection: type[Connection] = Connection) -> None:
    server = await asyncio.get_running_loop().create_server(connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
