"""A chat reply that is not streamed: the engine's own, with each message's texts and calls replaced."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, ClassVar

from sidecar import jsonio
from sidecar.apis.base import Encoder, TextWriter
from sidecar.apis.chat.deltas import TEXT_FIELDS, DeltaWriter, as_shown
from sidecar.engines import REASONING_FIELDS
from sidecar.formats import CallArguments
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions
from sidecar.reply.events import Envelope, Finish, Item, Notice, TextKind, Update, Usage

_REPLACED = (*REASONING_FIELDS, "tool_calls")


@dataclass(slots=True)
class _Message:
    writer: DeltaWriter
    choice: Json
    """The engine's object for it."""
    deltas: list[Json] = field(default_factory=list)
    finish_reason: str | None = None


class ChatEncoder(Encoder):
    passes_calls: ClassVar[bool] = True

    def __init__(self, parse_options: ParseOptions, alias: str | None) -> None:
        self._parse_options = parse_options
        self._changes: Json = {"model": alias} if alias else {}
        self._reply: Json = {}
        self._messages: dict[int, _Message] = {}

    def encode(self, item: Item) -> bytes:
        if isinstance(item, Update):
            self._update(item)
        elif isinstance(item, Usage):
            self._changes["usage"] = item.total
        return b""

    def close(self) -> bytes:
        choices = [self._choice(self._messages[index]) for index in sorted(self._messages)]
        return jsonio.dumps({**self._reply, **self._changes, "choices": choices})

    def _update(self, update: Update) -> None:
        message = self._messages.get(update.index)
        if message is None:
            assert update.envelope is not None
            self._reply = self._reply or update.envelope.reply
            message = self._messages[update.index] = _Message(DeltaWriter(self._parse_options), update.envelope.choice)
        elif update.envelope:
            message.choice = _joined(message.choice, update.envelope.choice)
        message.deltas += message.writer.write(update.events)
        if update.events and isinstance(last := update.events[-1], Finish):
            message.finish_reason = last.reason

    def _choice(self, message: _Message) -> Json:
        given = message.choice["message"]
        folded = _folded(given, message.deltas)
        if self._parse_options.reasoning_field == "hidden":  # vLLM keeps the member, as null
            folded.update({name: None for name in REASONING_FIELDS if name in given})
        if folded["content"] is None and self._parse_options.needs_call and self._parse_options.engine_parses_calls:
            folded["content"] = ""  # as both engines' parsers answer a forced choice, which they are not sent
        return {
            **as_shown(message.choice, self._parse_options),
            "message": folded,
            "finish_reason": message.finish_reason,
        }


def _folded(given: Json, deltas: list[Json]) -> Json:
    """The engine's message with its texts and calls replaced by those in the deltas, whose calls are whole."""
    message = {key: value for key, value in given.items() if key not in _REPLACED or not value}
    engines_content = given.get("content")
    stays_empty = engines_content == "" or (engines_content is not None and not deltas)
    message["content"] = "" if stays_empty else None
    pieces: dict[str, list[Any]] = defaultdict(list)
    for delta in deltas:
        for name in delta:
            pieces[name].append(delta[name])
    for name in TEXT_FIELDS:
        if text := "".join(pieces[name]):
            message[name] = text
    engines_calls = jsonio.as_objects(given.get("tool_calls"))
    if calls := [_whole_call(call, engines_calls) for piece in pieces["tool_calls"] for call in piece]:
        message["tool_calls"] = calls
    return message


def _whole_call(delta: Json, engines_calls: list[Json]) -> Json:
    """A call with the other members that the engine gave it, such as SGLang's `index`."""
    call = {**delta}
    position = call.pop("index", None)
    if isinstance(position, int) and position < len(engines_calls):
        return {**engines_calls[position], **call}
    return call


def _joined(first: Json, second: Json) -> Json:
    """One choice object for two generations."""
    choice = {**second, "index": first["index"]} if "index" in first else second
    if first["message"].get("content") == "":  # if no answer comes, it must not turn to null
        choice["message"] = {**second["message"], "content": ""}
    return choice


class FoldedChatEncoder(ChatEncoder):
    """Each chunk's members overlay those of the chunks before it, and stand for the engine's whole reply."""

    def __init__(self, parse_options: ParseOptions, alias: str | None) -> None:
        super().__init__(parse_options, alias)
        self._changes["object"] = "chat.completion"
        self._members: Json = {}
        self._choice_members: dict[int, Json] = {}

    def encode(self, item: Item) -> bytes:
        if isinstance(item, (Update, Usage, Notice)) and item.envelope:
            self._members.update(item.envelope.reply)
        if isinstance(item, Update) and item.envelope:
            choice = self._choice_members.setdefault(item.index, {"message": {"role": "assistant", "content": None}})
            choice.update(item.envelope.choice, index=item.index)
            choice.pop("delta", None)
            envelope = None if item.index in self._messages else Envelope(self._members, choice)
            item = Update(item.index, item.events, envelope)
        return super().encode(item)

    def text_writer(self, index: int, kind: TextKind, envelope: Envelope) -> TextWriter | None:
        message = self._messages[index]
        fields = message.writer.fields_for(kind)
        if fields is None or kind is CallArguments:
            return None

        def keep(text: str) -> bytes:
            if fields:
                message.deltas.append(dict.fromkeys(fields, text))
            return b""

        return keep
