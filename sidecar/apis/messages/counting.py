"""Counts a request's tokens by having the engine tokenize the very chat that it would be sent."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.errors import EngineError
from sidecar.formats import Syntax
from sidecar.planner import Plan
from sidecar.planner.history.conversation import Conversation
from sidecar.planner.history.parts import replace_parts
from sidecar.profile.words import KWARGS

TOKENIZE = "/tokenize"
_PROMPT_MEMBERS = (
    *("model", "messages", "tools", "reasoning_effort", KWARGS),
    *("continue_final_message", "add_generation_prompt", "chat_template", "task"),
)


def tokenize_request(plan: Plan) -> bytes:
    if plan.prelude is not None:
        return plan.prelude.body
    chat = jsonio.members(plan.body)
    members = {name: chat[name] for name in _PROMPT_MEMBERS if name in chat}
    assert plan.request is not None
    conversation = Conversation(members.get("messages"), Syntax(None, None))
    replace_parts(conversation, plan.request.engine.histories)  # in the last message too: a count needs no answer
    if conversation.changed:
        members["messages"] = Raw(jsonio.dumps(conversation.messages))
    if plan.request.engine.appends_continuation:
        members.pop("add_generation_prompt", None)  # SGLang 1.0.1 ignores it in a chat, but obeys it here
    return jsonio.dumps(members)


def count_reply(tokenized: bytes) -> bytes:
    try:
        count = jsonio.members(tokenized)["count"]
    except (ValueError, KeyError):
        raise EngineError(f"the engine's {TOKENIZE} gave no count") from None
    return jsonio.dumps({"input_tokens": count, "context_management": {"original_input_tokens": count}})
