"""Chat gives logprobs for every token. This API gives them for the answer alone."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.jsonio import Json, as_object, as_objects, as_text
from sidecar.response.events import Envelope


def entries_in(envelope: Envelope) -> list[Json]:
    logprobs = envelope.choice.get("logprobs")
    if isinstance(logprobs, Raw):
        logprobs = jsonio.loads(logprobs)
    entries = as_objects(as_object(logprobs).get("content"))
    return [{**_token(entry), "top_logprobs": _alternatives(entry)} for entry in entries]


def covering(entries: list[Json], text: str) -> list[Json]:
    """The entries whose tokens spell the last copy of `text`; all of them, if none do."""
    spellings = [bytes(entry["bytes"]) for entry in entries]
    wanted = text.encode(errors="replace")
    start = b"".join(spellings).rfind(wanted)
    if start < 0:
        return entries
    kept, offset = [], 0
    for entry, spelling in zip(entries, spellings, strict=True):
        if offset < start + len(wanted) and offset + len(spelling) > start:
            kept.append(entry)
        offset += len(spelling)
    return kept


def _alternatives(entry: Json) -> list[Json]:
    return [_token(other) for other in as_objects(entry.get("top_logprobs"))]


def _token(entry: Json) -> Json:
    token = as_text(entry.get("token"))
    spelling = entry.get("bytes") or list(token.encode(errors="replace"))
    return {"token": token, "logprob": entry.get("logprob"), "bytes": spelling}
