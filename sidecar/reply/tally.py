"""The token counts of one generation, with those that its engine left out filled in."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple

from sidecar.formats import Start
from sidecar.jsonio import Json, as_object
from sidecar.planner.estimates import estimated_tokens
from sidecar.reply.choice import Choice

_DETAILS = "completion_tokens_details"
_REASONING = "reasoning_tokens"

_is_in_reasoning = attrgetter("in_reasoning")
_reasoning_length = attrgetter("transcript.reasoning.length")
_chunks = attrgetter("transcript.chunks")
_reasoning_chunks = attrgetter("transcript.reasoning_chunks")


class Uncounted(Enum):
    """What only the engine's tokenizer can tell."""

    REASONING = auto()
    REST = auto()
    """The answer and the calls."""
    PROMPT = auto()


class TokenCounts(NamedTuple):
    prompt: int | None
    completion: int | None
    reasoning: int | None


_NO_COUNTS = TokenCounts(None, None, None)


@dataclass(slots=True)
class Tally:
    """An engine counts reasoning only with a parser of its own, and reports nothing of a generation that is closed."""

    choices: list[Choice] = field(default_factory=list)
    reported: Json | None = None
    reported_counts: TokenCounts = _NO_COUNTS
    counted: dict[Uncounted, int | None] = field(default_factory=dict)
    """None: the engine was asked, and gave no answer."""
    estimated_prompt: int = 0
    longest_prompt: int = sys.maxsize
    """The engine was told to truncate the prompt to this."""
    longest_choice: int = sys.maxsize
    """The request's `max_tokens`."""

    @property
    def lacks_usage(self) -> bool:
        """Whether the generation was closed before the engine had counted it."""
        return self.reported is None and any(choice.was_abandoned for choice in self.choices)

    @property
    def reasoning_text(self) -> str:
        return "".join([choice.transcript.reasoning.text() for choice in self.choices])

    @property
    def text_after_reasoning(self) -> str:
        return "".join([each.transcript.answer.text() + each.transcript.calls.text() for each in self.choices])

    def report_running(self) -> None:
        """The generation is being closed, so the counts that came with each choice's last chunk are the final ones."""
        self.reported, self.reported_counts = None, _NO_COUNTS
        usages = [usage for choice in self.choices if (usage := choice.transcript.running.usage())]
        if usages and len(usages) == len(self.choices):
            self.report(reduce(_with_other_choice, usages))

    def report(self, usage: Json) -> None:
        self.reported, self.reported_counts = usage, counts_in(usage)

    def uncounted(self) -> list[Uncounted]:
        if self.reported is not None:
            is_missing = Uncounted.REASONING not in self.counted and self._known_reasoning() is None
            return [Uncounted.REASONING] if is_missing else []
        if not self.lacks_usage:
            return []
        wanted = [Uncounted.REASONING] if self._has_reasoning else []
        if any(choice.transcript.answer.length or choice.transcript.calls.length for choice in self.choices):
            wanted.append(Uncounted.REST)
        return [each for each in (*wanted, Uncounted.PROMPT) if each not in self.counted]

    def usage(self) -> Json | None:
        """In chat's words."""
        if self.reported is None:
            return self._measured() if self.lacks_usage else None
        known = self._known_reasoning()
        if known == 0:
            return self.reported
        return _with_reasoning(self.reported, self._measured_reasoning() if known is None else known)

    @property
    def _has_reasoning(self) -> bool:
        return any(map(_reasoning_length, self.choices))

    def _known_reasoning(self) -> int | None:
        """The reasoning tokens, where they follow from the engine's own counts."""
        _, completion, engines = self.reported_counts
        # Another family's parser never sees the reasoning end, and counts the answer too.
        if engines and completion and engines < completion:
            return engines
        if not self._has_reasoning:
            return 0
        if completion is None:
            return None
        if all(map(_is_in_reasoning, self.choices)):
            return engines or completion
        unsent = completion - sum(map(_chunks, self.choices))
        has_token_a_chunk = 0 <= unsent <= len(self.choices)  # but for the end of text
        return sum(map(_reasoning_chunks, self.choices)) if has_token_a_chunk else None

    def _measured_reasoning(self) -> int:
        completion = self.reported_counts.completion
        counted = self.counted.get(Uncounted.REASONING)
        if counted is None:
            return _estimate(self.choices, completion)
        tokens = counted + sum(map(_marker_tokens, self.choices))
        return tokens if completion is None else min(tokens, completion)

    def _measured(self) -> Json:
        """A chunk holds a token at least, which bounds each figure from below.

        A tokenizer may cut a text into more tokens than the model wrote it in, as it does a long run of dashes. If it
        finds more than the request allowed, the chunks are the better guess.
        """
        reasoning_chunks = sum(map(_reasoning_chunks, self.choices))
        other_chunks = sum(map(_chunks, self.choices)) - reasoning_chunks
        reasoning = max(self._measured_reasoning(), reasoning_chunks)
        rest = self.counted.get(Uncounted.REST)
        if rest is None:
            rest = estimated_tokens(len(self.text_after_reasoning.encode(errors="replace")))
        completion = reasoning + max(rest, other_chunks)
        if completion > self.longest_choice * len(self.choices):
            reasoning, completion = reasoning_chunks, reasoning_chunks + other_chunks
        prompt = min(self.counted.get(Uncounted.PROMPT) or self.estimated_prompt, self.longest_prompt)
        usage = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        return _with_reasoning(usage, reasoning) if reasoning else usage


