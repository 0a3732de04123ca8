"""`default system_prompt` and `force system_prompt`."""

from typing import Any

from sidecar import jsonio
from sidecar.body import Body
from sidecar.planner.chat.request import CHAT
from sidecar.planner.context import Context
from sidecar.planner.history.conversation import Message, read
from sidecar.planner.plan import AdditionKind
from sidecar.profile.decisions import Decision, requested, ruled, strongest
from sidecar.rules import Policy
from sidecar.rules.settings import SYSTEM_PROMPT

PLACES = {
    CHAT: "messages",
    "/v1/responses": "instructions",
    "/v1/messages": "system",
    "/v1/messages/count_tokens": "system",
}
"""By route, the member that holds the system prompt."""

_SYSTEM_ROLES = ("system", "developer")
_CLIENTS_OWN = "the client's own"


def apply_system_prompt(body: Body, context: Context, policy: Policy) -> None:
    """The default stands in for a client's own, and a forced one goes before either."""
    default, forced = policy.default.get(SYSTEM_PROMPT), policy.force.get(SYSTEM_PROMPT)
    if default is None and forced is None:
        return
    place = PLACES[context.route]
    messages = _messages(body, "input" if place == "instructions" else "messages")
    if place == "messages" and not messages:
        return  # the planner or the engine refuses it, with the cause
    has_own = bool(messages) and _is_system(messages[0]) and bool(read(messages[0], "content"))
    if place != "messages" and body.get(place):
        has_own = True

    decisions: list[Decision] = []
    if forced:
        decisions.append(ruled(forced, "force"))
    if default and not has_own:
        decisions.append(ruled(default, "default"))
        context.add(AdditionKind.DEFAULTS, {"system": default.value})
    if not decisions:
        assert default is not None
        context.ledger.decisions[SYSTEM_PROMPT] = strongest(requested(_CLIENTS_OWN, place), ruled(default, "default"))
        return
    text = "\n\n".join(decision.value for decision in decisions)
    context.ledger.decisions[SYSTEM_PROMPT] = decisions[0].implying(text)
    if place == "messages":
        body.set(place, _with_system_message(messages, text))
    else:
        body.set(place, _before(body.get(place), text))


def _messages(body: Body, member: str) -> list[Message]:
    raw = body.raw(member)
    try:
        return jsonio.objects(raw) if raw is not None else []
    except ValueError:
        return []


def _is_system(message: Message) -> bool:
    return read(message, "role") in _SYSTEM_ROLES


def _with_system_message(messages: list[Message], text: str) -> list[Message]:
    """Joined to the client's first message if that is one, since many templates take only one."""
    first, *rest = messages
    only_declares_tools = "tools" in first and not read(first, "content")
    if only_declares_tools or not _is_system(first):
        return [{"role": "system", "content": text}, *messages]
    return [{**first, "content": _before(read(first, "content"), text)}, *rest]


def _before(content: Any, text: str) -> Any:
    if not content:
        return text
    if isinstance(content, list):
        return [{"type": "text", "text": f"{text}\n\n"}, *content]
    if isinstance(content, str):
        return f"{text}\n\n{content}"
    return content  # which no engine takes
