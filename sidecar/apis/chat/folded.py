"""A chat reply that the client wants whole, and that the engine was asked to stream."""

from sidecar.apis.chat.whole import ChatEncoder
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions
from sidecar.reply.events import Envelope, Item, Update, Usage


class FoldedChatEncoder(ChatEncoder):
    """Each chunk's members overlay those of the chunks before it, and stand for the engine's whole reply."""

    def __init__(self, parse_options: ParseOptions, alias: str | None) -> None:
        super().__init__(parse_options, alias)
        self._changes["object"] = "chat.completion"
        self._members: Json = {}
        self._choice_members: Json = {"message": {"role": "assistant", "content": None}}

    def encode(self, item: Item) -> bytes:
        if isinstance(item, Update | Usage) and item.envelope:
            self._members.update(item.envelope.reply)
        if isinstance(item, Update) and item.envelope:
            self._choice_members.update(item.envelope.choice)
            self._choice_members.pop("delta", None)
            envelope = None if self._messages else Envelope(self._members, self._choice_members)
            item = Update(item.index, item.events, envelope)
        return super().encode(item)
