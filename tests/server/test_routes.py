"""Which requests reach the engine, and with which headers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.errors import RequestError
from sidecar.server import routes
from tests.support.engine import Json, Say, ScriptedEngine
from tests.support.serving import CHAT, chat, eventually, sidecar_for

OPEN = "/health /health_generate /metrics /version /model_info /get_model_info /tokenize /detokenize /v1/embeddings"
CLOSED = [
    "/",
    "/server_info",
    "/get_server_info",
    "/invocations",
    "/flush_cache",
    "/v1",
    "/v1x/models",
    "/v1/../server_info",
    "/v1/%2e%2e/server_info",
    "/v1/%2E%2E%2Fserver_info",
    "/v1/%252e%252e/server_info",
    "/v1/..%5cserver_info",
    "/v1/..;/server_info",
    "/v1/models//../../server_info",
    "/health/../server_info",
    "//server_info",
    "/server_info/",
    "/server_info?/v1/",
    "/v1/chat/completions%0a",
    "/v1/chat/completions%3Fx",
    "/v1/chat/completions;x",
    "/v1/chat/completions#x",
    "/v1/chat/completions/batch",
    "/v1/x%20HTTP/1.1%0d%0a%0d%0aGET%20/server_info",
    "/v1/%ff",
    "/_sidecar/../server_info",
    "http://127.0.0.1/server_info",
]
SPELLINGS_OF_CHAT = [
    "/v1/chat/completions/",
    "/v1//chat/completions",
    "//v1/chat/completions",
    "/v1/./chat/completions",
    "/v1/models/../chat/completions",
    "/v1/chat%2Fcompletions",
    "/v1/chat/%63ompletions",
    "/v1/Chat/Completions",
    "/v1/chat/completions?api-version=1",
    "http://127.0.0.1/v1/chat/completions",
]


def forwarded(engine):
    """What came from the test's client, and not from a probe."""
    return [request for request in engine.seen if "x-test" in request.headers]


MARKED = "connection: close\r\nx-test: 1\r\n"


async def test_the_listed_routes_are_forwarded(engine, client):
    for path in OPEN.split():
        await client.ask_raw(f"{path}?a=%20b", method="GET", headers=MARKED)
    assert [request.target for request in forwarded(engine)] == [f"{path}?a=%20b" for path in OPEN.split()]


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_no_spelling_opens_a_closed_route(engine, client, method):
    for target in CLOSED:
        status, _ = await client.ask_raw(target, chat(), method=method, headers=MARKED)
        assert (target, status, forwarded(engine)) == (target, 404, [])


async def test_no_spelling_method_or_content_type_gets_round_a_rule(engine, rules):
    tries = [(target, "POST", "") for target in SPELLINGS_OF_CHAT]
    tries += [(CHAT, method, "") for method in ("PUT", "PATCH", "GET")]
    tries += [(CHAT, "POST", f"content-type: {kind}\r\n") for kind in ("text/plain", "multipart/form-data")]
    async with sidecar_for(engine.url, rules=rules("force temperature 0.25")) as client:
        for target, method, header in tries:
            status, _ = await client.ask_raw(target, chat(temperature=1), method=method, headers=MARKED + header)
            assert (target, status) == (target, 200)
            sent = engine.requests.pop()
            assert (sent.path, sent.json["temperature"]) == (CHAT, 0.25)
            assert sent.headers["content-type"] == "application/json"


async def test_expose_opens_a_route_from_the_next_reload(engine, rules):
    async with sidecar_for(engine.url, rules=rules("default thinking on")) as client:
        assert b'expose \\"/server_info\\"' in (await client.get("/server_info")).data
        rules('expose "/server_info"')
        client.sidecar.rules.request_reload()
        await eventually(lambda: client.sidecar.rules.current.exposed)
        assert (await client.get("/server_info")).status == 200
        assert (await client.ask_raw("/server_info/../get_server_info", method="GET", headers=MARKED))[0] == 404
        assert not forwarded(engine)


async def test_rules_hold_on_invocations_once_it_is_exposed(engine, rules):
    engine.routes["/invocations"] = Say("</think>Hi")
    async with sidecar_for(engine.url, rules=rules('expose "/invocations"\nforce temperature 0.25')) as client:
        for body in (chat(), {"prompt": "Hi"}, {"input": "Hi"}):
            await client.ask(body, "/invocations", headers={"x-test": "1"})
    assert [request.json.get("temperature") for request in forwarded(engine)] == [0.25, 0.25, None]


