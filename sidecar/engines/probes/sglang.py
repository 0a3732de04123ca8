"""Probes SGLang."""

from sidecar.engines.base import THINKING_KWARGS, thinking_kwargs
from sidecar.engines.client import Client
from sidecar.engines.releases import before_one
from sidecar.engines.sglang import SGLang
from sidecar.jsonio import Json

_LONGEST_ENDING = 4  # further back, the tokens may be the message's own


async def probe(client: Client) -> SGLang:
    """SGLang names its flags, so nothing has to be generated."""
    server = await client.get("/server_info") or await client.get("/get_server_info") or {}
    model = await client.get("/model_info") or await client.get("/get_model_info") or {}
    info = {**server, **model}  # 0.5.9 names its parsers only in /server_info, beside its API key: keep none of it
    version = _text(info.get("version"))
    defaults = info.get("default_chat_template_kwargs")
    switches = {key: defaults[key] for key in THINKING_KWARGS if key in defaults} if isinstance(defaults, dict) else {}
    parses_reasoning = bool(info["reasoning_parser"]) if "reasoning_parser" in info else None
    path = _text(info.get("model_path"))
    return SGLang(
        version=version,
        roots={name: path or root for name, root in client.roots.items()},
        context_length=client.context_length,
        parses_reasoning=parses_reasoning,
        parses_tools=bool(info["tool_call_parser"]) if "tool_call_parser" in info else None,
        reasoning_parser=_text(info.get("reasoning_parser")),
        tool_parser=_text(info.get("tool_call_parser")),
        gate=parses_reasoning,
        # The xgrammar that 0.5.9 pins, 0.1.27, lacks the optional and bounded parts that our tags are made of.
        takes_tags=info.get("grammar_backend") in (None, "xgrammar") and not before_one(version),
        own_thinking_default=bool(switches),
        template_defaults=switches,
        prompts=await client.prompts(render),
        endings=await _endings(client),
        strict_thinking=bool(info.get("enable_strict_thinking")),
    )


async def render(client: Client, request: Json) -> str | None:
    """The prompt that a chat request becomes."""
    tokens = (await client.post("/v1/tokenize", request)).json.get("tokens")
    return await detokenize(client, tokens) if tokens else None


async def detokenize(client: Client, tokens: list[int]) -> str | None:
    reply = await client.post("/v1/detokenize", {"tokens": tokens, "skip_special_tokens": False})
    return _text(reply.json.get("text"))


async def _endings(client: Client) -> dict[tuple[int, ...], str]:
    chats = (client.greeting({"chat_template_kwargs": thinking_kwargs(mode)}) for mode in ("on", "off"))
    on, off = [(await client.post("/v1/tokenize", chat)).json.get("tokens") for chat in chats]
    if isinstance(on, list) and isinstance(off, list):
        for length in range(1, _LONGEST_ENDING + 1):
            if on[-length:] != off[-length:]:
                return {tuple(on[-length:]): "on", tuple(off[-length:]): "off"}
    return {}


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None
