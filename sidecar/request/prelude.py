"""Has SGLang render a prompt first, and then names its tokens: the chat's other fields no longer shape the prompt."""

from functools import partial

from sidecar import jsonio
from sidecar.body import Body
from sidecar.jsonio import Json
from sidecar.request.plan import Prelude

_PROMPT_FIELDS = ("model", "messages", "tools", "tool_choice", "reasoning_effort", "continue_final_message")


def token_prelude(body: Body, template_arguments: Json | None, *, drop_tools: bool) -> Prelude:
    """`drop_tools`: the tools are in the prompt but not in the chat, which keeps the engine's tool parser out."""
    fields = {name: raw for name in _PROMPT_FIELDS if (raw := body.raw(name)) is not None}
    rendering = jsonio.dumps({**fields, "chat_template_kwargs": template_arguments})
    return Prelude("/v1/tokenize", rendering, partial(_with_tokens, body.encode(), drop_tools))


def _with_tokens(chat: bytes, drop_tools: bool, reply: bytes) -> bytes:
    try:
        tokens = jsonio.members(reply)["tokens"]
    except (ValueError, KeyError):
        return chat
    body = Body(chat)
    body.set("input_ids", tokens)
    if drop_tools:
        body.remove("tools", "tool_choice", "parallel_tool_calls")
    return body.encode()
