"""Finds out which engine is at a URL, and asks that engine's prober and its template the rest."""

import asyncio
import re
from dataclasses import replace

from sidecar.engines.blocks import probe_blocks
from sidecar.engines.client import Answer, Client, bearer, new_session
from sidecar.engines.engine import Engine
from sidecar.engines.histories import Histories, probe_histories
from sidecar.engines.prober import Prober
from sidecar.engines.registry import PROBERS
from sidecar.jsonio import Json
from sidecar.learn import Learned, collect, learn

_RENDERINGS_AT_ONCE = 4

# The wordings of SGLang 1.0.1, and of vLLM 0.35 for a text model and for a kind that a model lacks.
_NOT_TAKEN = re.compile(r"only supports text input|is not a multimodal model|At most 0 \w+\(s\)")
_MEDIA = {
    "image/png": ("image_url", "input_image"),
    "audio/wav": ("audio_url", "input_audio"),
    "video/mp4": ("video_url",),
}
_MADE_UP = "sidecar_probe"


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
    prober = await _identify(client, kind)
    if prober is None:  # it may hide a vLLM that a structural tag would make exit
        return Engine(roots=client.roots, context_length=client.context_length, takes_tags=False, tags_need_rule=True)
    engine = await prober.first_facts()
    unwatched = type(prober)(client.unwatched())
    thinking, off_prompt = engine.spelling.thinking_kwargs("on"), engine.prompts.get("off", "")
    blocks = await probe_blocks(prober.render_sample, unwatched.tokenize_text, thinking, off_prompt)
    histories = await probe_histories(prober.render_sample, thinking)
    histories = await with_parts(histories, unwatched.client, engine.release.content_parts)
    return replace(engine, histories=histories, blocks=blocks)


async def complete_facts(client: Client, engine: Engine) -> Engine:
    """Settles provisional facts by generating a few tokens, which can take minutes on a busy engine."""
    prober = _prober_for(client, engine.kind)
    return await prober.complete(engine) if prober else engine


def with_models(engine: Engine, client: Client) -> Engine:
    """The same facts for a new list of models, so that an adapter gets its rules before a busy engine is probed."""
    roots = client.roots
    for card in client.cards:
        name, parent = card["id"], str(card.get("parent"))
        roots[name] = engine.roots.get(name) or engine.roots.get(parent) or roots[name]
    return replace(engine, roots=roots)


async def probe_rendering(client: Client, kind: str = "auto") -> Engine:
    """Only the facts that `learn_format` needs. Unlike a whole probe, this never generates."""
    prober = await _identify(client, kind)
    if prober is None:
        return Engine(roots=client.roots)
    greetings = await prober.greetings()
    return Engine(prober.product, roots=client.roots, takes_mode_word=greetings.takes_mode_word)


async def learn_format(client: Client, engine: Engine) -> Learned:
    """Has the first model's template render some turns. Nothing is generated, and no adapter is loaded."""
    if not engine.is_recognised or not engine.models:
        titles = " and ".join(prober.product.title for prober in PROBERS.values())
        return Learned(f"only {titles} can be asked to render a chat")
    turnstile = asyncio.Semaphore(_RENDERINGS_AT_ONCE)

    async def rendered(request: Json) -> str | None:
        async with turnstile:
            return await render(client, engine, {"model": engine.models[0], **request})

    renderings = await collect(rendered, engine.spelling.thinking_kwargs("on"), engine.spelling.thinking_kwargs("off"))
    return await asyncio.to_thread(learn, renderings)


async def render(client: Client, engine: Engine, request: Json) -> str | None:
    """The prompt that a chat request becomes, if the engine can say."""
    prober = _prober_for(client, engine.kind)
    return await prober.render(request) if prober else None


async def detokenize(client: Client, engine: Engine, tokens: list[int]) -> str | None:
    """The text of these tokens, special ones included, if the engine can say."""
    prober = _prober_for(client, engine.kind)
    return await prober.detokenize(tokens) if prober else None


def _prober_for(client: Client, kind: str) -> Prober | None:
    return PROBERS[kind](client) if kind in PROBERS else None


async def _identify(client: Client, kind: str) -> Prober | None:
    await client.list_models()
    if kind != "auto":
        return _prober_for(client, kind)
    probers = [prober(client) for prober in PROBERS.values()]
    owner = str(client.cards[0].get("owned_by")) if client.cards else ""
    for prober in probers:
        if owner.startswith(prober.product.kind):  # vLLM's Rust frontend says vllm-frontend-rs
            return prober
    for prober in probers:
        if await prober.recognises():
            return prober
    return None


async def with_parts(histories: Histories, client: Client, read_parts: tuple[str, ...]) -> Histories:
    """`read_parts` are the types that the release reads. One of each kind is tokenized, and nothing is generated.

    The parts hold no real picture or sound, so nothing is processed or cached. A model that takes them fails on the
    data instead, which is why only the engine's own words count as a refusal.
    """
    if not histories.taken:
        return histories  # the engine renders no chat
    refused: set[str] = set()
    for media_type, names in _MEDIA.items():
        answer = await _tokenize_part(client, {"type": names[0], names[0]: {"url": f"data:{media_type};base64,AAAA"}})
        if _NOT_TAKEN.search(answer.error):
            refused.update(names)
    refuses_others = (await _tokenize_part(client, {"type": _MADE_UP})).status in (400, 422)
    known = read_parts if refuses_others else ()
    return replace(histories, refused_parts=frozenset(refused), known_parts=frozenset(known))


async def _tokenize_part(client: Client, part: Json) -> Answer:
    return await client.post("/tokenize", client.greeting({"messages": [{"role": "user", "content": [part]}]}))
