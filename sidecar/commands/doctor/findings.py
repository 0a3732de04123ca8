"""From what the checks saw to the model's format, and to causes, each with its cure as a rule and as flags."""

import glob
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from sidecar.commands.doctor.checks import CheckResult, Misplaced, Observation, Status
from sidecar.commands.doctor.subject import Subject, Trip
from sidecar.engines import Engine
from sidecar.formats import Part, ReasoningFormat, Syntax
from sidecar.learn import is_derived
from sidecar.planner import unmet_rules
from sidecar.profile import block_state, misreads

IN_SIDECAR = " in sidecar"

_REASONING_CHECKS = ("reasoning split", "thinking on", "thinking off")
_TOOL_CHECKS = ("tool_choice auto", "tool_choice required")
_GRAMMAR_CHECKS = ("tool_choice required", "JSON schema")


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
    if reasoning is None or (profile.has_format and profile.native_thinking == "never"):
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


class FindingCode(StrEnum):
    MISSING_REASONING_PARSER = "missing_reasoning_parser"
    MISSING_TOOL_PARSER = "missing_tool_parser"
    WRONG_REASONING_PARSER = "wrong_reasoning_parser"
    WRONG_TOOL_PARSER = "wrong_tool_parser"
    UNKNOWN_MODEL = "unknown_model"
    WRONG_FORMAT = "wrong_format"
    UNMET_RULE = "unmet_rule"
    NO_REPLY = "no_reply"
    CHECK_FAILED = "check_failed"
    ENGINE_FAULT = "engine_fault"


@dataclass(frozen=True)
class Finding:
    code: FindingCode
    text: str
    rules: str | None = None
    """Rule text that cures it with no restart."""
    flags: str | None = None
    """Flags that cure it in the engine."""
    mended: bool = False
    """The sidecar makes up for it as the rules stand, so it harms only clients of the bare engine."""


def findings(evidence: Evidence) -> list[Finding]:
    causes = [*_format(evidence), *_reasoning_parser(evidence), *_tool_parser(evidence)]
    codes = {finding.code for finding in causes}
    return [*causes, *_unmet(evidence), *_fails_through(evidence, codes), *_fails_only_bare(evidence, codes)]


def _format(evidence: Evidence) -> Iterator[Finding]:
    profile, syntax = evidence.subject.profile, evidence.syntax
    halves: list[tuple[str, Part | None, Part | None]] = [
        ("reasoning", profile.syntax.reasoning, syntax.reasoning),
        ("tool", profile.syntax.calls, syntax.calls),
    ]
    shown, in_use = [], []
    for role, chosen, seen in halves:
        setting = f"{role}_parser"
        is_turned_off = chosen is None and setting in profile.scope.options  # by `engine` or `none`, on purpose
        if seen is None or seen is chosen or is_turned_off:
            continue
        shown.append(f"{role} format {seen.name}")
        if chosen:
            in_use.append(f"{setting} {chosen.name} ({profile.decisions[setting].why})")
    if in_use:
        text = f"The model's prompts and output show {' and '.join(shown)}, but the sidecar uses {', '.join(in_use)}."
        yield Finding(FindingCode.WRONG_FORMAT, text, *evidence.both_cures())
    elif shown:
        text = f"{profile.model!r} needs a rule. Its prompts and output show {' and '.join(shown)}."
        yield Finding(FindingCode.UNKNOWN_MODEL, text, *evidence.both_cures())


def _reasoning_parser(evidence: Evidence) -> Iterator[Finding]:
    engine, reasoning = evidence.engine, evidence.reasoning
    if reasoning is None:
        return
    cure, mended = evidence.reasoning_cure(), _is_mended(evidence, reasoning, _REASONING_CHECKS)
    split_fails = evidence.rows["reasoning split"].bare.status is Status.FAIL
    if engine.parses_reasoning is False or (engine.parses_reasoning is None and split_fails):
        text = "The engine runs with no reasoning parser, so it leaves the thinking in `content`."
        yield Finding(FindingCode.MISSING_REASONING_PARSER, text, *cure, mended=mended)
        return
    effect = _effect_of_wrong_parser(evidence, reasoning)
    if effect is None:
        return
    text = f"The engine's reasoning parser{_named(engine.reasoning_parser)} is not the one for {reasoning.name}: "
    text += f"{effect}."
    if engine.gate and (not evidence.subject.profile.lifts_gate or _fails_any(evidence, _GRAMMAR_CHECKS)):
        mended = False
    if engine.gate and _fails_any(evidence, _GRAMMAR_CHECKS):
        text += " Its gate waits for a marker that never comes, so forced calls and schemas are not enforced."
        if engine.release.lifts_gate:
            naming = [] if evidence.uses(reasoning) else [f"reasoning_parser {reasoning.name}"]
            cure = Cure(evidence.rule(*naming, "reasoning_grammar sidecar"), cure.flags)
        else:
            text += " No rule can mend that."
    yield Finding(FindingCode.WRONG_REASONING_PARSER, text, *cure, mended=mended)


