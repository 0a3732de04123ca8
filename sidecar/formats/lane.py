"""One of a reply's two texts, reasoning or content, less the whitespace that only frames a marker."""

from collections.abc import Callable

from sidecar.formats.events import Content, Event, Reasoning
from sidecar.formats.tape import WHITESPACE

MAX_FRAME = 1024  # whitespace beyond this is text, so a model that loops on it is not held back


class Lane:
    """Whitespace waits here until it is known to lie between two pieces of text, or to end a text with no marker."""

    def __init__(self, kind: type[Reasoning] | type[Content], emit: Callable[[Event], None]) -> None:
        self.kind = kind
        self.waiting = ""
        self._emit = emit
        self._begun = False
        self._framed = False  # a marker has come since the last text

    @property
    def flowing(self) -> bool:
        """Whether more text would go straight out."""
        return self._begun and not self.waiting and not self._framed

    def write(self, text: str) -> None:
        if not text:
            return
        text = self.waiting + text
        if self._framed and not self._begun:
            text = _unframed(text)
        end = max(len(text.rstrip(WHITESPACE)), len(text) - MAX_FRAME)
        self.waiting = text[end:]
        if end:
            self._begun, self._framed = True, False
            self._emit(self.kind(text[:end]))

    def mark(self) -> None:
        """A marker did its job here."""
        self._framed = True
        if not self._begun:
            self.waiting = ""

    def close(self) -> None:
        if self.waiting and not self._framed:
            self._emit(self.kind(self.waiting))
        self.waiting = ""


def _unframed(text: str) -> str:
    """A first text without the whitespace before it, but with the indentation of a line of its own."""
    frame = len(text) - len(text.lstrip(WHITESPACE))
    if frame == len(text) or frame > MAX_FRAME:
        return text
    return text[text.rfind("\n", 0, frame) + 1 or frame :]
