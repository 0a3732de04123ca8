"""Which routes are open.

A path is first reduced to one plain spelling. That spelling is what is judged, planned and sent on, so the engine
cannot read a path in another way than the sidecar did.
"""

import re
from urllib.parse import quote, unquote

from sidecar import jsonio
from sidecar.errors import RequestError
from sidecar.planner import ALIAS_ROUTES, CHAT, PLANNED_ROUTES
from sidecar.rules import RuleSet

OWN = "/_sidecar/"
MODELS = "/v1/models"
HEALTH = frozenset({"/health", "/health_generate", "/ready"})
POLLED = HEALTH | {"/metrics"}
_OPEN = POLLED | {"/generate", "/version", "/model_info", "/get_model_info", "/tokenize", "/detokenize"}
_CLOSED_UNDER_V1 = frozenset(
    {
        # vLLM 0.35 generates here from a body that is not planned, so `force` and `limit` would not hold.
        "/v1/chat/completions/batch",
        # These change the engine for everyone: vLLM's, then those of SGLang's diffusion server.
        *("/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/v1/fault_tolerance/apply"),
        *("/v1/set_lora", "/v1/merge_lora_weights", "/v1/unmerge_lora_weights"),
    }
)
KNOWN = _OPEN | PLANNED_ROUTES | {MODELS, "/v1/embeddings", "/v1/tokenize", "/v1/detokenize"}

# What some server would decode again, take for a separator, or let a route's `$` skip (a last newline).
_AMBIGUOUS = re.compile(r"[\x00-\x1f\x7f%\\;?#\ud800-\udfff]")


def plain_path(raw: str) -> str:
    """A path decoded, and without dot segments or extra slashes."""
    if raw in KNOWN:
        return raw
    decoded = unquote(raw, errors="surrogateescape")
    if not decoded.startswith("/") or _AMBIGUOUS.search(decoded):
        raise RequestError("The path holds a character that no route has.", status=404)
    names_model_by_folder = decoded.startswith(f"{MODELS}//") and decoded.rstrip("/") != MODELS
    if names_model_by_folder and "/." not in decoded:
        return decoded
    segments: list[str] = []
    for segment in decoded.split("/"):
        if segment == "..":
            del segments[-1:]
        elif segment not in ("", "."):
            segments.append(segment)
    path = "/" + "/".join(segments)
    if path.lower() in PLANNED_ROUTES:
        return path.lower()
    return path


def is_open(path: str, rules: RuleSet) -> bool:
    """Whether a plain path is forwarded to the engine."""
    if rules.hides(path):
        return False
    if path in KNOWN:
        return True
    if path.startswith("/v1/") and path.lower() not in _CLOSED_UNDER_V1:
        return True
    return rules.exposes(path)


def admit(path: str, rules: RuleSet) -> None:
    if not is_open(path, rules):
        shown = quote(path[:200])
        cure = f'The rule `expose "{shown}"` opens it, unless a `hide` rule names it.'
        raise RequestError(f"The sidecar does not forward {shown}. {cure}", status=404)


def planned_as(path: str, body: bytes) -> str | None:
    """The route whose rules govern this request, if any."""
    if path in PLANNED_ROUTES or (body and path in ALIAS_ROUTES):
        return path
    if path != "/invocations" or not body:
        return None
    # Once exposed, this is a second way in to chat and completions: the engines choose by the body's fields.
    try:
        fields = jsonio.members(body)
    except (ValueError, RecursionError):
        return CHAT  # which refuses it, with the cause
    if "messages" in fields:
        return CHAT
    if "prompt" in fields or "prompt_embeds" in fields:
        return "/v1/completions"
    return None


def target(path: str, query: str) -> str:
    """A plain path and its query, as a request line writes them."""
    if path not in KNOWN:
        path = quote(path, safe="/:@!$&'()*+,=")
    if query:
        return f"{path}?{query}"
    return path
