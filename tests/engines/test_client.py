"""How the probe's client reads an engine's answers."""

import pytest

from sidecar.engines.client import Client, ProbeClient, new_session
from sidecar.errors import EngineError, EngineLockedError
from tests.support.engine import Json, Raw, ScriptedEngine


@pytest.fixture
async def engine():
    async with ScriptedEngine() as started:
        yield started


@pytest.fixture
async def session():
    async with new_session() as opened:
        yield opened


async def test_an_adapter_has_the_weights_of_its_parent(engine, session):
    cards = [{"id": "base", "root": "/weights", "max_model_len": 8}, {"id": "lora", "parent": "base"}, {"id": 5}]
    engine.routes["/v1/models"] = Json({"data": cards})
    client = Client(session, f"{engine.url}/v1/")
    await client.list_models()
    assert client.roots == {"base": "/weights", "lora": "/weights"}
    assert client.context_length == 8


@pytest.mark.parametrize(
    ("status", "error", "words"),
    [(403, EngineLockedError, "wants an API key"), (429, EngineError, "HTTP 429"), (503, EngineError, "HTTP 503")],
)
async def test_an_engine_that_lists_no_models_is_an_error_that_says_why(engine, session, status, error, words):
    engine.routes["/v1/models"] = Json({}, status)
    with pytest.raises(error, match=words):
        await Client(session, engine.url).list_models()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Json({"message": "No"}, 400), "No"),
        (Json({"error": {"message": "No"}}, 400), "No"),
        (Json([], 400), "HTTP 400"),
        (Raw(b"<html>", content_type="text/html"), ""),
    ],
)
async def test_an_error_is_read_in_either_engines_shape(engine, session, answer, message):
    engine.routes["/tokenize"] = answer
    assert (await Client(session, engine.url).post("/tokenize", {})).error == message


@pytest.mark.parametrize(("status", "failed"), [(404, None), (501, None), (429, "/version"), (500, "/version")])
async def test_a_sick_route_is_noted_unless_it_was_expected_to_fail(engine, session, status, failed):
    engine.routes["/version"] = Json({}, status)
    client = ProbeClient(session, engine.url)
    await client.unwatched().get("/version")
    assert client.failed_route is None
    await client.get("/version")
    assert client.failed_route == failed
