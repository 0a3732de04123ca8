"""A chat reply that is not streamed: the same parser, fed once."""

import sys
from typing import Any

from sidecar import jsonio
from sidecar.jsonio import Json
from sidecar.request import Plan, Reading
from sidecar.response.chat import ChatRewriter
from sidecar.response.deltas import fold


class WholeChat(ChatRewriter):
    def __init__(self, plan: Plan, reading: Reading) -> None:
        super().__init__(plan, reading, sys.maxsize)  # the text is in memory already
        self._parts: list[bytes] = []
        self._reply: Json = {}
        self._rows: dict[int, tuple[Json, list[Json]]] = {}
        """For each choice, the engine's object and the deltas that replace its message."""

    def feed(self, data: bytes) -> bytes:
        self._parts.append(data)
        return b""

    def end(self) -> bytes:
        body, self._parts = b"".join(self._parts), []
        reply = _chat_reply(body)
        if reply is None:
            return self.give_up() if self._resumed else body
        for position, row in enumerate(reply["choices"][: len(self._missing) if self._resumed else None]):
            self._take(position, row)
        if self._resumed:
            self._reply["usage"] = self._usage(reply.get("usage"))
        else:
            self._reply, self._first_usage = reply, reply.get("usage")
            if self._missing:
                return b"" if self._prepare_retry() else self.give_up()
        return self._encode()

    def give_up(self) -> bytes:
        self._abandon_retry()
        return self._encode()

    def _take(self, position: int, row: Json) -> None:
        choice = self._choice(position)
        deltas = choice.take(row["message"], row if row.get("finish_reason") else None)
        if not choice.finished:
            deltas += choice.finish(None, cut=False)
        self._settle(position, choice)
        index = self._client_index(position)
        if self._resumed:
            first, first_deltas = self._rows[index]
            row = {**row, "index": first.get("index"), "logprobs": _joined(first.get("logprobs"), row.get("logprobs"))}
            deltas = first_deltas + deltas
        self._rows[index] = ({**row, "finish_reason": choice.finish_reason}, deltas)

    def _encode(self) -> bytes:
        choices = [{**row, "message": fold(row["message"], deltas)} for row, deltas in self._rows.values()]
        return jsonio.dumps({**self._reply, "choices": choices, **({"model": self._alias} if self._alias else {})})


def _chat_reply(body: bytes) -> Json | None:
    reply = jsonio.object_in(body)
    rows = reply.get("choices") if reply else None
    shaped = isinstance(rows, list) and all(isinstance(r, dict) and isinstance(r.get("message"), dict) for r in rows)
    return reply if shaped else None


def _joined(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return {**second, "content": [*(first.get("content") or ()), *(second.get("content") or ())]}
