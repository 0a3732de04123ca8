"""The list of models, with the operator's aliases in it."""

from sidecar import jsonio
from sidecar.rules import RuleSet


def list_models(body: bytes, rules: RuleSet) -> bytes:
    """The engine's /v1/models with a card for each alias, a copy of its target's."""
    if not rules.aliases:
        return body
    listing = jsonio.object_in(body)
    if listing is None or not isinstance(listing.get("data"), list):
        return body
    cards = {str(card.get("id")): card for card in jsonio.as_objects(listing["data"])}
    served = next(iter(cards.values()), {"object": "model"})
    aliases = [
        {**cards.get(alias.target, served), "id": alias.name}
        for alias in rules.aliases.values()
        if alias.name not in cards and alias.glob is None
    ]
    return jsonio.dumps({**listing, "data": [*listing["data"], *aliases]})
