"""A reasoning format paired with a call format: everything that a parser or a tag needs to know of a model."""

import re
from collections.abc import Mapping
from typing import Any

from sidecar.formats.model import CallFormat, ReasoningFormat
from sidecar.formats.tape import Markers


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

        closers = reasoning.closers if reasoning else ()
        enders = self.answer.enders if self.answer else ()
        self.call_openers = calls.openers if calls else ()
        # What interrupts each kind of text, by whether calls are parsed.
        self.reasoning_stops = {False: Markers(closers), True: Markers((*closers, *self.call_openers))}
        self.content_stops = {False: Markers(enders), True: Markers((*enders, *self.call_openers))}

        starts = []
        if reasoning:
            starts.append(reasoning.opener.strip())
        if self.answer:
            starts += [opener.opener for opener in self.answer.openers]
        self.markers = tuple(dict.fromkeys((*starts, *closers, *enders, *self.call_openers)))
        # Text with none of these holds no marker, and needs no parsing.
        self.wake_chars = "".join(sorted({marker[0] for marker in self.markers}))
        self.boundary_chars = frozenset(self.wake_chars + (_first_characters(calls) if calls else ""))
        self.wakes = re.compile(f"[{re.escape(self.wake_chars)}]" if self.wake_chars else "(?!)").search


def _first_characters(calls: CallFormat) -> str:
    """Of any run of calls. One that opens with no token is a JSON object."""
    return "".join(opener[0] for layout in calls.layouts for opener in layout.openers or ("{",))
