"""Which of the engine's routes answers a request. `serve`, `explain` and rule tests all ask here."""

from enum import Enum, auto

from sidecar.apis.responses import ids
from sidecar.body import Body
from sidecar.errors import RequestError
from sidecar.profile import Profile

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"
TRANSLATED_ROUTES = frozenset({RESPONSES, MESSAGES, COUNT_TOKENS})


class Way(Enum):
    CHAT = auto()
    """Translated to a chat. Translating a Responses request may still show that it needs the engine's own route."""
    TOKENIZE = auto()
    """Translated to a chat, which the engine only counts."""
    OWN_ROUTE = auto()
    """To the engine's route of the same name."""
    ENGINES_STORE = auto()
    """The same, because it goes on from a response that only the engine can hold."""


def choose_way(route: str, body: Body, profile: Profile) -> Way:
    """For one of `TRANSLATED_ROUTES`. Raises RequestError."""
    if profile.options.translate_apis == "off":
        return Way.OWN_ROUTE
    if route == COUNT_TOKENS:
        return Way.TOKENIZE if profile.engine.tokenizes_chats else Way.OWN_ROUTE
    if route == MESSAGES:
        return Way.CHAT
    if body.raw("model") is None and profile.options.on_unknown_model == "refuse":
        raise RequestError("model is missing", "model")
    previous_id = body.get("previous_response_id", str)
    if previous_id and not ids.is_own(previous_id):
        return Way.ENGINES_STORE
    return Way.CHAT
