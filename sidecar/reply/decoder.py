"""Reads an engine's chat reply, streamed or whole, into `Decoded` items."""

from typing import Any

from sidecar import jsonio
from sidecar.engines.errors import refusal_in_event
from sidecar.jsonio import Json, as_object, as_text
from sidecar.reply.events import Decoded, Delta, Done, Envelope, Failure, Finish, Foreign, Notice, Usage
from sidecar.reply.sse import EVENT_END, take_data

_DONE = b"[DONE]"
# The members of a whole reply's choice that are read. The others stay text: logprobs can run to many megabytes.
_OPENED = ("index", "message", "finish_reason", "matched_stop", "stop_reason")


def decode_event(event: bytes) -> list[Decoded]:
    """One event of a stream, given without its blank line."""
    other_lines, data = take_data(event)
    if data is None:
        return [Foreign(event + EVENT_END)]
    if data.strip() == _DONE:
        return [Done()]
    chunk = jsonio.object_in(data)
    if chunk is None:
        return [Foreign(event + EVENT_END)]
    if refusal := refusal_in_event(chunk):
        return [Failure(refusal, event + EVENT_END)]
    if not _is_chat_chunk(chunk):
        return [Foreign(event + EVENT_END)]
    if other_lines:
        return [Foreign(other_lines), *_decode_chunk(chunk)]
    return _decode_chunk(chunk)


def is_whole_event(event: bytes) -> bool:
    """Whether the last bytes of a stream lack only their blank line, rather than being cut short."""
    _, data = take_data(event)
    return data is not None and (data.strip() == _DONE or jsonio.object_in(data) is not None)


def decode_whole(body: bytes) -> list[Decoded] | None:
    """None unless the body is a chat reply."""
    try:
        reply: Json = jsonio.members(body)
        choices: list[Json] = jsonio.objects(reply["choices"])
        for choice in choices:
            _open(choice, _OPENED)
        _open(reply, ("usage",))
    except (KeyError, ValueError, RecursionError):
        return None
    if not choices or not all(isinstance(choice.get("message"), dict) for choice in choices):
        return None
    items: list[Decoded] = []
    if isinstance(usage := reply.get("usage"), dict):
        items.append(Usage(usage, usage))
    for position, choice in enumerate(choices):
        finish = _finish(choice) or Finish(None)
        items.append(_delta(position, Envelope(reply, choice, choice["message"]), finish))
    return items


def _open(members: Json, names: tuple[str, ...]) -> None:
    for name in names:
        if name in members:
            members[name] = jsonio.loads(members[name])


def _is_chat_chunk(chunk: Json) -> bool:
    choices: Any = chunk.get("choices")
    if not isinstance(choices, list):
        return False
    return all(isinstance(choice, dict) and isinstance(choice.get("delta") or {}, dict) for choice in choices)


def _decode_chunk(chunk: Json) -> list[Decoded]:
    choices, usage = chunk["choices"], chunk.get("usage")
    has_usage = isinstance(usage, dict)
    if not choices:
        if has_usage:
            return [Usage(as_object(usage), as_object(usage), Envelope(chunk))]
        return [Notice(Envelope(chunk))]
    items: list[Decoded] = []
    if has_usage:
        items.append(Usage(as_object(usage), as_object(usage)))
    for choice in choices:
        envelope = Envelope(chunk, choice, choice.get("delta") or {})
        items.append(_delta(choice.get("index") or 0, envelope, _finish(choice)))
    return items


def _delta(index: int, envelope: Envelope, finish: Finish | None) -> Delta:
    message = envelope.message
    reasoning = as_text(message.get("reasoning_content") or message.get("reasoning"))
    return Delta(index, envelope, reasoning, as_text(message.get("content")), message.get("tool_calls") or [], finish)


def _finish(choice: Json) -> Finish | None:
    reason = choice.get("finish_reason")
    if not reason:
        return None
    matched = choice.get("matched_stop") or choice.get("stop_reason")  # for a stop token, these hold a number
    return Finish(reason, as_text(matched) or None)
