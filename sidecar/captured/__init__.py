"""What `serve --capture` writes for a bad reply, and `doctor` and `explain` read: the file, with no key in it."""

from sidecar.captured.file import VERSION, Captured, CapturedAttempt, read_request_or_capture
from sidecar.captured.redaction import blotted, could_be_key, without_keys

__all__ = [
    "VERSION",
    "Captured",
    "CapturedAttempt",
    "blotted",
    "could_be_key",
    "read_request_or_capture",
    "without_keys",
]
