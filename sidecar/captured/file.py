"""The layout of a capture, and how one is read."""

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
