"""Replies that are not parsed. They pass byte for byte, unless an alias has to be echoed."""

import re

from sidecar.request import Plan
from sidecar.response.rewriter import Rewriter
from sidecar.response.shapes import error_event, with_error_member, with_model
from sidecar.response.sse import DONE, EventBuffer, data_event, split_events, take_data

# Quotes inside a JSON string are escaped, so the model's own text cannot match these.
_ERROR = re.compile(rb'^data: ?\{\s*"(?:error"|(?:type|object)": ?"error")', re.MULTILINE)
_FINISH = re.compile(rb'"finish_reason": ?["{]|^data: ?\[DONE\]', re.MULTILINE)
_FINISHING_ROUTES = ("/v1/chat/completions", "/v1/completions")


class _Passed(Rewriter):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan
        self._strays = plan.strays

    def _look_for_strays(self, data: bytes) -> None:
        if any(marker in data for marker in self._strays):
            self.notes.add("markers_without_format")
            self._strays = ()


class PassedBody(_Passed):
    def __init__(self, plan: Plan, status: int) -> None:
        super().__init__(plan)
        self._status = status
        self._parts: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        self._parts.append(data)
        return b""

    def end(self) -> bytes:
        body = b"".join(self._parts)
        if self._status >= 400:
            self.faults.add("engine_error")
            return with_error_member(body) if self._plan.reading else body
        self._look_for_strays(body)
        return with_model(body, self._plan.alias) if self._plan.alias else body


class PassedStream(_Passed):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._buffer = EventBuffer()
        self._finished = plan.route not in _FINISHING_ROUTES

    def feed(self, data: bytes) -> bytes:
        return self._passed(self._buffer.feed(data))

    def end(self) -> bytes:
        rest = self._passed(self._buffer.rest())
        if self._finished or self.faults:
            return rest
        return self.broken("the engine ended its stream before the reply was finished")

    def broken(self, reason: str) -> bytes:
        super().broken(reason)
        return error_event(reason, self._plan.route) + (DONE if self._plan.route in _FINISHING_ROUTES else b"")

    def _passed(self, block: bytes) -> bytes:
        self._look_for_strays(block)
        if b'"error"' in block and _ERROR.search(block):
            self.faults.add("engine_error")
        self._finished = self._finished or _FINISH.search(block) is not None
        alias = self._plan.alias
        return b"".join(_renamed(event, alias) for event in split_events(block) if event) if alias else block


def _renamed(event: bytes, alias: str) -> bytes:
    others, data = take_data(event)
    renamed = data and with_model(data, alias)
    return others + data_event(renamed) if renamed and renamed != data else event + b"\n\n"
