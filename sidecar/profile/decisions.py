"""A decision with its reason, and the ledger in which a request's decisions collect."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from sidecar.rules import Ruled, Strength


class RuleSource(Struct, frozen=True):
    origin: str
    """The rule's `file:line`."""
    strength: Strength | None = None
    """None for an option."""


class RequestSource(Struct, frozen=True):
    field: str


class Decision(Struct, frozen=True):
    value: Any
    why: str
    """For people to read. Code reads `source`."""
    source: RuleSource | RequestSource | None = None
    """None: a flag, or a fact about the engine or the model."""
    overruled: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.value} ({self.why})"

    @property
    def by_request(self) -> bool:
        return isinstance(self.source, RequestSource)

    @property
    def by_default_rule(self) -> bool:
        return isinstance(self.source, RuleSource) and self.source.strength == "default"

    @property
    def origin(self) -> str:
        """Where an operator would look to change it."""
        if isinstance(self.source, RuleSource):
            return self.source.origin
        return self.why

    def implying(self, value: Any) -> "Decision":
        """Another value for the same reason."""
        return Decision(value, self.why, self.source)


def requested(value: Any, name: str) -> Decision:
    return Decision(value, f"the request's {name}", RequestSource(name))


def ruled(rule: Ruled, strength: Strength | None = None) -> Decision:
    why = f"{strength} at {rule.origin}" if strength else rule.origin
    overruled = tuple(f"{other.value} ({other.origin})" for other in rule.overruled)
    return Decision(rule.value, why, RuleSource(rule.origin, strength), overruled)


def claim(rules: Mapping[str, Ruled], setting: str, strength: Strength) -> list[Decision]:
    """What the rules of one strength say about a setting: one claim or none."""
    if setting not in rules:
        return []
    return [ruled(rules[setting], strength)]


def strongest(winner: Decision, *others: Decision) -> Decision:
    """The first claim, with a record of those that wanted something else."""
    if not others:
        return winner
    beaten = tuple(str(other) for other in others if other.value != winner.value)
    return Decision(winner.value, winner.why, winner.source, winner.overruled + beaten)


@dataclass(slots=True)
class Ledger:
    """An account for people: `explain`, `expect`, the log. What is decided reaches other code in typed fields."""

    decisions: dict[str, Decision] = field(default_factory=dict)
    unmet: list[str] = field(default_factory=list)
    """Rules that this engine or model cannot honour, each as "file:line: cause"."""
    notes: list[str] = field(default_factory=list)
    """Words from a small fixed set, for the metrics."""

    def decide(self, name: str, value: Any, why: str) -> None:
        self.decisions[name] = Decision(value, why)

    def report(self, origin: str, wanted: str, cause: str) -> None:
        self.unmet.append(f"{origin}: {wanted}, but {cause}")
