"""Calls that reach us already parsed: by the engine's tool parser, or as a bare JSON array."""

import json
from dataclasses import dataclass, field
from typing import Any

from sidecar import jsonio
from sidecar.formats import Call, CallArguments, CallFormat, CallStart, Content, Event


@dataclass(slots=True)
class _Held:
    id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    started: bool = False
    parts_sent: int = 0


class EngineCalls:
    """Engines stream a call's pieces with no signal of its end, and report `tool_calls` even for one that was cut."""

    def __init__(self, calls: CallFormat, first_index: int, incremental: bool) -> None:
        self.cut_off = False
        self.malformed = False
        self.held_size = 0
        self._format = calls
        self._index = first_index
        self._incremental = incremental
        self._held: dict[object, _Held] = {}

    def feed(self, pieces: list[Any]) -> list[Event]:
        events: list[Event] = []
        for position, piece in enumerate(pieces):
            key = position if piece.get("index") is None else piece["index"]
            if key not in self._held:
                events += self._release_whole()
            call = self._held.setdefault(key, _Held())
            function = piece.get("function") or {}
            call.id, call.name = call.id or piece.get("id") or "", call.name or function.get("name") or ""
            if arguments := function.get("arguments"):
                call.parts.append(arguments if isinstance(arguments, str) else jsonio.dumps(arguments).decode())
                self.held_size += len(call.parts[-1])
            if self._incremental and call.name:
                events += self._stream(call)
        return events

    def finish(self, cut: bool) -> list[Event]:
        events: list[Event] = []
        calls, self._held = list(self._held.values()), {}
        for call in calls:
            arguments = self._without_closers("".join(call.parts))
            # vLLM 0.35 makes up `{}` for a call that was cut before its arguments.
            doubtful = cut and call is calls[-1] and arguments.strip() in ("", "{}")
            state = "cut" if doubtful or not call.name else _state(arguments or "{}")
            self.cut_off = self.cut_off or state == "cut"
            self.malformed = self.malformed or state == "malformed"
            if call.started:
                events += [CallArguments("{}")] if state == "whole" and not arguments else []
            elif state == "whole":
                events.append(Call(self._id(call), call.name, arguments or "{}"))
            elif state == "malformed":
                events.append(Content(f"{call.name}({arguments})"))
        return events

    def _without_closers(self, arguments: str) -> str:
        """vLLM 0.35 streams the markers that end a call as arguments, when the model spells them in plain tokens."""
        end = arguments.rfind("}") + 1
        rest = arguments[end:].lstrip()
        closers = (token for layout in self._format.layouts for form in layout.forms for token in form.tail.tokens)
        return arguments[:end] if end and rest and rest.startswith(tuple(closers)) else arguments

    def _release_whole(self) -> list[Event]:
        """A new call has begun, so the earlier ones are over, unless the engine interleaves them."""
        unfinished = (not call.name or _state("".join(call.parts)) != "whole" for call in self._held.values())
        if not self._incremental and any(unfinished):
            return []
        self.held_size = 0
        return self.finish(cut=False)

    def _stream(self, call: _Held) -> list[Event]:
        events: list[Event] = [] if call.started else [CallStart(self._id(call), call.name)]
        events += map(CallArguments, call.parts[call.parts_sent :])
        call.started, call.parts_sent = True, len(call.parts)
        return events

    def _id(self, call: _Held) -> str:
        index, self._index = self._index, self._index + 1
        return self._format.history_id(call.id, call.name, index) if call.id else self._format.new_id(call.name, index)


def _state(arguments: str) -> str:
    """whole, cut (the start of some JSON object) or malformed."""
    try:
        return "whole" if isinstance(json.loads(arguments, strict=False), dict) else "malformed"
    except json.JSONDecodeError as error:
        tail = arguments[error.pos :].strip()
        unfinished = error.msg.startswith("Unterminated") or not any(mark in tail for mark in ',:"}]')
        return "cut" if unfinished and error.msg != "Extra data" else "malformed"
    except (ValueError, RecursionError):
        return "malformed"


def array_pieces(text: str) -> list[Any] | None:
    """The calls in a JSON array of `{"name", "parameters"}`, as an engine would report them. None for other text.

    If the array stops short, the last piece is a call with no name.
    """
    text, decoder = text.strip(), json.JSONDecoder(strict=False)
    pieces: list[Any] = []
    if not text.startswith("["):
        return None
    rest = text[1:].lstrip()
    while not rest.startswith("]"):
        try:
            call, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            return [*pieces, {}] if rest.startswith("{") or not rest else None
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return None
        arguments = json.dumps(call.get("parameters", call.get("arguments")) or {}, ensure_ascii=False)
        pieces.append({"function": {"name": call["name"], "arguments": arguments}})
        rest = rest[end:].lstrip().removeprefix(",").lstrip()
    return pieces or None
