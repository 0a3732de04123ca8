"""A reply as one message, or as the events that build one. Members that the schema requires are null if unused."""

import secrets
from typing import ClassVar

from msgspec import Raw, structs
from msgspec.json import Encoder as JsonEncoder

from sidecar import jsonio
from sidecar.apis.base import TextWriter
from sidecar.apis.messages.errors import error_body
from sidecar.apis.parts import PartEncoder, PartKind, ReplyPart, named_event
from sidecar.apis.sealed import seal
from sidecar.errors import EngineError
from sidecar.formats import Call, CallStart, Reasoning
from sidecar.jsonio import Json, as_object
from sidecar.planner import ParseOptions
from sidecar.planner.history.arguments import as_object_text
from sidecar.reply.events import ChoiceEvent, Envelope, Item, TextKind, Update

SIGNATURE = "c2lkZWNhcg=="
"""Clients drop a thinking block that has none. It proves nothing: a chat's history is the client's to write."""

PING = b'event: ping\ndata: {"type":"ping"}\n\n'

_DELTAS = {
    PartKind.REASONING: b'"thinking_delta","thinking"',
    PartKind.TEXT: b'"text_delta","text"',
    PartKind.CALL: b'"input_json_delta","partial_json"',
}
_DELTA_OPENS = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:'
_DELTA_CLOSES = b"}}\n\n"
_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_NO_ARGUMENTS = "{}"
_encode_text = JsonEncoder().encode


class _MessageParts(PartEncoder):
    """What always holds: no call has an id that the client has seen, and a whole call's arguments are an object."""

    def __init__(self, model: str, parse_options: ParseOptions, used_ids: frozenset[str], omits_thinking: bool) -> None:
        super().__init__()
        self._id = f"msg_{secrets.token_hex(12)}"
        self._model = model
        self._parse_options = parse_options
        self._used_ids = set(used_ids)
        self._omits_thinking = omits_thinking

    def encode(self, item: Item) -> bytes:
        if isinstance(item, Update):
            hides_reasoning = self._parse_options.reasoning_field == "hidden"
            shown = [event for event in item.events if not (hides_reasoning and isinstance(event, Reasoning))]
            item = Update(item.index, [self._for_client(event) for event in shown], item.envelope)
        return super().encode(item)

    def close(self) -> bytes:
        """A message has at least one block, as on both engines' own routes, for clients that read `content[0]`."""
        if self.parts or self.failure is not None:
            return super().close()
        return self._begin() + self._open(PartKind.TEXT) + super().close()

    def _is_omitted(self, part: ReplyPart) -> bool:
        return self._omits_thinking and part.kind is PartKind.REASONING

    def _signature(self, part: ReplyPart) -> str:
        return seal(part.text) if self._is_omitted(part) else SIGNATURE

    def _for_client(self, event: ChoiceEvent) -> ChoiceEvent:
        if isinstance(event, Call):
            return Call(self._call_id(event.id), event.name, as_object_text(event.arguments))
        if isinstance(event, CallStart):
            return structs.replace(event, id=self._call_id(event.id))
        return event

    def _call_id(self, given: str) -> str:
        """Claude Code drops a call whose id it has seen, and an id that counts calls repeats after a compaction.

        The planner gives a known family its own ids back. An unknown one may need the engine's.
        """
        if self._parse_options.syntax.calls is not None or given in self._used_ids:
            return f"toolu_{secrets.token_hex(12)}"
        self._used_ids.add(given)
        return given

    def _message(self, content: list[Json], stop: Json) -> Json:
        usage = {**self._counts(), "cache_creation": None, "inference_geo": None, "service_tier": None}
        head = {"id": self._id, "type": "message", "role": "assistant", "model": self._model}
        return {**head, "content": content, **stop, "usage": usage}

    def _stop(self) -> Json:
        reason = self.finish.reason if self.finish else None
        stop_string = self.finish.stop_string if self.finish else None
        if reason in _STOP_REASONS:
            return _stop_members(_STOP_REASONS[reason])
        is_engines_own = (
            self._parse_options.syntax.calls is not None and stop_string not in self._parse_options.requested_stops
        )
        if stop_string is None or is_engines_own:
            return _stop_members("end_turn")
        return _stop_members("stop_sequence", stop_string)

    def _counts(self) -> Json:
        """The input is the first generation's, since agents compact by it. `input_tokens` leaves out the cache's."""
        first, total = (self.usage.first, self.usage.total) if self.usage else ({}, {})
        prompt = _count(first, "prompt_tokens")
        cache = as_object(first.get("prompt_tokens_details"))
        cached = min(prompt, _count(cache, "cached_tokens"))
        created = min(prompt - cached, _count(cache, "created_cache_tokens"))
        details = as_object(total.get("completion_tokens_details"))
        thought = _count(details, "reasoning_tokens") or _count(total, "reasoning_tokens")
        return {
            "input_tokens": prompt - cached - created,
            "cache_creation_input_tokens": created,
            "cache_read_input_tokens": cached,
            "output_tokens": _count(total, "completion_tokens"),
            "output_tokens_details": {"thinking_tokens": thought} if thought else None,
            "server_tool_use": None,
        }


