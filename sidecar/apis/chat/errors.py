"""Errors in OpenAI's shape."""

from sidecar import jsonio


def error_body(message: str, status: int, param: str | None = None) -> bytes:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return jsonio.dumps({"error": {"message": message, "type": kind, "param": param, "code": status}})


def with_error_member(body: bytes) -> bytes:
    """SGLang's errors are flat, where OpenAI's clients look under `error`. Both readings work on the result."""
    try:
        flat = jsonio.members(body)
    except (ValueError, RecursionError):
        return body
    if "error" in flat or "message" not in flat:
        return body
    return jsonio.dumps({**flat, "error": {key: value for key, value in flat.items() if key != "object"}})
