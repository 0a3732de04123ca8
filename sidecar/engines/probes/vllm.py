"""Probes vLLM."""

from sidecar.engines.base import thinking_kwargs
from sidecar.engines.client import Answer, Client
from sidecar.engines.vllm import VLLM
from sidecar.jsonio import Json

_TOOL: Json = {
    "type": "function",
    "function": {"name": "sidecar_probe", "description": "Probe", "parameters": {"type": "object", "properties": {}}},
}
_FORCED = "@"  # no model begins a thought with it


async def probe(client: Client) -> VLLM:
    """No route names vLLM's flags, so this learns them from a few one-token requests."""
    version = (await client.get("/version") or {}).get("version")
    thinking: Json = {"chat_template_kwargs": thinking_kwargs("on")}
    first = await client.chat(thinking)
    if first.status == 400:  # Mistral's tokenizer refuses any template argument
        thinking = {"reasoning_effort": "high"}
        first = await client.chat(thinking)
    usage = first.json.get("usage")
    parses_reasoning = usage.get("completion_tokens_details") is not None if isinstance(usage, dict) else None
    parses_tools = await _parses_tools(client)
    prompts = await client.prompts(render)

    forced = await _force_one_token(client, thinking)
    takes_tags = not _refuses_tags(forced)
    gate, own_default = parses_reasoning, False
    if parses_reasoning and (held := await _was_held(client, forced)) is not None:
        gate = held
        if held and prompts and prompts["on"] != prompts["off"]:
            held_unasked = await _was_held(client, await _force_one_token(client, {}))
            own_default = held_unasked != (prompts["unasked"] != prompts["off"])
    return VLLM(
        version=version if isinstance(version, str) else None,
        roots=client.roots,
        context_length=client.context_length,
        parses_reasoning=parses_reasoning,
        parses_tools=parses_tools,
        gate=gate,
        takes_tags=takes_tags,
        first_token_in=_field_with_text(first.message),
        own_thinking_default=own_default,
        prompts=prompts,
        tools_in_kwargs=parses_tools is False and await _tools_need_kwargs(client),
    )


async def render(client: Client, request: Json) -> str | None:
    """The prompt that a chat request becomes."""
    tokens = (await client.post("/tokenize", request)).json.get("tokens")
    return await detokenize(client, tokens) if tokens else None


async def detokenize(client: Client, tokens: list[int]) -> str | None:
    text = (await client.post("/detokenize", {"model": client.model, "tokens": tokens})).json.get("prompt")
    return text if isinstance(text, str) else None


async def _parses_tools(client: Client) -> bool | None:
    """The tool parser is checked before the length, so an impossible length gives an answer and generates nothing."""
    answer = await client.chat({"tools": [_TOOL], "tool_choice": "auto", "max_tokens": 10**9})
    if answer.status not in (200, 400):
        return None
    return "--tool-call-parser" not in answer.error and "--enable-auto-tool-choice" not in answer.error


async def _force_one_token(client: Client, fields: Json) -> Answer:
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": _FORCED}}
    return await client.chat({**fields, "response_format": tag, "return_token_ids": True})


def _refuses_tags(forced: Answer) -> bool:
    return forced.status == 400 or "structur" in forced.error.lower()


async def _was_held(client: Client, forced: Answer) -> bool | None:
    """Whether the model was free to write something other than the forced token."""
    if forced.status != 200:
        return None
    tokens = forced.choice.get("token_ids")
    text = await detokenize(client, tokens) if tokens else None
    written = [text] if text is not None else list(forced.message.values())
    return _FORCED not in written


def _field_with_text(message: Json) -> str | None:
    if message.get("reasoning") or message.get("reasoning_content"):
        return "reasoning"
    return "content" if str(message.get("content") or "").strip() else None


async def _tools_need_kwargs(client: Client) -> bool:
    usual, other = [
        (await client.chat({**fields, "return_prompt_text": True})).json.get("prompt_text")
        for fields in ({"tools": [_TOOL], "tool_choice": "none"}, {"chat_template_kwargs": {"tools": [_TOOL]}})
    ]
    return isinstance(other, str) and _TOOL["function"]["name"] in other and other != usual
