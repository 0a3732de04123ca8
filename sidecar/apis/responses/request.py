"""Reads a request, and writes the chat that stands for it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.responses import wire
from sidecar.apis.responses.history import History
from sidecar.apis.responses.tools import Offer
from sidecar.apis.responses.wire import ARRAY, EngineOnlyError, Item, read_item, read_items
from sidecar.apis.strings import EMPTY, NULL, is_array, is_string, tell_of_missing_tools
from sidecar.apis.translating import (
    ONLY_CHATS,
    continuing,
    read,
    refusing_unreadable,
    with_whole_characters,
)
from sidecar.body import Body, checked
from sidecar.errors import RequestError
from sidecar.jsonio import Json
from sidecar.profile import Profile

_ENGINES_OWN = ("previous_input_messages", "enable_response_messages")  # vLLM's, for Harmony's own messages
_NEEDS_OPENAI = {
    "conversation": "this server keeps no conversations; use previous_response_id",
    "prompt": "this server keeps no prompt templates; use instructions",
}
_TRANSLATED = (
    *("input", "instructions", "previous_response_id", "tools", "tool_choice", "text", "reasoning"),
    *("max_output_tokens", "include", "top_logprobs", "truncation", "stream_options"),
)
_NOT_FOR_THE_MODEL = (
    *("background", "store", "metadata", "client_metadata", "max_tool_calls", "service_tier", "safety_identifier"),
    *("prompt_cache_retention", "prompt_cache_options", "context_management"),
)
_ONLY_CHATS = (*ONLY_CHATS, "messages", "max_tokens")
_NOT_PASSED = frozenset((*_ENGINES_OWN, *_NEEDS_OPENAI, *_TRANSLATED, *_NOT_FOR_THE_MODEL, *_ONLY_CHATS))
_REASONING_MEMBERS = ("effort", "summary", "generate_summary", "context")
_UNFINISHED = ("in_progress", "incomplete")


@dataclass(frozen=True, slots=True)
class Wishes:
    """What the request wants of its reply, beyond what the chat says."""

    reasoning_events: str
    """A word of the option of that name."""
    sealed_reasoning: bool
    logprobs: bool


@dataclass(frozen=True, slots=True)
class Translation:
    chat: bytes
    offer: Offer
    wishes: Wishes
    notes: frozenset[str]


class ResponsesRequest:
    """Every method may raise RequestError."""

    def __init__(self, body: Body) -> None:
        self._notes: set[str] = set()
        body = self.body = with_whole_characters(body, self._notes)
        self.previous_id = body.get("previous_response_id", str) or None
        self.wants_store = body.get("store", bool) is not False
        self._input = _input_array(body)
        self._read = read_items(self._input, "input")
        self._earlier = 0
        """How many of the items are the previous response's."""

    @cached_property
    def items(self) -> list[Raw]:
        """The conversation so far: the input, and after `resolve` also what that refers to."""
        return read(ARRAY, self._input, "input")

    def references(self) -> dict[int, str]:
        """The ids that stand in for items, by their position in the input."""
        return {
            index: item.id or ""
            for index, item in enumerate(self._read)
            if (item.type or item.kind) == "item_reference"
        }

    def resolve(self, earlier: Sequence[Raw], referenced: Mapping[int, Raw]) -> None:
        for index, item in referenced.items():
            self.items[index], self._read[index] = item, read_item(item, f"input[{index}]")
        self.items[:0] = earlier
        self._read[:0] = [read_item(item, "previous_response_id") for item in earlier]
        self._earlier = len(earlier)

    def self_contained(self) -> bytes:
        """The resolved request, for an engine that cannot read the sidecar's store."""
        return jsonio.dumps({**self._without(("previous_response_id", "input")), "input": self.items})

    def to_chat(self, profile: Profile) -> Translation:
        """Raises EngineOnlyError for a request that has to go to the engine's own route."""
        with refusing_unreadable():
            return self._translate(profile)

    def _translate(self, profile: Profile) -> Translation:
        body = self.body
        if body.get("background", bool) or any(body.get(name) for name in _ENGINES_OWN):
            raise EngineOnlyError
        for name, cure in _NEEDS_OPENAI.items():
            if body.raw(name) is not None:
                raise RequestError(f"{name} is not supported: {cure}", name)
        if self._read and self._read[-1].kind == "compaction_trigger":
            raise RequestError(
                "input ends with a compaction_trigger, which is not supported: ask for a summary", "input"
            )
        _check_model(body.get("model", str), profile)

        format_name = profile.syntax.calls.name if profile.syntax.calls else None
        offer = Offer(profile.engine.hosted_tools(format_name))
        offer.declare(body.raw("tools") or NULL, "tools")
        history = self._filled(History(offer, profile.engine.release.extra_roles.get(format_name or "", ())))
        wishes = _wishes(body, profile.options.reasoning_events)
        chat: Json = self._without(_NOT_PASSED)
        messages = chat["messages"] = history.messages()
        tell_of_missing_tools(messages, offer.unavailable)
        _write_tools(chat, body, offer)
        _write_reasoning(chat, body)
        _write_format(chat, body)
        _write_options(chat, body, wishes)
        if self._ends_unfinished() and messages[-1]["role"] == "assistant" and profile.engine.histories.can_continue:
            chat |= continuing(messages[-1], "reasoning_content", profile)
        return Translation(jsonio.dumps(chat), offer, wishes, frozenset(self._notes | offer.notes | history.notes))

    def _without(self, names: Collection[str]) -> jsonio.Members:
        return jsonio.members(self.body.split(names)[1])

    def _filled(self, history: History) -> History:
        instructions = self.body.raw("instructions")
        if instructions is not None and not is_string(instructions):
            raise RequestError("instructions must be a string", "instructions")
        if instructions is not None and instructions != EMPTY:
            history.add(Item(role="system", content=instructions), "instructions")
        for index, item in enumerate(self._read, -self._earlier):
            history.add(item, f"input[{index}]" if index >= 0 else "previous_response_id")
        if not history.messages():
            raise RequestError("input must hold at least one message", "input")
        return history

    def _ends_unfinished(self) -> bool:
        """Whether the model should go on with the last item, as on vLLM 0.35's own route."""
        if not self._read:
            return False
        last = self._read[-1]
        return last.status in _UNFINISHED and last.kind == "message" and last.role == "assistant"


