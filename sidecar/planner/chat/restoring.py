"""Decides which of a chat's earlier turns may get their reasoning back, and writes it into them."""

from collections.abc import Mapping

from sidecar import jsonio
from sidecar.body import Body
from sidecar.engines import REASONING_FIELDS, TurnKind
from sidecar.jsonio import as_object
from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.estimates import estimated_prompt_tokens
from sidecar.planner.history.conversation import Message
from sidecar.planner.plan import Plan, Restoring
from sidecar.profile import Profile
from sidecar.rules import KWARGS

_SHOWING_ALL = {
    "preserve_thinking": True,
    "clear_thinking": False,
    "drop_thinking": False,
    "truncate_history_thinking": False,
}
"""The arguments by which Qwen's, GLM's, DeepSeek's and Nemotron's templates show the reasoning of every turn."""

_SENTENCE_ENDS = (".", "!", "?", "。", "！", "？", "```")
_ROOM_TO_REPLY = 32768  # tokens, or a quarter of a context that is not four times as long


def decide_restoring(body: Body, profile: Profile, request: ChatRequest) -> Restoring | None:
    if profile.options.restore_reasoning == "off" or not _is_safe(body, request):
        return None
    shown = _shown(body, profile)
    if not body.get("tools") and request.conversation.declared_tools is None:
        shown = shown | {TurnKind.ANSWER} if TurnKind.ANSWER_WITHOUT_TOOLS in shown else frozenset()
    return Restoring(shown, request.conversation.has_replies) if shown else None


def _is_safe(body: Body, request: ChatRequest) -> bool:
    """The template is the one that was probed, and a prompt that grows too long is refused and can be sent again."""
    has_own_prompt = request.brings_prompt or body.raw("chat_template") is not None
    return not has_own_prompt and request.can_be_resent and body.raw("truncate_prompt_tokens") is None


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


def leaves_room_to_reply(restored: Plan) -> bool:
    """The engine refuses a prompt that leaves less than the request's length. With no length it would cut the reply."""
    assert restored.request is not None
    context = restored.request.engine.context_length
    if restored.length is not None or context is None:
        return True
    return estimated_prompt_tokens(restored.body) <= context - min(_ROOM_TO_REPLY, context // 4)


def was_cut_by_budget(reasoning: str, plan: Plan) -> bool:
    """Shown a thought that broke off in mid-sentence, SmolLM3 calls again instead of answering.

    Neither a tag nor an engine says that it has cut one, so this goes by its end, and by a token to a byte at most.
    """
    may_have_reached_it = plan.budget is not None and len(reasoning.encode(errors="replace")) >= plan.budget.tokens
    return may_have_reached_it and not reasoning.rstrip().endswith(_SENTENCE_ENDS)
