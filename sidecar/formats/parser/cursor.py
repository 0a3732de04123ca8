"""The text of one reply, read as it arrives.

Readers are generators: they `yield` when they need more text, and the parser resumes them when some has come. Two rules
give the parser its promises:

- A reading's result, and the position where it ends or fails, depend on the text alone and never on how it was split.
- Only a bounded look-ahead is ever left unread while waiting, so taking in a chunk costs the length of that chunk.

Text read since the last `commit` is kept, so a reader can go back to it.
"""

import math
import re
from collections.abc import Callable, Generator, Iterable
from functools import lru_cache
from io import StringIO
from typing import TypeVar

from sidecar.formats.parser.passers import Passer

T = TypeVar("T")
Reading = Generator[None, None, T]
Write = Callable[[str], object]

WHITESPACE = " \t\r\n"
_SPACES = re.compile(f"[{WHITESPACE}]*")


class Mismatch(Exception):
    """The text is not what the reader was reading."""


class TooMuchHeld(Exception):
    """More text is held than the limit allows."""


class Markers:
    """Finds the first of several strings, or the beginning of one at the end of the text.

    Those in `misspelt` are also found with a slip in them, by the half that is still right.
    """

    def __init__(self, markers: Iterable[str], misspelt: Iterable[str] = ()) -> None:
        halves = [(marker[: len(marker) // 2 + 1], marker[len(marker) // 2 + 1 :]) for marker in misspelt]
        halves = [(first, second) for first, second in halves if second]  # two characters leave no half to go by
        ordered = sorted({*markers, *(first for first, _ in halves)}, key=len, reverse=True)
        beginnings = sorted({marker[:length] for marker in ordered for length in range(1, len(marker))})
        wholes, partials = [_any_of(ordered)], [_any_of(beginnings)]
        self.first_characters = frozenset(marker[0] for marker in ordered)
        self.longest = len(ordered[0]) if ordered else 0
        for first, second in halves:
            lead, longest = re.escape(first[0]), len(first) + len(second) + 1
            inside = r"[\w/|｜▁:. -]" if " " in first + second else r"[\w/|｜▁:.-]"
            wholes.append(f"{lead}{inside}{{1,{len(first)}}}{re.escape(second)}")
            partials.append(f"{lead}{inside}{{1,{longest - 2}}}")
            self.longest = max(self.longest, longest)
        self.whole = re.compile("|".join(wholes)).search
        self.partial = re.compile(rf"(?:{'|'.join(partials)})\Z").search


@lru_cache(maxsize=256)
def markers_of(*markers: str) -> Markers:
    return Markers(marker for marker in markers if marker)


def _any_of(texts: list[str]) -> str:
    return "|".join(map(re.escape, texts)) or "(?!)"


class Cursor:
    def __init__(self, max_held: float = math.inf) -> None:
        self.ended = False
        self.cut = False  # the text was broken off, rather than finished
        self.ran_out = False  # a reader wanted more than there was; whoever wants to know resets it
        self.unbalanced_from = math.inf  # a search from here to the end found no spare closer, and is not repeated
        self.anchor = 0  # position of the last commit
        self.passer: Passer | None = None  # set by a reader that waits inside a string of a call, with nothing held
        self._max_held = max_held
        self._limit = math.inf  # on the text kept
        self._window = ""
        self._offset = 0  # position of the window's first character
        self._at = 0  # in the window
        self._kept = StringIO(newline="")  # from the anchor up to the window

    @classmethod
    def over(cls, text: str) -> "Cursor":
        """For a text that has ended, so its readers never wait."""
        cursor = cls()
        cursor._window, cursor.ended = text, True
        return cursor

    def append(self, text: str) -> None:
        self.passer = None
        if self.anchor < self._offset + self._at:
            self._kept.write(self._window[max(self.anchor - self._offset, 0) : self._at])
        self._offset += self._at
        self._window = self._window[self._at :] + text
        self._at = 0

    @property
    def position(self) -> int:
        return self._offset + self._at

    @property
    def exhausted(self) -> bool:
        return self._at == len(self._window)

    @property
    def room(self) -> float:
        """How much more may be read before too much is held."""
        return self._limit - (self.position - self.anchor)

    @property
    def cut_short(self) -> bool:
        """A reader wanted text that the cut has taken."""
        return self.cut and self.ran_out

    def seek(self, position: int) -> None:
        """Go back to a position at or after the anchor."""
        if position < self._offset:
            self._kept.seek(position - self.anchor)
            self._window = self._kept.read() + self._window
            self._kept.seek(position - self.anchor)
            self._kept.truncate()
            self._offset = position
        self._at = position - self._offset

    def since(self, position: int) -> str:
        """The text read since a position at or after the anchor."""
        if position >= self._offset:
            return self._window[position - self._offset : self._at]
        self._kept.seek(position - self.anchor)
        return self._kept.read() + self._window[: self._at]

    def commit(self) -> None:
        """Forget what has been read."""
        if self.anchor < self._offset:
            self._kept = StringIO(newline="")
        self.anchor = self._offset + self._at

    def release(self) -> str:
        """Forget what has been read, and return it."""
        text = self.since(self.anchor)
        self.commit()
        return text

    def unread(self, most: int | None = None) -> str:
        """The text that has arrived and has not been read."""
        return self._window[self._at : None if most is None else self._at + most]

    def skip(self, length: int) -> None:
        """Pass over characters that are known to have arrived."""
        self._at += length

    def skip_rest(self) -> None:
        self._at = len(self._window)

    def limited(self) -> "Cursor":
        """For a `with` around a reading that could keep any amount of text. It raises TooMuchHeld beyond `max_held`."""
        return self

    def __enter__(self) -> None:
        self._limit = self._max_held

    def __exit__(self, *error: object) -> None:
        self._limit = math.inf

    def check_limit(self) -> None:
        if self._offset + self._at - self.anchor > self._limit:
            raise TooMuchHeld

    def take(self, pattern: re.Pattern[str]) -> str:
        """As much of a run as has arrived."""
        match = pattern.match(self._window, self._at)
        if match is None:
            return ""
        self._at = match.end()
        return match.group()

    def take_until(self, markers: Markers) -> tuple[str, str | None]:
        """The text that is certain to precede any marker, and the marker if it has arrived. It is left unread."""
        window, start = self._window, self._at
        whole = markers.whole(window, start)
        self._at = whole.start() if whole else len(window)
        fringe = len(window) - markers.longest + 1
        if self._at >= fringe and not (whole and self.ended and not self.cut):
            partial = markers.partial(window, max(start, fringe))
            if partial and partial.start() <= self._at:
                self._at, whole = partial.start(), None
        return window[start : self._at], whole.group() if whole else None

    def more(self) -> Reading[bool]:
        """Wait until the text grows or ends. False if it had ended already."""
        self.check_limit()
        if self.ended:
            self.ran_out = True
            return False
        yield
        return True

    def peek(self, length: int = 1) -> Reading[str]:
        """The next characters; fewer at the end of the text."""
        while len(self._window) - self._at < length and (yield from self.more()):
            pass
        return self._window[self._at : self._at + length]

    def look_until(self, end: re.Pattern[str], most: int) -> Reading[str]:
        """The text ahead, to the end of a pattern's first match or to a length. More text must not change a match."""
        while not (found := end.search(self._window, self._at, self._at + most)):
            if len(self._window) - self._at >= most or not (yield from self.more()):
                return self.unread(most)
        return self._window[self._at : found.end()]

    def sees(self, token: str) -> Reading[bool]:
        """Whether a token comes next. An empty one never does."""
        while not self._window.startswith(token, self._at):
            if not token.startswith(self._window[self._at : self._at + len(token)]) or not (yield from self.more()):
                return False
        return bool(token)

    def sees_any(self, tokens: Iterable[str]) -> Reading[str | None]:
        for token in tokens:
            if token and self._window.startswith(token, self._at):
                return token
            if token.startswith(self._window[self._at : self._at + 1]) and (yield from self.sees(token)):
                return token
        return None

    def accept(self, token: str) -> Reading[bool]:
        if token and (self._window.startswith(token, self._at) or (yield from self.sees(token))):
            self._at += len(token)
            return True
        return False

    def accept_all(self, tokens: tuple[str, ...]) -> Reading[bool]:
        """Read tokens, and any whitespace before each; or else nothing. False if there are none."""
        start = self._offset + self._at
        for token in tokens:
            if not self._window.startswith(token, self._at) and not (yield from self.is_at(token)):
                self.seek(start)
                return False
            self._at += len(token)
        return bool(tokens)

    def is_at(self, token: str) -> Reading[bool]:
        """Pass over whitespace, and say whether a token comes next."""
        yield from self.skip_space()
        return (yield from self.sees(token))

    def expect(self, *tokens: str) -> Reading[None]:
        """Read tokens, and any whitespace before each."""
        for token in tokens:
            if not self._window.startswith(token, self._at) and not (yield from self.is_at(token)):
                raise Mismatch
            self._at += len(token)

    def run(self, characters: re.Pattern[str], most: int) -> Reading[str]:
        """A run of the characters that a `[...]*` pattern allows, up to a length."""
        pieces = []
        while True:
            match = characters.match(self._window, self._at, self._at + most)
            piece = match.group() if match else ""
            pieces.append(piece)
            self._at += len(piece)
            most -= len(piece)
            if not most or not self.exhausted or not (yield from self.more()):
                return "".join(pieces)

    def space(self, most: int) -> Reading[str]:
        while self._at == len(self._window):
            if not (yield from self.more()):
                return ""
        if self._window[self._at] not in WHITESPACE:
            return ""
        return (yield from self.run(_SPACES, most))

    def skip_space(self) -> Reading[None]:
        while self._window[self._at : self._at + 1] in WHITESPACE:  # as "" is, when the window is used up
            if not self.take(_SPACES) and not (yield from self.more()):
                return

    def copy_until(
        self, markers: Markers, write: Write, offer: Callable[[], Passer | None] | None = None
    ) -> Reading[str | None]:
        """Pass text on until a marker is next, and return that marker; None if the text ends first.

        `offer` is asked for a passer before each wait.
        """
        while True:
            text, marker = self.take_until(markers)
            if text:
                write(text)
            if offer and not marker and self.exhausted:
                self.passer = offer()
            if marker or not (yield from self.more()):
                return marker

    def until(self, token: str, most: int) -> Reading[str]:
        """A short text that ends where a token begins. The token is left unread."""
        if (end := self._window.find(token, self._at, self._at + most + len(token))) >= 0:
            text, self._at = self._window[self._at : end], end
            return text
        start = self.position
        others = re.compile(f"[^{re.escape(token[0])}]*")
        while (room := most - (self.position - start)) >= 0:
            yield from self.run(others, room)
            if (yield from self.sees(token)):
                return self.since(start)
            if self.exhausted:
                break
            self._at += 1
        raise Mismatch