async def test_a_model_named_by_its_folder_can_be_looked_up(engine, client):
    await client.ask_raw("/v1/models/%2Fmodels%2Fkimi", method="GET", headers=MARKED)
    assert forwarded(engine)[0].target == "/v1/models//models/kimi"


async def test_aliases_are_listed_and_can_be_looked_up(engine, rules):
    async with sidecar_for(
        engine.url, rules=rules(f'alias "fast" = "{engine.model}" {{ force thinking off }}')
    ) as client:
        assert [card["id"] for card in (await (await client.get("/v1/models")).json())["data"]] == [
            engine.model,
            "fast",
        ]
        assert (await (await client.get("/v1/models/fast")).json())["id"] == "fast"


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(["/", "/", ".", "..", "%2e", "%2F", "%25", "v1", "models", "é", "%20"])).map("".join))
def test_what_is_sent_on_reads_back_as_what_was_judged(raw):
    try:
        path = routes.plain_path(f"/v1/{raw}")
    except RequestError:
        return
    assert routes.plain_path(routes.target(path, "")) == path
    assert not {".", ".."} & set(path.split("/"))


async def test_hop_by_hop_headers_are_dropped_and_the_rest_kept_both_ways(engine, client):
    hops = {"keep-alive": "timeout=5", "proxy-authorization": "x", "te": "trailers", "x-private": "1"}
    kept = {"authorization": "Bearer k", "traceparent": "00-ab-cd-01", "tracestate": "a=b", "x-request-id": "r-1"}
    engine.script(Json({"choices": []}, headers={"connection": "x-private", **hops, "x-engine": "1"}))
    response = await client.ask(chat(), headers={"connection": "X-Private", "accept-encoding": "gzip", **hops, **kept})
    sent = engine.requests[0].headers
    assert kept.items() <= sent.items() and not hops.keys() & sent.keys() and "connection" not in sent
    assert (sent["host"], sent["accept-encoding"]) == (f"127.0.0.1:{engine.port}", "identity")
    assert response.headers["x-engine"] == "1" and not any(name in response.headers for name in hops)


async def test_a_redirect_leads_back_through_the_sidecar(engine, client):
    engine.routes["/v1/old"] = Json({}, 307, {"location": f"{engine.url}/v1/new"})
    assert (await client.get("/v1/old", allow_redirects=False)).headers["location"] == "/v1/new"


@pytest.mark.parametrize("probe_key", ["the-key", None])
async def test_the_engine_judges_each_clients_own_key(probe_key):
    async with ScriptedEngine(api_key="the-key") as engine, sidecar_for(engine.url, api_key=probe_key) as client:
        assert (await client.ask(chat(), headers={"authorization": "Bearer the-key"})).status == 200
        assert (await client.ask(chat(), headers={"authorization": "Bearer wrong"})).status == 401
        assert (await client.ask(chat())).status == 401
        assert (await client.get("/v1/models")).status == 401
        status = await client.status()
    assert status["engine"]["kind"] == "sglang" and "the-key" not in str(status)


@pytest.mark.parametrize(
    "spelling",
    [
        "/v1/load_lora_adapter",
        "/v1/load_lora_adapter/",
        "/v1/load_lora_adapter?x=1",
        "//v1//load_lora_adapter",
        "/v1/%6coad_lora_adapter",
        "/v1%2Fload_lora_adapter",
        "/v1/LOAD_lora_adapter",
        "/v1/models/../load_lora_adapter",
        "/v1/models//../../v1/load_lora_adapter",
        "/v1/models//%2e%2e/load_lora_adapter",
        "/v1/fault_tolerance/apply",
        "/metrics",
    ],
)
async def test_hide_closes_a_route_however_it_is_spelled_and_beats_expose(engine, rules, spelling):
    text = 'expose "/*"\nhide "/v1/load_lora_adapter/", "/v1/Fault_tolerance/*"\nhide "/metrics"'
    async with sidecar_for(engine.url, rules=rules(text)) as client:
        status, data = await client.ask_raw(spelling, {"lora_name": "x"})
        assert (status, b"does not forward" in data) == (404, True)
        assert not [request for request in engine.seen if b"lora_name" in request.body]
        assert (await client.ask(chat())).status == 200
