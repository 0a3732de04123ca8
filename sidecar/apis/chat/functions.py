"""Gives a call back as `function_call`, to a client that offered the older `functions`."""

from sidecar import jsonio
from sidecar.apis.base import Encoder, TextWriter
from sidecar.formats import CallArguments
from sidecar.jsonio import Json, as_object, as_objects
from sidecar.planner import Plan
from sidecar.reply.events import Envelope, Item, TextKind
from sidecar.reply.sse import data_event, split_events, take_data


def in_clients_form(encoder: Encoder, plan: Plan) -> Encoder:
    return _FunctionCallEncoder(encoder) if plan.uses_legacy_functions else encoder


class _FunctionCallEncoder(Encoder):
    """Rewrites what chat's encoder wrote, so that the usual path is spared this. That API has one call a turn."""

    def __init__(self, chat: Encoder) -> None:
        self._chat = chat

    def encode(self, item: Item) -> bytes:
        return self._rewritten(self._chat.encode(item))

    def close(self) -> bytes:
        return self._rewritten(self._chat.close())

    def heartbeat(self) -> bytes:
        return self._chat.heartbeat()

    def text_writer(self, index: int, kind: TextKind, envelope: Envelope) -> TextWriter | None:
        return None if kind is CallArguments else self._chat.text_writer(index, kind, envelope)

    def _rewritten(self, written: bytes) -> bytes:
        self.delivered = self._chat.delivered
        if b'"tool_calls"' not in written:
            return written
        if written.startswith(b"{"):
            return _with_function_call(written)
        events = (take_data(event) for event in split_events(written) if event)
        return b"".join(
            lines + data_event(_with_function_call(data)) if data else lines + b"\n" for lines, data in events
        )


def _with_function_call(data: bytes) -> bytes:
    reply = jsonio.object_in(data)
    if reply is None:
        return data
    for choice in as_objects(reply.get("choices")):
        _keep_first_call(as_object(choice.get("delta")), streamed=True)
        _keep_first_call(as_object(choice.get("message")), streamed=False)
        if choice.get("finish_reason") == "tool_calls":
            choice["finish_reason"] = "function_call"
    return jsonio.dumps(reply)


def _keep_first_call(message: Json, *, streamed: bool) -> None:
    calls = as_objects(message.pop("tool_calls", None))
    if calls and not (streamed and calls[0].get("index")):
        message["function_call"] = calls[0].get("function")
