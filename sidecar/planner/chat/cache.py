"""Agents send the same members again and again with other messages, and share a plan.

A plan is a function of `ChatArguments` alone, and those are the cache's key, so the key cannot fall behind.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from operator import attrgetter
from typing import NamedTuple

from cachetools import FIFOCache
from msgspec import Raw

from sidecar.planner.history.conversation import ConversationFacts, MessageEdits
from sidecar.planner.plan import Amendments, Plan, Prerender, Request
from sidecar.profile import Profile, requested

MAX_BYTES = 16 * 1024 * 1024
_LARGEST_PLAN = MAX_BYTES // 8
_LEAST_PLAN = MAX_BYTES // 128  # more than its decisions take, so that one-off requests cannot fill the memory
_DECODED_TOOLS = 16  # bytes in memory for each byte of their JSON

_SHARED = tuple(
    field.name for field in fields(Plan) if field.name not in ("body", "parse_options", "prerender", "request")
)
_shared_values = attrgetter(*_SHARED)


class ChatArguments(NamedTuple):
    profile: Profile
    default_thinking: str | None
    amendments: Amendments
    conversation: ConversationFacts
    members: bytes
    """The request as a JSON object, less what is passed on unseen."""


class CachedPlan:
    """A Plan less its messages, of which it keeps nothing alive."""

    __slots__ = ("_body", "_parse_options", "_rendering", "_shared", "edits", "names_tokens", "size")

    def __init__(self, plan: Plan, rendering: bytes | None, edits: MessageEdits | None, read_bytes: int) -> None:
        assert plan.parse_options is not None
        self._body = plan.body
        self._parse_options = plan.parse_options
        self._rendering = rendering
        self._shared = dict(zip(_SHARED, _shared_values(plan), strict=True))
        self.edits = edits
        self.names_tokens = rendering is not None
        decoded = read_bytes * _DECODED_TOOLS if plan.parse_options.tools else read_bytes
        self.size = max(_LEAST_PLAN, decoded + 2 * len(plan.body) + len(rendering or b""))

    def fill(self, request: Request, passed: dict[str, Raw], first_index: int, seed: int | None) -> Plan:
        body, parse_options, shared, prerender = _joined(passed, self._body), self._parse_options, self._shared, None
        if first_index != parse_options.first_index:
            parse_options = replace(parse_options, first_index=first_index)
        if seed is not None:
            shared = {**shared, "decisions": {**shared["decisions"], "seed": requested(seed, "seed")}}
        if self._rendering is not None:
            prerender = Prerender(_joined(passed, self._rendering), body, shared["upstream"])
        return Plan(body=body, parse_options=parse_options, prerender=prerender, request=request, **shared)


plans: FIFOCache[ChatArguments, CachedPlan] = FIFOCache(MAX_BYTES, getsizeof=attrgetter("size"))


def cached_plan(arguments: ChatArguments, plan: Callable[[ChatArguments], CachedPlan]) -> CachedPlan:
    try:
        return plans[arguments]
    except KeyError:
        pass
    cached = plan(arguments)
    is_one_off = arguments.amendments.second_try is not None  # and holds the model's reasoning
    if cached.size <= _LARGEST_PLAN and not is_one_off:
        plans[arguments] = cached
    return cached


def _joined(members: dict[str, Raw], rest: bytes) -> bytes:
    """One JSON object from some members and the text of another, with each value copied once."""
    pieces: list[bytes | Raw | memoryview] = [b"{"]
    for name, value in members.items():
        pieces += (b'"%b":' % name.encode(), value, b",")
    if members and rest == b"{}":
        pieces.pop()
    pieces.append(memoryview(rest)[1:])
    return b"".join(pieces)
