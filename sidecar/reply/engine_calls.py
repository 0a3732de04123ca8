"""Calls that are not in the model's own syntax: those that the engine's tool parser read, and a bare JSON array.

The array is how a call is forced where no structural tag can be.
"""

import json
import re
import secrets
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from sidecar import jsonio
from sidecar.formats import (
    ArgumentStream,
    BadCall,
    Call,
    CallArguments,
    CallStart,
    Passer,
    Toolbox,
    limited,
    mend_call,
    pass_json_string,
)
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions
from sidecar.reply.events import ChoiceEvent

LOST_ARGUMENTS = ""
"""Of a call that needs some. vLLM streams only the name of a call whose arguments its parser cannot find."""
_NO_ARGUMENTS = "{}"
_OPENING = re.compile(r"\s*\[\s*")
_SEPARATOR = re.compile(r"\s*(?:,\s*)?")
_DECODER = json.JSONDecoder(strict=False)


class _Shape(Enum):
    """What the text of a call's arguments is."""

    OBJECT = auto()
    CUT = auto()  # the start of some JSON object
    MALFORMED = auto()


@dataclass(slots=True)
class _HeldCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    started: bool = False
    pieces_sent: int = 0
    mender: ArgumentStream | None = None


class EngineCalls:
    """Engines stream a call's pieces with no signal of its end, and report `tool_calls` even for one that was cut.

    Calls come out in the order in which they began. One that was cut is dropped; any other stays a call, even if its
    arguments are not JSON, since agents report that to the model.
    """

    def __init__(self, parse_options: ParseOptions, *, marks_bad_calls: bool) -> None:
        """`marks_bad_calls`: a call that the model itself broke off is reported, as it can be written again."""
        self.cut_off = False
        self.malformed = False
        self.mended: set[str] = set()
        self.count = 0
        self.held_size = 0
        self._format = parse_options.syntax.calls
        self._first_index = parse_options.first_index
        self._incremental = parse_options.incremental
        self._streamed_tools = parse_options.streamed_tools
        self._keeps_ids = not parse_options.mends
        self._marks_bad_calls = marks_bad_calls
        self._tools = parse_options.tools or ()
        self._toolbox = Toolbox(parse_options.tools) if parse_options.mends and parse_options.tools else None
        self._held: dict[object, _HeldCall] = {}
        self._mended_pieces: list[str] = []

    def feed(self, pieces: list[Any]) -> list[ChoiceEvent]:
        events: list[ChoiceEvent] = []
        for position, piece in enumerate(pieces):
            key = piece.get("index")
            if key is None:
                key = position
            if key not in self._held:
                events += self._release_earlier()
                self._held[key] = _HeldCall()
            call = self._held[key]
            self._add(call, piece)
            if call.name and (self._incremental or call.name in self._streamed_tools):
                events += self._stream(call)
        return events

    def arguments_passer(self, max_held: int) -> Passer | None:
        call = next(iter(self._held.values()), None)
        if call is None or call.mender is None or not call.mender.is_in_string:
            return None
        return limited(pass_json_string, max_held - self.held_size)

    def go_on(self, arguments: str) -> list[ChoiceEvent]:
        """More of the call that is being streamed."""
        (key,) = self._held
        return self.feed([{"index": key, "function": {"arguments": arguments}}])

    def finish(self, cut: bool) -> list[ChoiceEvent]:
        """Release all that is held. `cut`: the text may have been stopped inside a call."""
        calls = list(self._held.values())
        self._held, self.held_size = {}, 0
        events: list[ChoiceEvent] = []
        for call in calls:
            events += self._release(call, may_be_cut=cut and call is calls[-1])
        return events

    def _add(self, call: _HeldCall, piece: Any) -> None:
        function = piece.get("function") or {}
        call.id = call.id or piece.get("id") or ""
        call.name = call.name or function.get("name") or ""
        arguments = function.get("arguments")
        if not arguments:
            return
        if not isinstance(arguments, str):
            arguments = jsonio.dumps(arguments).decode()
        call.pieces.append(arguments)
        self.held_size += len(arguments)

    def _release_earlier(self) -> list[ChoiceEvent]:
        """A new call has begun, so the one before is over, unless the engine interleaves them."""
        if self._incremental or self._streamed_tools:
            return self.finish(cut=False)
        if len(self._held) != 1:
            return []
        (call,) = self._held.values()
        if call.name and _shape("".join(call.pieces)) is _Shape.OBJECT:
            return self.finish(cut=False)
        return []

    def _release(self, call: _HeldCall, *, may_be_cut: bool) -> list[ChoiceEvent]:
        written = self._without_closers("".join(call.pieces))
        arguments = _unquoted(written) or _NO_ARGUMENTS
        if self._toolbox and call.name and (call.mender or not call.started):
            mended = mend_call(call.name, arguments, self._toolbox)
            call.name, arguments = mended.name, mended.arguments
            self.mended |= mended.mended
        shape = _shape(arguments)
        # vLLM 0.35 makes up `{}` for a call that was cut before its arguments.
        may_be_made_up = may_be_cut and arguments.strip() in ("", _NO_ARGUMENTS)
        if shape is _Shape.CUT or may_be_made_up or not call.name:
            self.cut_off = True
            can_be_rewritten = self._marks_bad_calls and not may_be_cut and not call.started
            return [BadCall(call.name)] if can_be_rewritten else []
        if shape is _Shape.MALFORMED:
            self.malformed = True
        if not call.started:
            is_lost = not written and self._marks_bad_calls and self._needs_arguments(call.name)
            return [Call(self._id(call), call.name, LOST_ARGUMENTS if is_lost else arguments)]
        if shape is _Shape.MALFORMED and call.mender:  # which may have kept the fault from the client
            return [BadCall(call.name)]
        if not written:
            return [CallArguments(_NO_ARGUMENTS)]
        return []

    def _needs_arguments(self, name: str) -> bool:
        return any(tool.name == name and tool.schema().required for tool in self._tools)

    def _without_closers(self, arguments: str) -> str:
        """vLLM 0.35 streams the markers that end a call as arguments, when the model spells them in plain tokens."""
        end = arguments.rfind("}") + 1
        rest = arguments[end:].lstrip()
        if self._format is None or not end or not rest:
            return arguments
        forms = [form for layout in self._format.layouts for form in layout.forms]
        if rest.startswith(tuple(token for form in forms for token in form.tail.tokens)):
            return arguments[:end]
        return arguments

    def _stream(self, call: _HeldCall) -> list[ChoiceEvent]:
        """Under a grammar a call begins with its first arguments, so one that has none still comes whole."""
        pieces, call.pieces_sent = call.pieces[call.pieces_sent :], len(call.pieces)
        if self._toolbox and not self._incremental:
            pieces = self._mend(call, "".join(pieces), self._toolbox)
        if not pieces and not self._incremental:
            return []
        events: list[ChoiceEvent] = [] if call.started else [CallStart(self._id(call), call.name)]
        call.started = True
        return [*events, *map(CallArguments, pieces)]

    def _mend(self, call: _HeldCall, text: str, toolbox: Toolbox) -> list[str]:
        if call.mender is None:
            call.mender = ArgumentStream(call.name, toolbox.schema(call.name), self._mended_pieces.append, self.mended)
        call.mender.write(text)
        piece = "".join(self._mended_pieces)
        self._mended_pieces.clear()
        return [piece] if piece else []

    def _id(self, call: _HeldCall) -> str:
        index = self._first_index + self.count
        self.count += 1
        if call.id and self._keeps_ids:
            return call.id
        if self._format is None:
            return call.id or f"call_{secrets.token_hex(12)}"
        if call.id:
            return self._format.history_id(call.id, call.name, index)
        return self._format.new_id(call.name, index)


