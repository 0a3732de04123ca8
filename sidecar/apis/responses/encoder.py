"""Writes a reply as a response object, whole or as events.

Chat gives logprobs for every token. This API gives them for the answer alone, so the others are never opened.
"""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.base import TextWriter
from sidecar.apis.parts import PartEncoder, PartKind, ReplyPart, named_event
from sidecar.apis.responses.errors import error_object
from sidecar.apis.responses.output import Event, Message, OutputItem, item_for
from sidecar.apis.responses.request import Translation
from sidecar.apis.responses.resource import usage_object
from sidecar.jsonio import HOLE, Json, Members, as_objects, as_text
from sidecar.planner import ParseOptions
from sidecar.reply.events import Envelope, Item, TextKind, Update

_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}

_json = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Draft:
    """What outlasts an encoder: a stream may begin before there is one, and after a fault another has to end it."""

    translation: Translation
    resource: Json
    """The response object as it begins."""
    final: Json | None = None
    """The response object as it ended."""
    announced: bool = False
    sequence: Iterator[int] = field(default_factory=itertools.count)

    def event(self, kind: str, **members: object) -> bytes:
        return _event(f"response.{kind}", next(self.sequence), members)

    def announce(self) -> bytes:
        if self.announced:
            return b""
        self.announced = True
        response = _on_one_line(self.resource)
        return self.event("created", response=response) + self.event("in_progress", response=response)

    def heartbeat(self) -> bytes:
        """Codex's idle timer takes no notice of a comment. The echoes that can be long are left out."""
        brief: Json = {**self.resource, "instructions": None, "tools": []}
        return self.announce() or self.event("in_progress", response=_on_one_line(brief))

    def as_not_stored(self, last_bytes: bytes) -> bytes:
        """The end of a reply, whole or streamed, with `store: false` in its response object."""
        assert self.final is not None
        if not self.announced:
            return jsonio.dumps({**jsonio.members(last_bytes), "store": False})
        unstored = {**self.final, "store": False}
        return last_bytes.replace(bytes(_on_one_line(self.final)), bytes(_on_one_line(unstored)))


class ResponseEncoder(PartEncoder):
    """A whole reply. `_item` belongs to the open part, and is None while that is reasoning which the client hides."""

    def __init__(self, draft: Draft, parse_options: ParseOptions) -> None:
        super().__init__()
        self._draft = draft
        self._hides_reasoning = parse_options.reasoning_field == "hidden"
        self._wants_logprobs = draft.translation.wishes.logprobs and not self._hides_reasoning
        self._output: list[Json] = []
        self._item: OutputItem | None = None
        self._writer: TextWriter | None = None
        self._unplaced_logprobs: list[Members] = []

    def encode(self, item: Item) -> bytes:
        if not self._wants_logprobs or not isinstance(item, Update):
            return super().encode(item)
        tokens = _tokens_in(item.envelope) if item.envelope else []
        self._unplaced_logprobs += tokens
        written = super().encode(item)
        if item.events and not isinstance(self._item, Message):
            self._unplaced_logprobs = tokens  # only these may hold the start of an answer that the parser keeps back
        return written

    def begin_part(self, part: ReplyPart) -> bytes:
        self._writer = None
        if part.kind is not PartKind.REASONING or not self._hides_reasoning:
            self._item = item_for(part, self._draft.resource["id"], len(self._output), self._draft.translation)
        return b""

    def add_to_part(self, part: ReplyPart, text: str) -> bytes:
        self._place_logprobs(part, text)
        return b""

    def end_part(self, part: ReplyPart) -> bytes:
        item, self._item = self._item, None
        if isinstance(item, Message):
            item.ends_reply = self.finish is not None and self.finish.reason != "tool_calls"
        is_cut = self.failure is not None or self._why_incomplete() is not None
        if part.kind is PartKind.CALL:
            is_cut = is_cut and jsonio.object_in(part.text) is None
        # Cut JSON cannot be run. An input that is taken out of the arguments has no such guard, so its item is dropped.
        if item is not None and not (is_cut and item.delta() is None):
            self._output.append(item.ended(part.text, "incomplete" if is_cut else "completed"))
        return b""

    def end_reply(self) -> bytes:
        return jsonio.dumps(self._conclude())

    def text_writer(self, index: int, kind: TextKind, envelope: Envelope) -> TextWriter | None:
        part = self.part_continued_by(index, kind)
        if part is None or self._wants_logprobs:
            return None
        if self._writer is None:
            self._writer = self._new_writer(part)
        return self._writer

    def _new_writer(self, part: ReplyPart) -> TextWriter:
        """A whole reply may be fetched as a stream."""
        return part.keep

    def _place_logprobs(self, part: ReplyPart, text: str) -> list[Raw]:
        """Give a message the tokens that have come since its last text. Before its first, some were not its own."""
        if not self._unplaced_logprobs or not isinstance(self._item, Message):
            return []
        tokens, self._unplaced_logprobs = self._unplaced_logprobs, []
        if len(part.pieces) == 1:
            tokens = _tokens_covering(tokens, text)
        entries = [_logprob_entry(token) for token in tokens]
        self._item.logprobs += entries
        return entries

    def _why_incomplete(self) -> str | None:
        return _CUT_SHORT.get(self.finish.reason or "") if self.finish else None

    def _conclude(self) -> Json:
        final = {**self._draft.resource, "output": self._output, **self.engines_members}
        if self.usage:
            final["usage"] = usage_object(self.usage)
        if self.failure:
            error = error_object(self.failure)
            final |= {"status": "failed", "error": {"code": error["code"], "message": error["message"]}}
        elif reason := self._why_incomplete():
            final |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        else:
            final |= {"status": "completed", "completed_at": int(time.time())}
        self._draft.final = final
        return final


