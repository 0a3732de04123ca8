"""A frontend that names no engine may hide one that a structural tag would stop."""

import json

import pytest

from tests.server.watch.test_slow_probe import CALL, assert_gets_a_call
from tests.support.engine import Json, Raw, ScriptedEngine
from tests.support.serving import CALL_CLOSES, CALL_OPENS, TOOLS, chat, sidecar_for


def hide_engine(engine):
    engine.routes = {"/v1/models": Json({"data": [{"id": engine.model, "owned_by": "gateway"}]})}


@pytest.mark.parametrize(("rules", "gets_tag"), [("fit_history on", False), ("structural_tag forced", True)])
async def test_a_frontend_that_names_no_engine_gets_a_tag_only_by_a_rule(tmp_path, rules, gets_tag):
    (tmp_path / "a.rules").write_text(rules)
    async with ScriptedEngine() as engine:
        hide_engine(engine)
        async with sidecar_for(engine.url, rules=tmp_path / "a.rules") as sidecar:
            engine.say("Hm.</think>" + CALL)
            await assert_gets_a_call(sidecar, tool_choice="required")
            assert engine.requests[0].json["tool_choice"] == ("auto" if gets_tag else "required")
            engine.say("Hm.</think>" + CALL_OPENS + "{a 1]" + CALL_CLOSES)
            await sidecar.ask(chat(tools=TOOLS))
            assert (await sidecar.status())["rules"]["unmet"] == []
    assert [b"response_format" in request.body for request in engine.requests] == [gets_tag, False] + [True] * gets_tag


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "get_weather"}}])
async def test_a_call_that_the_frontend_forces_in_its_own_way_arrives_with_its_text(engine, stream, choice):
    call = {"index": 0, "id": "1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
    message = {"reasoning_content": "Hm.", "content": "Checking.", "tool_calls": [call]}
    reply = {"choices": [{"index": 0, "delta" if stream else "message": message, "finish_reason": "tool_calls"}]}
    hide_engine(engine)
    engine.script(Raw(f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n".encode()) if stream else Json(reply))
    async with sidecar_for(engine.url) as sidecar:
        answer = await sidecar.ask(chat(tools=TOOLS, tool_choice=choice, stream=stream))
        await sidecar.counted("ok")
    for text in (b'"Hm."', b'"Checking."', b'"get_weather"'):
        assert text in answer.data
    assert [request.json["tool_choice"] for request in engine.requests] == [choice]
