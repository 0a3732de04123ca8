"""Watches the text that comes to nothing: what the parser holds back, and whitespace in a JSON answer."""

import sys

from sidecar.formats import Parser, Reasoning, Start, text_of
from sidecar.planner import ParseOptions
from sidecar.reply.guarded_parser import GuardedParser
from sidecar.reply.runaways.loops import WINDOW, repeated_unit
from sidecar.reply.runaways.repeats import RepeatedCalls

_LONGEST_BLANK = 1024
_FIRST_LOOK = 1024  # characters held. Each later look waits for half as many again, which keeps the work linear.


class SilenceWatch:
    """The parser holds a run of calls in open reasoning, since only what follows tells whether they were a draft."""

    def __init__(self, parse_options: ParseOptions) -> None:
        self.holds_loop = False
        """At the last look, the held text was a drafted call and then reasoning that loops."""
        self._parse_options = parse_options
        self._held = 0
        self._next_look = _FIRST_LOOK
        self._blank = 0

    @property
    def answer_idles(self) -> bool:
        return self._blank >= _LONGEST_BLANK

    def reset(self) -> None:
        """Some text has gone out."""
        self.holds_loop = False
        self._held, self._next_look, self._blank = 0, _FIRST_LOOK, 0

    def runs_away(self, text: str, parser: Parser, *, gave_events: bool) -> bool:
        """After the parser has been fed this text."""
        if not parser.in_reasoning:
            self._blank = self._blank + len(text) if self._parse_options.json_answer and text.isspace() else 0
            return self.answer_idles
        if gave_events:
            self.reset()
            return False
        self._held += len(text)
        if self._held < self._next_look:
            return False
        self._next_look = self._held * 3 // 2
        return self._look_at(parser.held())

    def _look_at(self, held: str) -> bool:
        """Reads the text as if the generation were ended here. True if it repeats calls."""
        parser = GuardedParser(self._parse_options, Start.INSIDE, sys.maxsize, marks_bad_calls=False)
        events = [*parser.feed(held), *parser.finish(cut=True)]
        reasoning = text_of(events, Reasoning)
        self.holds_loop = repeated_unit(reasoning[-WINDOW:]) is not None
        calls = RepeatedCalls()
        calls.feed([*events])
        return calls.ran_away
