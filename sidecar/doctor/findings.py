"""From what the checks saw to causes, each with its cure as a rule and as the engine's flags."""

import glob
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sidecar.doctor.checks import FAIL, Result, Seen
from sidecar.doctor.subject import Subject
from sidecar.engines import Engine
from sidecar.formats import Syntax
from sidecar.formats.model import Part
from sidecar.request import unmet_rules
from sidecar.request.profile import misreads

_REASONING_CHECKS = ("reasoning split", "thinking on", "thinking off")
_GRAMMAR_CHECKS = ("tool_choice required", "JSON schema")


@dataclass(frozen=True)
class Finding:
    code: str
    text: str
    rules: str | None = None
    """Rule text that cures it with no restart."""
    flags: str | None = None
    """Flags that cure it in the engine."""


@dataclass(frozen=True)
class Evidence:
    subject: Subject
    syntax: Syntax
    """The format that the model really writes."""
    seen: Sequence[Seen]
    results: Mapping[str, tuple[Result, Result]]
    """For each check: bare, and through the rules."""

    @property
    def engine(self) -> Engine:
        return self.subject.engine

    def rule(self, *lines: str) -> str:
        name = "".join(char if char.isprintable() else "?" for char in glob.escape(self.subject.profile.model))
        pattern = json.dumps(name or "*", ensure_ascii=False)
        return "\n".join([f"model {pattern} {{", *(f"    {line}" for line in lines), "}"])

    def parser_rule(self, *, reasoning: bool = True, calls: bool = True, suffix: str = "") -> str | None:
        parts = {"reasoning_parser": reasoning and self.syntax.reasoning, "tool_parser": calls and self.syntax.calls}
        lines = [f"{setting} {part.name}{suffix}" for setting, part in parts.items() if part]
        return self.rule(*lines) if lines else None

    def parser_flags(self, *, reasoning: bool = True, calls: bool = True) -> str | None:
        """In this engine's spelling; None where it has no such parser."""
        parts = (self.syntax.reasoning if reasoning else None, self.syntax.calls if calls else None)
        thinker, caller = (next(iter(part.names.get(self.engine.kind, ())), None) if part else None for part in parts)
        return self.engine.flags(thinker, caller) or None


def likely_syntax(subject: Subject, texts: Sequence[str]) -> Syntax:
    """The format that the rules chose, unless prompts and outputs show another one and not that."""
    text, chosen = "\n".join(texts), subject.profile.syntax
    reasoning, calls = subject.rules.catalog.recognise(text)
    if chosen.reasoning and (reasoning is None or chosen.reasoning.closer in text or chosen.reasoning.opener in text):
        reasoning = chosen.reasoning
    if chosen.calls and (calls is None or any(opener in text for opener in chosen.calls.openers or ("",))):
        calls = chosen.calls
    if chosen.reasoning is None and chosen.calls is not None and subject.profile["native_thinking"] == "never":
        reasoning = None
    return subject.rules.catalog.syntax(reasoning, calls)


def findings(evidence: Evidence) -> list[Finding]:
    causes = [*_format(evidence), *_reasoning_parser(evidence), *_tool_parser(evidence)]
    return [*causes, *_unmet(evidence), *_unexplained(evidence, {finding.code for finding in causes})]


def _format(evidence: Evidence) -> Iterator[Finding]:
    profile, syntax = evidence.subject.profile, evidence.syntax
    halves: dict[str, tuple[Part | None, Part | None]] = {
        "reasoning_parser": (profile.syntax.reasoning, syntax.reasoning),
        "tool_parser": (profile.syntax.calls, syntax.calls),
    }
    # An operator who wrote `engine` or `none` has turned that half off on purpose.
    ruled_off = {s for s, (chosen, _) in halves.items() if chosen is None and s in profile.scope.wiring}
    differing = {s: (chosen, seen) for s, (chosen, seen) in halves.items() if seen is not chosen and s not in ruled_off}
    shown = " and ".join(f"{s.partition('_')[0]} format {seen.name}" for s, (_, seen) in differing.items() if seen)
    if not shown:
        return
    cure = evidence.parser_rule(), evidence.parser_flags()
    if wrong := [(setting, chosen) for setting, (chosen, _) in differing.items() if chosen]:
        uses = ", ".join(f"{setting} {chosen.name} ({profile.decisions[setting].why})" for setting, chosen in wrong)
        yield Finding(
            "wrong_format", f"The model's prompts and output show {shown}, but the sidecar uses {uses}.", *cure
        )
    else:
        text = f"No rule gives {profile.model!r} a format. Its prompts and output show {shown}."
        yield Finding("unknown_model", text, *cure)