def counts_in(usage: Json | None) -> TokenCounts:
    if not usage:
        return _NO_COUNTS
    reasoning = as_object(usage.get(_DETAILS)).get(_REASONING, usage.get(_REASONING))
    return TokenCounts(_count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens")), _count(reasoning))


def _count(figure: Any) -> int | None:
    return figure if type(figure) is int and figure >= 0 else None


def added(first: Json | None, second: Json | None) -> Json | None:
    """Two usages as one. They may have their reasoning tokens in different places."""
    usage: Json | None = _summed(first, second)
    reasoning = (counts_in(first).reasoning or 0) + (counts_in(second).reasoning or 0)
    return _with_reasoning(usage, reasoning) if usage and reasoning else usage


def _with_other_choice(usage: Json, other: Json) -> Json:
    """Each choice's running counts have the prompt, which they share."""
    generated = {name: other[name] for name in ("completion_tokens", _DETAILS, _REASONING) if name in other}
    joined: Json = _summed(usage, {**generated, "total_tokens": other.get("completion_tokens")})
    return joined


def _summed(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _summed(first.get(key), second.get(key)) for key in {**first, **second}}
    if type(first) is int and type(second) is int:
        return first + second
    return first if second is None else second


def _with_reasoning(usage: Json, tokens: int) -> Json:
    details = as_object(usage.get(_DETAILS))
    usage = {**usage, _DETAILS: {**details, _REASONING: tokens}}
    if _REASONING in usage:  # where SGLang has it too
        usage[_REASONING] = tokens
    return usage


def _marker_tokens(choice: Choice) -> int:
    """What the engine's own parser would count besides the text. The line breaks at a block's edges were trimmed."""
    if choice.in_reasoning or not choice.transcript.reasoning.length:
        return 0
    opens_own_block = choice.parse_options.start is Start.BEFORE
    line_break = 1 if opens_own_block else 0
    if not choice.parse_options.style.counts_markers:
        return line_break
    return line_break + (2 if opens_own_block else 1)


def _estimate(choices: Sequence[Choice], completion: int | None) -> int:
    """The reasoning's share of the chunks, or of the text where that came in one piece."""
    transcripts = [choice.transcript for choice in choices]
    chunks, reasoning_chunks = sum(map(_chunks, choices)), sum(map(_reasoning_chunks, choices))
    if completion is not None and chunks > len(transcripts):
        return round(completion * reasoning_chunks / chunks)
    reasoned = sum(len(transcript.reasoning.text().encode(errors="replace")) for transcript in transcripts)
    if completion is None:
        return estimated_tokens(reasoned)
    received = sum(transcript.bytes_received for transcript in transcripts)
    return min(completion, max(1, round(completion * reasoned / max(received, 1))))
