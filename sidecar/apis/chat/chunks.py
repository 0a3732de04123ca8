"""The chunks that one of the engine's becomes.

One chunk of the engine's can yield none, or several. Its members that say nothing new from one chunk to the next go
into each of them. Any other member is cargo, which reaches the client exactly once, and is null in the rest.
"""

from sidecar import jsonio
from sidecar.apis.chat.deltas import TEXT_FIELDS, TOKEN_MEMBERS
from sidecar.engines import REASONING_FIELDS
from sidecar.jsonio import HOLE, Json
from sidecar.reply.sse import data_event

_REPEATED_IN_CHUNK = frozenset(("id", "object", "created", "model", "system_fingerprint", "service_tier", "choices"))
_REPEATED_IN_CHOICE = frozenset(("index", "delta", "finish_reason"))
_REWRITTEN = frozenset((*TEXT_FIELDS, "tool_calls"))


class ChunkWriter:
    """Writes deltas in the shape of one of the engine's chunks."""

    def __init__(self, chunk: Json, choice: Json, delta: Json) -> None:
        self._chunk = chunk
        self._choice = choice
        self._delta = delta
        self._bare_chunk = without_cargo(chunk)
        self._bare_choice = _nulled(choice, _REPEATED_IN_CHOICE)
        # SGLang sends a null `reasoning_content` on purpose: the openai SDK raises for a member that is absent.
        self._nulls = {key: None for key, value in delta.items() if value is None or key in REASONING_FIELDS}
        self._delta_cargo = {key: value for key, value in delta.items() if key not in _REWRITTEN and value is not None}
        self._has_cargo = chunk != self._bare_chunk or choice != self._bare_choice

    @property
    def is_plain(self) -> bool:
        """Whether the engine's chunk carries nothing but its text."""
        return not self._has_cargo and not self._delta_cargo

    def write(self, deltas: list[Json]) -> bytes:
        """The deltas, with the cargo in the first."""
        deltas = self._with_delta_cargo(deltas)
        if not self._has_cargo:
            return self.write_bare(deltas)
        first = deltas[0] if deltas else {}
        return self._event(self._chunk, self._choice, first, None) + self.write_bare(deltas[1:])

    def write_before_finish(self, deltas: list[Json]) -> bytes:
        """The deltas of a finishing chunk, whose cargo is left for `write_finish`."""
        return self.write_bare(self._with_delta_cargo(deltas))

    def write_finish(self, finish_reason: str | None, fingerprint: str | None) -> bytes:
        chunk = {**self._chunk, "system_fingerprint": fingerprint} if fingerprint else self._chunk
        return self._event(chunk, self._choice, {}, finish_reason)

    def write_bare(self, deltas: list[Json]) -> bytes:
        if not deltas:
            return b""
        return b"".join([self._event(self._bare_chunk, self._bare_choice, delta, None) for delta in deltas])

    def write_bare_finish(self, finish_reason: str) -> bytes:
        return self._event(self._bare_chunk, self._bare_choice, {}, finish_reason)

    def split_at_finish(self) -> tuple["ChunkWriter", "ChunkWriter"]:
        """For a finish that is put off: what belongs to the tokens so far, and what belongs to the finish."""
        tokens = {name: self._choice[name] for name in TOKEN_MEMBERS if name in self._choice}
        now = ChunkWriter(self._bare_chunk, {**self._bare_choice, **tokens}, self._delta)
        later = ChunkWriter(self._chunk, {**self._choice, **dict.fromkeys(tokens)}, self._nulls)
        return now, later

    def around_text(self, delta: Json) -> list[bytes]:
        """The event for a delta that has `Raw(HOLE)` for each copy of its text, cut at those places."""
        return self._event(self._bare_chunk, self._bare_choice, delta, None).split(HOLE)

    def _with_delta_cargo(self, deltas: list[Json]) -> list[Json]:
        if not self._delta_cargo:
            return deltas
        if deltas:
            return [{**self._delta_cargo, **deltas[0]}, *deltas[1:]]
        if self._delta.get("content") == "":
            return [{**self._delta_cargo, "content": ""}]
        return [self._delta_cargo]

    def _event(self, chunk: Json, choice: Json, delta: Json, finish_reason: str | None) -> bytes:
        choice = {**choice, "delta": {**self._nulls, **delta}, "finish_reason": finish_reason}
        return data_event(jsonio.dumps({**chunk, "choices": [choice]}))


def without_cargo(chunk: Json) -> Json:
    return _nulled(chunk, _REPEATED_IN_CHUNK)


def _nulled(members: Json, kept: frozenset[str]) -> Json:
    return members | dict.fromkeys(members.keys() - kept)