def _reasoning_parser(evidence: Evidence) -> Iterator[Finding]:
    engine, reasoning = evidence.engine, evidence.syntax.reasoning
    if reasoning is None or evidence.subject.profile["native_thinking"] == "never":
        return
    cure = evidence.parser_rule(calls=False), evidence.parser_flags(calls=False)
    split = evidence.results["reasoning split"][0]
    if engine.parses_reasoning is False or (engine.parses_reasoning is None and split.status == FAIL):
        text = "The engine runs with no reasoning parser, so it leaves the thinking in `content`."
        yield Finding("missing_reasoning_parser", text, *cure)
        return
    own = evidence.subject.rules.catalog.reasoning_names.get((engine.reasoning_parser or "").lower())
    other_markers = own is not None and own.closer != reasoning.closer
    misplaced = [result.detail for name in _REASONING_CHECKS if _misplaces(result := evidence.results[name][0])]
    if misplaced or other_markers or (engine.reasoning_parser is None and misreads(engine, reasoning)):
        named = f", {engine.reasoning_parser}," if engine.reasoning_parser else ""
        effect = misplaced[0] if misplaced else "it does not know the model's markers"
        text = f"The engine's reasoning parser{named} is not the one for {reasoning.name}: {effect}."
        if any(evidence.results[name][1].status == FAIL for name in _GRAMMAR_CHECKS) and engine.gate:
            text += " Its gate waits for a marker that never comes, so forced calls and schemas are not enforced."
            if engine.lifts_gate:
                cure = evidence.rule(f"reasoning_parser {reasoning.name}", "reasoning_grammar sidecar"), cure[1]
            else:
                text += " No rule can mend that."
        yield Finding("wrong_reasoning_parser", text, *cure)


def _misplaces(result: Result) -> bool:
    return result.status == FAIL and result.detail.endswith((" in content", " in the reasoning"))


def _tool_parser(evidence: Evidence) -> Iterator[Finding]:
    engine, calls = evidence.engine, evidence.syntax.calls
    if calls is None:
        return
    cure = evidence.parser_rule(reasoning=False), evidence.parser_flags(reasoning=False)
    offered = [seen for seen in evidence.seen if b'"tools"' in seen.trip.sent]
    # In these the model wrote a call in its own syntax; the engine's parser either found it or did not.
    found = [bool(seen.trip.engines.calls) for seen in offered if (seen.truth or seen.reply).calls]
    if engine.parses_tools is False or (engine.parses_tools is None and found and not any(found)):
        effect = "refuses requests with tools" if engine.kind == "vllm" else "leaves tool calls in `content`"
        yield Finding("missing_tool_parser", f"The engine runs with no tool parser, so it {effect}.", *cure)
        return
    name = (engine.tool_parser or "").lower()
    other_family = name in evidence.subject.rules.catalog.tool_names and name not in calls.spellings
    if (found and not any(found)) or (other_family and not found):
        named = f", {engine.tool_parser}," if engine.tool_parser else ""
        text = f"The engine's tool parser{named} is not the one for {calls.name}: it misses the model's calls."
        yield Finding("wrong_tool_parser", text, *cure)


def _unmet(evidence: Evidence) -> Iterator[Finding]:
    engine = evidence.engine
    budget_flags = " ".join(filter(None, (evidence.parser_flags(calls=False), engine.budget_flags))) or None
    owns_section = evidence.rule("reasoning_grammar sidecar") if engine.lifts_gate else None
    cures = {
        "reasoning_parser": (evidence.parser_rule(calls=False), evidence.parser_flags(calls=False)),
        "tool_parser": (evidence.parser_rule(reasoning=False), evidence.parser_flags(reasoning=False)),
        "reasoning_grammar": (evidence.rule("reasoning_grammar auto"), evidence.parser_flags(calls=False)),
        "structural_tag": (
            evidence.rule("structural_tag off"),
            None if engine.takes_tags else engine.tag_flags or None,
        ),
        "thinking_budget": (owns_section, budget_flags),
    }
    for line in unmet_rules(evidence.subject.rules, engine):
        setting = line.partition(": ")[2].replace(",", " ").split()[0]
        rules, flags = cures.get(setting, (None, None))
        if "in sidecar," in line or "reasoning_grammar sidecar," in line:
            flags = None  # these are hindered by a flag that is there, not by one that is missing
        yield Finding("unmet_rule", f"This rule cannot take effect. {line}.", rules, flags)


def _unexplained(evidence: Evidence, causes: set[str]) -> Iterator[Finding]:
    """A failed check for which no cause was found must not end in a clean bill of health."""
    engine = evidence.engine
    explained = _GRAMMAR_CHECKS if "wrong_reasoning_parser" in causes and engine.gate else ()
    broken = [
        f"{name} ({through.detail})"
        for name, (_, through) in evidence.results.items()
        if through.status == FAIL and name not in explained
    ]
    if broken and causes.isdisjoint(("unknown_model", "wrong_format")):
        goes_round = engine.gives_raw_text and (engine.parses_reasoning or engine.parses_tools)
        text = f"Through the rules, these still fail: {'; '.join(broken)}. `doctor --request` shows a raw generation."
        rules = evidence.parser_rule(suffix=" in sidecar") if goes_round else None
        yield Finding("check_failed", text, rules, evidence.parser_flags() if causes else None)
    mended = [
        f"{name} ({bare.detail})"
        for name, (bare, through) in evidence.results.items()
        if bare.status == FAIL and through.status != FAIL
    ]
    if mended and not causes:
        text = f"The bare engine fails these, which do not fail through the sidecar: {'; '.join(mended)}."
        yield Finding("engine_fault", text, evidence.parser_rule())
