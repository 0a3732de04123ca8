"""Holds a choice's bad calls back for a second try, so that the client never sees both a call and its rewriting."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sidecar import jsonio
from sidecar.formats import BadCall, Call, CallArguments, CallStart, Content, Reasoning
from sidecar.planner import ParseOptions
from sidecar.planner.chat.stops import call_closers
from sidecar.reply.engine_calls import LOST_ARGUMENTS
from sidecar.reply.events import ChoiceEvent
from sidecar.reply.streamed_call import StreamedCall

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
    """Calls keep their order: from the first bad one on, everything is held until `release`.

    A call that breaks a demand is never given out, and neither is any after it, which might depend on it. Of a
    streamed call that breaks one, the piece that would close its arguments is not, and nothing after it.
    """

    def __init__(self, parse_options: ParseOptions, max_held: int, *, holds: bool) -> None:
        """`holds` is False if no second try can come. Calls are then only checked."""
        self.has_invalid = False
        self._parse_options = parse_options
        self._room = max_held
        self._holds = holds
        self._held: list[_Gap | ChoiceEvent] = []
        self._good: list[Call] = []
        self._unmet: str | None = None
        self._streamed: StreamedCall | None = None
        """Until something else follows it, or for good if it has failed."""
        self._calls_begun = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def passes_text(self) -> bool:
        return not self._held and self._streamed is None

    @property
    def passes_arguments(self) -> bool:
        return not self._held and self._streamed is not None and not self._streamed.has_failed

    @property
    def dropped_surplus(self) -> bool:
        return self._parse_options.demands.one_call_at_most and self._calls_begun > 1

    @property
    def is_mended(self) -> bool:
        return self.is_holding and all(gap.rewritten for gap in self._gaps())

    def tools_to_rewrite(self) -> tuple[str, ...]:
        """Once the choice has finished."""
        if self._is_an_example():
            return ()
        return tuple(dict.fromkeys(gap.name for gap in self._gaps()))

    def unmet(self) -> str | None:
        """The demand that a call broke, once the choice has come to its own end and all is released."""
        if self._streamed:
            self._end_streamed(self._streamed)
        return self._unmet

    def sift(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        if len(events) == 1 and isinstance(events[0], (Reasoning, Content)) and self.passes_text:
            return events
        sifted: list[ChoiceEvent] = []
        for event in events:
            items = self._after_streamed(self._streamed, event) if self._streamed else [self._judged(event)]
            for item in filter(None, items):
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
            if gap.rewritten is None and (gap.name == call.name or not self._parse_options.demands.allows(gap.name)):
                call_id = gap.written.id if gap.written and gap.name == call.name else call.id
                gap.rewritten = Call(call_id, call.name, call.arguments)
                self._good.append(call)
                return

    def release(self) -> list[ChoiceEvent]:
        """With every gap filled, the calls alone. Otherwise what the model first wrote."""
        is_mended = self.is_mended
        held, self._held = self._held, []
        events: list[ChoiceEvent] = []
        for item in held:
            if not isinstance(item, _Gap):
                is_call = isinstance(item, Call | CallStart | CallArguments)
                is_dropped = is_mended if isinstance(item, Content) else self._unmet and is_call
                if not is_dropped:
                    events.append(item)
            elif is_mended and item.rewritten:
                events.append(item.rewritten)
            elif item.written:
                self.has_invalid = self.has_invalid or not self._is_valid(item.written)
                self._note_fit(item.written.name, item.written.arguments)
                self._unmet = self._unmet or self._unmet_by(item.written)
                if not self._unmet:
                    events.append(item.written)
        return events

    def _judged(self, event: ChoiceEvent) -> _Gap | ChoiceEvent | None:
        if isinstance(event, BadCall):
            if event.name is None or not self._is_offered(event.name) or self._has_only_opened():
                return None
            return _Gap(event.name, None)
        if isinstance(event, CallStart):
            return self._judged_start(event)
        if isinstance(event, CallArguments):
            return None  # its start was not given out
        if not isinstance(event, Call):
            return event
        if not self._admits_another():
            return None
        if event.arguments == LOST_ARGUMENTS:
            return _Gap(event.name, Call(event.id, event.name, "{}"))
        is_broken = jsonio.object_in(event.arguments) is None and self._is_offered(event.name)
        if is_broken or not self._is_valid(event):
            return _Gap(event.name, event)
        self._note_fit(event.name, event.arguments)
        self._good.append(event)
        return event

    def _judged_start(self, start: CallStart) -> CallStart | None:
        demands = self._parse_options.demands
        if not demands.allows(start.name):
            self._unmet = self._unmet or demands.unmet_by_call(start.name, "")
        if not self._admits_another():
            return None
        self._streamed = StreamedCall(start.name, under_grammar=start.name in self._parse_options.streamed_tools)
        return start

    def _after_streamed(self, call: StreamedCall, event: ChoiceEvent) -> Sequence[_Gap | ChoiceEvent | None]:
        if call.has_failed:
            return []
        if isinstance(event, CallArguments):
            return self._closing(call, event) if call.add(event.text) else [event]
        if isinstance(event, BadCall) and event.name == call.name:  # the client has it, so it cannot be written again
            if call.under_grammar:
                self._fail(call, _broken(call))
            return []
        if isinstance(event, Reasoning | Content) and call.under_grammar and not call.is_closed:
            call.interruptions.append(event)
            self._room -= len(event.text)
            if self._room < 0:
                self._fail(call, _broken(call))
            return []
        self._end_streamed(call)
        return [] if call.has_failed else [self._judged(event)]

    def _closing(self, call: StreamedCall, piece: CallArguments) -> list[ChoiceEvent]:
        self._judge_streamed(call)
        interruptions, call.interruptions = call.interruptions, []
        return [] if call.has_failed else [piece, *interruptions]

    def _end_streamed(self, call: StreamedCall) -> None:
        if not call.is_closed and not call.has_failed:
            self._judge_streamed(call)
        if not call.has_failed:
            self._streamed = None

    def _judge_streamed(self, call: StreamedCall) -> None:
        written = Call("", call.name, call.arguments)
        if call.under_grammar and jsonio.object_in(written.arguments) is None:
            self._fail(call, _broken(call))
        elif unmet := self._unmet_by(written):
            self._fail(call, unmet)
        else:
            self._note_fit(written.name, written.arguments)
            self._good.append(written)

    def _fail(self, call: StreamedCall, unmet: str) -> None:
        call.has_failed = True
        self._unmet = self._unmet or unmet

    def _admits_another(self) -> bool:
        self._calls_begun += 1
        return not self.dropped_surplus and not self._unmet

    def _note_fit(self, name: str, arguments: str) -> None:
        self.has_invalid = self.has_invalid or not self._parse_options.demands.fits_offer(name, arguments)

    def _unmet_by(self, call: Call) -> str | None:
        return self._parse_options.demands.unmet_by_call(call.name, call.arguments)

    def _has_only_opened(self) -> bool:
        """The parser reports a bad call at the marker of its run, and again at its own."""
        calls, since_last_gap = self._parse_options.syntax.calls, ""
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
        ends = [
            text.rfind(closer) + len(closer) for closer in call_closers(self._parse_options.syntax) if closer in text
        ]
        if ends:
            return _WORD.search(text, max(ends)) is not None
        return text.endswith(_SENTENCE_ENDS)

    def _gaps(self) -> list[_Gap]:
        return [item for item in self._held if isinstance(item, _Gap)]

    def _is_offered(self, name: str) -> bool:
        return any(tool.name == name for tool in self._parse_options.tools or ())

    def _is_valid(self, call: Call) -> bool:
        check = self._parse_options.check_arguments
        return self._unmet_by(call) is None and (check is None or check(call.name, call.arguments) is None)


def _broken(call: StreamedCall) -> str:
    return f"the model's call to {call.name!r} broke off or is malformed, and a part of it had been sent"


def _meaning(call: Call) -> tuple[str, Any]:
    return call.name, jsonio.object_in(call.arguments)
