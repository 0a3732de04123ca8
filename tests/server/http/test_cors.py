"""A page can read the sidecar's own errors just when it can read the engine's."""

import pytest

from tests.support.engine import Json
from tests.support.serving import chat, eventually, sidecar_for

PAGE, OTHER = "https://app.example", "https://other.example"
ALLOW = "access-control-allow-origin"


def allow(engine, origins):
    answer = engine.script_for

    def script_for(request):
        script, origin = answer(request), request.headers.get("origin")
        if request.method != "OPTIONS":
            return script
        if origins == "*":
            return Json("OK", headers={ALLOW: "*"})
        return Json("OK", headers={ALLOW: origin}) if origin in origins else Json("Disallowed CORS origin", 400)

    engine.script_for = script_for


@pytest.mark.parametrize(("origins", "seen"), [("*", ["*", "*"]), ([PAGE], [PAGE, None]), ([], [None, None])])
async def test_own_errors_carry_the_engines_permission_also_while_it_is_down(engine, origins, seen):
    async def permissions(status, **request):
        replies = [await client.ask(**request, headers={"origin": origin}) for origin in (PAGE, OTHER)]
        assert {reply.status for reply in replies} == {status}
        return [reply.headers.get(ALLOW) for reply in replies]

    allow(engine, origins)
    async with sidecar_for(engine.url) as client:
        assert await permissions(400, data=b"{") == seen
        assert await permissions(404, path="/closed") == seen
        assert ALLOW not in (await client.ask(data=b"{")).headers
        await engine.stop()
        assert await permissions(502, body=chat()) == seen


async def test_a_page_that_first_calls_while_the_engine_is_down_passes_its_preflight(engine):
    allow(engine, "*")
    asks = {"origin": PAGE, "access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    async with sidecar_for(engine.url) as client:
        await eventually(lambda: any(request.method == "OPTIONS" for request in engine.seen))
        await client.ask(chat())
        await engine.stop()
        preflight = await client.ask(method="OPTIONS", headers=asks)
    assert (preflight.status, preflight.headers[ALLOW]) == (204, "*")
    assert preflight.headers["access-control-allow-headers"] == "authorization"
