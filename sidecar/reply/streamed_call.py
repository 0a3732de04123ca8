"""A call that goes to the client as it is written."""

import re

from sidecar.reply.events import ChoiceEvent

_STRUCTURE = re.compile(r'\\.|["{}]', re.DOTALL)


class StreamedCall:
    """Finds the piece that closes its arguments. Until the client has that piece, it has nothing that it could run."""

    def __init__(self, name: str, *, under_grammar: bool) -> None:
        self.name = name
        self.under_grammar = under_grammar
        """It streams because a grammar holds it, and not because a rule streams every call."""
        self.is_closed = False
        self.has_failed = False
        self.interruptions: list[ChoiceEvent] = []
        """Text that an engine's parser sent between its pieces."""
        self._scanned: list[str] = []
        self._unscanned: list[str] = []
        self._depth = 0
        self._in_string = False

    @property
    def arguments(self) -> str:
        return "".join((*self._scanned, *self._unscanned))

    def add(self, piece: str) -> bool:
        """True if this piece closes the arguments."""
        before, brace, after = piece.rpartition("}")
        if brace:
            self._scan("".join((*self._unscanned, before, brace)))
            self._unscanned.clear()
        self._unscanned.append(after)
        if brace and self._depth <= 0 and not self._in_string:
            self.is_closed = True
            return True
        self.is_closed = self.is_closed and not piece.strip()
        return False

    def _scan(self, text: str) -> None:
        self._scanned.append(text)
        for mark in _STRUCTURE.findall(text):
            if mark == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += (mark == "{") - (mark == "}")
