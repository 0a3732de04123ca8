"""What `serve --capture` writes for a bad reply, and `doctor` and `explain` read: a file with no key in it."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from sidecar import jsonio
from sidecar.errors import SidecarError
from sidecar.jsonio import Json
from sidecar.loader.textfile import read_request
from sidecar.rules import RuleSet
from sidecar.terminal import printable

VERSION = 1

REMOVED = "[removed]"

_SECRET_NAME = re.compile(r"key|token(?![si])|secret|auth|credential|passw|cookie|headers", re.IGNORECASE)
_KEY_SHAPE = re.compile(r"\b(?:sk-|hf_|Bearer )[\w.~+/-]{16,}")
_SHORTEST_KEY = 5
_NEVER_A_WORD = 12  # a key of this length is removed even from the middle of other text
_SCHEMAS_AND_TEXT = ("messages", "tools", "response_format", "structured_outputs")
_MOST_FOUND = 64  # each costs a pass over all the text


class CapturedAttempt(msgspec.Struct):
    path: str
    purpose: str
    sent: Any
    status: int
    """0: the engine did not answer."""
    reply: str
    """The engine's bytes as they came."""
    reply_is_cut: bool = False


class Captured(msgspec.Struct):
    sidecar_capture: int
    """The version of this layout."""
    sidecar: str
    time: str
    log: Json
    """The fields of the request's line in the log."""
    engine: Json
    default_thinking: str | None
    decisions: dict[str, str]
    route: str
    """Of `request`. A translated request is kept as the chat that it became; `log` has the client's route."""
    request: Json
    attempts: list[CapturedAttempt]

    def caller_among(self, rules: RuleSet) -> str | None:
        """Who sent it, if these rules know that caller. Its key and its headers are not kept."""
        caller = rules.callers.by_name.get(jsonio.as_text(self.log.get("caller")).casefold())
        return caller.name if caller else None


def read_request_or_capture(path: Path) -> tuple[bytes, Captured | None]:
    """A request's body, and the capture that it came from if the file is one."""
    body = read_request(path)
    members = jsonio.members(body)
    if "sidecar_capture" not in members:
        return body, None
    name = printable(str(path))
    if jsonio.loads(members["sidecar_capture"]) != VERSION:
        raise SidecarError(f"{name}: another release wrote this capture; read it with that release")
    try:
        return bytes(members["request"]), msgspec.convert(jsonio.loads(body), Captured)
    except (KeyError, msgspec.ValidationError) as error:
        raise SidecarError(f"{name}: not a whole capture: {printable(str(error))}") from None


def without_keys(value: Any, found: list[str]) -> Any:
    """Blots out members that are named like credentials, and adds their values to `found`."""
    if isinstance(value, list):
        return [without_keys(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if _SECRET_NAME.search(name) and (texts := _texts(item)):
            found += [text.split()[-1] for text in texts if len(text.strip()) >= _SHORTEST_KEY]
            del found[_MOST_FOUND:]
            kept[name] = REMOVED
        elif name in _SCHEMAS_AND_TEXT:
            kept[name] = item
        else:
            kept[name] = without_keys(item, found)
    return kept


def blotted(value: Any, secrets: Collection[str]) -> Any:
    """A key can also stand inside text: an engine's error may quote the request."""
    if isinstance(value, dict):
        long_secrets = [secret for secret in secrets if len(secret) >= _NEVER_A_WORD]
        return {blotted(name, long_secrets): blotted(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [blotted(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    for secret in secrets:
        if len(secret) >= _NEVER_A_WORD:
            value = value.replace(secret, REMOVED).replace(json.dumps(secret)[1:-1], REMOVED)
        elif secret in value:
            value = re.sub(rf"(?:(?<![^\W_])|(?<=\\[nrt])){re.escape(secret)}(?![^\W_])", REMOVED, value)
    return _KEY_SHAPE.sub(REMOVED, value)


def could_be_key(text: str) -> bool:
    """Clients must send some key, so against an open engine they send one such as `x`, which text is full of."""
    return len(text) >= _SHORTEST_KEY


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
