"""Exactly one party owns the reasoning section of a grammar: the engine's gate, the sidecar's tag, or nobody."""

from typing import Literal

from msgspec import Struct

from sidecar.formats import Start, Syntax
from sidecar.formats.tags import Cap, after_gate, sequence, with_reasoning, without_reasoning
from sidecar.jsonio import Json
from sidecar.profile import Decision, Profile
from sidecar.rules import Effort, Mode

Owner = Literal["engine", "sidecar", "nobody"]


class Fitted(Struct, frozen=True):
    """What became of somebody else's tag."""

    tag: Json | None = None
    """None: it stays as it is."""
    notes: tuple[str, ...] = ()


class Section(Struct, frozen=True):
    """What a tag has before its calls or its answer."""

    owner: Owner
    start: Start
    optional: bool = False
    budget: Cap | None = None
    repeats_closer: bool = False
    """The prompt has closed the reasoning, but the engine's parser would drop all text up to a closer."""

    def before(self, syntax: Syntax, rest: Json, *, exact_answer: bool = False) -> Json:
        if self.repeats_closer and syntax.reasoning and not syntax.answer:
            return sequence(syntax.reasoning.closer, after_gate(syntax, rest))
        if self.owner == "engine":
            return after_gate(syntax, rest, exact_answer=exact_answer)
        start = self.start if self.owner == "sidecar" else Start.AFTER
        return with_reasoning(
            syntax, rest, start, optional=self.optional, budget=self.budget, exact_answer=exact_answer
        )

    def fit(self, syntax: Syntax, tag: Json) -> Fitted:
        """Give somebody else's tag the right number of reasoning sections."""
        classified = without_reasoning(syntax, tag)
        if classified is None:
            return Fitted(notes=("tag_unclassified",))
        rest, had_section = classified
        if self.owner == "sidecar" and (not had_section or self.budget is not None):
            return Fitted(self.before(syntax, rest), ("section_added",))
        if self.owner != "sidecar" and had_section:
            return Fitted(rest, ("section_removed",))
        return Fitted()


def armed_gate(profile: Profile, thinks: Mode, effort: Effort | None) -> Decision:
    """Whether the gate holds for a request that is sent with this effort."""
    reasoning, engine = profile.syntax.reasoning, profile.engine
    model_chooses = thinks == "adaptive" and reasoning is not None and reasoning.native_thinking == "adaptive"
    if model_chooses and not engine.release.gates_adaptive:
        return Decision(False, f"{engine.title} arms its gate for this format only when thinking is on")
    if profile.quirks.gate_needs_effort and effort is None and profile.gate.value:
        return Decision(False, f"{engine.title} arms its gate for this format only when an effort is sent")
    return profile.gate


def decide_owner(profile: Profile, thinks: Mode, gate: Decision, *, can_tag: bool) -> Decision:
    if thinks == "off":
        return Decision("nobody", "no reasoning will come")
    writes_section = can_tag and profile.syntax.reasoning is not None
    if gate.value or (profile.lifts_gate and not writes_section):
        return Decision("engine", gate.why)
    if not writes_section:
        return Decision("nobody", f"{gate.why}, and no tag can hold a reasoning section here")
    return Decision("sidecar", gate.why)
