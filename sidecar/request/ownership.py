"""Exactly one party owns the reasoning section of a grammar: the engine's gate, the sidecar's tag, or nobody."""

from dataclasses import dataclass

from sidecar.formats import Start, Syntax, after_gate, with_reasoning, without_reasoning
from sidecar.jsonio import Json
from sidecar.request.opening import Opening
from sidecar.request.plan import Decision
from sidecar.request.profile import Profile


@dataclass(frozen=True, slots=True)
class Section:
    """What a tag has before its calls or its answer."""

    owner: str
    start: Start
    optional: bool = False
    budget: int | None = None

    def before(self, syntax: Syntax, rest: Json) -> Json:
        if self.owner == "engine":
            return after_gate(syntax, rest)
        start = self.start if self.owner == "sidecar" else Start.AFTER
        return with_reasoning(syntax, rest, start, optional=self.optional, budget=self.budget)

    def fit(self, syntax: Syntax, tag: Json, notes: list[str]) -> Json | None:
        """Somebody else's tag with the right number of reasoning sections, or None if it stays as it is."""
        classified = without_reasoning(syntax, tag)
        if classified is None:
            notes.append("tag_unclassified")
            return None
        rest, had_section = classified
        if self.owner != "sidecar":
            notes += ["section_removed"] * had_section
            return rest if had_section else None
        if had_section and self.budget is None:
            return None
        notes.append("section_added")
        return self.before(syntax, rest)


def decide_owner(profile: Profile, opening: Opening, *, can_tag: bool) -> Decision:
    """`can_tag`: whether the sidecar may write a tag at all."""
    reasoning, engine, gate = profile.syntax.reasoning, profile.engine, profile.gate
    if opening.thinks == "off":
        return Decision("nobody", "no reasoning will come")
    writes_section = can_tag and reasoning is not None
    if (
        opening.thinks == "adaptive"
        and reasoning
        and reasoning.native_thinking == "adaptive"
        and not engine.gates_adaptive
    ):
        gate = Decision(False, f"{engine.title} arms its gate for this format only when thinking is on")
    if gate.value or (profile.lifts_gate and not writes_section):
        return Decision("engine", gate.why)
    if not writes_section:
        return Decision("nobody", f"{gate.why}, and no tag can hold a reasoning section here")
    return Decision("sidecar", gate.why)
