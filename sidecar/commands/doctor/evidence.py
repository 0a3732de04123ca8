"""What an examination saw, and what that shows of the model: its format, and whether it thinks."""

import glob
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sidecar.commands.doctor.checks import CheckResult, Observation
from sidecar.commands.doctor.subject import Subject, Trip
from sidecar.engines import Engine
from sidecar.formats import Part, ReasoningFormat, Syntax
from sidecar.learn.result import is_derived
from sidecar.profile import block_state

IN_SIDECAR = " in sidecar"


class CheckRow(NamedTuple):
    check: str
    bare: CheckResult
    through: CheckResult


class Cure(NamedTuple):
    rules: str | None = None
    flags: str | None = None


@dataclass(frozen=True)
class Evidence:
    subject: Subject
    syntax: Syntax
    """The format that the model really writes."""
    thinks: bool
    observations: Sequence[Observation]
    rows: Mapping[str, CheckRow]
    """By the check's name."""

    @property
    def engine(self) -> Engine:
        return self.subject.engine

    @property
    def reasoning(self) -> ReasoningFormat | None:
        """The format that needs a reasoning parser, which could swallow the answers of a model that never thinks."""
        return self.syntax.reasoning if self.thinks else None

    def rule(self, *lines: str) -> str:
        name = "".join(char if char.isprintable() else "?" for char in glob.escape(self.subject.profile.model))
        pattern = json.dumps(name or "*", ensure_ascii=False)
        return "\n".join([f"model {pattern} {{", *(f"    {line}" for line in lines), "}"])

    def uses(self, part: Part | None) -> bool:
        """Whether the sidecar reads this half of the format, as the rules stand."""
        chosen = self.subject.profile.syntax
        return part is chosen.reasoning or part is chosen.calls

    def reasoning_cure(self) -> Cure:
        return self._parsers_cure(self.reasoning, None)

    def tool_cure(self) -> Cure:
        return self._parsers_cure(None, self.syntax.calls)

    def both_cures(self, suffix: str = "") -> Cure:
        return self._parsers_cure(self.reasoning, self.syntax.calls, suffix)

    def _parsers_cure(self, reasoning: Part | None, calls: Part | None, suffix: str = "") -> Cure:
        """It has no rule if that would change nothing."""
        halves = {"reasoning_parser": reasoning, "tool_parser": calls}
        parts = {setting: part for setting, part in halves.items() if part and not is_derived(part)}
        if not parts:
            return Cure()
        flags = self.engine.spelling.flags(self._engines_name(reasoning), self._engines_name(calls)) or None
        profile = self.subject.profile
        if all(
            self.uses(part) and profile[setting].endswith(IN_SIDECAR) == bool(suffix) for setting, part in parts.items()
        ):
            return Cure(None, flags)
        return Cure(self.rule(*(f"{setting} {part.name}{suffix}" for setting, part in parts.items())), flags)

    def _engines_name(self, part: Part | None) -> str | None:
        """None where the engine has no such parser."""
        if part is None:
            return None
        names, model = part.names.get(self.engine.kind, ()), self.subject.profile.model.lower()
        for name in self.engine.release.model_parsers:
            if name in names and name in model:
                return name
        return next(iter(names), None)


def likely_syntax(subject: Subject, prompt: str, free_trips: Sequence[Trip]) -> Syntax:
    """The format that the rules chose, unless prompts and outputs show another one and not that."""
    text, chosen = "\n".join([prompt, *map(_written, free_trips)]), subject.profile.syntax
    reasoning, calls = subject.rules.catalog.recognise(text)
    if chosen.reasoning and (reasoning is None or _has_markers(text, chosen.reasoning)):
        reasoning = chosen.reasoning
    elif not model_thinks(subject, reasoning, free_trips):
        reasoning = None  # a family's calls are recognised together with its reasoning, which this model may lack
    if chosen.calls and (calls is None or any(opener in text for opener in chosen.calls.openers or ("",))):
        calls = chosen.calls
    return subject.rules.catalog.syntax(reasoning, calls)


def model_thinks(subject: Subject, reasoning: ReasoningFormat | None, free_trips: Sequence[Trip]) -> bool:
    """Markers in a template's history prove nothing: models that never think share templates with those that do."""
    profile, prompts = subject.profile, subject.engine.prompts
    has_format = profile.syntax.reasoning is not None or profile.syntax.calls is not None
    if reasoning is None or (has_format and profile.native_thinking == "never"):
        return False
    if any(trip.engines.reasoning or _has_markers(_written(trip), reasoning) for trip in free_trips):
        return True
    if prompts and (prompts["on"] != prompts["off"] or block_state(prompts["on"], reasoning) == "open"):
        return True
    # Nothing shows it. The rules are believed, unless the model was asked to think and visibly did not.
    finished_without_thinking = any(trip.raw and not trip.engines.cut for trip in free_trips)
    return reasoning is profile.syntax.reasoning and not finished_without_thinking


def _written(trip: Trip) -> str:
    return trip.raw or trip.reply.content


def _has_markers(text: str, reasoning: ReasoningFormat) -> bool:
    return reasoning.opener in text or reasoning.closer in text
