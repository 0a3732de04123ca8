"""What a request's body may be."""

import gzip
import json
import tracemalloc
import zlib

import pytest

from sidecar.body import Body
from sidecar.errors import RequestError
from sidecar.server.http.compression import zstd
from sidecar.server.settings import MB
from tests.support.engine import Say
from tests.support.serving import CALL_CLOSES, CALL_OPENS, TOOLS, chat, sidecar_for

BODY = json.dumps(chat("Hello " * 400_000)).encode()
PACKED = {
    "gzip": ("gzip", gzip.compress),
    "gzip in two members": ("GZIP", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
    "deflate": ("deflate", zlib.compress),
    "bare deflate": ("deflate", lambda body: zlib.compress(body, wbits=-15)),
    "zstd": ("zstd", zstd.compress),
}


@pytest.mark.parametrize("way", PACKED)
async def test_a_compressed_body_passes(engine, client, way):
    encoding, pack = PACKED[way]
    assert (await client.ask(data=pack(BODY), headers={"content-encoding": encoding})).status == 200
    assert engine.requests[0].json["messages"] == json.loads(BODY)["messages"]
    assert "content-encoding" not in engine.requests[0].headers


@pytest.mark.parametrize("way", PACKED)
async def test_a_compressed_body_that_is_cut_or_mislabelled_is_a_400(engine, client, way):
    encoding, pack = PACKED[way]
    for data in (pack(BODY)[:-12], BODY[:100]):
        response = await client.ask(data=data, headers={"content-encoding": encoding})
        assert response.status == 400 and b"Content-Encoding" in response.data


async def test_an_unknown_encoding_is_a_415(client):
    response = await client.ask(data=b"x", headers={"content-encoding": "br"})
    assert response.status == 415 and b"gzip, deflate or zstd" in response.data


@pytest.mark.parametrize("way", ["gzip", "deflate", "zstd"])
async def test_a_body_that_unpacks_past_the_limit_is_refused_in_little_memory(engine, way):
    encoding, pack = PACKED[way]
    packed = pack(bytes(40 * MB))
    async with sidecar_for(engine.url, max_body=32 * MB) as client:
        tracemalloc.start()
        response = await client.ask(data=packed, headers={"content-encoding": encoding})
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert response.status == 413 and peak < 8 * MB


async def test_the_limit_holds_with_and_without_a_declared_length(engine):
    async def in_chunks():
        yield BODY

    async with sidecar_for(engine.url, max_body=MB) as client:
        for data in (bytearray(BODY[: MB + 1]), in_chunks()):
            response = await client.ask(data=data)
            assert response.status == 413
            assert "1 MB (--max-body-mb)" in (await response.json())["error"]["message"]
        assert (await client.ask(data=json.dumps(chat()).encode().ljust(MB))).status == 200


async def test_a_client_that_asks_first_is_told_to_go_on_or_refused_unsent(engine):
    async with sidecar_for(engine.url, max_body=200) as client:
        assert (await client.ask(chat(), expect100=True)).status == 200
        assert "expect" not in engine.requests[0].headers
        reader, writer = await client.send_raw(body=chat("x" * 200), headers="expect: 100-continue\r\n")
        assert b" 413 " in await reader.readline()
        writer.close()


async def test_a_20_mb_image_passes_and_half_a_character_is_replaced(engine, client):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 20 * MB}}
    for content, sent in (([image], [image]), ("half an emoji \ud83d", "half an emoji \ufffd")):
        assert (await client.ask(chat(content))).status == 200
        assert engine.requests[-1].json["messages"][0]["content"] == sent


@pytest.mark.parametrize(
    ("body", "param"),
    [
        (b"", None),
        (b'{"model": ', None),
        (b"[]", None),
        (b'{"messages": [], "tools": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", None),
        (json.dumps(chat(thinking="maybe")).encode(), "thinking"),
        (json.dumps(chat(tools=7)).encode(), "tools"),
    ],
    ids=["empty", "broken", "array", "nested", "thinking", "tools"],
)
async def test_a_bad_body_is_a_400_that_never_reaches_the_engine(engine, client, body, param):
    response = await client.ask(data=body)
    assert response.status == 400 and not engine.requests
    assert param is None or (await response.json())["error"]["param"] == param
    await client.counted("refused")


def requiring(parameters):
    function = {"name": "f", "strict": True, "parameters": parameters}
    return chat(tools=[{"type": "function", "function": function}], tool_choice="required")


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {"type": "string"}


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"type": "object", "properties": {"rows": nested(65)}}, "more than 64 levels"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}}, "$ref cycle"),
    ],
)
async def test_a_schema_that_no_grammar_could_hold_is_refused_with_the_cause(engine, client, parameters, cause):
    response = await client.ask(requiring(parameters))
    error = (await response.json())["error"]
    assert (response.status, error["param"], engine.requests) == (400, "tools", [])
    assert cause in error["message"]


async def test_nesting_within_the_limits_and_a_recursive_schema_pass(engine, client):
    tree = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}
    deep = requiring({"type": "object", "properties": {"rows": nested(60)}})
    call = ("</think>", CALL_OPENS.replace("get_weather", "f"), "{}", CALL_CLOSES)
    engine.script(Say(*call), Say(*call), Say("</think>Hello"))
    for body in (deep, requiring(tree), chat(tools=TOOLS, metadata=nested(500))):
        assert (await client.ask(body)).status == 200


@pytest.mark.parametrize(
    "body",
    [b'{"messages": [%b{}]}' % (b"{}," * 3_000_000), b'{"stop": [%b""]}' % (b'"ab",' * 3_000_000)],
    ids=["objects", "strings"],
)
def test_millions_of_tiny_values_are_refused_before_they_are_decoded(body):
    tracemalloc.start()
    try:
        with pytest.raises(RequestError, match="2,000,000 JSON values") as raised:
            Body(body)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (raised.value.status, peak < 2 * len(body)) == (413, True)


async def test_millions_of_token_ids_pass(engine, client):
    engine.raw(b"{}", content_type="application/json")
    body = b'{"input_ids": [%b1]}' % (b"1," * 3_000_000)
    assert ((await client.ask(path="/generate", data=body)).status, engine.requests[0].body) == (200, body)
