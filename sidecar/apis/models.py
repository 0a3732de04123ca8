"""The list of models, with the operator's aliases in it."""

from sidecar import jsonio
from sidecar.errors import RequestError
from sidecar.jsonio import Json
from sidecar.rules import Alias, RuleSet


def list_models(body: bytes, rules: RuleSet) -> bytes:
    """The engine's /v1/models with a card for each alias, a copy of its target's."""
    if not rules.aliases:
        return body
    listing = jsonio.object_in(body)
    if listing is None or not isinstance(listing.get("data"), list):
        return body
    cards = _cards(listing)
    aliases = [
        _card(cards, alias, alias.name)
        for alias in rules.aliases.values()
        if alias.name not in cards and alias.glob is None
    ]
    return jsonio.dumps({**listing, "data": [*listing["data"], *aliases]})


def alias_card(body: bytes, alias: Alias, asked: str) -> bytes:
    """The answer to /v1/models/NAME, from the engine's list."""
    cards = _cards(jsonio.object_in(body) or {})
    if not cards:
        raise RequestError("The engine does not serve the model behind this alias.", "model", 404)
    name = asked if alias.glob else alias.name
    return jsonio.dumps(cards.get(name) or _card(cards, alias, name))


def _cards(listing: Json) -> dict[str, Json]:
    return {str(card.get("id")): card for card in jsonio.as_objects(listing.get("data"))}


def _card(cards: dict[str, Json], alias: Alias, name: str) -> Json:
    served = next(iter(cards.values()), {"object": "model"})
    return {**cards.get(alias.target, served), "id": name}
