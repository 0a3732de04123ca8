"""The facts stay current while the engine starts late, restarts with other flags, or wants a key."""

import logging

from tests.support.engine import ScriptedEngine
from tests.support.serving import TOOLS, chat, eventually, sidecar_for

REQUIRED = chat(tools=TOOLS, tool_choice="required")


async def test_the_sidecar_may_start_first_and_says_in_one_line_what_it_found(caplog):
    caplog.set_level(logging.INFO, "sidecar.engine")
    async with ScriptedEngine() as engine:
        await engine.stop()
        async with sidecar_for(engine.url, wait=False) as sidecar:
            assert not await sidecar.is_ready()
            await engine.start()
            await eventually(sidecar.is_ready)
    assert [line for line in caplog.messages if "SGLang" in line] == [
        "SGLang 1.0.1: no reasoning parser, no tool parser, does not gate grammars;"
        " 'moonshotai/Kimi-K2.6' gets reasoning_parser kimi_k2, tool_parser kimi_k2"
    ]


async def test_the_first_request_after_a_restart_is_planned_for_the_new_flags():
    async with ScriptedEngine() as first, sidecar_for(first.url) as sidecar:
        await sidecar.ask(REQUIRED)
        await first.stop()
        await eventually(lambda: not sidecar.sidecar.watch.up)
        async with ScriptedEngine(port=first.port, reasoning_parser="kimi_k2") as second:
            await sidecar.ask(REQUIRED)
    assert [engine.requests[0].json["require_reasoning"] for engine in (first, second)] == [False, True]


async def test_a_keyed_engine_is_ready_and_is_probed_with_the_first_key_that_it_accepts():
    async with ScriptedEngine(api_key="sk-1") as engine, sidecar_for(engine.url) as sidecar:
        assert (await sidecar.ask(REQUIRED, headers={"Authorization": "Bearer sk-wrong"})).status == 401
        assert (await sidecar.status())["engine"]["gate"] is None
        await sidecar.ask(REQUIRED, headers={"Authorization": "Bearer sk-1"})
        assert engine.requests[0].json["require_reasoning"] is False
        assert (await sidecar.ask(REQUIRED)).status == 401


async def test_another_familys_reasoning_parser_earns_a_pointer_to_the_doctor(caplog):
    caplog.set_level(logging.INFO, "sidecar.engine")
    async with ScriptedEngine(reasoning_parser="mistral") as engine, sidecar_for(engine.url):
        assert "sidecar doctor" in caplog.text
