"""Takes out the stop string and end token that an engine left in a text, and finds stop strings in an answer."""

import re
from bisect import bisect_left, bisect_right

from sidecar.planner import ParseOptions

# An engine that leaves a stop string in the text leaves the end token in too, unless its parser drops it.
_UNBARRED_END_TOKENS = r"</s>|<eos>|<end_of_turn>|<turn\|>|<seed:eos>|\[e~\[|\[EOS\]"
_LAST_TOKEN = re.compile(rf"(?:<[|｜][^<>\s]+[|｜]>|{_UNBARRED_END_TOKENS})\Z")
_BEGUN_TOKEN = re.compile(r"<(?:[|｜][^<>\s]{0,32})?\Z")
# In the middle of a text, only its name tells an end token from a part of a call.
_NAMES = r"im_end|end|eo[mst](?:_id)?|end[_▁]?of[_▁]?(?:text|turn|sentence|turn_token)|role_end|return|user|observation"
_END_TOKEN = re.compile(rf"<[|｜](?i:{_NAMES})[|｜]>|{_UNBARRED_END_TOKENS}")


class StopTrimmer:
    """Generation ends with the first stop string, so text is held only while it could be the start of one.

    What is held always begins some stop string. A place that fails that test is never tried again.
    """

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = sorted(stops)
        self.first_characters = frozenset(stop[0] for stop in stops)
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
            if text[start] in self.first_characters and self._begins_a_stop(text[start:]):
                return start
        return len(text)

    def _begins_a_stop(self, text: str) -> bool:
        position = bisect_left(self._stops, text)
        return position < len(self._stops) and self._stops[position].startswith(text)


class StopFinder(StopTrimmer):
    """For text that goes on after a stop string, because the engine was not told of it.

    Each new character is tried once as the end of a stop string, by a binary search, so their number hardly matters.
    """

    def __init__(self, stops: tuple[str, ...], *, keeps_stop: bool) -> None:
        super().__init__(stops)
        self.found: str | None = None
        self._keeps_stop = keeps_stop
        self._last_characters = frozenset(stop[-1] for stop in stops)
        self._endings = _shortest_endings(stops)

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def feed(self, text: str) -> str:
        joined = self._held + text
        end = self._end_of_first_stop(joined)
        if end is None:
            return super().feed(text)
        self.found = max((stop for stop in self._stops if joined.endswith(stop, 0, end)), key=len)
        self._held = ""
        return joined[: end if self._keeps_stop else end - len(self.found)]

    def _end_of_first_stop(self, joined: str) -> int | None:
        """The engine would have stopped at the one that ends first."""
        for end in range(len(self._held) + 1, len(joined) + 1):
            if joined[end - 1] not in self._last_characters:
                continue
            backwards = joined[max(end - self._longest, 0) : end][::-1]
            position = bisect_right(self._endings, backwards)
            if position and backwards.startswith(self._endings[position - 1]):
                return end
        return None


def _shortest_endings(stops: tuple[str, ...]) -> list[str]:
    """The stop strings written backwards and sorted, less those that end in another. At most one then fits a place."""
    endings: list[str] = []
    for ending in sorted(stop[::-1] for stop in stops):
        if not endings or not ending.startswith(endings[-1]):
            endings.append(ending)
    return endings


def without_end_token(text: str) -> str:
    return _LAST_TOKEN.sub("", text)


class Surplus:
    """Takes out of one text what the engine shows only for the sidecar's sake: an end token, and a stop string."""

    def __init__(self, parse_options: ParseOptions) -> None:
        self._end_tokens = _EndTokenFilter(parse_options) if parse_options.drops_end_token else None
        self._stops = StopTrimmer(parse_options.stops) if parse_options.stops else None

    def feed(self, text: str) -> str:
        if self._end_tokens:
            text = self._end_tokens.feed(text)
        return self._stops.feed(text) if self._stops else text

    def rest(self, *, cut: bool) -> str:
        text = self._end_tokens.rest(cut=cut) if self._end_tokens else ""
        return self._stops.feed(text) + self._stops.rest() if self._stops else text


class _EndTokenFilter:
    """Holds what looks like the last token until the next delta, since SGLang finishes in a chunk of its own."""

    def __init__(self, parse_options: ParseOptions) -> None:
        self._anywhere = parse_options.ignores_eos
        self._markers = (*parse_options.syntax.markers_and_strays, *parse_options.syntax.control_tokens)
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        if self._anywhere:
            text = _END_TOKEN.sub(self._only_if_marker, text)
        last = (_BEGUN_TOKEN if self._anywhere else _LAST_TOKEN).search(text)
        self._held = last[0] if last else ""
        return text.removesuffix(self._held)

    def rest(self, *, cut: bool) -> str:
        """The text has ended. Unless the model ended it, what is held was text after all."""
        held, self._held = self._held, ""
        return held if cut or self._anywhere else ""

    def _only_if_marker(self, token: re.Match[str]) -> str:
        return token[0] if any(token[0] in marker for marker in self._markers) else ""
