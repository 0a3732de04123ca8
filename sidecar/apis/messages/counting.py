"""Counts a request's tokens by having the engine tokenize the very chat that it would be sent."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.body import Body
from sidecar.errors import EngineError
from sidecar.formats import Syntax
from sidecar.planner import Plan
from sidecar.planner.history.conversation import Conversation
from sidecar.planner.history.parts import replace_parts

TOKENIZE = "/tokenize"


def tokenize_request(plan: Plan) -> bytes:
    if plan.prerender is not None:
        return plan.prerender.body
    assert plan.request is not None
    engine = plan.request.engine
    members = engine.spelling.prompt_members(Body(plan.body))
    conversation = Conversation(members.get("messages"), Syntax(None, None))
    replace_parts(conversation, engine.histories)  # in the last message too: a count needs no answer
    if conversation.changed:
        members["messages"] = Raw(jsonio.dumps(conversation.messages))
    return jsonio.dumps(members)


def count_reply(tokenized: bytes) -> bytes:
    try:
        count = jsonio.members(tokenized)["count"]
    except (ValueError, KeyError):
        raise EngineError(f"the engine's {TOKENIZE} gave no count") from None
    return jsonio.dumps({"input_tokens": count, "context_management": {"original_input_tokens": count}})
