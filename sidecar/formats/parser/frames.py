"""Reads the markers that stand around a text: the openers of blocks, and those that have no job where they stand."""

import re
from collections.abc import Iterable

from sidecar.formats.parser.cursor import WHITESPACE, Cursor, Reading, TooMuchHeld, markers_of
from sidecar.formats.parser.events import Mend
from sidecar.formats.parser.syntax import Syntax
from sidecar.formats.parser.whitespace import MAX_FRAME
from sidecar.formats.spec.template import Template

_WORD = re.compile(r"[\w-]*")
_MAX_WORD = 64
_BEGINS_NO_TEXT = ("</", ",", ";")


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
        if header.startswith(self._syntax.control_tokens):
            self._mended.add(Mend.MARKUP)
            return True
        if not self._has_closer_ahead:
            cursor.seek(cursor.anchor)
            return False
        start, ran_out = cursor.position, cursor.ran_out
        try:
            with cursor.limited():
                self._has_closer_ahead = bool((yield from cursor.copy_until(markers_of(*reasoning.closers), len)))
                cursor.check_limit()
        except TooMuchHeld:
            self._has_closer_ahead = False
        cursor.ran_out = ran_out  # a block that never closes is not a marker that was cut off
        if not self._has_closer_ahead:
            cursor.seek(cursor.anchor)
            return False
        cursor.seek(start)
        self._mended.add(Mend.MARKUP)
        return True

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
