"""A reasoning format paired with a call format: everything that a parser or a tag needs to know of a model."""

import re
from collections.abc import Mapping
from typing import Any

from sidecar.formats.parser.cursor import Markers
from sidecar.formats.parser.markup import FrameMarkup, markup_of, unmarked_layouts
from sidecar.formats.parser.quoting import CODE_SIGNS
from sidecar.formats.spec.model import CallFormat, Codec, Layout, ReasoningFormat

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
        self.next_turn = tuple(dict.fromkeys(header for framing in framings for header in framing.next_turn))
        self.frame_markup = FrameMarkup(reasoning, self.answer)

        closers = reasoning.closers if reasoning else ()
        enders = self.answer.enders if self.answer else ()
        self.call_openers = calls.openers if calls else ()
        # What interrupts the reasoning, by whether calls are parsed.
        self.reasoning_stops = {False: Markers(closers), True: Markers((*closers, *self.call_openers))}
        # The ways to write calls, by whether slips are mended; and those of them that may follow some text.
        self.layouts = {False: calls.layouts, True: (*calls.layouts, *calls.slips)} if calls else {}
        self.layouts_in_text = {
            mends: tuple(layout for layout in layouts if not layout.at_start) for mends, layouts in self.layouts.items()
        }
        self._text_stops: dict[tuple[bool, bool, tuple[str, ...]], Markers] = {}

        starts = []
        if reasoning:
            starts.append(reasoning.opener.strip())
        if self.answer:
            starts += [opener.opener for opener in self.answer.openers]
        self.markers = tuple(dict.fromkeys((*starts, *closers, *enders, *self.call_openers)))
        self.frame_markers = (*starts, *closers, *enders, *(idle.opener for idle in (*self.wrappers, *self.strays)))
        self.bare_call_starts = _bare_call_starts(calls) if calls else ()
        self.markers_and_strays = (*self.frame_markers, *self.call_openers, *self.bare_call_starts)
        self.late_openers = self._late_openers()
        # Text with none of these holds no marker that could interrupt it or code that could quote one.
        interruptions = (*closers, *self._interruptions(parses_calls=True, mends=True))
        self.wake_chars = "".join(sorted({*CODE_SIGNS, *(marker[0] for marker in interruptions)}))
        self.wakes = re.compile(f"[{re.escape(self.wake_chars)}]").search
        self.boundary_chars = frozenset(marker[0] for marker in self._boundary_markers())
        self._any_word_may_open = calls is not None and any(layout.opens_with_name for layout in calls.layouts)

    def may_begin_markup(self, character: str) -> bool:
        """At a boundary."""
        return character in self.boundary_chars or (self._any_word_may_open and bool(character))

    def text_stops(self, parses_calls: bool, mends: bool, others: tuple[str, ...] = ()) -> Markers:
        """What interrupts the answer."""
        key = (parses_calls, mends, others)
        if key not in self._text_stops:
            misspelt = markup_of(self.calls).openers if self.calls and parses_calls and mends else ()
            if self.answer and mends:
                misspelt += self.frame_markup.markers
            self._text_stops[key] = Markers((*self._interruptions(parses_calls, mends), *others), misspelt)
        return self._text_stops[key]

    def _late_openers(self) -> tuple[str, ...]:
        """The control tokens that open reasoning even in the middle of a text."""
        if self.reasoning is None or not self.reasoning.reopens or self.answer:
            return ()
        return tuple(token for token in dict.fromkeys(self.control_tokens) if self.reasoning.opener.startswith(token))

    def _interruptions(self, parses_calls: bool, mends: bool) -> list[str]:
        markers = [idle.opener for idle in (*self.wrappers, *(self.strays if mends else ())) if not idle.fields]
        markers += self.late_openers
        if self.answer:
            markers += self.answer.enders
        if not parses_calls or self.calls is None:
            return markers
        for layout in self.layouts[mends]:
            if layout.after_text:
                markers += layout.openers or (f'{{"{self.calls.name_key}"',)
            elif not layout.at_start:
                markers += layout.openers
        if mends:
            markers += (*markup_of(self.calls).markers, *self.bare_call_starts)
        return markers

    def _boundary_markers(self) -> list[str]:
        markers = [*self.markers_and_strays, *self.next_turn, *self.frame_markup.markers]
        if self.answer:
            markers += self.frame_markup.words
        if self.reasoning:
            markers += [slip.opener for slip in (*self.reasoning.slips, *self.reasoning.other_openers)]
        if self.calls:
            layouts = (*self.layouts[True], *unmarked_layouts(self.calls))
            markers += [FENCE, *(mark for each in layouts for mark in _starts(each))]
        return markers


def _starts(layout: Layout) -> tuple[str, ...]:
    """A section that opens with no token is a JSON object."""
    return layout.openers or ("{",)


def _bare_call_starts(calls: CallFormat) -> tuple[str, ...]:
    """How a call that is a JSON object begins, where no marker comes before it."""
    layouts = (calls.layouts[0], *(layout for layout in calls.layouts if layout.after_text))
    if not any(layout.forms[0].codec is Codec.OBJECT and not layout.forms[0].head.fields for layout in layouts):
        return ()
    start = f'{{"{calls.name_key}"'
    return (start, f"[{start}") if calls.layouts[0].opening.source.endswith("[") else (start,)
