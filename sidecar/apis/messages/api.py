"""What the Exchange needs of the Messages API."""

from typing import ClassVar

from sidecar.apis.base import Api, Encoder, ErrorReply
from sidecar.apis.messages.errors import error_body
from sidecar.apis.messages.reply import PING, MessageEncoder, MessageStreamEncoder
from sidecar.engines import Refusal
from sidecar.planner import ParseOptions, Plan


class MessagesApi(Api):
    begins_with_usage: ClassVar[bool] = True

    def __init__(
        self, model: str | None = None, used_ids: frozenset[str] = frozenset(), *, omits_thinking: bool = False
    ) -> None:
        """`model` is the name that was asked for, and `used_ids` are those of the calls in the history."""
        self._model = model
        self._used_ids = used_ids
        self.omits_thinking = omits_thinking

    def encoder(self, plan: Plan, parse_options: ParseOptions, streamed: bool) -> Encoder:
        model = self._model or plan.model_label
        if streamed:
            return MessageStreamEncoder(model, parse_options, self._used_ids, self.omits_thinking)
        return MessageEncoder(model, parse_options, self._used_ids, self.omits_thinking)

    def heartbeat(self, plan: Plan) -> bytes:
        return PING

    def error_reply(self, refusal: Refusal) -> ErrorReply:
        return ErrorReply(refusal.status, error_body(refusal))
