"""Stop strings: taken back out of text in which the engine left them, or found in an answer by the sidecar."""

import re
from bisect import bisect_left

# The engine then leaves the end-of-text token in too, unless its parser drops it.
_END_TOKEN = re.compile(r"(?:<[|｜][^<>\s]+[|｜]>|</s>|<eos>|<end_of_turn>|<turn\|>|<seed:eos>|\[e~\[)\Z")


class StopTrimmer:
    """Generation ends with the first stop string, so text is held only while it could be the start of one.

    What is held always begins some stop string. A place that fails that test is never tried again.
    """

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = sorted(stops)
        self._first_characters = frozenset(stop[0] for stop in stops)
        self._longest = max(map(len, stops))
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        start = self._start_of_possible_stop(text)
        self._held = text[start:]
        return text[:start]

    def rest(self) -> str:
        """The text has ended. What is held is a stop string, or was text after all."""
        held, self._held = self._held, ""
        matched = [stop for stop in self._stops if held.endswith(stop)]
        return held.removesuffix(max(matched, key=len, default=""))

    def _start_of_possible_stop(self, text: str) -> int:
        for start in range(max(len(text) - self._longest, 0), len(text)):
            if text[start] in self._first_characters and self._begins_a_stop(text[start:]):
                return start
        return len(text)

    def _begins_a_stop(self, text: str) -> bool:
        position = bisect_left(self._stops, text)
        return position < len(self._stops) and self._stops[position].startswith(text)


class StopFinder(StopTrimmer):
    """For text that goes on after a stop string, because the engine was not told of it."""

    def __init__(self, stops: tuple[str, ...], *, keeps_stop: bool) -> None:
        super().__init__(stops)
        self.found: str | None = None
        self._keeps_stop = keeps_stop

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def feed(self, text: str) -> str:
        joined = self._held + text
        # The engine would have stopped at the one that ends first.
        ends = [(start + len(stop), start) for stop in self._stops if (start := joined.find(stop)) >= 0]
        if not ends:
            return super().feed(text)
        end, start = min(ends)
        self.found, self._held = joined[start:end], ""
        return joined[: end if self._keeps_stop else start]


class EndTokenTrimmer:
    """Holds what looks like an end token until the next delta, since SGLang finishes in a chunk of its own."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        kept = without_end_token(text)
        self._held = text[len(kept) :]
        return kept

    def rest(self) -> str:
        """What is held was text after all."""
        held, self._held = self._held, ""
        return held


def without_end_token(text: str) -> str:
    return _END_TOKEN.sub("", text)
