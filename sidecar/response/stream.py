"""A streamed chat reply, rewritten event by event."""

from typing import Any

from sidecar import jsonio
from sidecar.errors import CallTooLongError
from sidecar.jsonio import Json
from sidecar.request import Plan, Reading
from sidecar.response.chat import ChatRewriter
from sidecar.response.choice import Choice
from sidecar.response.deltas import TEXT_FIELDS
from sidecar.response.shapes import error_event
from sidecar.response.shortcut import Shortcut, learn
from sidecar.response.sse import DONE, EventBuffer, data_event, split_events, take_data

# Members that say nothing new from one chunk to the next. Any other is cargo, which must reach the client just once.
_ENVELOPE = frozenset(("id", "object", "created", "model", "system_fingerprint", "service_tier", "choices"))
_ROW = frozenset(("index", "delta", "finish_reason"))
_PARSED = frozenset((*TEXT_FIELDS, "tool_calls"))


class ChatStream(ChatRewriter):
    def __init__(self, plan: Plan, reading: Reading, max_held: int, *, shortcuts: bool = True) -> None:
        super().__init__(plan, reading, max_held)
        self._hides_usage = plan.retry is not None and plan.retry.hides_usage
        self._learns = shortcuts and reading.choices == 1
        self._buffer = EventBuffer()
        self._shortcut: Shortcut | None = None
        self._envelope: Json = {}
        self._withheld: list[bytes] = []
        """The end of the first reply, for the case that no second one comes."""
        self._said_done = self._failed = False

    def feed(self, data: bytes) -> bytes:
        if self.stopped:
            return b""
        written = []
        try:
            # A model that is generating sends one event a read, which needs no splitting.
            if self._shortcut and not self._buffer.pending and (quick := self._shortcut.rewrite(data)) is not None:
                return quick
            for event in split_events(self._buffer.feed(data)):
                if event:
                    quick = self._shortcut.rewrite(event + b"\n\n") if self._shortcut else None
                    written.append(self._event(event) if quick is None else quick)
                    if quick is None and self._shortcut:
                        self._shortcut.catch_up()
        except CallTooLongError:
            written.append(self._refuse_long_call())
        return b"".join(written)

    def end(self) -> bytes:
        written = self.feed(self._last_event())
        if self.stopped:
            return written
        unfinished = len(self._choices) < self._reading.choices or not all(c.finished for c in self._choices.values())
        if unfinished and not (self._said_done or self._failed):
            return written + self.broken("the engine ended its stream before the reply was finished")
        if self._waiting:
            return written if not self._failed and self._prepare_retry() else written + self.give_up()
        return written if self._said_done else written + DONE

    def broken(self, reason: str) -> bytes:
        if self.stopped:
            return b""
        self.stopped = True
        return self._fail() + error_event(reason, self._route) + DONE

    def resume(self) -> None:
        super().resume()
        self._buffer, self._shortcut, self._said_done = EventBuffer(), None, False

    def give_up(self) -> bytes:
        self._abandon_retry()
        return b"".join(self._withheld) + DONE

    @property
    def _waiting(self) -> bool:
        """Whether the reply being read will be followed by a second try."""
        return bool(self._missing) and not self._resumed

    def _last_event(self) -> bytes:
        """Keep a last event that lacks only its blank line, and drop one that is cut short."""
        event = split_events(self._buffer.rest())[0].strip(b"\n")
        data = take_data(event)[1]
        return (
            b"" if data is None or (data.strip() != b"[DONE]" and jsonio.object_in(data) is None) else event + b"\n\n"
        )

    def _event(self, event: bytes) -> bytes:
        others, data = take_data(event)
        if data is not None and data.strip() == b"[DONE]":
            written = self._release(cut=False)
            self._said_done = True
            return written if self._waiting else written + DONE
        chunk = None if data is None else jsonio.object_in(data)
        if chunk is None:
            return event + b"\n\n"
        if chunk.get("error") or chunk.get("object") == "error":
            return self._fail() + event + b"\n\n"
        if not _is_chat_chunk(chunk):
            return event + b"\n\n"
        written = self._chunk(chunk, None if others else event)
        return others + (written or b"\n") if others else written

    def _chunk(self, chunk: Json, event: bytes | None) -> bytes:
        rows, usage = chunk["choices"], chunk.get("usage")
        if self._alias:
            chunk["model"] = self._alias
        if self._resumed and "id" in self._envelope:
            chunk["id"] = self._envelope["id"]
        if usage is not None:
            if not self._resumed:
                self._first_usage = usage
            chunk["usage"] = self._usage(usage)
        if self._hides_usage:
            chunk.pop("usage", None)
        if not rows:
            if usage is not None and self._hides_usage:
                return b""
            return self._withhold(_encode(chunk)) if usage is not None and self._waiting else _encode(chunk)

        envelope = _without_cargo(chunk, _ENVELOPE)
        if not self._resumed:
            self._envelope = envelope
        written = []
        for row in rows:
            written.append(self._row(row, chunk, envelope, event if len(rows) == 1 else None))
            chunk = envelope
        return b"".join(written)

    def _row(self, row: Json, chunk: Json, envelope: Json, event: bytes | None) -> bytes:
        """One chunk for each delta that the row yields. The first has the cargo, and the last the finish."""
        index, given = row.get("index") or 0, row.get("delta") or {}
        choice = self._choice(index)
        if choice.finished:
            return _encode({**chunk, "choices": [row]})
        row = {**row, "index": self._client_index(index)}
        finishes = bool(row.get("finish_reason"))
        deltas = choice.take(given, row if finishes else None)
        extras = {key: value for key, value in given.items() if key not in _PARSED and value is not None}
        if self._resumed:
            extras.pop("role", None)
        if extras:
            text = {"content": ""} if given.get("content") == "" and not deltas else {}
            deltas[:1] = [{**extras, **text, **(deltas[0] if deltas else {})}]

        if finishes:
            self._shortcut = None
            written = b"".join(_encode({**envelope, "choices": [_plain_row(row, delta)]}) for delta in deltas)
            last = _encode({**chunk, "choices": [{**row, "delta": {}, "finish_reason": choice.finish_reason}]})
            return written + (last if self._settle(index, choice) else self._withhold(last))

        bare = _plain_row(row, {})
        has_cargo = chunk != envelope or {**row, "delta": {}, "finish_reason": None} != bare
        if self._learns and event and not has_cargo and not extras:
            self._learn(event, given, {**envelope, "choices": [bare]}, choice)
        first = [{**chunk, "choices": [{**row, "delta": deltas.pop(0) if deltas else {}}]}] if has_cargo else []
        return b"".join(map(_encode, [*first, *({**envelope, "choices": [{**bare, "delta": d}]} for d in deltas)]))

    def _learn(self, event: bytes, given: Json, chunk: Json, choice: Choice) -> None:
        filled = [(field, value) for field, value in given.items() if value]
        if len(filled) == 1 and isinstance(filled[0][1], str):
            field, text = filled[0]
            self._shortcut = learn(event, field, text, chunk, choice) or self._shortcut

    def _withhold(self, event: bytes) -> bytes:
        self._withheld.append(event)
        return b""

    def _release(self, *, cut: bool) -> bytes:
        """Send what the unfinished choices hold, because nothing more will come for them."""
        self._shortcut = None
        written = []
        for index, choice in self._choices.items():
            if not choice.finished:
                row: Json = {"index": self._client_index(index), "finish_reason": None}
                rows = [{**row, "delta": delta} for delta in choice.finish(None, cut=cut)]
                if choice.finish_reason and not cut:
                    rows.append({**row, "delta": {}, "finish_reason": choice.finish_reason})
                written += [_encode({**self._envelope, "choices": [row]}) for row in rows]
                self._settle(index, choice)
        return b"".join(written)

    def _fail(self) -> bytes:
        self._failed = True
        self.faults.add("engine_error")
        return self._release(cut=True)

    def _refuse_long_call(self) -> bytes:
        self.stopped = True
        self.faults.add("call_cut_off")
        self.notes.add("call_too_long")
        message = f"a tool call passed the sidecar's limit of {self._max_held} characters held for one call"
        return error_event(message, self._route) + DONE


def _is_chat_chunk(chunk: Json) -> bool:
    rows: Any = chunk.get("choices")
    return isinstance(rows, list) and all(
        isinstance(row, dict) and isinstance(row.get("delta") or {}, dict) for row in rows
    )


def _without_cargo(members: Json, plain: frozenset[str]) -> Json:
    return {key: value if key in plain else None for key, value in members.items()}


def _plain_row(row: Json, delta: Json) -> Json:
    return {**_without_cargo(row, _ROW), "delta": delta, "finish_reason": None}


def _encode(chunk: Json) -> bytes:
    return data_event(jsonio.dumps(chunk))
