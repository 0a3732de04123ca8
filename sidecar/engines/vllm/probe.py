"""Probes vLLM. No route names its flags, so they are read from a few tiny requests.

No request here leaves a trace in the engine. In particular, no grammar reaches a release that would keep its backend.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from typing import TYPE_CHECKING

from sidecar.engines.engine import Engine, Product
from sidecar.engines.prober import Prober, thinking_fields
from sidecar.engines.vllm.releases import RELEASES
from sidecar.engines.vllm.spelling import VLLMSpelling
from sidecar.jsonio import Json, as_object, as_objects, as_text, object_in

if TYPE_CHECKING:
    from sidecar.engines.client import Answer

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


class VLLMProber(Prober):
    product = Product("vllm", "vLLM", RELEASES, VLLMSpelling)
    tokenize_route = "/tokenize"

    async def recognises(self) -> bool:
        return "version" in (await self.client.get("/version") or {})

    async def first_facts(self) -> Engine:
        version = as_text(as_object(await self.client.get("/version")).get("version")) or None
        release = RELEASES.find(version)
        greetings = await self.greetings()
        parses_tools = await _unless_queued(self._parses_tools())
        parses_reasoning = await _unless_queued(self._takes_a_budget()) if release.takes_budget else None
        if parses_reasoning is False and parses_tools is not False:
            parses_reasoning = None  # some reasoning parsers take no budget, and are likely beside a tool parser
        return Engine(
            self.product,
            version=version,
            roots=self.client.roots,
            context_length=self.client.context_length,
            parses_reasoning=parses_reasoning,
            parses_tools=parses_tools,
            gate=parses_reasoning,
            takes_tags=not release.shares_one_backend or await self._is_pinned_to_xgrammar(),
            basic_tags_only=not release.takes_full_tags,
            prompts=greetings.prompts,
            endings=greetings.endings,
            takes_mode_word=greetings.takes_mode_word,
            tools_in_kwargs=parses_tools is False and await self._renders_tools_from_kwargs(),
            is_provisional=True,
        )

    async def complete(self, engine: Engine) -> Engine:
        takes_mode_word = engine.takes_mode_word
        thinking = thinking_fields("on", takes_mode_word)
        first = await self.client.chat(thinking)
        if first.status == 400 and "thinking_mode" in first.error and "Mistral" not in first.error:
            takes_mode_word = False
            thinking = thinking_fields("on", takes_mode_word)
            first = await self.client.chat(thinking)
        never_checks_for_tool_parser = "Mistral" in first.error
        if first.status == 400:  # Mistral's tokenizer refuses any template argument
            thinking = {"reasoning_effort": "high"}
            first = await self.client.chat(thinking)

        counts_reasoning = engine.release.usage_shows_reasoning_parser
        length = 1 if counts_reasoning else _TOKENS_TO_A_THOUGHT
        chunks = _chunks(await self.client.chat({**thinking, "stream": True, "max_tokens": length}))
        parses_reasoning = _parses_reasoning(first, chunks, counts_reasoning)
        parses_tools = None if never_checks_for_tool_parser else await self._parses_tools()
        engine = replace(
            engine,
            parses_reasoning=parses_reasoning,
            parses_tools=parses_tools,
            gate=parses_reasoning,
            fingerprint=as_text(first.json.get("system_fingerprint")) or None,
            forces_usage=any(chunk.get("usage") for chunk in chunks),
            reports_cached_tokens=as_object(first.json.get("usage")).get("prompt_tokens_details") is not None,
            first_token_in=_field_with_text(first.message),
            takes_mode_word=takes_mode_word,
            tools_in_kwargs=parses_tools is False and await self._tools_need_kwargs(),
            ignores_prompt_ids=engine.release.may_ignore_prompt_ids and await self._ignores_prompt_ids(),
            is_provisional=False,
        )
        return await self._with_grammar_facts(engine, thinking) if engine.takes_tags else engine

    async def detokenize(self, tokens: list[int]) -> str | None:
        answer = await self.client.post("/detokenize", {"model": self.client.model, "tokens": tokens})
        text = answer.json.get("prompt")
        return text if isinstance(text, str) else None

    async def _takes_a_budget(self) -> bool | None:
        """Only a reasoning parser makes it take one. It checks the budget just before the rank, which it refuses."""
        if self._is_rust():
            return None
        # Not through `chat`: a router in front may answer such a rank with a 503, which is no sign of a busy engine.
        request = self.client.greeting({"max_tokens": 1, "thinking_token_budget": 1})
        answer = await self.client.unwatched(_IMPOSSIBLE_RANK).post("/v1/chat/completions", request)
        if "--reasoning-parser" in answer.error:
            return False
        return True if "data_parallel_rank" in answer.error else None

    async def _parses_tools(self) -> bool | None:
        """vLLM refuses tools when it has no parser for them, except where it never looks."""
        if await self._renders_with_harmony():
            return None
        offer: Json = {"tools": [_TOOL], "tool_choice": "auto"}
        # The Python frontend checks the parser before the length, so it need not generate. Rust's does the reverse.
        is_rust = self._is_rust()
        answer = await self.client.chat(offer if is_rust else offer | _IMPOSSIBLE_LENGTH)
        if answer.status not in (200, 400):
            return None
        if is_rust:
            return answer.status == 200
        return "--tool-call-parser" not in answer.error and "--enable-auto-tool-choice" not in answer.error

    def _is_rust(self) -> bool:
        return any(card.get("owned_by") == _RUST_FRONTEND for card in self.client.cards)

    async def _renders_with_harmony(self) -> bool:
        """That renderer names itself when it refuses this effort."""
        return "Harmony" in (await self.client.chat({"reasoning_effort": "none", **_IMPOSSIBLE_LENGTH})).error

    async def _renders_tools_from_kwargs(self) -> bool:
        """If so, that way is right whether or not `tool_choice: none` would have lost them."""
        prompt = await self.render_sample({"chat_template_kwargs": {"tools": [_TOOL]}})
        return _TOOL_NAME in (prompt or "")

    async def _tools_need_kwargs(self) -> bool:
        usual = await self._prompt_of({"tools": [_TOOL], "tool_choice": "none"})
        in_kwargs = await self._prompt_of({"chat_template_kwargs": {"tools": [_TOOL]}})
        return _TOOL_NAME in in_kwargs and in_kwargs != usual

    async def _prompt_of(self, fields: Json) -> str:
        """As the chat route renders it, which /tokenize cannot show, since it has no `tool_choice`."""
        tokens = (await self.client.chat({**fields, "return_token_ids": True})).json.get("prompt_token_ids")
        if not tokens:
            return ""
        return await self.detokenize(tokens) or ""

    async def _ignores_prompt_ids(self) -> bool:
        """The Python frontend refuses an id that no token has, if it reads the ids at all."""
        if self._is_rust():
            return False
        # Not through `chat`: a router in front may fail on this member, which is no sign of a busy engine.
        request = self.client.greeting({"max_tokens": 1, "kv_transfer_params": {"prompt_token_ids": [-1]}})
        return (await self.client.unwatched(is_patient=True).post("/v1/chat/completions", request)).status == 200

    async def _is_pinned_to_xgrammar(self) -> bool:
        """Every backend refuses this grammar in the frontend, before the core can see it, and each in its own words.

        xgrammar's words come back only if it is pinned: by default, a second backend is tried.
        """
        answer = await self.client.chat({"structured_outputs": {"grammar": "root ::= ("}})
        return "Invalid grammar specification" in answer.error

    async def _with_grammar_facts(self, engine: Engine, thinking: Json) -> Engine:
        """Whether it takes a tag, and whether it holds one back while the model thinks."""
        forced = await self._force_one_token(thinking)
        refuses_tags = forced.status == 400 or "structur" in forced.error.lower()
        engine = replace(engine, takes_tags=not refuses_tags)
        if not engine.parses_reasoning or forced.status != 200:
            return engine
        if not await self._was_held(forced):
            return replace(engine, gate=False)
        if engine.release.is_unseen:
            hidden = await self._force_one_token({**thinking, "include_reasoning": False})
            engine = replace(engine, saw_gate_lifted=hidden.status == 200 and not await self._was_held(hidden))

        prompts = engine.prompts
        has_switch = bool(prompts) and prompts["on"] != prompts["off"]
        if not has_switch:
            return engine
        unasked = await self._force_one_token({})
        if unasked.status != 200:
            return engine
        template_thinks_unasked = prompts["unasked"] != prompts["off"]
        return replace(engine, own_thinking_default=await self._was_held(unasked) != template_thinks_unasked)

    async def _force_one_token(self, fields: Json) -> Answer:
        tag = {"type": "structural_tag", "format": {"type": "const_string", "value": _FORCED}}
        return await self.client.chat({**fields, "response_format": tag, "return_token_ids": True})

    async def _was_held(self, forced: Answer) -> bool:
        """Whether the model was free to write something other than the forced token."""
        tokens = forced.choice.get("token_ids")
        if tokens and (text := await self.detokenize(tokens)) is not None:
            return text != _FORCED
        return _FORCED not in forced.message.values()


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
