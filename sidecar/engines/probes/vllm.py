"""Probes vLLM. No route names its flags, so they are read from a few tiny requests.

No request here leaves a trace in the engine. In particular, no grammar reaches a release that would keep its backend.
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace

from sidecar.engines import releases
from sidecar.engines.client import Answer, Client, thinking_fields
from sidecar.engines.vllm import VLLM
from sidecar.jsonio import Json, as_object, as_objects, as_text, object_in

_TOOL_NAME = "sidecar_probe"
_TOOL: Json = {
    "type": "function",
    "function": {"name": _TOOL_NAME, "description": "Probe", "parameters": {"type": "object", "properties": {}}},
}
_IMPOSSIBLE_LENGTH: Json = {"max_tokens": 10**9}
_IMPOSSIBLE_RANK = {"X-data-parallel-rank": "1000000"}
_REFUSAL_SECONDS = 2.0
_FORCED = "@"  # no model begins a thought with it
_TOKENS_TO_A_THOUGHT = 4  # an opener and a line break may come first
_RUST_FRONTEND = "vllm-frontend-rs"


async def probe(client: Client) -> VLLM:
    """What the frontend shows without the model, so that a full queue cannot delay it. `complete` finds the rest."""
    version = as_text(as_object(await client.get("/version")).get("version")) or None
    prompts = await client.prompts(render, with_mode_word=True)
    takes_mode_word = True
    if not prompts:
        prompts = await client.prompts(render, with_mode_word=False)
        takes_mode_word = not prompts
    parses_tools = await _unless_queued(_parses_tools(client))
    parses_reasoning = await _unless_queued(_takes_a_budget(client)) if releases.vllm_takes_budget(version) else None
    if parses_reasoning is False and parses_tools is not False:
        parses_reasoning = None  # some reasoning parsers take no budget, and such a one is likely beside a tool parser
    return VLLM(
        version=version,
        roots=client.roots,
        context_length=client.context_length,
        parses_reasoning=parses_reasoning,
        parses_tools=parses_tools,
        gate=parses_reasoning,
        takes_tags=not releases.vllm_shares_one_backend(version) or await _is_pinned_to_xgrammar(client),
        basic_tags_only=not releases.vllm_takes_full_tags(version),
        prompts=prompts,
        takes_mode_word=takes_mode_word,
        tools_in_kwargs=parses_tools is False and await _renders_tools_from_kwargs(client),
        is_provisional=True,
    )


async def complete(client: Client, engine: VLLM) -> VLLM:
    """Adds what only a generation shows. Each of these requests waits its turn in the engine's queue."""
    takes_mode_word = engine.takes_mode_word
    thinking = thinking_fields("on", takes_mode_word)
    first = await client.chat(thinking)
    if first.status == 400 and "thinking_mode" in first.error and "Mistral" not in first.error:
        takes_mode_word = False
        thinking = thinking_fields("on", takes_mode_word)
        first = await client.chat(thinking)
    never_checks_for_tool_parser = "Mistral" in first.error
    if first.status == 400:  # Mistral's tokenizer refuses any template argument
        thinking = {"reasoning_effort": "high"}
        first = await client.chat(thinking)

    counts_reasoning = releases.vllm_counts_reasoning(engine.version)
    length = 1 if counts_reasoning else _TOKENS_TO_A_THOUGHT
    chunks = _chunks(await client.chat({**thinking, "stream": True, "max_tokens": length}))
    parses_reasoning = _parses_reasoning(first, chunks, counts_reasoning)
    parses_tools = None if never_checks_for_tool_parser else await _parses_tools(client)
    engine = replace(
        engine,
        parses_reasoning=parses_reasoning,
        parses_tools=parses_tools,
        gate=parses_reasoning,
        fingerprint=as_text(first.json.get("system_fingerprint")) or None,
        forces_usage=any(chunk.get("usage") for chunk in chunks),
        first_token_in=_field_with_text(first.message),
        takes_mode_word=takes_mode_word,
        tools_in_kwargs=parses_tools is False and await _tools_need_kwargs(client),
        is_provisional=False,
    )
    return await _with_grammar_facts(client, engine, thinking) if engine.takes_tags else engine


async def render(client: Client, request: Json) -> str | None:
    """The prompt that a chat request becomes."""
    tokens = (await client.post("/tokenize", request)).json.get("tokens")
    return await detokenize(client, tokens) if tokens else None


async def tokenize_text(client: Client, text: str) -> list[int]:
    answer = await client.post("/tokenize", {"model": client.model, "prompt": text, "add_special_tokens": False})
    tokens = answer.json.get("tokens")
    return tokens if isinstance(tokens, list) else []


async def detokenize(client: Client, tokens: list[int]) -> str | None:
    text = (await client.post("/detokenize", {"model": client.model, "tokens": tokens})).json.get("prompt")
    return text if isinstance(text, str) else None


def _chunks(stream: Answer) -> list[Json]:
    events = (line.removeprefix(b"data:") for line in stream.body.splitlines() if line.startswith(b"data:"))
    return [chunk for event in events if (chunk := object_in(event))]


