"""What one client can hold: memory for bodies and replies, and time on a connection."""

import asyncio
import contextlib
import gzip
import json
from urllib.parse import urlsplit

import pytest

from sidecar.server.http import clients
from sidecar.server.http.compression import MOST_FRAMES, unpack, zstd
from sidecar.server.settings import MB
from tests.support.engine import Say
from tests.support.serving import CHAT, PATIENCE, chat, eventually, said, sidecar_for

LARGE = json.dumps(chat("x" * 700_000)).encode()
HEAD = f"POST {CHAT} HTTP/1.1\r\nhost: sidecar\r\n".encode()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(clients, "STALL_SECONDS", 0.4)
    monkeypatch.setattr(clients, "SWEEP_SECONDS", 0.05)


@contextlib.asynccontextmanager
async def connection_to(client):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(client.url).port)
    with contextlib.closing(writer):
        yield reader, writer


async def until_closed(reader):
    """A write that crosses the close ends in a reset, which must not take away what was read before it."""
    received = b""
    with contextlib.suppress(ConnectionError):
        while piece := await asyncio.wait_for(reader.read(65536), PATIENCE):
            received += piece
    return received


@pytest.mark.parametrize(("pack", "encoding"), [(bytes, "identity"), (gzip.compress, "gzip")])
async def test_bodies_in_flight_are_bounded_together_until_their_replies_end(engine, pack, encoding):
    go_on = asyncio.Event()
    engine.script(Say(go_on), Say("Hi"))
    large = {"data": pack(LARGE), "headers": {"content-encoding": encoding}}
    async with sidecar_for(engine.url, max_bodies=MB) as client:
        first = asyncio.create_task(client.ask(**large))
        await eventually(lambda: engine.requests)
        refused = await client.ask(**large)
        assert (refused.status, refused.headers["retry-after"]) == (503, "1")
        assert b"--max-bodies-mb" in refused.data
        assert (await client.ask(chat())).status == 200
        go_on.set()
        assert [(await first).status, (await client.ask(**large)).status] == [200, 200]


async def test_one_body_passes_alone_whatever_the_budget_and_a_client_that_leaves_frees_it(engine):
    async with sidecar_for(engine.url, max_bodies=1000) as client:
        async with connection_to(client) as (_, writer):
            writer.write(HEAD + b"content-length: 900000\r\n\r\n" + LARGE)
            await writer.drain()
        await client.counted("client_closed")
        assert (await client.ask(data=gzip.compress(LARGE, 0), headers={"content-encoding": "gzip"})).status == 200


@pytest.mark.parametrize(("pack", "encoding"), [(gzip.compress, "gzip"), (zstd.compress, "zstd")])
def test_frames_are_joined_up_to_a_limit(pack, encoding):
    assert b"".join(unpack(pack(LARGE) + pack(b"") + pack(b"end") + bytes(9), encoding)) == LARGE + b"end"
    with pytest.raises(ValueError, match="frames"):
        list(unpack(pack(b"a") * (MOST_FRAMES + 1), encoding))


async def test_a_whole_reply_is_bounded_and_a_stream_is_not(engine):
    engine.say("</think>", *["x" * 100_000] * 30)
    async with sidecar_for(engine.url, max_reply=MB) as client:
        whole = await client.ask(chat())
        assert whole.status == 502 and b"--max-reply-mb" in whole.data
        assert len(said((await client.ask(chat(stream=True))).data)) == 3_000_000


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("rest", [b"zz\r\n", b"2\r\nabcdef\r\n", b"-1\r\n", b"f" * 40 + b"\r\n"])
async def test_a_broken_chunked_upload_is_a_400(engine, client, caplog, rest, together):
    async with connection_to(client) as (reader, writer):
        writer.write(HEAD + b"transfer-encoding: chunked\r\n\r\n1\r\n{\r\n")
        if not together:
            await eventually(lambda: client.metric("sidecar_requests_in_flight"))
        writer.write(rest)
        assert (await until_closed(reader)).split()[1] == b"400"
    assert not engine.requests and "ERROR" not in caplog.text


@pytest.mark.parametrize("trickles", [False, True])
@pytest.mark.parametrize(
    ("start", "answer"),
    [
        (b"", b""),
        (HEAD + b"x-slow: ", b""),
        (HEAD + b"content-length: 9000\r\n\r\n", b"HTTP/1.1 408"),
        (b"GET /_sidecar/health HTTP/1.1\r\nhost: sidecar\r\n\r\nGET /", b"HTTP/1.1 200"),
    ],
    ids=["silent", "head", "body", "second head"],
)
async def test_a_client_that_stalls_or_trickles_is_closed(impatient, client, start, answer, trickles):
    async with connection_to(client) as (reader, writer):
        writer.write(start)
        closed = asyncio.create_task(until_closed(reader))
        while trickles and start and not closed.done():
            writer.write(b"a")
            await asyncio.wait([closed], timeout=0.07)
        assert (await closed)[:12] == answer


async def test_a_slow_upload_and_a_slow_engine_are_not_stalls(impatient, engine, client):
    async def slowly():
        for start in range(0, len(LARGE), 70_000):
            yield LARGE[start : start + 70_000]
            await asyncio.sleep(0.07)

    engine.say(0.7, "Hi")
    assert (await client.ask(data=slowly())).status == 200


async def test_a_client_that_stops_reading_is_closed_and_its_generation_stopped(impatient, engine, client):
    engine.say(*["x" * 100_000] * 400)
    async with client.post(chat(stream=True)):
        await eventually(engine.requests[0].abandoned.is_set)
        await client.counted("client_closed")
