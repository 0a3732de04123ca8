"""Errors in Anthropic's shape."""

from sidecar import jsonio
from sidecar.engines import Overflow, Refusal
from sidecar.jsonio import Json

THREAD = "thread"

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def error_body(refusal: Refusal) -> bytes:
    message = refusal.message or f"the engine answered with HTTP {refusal.status}"
    if overflow := refusal.overflow:
        message = _overflow_message(overflow, message)
    error: Json = {"type": _error_type(refusal.status), "message": message}
    if refusal.param == THREAD:  # by this code Anthropic's SDK knows to send the whole history, from then on
        error["details"] = {"error_code": "thread_unsupported_request"}
    return jsonio.dumps({"type": "error", "error": error, "request_id": None})


def _error_type(status: int) -> str:
    if status in _TYPES:
        return _TYPES[status]
    if status < 500:
        return "invalid_request_error"
    return "api_error"


def _overflow_message(overflow: Overflow, engines_words: str) -> str:
    """Claude Code compacts its history on these words, and reads from the counts how much has to go."""
    prompt, context = overflow.prompt_tokens, overflow.context_tokens
    if context is None:
        return f"prompt is too long: {engines_words}"
    if prompt is None:  # vLLM 0.35 refuses a very long prompt by its characters, before it counts tokens
        prompt = context + 1
    if prompt < context:
        return engines_words  # only the length is too much, and this request could not be sent again with less
    longest_prompt = min(context, prompt - 1)  # a prompt that fills the context leaves no room for a reply
    return f"prompt is too long: {prompt} tokens > {longest_prompt} maximum"
