"""Small JSON shapes of the OpenAI API that the sidecar writes itself."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.response.sse import data_event
from sidecar.rules import RuleSet


def error_body(message: str, status: int, param: str | None = None) -> bytes:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return jsonio.dumps({"error": {"message": message, "type": kind, "param": param, "code": status}})


def error_event(message: str, route: str, status: int = 502) -> bytes:
    """An error inside a stream, in a form that makes that route's clients raise it."""
    if route == "/v1/messages":
        error = {"type": "error", "error": {"type": "api_error", "message": message}}
        return b"event: error\n" + data_event(jsonio.dumps(error))
    return data_event(error_body(message, status))


def with_error_member(body: bytes) -> bytes:
    """SGLang's errors are flat, where OpenAI's clients look under `error`. Both readings work on the result."""
    try:
        flat = jsonio.members(body)
    except (ValueError, RecursionError):
        return body
    if "error" in flat or "message" not in flat:
        return body
    return jsonio.dumps({**flat, "error": {key: value for key, value in flat.items() if key != "object"}})


def with_model(data: bytes, alias: str) -> bytes:
    """A reply or an event under the alias that was asked for. Some routes' events hold the reply one level down."""
    try:
        members = jsonio.members(data)
    except (ValueError, RecursionError):
        return data
    if "model" in members:
        return jsonio.dumps({**members, "model": alias})
    for key in ("response", "message"):
        if key in members and (inner := with_model(bytes(members[key]), alias)) != bytes(members[key]):
            return jsonio.dumps({**members, key: Raw(inner)})
    return data


def list_models(body: bytes, rules: RuleSet) -> bytes:
    """The engine's /v1/models with a card for each alias, a copy of its target's."""
    listing = jsonio.object_in(body) if rules.aliases else None
    if listing is None or not isinstance(listing.get("data"), list):
        return body
    cards = {str(card.get("id")): card for card in listing["data"] if isinstance(card, dict)}
    served = next(iter(cards.values()), {"object": "model"})
    aliases = [
        {**cards.get(alias.target, served), "id": alias.name}
        for alias in rules.aliases.values()
        if alias.name not in cards
    ]
    return jsonio.dumps({**listing, "data": [*listing["data"], *aliases]})
