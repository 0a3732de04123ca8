"""Has SGLang render a prompt first, and then names its tokens: the chat's other fields no longer shape the prompt."""

from functools import partial

from sidecar import jsonio
from sidecar.body import Body
from sidecar.planner.plan import Prelude, Upstream


def token_prelude(rendering: bytes, chat: bytes, upstream: Upstream) -> Prelude:
    return Prelude("/v1/tokenize", rendering, partial(_with_tokens, chat, upstream))


def _with_tokens(chat: bytes, upstream: Upstream, reply: bytes) -> bytes:
    try:
        tokens = jsonio.members(reply)["tokens"]
    except (ValueError, KeyError):
        return chat
    body = Body(chat)
    body.set("input_ids", tokens)
    if upstream is Upstream.TOKEN_IDS_WITHOUT_TOOLS:
        body.remove("tools", "tool_choice", "parallel_tool_calls")
    return body.encode()
