"""Which routes are open, and what answers each.

A path is first reduced to one plain spelling. That spelling is what is judged, planned and sent on, so the engine
cannot read a path in another way than the sidecar did.
"""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import quote, unquote

from sidecar import jsonio
from sidecar.apis.responses import ids
from sidecar.apis.responses.engines_own import system_prompts
from sidecar.apis.routing import COUNT_TOKENS, MESSAGES, RESPONSES
from sidecar.errors import RequestError
from sidecar.planner import ALIAS_ROUTES, CHAT, PLANNED_ROUTES
from sidecar.rules import Alias, RuleSet

OWN = "/_sidecar/"
MODELS = "/v1/models"
COMPACT = f"{RESPONSES}/compact"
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


class Handler(Enum):
    UNCHANGED = auto()
    PLANNED = auto()
    """The engine's route of the same name, under the rules."""
    MESSAGES = auto()
    NEW_RESPONSE = auto()
    STORED_RESPONSE = auto()
    ENGINES_RESPONSE = auto()
    """One that the engine keeps, and that may hold the operator's system prompt."""
    COMPACT = auto()
    MODEL_LIST = auto()
    ALIAS_CARD = auto()


class Routing(NamedTuple):
    handler: Handler
    planned_as: str = ""
    """The route whose rules govern the request, if any do."""
    alias: Alias | None = None


def choose_handler(method: str, path: str, body: bytes, rules: RuleSet, roots: Mapping[str, str]) -> Routing:
    """For an open path. Whether a new message or response is then translated is up to `apis.routing.choose_way`."""
    if path == RESPONSES and method == "POST":
        return Routing(Handler.NEW_RESPONSE, path)
    if path.startswith(f"{RESPONSES}/"):
        response_id, action = response_named_by(path)
        if ids.is_own(response_id) and method != "OPTIONS":
            return Routing(Handler.STORED_RESPONSE)
        if path == COMPACT and method == "POST":
            return Routing(Handler.COMPACT)
        if (method == "GET" or action == "cancel") and system_prompts(rules):
            return Routing(Handler.ENGINES_RESPONSE)
    if body or method == "POST":  # any method counts, since SGLang also generates on PUT
        if path in (MESSAGES, COUNT_TOKENS):
            return Routing(Handler.MESSAGES, path)
        if route := _planned_as(path, body):
            return Routing(Handler.PLANNED, route)
    if method == "GET" and rules.aliases:
        if path == MODELS:
            return Routing(Handler.MODEL_LIST)
        if path.startswith(f"{MODELS}/") and (alias := rules.alias_for(model_named_by(path), roots)):
            return Routing(Handler.ALIAS_CARD, alias=alias)
    return Routing(Handler.UNCHANGED)


def response_named_by(path: str) -> tuple[str, str]:
    """Its id, and what follows that."""
    response_id, _, action = path.removeprefix(f"{RESPONSES}/").partition("/")
    return response_id, action


def model_named_by(path: str) -> str:
    return path.removeprefix(f"{MODELS}/")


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


def _planned_as(path: str, body: bytes) -> str | None:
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
