"""A Messages request as a chat request. Members that Anthropic does not define are the engine's, and pass."""

from dataclasses import dataclass

from msgspec import Raw

from sidecar.apis.messages import shapes
from sidecar.apis.messages.errors import THREAD
from sidecar.apis.messages.shapes import InputMessage, OutputConfig
from sidecar.apis.messages.tools import Offer
from sidecar.apis.messages.turns import Transcriber
from sidecar.apis.strings import NULL, is_object, tell_of_missing_tools
from sidecar.apis.translating import (
    ONLY_CHATS,
    continuing,
    read,
    refused,
    refusing_unreadable,
    with_whole_characters,
)
from sidecar.body import Body
from sidecar.engines import REASONING_FIELDS, thinking_kwargs
from sidecar.jsonio import Json, as_object, as_objects
from sidecar.planner.history import roles
from sidecar.profile import Profile
from sidecar.rules import KWARGS

_TRANSLATED = (
    *("system", "messages", "tools", "tool_choice", "stop_sequences"),
    *("metadata", "output_config", "output_format"),
)
_HOSTED = ("mcp_servers", "container")
"""They name something that only Anthropic's servers hold, without which the reply would be wrong."""
_WITHOUT_EFFECT = (
    *("thread", "resumption"),
    *("context_management", "compaction", "cache_control", "betas", "diagnostics", "fallbacks"),
    *("service_tier", "speed", "inference_geo", "billing_policy", "fallback_credit_token", "server_timeout_minutes"),
)
_ONLY_CHATS = (*ONLY_CHATS, "stream_options", "stop", "top_logprobs", "parallel_tool_calls")
_NULLABLE = ("stream", "temperature", "top_p", "top_k", "thinking")
"""Null stands for absent in this API, but not for all of these in SGLang's chat."""


@dataclass(frozen=True, slots=True)
class Translation:
    chat: bytes
    call_ids: frozenset[str]
    """Those that the history holds."""
    notes: frozenset[str]
    omits_thinking: bool


def to_chat(body: Body, profile: Profile) -> Translation:
    """Uses up `body`. Raises RequestError, naming the member, for what a chat cannot express."""
    notes: set[str] = set()
    with refusing_unreadable():
        body = with_whole_characters(body, notes)
        omits_thinking = as_object(body.get("thinking")).get("display") == "omitted"
        call_ids = _translate(body, profile, notes)
        return Translation(body.encode(), frozenset(call_ids), frozenset(notes), omits_thinking)


def _translate(body: Body, profile: Profile, notes: set[str]) -> set[str]:
    _refuse_hosted(body)
    turns = read(shapes.TURNS, body.raw("messages") or NULL, "messages")
    offer = Offer(body.raw("tools"), notes)
    transcriber = Transcriber(offer, _reasoning_fields(profile), notes)
    if system := body.raw("system"):
        transcriber.add_system(system, "system")
    transcriber.add_turns(turns)
    if not transcriber.messages:
        raise refused("messages", "at least one message is required")

    tell_of_missing_tools(transcriber.messages, offer.unavailable)
    messages = _with_system_in_place(transcriber.messages, profile, notes)
    chat: Json = {"messages": messages, **offer.chat_members(body.raw("tool_choice"))}
    chat |= _output_members(body, turns, notes)
    if transcriber.has_prefill and profile.engine.histories.can_continue:
        chat |= _continuing(messages[-1], body, profile)
    if stops := body.get("stop_sequences", list):
        chat["stop"] = stops
    if isinstance(user := as_object(body.get("metadata", dict)).get("user_id"), str):
        chat["user"] = user
    if body.get("stream", bool):
        chat["stream_options"] = {"include_usage": True}
    if _asks_for_context_edits(body):
        notes.add("member_ignored")

    body.remove(*_TRANSLATED, *_HOSTED, *_WITHOUT_EFFECT, *_ONLY_CHATS)
    body.remove(*(name for name in _NULLABLE if body.raw(name) is None))
    body.update(chat)
    _write_thinking(body, profile)
    return transcriber.call_ids


