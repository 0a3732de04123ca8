"""The probe's reading of each engine's answers. tests/real checks that the real ones answer this way."""

import json

import pytest

from sidecar.body import Body
from sidecar.engines import PROBE_TEXT, Engine, product_of
from sidecar.engines.probe import probe_url
from sidecar.errors import EngineError, EngineLockedError
from tests.support.engine import Json, Raw, ScriptedEngine


def as_vllm(
    engine, *, reasoning, tools, gate=None, owner="vllm", version="0.35.0", refusal=lambda asked: None, lifts=False
):
    """Makes a scripted engine answer the probe as vLLM does under these flags.

    `refusal` gives a request's 400. `lifts`: `include_reasoning: false` lifts the gate.
    """
    gate = reasoning if gate is None else gate

    def usual_refusal(asked):
        too_long = "max_tokens is too large" if asked["max_tokens"] > 4096 else None
        lacks_parser = asked.get("tool_choice") == "auto" and not tools
        if owner == "vllm-frontend-rs":
            return too_long or (lacks_parser and "tool parsing is disabled by frontend configuration")
        if "structured_outputs" in asked:
            return "Failed to convert the grammar from GBNF to Lark"
        return "requires --enable-auto-tool-choice to be set" if lacks_parser else too_long

    async def chat(request, wire):
        asked = request.json
        if error := refusal(asked) or usual_refusal(asked):
            return await Json({"error": {"message": error}}, 400)(request, wire)
        is_lifted = lifts and asked.get("include_reasoning") is False
        text = "@" if "response_format" in asked and (is_lifted or not gate) else "Hm"
        message = {"reasoning" if reasoning else "content": text}
        if asked.get("stream"):
            event = json.dumps({"choices": [{"delta": message}]})
            return await Raw(f"data: {event}\n\n".encode(), content_type="text/event-stream")(request, wire)
        usage = {"completion_tokens_details": {"reasoning_tokens": 1} if reasoning else None}
        if version not in (
            "0.35.0",
            "0.36.0",
            "9.0.0",
        ):  # and the one token was an opener, which an old parser leaves in `content`
            message, usage = {"content": "<think>"}, {"completion_tokens": 1}
        return await Json({"choices": [{"message": message}], "usage": usage})(request, wire)

    engine.script(chat)
    engine.routes = {
        "/version": Json({"version": version}),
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
    assert (found.tool_parser, found.gate, found.release.takes_token_ids) == ("qwen", False, False)
    assert (found.takes_tags, found.basic_tags_only) == (True, True)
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


@pytest.mark.parametrize("tools", [False, True])
async def test_the_rust_frontend_checks_the_length_before_the_parser(tools):
    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=False, tools=tools, owner="vllm-frontend-rs")
        assert (await probe_url(engine.url)).parses_tools is tools


@pytest.mark.parametrize(
    "refusal",
    [
        lambda asked: "chat_template_kwargs" in asked and "chat_template is not supported for Mistral tokenizers.",
        lambda asked: asked.get("reasoning_effort") == "none" and "Harmony does not support reasoning_effort='none'",
    ],
)
async def test_a_vllm_that_never_checks_for_its_tool_parser_is_not_said_to_have_one(refusal):
    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=True, tools=True, refusal=refusal)
        found = await probe_url(engine.url)
    assert (found.parses_reasoning, found.parses_tools) == (True, None)


async def test_a_vllm_whose_template_refuses_our_thinking_mode_is_probed_without_it():
    def refusal(asked):
        return "thinking_mode" in asked.get("chat_template_kwargs", {}) and "Invalid thinking_mode `enabled`"

    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=True, tools=True, refusal=refusal)
        found = await probe_url(engine.url)
    assert found.spelling.thinking_kwargs("off") == {"thinking": False, "enable_thinking": False}
    assert (found.gate, found.takes_tags) == (True, True)
    assert not any(request.json.get("reasoning_effort") == "high" for request in engine.requests)