def _unquoted(arguments: str) -> str:
    """Some models write their arguments as a JSON string that holds the object."""
    if not arguments.lstrip().startswith('"'):
        return arguments
    try:
        inner: str = json.loads(arguments, strict=False)
    except ValueError:
        return arguments
    return inner if _shape(inner) is _Shape.OBJECT else arguments


def _shape(arguments: str) -> _Shape:
    try:
        value = json.loads(arguments, strict=False)
    except json.JSONDecodeError as error:
        return _Shape.CUT if _ends_early(arguments, error) else _Shape.MALFORMED
    except (ValueError, RecursionError):
        return _Shape.MALFORMED
    return _Shape.OBJECT if isinstance(value, dict) else _Shape.MALFORMED


def _ends_early(arguments: str, error: json.JSONDecodeError) -> bool:
    """Whether the text stops inside a value, with nothing wrong before that."""
    if error.msg == "Extra data" or arguments.lstrip()[:1] not in ("", "{", '"'):
        return False
    if error.msg.startswith("Unterminated"):
        return True
    return not any(mark in arguments[error.pos :] for mark in ',:"}]')


def array_pieces(text: str) -> list[Any] | None:
    """The calls in a JSON array of `{"name", "parameters"}`, as an engine would report them. None for other text.

    If the array stops short, the last piece is a call with no name.
    """
    opening = _OPENING.match(text)
    if opening is None:
        return None
    pieces: list[Any] = []
    position = opening.end()
    while not text.startswith("]", position):
        try:
            call, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            stops_short = position == len(text) or text.startswith("{", position)
            return [*pieces, {}] if stops_short else None
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return None
        pieces.append(_piece(call))
        separator = _SEPARATOR.match(text, end)
        assert separator is not None
        position = separator.end()
    return pieces or None


def _piece(call: Json) -> Json:
    arguments = call.get("parameters", call.get("arguments")) or {}
    return {"function": {"name": call["name"], "arguments": json.dumps(arguments, ensure_ascii=False)}}
