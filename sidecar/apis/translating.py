"""What the Responses and Messages translations do alike."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.strings import (
    EMPTY,
    LINE,
    joined,
)
from sidecar.body import Body
from sidecar.errors import RequestError
from sidecar.formats import Tool, Toolbox
from sidecar.jsonio import Json
from sidecar.profile import Profile

T = TypeVar("T")

Piece = Raw | Json
"""A text as a JSON string, or one of chat's media parts."""

ONLY_CHATS = (
    *("n", "logprobs", "prompt_logprobs", "echo", "use_beam_search", "functions", "function_call"),
    *("max_completion_tokens", "response_format", "reasoning_effort", "separate_reasoning"),
    *("continue_final_message", "add_generation_prompt"),
)
"""Members that the engines' own routes ignore in both APIs, and that would take effect in the chat."""


@contextmanager
def refusing_unreadable() -> Iterator[None]:
    """A value's depth and its bytes are first checked when it is opened, which can be at any step."""
    try:
        yield
    except RecursionError:
        raise RequestError("the request is nested too deeply") from None
    except UnicodeDecodeError:
        raise RequestError("the request is not valid UTF-8") from None


def read_request(data: bytes) -> Body:
    with refusing_unreadable():
        return Body(data)


def with_whole_characters(body: Body, notes: set[str]) -> Body:
    if not body.is_standard and (mended := jsonio.replace_lone_surrogates(body.encode())):
        notes.add("text_mended")
        return Body(mended)
    return body


def read(decoder: "msgspec.json.Decoder[T]", value: Raw, member: str) -> T:
    """Raises a 400 that names the place inside `member`, which is the path of `value` in the request."""
    try:
        return decoder.decode(value)
    except (msgspec.DecodeError, UnicodeError) as error:
        cause, _, place = str(error).partition(" - at `$")
        raise refused(member + place.removesuffix("`"), cause[:200]) from None


def refused(member: str, cause: str) -> RequestError:
    return RequestError(f"{member}: {cause}", member)


class AssistantTurn(msgspec.Struct):
    """One generation, which may have come as several messages or items."""

    reasoning: list[Raw] = []
    content: list[Piece] = []
    calls: list[Json | Raw] = []

    def message(self, separator: bytes, reasoning_fields: Iterable[str]) -> Json:
        message: Json = {"role": "assistant", "content": as_one_text(without_empty(self.content), separator)}
        if self.reasoning:
            message.update(dict.fromkeys(reasoning_fields, joined(self.reasoning, LINE)))
        if self.calls:
            message["tool_calls"] = self.calls
        return message


def tool_call(call_id: str, name: str, arguments: Raw | str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def without_empty(pieces: list[Piece]) -> list[Piece]:
    return [piece for piece in pieces if piece != EMPTY] if EMPTY in pieces else pieces


def texts_in(pieces: list[Piece]) -> list[Raw]:
    return [piece for piece in pieces if isinstance(piece, Raw)]


def as_parts(pieces: list[Piece]) -> Raw | list[Json]:
    """One text is a string. Several stay apart, for the engine to join as it does on its own route."""
    if not pieces:
        return EMPTY
    if len(pieces) == 1 and isinstance(pieces[0], Raw):
        return pieces[0]
    return [{"type": "text", "text": piece} if isinstance(piece, Raw) else piece for piece in pieces]


def as_one_text(pieces: list[Piece], separator: bytes) -> Raw | list[Json]:
    """For the roles whose content many templates take only as a string. With media it has to stay a list."""
    if len(pieces) == 1 and isinstance(pieces[0], Raw):
        return pieces[0]
    texts = texts_in(pieces)
    if len(texts) < len(pieces):
        return as_parts(pieces)
    return joined(texts, separator)


def continuing(prefill: Json, reasoning_field: str, profile: Profile) -> Json:
    """The members that make the model go on with the answer in `prefill`, which is the last message.

    SGLang 1.0.1 pastes it after a prompt that may have opened a reasoning block.
    """
    if profile.engine.release.appends_continuation and profile.syntax.reasoning is not None:
        prefill.setdefault(reasoning_field, "\n")  # finished reasoning makes the planner close the block
    return {"continue_final_message": True, "add_generation_prompt": False}


def mistakable(deferred: Collection[str], offered: Iterable[str]) -> list[str]:
    """The deferred tools that have to be offered too, since a call to one would pass for a misspelt call to another."""
    if not deferred:
        return []
    toolbox = Toolbox([Tool(name, None) for name in offered])
    return [name for name in deferred if toolbox.name_meant(name) is not None]
