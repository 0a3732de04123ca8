"""Errors as the clients of this API know them."""

import re

from sidecar import jsonio
from sidecar.engines import Refusal
from sidecar.jsonio import Json

_OWN_NAMES = {
    "messages": "input",
    "input_tokens": "input",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}
_FIRST_NAME = re.compile(r"\w*")
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
NOT_STORED = "is not stored here"


def error_object(refusal: Refusal) -> Json:
    kind = "invalid_request_error" if refusal.status < 500 else "server_error"
    if refusal.overflow:  # by this code Codex knows to compact its history
        return {"message": refusal.message, "type": kind, "param": "input", "code": "context_length_exceeded"}
    param = refusal.param
    if param is not None:
        first = _FIRST_NAME.match(param)
        assert first is not None
        param = _OWN_NAMES.get(first[0], param)
    return {"message": refusal.message, "type": kind, "param": param, "code": _code(refusal)}


def error_body(refusal: Refusal) -> bytes:
    return jsonio.dumps({"error": error_object(refusal)})


def _code(refusal: Refusal) -> str:
    if refusal.status >= 500:
        return "server_error"
    if refusal.param == "previous_response_id" and NOT_STORED in refusal.message:
        return "previous_response_not_found"
    return _CODES.get(refusal.status, "invalid_request")
