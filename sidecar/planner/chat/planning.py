"""Plans /v1/chat/completions: fits the history, and then reads, decides and writes the other members.

Agents send the same members again and again with other messages, and share a plan. A plan is a function of
`ChatArguments` alone, and those are the cache's key, so the key cannot fall behind.
"""

from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from cachetools import FIFOCache
from msgspec import Raw

from sidecar import jsonio
from sidecar.body import Body
from sidecar.planner.chat.decide import decide_chat
from sidecar.planner.chat.parse_options import decide_parse_options, skips_reasoning_parser
from sidecar.planner.chat.request import CHAT, read_chat
from sidecar.planner.chat.restoring import decide_restoring
from sidecar.planner.chat.writing import write_chat
from sidecar.planner.context import Context
from sidecar.planner.history.conversation import Conversation, ConversationFacts, MessageEdits
from sidecar.planner.history.fit import fit_history
from sidecar.planner.plan import AdditionKind, Amendments, Plan, Prerender, Request
from sidecar.profile import Profile, requested

MAX_BYTES = 16 * 1024 * 1024  # of cached plans, whose keys clients choose
_LARGEST_PLAN = MAX_BYTES // 8
_LEAST_PLAN = MAX_BYTES // 128  # more than its decisions take, so that one-off requests cannot fill the memory
_DECODED_TOOLS = 16  # bytes in memory for each byte of their JSON

# What differs from one request of a client to the next. The planner never sees these.
_PASSED = ("messages", "user", "safety_identifier", "prompt_cache_key")


class ChatArguments(NamedTuple):
    profile: Profile
    default_thinking: str | None
    amendments: Amendments
    conversation: ConversationFacts
    members: bytes
    """The request as a JSON object, less what is passed on unseen."""


class CachedPlan:
    """A Plan less its messages, of which it keeps nothing alive."""

    def __init__(self, plan: Plan, rendering: bytes | None, edits: MessageEdits | None, read_bytes: int) -> None:
        assert plan.parse_options is not None
        self._plan = plan
        self._rendering = rendering
        self.edits = edits
        self.names_tokens = rendering is not None
        self.checks_answer = plan.parse_options.demands.answer is not None
        decoded = read_bytes * _DECODED_TOOLS if plan.parse_options.tools else read_bytes
        self.size = max(_LEAST_PLAN, decoded + 2 * len(plan.body) + len(rendering or b""))

    def fill(self, request: Request, passed: dict[str, Raw], first_index: int, seed: int | None) -> Plan:
        plan, body, prerender = self._plan, _joined(passed, self._plan.body), None
        parse_options, decisions = plan.parse_options, plan.decisions
        if parse_options and first_index != parse_options.first_index:
            parse_options = replace(parse_options, first_index=first_index)
        if seed is not None:
            decisions = {**decisions, "seed": requested(seed, "seed")}
        if self._rendering is not None:
            prerender = Prerender(_joined(passed, self._rendering), body, plan.upstream)
        has_both = bool(passed) and plan.body != b"{}"
        filled = object.__new__(Plan)  # `replace` would set each of its thirty fields by a call
        vars(filled).update(
            vars(plan),
            body=body,
            passed_bytes=len(body) - len(plan.body) + 1 if has_both else 0,
            parse_options=parse_options,
            decisions=decisions,
            prerender=prerender,
            request=request,
        )
        return filled


plans: FIFOCache[ChatArguments, CachedPlan] = FIFOCache(MAX_BYTES, getsizeof=attrgetter("size"))


def _cached_plan(arguments: ChatArguments) -> CachedPlan:
    try:
        return plans[arguments]
    except KeyError:
        pass
    cached = _plan(arguments)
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


def plan_chat(request: Request, body: Body, profile: Profile, amendments: Amendments) -> Plan:
    conversation = Conversation(body.raw("messages"), profile.syntax)
    first_index = fit_history(conversation, profile, body)
    seed = _free_seed(body, profile)
    passed, members = body.split(_PASSED if seed is None else (*_PASSED, "seed"))
    facts = conversation.facts(continued=bool(body.get("continue_final_message", bool)))

    arguments = ChatArguments(profile, request.default_thinking, amendments, facts, members)
    cached = _cached_plan(arguments)
    if cached.names_tokens and not conversation.is_text():  # asked only now, because it opens every message
        text_only = amendments.without | {AdditionKind.TOKEN_IDS}
        cached = _cached_plan(arguments._replace(amendments=replace(amendments, without=text_only)))
    begun_answer = conversation.begun_answer() if facts.continuation and cached.checks_answer else ""
    if cached.edits:
        conversation.apply(cached.edits)
    if conversation.changed:
        passed["messages"] = Raw(jsonio.dumps(conversation.messages))
    plan = cached.fill(request, passed, first_index, seed)
    return _after_begun_answer(plan, begun_answer) if begun_answer else plan


def _after_begun_answer(plan: Plan, text: str) -> Plan:
    assert plan.parse_options is not None
    demands = replace(plan.parse_options.demands, answer_begun=text)
    return replace(plan, parse_options=replace(plan.parse_options, demands=demands))


def _free_seed(body: Body, profile: Profile) -> int | None:
    """A seed that no rule speaks of decides nothing, and an evaluation sends another with each request."""
    if "seed" not in body or "seed" in profile.scope.settings:
        return None
    seed = body.get("seed")
    return seed if type(seed) is int else None


def _plan(arguments: ChatArguments) -> CachedPlan:
    """Read, decide, write."""
    body = Body(arguments.members)
    context = Context(CHAT, arguments.profile, arguments.default_thinking, arguments.amendments)
    context.ledger.notes += arguments.conversation.notes
    request = read_chat(body, arguments.profile, arguments.conversation)

    decided = decide_chat(context, request)
    is_raw = skips_reasoning_parser(context, request, decided)
    restoring = decide_restoring(body, arguments.profile, request)

    written = write_chat(body, context, request, decided, is_raw)
    plan = context.finish(
        body,
        request=None,
        length=decided.length,
        parse_options=decide_parse_options(context, request, decided, is_raw, written.stops),
        tag=decided.grammar.tag,
        retry=decided.retry,
        upstream=decided.upstream,
        uses_legacy_functions=arguments.conversation.uses_legacy_functions,
    )
    read_bytes = len(arguments.members) + len(arguments.conversation.declared_tools or b"")
    return CachedPlan(replace(plan, restoring=restoring), written.rendering, decided.edits, read_bytes)
