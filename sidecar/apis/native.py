"""The routes that are sent to the engine in the client's own API, and the few shapes that the sidecar writes there."""

from typing import ClassVar

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.base import Api, Encoder, ErrorReply
from sidecar.apis.chat.errors import error_body
from sidecar.apis.chat.functions import in_clients_form
from sidecar.apis.chat.stream import ChatStreamEncoder
from sidecar.apis.chat.whole import ChatEncoder, FoldedChatEncoder
from sidecar.engines import Refusal
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions, Plan
from sidecar.reply.sse import EVENT_END, data_event


class NativeApi(Api):
    """Of these routes only chat is ever parsed, so the encoders are chat's."""

    translates: ClassVar[bool] = False

    def encoder(self, plan: Plan, parse_options: ParseOptions, streamed: bool) -> Encoder:
        if not streamed:
            return in_clients_form(ChatEncoder(parse_options, plan.alias), plan)
        return in_clients_form(ChatStreamEncoder(parse_options, plan.alias), plan)

    def folding_encoder(self, plan: Plan, parse_options: ParseOptions) -> Encoder:
        return in_clients_form(FoldedChatEncoder(parse_options, plan.alias), plan)

    def heartbeat(self, plan: Plan) -> bytes:
        """Blank lines, since a script that reads an engine's stream by hand may take a comment for JSON."""
        return EVENT_END

    def error_reply(self, refusal: Refusal) -> ErrorReply:
        return ErrorReply(refusal.status, error_body(refusal.message, refusal.status, refusal.param))


NATIVE = NativeApi()


def error_event(refusal: Refusal, route: str) -> bytes:
    """An error inside a stream that is not parsed, in a form that makes that route's clients raise it."""
    if route == "/v1/messages":
        error = {"type": "error", "error": {"type": "api_error", "message": refusal.message}}
        return b"event: error\n" + data_event(jsonio.dumps(error))
    return data_event(error_body(refusal.message, refusal.status))


def clients_echoes(plan: Plan) -> Json:
    """The members that the engine's reply repeats from its request, where the client wrote something else."""
    echoes: Json = {"model": plan.alias} if plan.alias else {}
    if plan.route == "/v1/responses" and plan.request is not None:
        own, sent = (jsonio.members(body).get("instructions") for body in (plan.request.body, plan.body))
        if own != sent:  # the operator's system prompt is in them
            echoes["instructions"] = own
    return echoes


def with_echoes(data: bytes, echoes: Json) -> bytes:
    """A reply or an event with those members put back. Some routes' events hold the reply one level down."""
    try:
        members = jsonio.members(data)
    except (ValueError, RecursionError):
        return data
    if present := {name: value for name, value in echoes.items() if name in members}:
        return jsonio.dumps({**members, **present})
    for key in ("response", "message"):
        if key not in members:
            continue
        inner = bytes(members[key])
        restored = with_echoes(inner, echoes)
        if restored != inner:
            return jsonio.dumps({**members, key: Raw(restored)})
    return data
