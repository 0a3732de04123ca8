"""Tells the whitespace that only frames a marker from the whitespace that belongs to a text."""

from collections.abc import Callable

from sidecar.formats.parser.cursor import WHITESPACE
from sidecar.formats.parser.events import Content, Event, Reasoning
from sidecar.formats.parser.quoting import CodeTracker

MAX_FRAME = 1024  # whitespace beyond this is text, so a model that loops on it is not held back


class WhitespaceTrimmer:
    """Passes on one of a reply's two texts, reasoning or content.

    Whitespace waits here until it is known to lie between two pieces of text, or to end a text with no marker after it.
    `waiting` holds only whitespace, and at most MAX_FRAME characters.

    An `exact` text is one that a grammar dictates, so the whitespace at its two ends is part of it.
    """

    def __init__(
        self, kind: type[Reasoning] | type[Content], emit: Callable[[Event], None], exact: bool = False
    ) -> None:
        self.kind = kind
        self.waiting = ""
        self.code = CodeTracker()
        self._emit = emit
        self._exact = exact
        self.has_begun = False  # some text has gone out
        self._after_marker = False  # a marker has come since the last text

    @property
    def flowing(self) -> bool:
        """Whether more text would go straight out."""
        return self.has_begun and not self.waiting and not self._after_marker and self.code.is_idle

    def write(self, text: str) -> None:
        if text and (ready := self.take(text)):
            self._emit(self.kind(ready))

    def take(self, text: str) -> str:
        """As `write`, but what can go out is returned."""
        if not self.code.is_idle or "`" in text or "~" in text:
            self.code.follow(text, not self.has_begun or "\n" in self.waiting)
        text = self.waiting + text
        if self._after_marker and not self.has_begun and not self._exact and text[:1] in WHITESPACE:
            text = _without_frame(text)
        ready = text.rstrip(WHITESPACE)
        if len(text) - len(ready) > MAX_FRAME:
            ready = text[:-MAX_FRAME]
        self.waiting = text[len(ready) :]
        if ready:
            self.has_begun, self._after_marker = True, False
        return ready

    def mark(self) -> None:
        """A marker did its job here."""
        self._after_marker = True
        if not self.has_begun:
            self.waiting = ""

    def end_block(self) -> None:
        """A marker that closes this text comes next."""
        if self._exact:
            self._flush()

    def close(self) -> None:
        if self._exact or not self._after_marker:
            self._flush()
        self.waiting = ""

    def _flush(self) -> None:
        if self.waiting:
            self._emit(self.kind(self.waiting))
            self.waiting = ""


def _without_frame(text: str) -> str:
    """A first text without the whitespace before it, but with the indentation of a line of its own."""
    frame = len(text) - len(text.lstrip(WHITESPACE))
    if frame == len(text) or frame > MAX_FRAME:
        return text
    last_break = text.rfind("\n", 0, frame)
    if last_break < 0:
        return text[frame:]
    return text[last_break + 1 :]
