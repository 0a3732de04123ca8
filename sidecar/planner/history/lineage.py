"""Names each of the assistant's turns by a digest of the turn and of all that the model was given before it.

A digest does not change with the ways in which clients rewrite what they send back: null for an empty text, a part for
a string, outer whitespace, arguments serialised again, and `cache_control` marks that move.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from sidecar import jsonio
from sidecar.body import Body
from sidecar.engines import REASONING_FIELDS, THINKING_KWARGS, TurnKind
from sidecar.jsonio import Json, as_object, as_objects, as_text
from sidecar.planner.history.arguments import arguments_text
from sidecar.rules import KWARGS

_MARK = "cache_control"
_OWN_REASONING = (*REASONING_FIELDS, "thinking")  # the last is gpt-oss's
_ALSO_IN_PROMPT = ("model", "functions", "documents", "task", "cache_salt")
"""Members that reach the prompt whole, or by which a gateway keeps its tenants apart."""


class Turn(NamedTuple):
    """What the assistant said. Its calls have no ids, since clients and APIs give them others."""

    text: str
    calls: Sequence[tuple[str, Any]]
    """Each one's name and arguments."""


class ReasoningGap(NamedTuple):
    """An earlier turn of the assistant's that has no reasoning."""

    position: int
    digest: bytes


class Lineage:
    """One pass over a chat. It keeps none of the text. Raises ValueError or RecursionError for what it cannot read."""

    def __init__(self, chat: Body, model: str, caller: str | None, shown: frozenset[TurnKind]) -> None:
        """`model` is the served one. Only the kinds of turn in `shown` count as gaps."""
        raw = chat.raw("messages")
        messages = as_objects(jsonio.loads(raw)) if raw else []
        self.gaps: list[ReasoningGap] = []
        self.ends_with_assistant = bool(messages) and messages[-1].get("role") == "assistant"
        self._hash = hashlib.sha256(jsonio.dumps([model, caller, *_beside_messages(chat)]))
        kinds = _kinds_of_turns(messages)
        for position, message in enumerate(messages):
            content, calls = _content(message.get("content")), _calls(message)
            if kinds.get(position) in shown and not _has_reasoning(message) and all(map(_is_text, content)):
                self.gaps.append(ReasoningGap(position, self._digest("".join(content), calls)))
            self._hash.update(jsonio.dumps([content, calls, _other_members(message)]))

    def digest_of_next(self, turn: Turn) -> bytes:
        """That of the gap which this reply leaves, when it comes back after the chat's messages."""
        return self._digest(turn.text, [(name, _arguments(arguments)) for name, arguments in turn.calls])

    def _digest(self, text: str, calls: Sequence[tuple[str, str]]) -> bytes:
        """Whitespace is left out, since each API joins the texts before and after a call in its own way."""
        digest = self._hash.copy()
        digest.update(jsonio.dumps({"text": "".join(text.split()), "calls": calls}))
        return digest.digest()


def _beside_messages(chat: Body) -> list[Any]:
    tools = [_without_mark(tool) for tool in as_objects(chat.get("tools"))]
    arguments = {name: value for name, value in as_object(chat.get(KWARGS)).items() if name not in THINKING_KWARGS}
    return [tools, arguments, *map(chat.get, _ALSO_IN_PROMPT)]


def _kinds_of_turns(messages: list[Json]) -> dict[int, TurnKind]:
    """By position. A last message is left out, since the model may be asked to go on with it."""
    kinds = {}
    call = TurnKind.OPEN_CALL
    for position in reversed(range(len(messages))):
        message = messages[position]
        role = message.get("role")
        if role == "user" and call is TurnKind.OPEN_CALL:
            call = TurnKind.INTERRUPTED_CALL
        elif role == "assistant" and (message.get("tool_calls") or message.get("function_call")):
            kinds[position] = call
        elif role == "assistant" and position < len(messages) - 1:
            kinds[position] = TurnKind.ANSWER
            call = TurnKind.EARLIER_CALL
    kinds.pop(len(messages) - 1, None)
    return kinds


def _has_reasoning(message: Json) -> bool:
    """Gateways put a space there, for the APIs that refuse a turn with none."""
    return any(not _is_blank(message.get(name)) for name in _OWN_REASONING)


def _is_blank(value: Any) -> bool:
    return not value or (isinstance(value, str) and value.isspace())


def _is_text(piece: Any) -> bool:
    return isinstance(piece, str)


def _content(given: Any) -> list[Any]:
    """Its texts as strings, and its other parts as they are."""
    pieces = []
    for piece in given if isinstance(given, list) else [given]:
        if isinstance(piece, dict):
            piece = piece.get("text") if piece.get("type") == "text" else _without_mark(piece)
        if not _is_blank(piece):
            pieces.append(piece.strip() if isinstance(piece, str) else piece)
    return pieces


def _calls(message: Json) -> list[tuple[str, str]]:
    given = [call.get("function") for call in as_objects(message.get("tool_calls"))]
    functions = as_objects(given or [message.get("function_call")])
    return [(as_text(function.get("name")), _arguments(function.get("arguments"))) for function in functions]


def _other_members(message: Json) -> list[Any]:
    names = message.keys() - {"content", "tool_calls", "function_call", _MARK}
    members = [(name, message[name]) for name in sorted(names) if not _is_blank(message[name])]
    return [members, [call.get("id") for call in as_objects(message.get("tool_calls"))]]


def _without_mark(members: Json) -> Json:
    return {name: value for name, value in members.items() if name != _MARK}


def _number(text: str) -> float:
    """JavaScript writes 1.0 back as 1."""
    number = float(text)
    return int(number) if number.is_integer() else number


_read_arguments = msgspec.json.Decoder(float_hook=_number).decode
_write_sorted = msgspec.json.Encoder(order="sorted").encode


def _arguments(given: Any) -> str:
    text = arguments_text(given)
    try:
        return _write_sorted(_read_arguments(text)).decode()
    except (ValueError, OverflowError, msgspec.MsgspecError):  # a number that is out of range
        return text
