"""This API as the Exchange sees it."""

from sidecar.apis.base import Api, Encoder, ErrorReply
from sidecar.apis.responses.encoder import Draft, ResponseEncoder, ResponseStreamEncoder
from sidecar.apis.responses.errors import error_body
from sidecar.apis.responses.request import ResponsesRequest, Translation
from sidecar.apis.responses.resource import new_resource
from sidecar.engines import Refusal
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions, Plan


class _Errors(Api):
    """For a request that has not been translated yet."""

    def encoder(self, plan: Plan, parse_options: ParseOptions, streamed: bool) -> Encoder:
        raise NotImplementedError

    def error_reply(self, refusal: Refusal) -> ErrorReply:
        return ErrorReply(refusal.status, error_body(refusal))


ERRORS = _Errors()


class ResponsesApi(_Errors):
    def __init__(self, request: ResponsesRequest, translation: Translation, *, stored: bool) -> None:
        self._draft = Draft(translation, new_resource(request.body, stored=stored))

    @property
    def response(self) -> Json | None:
        """The response object, once the reply has ended. None if the request was refused."""
        return self._draft.final

    def as_not_stored(self, last_bytes: bytes) -> bytes:
        return self._draft.as_not_stored(last_bytes)

    def encoder(self, plan: Plan, parse_options: ParseOptions, streamed: bool) -> Encoder:
        self._name_model(plan)
        if streamed:
            return ResponseStreamEncoder(self._draft, parse_options)
        return ResponseEncoder(self._draft, parse_options)

    def heartbeat(self, plan: Plan) -> bytes:
        self._name_model(plan)
        return self._draft.heartbeat()

    def _name_model(self, plan: Plan) -> None:
        resource = self._draft.resource
        resource["model"] = resource["model"] or plan.model_label
