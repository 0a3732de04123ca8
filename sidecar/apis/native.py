"""The routes that are sent to the engine in the client's own API, and the few shapes that the sidecar writes there."""

from typing import ClassVar

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.base import Api, Encoder, ErrorReply
from sidecar.apis.chat.errors import error_body
from sidecar.apis.chat.folded import FoldedChatEncoder
from sidecar.apis.chat.functions import in_clients_form
from sidecar.apis.chat.stream import ChatStreamEncoder
from sidecar.apis.chat.whole import ChatEncoder
from sidecar.engines.errors import Refusal
from sidecar.request import Plan, Reading
from sidecar.response.sse import data_event


class NativeApi(Api):
    """Of these routes only chat is ever parsed, so the encoders are chat's."""

    translates: ClassVar[bool] = False

    def encoder(self, plan: Plan, reading: Reading, streamed: bool) -> Encoder:
        if not streamed:
            return in_clients_form(ChatEncoder(reading, plan.alias), plan)
        return in_clients_form(ChatStreamEncoder(reading, plan.alias), plan)

    def folding_encoder(self, plan: Plan, reading: Reading) -> Encoder:
        return in_clients_form(FoldedChatEncoder(reading, plan.alias), plan)

    def error_reply(self, refusal: Refusal) -> ErrorReply:
        return ErrorReply(refusal.status, error_body(refusal.message, refusal.status, refusal.param))


NATIVE = NativeApi()


def error_event(refusal: Refusal, route: str) -> bytes:
    """An error inside a stream that is not parsed, in a form that makes that route's clients raise it."""
    if route == "/v1/messages":
        error = {"type": "error", "error": {"type": "api_error", "message": refusal.message}}
        return b"event: error\n" + data_event(jsonio.dumps(error))
    return data_event(error_body(refusal.message, refusal.status))


def with_model(data: bytes, alias: str) -> bytes:
    """A reply or an event under the alias that was asked for. Some routes' events hold the reply one level down."""
    try:
        members = jsonio.members(data)
    except (ValueError, RecursionError):
        return data
    if "model" in members:
        return jsonio.dumps({**members, "model": alias})
    for key in ("response", "message"):
        if key not in members:
            continue
        inner = bytes(members[key])
        renamed = with_model(inner, alias)
        if renamed != inner:
            return jsonio.dumps({**members, key: Raw(renamed)})
    return data
