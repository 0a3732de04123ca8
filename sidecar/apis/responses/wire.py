"""The objects of a request, as far as they are read. Texts stay JSON, since they are only copied."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from sidecar.apis.strings import NULL
from sidecar.apis.translating import read
from sidecar.errors import RequestError

_ALWAYS_READ = ("", "message", "reasoning", "function_call", "function_call_output", "item_reference")


class Item(Struct, gc=False):
    """An input item of any type."""

    type: str | None = None
    id: str | None = None
    status: str | None = None
    role: str | None = None
    content: Raw = NULL
    summary: Raw = NULL
    encrypted_content: Raw = NULL
    call_id: str | None = None
    namespace: str | None = None
    name: str | None = None
    arguments: Raw = NULL
    input: str | None = None
    output: Raw = NULL
    error: Raw = NULL
    action: Raw = NULL
    operation: Raw = NULL
    tools: Raw = NULL
    # SGLang 1.0.1 takes chat's own messages as items.
    reasoning_content: Raw = NULL
    tool_calls: list[Raw] | None = None
    tool_call_id: str | None = None

    @property
    def kind(self) -> str:
        if self.type:
            return self.type
        if self.role is None and self.id is not None:
            return "item_reference"
        return "message"


class ContentPart(Struct, gc=False):
    type: Any = None
    text: Raw = NULL
    refusal: Raw = NULL
    thinking: Raw = NULL
    encrypted_content: Raw = NULL

    @property
    def kind(self) -> str:
        return self.type if isinstance(self.type, str) else ""


class TextPart(Struct, gc=False):
    """What nearly every part is. Any other fails to be read as one."""

    type: Literal["input_text", "output_text"]
    text: Raw
    thinking: None = None
    encrypted_content: None = None


_ITEM = msgspec.json.Decoder(Item)
_ITEMS = msgspec.json.Decoder(list[Item])
TEXT_PARTS = msgspec.json.Decoder(list[TextPart])
CONTENT_PART = msgspec.json.Decoder(ContentPart)
ARRAY = msgspec.json.Decoder(list[Raw])
STRING = msgspec.json.Decoder(str)


class EngineOnlyError(Exception):
    """The request asks for something that only the engine's own route can do."""


def read_items(array: Raw, where: str) -> list[Item]:
    """In one pass over the text, if no item is odd."""
    try:
        return read(_ITEMS, array, where)
    except RequestError:
        return [read_item(item, f"{where}[{index}]") for index, item in enumerate(read(ARRAY, array, where))]


def read_item(raw: Raw, where: str) -> Item:
    """An item of a rarer type may mean something else by one of `Item`'s members. It is then left unread."""
    try:
        return read(_ITEM, raw, where)
    except RequestError:
        kind = read(CONTENT_PART, raw, where).kind
        if kind in _ALWAYS_READ:
            raise
        return Item(type=kind)


def missing(member: str) -> RequestError:
    return RequestError(f"{member} is missing", member)


def untranslatable(member: str, value: str | None) -> RequestError:
    if value is None:
        return missing(member)
    return RequestError(f"{member} is {value[:100]!r}, which this server does not support", member)