def _check_model(name: str | None, profile: Profile) -> None:
    """SGLang's chat route would have the base model answer under any name, such as that of a missing adapter."""
    served = profile.engine.roots
    if not name or not served or profile.alias or not profile.engine.release.checks_responses_model:
        return
    if name not in served and not any(name.startswith(f"{base}:") for base in served):
        raise RequestError(f"The model {name!r:.200} does not exist. /v1/models lists those that do.", "model", 404)


def _input_array(body: Body) -> Raw:
    given = body.raw("input")
    if given is None:
        return Raw(b"[]")
    if is_string(given):
        return Raw(jsonio.dumps([{"role": "user", "content": given}]))
    if not is_array(given):
        raise RequestError("input must be a string or an array of items", "input")
    return given


def _wishes(body: Body, unasked: str) -> Wishes:
    """`unasked` is how reasoning is streamed if the request asks for no summary."""
    include = body.get("include", list) or []
    reasoning = body.get("reasoning", dict) or {}
    asks_for_summary = (reasoning.get("summary") or reasoning.get("generate_summary")) not in (None, "none")
    return Wishes(
        reasoning_events="summary" if asks_for_summary else unasked,
        sealed_reasoning="reasoning.encrypted_content" in include,
        logprobs="message.output_text.logprobs" in include,
    )


def _write_tools(chat: Json, body: Body, offer: Offer) -> None:
    choice = offer.chat_choice(body.get("tool_choice"))
    if tools := offer.chat_tools():
        chat["tools"] = tools
        if choice is not None:
            chat["tool_choice"] = choice
    elif choice not in (None, "auto", "none"):  # vLLM's chat route refuses even these without tools
        raise RequestError("tool_choice needs a function or custom tool to choose from", "tool_choice")


def _write_reasoning(chat: Json, body: Body) -> None:
    reasoning = body.get("reasoning", dict) or {}
    if reasoning.get("effort") is not None:
        chat["reasoning_effort"] = reasoning["effort"]
    if others := {name: value for name, value in reasoning.items() if name not in _REASONING_MEMBERS}:
        chat["reasoning"] = others


def _write_format(chat: Json, body: Body) -> None:
    given = checked((body.get("text", dict) or {}).get("format"), dict, "text.format")
    kind = checked(given.get("type"), str, "text.format.type") if given else "text"
    if given and kind == "json_schema":
        if not isinstance(given.get("schema"), dict):
            raise RequestError("text.format.schema must be an object", "text.format.schema")
        named = {
            name: given[name] for name in ("name", "description", "schema", "strict") if given.get(name) is not None
        }
        chat["response_format"] = {"type": kind, "json_schema": {"name": "response", **named}}
    elif kind == "json_object":
        chat["response_format"] = {"type": kind}
    elif kind != "text":
        raise wire.untranslatable("text.format.type", kind)


def _write_options(chat: Json, body: Body, wishes: Wishes) -> None:
    if (length := body.get("max_output_tokens", int)) is not None:
        chat["max_completion_tokens"] = length
    if body.get("stream", bool):
        chat["stream_options"] = {"include_usage": True}
    if wishes.logprobs:
        chat |= {"logprobs": True, "top_logprobs": body.get("top_logprobs", int) or 0}
    truncation = body.get("truncation", str)
    if truncation == "auto":
        chat["truncate_prompt_tokens"] = -1  # what vLLM 0.35's own route does; SGLang ignores it on both
    elif truncation not in (None, "disabled"):
        raise wire.untranslatable("truncation", truncation)
