"""From socket to socket, a stream is the same with the shortcut and the fast path as with neither."""

import asyncio
import json
import random
import re
from itertools import pairwise
from types import SimpleNamespace

import pytest
from aiohttp import HttpVersion11

from sidecar.apis.messages import MessagesApi
from sidecar.apis.native import NATIVE
from sidecar.apis.responses import ResponsesApi, ResponsesRequest, resource
from sidecar.body import Body
from sidecar.exchange import Exchange
from sidecar.exchange.fast_path import FastPath
from sidecar.profile import profile_for
from sidecar.server.http import relay
from sidecar.server.http.connection import Connection
from sidecar.server.report.record import Record
from tests.exchange.test_fast_path import SETUPS, engine_reads
from tests.planner.planning import BARE, CALL, KIMI, OPENS, QWEN, TOOLS, plan
from tests.reply.wire import DONE, chunk
from tests.responses.support import NO_RULES

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
RESPONSES_REQUEST = ResponsesRequest(Body(json.dumps({"model": KIMI, "input": "Hi", "stream": True}).encode()))
APIS = {
    "chat": lambda: NATIVE,
    "messages": MessagesApi,
    "responses": lambda: ResponsesApi(
        RESPONSES_REQUEST, RESPONSES_REQUEST.to_chat(profile_for(KIMI, NO_RULES, BARE)), stored=False
    ),
}


class Wire:
    """A transport whose peer reads nothing until `unsent` is set back."""

    def __init__(self):
        self.writes, self.unsent, self.is_reading, self.is_aborted = [], 0, True, False

    def write(self, data):
        self.writes.append(data)
        self.unsent += len(data)

    def writelines(self, _):
        pass

    def set_protocol(self, _):
        pass

    def get_write_buffer_size(self):
        return self.unsent

    def pause_reading(self):
        self.is_reading = False

    def resume_reading(self):
        self.is_reading = True

    def abort(self):
        self.is_aborted = True

    def is_closing(self):
        return self.is_aborted


class Stream:
    """A relay between two wires."""

    def __init__(self, planned, api, max_held=10**6):
        self.exchange = Exchange(planned, api, max_held=max_held)
        self.client = Wire()
        writer = SimpleNamespace(drain=asyncio.Event().wait)
        request = SimpleNamespace(transport=self.client, version=HttpVersion11, writer=writer)
        self.relay = relay.Relay(request, Record("POST", None), self.exchange)

    def begin(self):
        self.engine = Wire()
        self.connection = Connection(lambda _: None, lambda _: None, 10**6)
        self.connection.connection_made(self.engine)
        self.reply = self.connection.send(b"POST", b"")
        self.connection.data_received(HEAD)
        self.exchange.engine_head(200, streamed=True)
        response = SimpleNamespace(content_length=None, status=200, prepare=lambda _: asyncio.sleep(0))
        self.pump = asyncio.create_task(self.relay.pump(self.reply, lambda: response))

    async def read(self, data):
        self.connection.data_received(data)
        while not self.engine.is_reading and not self.reply.ended and self.relay.response is None:
            await asyncio.sleep(0)

    async def play(self, generations):
        """All that can be seen of it: the requests, what each read wrote, and the log's fields."""
        exchange, seen, generations = self.exchange, [], iter(generations)
        while attempt := exchange.next_attempt():
            seen.append(attempt.body)
            if not attempt.purpose.generates:
                seen.append(exchange.end_attempt("no such route"))
                continue
            self.begin()
            await asyncio.sleep(0)
            for data in next(generations)(b"continuous_usage_stats" in attempt.body):
                await self.read(data)
                seen.append((len(self.client.writes), self.reply.ended, self.relay._shortcut.is_holding))
            await self.pump
            seen.append(exchange.end_attempt(None if exchange.abandon_attempt else self.reply.error))
        self.relay.stop()
        return seen, self.client.writes, exchange.close(), exchange.outcome, exchange.notes, exchange.usage


def framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def counted(event, tokens):
    usage = b',"usage":{"prompt_tokens":7,"completion_tokens":%d,"details":{"cached":null}},"last":1}\n\n' % tokens
    return re.sub(rb"(?<=\])\}\n\n", usage, event)


