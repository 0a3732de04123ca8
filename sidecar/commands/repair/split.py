"""One stored text, read by the parser that serves live replies.

A live reply comes with its request, which says whether the prompt opened the reasoning block. A stored one does not,
so the text has to show it: by a closer that nothing opened and that is not merely being talked about.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sidecar.errors import SidecarError
from sidecar.formats import Call, Content, Parser, Reasoning, Start, Syntax, Tool, text_of
from sidecar.planner import parsers_for
from sidecar.rules import RuleSet
from sidecar.rules.source import did_you_mean, quoted
from sidecar.terminal import printable

_QUOTES = ("``", '""', "''", "“”", "‘’", "()", "**")
_SENTENCE_GOES_ON = re.compile(r"[.,;:!?)]+(\s|$)| [a-z(]")


@dataclass(frozen=True)
class Split:
    reasoning: str
    content: str
    calls: list[Call]
    cut_off: bool
    malformed: bool


@dataclass(frozen=True)
class Splitter:
    syntax: Syntax
    # Where the model's reasoning usually starts: "prompt" or "output"; None if it never reasons.
    reasoning_starts: str | None
    # Whether a reply begins inside the reasoning, with no opener, unless its request says otherwise.
    begins_by_thinking: bool = False

    @classmethod
    def for_model(cls, model: str, rules: RuleSet) -> "Splitter":
        """`model` is a model's name, an alias, or the name of a format."""
        alias = rules.alias_for(model)
        if alias and alias.glob and model.lower() in rules.catalog.formats:
            alias = None  # a format's name counts as a served one, which beats a glob
        name = alias.target if alias else model
        if named := rules.catalog.formats.get(name.lower()):
            starts = "prompt" if named.reasoning else None
            syntax = rules.catalog.syntax(named.reasoning, named.calls)
            return cls(syntax, starts, _begins_by_thinking(syntax, {}))
        found = parsers_for(model, rules)
        if found is None:
            formats = sorted(rules.catalog.formats)
            raise SidecarError(
                f"no format is known for the model {quoted(printable(model))}{did_you_mean(model, formats) or '.'}\n"
                f"Give --model the name under which the model was published, or a format: {', '.join(formats)}."
            )
        wiring = {setting: ruled.value for setting, ruled in rules.scope(name, alias).options.items()}
        if found.reasoning is None or wiring.get("native_thinking") == "never":
            return cls(found, None)
        starts = wiring.get("reasoning_starts", found.reasoning.reasoning_starts)
        return cls(found, starts, _begins_by_thinking(found, wiring))

    def split(self, text: str, tools: Sequence[Tool] | None, first_index: int, cut: bool, reasoned: bool) -> Split:
        """`reasoned` says that the reasoning is already in a field of its own; with no `tools`, calls stay text."""
        if reasoned or self.syntax.reasoning is None:
            return self._parse(text, Start.AFTER, tools, first_index, cut)
        if not self._closes_unopened_block(text):
            return self._parse(text, Start.BEFORE, tools, first_index, cut)
        if self._has_call(text):
            split = self._parse(text, Start.BEFORE, tools, first_index, cut)
            if split.calls and not self.has_closer(split.content):
                return split  # the closer was part of a call's arguments
        return self._parse(text, Start.INSIDE, tools, first_index, cut)

    def split_thinking(self, text: str, tools: Sequence[Tool] | None, first_index: int) -> Split:
        """For a cut text that is known to begin inside the reasoning."""
        return self._parse(text, Start.INSIDE, tools, first_index, cut=True)

    def has_closer(self, text: str) -> bool:
        return self.syntax.reasoning is not None and self.syntax.reasoning.closer in text

    def _has_call(self, text: str) -> bool:
        calls = self.syntax.calls
        return calls is not None and (not calls.openers or any(opener in text for opener in calls.openers))

    def _closes_unopened_block(self, text: str) -> bool:
        reasoning = self.syntax.reasoning
        if reasoning is None or self.reasoning_starts is None:
            return False
        before, closer, after = text.partition(reasoning.closer)
        if not closer or reasoning.opener.strip() in before:
            return False
        if before.lstrip().startswith(self.syntax.markers):
            return False  # in some formats the closer also ends messages that are not reasoning
        if self.reasoning_starts == "output" and before.endswith(" "):
            return False  # such a model writes its opener, so give the benefit of any doubt to the answer
        return not _is_mention(before, after)

    def _parse(self, text: str, start: Start, tools: Sequence[Tool] | None, first_index: int, cut: bool) -> Split:
        """A call that the length has cut stays text, as a malformed one does: the output replaces the stored row."""
        split = self._parse_once(text, start, tools, first_index, cut)
        if not (cut and split.cut_off):
            return split
        whole = self._parse_once(text, start, tools, first_index, cut=False)
        calls = [[(call.name, call.arguments) for call in each.calls] for each in (split, whole)]
        if calls[0] != calls[1] or whole.cut_off:  # as a finished text, it would lose or complete the cut call
            whole = self._parse_once(text, start, None, first_index, cut=False)
        return replace(whole, cut_off=True, malformed=split.malformed)

    def _parse_once(self, text: str, start: Start, tools: Sequence[Tool] | None, first_index: int, cut: bool) -> Split:
        # Stored data is often for training or for scoring, so a model's slips are kept.
        parser = Parser(self.syntax, start, tools, first_index=first_index, max_held=4 * len(text) + 1, mends=False)
        events = [*parser.feed(text), *parser.finish(cut)]
        return Split(
            reasoning=text_of(events, Reasoning),
            content=text_of(events, Content),
            calls=[event for event in events if isinstance(event, Call)],
            cut_off=parser.cut_off,
            malformed=parser.malformed,
        )


def _begins_by_thinking(syntax: Syntax, facts: Mapping[str, object]) -> bool:
    reasoning = syntax.reasoning
    if reasoning is None:
        return False
    thinks = facts.get("native_thinking", reasoning.native_thinking) in ("on", "always")
    return thinks and facts.get("reasoning_starts", reasoning.reasoning_starts) == "prompt"


def _is_mention(before: str, after: str) -> bool:
    """Whether a closer between these two texts stands in quotes, in code, or in the middle of a sentence.

    The parser's rule is narrower. It knows that a block is open, so in doubt it takes the closer for real. Here nothing
    says that one was, so in doubt the text stays an answer.
    """
    if before[-1:] + after[:1] in _QUOTES:
        return True
    if before.count("```") % 2 and after.count("```") % 2:
        return True
    if before.rpartition("\n")[2].count("`") % 2 and after.partition("\n")[0].count("`") % 2:
        return True
    mid_sentence = before.endswith(" ") and not before.rstrip().endswith((".", "!", "?"))
    return mid_sentence and (not after or bool(_SENTENCE_GOES_ON.match(after)))
