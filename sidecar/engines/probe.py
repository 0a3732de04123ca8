"""Finds out which engine is at a URL, and hands over to that engine's own probe."""

import asyncio
from dataclasses import replace
from functools import partial

from sidecar.engines import KINDS
from sidecar.engines.base import Engine
from sidecar.engines.blocks import probe_blocks
from sidecar.engines.client import Client, bearer, new_session, thinking_fields
from sidecar.engines.histories import probe_histories
from sidecar.engines.parts import with_parts
from sidecar.engines.probes import sglang, vllm
from sidecar.engines.vllm import VLLM
from sidecar.jsonio import Json
from sidecar.learn import Learned, collect, learn

_MODULES = {"sglang": sglang, "vllm": vllm}
_RENDERINGS_AT_ONCE = 4


async def probe_url(url: str, kind: str = "auto", api_key: str | None = None) -> Engine:
    async with new_session() as session:
        return await probe(Client(session, url, bearer(api_key)), kind)


async def probe(client: Client, kind: str = "auto") -> Engine:
    """All that can be found out. A server takes the steps apart, so that no request waits for the later ones."""
    engine = await complete_facts(client, await probe_facts(client, kind))
    return replace(engine, learned=await learn_format(client, engine))


async def probe_facts(client: Client, kind: str = "auto") -> Engine:
    """What is known without waiting for the model. A route that is missing only leaves a fact unknown.

    Raises EngineError when the engine does not answer.
    """
    await client.list_models()
    if kind == "auto":
        kind = await _identify(client)
    if module := _MODULES.get(kind):
        engine: Engine = await module.probe(client)
        render_sample = partial(_render_sample, client, engine)
        tokenize = partial(module.tokenize_text, client.unwatched())
        blocks = await probe_blocks(
            render_sample, tokenize, engine.thinking_kwargs("on"), engine.prompts.get("off", "")
        )
        histories = await with_parts(await probe_histories(render_sample), client.unwatched(), kind)
        return replace(engine, histories=histories, blocks=blocks)
    # It may hide a vLLM that a structural tag would make exit.
    return Engine(roots=client.roots, context_length=client.context_length, takes_tags=False, tags_need_rule=True)


async def complete_facts(client: Client, engine: Engine) -> Engine:
    """Settles provisional facts by generating a few tokens, which can take minutes on a busy engine."""
    return await vllm.complete(client, engine) if isinstance(engine, VLLM) else engine


async def probe_rendering(client: Client, kind: str = "auto") -> Engine:
    """Only the facts that `learn_format` needs. Unlike a whole probe of vLLM, this generates nothing."""
    await client.list_models()
    if kind == "auto":
        kind = await _identify(client)
    engine = KINDS.get(kind, Engine)(roots=client.roots)
    for with_mode_word in (True, False):
        if await render(client, engine, client.greeting(thinking_fields("on", with_mode_word))) is not None:
            return replace(engine, takes_mode_word=with_mode_word)
    return engine


async def learn_format(client: Client, engine: Engine) -> Learned:
    """Has the first model's template render some turns. Nothing is generated, and no adapter is loaded."""
    if engine.kind not in _MODULES or not engine.models:
        return Learned("only SGLang and vLLM can be asked to render a chat")
    turnstile = asyncio.Semaphore(_RENDERINGS_AT_ONCE)

    async def rendered(request: Json) -> str | None:
        async with turnstile:
            return await render(client, engine, {"model": engine.models[0], **request})

    renderings = await collect(rendered, engine.thinking_kwargs("on"), engine.thinking_kwargs("off"))
    return await asyncio.to_thread(learn, renderings)


async def render(client: Client, engine: Engine, request: Json) -> str | None:
    """The prompt that a chat request becomes, if the engine can say."""
    module = _MODULES.get(engine.kind)
    return await module.render(client, request) if module else None


async def detokenize(client: Client, engine: Engine, tokens: list[int]) -> str | None:
    """The text of these tokens, special ones included, if the engine can say."""
    module = _MODULES.get(engine.kind)
    return await module.detokenize(client, tokens) if module else None


async def _render_sample(client: Client, engine: Engine, members: Json) -> str | None:
    """A template that fails on a sample can make the engine answer 500, which is then no sign of a sick engine."""
    return await render(client.unwatched(), engine, client.greeting(members))


async def _identify(client: Client) -> str:
    owner = str(client.cards[0].get("owned_by")) if client.cards else ""
    for kind in ("sglang", "vllm"):
        if owner.startswith(kind):  # vLLM's Rust frontend says vllm-frontend-rs
            return kind
    if "model_path" in (await client.get("/model_info") or {}):
        return "sglang"
    return "vllm" if "version" in (await client.get("/version") or {}) else "unknown"