def _refuse_hosted(body: Body) -> None:
    """A request that only offers to start a thread, or to be resumed, is whole. Anthropic's SDK sends those unasked."""
    for name in _HOSTED:
        if body.get(name):
            raise refused(name, "only Anthropic's servers can serve it")
    if as_object(body.get(THREAD)).get("type") not in (None, "create"):
        raise refused(THREAD, "this server keeps no threads; send the whole history")
    if as_object(body.get("resumption")).get("token"):
        raise refused("resumption.token", "this server pauses no turn, so the token is another server's")


def _with_system_in_place(messages: list[Json], profile: Profile, notes: set[str]) -> list[Json]:
    """Claude Code adds system messages as it goes. Moved to the top, each would cost it the whole prefix cache."""
    if not profile.engine.histories.moves_system or profile.options.fit_history == "off":
        return messages
    in_order = [message["role"] for message in messages]
    if not roles.has_late_system(in_order):
        return messages
    notes.add(roles.NOTE)
    return roles.with_late_system_folded(messages, in_order)


def _continuing(prefill: Json, body: Body, profile: Profile) -> Json:
    members = continuing(prefill, _reasoning_fields(profile)[0], profile)
    cannot_close_reasoning = profile.engine.release.appends_continuation and profile.syntax.reasoning is None
    if cannot_close_reasoning and body.raw("thinking") is None:
        members["thinking"] = {"type": "disabled"}
    return members


def _reasoning_fields(profile: Profile) -> tuple[str, ...]:
    if name := profile.engine.release.history_reasoning:
        return (name,)
    return REASONING_FIELDS


def _output_members(body: Body, turns: list[InputMessage], notes: set[str]) -> Json:
    config = OutputConfig()
    if given := body.raw("output_config"):
        config = read(shapes.OUTPUT_CONFIG, given, "output_config")
    members: Json = {}
    for each in (config, *[turn.output_config for turn in turns if turn.output_config]):  # which may change the effort
        if each.effort:
            members["reasoning_effort"] = each.effort
    if config.task_budget != NULL:
        notes.add("member_ignored")
    if config.format is not None:
        members["response_format"] = _response_format(config.format.schema, "output_config.format")
    elif older := body.raw("output_format"):
        schema = read(shapes.OUTPUT_FORMAT, older, "output_format").schema
        members["response_format"] = _response_format(schema, "output_format")
    return members


def _response_format(schema: Raw, member: str) -> Json:
    if schema == NULL:
        return {"type": "json_object"}
    if not is_object(schema):
        raise refused(f"{member}.schema", "must be an object")
    return {"type": "json_schema", "json_schema": {"name": "response", "schema": schema, "strict": True}}


def _asks_for_context_edits(body: Body) -> bool:
    """Claude Code sends an edit that keeps everything, which is what happens."""
    edits = as_objects(as_object(body.get("context_management")).get("edits"))
    return any(edit.get("keep") != "all" for edit in edits) or body.raw("compaction") is not None


def _write_thinking(body: Body, profile: Profile) -> None:
    given = body.raw("thinking")
    if given is None or not is_object(given):
        return  # the planner reads true and false, and refuses the rest
    thinking = read(shapes.THINKING, given, "thinking")
    kind = thinking.type
    if kind == "adaptive" and profile.native_thinking != "adaptive":
        kind = "enabled"  # as on both engines' own routes: a model that cannot choose is asked to think
    body.set("thinking", {"type": kind, "budget_tokens": thinking.budget_tokens, "effort": thinking.effort})
    if not profile.names_parser:
        _spell_for_unknown_model(body, profile, kind == "enabled", thinking.budget_tokens)


def _spell_for_unknown_model(body: Body, profile: Profile, thinks: bool, budget: int | None) -> None:
    """The planner leaves such a model's request alone, and an engine's chat route does not read this API's spelling."""
    body.remove("thinking")
    body.set(KWARGS, thinking_kwargs("on" if thinks else "off") | (body.get(KWARGS, dict) or {}))
    if not thinks:
        body.remove("reasoning_effort")  # which both engines take for thinking on
    elif budget is not None and profile.engine.has_budget:
        profile.engine.spelling.set_budget(body, budget)