def _parses_reasoning(first: Answer, chunks: list[Json], counts_reasoning: bool) -> bool | None:
    """Where the usage does not tell, a stream does: some old parsers find no reasoning in a whole reply that is cut."""
    deltas = [as_object(choice.get("delta")) for chunk in chunks for choice in as_objects(chunk.get("choices"))]
    fields_with_text = {_field_with_text(message) for message in (first.message, *deltas)}
    usage = first.json.get("usage")
    if "reasoning" in fields_with_text or as_object(usage).get("completion_tokens_details") is not None:
        return True
    if counts_reasoning and isinstance(usage, dict):
        return False
    if any(_field_with_text(delta) == "content" for delta in deltas):
        return False
    return None


def _field_with_text(message: Json) -> str | None:
    if message.get("reasoning") or message.get("reasoning_content"):
        return "reasoning"
    if as_text(message.get("content")).strip():
        return "content"
    return None


async def _unless_queued(question: Awaitable[bool | None]) -> bool | None:
    """The answer to a question that a refusal settles. None if the frontend has handed it to a busy model instead."""
    try:
        return await asyncio.wait_for(question, _REFUSAL_SECONDS)
    except TimeoutError:
        return None


async def _takes_a_budget(client: Client) -> bool | None:
    """Only a reasoning parser makes it take one. It checks the budget just before the rank, which it then refuses."""
    if _is_rust(client):
        return None
    # Not through `chat`, since a router in front may answer such a rank with a 503, which is no sign of a busy engine.
    request = client.greeting({"max_tokens": 1, "thinking_token_budget": 1})
    answer = await client.unwatched(_IMPOSSIBLE_RANK).post("/v1/chat/completions", request)
    if "--reasoning-parser" in answer.error:
        return False
    return True if "data_parallel_rank" in answer.error else None


async def _parses_tools(client: Client) -> bool | None:
    """vLLM refuses tools when it has no parser for them, except where it never looks."""
    if await _renders_with_harmony(client):
        return None
    offer: Json = {"tools": [_TOOL], "tool_choice": "auto"}
    # The Python frontend checks the parser before the length, so it need not generate. The Rust one does the reverse.
    is_rust = _is_rust(client)
    answer = await client.chat(offer if is_rust else offer | _IMPOSSIBLE_LENGTH)
    if answer.status not in (200, 400):
        return None
    if is_rust:
        return answer.status == 200
    return "--tool-call-parser" not in answer.error and "--enable-auto-tool-choice" not in answer.error


def _is_rust(client: Client) -> bool:
    return any(card.get("owned_by") == _RUST_FRONTEND for card in client.cards)


async def _renders_with_harmony(client: Client) -> bool:
    """That renderer names itself when it refuses this effort."""
    return "Harmony" in (await client.chat({"reasoning_effort": "none", **_IMPOSSIBLE_LENGTH})).error


async def _renders_tools_from_kwargs(client: Client) -> bool:
    """If so, that way is right whether or not `tool_choice: none` would have lost them."""
    prompt = await render(client.unwatched(), client.greeting({"chat_template_kwargs": {"tools": [_TOOL]}}))
    return _TOOL_NAME in (prompt or "")


async def _tools_need_kwargs(client: Client) -> bool:
    usual = await _prompt_of(client, {"tools": [_TOOL], "tool_choice": "none"})
    in_kwargs = await _prompt_of(client, {"chat_template_kwargs": {"tools": [_TOOL]}})
    return _TOOL_NAME in in_kwargs and in_kwargs != usual


async def _prompt_of(client: Client, fields: Json) -> str:
    """As the chat route renders it, which /tokenize cannot show, since it has no `tool_choice`."""
    tokens = (await client.chat({**fields, "return_token_ids": True})).json.get("prompt_token_ids")
    if not tokens:
        return ""
    return await detokenize(client, tokens) or ""


async def _is_pinned_to_xgrammar(client: Client) -> bool:
    """Every backend refuses this grammar in the frontend, before the core can see it, and each in its own words.

    xgrammar's words come back only if it is pinned: by default, a second backend is tried.
    """
    answer = await client.chat({"structured_outputs": {"grammar": "root ::= ("}})
    return "Invalid grammar specification" in answer.error


async def _with_grammar_facts(client: Client, engine: VLLM, thinking: Json) -> VLLM:
    """Whether it takes a tag, and whether it holds one back while the model thinks."""
    forced = await _force_one_token(client, thinking)
    refuses_tags = forced.status == 400 or "structur" in forced.error.lower()
    engine = replace(engine, takes_tags=not refuses_tags)
    if not engine.parses_reasoning or forced.status != 200:
        return engine
    if not await _was_held(client, forced):
        return replace(engine, gate=False)

    prompts = engine.prompts
    has_switch = bool(prompts) and prompts["on"] != prompts["off"]
    if not has_switch:
        return engine
    unasked = await _force_one_token(client, {})
    if unasked.status != 200:
        return engine
    template_thinks_unasked = prompts["unasked"] != prompts["off"]
    return replace(engine, own_thinking_default=await _was_held(client, unasked) != template_thinks_unasked)


async def _force_one_token(client: Client, fields: Json) -> Answer:
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": _FORCED}}
    return await client.chat({**fields, "response_format": tag, "return_token_ids": True})


async def _was_held(client: Client, forced: Answer) -> bool:
    """Whether the model was free to write something other than the forced token."""
    tokens = forced.choice.get("token_ids")
    if tokens and (text := await detokenize(client, tokens)) is not None:
        return text != _FORCED
    return _FORCED not in forced.message.values()
