"""Where a reply begins: inside a reasoning block, before one, or past any."""

from dataclasses import dataclass

from sidecar.formats import Parser, Start
from sidecar.request.history import Conversation
from sidecar.request.plan import Ledger
from sidecar.request.profile import Profile
from sidecar.request.thinking import Thinking


@dataclass(frozen=True, slots=True)
class Opening:
    start: Start
    thinks: str
    """Whether reasoning is still to come: on, off or adaptive."""
    disarm: bool = False
    """Thinking is nominally on but none will come, so a gate that reads the template arguments would wait for ever."""
    keep_prompt: bool = False
    """Switching thinking off would spoil the prompt, which already holds this turn's reasoning."""


def find_opening(profile: Profile, thinking: Thinking, conversation: Conversation, ledger: Ledger) -> Opening:
    opening, why = _opening(profile, thinking, conversation)
    ledger.decide("starts_in_reasoning", opening.start is Start.INSIDE, why)
    return opening


def usual_start(profile: Profile, thinks: str | None) -> Start:
    """Where the reply to a user's message begins."""
    if profile.syntax.reasoning is None or profile["native_thinking"] == "never":
        return Start.AFTER
    if profile["reasoning_starts"] == "output" or thinks == "adaptive":
        return Start.BEFORE  # also with thinking off: a model that opens a block regardless is still parsed
    return Start.INSIDE if thinks == "on" else Start.AFTER


def _opening(profile: Profile, thinking: Thinking, conversation: Conversation) -> tuple[Opening, str]:
    reasoning = profile.syntax.reasoning
    if reasoning is None:
        return Opening(Start.AFTER, thinking.acts or "on"), "no reasoning format"
    thinks = thinking.acts or "on"
    start, why = usual_start(profile, thinks), f"thinking {thinks}, reasoning_starts {profile['reasoning_starts']}"
    if thinks == "off":
        return Opening(start, "off", disarm=profile["native_thinking"] == "never"), why
    if reasoning.starts_after_tool and conversation.last_role == "tool":
        start = {"prompt": Start.INSIDE, "output": Start.BEFORE, "closed": Start.AFTER}[reasoning.starts_after_tool]
        why = f"the last message is a tool result, in the {reasoning.name} format"
    text = conversation.continued_text()
    if text is not None:
        start, why = _after(text, start, profile), "the end of the continued message"
    if start is Start.AFTER:
        return Opening(start, "off", disarm=True, keep_prompt=text is not None and reasoning.closer in text), why
    return Opening(start, thinks), why


def _after(text: str, start: Start, profile: Profile) -> Start:
    if not profile.engine.appends_continuation:
        start = Start.BEFORE  # the template has rendered a turn, with no block left open
    elif not text.strip():
        return start
    parser = Parser(profile.syntax, start, None)
    parser.feed(text)
    return Start.INSIDE if parser.in_reasoning else Start.AFTER