class ResponseStreamEncoder(ResponseEncoder):
    """Events are numbered in the order in which they are returned. `_delta` is the template for `_item`'s pieces."""

    beats_when_idle: ClassVar[bool] = True

    def __init__(self, draft: Draft, parse_options: ParseOptions) -> None:
        super().__init__(draft, parse_options)
        self._delta: list[bytes] | None = None

    def begin_reply(self) -> bytes:
        return self._draft.announce()

    def begin_part(self, part: ReplyPart) -> bytes:
        super().begin_part(part)
        item, self._delta = self._item, None
        delta = item.delta() if item else None
        if item is None or delta is None:
            return b""
        self._delta = _template(item, delta)
        return self._announce(item)

    def add_to_part(self, part: ReplyPart, text: str) -> bytes:
        if self._delta is None:
            return b""
        if entries := self._place_logprobs(part, text):
            assert isinstance(self._item, Message)
            kind, members = self._item.delta()
            return self._about(self._item, [(kind, {**members, "delta": text, "logprobs": entries})])
        head, middle, tail = self._delta
        return b"".join((head, _json(next(self._draft.sequence)), middle, jsonio.dumps(text), tail))

    def end_part(self, part: ReplyPart) -> bytes:
        item = self._item
        super().end_part(part)
        if item is None or item.position == len(self._output):
            return b""
        opening = self._announce(item) if self._delta is None else b""
        closing = self._about(item, item.closing(part.text))
        return (
            opening + closing + self._draft.event("output_item.done", output_index=item.position, item=self._output[-1])
        )

    def end_reply(self) -> bytes:
        self.delivered = True
        final = self._conclude()
        error = b""
        if self.failure:
            # OpenAI documents the error's members at the top, and sends them under `error`, which makes its SDK raise.
            details = error_object(self.failure)
            error = _event("error", next(self._draft.sequence), {**details, "type": "error", "error": details})
        return error + self._draft.event(final["status"], response=_on_one_line(final))

    def heartbeat(self) -> bytes:
        return self._draft.heartbeat()

    def _new_writer(self, part: ReplyPart) -> TextWriter:
        if self._delta is None:
            return super()._new_writer(part)
        (head, middle, tail), pieces, sequence = self._delta, part.pieces, self._draft.sequence

        def write(text: str) -> bytes:
            pieces.append(text)
            return b"".join((head, _json(next(sequence)), middle, _json(text), tail))

        return write

    def _announce(self, item: OutputItem) -> bytes:
        added = self._draft.event("output_item.added", output_index=item.position, item=item.begun())
        return added + self._about(item, item.opening())

    def _about(self, item: OutputItem, events: list[Event]) -> bytes:
        place = {"item_id": item.id, "output_index": item.position}
        return b"".join([self._draft.event(kind, **place, **members) for kind, members in events])


def _event(kind: str, number: int | Raw, members: Json) -> bytes:
    return named_event(kind, sequence_number=number, **members)


def _template(item: OutputItem, delta: Event) -> list[bytes]:
    """A delta event, cut where its number and its text go."""
    kind, members = delta
    members = {"item_id": item.id, "output_index": item.position, **members, "delta": Raw(HOLE)}
    return _event(f"response.{kind}", Raw(HOLE), members).split(HOLE)


def _on_one_line(response: Json) -> Raw:
    """Echoed members keep the client's layout, and a line break between two values would end the event's data."""
    return Raw(jsonio.dumps(response).replace(b"\n", b" ").replace(b"\r", b" "))


def _tokens_in(envelope: Envelope) -> list[Members]:
    with suppress(ValueError, KeyError):  # it has none
        return jsonio.objects(jsonio.members(jsonio.dumps(envelope.choice["logprobs"]))["content"])
    return []


def _tokens_covering(tokens: list[Members], text: str) -> list[Members]:
    """The tokens that spell the last copy of `text`; all of them, if none do."""
    spellings = [bytes(_spelling(_opened(token, "token", "bytes"))) for token in tokens]
    wanted = text.encode(errors="replace")
    start = b"".join(spellings).rfind(wanted)
    if start < 0:
        return tokens
    kept, offset = [], 0
    for token, spelling in zip(tokens, spellings, strict=True):
        if offset < start + len(wanted) and offset + len(spelling) > start:
            kept.append(token)
        offset += len(spelling)
    return kept


def _logprob_entry(token: Members) -> Raw:
    """As JSON text, which takes far less memory than its objects."""
    opened = _opened(token, *token)
    alternatives = [_entry(other) for other in as_objects(opened.get("top_logprobs"))]
    return Raw(jsonio.dumps({**_entry(opened), "top_logprobs": alternatives}))


def _opened(token: Members, *names: str) -> Json:
    return {name: jsonio.loads(token[name]) for name in names if name in token}


def _entry(token: Json) -> Json:
    return {"token": as_text(token.get("token")), "logprob": token.get("logprob"), "bytes": _spelling(token)}


def _spelling(token: Json) -> list[int]:
    return token.get("bytes") or list(as_text(token.get("token")).encode(errors="replace"))
