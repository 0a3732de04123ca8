"""Holds a choice's bad calls back for a second try, so that the client never sees both a call and its rewriting."""

import re
from dataclasses import dataclass
from typing import Any

from sidecar import jsonio
from sidecar.formats import BadCall, Call, Content, Reasoning
from sidecar.request import Reading
from sidecar.request.stops import call_closers
from sidecar.response.events import ChoiceEvent

_WORD = re.compile(r"\w{2}")
_MOST_OPENING_ITEMS = 64
_SENTENCE_ENDS = (".", "!", "?", "。", "`")


@dataclass(slots=True)
class _Gap:
    """The place of a bad call."""

    name: str
    written: Call | None
    """None: it was too broken to be a call, so its text, if any, is among what follows."""
    rewritten: Call | None = None


class HeldCalls:
    """Calls keep their order: from the first bad one on, everything is held until `release`."""

    def __init__(self, reading: Reading, max_held: int, *, holds: bool) -> None:
        """`holds` is False if no second try can come. Calls are then only checked."""
        self.sent_invalid = False
        self._reading = reading
        self._room = max_held
        self._holds = holds
        self._held: list[_Gap | ChoiceEvent] = []
        self._good: list[Call] = []

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def is_mended(self) -> bool:
        return self.is_holding and all(gap.rewritten for gap in self._gaps())

    def tools_to_rewrite(self) -> tuple[str, ...]:
        """Once the choice has finished."""
        if self._is_an_example():
            return ()
        return tuple(dict.fromkeys(gap.name for gap in self._gaps()))

    def sift(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        if not self._held and len(events) == 1 and isinstance(events[0], Reasoning | Content):
            return events
        sifted: list[ChoiceEvent] = []
        for event in events:
            item = self._judged(event)
            if item is None:
                continue
            if self._held or isinstance(item, _Gap):
                self._held.append(item)
            else:
                sifted.append(item)
        if self._held:
            self._room -= sum(len(event.text) for event in events if isinstance(event, Content))
        if self._held and (self._room < 0 or not self._holds):
            self._holds = False
            sifted += self.release()
        return sifted

    def fill(self, call: Call) -> None:
        """Take a call of the second try, which has not seen the good calls and so may repeat one."""
        if not self._is_valid(call) or _meaning(call) in map(_meaning, self._good):
            return
        for gap in self._gaps():
            if gap.name == call.name and gap.rewritten is None:
                gap.rewritten = Call(gap.written.id if gap.written else call.id, call.name, call.arguments)
                self._good.append(call)
                return

    def release(self) -> list[ChoiceEvent]:
        """With every gap filled, the calls alone. Otherwise what the model first wrote."""
        is_mended = self.is_mended
        held, self._held = self._held, []
        events: list[ChoiceEvent] = []
        for item in held:
            if not isinstance(item, _Gap):
                if not (is_mended and isinstance(item, Content)):
                    events.append(item)
            elif is_mended and item.rewritten:
                events.append(item.rewritten)
            elif item.written:
                self.sent_invalid = self.sent_invalid or not self._is_valid(item.written)
                events.append(item.written)
        return events

    def _judged(self, event: ChoiceEvent) -> _Gap | ChoiceEvent | None:
        if isinstance(event, BadCall):
            if event.name is None or not self._is_offered(event.name) or self._has_only_opened():
                return None
            return _Gap(event.name, None)
        if not isinstance(event, Call):
            return event
        is_broken = jsonio.object_in(event.arguments) is None and self._is_offered(event.name)
        if is_broken or not self._is_valid(event):
            return _Gap(event.name, event)
        self._good.append(event)
        return event

    def _has_only_opened(self) -> bool:
        """The parser reports a bad call at the marker of its run, and again at its own."""
        calls, since_last_gap = self._reading.syntax.calls, ""
        for item in reversed(self._held[-_MOST_OPENING_ITEMS:]):
            if isinstance(item, _Gap):
                return calls is not None and since_last_gap.strip() in calls.openers
            if isinstance(item, Content):
                since_last_gap = item.text + since_last_gap
        return False

    def _is_an_example(self) -> bool:
        """Whether the held text goes on as prose, which a model that meant to call would not have written."""
        if all(gap.written for gap in self._gaps()):
            return False
        text = "".join(item.text for item in self._held if isinstance(item, Content)).rstrip()
        ends = [text.rfind(closer) + len(closer) for closer in call_closers(self._reading.syntax) if closer in text]
        if ends:
            return _WORD.search(text, max(ends)) is not None
        return text.endswith(_SENTENCE_ENDS)

    def _gaps(self) -> list[_Gap]:
        return [item for item in self._held if isinstance(item, _Gap)]

    def _is_offered(self, name: str) -> bool:
        return any(tool.name == name for tool in self._reading.tools or ())

    def _is_valid(self, call: Call) -> bool:
        check = self._reading.check_arguments
        return check is None or check(call.name, call.arguments) is None


def _meaning(call: Call) -> tuple[str, Any]:
    return call.name, jsonio.object_in(call.arguments)
