"""The engine's list of models, which shows a change cheaply: a new adapter, or another engine."""

from dataclasses import replace

from sidecar.engines import Engine
from sidecar.engines.client import Client

Listing = list[tuple[str, str, str]]
"""Each model's name, weights and owner."""


def listing_of(client: Client) -> Listing:
    return [(card["id"], str(card.get("root")), str(card.get("owned_by"))) for card in client.cards]


def with_models(engine: Engine, client: Client) -> Engine:
    """The same facts for a new list of models, so that an adapter gets its rules before a busy engine is probed."""
    roots = client.roots
    for card in client.cards:
        name, parent = card["id"], str(card.get("parent"))
        roots[name] = engine.roots.get(name) or engine.roots.get(parent) or roots[name]
    return replace(engine, roots=roots)
