"""The base of the encoders whose replies are a row of parts: it derives where each part begins and ends."""

from abc import abstractmethod
from dataclasses import dataclass, field
from enum import Enum, auto

from sidecar import jsonio
from sidecar.apis.base import Encoder
from sidecar.apis.strings import (
    NULL,
)
from sidecar.engines import Refusal
from sidecar.formats import Call, CallArguments, CallStart, Content, Reasoning
from sidecar.jsonio import Json
from sidecar.reply.choice import ABORTS
from sidecar.reply.events import ChoiceEvent, Envelope, Failure, Finish, Item, TextKind, Update, Usage

_ENGINES_MEMBERS = ("kv_transfer_params", "ec_transfer_params", "metrics")


class PartKind(Enum):
    REASONING = auto()
    TEXT = auto()
    CALL = auto()


_PART_KINDS: dict[TextKind, PartKind] = {
    Reasoning: PartKind.REASONING,
    Content: PartKind.TEXT,
    CallArguments: PartKind.CALL,
}


@dataclass(slots=True)
class ReplyPart:
    kind: PartKind
    position: int
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """Of its text, or of a call's arguments."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def keep(self, text: str) -> bytes:
        """The `TextWriter` for a part of which nothing is sent before it ends."""
        self.pieces.append(text)
        return b""


class PartEncoder(Encoder):
    """Encodes the first choice. The hooks are called in this order, and a whole reply's return nothing before the last:

    `begin_reply`; for each part `begin_part`, `add_to_part` any number of times, `end_part`; `end_reply`.

    At most one part is open, and it is the last of `parts`. `end_reply` comes with `close`, after the usage.
    """

    def __init__(self) -> None:
        self.parts: list[ReplyPart] = []
        self.open_part: ReplyPart | None = None
        self.finish: Finish | None = None
        self.usage: Usage | None = None
        self.failure: Refusal | None = None
        self.engines_members: Json = {}
        """What the engine adds to a reply, such as what a prefill server tells its router."""
        self._begun = False

    def begin_reply(self) -> bytes:
        return b""

    def begin_part(self, part: ReplyPart) -> bytes:
        return b""

    def add_to_part(self, part: ReplyPart, text: str) -> bytes:
        """`text` is in `part.pieces` already. A `text_writer` has to put it there itself."""
        return b""

    def end_part(self, part: ReplyPart) -> bytes:
        return b""

    @abstractmethod
    def end_reply(self) -> bytes:
        """The last events, or the whole reply. `failure` is set if the reply broke off."""

    def encode(self, item: Item) -> bytes:
        if isinstance(item, (Update, Usage)) and item.envelope is not None:
            self._keep_engines_members(item.envelope)
        if isinstance(item, Usage):
            self.usage = item
        elif isinstance(item, Failure):
            self.failure = self.failure or item.refusal
        elif isinstance(item, Update) and item.index == 0:
            # SGLang counts nothing before its usage in a reply with no text, so that reply begins at `close`.
            only_finishes = bool(item.events) and isinstance(item.events[0], Finish)
            begun = b"" if only_finishes else self._begin()
            return begun + b"".join([self._take(event) for event in item.events])
        return b""

    def close(self) -> bytes:
        return self._begin() + self._end_open_part() + self.end_reply()

    def part_continued_by(self, index: int, kind: TextKind) -> ReplyPart | None:
        """The open part, if text of this kind in this choice belongs to it."""
        part = self.open_part
        if index != 0 or part is None or part.kind is not _PART_KINDS[kind]:
            return None
        return part

    def _keep_engines_members(self, envelope: Envelope) -> None:
        for name in _ENGINES_MEMBERS:
            if envelope.reply.get(name) not in (None, NULL):
                self.engines_members[name] = envelope.reply[name]

    def _begin(self) -> bytes:
        if self._begun:
            return b""
        self._begun = True
        return self.begin_reply()

    def _take(self, event: ChoiceEvent) -> bytes:
        match event:
            case Reasoning(text):
                return self._enter(PartKind.REASONING) + self._add(text)
            case Content(text):
                return self._enter(PartKind.TEXT) + self._add(text)
            case Call(call_id, name, arguments):
                return self._open(PartKind.CALL, call_id, name) + self._add(arguments) + self._end_open_part()
            case CallStart(call_id, name):
                return self._open(PartKind.CALL, call_id, name)
            case CallArguments(text):
                return self._add(text)
            case Finish(reason):
                self.finish = event
                if reason in ABORTS:
                    self.failure = Refusal(502, "the engine aborted the generation")
        return b""

    def _enter(self, kind: PartKind) -> bytes:
        if self.open_part is not None and self.open_part.kind is kind:
            return b""
        return self._open(kind)

    def _open(self, kind: PartKind, call_id: str = "", name: str = "") -> bytes:
        ended = self._end_open_part()
        self.open_part = ReplyPart(kind, len(self.parts), call_id, name)
        self.parts.append(self.open_part)
        return ended + self.begin_part(self.open_part)

    def _add(self, text: str) -> bytes:
        assert self.open_part is not None
        self.open_part.pieces.append(text)
        return self.add_to_part(self.open_part, text)

    def _end_open_part(self) -> bytes:
        part, self.open_part = self.open_part, None
        return b"" if part is None else self.end_part(part)


def named_event(kind: str, /, **members: object) -> bytes:
    """An event of a stream, which both APIs name in its `event` line and again in its data."""
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), jsonio.dumps({"type": kind, **members}))
