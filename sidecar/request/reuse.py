"""Agents and batch jobs send the same fields again and again, with other messages. Such chats share their decisions."""

from collections.abc import Hashable
from dataclasses import fields, replace

from sidecar import jsonio
from sidecar.body import Body
from sidecar.request.draft import Draft
from sidecar.request.history import Conversation
from sidecar.request.plan import Plan, Request

MAX_STENCILS = 64
_LARGEST = 64 * 1024  # bytes of JSON besides the messages
_SHARED = tuple(field.name for field in fields(Plan) if field.name not in ("body", "reading", "request"))


class Stencil:
    """A Plan less all that came from its messages, of which it keeps nothing alive."""

    __slots__ = ("_around", "_reading", "_shared")

    def __init__(self, plan: Plan, body: Body) -> None:
        assert plan.reading is not None
        self._around = body.encode_without("messages").split(jsonio.HOLE)
        self._shared = {name: getattr(plan, name) for name in _SHARED}
        self._reading = plan.reading

    def fill(self, body: Body, first_index: int, request: Request) -> Plan:
        before, after = self._around
        reading = self._reading
        return Plan(
            body=b"".join((before, body.raw("messages") or b"", after)),
            reading=reading if reading.first_index == first_index else replace(reading, first_index=first_index),
            request=request,
            **self._shared,
        )


stencils: dict[Hashable, Stencil] = {}


def stencil_key(draft: Draft, conversation: Conversation) -> Hashable | None:
    """All that a chat's decisions depend on. None for a chat that has to be planned by itself."""
    outline = conversation.outline(draft.profile.syntax.reasoning)
    if outline is None or draft.profile.raw_calls:  # whose prelude holds the messages too
        return None
    rest = draft.body.encode_without("messages")
    return (draft.profile, draft.flag, outline, rest) if len(rest) <= _LARGEST else None


def keep_stencil(key: Hashable, plan: Plan, body: Body) -> None:
    if len(stencils) >= MAX_STENCILS:
        del stencils[next(iter(stencils))]
    stencils[key] = Stencil(plan, body)
