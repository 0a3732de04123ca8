"""Probes SGLang. It names its flags, so nothing has to be generated."""

from collections.abc import Mapping

from sidecar.engines import releases
from sidecar.engines.base import PROBE_TEXT, THINKING_KWARGS
from sidecar.engines.client import Client, thinking_fields
from sidecar.engines.sglang import SGLang
from sidecar.jsonio import Json, as_object, as_text

_LONGEST_ENDING = 4  # further back, the tokens may be the message's own


async def probe(client: Client) -> SGLang:
    server = await client.get("/server_info") or await client.get("/get_server_info") or {}
    model = await client.get("/model_info") or await client.get("/get_model_info") or {}
    info = {**server, **model}  # 0.5.9 names its parsers only in /server_info, beside its API key: keep none of it
    version = _text(info, "version")
    weights = _text(info, "model_path")
    defaults = as_object(info.get("default_chat_template_kwargs"))
    switches = {key: defaults[key] for key in THINKING_KWARGS if key in defaults}
    parses_reasoning = _is_set(info, "reasoning_parser")
    uses_xgrammar = info.get("grammar_backend") in (None, "xgrammar")
    greetings = await _tokenized_greetings(client, with_mode_word=True)
    takes_mode_word = True
    if not greetings:
        greetings = await _tokenized_greetings(client, with_mode_word=False)
        takes_mode_word = not greetings
    return SGLang(
        version=version,
        roots={name: weights or root for name, root in client.roots.items()},
        context_length=client.context_length,
        parses_reasoning=parses_reasoning,
        parses_tools=_is_set(info, "tool_call_parser"),
        reasoning_parser=_text(info, "reasoning_parser"),
        tool_parser=_text(info, "tool_call_parser"),
        gate=parses_reasoning,
        takes_tags=uses_xgrammar and releases.sglang_takes_tags(version),
        basic_tags_only=not releases.sglang_takes_full_tags(version),
        forces_usage=bool(info.get("stream_response_default_include_usage")),
        own_thinking_default=bool(switches),
        template_defaults=switches,
        prompts=await _prompts(client, greetings),
        endings=_endings(greetings),
        takes_mode_word=takes_mode_word,
        strict_thinking=bool(info.get("enable_strict_thinking")),
    )


async def render(client: Client, request: Json) -> str | None:
    """The prompt that a chat request becomes."""
    tokens = await _tokenize(client, request)
    return await detokenize(client, tokens) if tokens else None


async def detokenize(client: Client, tokens: list[int]) -> str | None:
    reply = await client.post("/v1/detokenize", {"tokens": tokens, "skip_special_tokens": False})
    return _text(reply.json, "text")


async def tokenize_text(client: Client, text: str) -> list[int]:
    return await _tokenize(client, {"model": client.model, "prompt": text, "add_special_tokens": False})


async def _tokenize(client: Client, request: Json) -> list[int]:
    tokens = (await client.post("/v1/tokenize", request)).json.get("tokens")
    return tokens if isinstance(tokens, list) else []


async def _tokenized_greetings(client: Client, with_mode_word: bool) -> dict[str, list[int]]:
    """By thinking mode; empty if the engine cannot tokenize a chat, as 0.5.9 cannot."""
    greetings = {}
    for mode in ("unasked", "on", "off"):
        greetings[mode] = await _tokenize(client, client.greeting(thinking_fields(mode, with_mode_word)))
        if not greetings[mode]:
            return {}
    return greetings


async def _prompts(client: Client, greetings: Mapping[str, list[int]]) -> dict[str, str]:
    prompts = {mode: await detokenize(client, tokens) or "" for mode, tokens in greetings.items()}
    if all(PROBE_TEXT in prompt for prompt in prompts.values()):
        return prompts
    return {}


def _endings(greetings: Mapping[str, list[int]]) -> dict[tuple[int, ...], str]:
    on, off = greetings.get("on", []), greetings.get("off", [])
    for length in range(1, _LONGEST_ENDING + 1):
        if on[-length:] != off[-length:]:
            return {tuple(on[-length:]): "on", tuple(off[-length:]): "off"}
    return {}


def _is_set(info: Json, flag: str) -> bool | None:
    """None where the engine does not name the flag."""
    return bool(info[flag]) if flag in info else None


def _text(members: Json, name: str) -> str | None:
    return as_text(members.get(name)) or None
