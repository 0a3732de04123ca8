"""Reads a call's markup where it holds no call."""

from sidecar.formats.mends.gaps import Gaps
from sidecar.formats.syntax import Syntax
from sidecar.formats.tape import Reading, Tape


class Leftovers:
    def __init__(self, tape: Tape, syntax: Syntax, gaps: Gaps) -> None:
        assert syntax.calls is not None
        self._tape = tape
        self._syntax = syntax
        self._layout = syntax.calls.layouts[0]
        self._gaps = gaps

    def after_call(self, only_last: bool = False) -> Reading[str]:
        """After a call, read the markup that ends the reply or the block; or else the markers that are next."""
        tape = self._tape
        if not (yield from tape.peek()) or (yield from tape.sees_any(self._syntax.frame_markers)):
            return ""
        gap = yield from self._gaps.ahead()
        frames = [gap.markup.index(marker) for marker in self._syntax.frame_markers if marker in gap.markup]
        if frames or gap.ends_reply or (tape.cut and gap.length == len(gap.text)):
            length = min(frames, default=gap.length)
        else:
            length = 0 if only_last else gap.end_of_last_marker()
        tape.skip(length)
        return gap.text[:length]

    def closes_missed_call(self) -> Reading[bool]:
        """Whether closers are next, and then the end of the reply or another call: the text before them was a call."""
        gap, layout = (yield from self._gaps.ahead()), self._layout
        if not gap.markup.startswith(self._gaps.markup.closers):
            return False
        return gap.ends_reply or (not layout.opening.steps and any(each in gap.markup for each in layout.openers[:1]))

    def empty_block(self) -> Reading[bool]:
        """Read an opener and a closer that have nothing between them, and end the reply."""
        gap = yield from self._gaps.ahead()
        is_block = gap.markup.startswith(self._gaps.markup.openers) and gap.markup.rstrip().endswith(
            self._gaps.markup.closers
        )
        if not (is_block and gap.ends_reply) or gap.has_strange_word(gap.length):
            return False
        self._tape.skip(gap.length)
        return True
