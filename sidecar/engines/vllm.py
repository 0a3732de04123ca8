"""vLLM, as 0.35.0 behaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sidecar.body import Body
from sidecar.engines.base import Engine, thinking_kwargs
from sidecar.jsonio import Json

if TYPE_CHECKING:
    from sidecar.engines.client import Answer, Client

_TOOL: Json = {
    "type": "function",
    "function": {"name": "sidecar_probe", "description": "Probe", "parameters": {"type": "object", "properties": {}}},
}
_FORCED = "@"  # no model begins a thought with it


@dataclass(frozen=True, eq=False)
class VLLM(Engine):
    kind: ClassVar[str] = "vllm"
    title: ClassVar[str] = "vLLM"
    constraint_fields: ClassVar[tuple[str, ...]] = ("structured_outputs",)
    history_reasoning: ClassVar[str | None] = "reasoning"
    budgets_everywhere: ClassVar[bool] = True
    streams_token_ids: ClassVar[bool] = True
    tag_flags: ClassVar[str] = "--structured-outputs-config.backend xgrammar"

    tools_in_kwargs: bool = False
    """Under `tool_choice: none` its prompt loses the tools, or tells the model not to use them."""

    @property
    def efforts(self) -> tuple[str, ...]:
        return ("none", "minimal", "low", "medium", "high", "xhigh", "max")

    @property
    def has_budget(self) -> bool:
        return bool(self.parses_reasoning)

    def flags(self, reasoning_parser: str | None, tool_parser: str | None) -> str:
        return super().flags(reasoning_parser, tool_parser) + (" --enable-auto-tool-choice" if tool_parser else "")

    def offer_tools(self, body: Body, *, constrained: bool) -> None:
        if self.parses_tools is False:
            body.set("tool_choice", "none")  # every other choice is a 400
            if self.tools_in_kwargs:
                body.merge("chat_template_kwargs", {"tools": body.raw("tools")})
                body.remove("tools")
            return
        body.set("tool_choice", "auto")
        tools = body.raw("tools")
        if constrained and tools is not None and b'"strict"' in bytes(tools):
            # For a strict tool it offers its own tag as an alternative to ours, which would let other calls through.
            body.set("tools", [_not_strict(tool) for tool in body.get("tools")])

    def prepare_parsing(self, body: Body, fields: Mapping[str, object]) -> tuple[str, ...]:
        body.update(fields)
        stop = body.get("stop")
        if not (stop and self.parses_tools and "tools" in body and body.get("stream")):
            return ()
        if body.get("include_stop_str_in_output"):
            return ()
        # Otherwise it holds text back for the stop strings, and its tool parsers leak pieces of their markers.
        body.set("include_stop_str_in_output", True)
        return tuple(word for word in (stop if isinstance(stop, list) else [stop]) if isinstance(word, str) and word)

    def set_budget(self, body: Body, tokens: int) -> None:
        body.set("thinking_token_budget", tokens)


def _not_strict(tool: Json) -> Json:
    if not isinstance(function := tool.get("function"), dict):
        return tool
    return {**tool, "function": {key: value for key, value in function.items() if key != "strict"}}


async def probe(client: "Client") -> VLLM:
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


async def render(client: "Client", request: Json) -> str | None:
    """The prompt that a chat request becomes."""
    tokens = (await client.post("/tokenize", request)).json.get("tokens")
    return await detokenize(client, tokens) if tokens else None


async def detokenize(client: "Client", tokens: list[int]) -> str | None:
    text = (await client.post("/detokenize", {"model": client.model, "tokens": tokens})).json.get("prompt")
    return text if isinstance(text, str) else None


async def _parses_tools(client: "Client") -> bool | None:
    """The tool parser is checked before the length, so an impossible length gives an answer and generates nothing."""
    answer = await client.chat({"tools": [_TOOL], "tool_choice": "auto", "max_tokens": 10**9})
    if answer.status not in (200, 400):
        return None
    return "--tool-call-parser" not in answer.error and "--enable-auto-tool-choice" not in answer.error


async def _force_one_token(client: "Client", fields: Json) -> "Answer":
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": _FORCED}}
    return await client.chat({**fields, "response_format": tag, "return_token_ids": True})


def _refuses_tags(forced: "Answer") -> bool:
    return forced.status == 400 or "structur" in forced.error.lower()


async def _was_held(client: "Client", forced: "Answer") -> bool | None:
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


async def _tools_need_kwargs(client: "Client") -> bool:
    usual, other = [
        (await client.chat({**fields, "return_prompt_text": True})).json.get("prompt_text")
        for fields in ({"tools": [_TOOL], "tool_choice": "none"}, {"chat_template_kwargs": {"tools": [_TOOL]}})
    ]
    return isinstance(other, str) and _TOOL["function"]["name"] in other and other != usual
