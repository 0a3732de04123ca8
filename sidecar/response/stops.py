"""Takes stop strings back out of text in which the engine was told to leave them."""

import re

# The engine then leaves the end-of-text token in too, unless its parser drops it.
_END_TOKEN = re.compile(r"(?:<[|｜][^<>\s]+[|｜]>|</s>)\Z")


class StopTrimmer:
    """Generation ends with the first stop string, so text is held only while it could be the start of one."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = stops
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        keep = max((_overlap(text, stop) for stop in self._stops), default=0)
        self._held = text[len(text) - keep :]
        return text[: len(text) - keep]

    def rest(self) -> str:
        """The text has ended. What is held is a stop string, or was text after all."""
        held, self._held = self._held, ""
        return held.removesuffix(max((stop for stop in self._stops if held.endswith(stop)), key=len, default=""))


def without_end_token(text: str) -> str:
    return _END_TOKEN.sub("", text)


def _overlap(text: str, stop: str) -> int:
    """The length of the longest end of `text` that begins `stop`."""
    return next((size for size in range(min(len(text), len(stop)), 0, -1) if text.endswith(stop[:size])), 0)