def generation(seed, markers):
    """HTTP chunks, mostly one to a read."""

    def reads(has_counts):
        chance = random.Random(seed)
        bodies = [body for body in engine_reads(chance, markers) if body]
        if has_counts:
            bodies = [counted(body, 3 * at) if chance.random() < 0.95 else body for at, body in enumerate(bodies)]
        chunks, cuts = [*map(framed, bodies), framed(b"")], [0]
        for each in chunks:
            start, end = cuts[-1], cuts[-1] + len(each)
            inside = chance.choice([start + 1, start + each.index(b"\n") + 1, end - 2, end - 1])
            cuts += [inside, end] if chance.random() < 0.05 else [end]
        data = b"".join(chunks)
        cuts = sorted({0, *(cut for cut in cuts if chance.random() < 0.95), len(data)})
        return [data[start:end] for start, end in pairwise(cuts)]

    return reads


@pytest.mark.parametrize("model", [KIMI, QWEN])
@pytest.mark.parametrize("api", APIS)
async def test_the_shortcut_changes_no_byte(api, model, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "0" * size)
    monkeypatch.setattr(resource, "new_response_id", lambda: "resp_1")
    monkeypatch.setattr("time.time", lambda: 1.0)
    monkeypatch.setattr(relay, "HEARTBEAT_SECONDS", 10**6)
    syntax, chance = plan(model=model).parse_options.syntax, random.Random(api + model)
    monkeypatch.setattr(type(syntax.calls), "new_id", lambda _, name, index: f"{name}:{index}")
    for setup in [*SETUPS, {"stream": False, "rules": "on_loop answer"}, {"stream": False, "tool_choice": "required"}]:
        planned = plan(**{"model": model, "tools": TOOLS, "stream": True, **setup})
        for _ in range(8):
            generations = [generation(chance.random(), [*syntax.markers, OPENS, CALL]) for _ in range(2)]
            quick = await Stream(planned, APIS[api](), 300).play(generations)
            with monkeypatch.context() as patch:
                patch.setattr("sidecar.exchange.parsed.learn", lambda *_: None)
                assert quick == await Stream(planned, APIS[api](), 300).play(generations)


async def under_way(api="chat", **fields):
    """A stream in the middle of its reasoning, and a function that gives the read for a text."""
    stream = Stream(plan(tools=TOOLS, stream=True, **fields), APIS[api]())
    has_counts = b"continuous_usage_stats" in stream.exchange.next_attempt().body

    def token(text, tokens=1):
        event = chunk({"content": text})
        return framed(counted(event, tokens) if has_counts else event)

    stream.begin()
    await asyncio.sleep(0)
    for text in ("So", " far", " so"):
        await stream.read(token(text))
    stream.relay.stop()
    return stream, token


@pytest.mark.parametrize("api", APIS)
async def test_plain_tokens_reach_neither_the_http_parser_nor_the_exchange(api, monkeypatch):
    stream, token = await under_way(api)
    monkeypatch.setattr(stream.connection, "_parser", object())
    for tokens, text in enumerate([" good", ".\n\n", "思考", ' "a"', " <", " 3"], 2):
        await stream.read(token(text, tokens))
    texts = re.findall(rb'"(?:reasoning_content|thinking|delta)":("(?:[^"\\]|\\.)*")', b"".join(stream.client.writes))
    assert "".join(map(json.loads, texts)).endswith(' good.\n\n思考 "a" < 3')
    stream.pump.cancel()


async def test_a_client_that_reads_nothing_stops_the_engines_tokens():
    stream, token = await under_way()
    for number in range(5000):
        if stream.engine.is_reading:
            await stream.read(token(f" {number}"))
    assert not stream.engine.is_reading
    assert stream.client.unsent < 1.2 * relay.MAX_UNSENT
    stream.pump.cancel()


async def test_a_chunk_inside_a_longer_chunk_is_only_text():
    stream, token = await under_way()
    event, inner = chunk({"content": " on"}), token(" in")
    await stream.read(b"%x\r\n%b\r\n" % (len(event) + 2 + len(inner) + len(DONE), event))
    await stream.read(inner)
    size_as_a_line_of_the_event = inner.split(b"\r")[0] + b"\ndata: "
    assert size_as_a_line_of_the_event in stream.client.writes[-1]
    stream.pump.cancel()


async def test_a_fault_in_the_shortcut_is_raised_by_the_relay(monkeypatch):
    stream, token = await under_way()
    monkeypatch.setattr(FastPath, "pass_on", lambda *_: 1 / 0)
    await stream.read(token("on "))
    with pytest.raises(ZeroDivisionError):
        await stream.pump
    assert stream.engine.is_aborted
