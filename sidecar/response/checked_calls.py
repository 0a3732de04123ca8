"""Checks a choice's calls against what their grammar could not enforce, and holds a bad one back for a second try."""

from collections.abc import Callable
from typing import Any

from sidecar import jsonio
from sidecar.formats import Call
from sidecar.response.events import ChoiceEvent


class CheckedCalls:
    """Calls keep their order: from the first invalid one on, all are held until `release`."""

    def __init__(self, broken_keyword: Callable[[str, str], str | None]) -> None:
        self.sent_invalid = False
        self._broken_keyword = broken_keyword
        self._held: list[Call] = []
        self._valid: list[Call] = []

    @property
    def first_invalid(self) -> Call | None:
        return self._held[0] if self._held else None

    def sift(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        sifted: list[ChoiceEvent] = []
        for event in events:
            if not isinstance(event, Call):
                sifted.append(event)
            elif self._held or not self._is_valid(event):
                self._held.append(event)
            else:
                self._valid.append(event)
                sifted.append(event)
        return sifted

    def replace_first_invalid(self, rewritten: Call) -> bool:
        """False if the new call will not do. The second try has not seen the other calls, so it may repeat one."""
        invalid = self._held[0]
        others = [_meaning(call) for call in (*self._valid, *self._held[1:])]
        if rewritten.name != invalid.name or not self._is_valid(rewritten) or _meaning(rewritten) in others:
            return False
        self._held[0] = Call(invalid.id, invalid.name, rewritten.arguments)
        return True

    def release(self) -> list[Call]:
        held, self._held = self._held, []
        if not all(map(self._is_valid, held)):
            self.sent_invalid = True
        return held

    def _is_valid(self, call: Call) -> bool:
        return self._broken_keyword(call.name, call.arguments) is None


def _meaning(call: Call) -> tuple[str, Any]:
    return call.name, jsonio.object_in(call.arguments)
