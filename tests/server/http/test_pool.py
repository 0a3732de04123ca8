"""Connections to the engine are reused; a stale one fails no request, and nothing is generated twice."""

import shutil
import socket
import ssl
import struct
import subprocess

import pytest

from sidecar.server.http import pool
from tests.support.engine import DIE, Json, Say, ScriptedEngine
from tests.support.serving import chat, eventually, sidecar_for


class Remembering(Say):
    """Answers, and keeps the connection for the test to meddle with."""

    async def __call__(self, request, wire):
        self.wire = wire
        await super().__call__(request, wire)


async def test_one_connection_carries_requests_in_turn(engine, client):
    for stream in (False, True, False):
        await client.ask(chat(stream=stream))
    assert len({request.connection for request in engine.requests}) == 1


async def test_an_idle_connection_is_closed_before_the_engine_would_close_it(engine, client, monkeypatch):
    monkeypatch.setattr(pool, "SWEEP_SECONDS", 0.05)
    engine.script(first := Remembering("Hi"))
    await client.ask(chat())
    await eventually(first.wire.transport.is_closing)


@pytest.mark.parametrize("closes_first", [False, True])
async def test_a_peer_that_reads_a_request_and_then_resets_does_not_get_it_twice(engine, client, closes_first):
    async def reset(request, wire):
        with socket.fromfd(wire.transport.get_extra_info("socket").fileno(), socket.AF_INET, 1) as end:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if closes_first:
                end.shutdown(socket.SHUT_WR)
        wire.transport.abort()

    engine.script(Say("</think>Hi"), reset, Say("a second generation"))
    await client.ask(chat())
    assert (await client.ask(chat())).status == 502
    assert len(engine.requests) == 2 and engine.requests[0].connection == engine.requests[1].connection


async def test_the_engines_close_crosses_our_request(engine, client, monkeypatch):
    engine.script(first := Remembering("</think>Hi"), Say("</think>Again"))
    await client.ask(chat())
    take_idle = pool.Pool._take_idle

    def close_just_before_use(self):
        with socket.fromfd(first.wire.transport.get_extra_info("socket").fileno(), socket.AF_INET, 1) as end:
            end.shutdown(socket.SHUT_RDWR)
        first.wire.transport.abort()
        return take_idle(self)

    monkeypatch.setattr(pool.Pool, "_take_idle", close_just_before_use)
    assert (await client.ask(chat())).status == 200
    assert len(engine.requests) == 2


async def test_an_engine_that_closes_after_every_reply_fails_nothing_and_repeats_nothing(engine, client):
    for number in range(150):
        engine.idle_timeout = number % 3 / 1000
        assert (await client.ask(chat(str(number)))).status == 200
    assert [request.json["messages"][0]["content"] for request in engine.requests] == [str(n) for n in range(150)]


async def test_a_request_that_the_engine_read_is_not_sent_again(engine, client):
    engine.script(Say("</think>Hi"), Say(DIE), Say("a second generation"))
    await client.ask(chat())
    assert (await client.ask(chat())).status == 502
    assert len(engine.requests) == 2 and engine.requests[0].connection == engine.requests[1].connection


async def test_a_get_that_the_engine_read_is_sent_again(engine, client):
    await client.ask(chat())
    used, answer = engine.requests[0].connection, engine.routes["/health"]
    engine.routes["/health"] = lambda request, wire: (
        wire.obey(DIE) if request.connection == used else answer(request, wire)
    )
    assert (await client.get("/health")).status == 200


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_https_works_and_the_certificate_is_checked(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=engine -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    async with ScriptedEngine(ssl=context) as engine:
        async with sidecar_for(engine.url, wait=False) as client:
            response = await client.ask(chat())
            assert response.status == 502 and b"TLS failed" in response.data

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with sidecar_for(engine.url, wait=False) as client:
            assert [(await client.ask(chat(stream=stream))).status for stream in (True, False)] == [200, 200]


async def test_a_connection_that_carried_a_500_is_not_used_again(engine, client):
    engine.script(Json({"message": "a bug"}, 500), Say("</think>Hi"))
    assert [(await client.ask(chat())).status for _ in range(2)] == [500, 200]
    assert engine.requests[0].connection != engine.requests[1].connection
