"""A reasoning format paired with a call format: everything that a parser or a tag needs to know of a model."""

import re
from collections.abc import Mapping
from typing import Any

from sidecar.formats.mends.spellings import misspelt_openers, surplus_closers, unmarked_layouts
from sidecar.formats.model import CallFormat, Layout, ReasoningFormat
from sidecar.formats.tape import Markers

FENCE = "```"


class Syntax:
    """Built once for each pair, by `Catalog.syntax`, so that a parser costs little to make."""

    def __init__(self, reasoning: ReasoningFormat | None, calls: CallFormat | None) -> None:
        self.reasoning = reasoning
        self.calls = calls
        framings = [part.framing for part in (reasoning, calls) if part]
        self.answer = next((framing.answer for framing in framings if framing.answer), None)
        self.control_tokens = tuple(token for framing in framings for token in framing.control_tokens)
        self.request_fields: Mapping[str, Any] = {
            key: value for framing in framings for key, value in framing.request_fields.items()
        }
        self.wrappers = tuple(dict.fromkeys(wrapper for framing in framings for wrapper in framing.wrappers))
        self.strays = tuple(dict.fromkeys(stray for framing in framings for stray in framing.strays))

        closers = reasoning.closers if reasoning else ()
        enders = self.answer.enders if self.answer else ()
        self.call_openers = calls.openers if calls else ()
        # What interrupts the reasoning, by whether calls are parsed.
        self.reasoning_stops = {False: Markers(closers), True: Markers((*closers, *self.call_openers))}
        self._text_stops: dict[tuple[bool, bool, tuple[str, ...]], Markers] = {}

        starts = []
        if reasoning:
            starts.append(reasoning.opener.strip())
        if self.answer:
            starts += [opener.opener for opener in self.answer.openers]
        self.markers = tuple(dict.fromkeys((*starts, *closers, *enders, *self.call_openers)))
        self.markers_and_strays = (*self.markers, *(idle.opener for idle in (*self.wrappers, *self.strays)))
        # Text with none of these holds no marker that could interrupt it, and needs no parsing.
        interruptions = (*closers, *self._interruptions(parses_calls=True, mends=True))
        self.wake_chars = "".join(sorted({marker[0] for marker in interruptions}))
        self.wakes = re.compile(f"[{re.escape(self.wake_chars)}]" if self.wake_chars else "(?!)").search
        self.boundary_chars = frozenset(marker[0] for marker in self._boundary_markers())
        self._any_word_may_open = calls is not None and any(layout.opens_with_name for layout in calls.layouts)

    def may_begin_markup(self, character: str) -> bool:
        """At a boundary."""
        return character in self.boundary_chars or (self._any_word_may_open and bool(character))

    def text_stops(self, parses_calls: bool, mends: bool, others: tuple[str, ...] = ()) -> Markers:
        """What interrupts the answer."""
        key = (parses_calls, mends, others)
        if key not in self._text_stops:
            self._text_stops[key] = Markers((*self._interruptions(parses_calls, mends), *others))
        return self._text_stops[key]

    def _interruptions(self, parses_calls: bool, mends: bool) -> list[str]:
        markers = [idle.opener for idle in (*self.wrappers, *(self.strays if mends else ())) if not idle.fields]
        if self.answer:
            markers += self.answer.enders
        if not parses_calls or self.calls is None:
            return markers
        for layout in (*self.calls.layouts, *(self.calls.slips if mends else ())):
            if layout.after_text:
                markers += layout.openers or (f'{{"{self.calls.name_key}"',)
            elif not layout.at_start:
                markers += (*layout.openers, *(misspelt_openers(layout) if mends else ()))
        return markers

    def _boundary_markers(self) -> list[str]:
        markers = list(self.markers_and_strays)
        if self.reasoning:
            markers += [slip.opener for slip in self.reasoning.slips]
        if self.calls:
            layouts = (*self.calls.layouts, *self.calls.slips, *unmarked_layouts(self.calls))
            markers += [FENCE, *surplus_closers(self.calls), *(mark for each in layouts for mark in _starts(each))]
        return markers


def _starts(layout: Layout) -> tuple[str, ...]:
    """A run that opens with no token is a JSON object."""
    return layout.openers or ("{",)
