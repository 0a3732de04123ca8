"""The probe's reading of each engine's answers. tests/real checks that the real ones answer this way."""

import json

import pytest

from sidecar.engines.probe import probe_url
from sidecar.errors import EngineError, EngineLockedError
from tests.support.engine import Json, Raw, ScriptedEngine


def as_vllm(engine, *, reasoning, tools, gate=None, owner="vllm"):
    """Makes a scripted engine answer the probe as vLLM 0.35 does under these flags."""
    gate = reasoning if gate is None else gate

    async def chat(request, wire):
        asked = request.json
        if asked.get("tool_choice") == "auto":
            refusal = "max_tokens is too large" if tools else "requires --enable-auto-tool-choice to be set"
            return await Json({"error": {"message": refusal}}, 400)(request, wire)
        text = "@" if "response_format" in asked and not gate else "Hm"
        message = {"reasoning" if reasoning else "content": text}
        usage = {"completion_tokens_details": {"reasoning_tokens": 1} if reasoning else None}
        return await Json({"choices": [{"message": message}], "usage": usage})(request, wire)

    engine.script(chat)
    engine.routes = {
        "/version": Json({"version": "0.35.0"}),
        "/v1/models": Json({"data": [{"id": "default", "root": "/models/x", "owned_by": owner}]}),
    }


async def test_sglang_names_its_flags_and_generates_nothing():
    async with ScriptedEngine(reasoning_parser="kimi_k2", enable_strict_thinking=True) as engine:
        found = await probe_url(engine.url)
    assert found.describe() == "SGLang 1.0.1: reasoning parser kimi_k2, no tool parser, gates grammars"
    assert (found.has_budget, found.context_length, engine.requests) == (True, 4096, [])


async def test_sglang_0_5_9_names_them_beside_its_key_which_is_not_kept():
    async with ScriptedEngine() as engine:
        engine.routes["/model_info"] = Json({"model_path": "/models/x"})
        info = {"version": "0.5.9", "api_key": "sk-secret", "reasoning_parser": None, "tool_call_parser": "qwen"}
        engine.routes["/server_info"] = Json(info)
        found = await probe_url(engine.url)
    assert (found.tool_parser, found.gate, found.takes_tags, found.takes_token_ids) == ("qwen", False, False, False)
    assert "sk-secret" not in repr(found) + json.dumps(found.facts())


async def test_a_backend_other_than_xgrammar_takes_no_tags():
    async with ScriptedEngine(grammar_backend="outlines") as engine:
        assert (await probe_url(engine.url)).describe().endswith("takes no structural tags")


@pytest.mark.parametrize(("reasoning", "gate"), [(False, False), (True, True), (True, False)])
@pytest.mark.parametrize("tools", [False, True])
async def test_vllm_is_read_from_its_behaviour(reasoning, gate, tools):
    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=reasoning, tools=tools, gate=gate)
        found = await probe_url(engine.url)
    assert (found.name, found.parses_reasoning, found.parses_tools) == ("vLLM 0.35.0", reasoning, tools)
    assert (found.gate, found.roots) == (gate, {"default": "/models/x"})


@pytest.mark.parametrize("owner", ["vllm-frontend-rs", "acme"])
async def test_vllm_under_another_owners_name(owner):
    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=True, tools=True, owner=owner)
        assert (await probe_url(engine.url)).kind == "vllm"


@pytest.mark.parametrize("answer", [Json({}, 404), Json([1]), Raw(b"<html>", content_type="text/html")])
@pytest.mark.parametrize("kind", ["auto", "sglang", "vllm"])
async def test_a_route_that_is_missing_or_strange_leaves_its_facts_unknown(answer, kind):
    async with ScriptedEngine() as engine:
        engine.routes = dict.fromkeys(engine.routes, answer)
        engine.script(answer)
        found = await probe_url(engine.url, kind)
    assert (found.gate, found.parses_reasoning, found.models, found.prompts) == (None, None, (), {})


async def test_a_busy_vllm_is_not_guessed_at():
    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=True, tools=True)
        engine.script(Json({}, 503))
        with pytest.raises(EngineError, match="503"):
            await probe_url(engine.url)


async def test_a_key():
    async with ScriptedEngine(api_key="sk-1") as engine:
        with pytest.raises(EngineLockedError):
            await probe_url(engine.url)
        assert (await probe_url(engine.url + "/v1/", api_key="sk-1\n")).gate is False
