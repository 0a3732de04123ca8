"""Reads the markers that stand around a text: the openers of blocks, and those that have no job where they stand.

A slip in them is mended as one in a call is (see `gaps`): where no marker fits, the reader passes over the row of
markup that is next, and asks where it leads: to the reasoning, to the answer, or to the end of the answer.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sidecar.formats.parser.cursor import WHITESPACE, Cursor, Reading, TooMuchHeld, markers_of
from sidecar.formats.parser.events import Mend
from sidecar.formats.parser.syntax import Syntax
from sidecar.formats.parser.whitespace import MAX_FRAME
from sidecar.formats.spec.template import Template

_WORD = re.compile(r"[\w-]*")
_MAX_WORD = 64
_MAX_PIECES = 16
_MAX_TAG = 48
_END_OF_TAG = re.compile(r"[>\]▷\s]")
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>")
_MAX_HEADER = 128
_BEGINS_NO_TEXT = ("</", ",", ";")


class _Row(NamedTuple):
    """Pieces of a format's frames, in any order. It has at least one marker."""

    pieces: list[str]
    end: int  # words at its end may be the first of a text, and lie beyond this position
    ends_block: bool  # the end of the reply or of a block, or a call, is next


class Frames:
    """Every reading starts at the cursor's anchor, and goes back there if it finds nothing."""

    def __init__(self, cursor: Cursor, syntax: Syntax, mended: set[str] | None) -> None:
        """`mended` is None if slips are not mended."""
        self._cursor = cursor
        self._syntax = syntax
        self._mended = mended
        self._has_closer_ahead = True  # false once a search for the reasoning's closer has failed

    def answer_opener(self) -> Reading[bool]:
        answer = self._syntax.answer
        return bool(answer and (yield from self._any_header(answer.openers)))

    def other_reasoning_opener(self) -> Reading[bool]:
        """A misspelt one may be the first words of an answer, so it needs a control token or a block that closes."""
        cursor, reasoning = self._cursor, self._syntax.reasoning
        assert reasoning is not None
        if (yield from self._any_header(reasoning.other_openers)):
            return True
        if self._mended is None or cursor.cut_short or not (yield from self._any_header(reasoning.slips)):
            return False
        header = cursor.since(cursor.anchor)
        return self._mend_if(header.startswith(self._syntax.control_tokens) or (yield from self._reasoning_closes()))

    def slipped_reasoning_opener(self) -> Reading[bool]:
        """Where answers have no markers of their own, this may begin one, so it needs a block that closes."""
        row = yield from self._row(may_begin_with_word=self._syntax.answer is not None)
        if row is None or row.ends_block or not self._syntax.frame_markup.opens_reasoning(row.pieces):
            return self._mend_if(False)
        self._cursor.seek(row.end)
        return self._mend_if((yield from self._text_follows() if self._syntax.answer else self._reasoning_closes()))

    def slipped_answer_opener(self, in_answer: bool) -> Reading[bool]:
        """In a block that is open already, a word is the answer's first, and markers alone are all of the answer."""
        row = (yield from self._row(may_begin_with_word=not in_answer)) if self._syntax.answer else None
        if row is None:
            return self._mend_if(False)
        if row.ends_block:
            return self._mend_if(not in_answer)
        self._cursor.seek(row.end)
        opens_answer = not self._syntax.frame_markup.opens_reasoning(row.pieces)
        return self._mend_if(opens_answer and (yield from self._text_follows()))

    def slipped_answer_closer(self) -> Reading[bool]:
        """A marker that belongs after a word cannot begin one, since that word has gone out as text."""
        row = (yield from self._row(may_begin_with_word=False)) if self._syntax.answer else None
        return self._mend_if(
            row is not None and row.ends_block and not self._syntax.frame_markup.follows_word(row.pieces[0])
        )

    def marker_ahead(self) -> Reading[str | None]:
        """The marker that is next, spelt rightly or nearly so. It is left unread."""
        cursor, start, ran_out = self._cursor, self._cursor.position, self._cursor.ran_out
        marker = yield from self._marker()
        cursor.seek(start)
        cursor.ran_out = ran_out
        return marker

    def _mend_if(self, is_slip: bool) -> bool:
        if is_slip and self._mended is not None:
            self._mended.add(Mend.MARKUP)
        else:
            self._cursor.seek(self._cursor.anchor)
        return is_slip

    def _row(self, may_begin_with_word: bool) -> Reading[_Row | None]:
        if self._mended is None:
            return None
        cursor, syntax, markup = self._cursor, self._syntax, self._syntax.frame_markup
        enders = syntax.answer.enders if syntax.answer else ()
        calls = [opener for opener in syntax.call_openers if opener not in markup.markers]
        pieces: list[str] = []
        length, end, ends_block, ran_out = 0, cursor.position, False, cursor.ran_out
        cursor.ran_out = False
        while len(pieces) < _MAX_PIECES:
            stops = (*enders, *calls) if pieces else enders
            if not (yield from cursor.peek()) or (yield from cursor.sees_any(stops)):
                ends_block = True
                break
            if marker := (yield from self._marker()):
                pieces.append(marker)
                length, end = len(pieces), cursor.position
            elif (pieces or may_begin_with_word) and (word := (yield from cursor.sees_any(markup.words))):
                cursor.skip(len(word))
                pieces.append(word)
                if length == len(pieces) - 1 and tuple(pieces[-2:]) in markup.neighbours:
                    length, end = len(pieces), cursor.position
            else:
                break
            yield from cursor.space(MAX_FRAME)
        is_unfinished = cursor.ran_out and (cursor.cut or not ends_block)  # half a header is no slip
        cursor.ran_out = ran_out
        return _Row(pieces[:length], end, ends_block) if length and not is_unfinished else None

    def _marker(self) -> Reading[str | None]:
        cursor, markup = self._cursor, self._syntax.frame_markup
        if marker := (yield from cursor.sees_any(markup.markers)):
            cursor.skip(len(marker))
            return marker
        if cursor.unread(1) not in ("<", "[", "◁"):
            return None
        tag = yield from cursor.look_until(_END_OF_TAG, _MAX_TAG)
        if marker := markup.marker_meant(tag):
            cursor.skip(len(tag))
        return marker

    def _text_follows(self) -> Reading[bool]:
        """Not if the next control token is near and ends no block: it then ends a longer header, such as a call's."""
        cursor, syntax, ran_out = self._cursor, self._syntax, self._cursor.ran_out
        token = _CONTROL_TOKEN.search((yield from cursor.look_until(_CONTROL_TOKEN, _MAX_HEADER)))
        cursor.ran_out = ran_out
        ends = (
            *(syntax.answer.enders if syntax.answer else ()),
            *(syntax.reasoning.closers if syntax.reasoning else ()),
        )
        return token is None or any(end.startswith(token[0]) for end in ends)

    def _reasoning_closes(self) -> Reading[bool]:
        """Whether the reasoning's closer comes anywhere ahead."""
        cursor, reasoning = self._cursor, self._syntax.reasoning
        if reasoning is None or not self._has_closer_ahead:
            return False
        start, ran_out = cursor.position, cursor.ran_out
        try:
            with cursor.limited():
                self._has_closer_ahead = bool((yield from cursor.copy_until(markers_of(*reasoning.closers), len)))
                cursor.check_limit()
        except TooMuchHeld:
            self._has_closer_ahead = False
        cursor.ran_out = ran_out  # a block that never closes is not a marker that was cut off
        cursor.seek(start)
        return self._has_closer_ahead

    def repeated(self, marker: str) -> Reading[bool]:
        """A marker that has just done its job, once more."""
        if self._mended is None or not (yield from self._cursor.accept(marker)):
            return False
        self._mended.add(Mend.MARKUP)
        return True

    def closer_on_first_line(self, closer: str) -> Reading[bool]:
        """The reasoning's closer, where the prompt or the engine's parser has already closed the block."""
        return (yield from self._cursor.sees(f"{closer}\n")) and (yield from self.repeated(closer))

    def next_turn(self) -> Reading[bool]:
        """The header of somebody else's turn. All that follows it is the model's invention, and is dropped."""
        cursor = self._cursor
        if self._mended is None or not (yield from cursor.sees_any(self._syntax.next_turn)):
            return False
        self._mended.add(Mend.MARKUP)
        while True:
            cursor.skip_rest()
            cursor.commit()
            if not (yield from cursor.more()):
                return True

    def idle_marker(self, after_text: bool) -> Reading[bool]:
        """A wrapper of the answer, or a stray. Between two texts either is text, as is a stray header before one."""
        for wrapper in self._syntax.wrappers:
            if (yield from self._idle(wrapper, may_precede_text=not after_text)):
                return True
        if self._mended is None:
            return False
        for stray in self._syntax.strays:
            if (yield from self._idle(stray, may_precede_text=not after_text and not stray.fields)):
                self._mended.add(Mend.MARKUP)
                return True
        return False

    def _idle(self, marker: Template, may_precede_text: bool) -> Reading[bool]:
        cursor = self._cursor
        if not (yield from self._any_header((marker,))):
            return False
        if marker.opener in self._syntax.call_openers and (yield from self._opens_calls(marker.opener)):
            cursor.seek(cursor.anchor)
            return False
        if may_precede_text:
            return True
        yield from cursor.space(MAX_FRAME)
        if (yield from cursor.peek()):
            is_idle = bool((yield from cursor.sees_any(self._syntax.markers_and_strays)))
        else:
            is_idle = not marker.fields
        if not is_idle:
            cursor.seek(cursor.anchor)
        return is_idle

    def _opens_calls(self, opener: str) -> Reading[bool]:
        """After a marker that stands before either text or calls: whether calls follow."""
        assert self._syntax.calls is not None
        cursor, start = self._cursor, self._cursor.position
        openings = [layout.opening for layout in self._syntax.calls.layouts if layout.opening.opener == opener]
        yield from cursor.space(MAX_FRAME)
        rest = [token for opening in openings for token in opening.tokens[1:2]]
        found = yield from cursor.sees_any((*rest, *_BEGINS_NO_TEXT))
        cursor.seek(start)
        return bool(found)

    def _any_header(self, templates: Iterable[Template]) -> Reading[bool]:
        start = self._cursor.position
        for template in templates:
            if (yield from self._header(template)):
                return True
            self._cursor.seek(start)
        return False

    def _header(self, template: Template) -> Reading[bool]:
        cursor = self._cursor
        for step in template.steps:
            yield from cursor.space(MAX_FRAME)
            if isinstance(step, str):
                found = yield from cursor.accept(step)
            else:
                found = bool((yield from cursor.run(_WORD, _MAX_WORD)))
            if not found:
                return False
        if template.ends_in_line_of_text:  # or "all\n" would open "allow"
            return (yield from cursor.peek()) in WHITESPACE.replace(" ", "")
        return True