def _effect_of_wrong_parser(evidence: Evidence, reasoning: ReasoningFormat) -> str | None:
    """None if the engine's reasoning parser is the right one."""
    for name in _REASONING_CHECKS:
        if isinstance(result := evidence.rows[name].bare, Misplaced):
            return result.detail
    engine = evidence.engine
    if engine.reasoning_parser is None:
        has_other_markers = misreads(engine, reasoning)
    else:
        its_format = evidence.subject.rules.catalog.reasoning_names.get(engine.reasoning_parser.lower())
        has_other_markers = its_format is not None and its_format.closer != reasoning.closer
    return "it does not know the model's markers" if has_other_markers else None


def _tool_parser(evidence: Evidence) -> Iterator[Finding]:
    engine, calls = evidence.engine, evidence.syntax.calls
    if calls is None:
        return
    cure, mended = evidence.tool_cure(), _is_mended(evidence, calls, _TOOL_CHECKS)
    offered = [seen for seen in evidence.observations if b'"tools"' in seen.trip.sent]
    with_calls = [seen for seen in offered if (seen.truth or seen.reply).calls]
    misses_all = bool(with_calls) and not any(seen.trip.engines.calls for seen in with_calls)
    if engine.parses_tools is False or (engine.parses_tools is None and misses_all):
        if engine.parses_tools is None:
            effect = "does not deliver the model's calls"
        elif engine.release.refuses_tools_without_parser:
            effect = "refuses requests with tools"
        else:
            effect = "leaves tool calls in `content`"
        text = f"The engine runs with no tool parser, so it {effect}."
        yield Finding(FindingCode.MISSING_TOOL_PARSER, text, *cure, mended=mended)
        return
    name = (engine.tool_parser or "").lower()
    is_another_familys = name in evidence.subject.rules.catalog.tool_names and name not in calls.spellings
    if misses_all or (is_another_familys and not with_calls):
        text = f"The engine's tool parser{_named(engine.tool_parser)} is not the one for {calls.name}"
        yield Finding(FindingCode.WRONG_TOOL_PARSER, f"{text}: it misses the model's calls.", *cure, mended=mended)


def _is_mended(evidence: Evidence, part: Part, checks: tuple[str, ...]) -> bool:
    return evidence.uses(part) and not _fails_any(evidence, checks)


def _fails_any(evidence: Evidence, checks: tuple[str, ...]) -> bool:
    return any(evidence.rows[name].through.status is Status.FAIL for name in checks)


def _named(parser: str | None) -> str:
    return f", {parser}," if parser else ""


def _unmet(evidence: Evidence) -> Iterator[Finding]:
    for line in unmet_rules(evidence.subject.rules, evidence.engine):
        setting = line.partition(": ")[2].replace(",", " ").split()[0]
        rules, flags = _cure_for_unmet(evidence, setting)
        if "in sidecar," in line or "reasoning_grammar sidecar," in line:
            flags = None  # these are hindered by a flag that is there, not by one that is missing
        yield Finding(FindingCode.UNMET_RULE, f"This rule cannot take effect. {line}.", rules, flags)


def _cure_for_unmet(evidence: Evidence, setting: str) -> Cure:
    engine, parser_flags = evidence.engine, evidence.reasoning_cure().flags
    match setting:
        case "reasoning_parser":
            return evidence.reasoning_cure()
        case "tool_parser":
            return evidence.tool_cure()
        case "reasoning_grammar":
            return Cure(evidence.rule("reasoning_grammar auto"), parser_flags)
        case "structural_tag" if engine.takes_tags:
            return Cure(evidence.rule("structural_tag off"))
        case "structural_tag":
            return Cure(evidence.rule("structural_tag off"), engine.release.tag_flags or None)
        case "thinking_budget":
            rules = evidence.rule("reasoning_grammar sidecar") if engine.release.lifts_gate else None
            return Cure(rules, " ".join(filter(None, (parser_flags, engine.release.budget_flags))) or None)
    return Cure()


def _fails_through(evidence: Evidence, causes: set[FindingCode]) -> Iterator[Finding]:
    """A failed check for which no cause was found must not end in a clean bill of health."""
    engine = evidence.engine
    if causes & {FindingCode.UNKNOWN_MODEL, FindingCode.WRONG_FORMAT}:
        return
    failed = [row for row in evidence.rows.values() if row.through.status is Status.FAIL]
    if FindingCode.WRONG_REASONING_PARSER in causes and engine.gate:
        failed = [row for row in failed if row.check not in _GRAMMAR_CHECKS]
    if not failed:
        return
    listed = "; ".join(f"{row.check} ({row.through.detail})" for row in failed)
    text = f"Through the rules, these still fail: {listed}. `doctor --request` shows a raw generation."
    can_go_round = engine.release.gives_raw_text and (engine.parses_reasoning or engine.parses_tools)
    rules, flags = evidence.both_cures(IN_SIDECAR)
    yield Finding(FindingCode.CHECK_FAILED, text, rules if can_go_round else None, flags if causes else None)


def _fails_only_bare(evidence: Evidence, causes: set[FindingCode]) -> Iterator[Finding]:
    rows = evidence.rows.values()
    mended = [row for row in rows if row.bare.status is Status.FAIL and row.through.status is not Status.FAIL]
    if mended and not causes:
        listed = "; ".join(f"{row.check} ({row.bare.detail})" for row in mended)
        text = f"The bare engine fails these, which do not fail through the sidecar: {listed}."
        yield Finding(FindingCode.ENGINE_FAULT, text, mended=True)