class MessageEncoder(_MessageParts):
    def text_writer(self, index: int, kind: TextKind, envelope: Envelope) -> TextWriter | None:
        """A whole reply may be fetched as a stream."""
        part = self.part_continued_by(index, kind)
        return part.keep if part else None

    def end_reply(self) -> bytes:
        if self.failure is not None:
            raise EngineError(self.failure.message)  # a message has no way to say that it broke off
        content = [
            _block(part, "" if self._is_omitted(part) else part.text, self._signature(part)) for part in self.parts
        ]
        return jsonio.dumps(self._message(content, self._stop()) | self.engines_members)


class MessageStreamEncoder(_MessageParts):
    """No event repeats a block's text, so none is kept, but for thinking that goes into its signature."""

    beats_when_idle: ClassVar[bool] = True

    def begin_reply(self) -> bytes:
        message = self._message([], _stop_members(None))
        message["usage"] |= {"output_tokens": 0, "output_tokens_details": None}
        return named_event("message_start", message=message)

    def begin_part(self, part: ReplyPart) -> bytes:
        return named_event("content_block_start", index=part.position, content_block=_block(part, "", ""))

    def add_to_part(self, part: ReplyPart, text: str) -> bytes:
        if self._is_omitted(part):
            return b""
        part.pieces.clear()
        return _delta_opens(part) + jsonio.dumps(text) + _DELTA_CLOSES

    def end_part(self, part: ReplyPart) -> bytes:
        if part.kind is PartKind.CALL and self.failure is not None:
            return b""  # at its block's stop an agent runs a call, with as much of the input as it can read
        stop = named_event("content_block_stop", index=part.position)
        if part.kind is not PartKind.REASONING:
            return stop
        signature = {"type": "signature_delta", "signature": self._signature(part)}
        return named_event("content_block_delta", index=part.position, delta=signature) + stop

    def end_reply(self) -> bytes:
        self.delivered = True
        if self.failure is not None:
            return b"event: error\ndata: %b\n\n" % error_body(self.failure)
        return named_event("message_delta", delta=self._stop(), usage=self._counts()) + named_event("message_stop")

    def heartbeat(self) -> bytes:
        return self._begin() + PING

    def text_writer(self, index: int, kind: TextKind, envelope: Envelope) -> TextWriter | None:
        part = self.part_continued_by(index, kind)
        if part is None:
            return None
        if self._is_omitted(part):
            return part.keep
        template = _delta_opens(part) + b"%b" + _DELTA_CLOSES
        return lambda text: template % _encode_text(text)


def _block(part: ReplyPart, text: str, signature: str) -> Json:
    if part.kind is PartKind.REASONING:
        return {"type": "thinking", "thinking": text, "signature": signature}
    if part.kind is PartKind.TEXT:
        return {"type": "text", "text": text, "citations": None}
    arguments = Raw((text or _NO_ARGUMENTS).encode())
    return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": arguments, "caller": {"type": "direct"}}


def _stop_members(reason: str | None, sequence: str | None = None) -> Json:
    return {"stop_reason": reason, "stop_sequence": sequence, "stop_details": None, "container": None}


def _count(usage: Json, name: str) -> int:
    count = usage.get(name)
    return count if isinstance(count, int) else 0


def _delta_opens(part: ReplyPart) -> bytes:
    return _DELTA_OPENS % (part.position, _DELTAS[part.kind])
