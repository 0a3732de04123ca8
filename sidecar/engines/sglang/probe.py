"""Probes SGLang. It names its flags, so nothing has to be generated."""

from sidecar.engines.engine import Engine, Product
from sidecar.engines.prober import Prober
from sidecar.engines.sglang.releases import RELEASES
from sidecar.engines.sglang.spelling import SGLangSpelling
from sidecar.engines.spelling import THINKING_KWARGS
from sidecar.jsonio import Json, as_object, as_text


class SGLangProber(Prober):
    product = Product("sglang", "SGLang", RELEASES, SGLangSpelling)
    tokenize_route = "/v1/tokenize"

    async def recognises(self) -> bool:
        return "model_path" in (await self.client.get("/model_info") or {})

    async def first_facts(self) -> Engine:
        client = self.client
        server = await client.get("/server_info") or await client.get("/get_server_info") or {}
        model = await client.get("/model_info") or await client.get("/get_model_info") or {}
        info = {**server, **model}  # 0.5.9 names its parsers only in /server_info, beside its API key: keep none of it
        version = _text(info, "version")
        release = RELEASES.find(version)
        weights = _text(info, "model_path")
        defaults = as_object(info.get("default_chat_template_kwargs"))
        switches = {key: defaults[key] for key in THINKING_KWARGS if key in defaults}
        parses_reasoning = _is_set(info, "reasoning_parser")
        uses_xgrammar = info.get("grammar_backend") in (None, "xgrammar")
        greetings = await self.greetings()
        return Engine(
            self.product,
            version=version,
            roots={name: weights or root for name, root in client.roots.items()},
            context_length=client.context_length,
            parses_reasoning=parses_reasoning,
            parses_tools=_is_set(info, "tool_call_parser"),
            reasoning_parser=_text(info, "reasoning_parser"),
            tool_parser=_text(info, "tool_call_parser"),
            gate=parses_reasoning,
            takes_tags=uses_xgrammar and release.takes_tags,
            basic_tags_only=not release.takes_full_tags,
            forces_usage=bool(info.get("stream_response_default_include_usage")),
            reports_cached_tokens=bool(info.get("enable_cache_report")),
            streams_increments=bool(info.get("incremental_streaming_output")),
            own_thinking_default=bool(switches),
            template_defaults=switches,
            prompts=greetings.prompts,
            endings=greetings.endings,
            takes_mode_word=greetings.takes_mode_word,
            strict_thinking=bool(info.get("enable_strict_thinking")),
        )

    async def detokenize(self, tokens: list[int]) -> str | None:
        reply = await self.client.post("/v1/detokenize", {"tokens": tokens, "skip_special_tokens": False})
        return _text(reply.json, "text")


def _is_set(info: Json, flag: str) -> bool | None:
    """None where the engine does not name the flag."""
    return bool(info[flag]) if flag in info else None


def _text(members: Json, name: str) -> str | None:
    return as_text(members.get(name)) or None