@pytest.mark.parametrize("version", ["0.17.1", "0.27.1", "0.1.dev1+g1234", "dev", None])
@pytest.mark.parametrize("reasoning", [False, True])
async def test_an_old_or_unknown_vllm_is_sent_no_tag_and_its_usage_is_not_trusted(version, reasoning):
    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=reasoning, tools=True, version=version)
        found = await probe_url(engine.url)
    assert (found.parses_reasoning, found.gate, found.takes_tags) == (reasoning, reasoning, False)
    assert not any("response_format" in request.json for request in engine.requests)


@pytest.mark.parametrize(("version", "basic"), [("0.17.1", True), ("0.34.0", False)])
async def test_an_old_vllm_takes_tags_once_it_is_pinned_to_xgrammar(version, basic):
    def as_xgrammar(asked):
        return "structured_outputs" in asked and "Invalid grammar specification."

    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=True, tools=True, version=version, refusal=as_xgrammar)
        found = await probe_url(engine.url)
    assert (found.takes_tags, found.basic_tags_only) == (True, basic)


@pytest.mark.parametrize(
    ("engine", "efforts"),
    [
        (Engine(product_of("sglang"), version="0.5.9"), ("low", "medium", "high")),
        (Engine(product_of("sglang"), version="0.5.10.post1"), ("none", "low", "medium", "high")),
        (Engine(product_of("sglang"), version="0.0.0.dev1"), ()),
        (Engine(product_of("vllm"), version="0.17.1"), ("low", "medium", "high")),
        (Engine(product_of("vllm"), version="0.20.2+cu128"), ("none", "low", "medium", "high")),
    ],
)
def test_each_release_has_its_efforts(engine, efforts):
    assert engine.release.efforts == efforts


@pytest.mark.parametrize("answer", [Json({}, 404), Json([1]), Raw(b"<html>", content_type="text/html")])
@pytest.mark.parametrize("kind", ["auto", "sglang", "vllm"])
async def test_a_route_that_is_missing_or_strange_leaves_its_facts_unknown(answer, kind):
    async with ScriptedEngine() as engine:
        engine.routes = dict.fromkeys(engine.routes, answer)
        engine.script(answer)
        found = await probe_url(engine.url, kind)
    assert (found.gate, found.parses_reasoning, found.models, found.prompts) == (None, None, (), {})


@pytest.mark.parametrize(
    ("version", "lifts", "is_relied_on"),
    [("0.35.0", True, True), ("0.36.0", False, False), ("9.0.0", False, False), ("9.0.0", True, True)],
)
async def test_a_newer_vllm_is_relied_on_to_lift_its_gate_only_if_the_probe_saw_it(version, lifts, is_relied_on):
    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=True, tools=True, version=version, lifts=lifts)
        assert (await probe_url(engine.url)).hiding_reasoning_lifts_gate is is_relied_on


@pytest.mark.parametrize(
    ("version", "reads_ids", "brings"), [("0.35.0", False, True), ("0.36.0", True, True), ("0.36.0", False, False)]
)
async def test_token_ids_are_the_prompt_unless_vllm_was_seen_to_ignore_them(version, reads_ids, brings):
    def refusal(asked):
        return reads_ids and "kv_transfer_params" in asked and "must be a non-empty list of non-negative integers."

    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=True, tools=True, version=version, refusal=refusal)
        found = await probe_url(engine.url)
    assert found.spelling.brings_prompt(Body(b'{"kv_transfer_params": {"prompt_token_ids": [1]}}')) is brings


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


@pytest.mark.parametrize(
    ("prompt", "endings"),
    [("<think>", {(3,): "on", (5,): "off"}), ("assistant\n", {(2, 3): "on", (4, 5): "off"})],
)
async def test_vllm_shows_the_tokens_that_end_a_prompt_in_each_mode(prompt, endings):
    async def tokenize(request, wire):
        is_off = request.json.get("chat_template_kwargs", {}).get("thinking") is False
        await Json({"tokens": [1, 2, 3, 4, 5] if is_off else [1, 2, 3]})(request, wire)

    async with ScriptedEngine() as engine:
        as_vllm(engine, reasoning=False, tools=False)
        engine.routes |= {"/tokenize": tokenize, "/detokenize": Json({"prompt": PROBE_TEXT + prompt})}
        assert (await probe_url(engine.url)).endings == endings
