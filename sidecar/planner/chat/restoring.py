"""Decides which of a chat's earlier turns may get their reasoning back, and writes it into them."""

from collections.abc import Mapping

from sidecar import jsonio
from sidecar.body import Body
from sidecar.engines import REASONING_FIELDS, TurnKind
from sidecar.jsonio import as_object
from sidecar.planner.history.conversation import ConversationFacts, Message
from sidecar.planner.history.lineage import offers_tools
from sidecar.planner.plan import Restoring
from sidecar.profile import Profile
from sidecar.rules import KWARGS

_CALLS = frozenset({TurnKind.OPEN_CALL, TurnKind.INTERRUPTED_CALL, TurnKind.EARLIER_CALL})
_SHOWING_ALL = {
    "preserve_thinking": True,
    "clear_thinking": False,
    "drop_thinking": False,
    "truncate_history_thinking": False,
}
"""The arguments by which Qwen's, GLM's, DeepSeek's and Nemotron's templates show the reasoning of every turn."""


def decide_restoring(body: Body, profile: Profile, conversation: ConversationFacts) -> Restoring | None:
    """For a chat that can be sent again, and whose prompt is made by the engine's own template."""
    if profile.options.restore_reasoning == "off":
        return None
    if "chat_template" in body and body.raw("chat_template") is not None:
        return None
    if body.raw("truncate_prompt_tokens") is not None:  # the engine would make room by cutting the client's text
        return None
    shown = _shown(body, profile)
    with_tools = offers_tools(body)
    if not with_tools and not conversation.after_tool_result:
        shown = shown if TurnKind.ANSWER_WITHOUT_TOOLS in shown else frozenset()
    if not shown:
        return None
    answer = TurnKind.ANSWER if with_tools else TurnKind.ANSWER_WITHOUT_TOOLS
    return Restoring(shown, conversation.has_replies, shows_calls=bool(shown & _CALLS), shows_answer=answer in shown)


def _shown(body: Body, profile: Profile) -> frozenset[TurnKind]:
    histories, reasoning = profile.engine.histories, profile.syntax.reasoning
    if reasoning and profile.options.fit_history == "on" and histories.before_text_of_calls.endswith(reasoning.opener):
        return frozenset({TurnKind.OPEN_CALL, TurnKind.INTERRUPTED_CALL})  # as the turn's text, where fitting puts it
    arguments = as_object(body.get(KWARGS))
    if histories.shows_reasoning and any(arguments.get(name) is value for name, value in _SHOWING_ALL.items()):
        return frozenset(TurnKind)
    return histories.shows_reasoning


def with_reasoning(chat: Body, by_position: Mapping[int, str]) -> bytes:
    """Uses up `chat`. Planning keeps whichever of the fields the engine reads."""
    raw = chat.raw("messages")
    assert raw is not None
    messages: list[Message] = jsonio.objects(raw)
    for position, reasoning in by_position.items():
        messages[position].update(dict.fromkeys(REASONING_FIELDS, reasoning))
    chat.set("messages", messages)
    return chat.encode()
