"""Plans /v1/chat/completions: fits the history, and then reads, decides and writes the other members."""

from dataclasses import replace

from msgspec import Raw

from sidecar import jsonio
from sidecar.body import Body
from sidecar.planner.chat.cache import CachedPlan, ChatArguments, cached_plan
from sidecar.planner.chat.decide import decide_chat
from sidecar.planner.chat.parse_options import decide_parse_options, skips_reasoning_parser
from sidecar.planner.chat.request import CHAT, read_chat
from sidecar.planner.chat.restoring import decide_restoring
from sidecar.planner.chat.writing import write_chat
from sidecar.planner.context import Context
from sidecar.planner.history.conversation import Conversation
from sidecar.planner.history.fit import fit_history
from sidecar.planner.plan import AdditionKind, Amendments, Plan, Request
from sidecar.profile import Profile

# What differs from one request of a client to the next. The planner never sees these.
_PASSED = ("messages", "user", "safety_identifier", "prompt_cache_key")


def plan_chat(request: Request, body: Body, profile: Profile, amendments: Amendments) -> Plan:
    conversation = Conversation(body.raw("messages"), profile.syntax)
    first_index = fit_history(conversation, profile, body)
    seed = _free_seed(body, profile)
    passed, members = body.split(_PASSED if seed is None else (*_PASSED, "seed"))
    facts = conversation.facts(continued=bool(body.get("continue_final_message", bool)))

    arguments = ChatArguments(profile, request.default_thinking, amendments, facts, members)
    cached = cached_plan(arguments, _plan)
    if cached.names_tokens and not conversation.is_text():  # asked only now, because it opens every message
        text_only = amendments.without | {AdditionKind.TOKEN_IDS}
        cached = cached_plan(arguments._replace(amendments=replace(amendments, without=text_only)), _plan)
    if cached.edits:
        conversation.apply(cached.edits)
    if conversation.changed:
        passed["messages"] = Raw(jsonio.dumps(conversation.messages))
    return cached.fill(request, passed, first_index, seed)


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
