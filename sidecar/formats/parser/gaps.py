"""The one way in which a slip in a call's markup is mended.

A call is a tool's name, keys and values, with markup in the gaps between them. Where the markup is not what the format
has, its reader asks where the gap leads instead: to an offered tool's name, to one of that tool's keys, or to the end
of the reply. What was dropped, doubled, misspelt or added in the gap then makes no difference. A gap holds nothing
but markup, so no text and no value is ever passed over.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sidecar.formats.parser.cursor import Cursor, Reading
from sidecar.formats.parser.markup import TAG, WORD, CallMarkup, markup_of
from sidecar.formats.parser.toolbox import Toolbox
from sidecar.formats.spec.model import CallFormat, PairForm
from sidecar.formats.spec.template import Field
from sidecar.schema.view import Schema

_BEYOND = 128  # characters after the markup: more than any one piece of it
_LONGEST_GAP = 1024
NAME = re.compile(r"\w[\w.:/@-]*")
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>")
_INTERRUPTED_NAME = re.compile(rf"{NAME.pattern}(?:{_CONTROL_TOKEN.pattern})+[\w.-]+")
_NUMBER_OF_CALL = re.compile(r":[0-9]+\Z")
_KEY = re.compile(r"\w[\w.$@-]*")


@dataclass(frozen=True)
class Found:
    """A name or a key, and where in the gap's text it is written."""

    word: str
    start: int
    end: int


@dataclass(frozen=True)
class Gap:
    text: str  # the markup, and a little of what follows it
    length: int  # of the markup
    ends_reply: bool  # and the reply was not cut
    _markup: CallMarkup
    _tools: Toolbox

    @property
    def markup(self) -> str:
        return self.text[: self.length]

    def has_marker(self, before: int | None = None) -> bool:
        return self._markup.has_marker(self.markup[:before])

    def has_strange_word(self, before: int) -> bool:
        """Whether some tag holds a word that is not the format's, and so may be the name of a tool."""
        return any(word not in self._markup.words for word in WORD.findall(self.text, 0, before))

    def names(self) -> Iterator[Found]:
        """The offered tools that are named in the markup or straight after it."""
        previous = ""
        for word in self._words():
            is_namespaced = self.text[: word.start()].endswith((".", "/", ":", "@", "-"))
            if not is_namespaced or previous in self._markup.words:
                yield from self._name_at(word.start())
            previous = word[0]

    def key(self, pair: PairForm, schema: Schema) -> Found | None:
        """The first key. One that the tool does not list counts only between the markers that belong around a key."""
        steps = pair.head.steps
        at = steps.index(Field("key"))
        for word in self._words():
            key = _KEY.match(self.text, word.start())
            assert key is not None
            before, after = self.text[: key.start()], self.text[key.end() :]
            is_opened = before.rstrip().endswith(str(steps[at - 1]))
            is_closed = after.lstrip().startswith(str(steps[at + 1]))
            if key[0] in self._markup.words:
                is_key = is_opened and key[0] in schema.declared
            elif key[0] in schema.declared:
                is_in_tag = key.start() < self.length and not before.endswith(("/", ".", "-"))
                is_key = is_opened or is_in_tag or (is_closed and not before.endswith("/"))
            else:
                is_key = is_opened and (is_closed or not schema.declared)
            if is_key:
                return Found(key[0], key.start(), key.end())
        return None

    def end_of_last_marker(self) -> int:
        """Where the markup stops being a row of the format's markers, closing tags and closing brackets."""
        end = 0
        while True:
            rest = self.markup[end:].lstrip()
            tag = TAG.match(rest)
            if tag and (tag[0].startswith(("</", "<|")) or self._markup.is_marker(tag[0])):
                length = tag.end()
            elif marker := next(filter(rest.startswith, (*self._markup.markers, "}", "]")), ""):
                length = len(marker)
            else:
                return end
            end = self.length - len(rest) + length

    def _words(self) -> Iterator[re.Match[str]]:
        for word in WORD.finditer(self.text):
            if word.start() > self.length:
                return
            yield word

    def _name_at(self, start: int) -> Iterator[Found]:
        for pattern in (_INTERRUPTED_NAME, NAME):
            if (written := pattern.match(self.text, start)) and (name := self._tool_in(written[0])):
                yield Found(name, start, written.end())
                return

    def _tool_in(self, written: str) -> str | None:
        if written in self._markup.words:
            return None
        written = _NUMBER_OF_CALL.sub("", _CONTROL_TOKEN.sub("", written))
        unglued = (written.removeprefix(word) for word in sorted(self._markup.words))
        return self._tools.name_meant(written) or next(filter(self._tools.offered.__contains__, unglued), None)


class Gaps:
    """Looks at the gap that comes next at a cursor, and reads it where it leads to no call."""

    def __init__(self, cursor: Cursor, calls: CallFormat, tools: Toolbox) -> None:
        self.markup = markup_of(calls)
        self._cursor = cursor
        self._tools = tools
        self._layout = calls.layouts[0]

    def ahead(self) -> Reading[Gap]:
        cursor, wanted, ran_out = self._cursor, _BEYOND, self._cursor.ran_out
        while True:
            text = yield from cursor.peek(wanted)
            length = self.markup.length_of_markup(text)
            if len(text) < wanted or length + _BEYOND <= wanted or wanted >= _LONGEST_GAP:
                break
            wanted = length + 2 * _BEYOND
        is_all = length == len(text) < wanted
        cursor.ran_out = ran_out or is_all
        return Gap(text, length, is_all and not cursor.cut, self.markup, self._tools)

    def read_after_call(self, frame_markers: tuple[str, ...], only_last: bool) -> Reading[str]:
        """After a call, read the markup that ends the reply or the block; or else the markers that are next."""
        cursor = self._cursor
        if not (yield from cursor.peek()) or (yield from cursor.sees_any(frame_markers)):
            return ""
        gap = yield from self.ahead()
        frames = [gap.markup.index(marker) for marker in frame_markers if marker in gap.markup]
        if frames or gap.ends_reply or (cursor.cut and gap.length == len(gap.text)):
            length = min(frames, default=gap.length)
        else:
            length = 0 if only_last else gap.end_of_last_marker()
        cursor.skip(length)
        return gap.text[:length]

    def closes_missed_call(self) -> Reading[bool]:
        """Whether closers are next, and then the end of the reply or another call: the text before them was a call."""
        gap, layout = (yield from self.ahead()), self._layout
        if not gap.markup.startswith(self.markup.closers):
            return False
        return gap.ends_reply or (not layout.opening.steps and any(each in gap.markup for each in layout.openers[:1]))

    def read_empty_block(self) -> Reading[bool]:
        """Read an opener and a closer that have nothing between them, and end the reply."""
        gap = yield from self.ahead()
        is_block = gap.markup.startswith(self.markup.openers) and gap.markup.rstrip().endswith(self.markup.closers)
        if not (is_block and gap.ends_reply) or gap.has_strange_word(gap.length):
            return False
        self._cursor.skip(gap.length)
        return True
