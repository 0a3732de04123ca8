"""Chat gives logprobs for every token. This API gives them for the answer alone, so the others are never opened."""

from contextlib import suppress

from msgspec import Raw

from sidecar import jsonio
from sidecar.jsonio import Json, Members, as_objects, as_text
from sidecar.reply.events import Envelope


def tokens_in(envelope: Envelope) -> list[Members]:
    with suppress(ValueError, KeyError):  # it has none
        return jsonio.objects(jsonio.members(jsonio.dumps(envelope.choice["logprobs"]))["content"])
    return []


def covering(tokens: list[Members], text: str) -> list[Members]:
    """The tokens that spell the last copy of `text`; all of them, if none do."""
    spellings = [bytes(_spelling(_opened(token, "token", "bytes"))) for token in tokens]
    wanted = text.encode(errors="replace")
    start = b"".join(spellings).rfind(wanted)
    if start < 0:
        return tokens
    kept, offset = [], 0
    for token, spelling in zip(tokens, spellings, strict=True):
        if offset < start + len(wanted) and offset + len(spelling) > start:
            kept.append(token)
        offset += len(spelling)
    return kept


def entry_for(token: Members) -> Raw:
    """As JSON text, which takes far less memory than its objects."""
    opened = _opened(token, *token)
    alternatives = [_entry(other) for other in as_objects(opened.get("top_logprobs"))]
    return Raw(jsonio.dumps({**_entry(opened), "top_logprobs": alternatives}))


def _opened(token: Members, *names: str) -> Json:
    return {name: jsonio.loads(token[name]) for name in names if name in token}


def _entry(token: Json) -> Json:
    return {"token": as_text(token.get("token")), "logprob": token.get("logprob"), "bytes": _spelling(token)}


def _spelling(token: Json) -> list[int]:
    return token.get("bytes") or list(as_text(token.get("token")).encode(errors="replace"))
