"""Writes a choice's events as the deltas of a chat stream, and folds deltas into a whole message."""

from collections.abc import Iterable

from sidecar.engines.base import REASONING_FIELDS
from sidecar.formats import Call, CallArguments, CallStart, Content, Event, Reasoning
from sidecar.jsonio import Json
from sidecar.request import Reading

TEXT_FIELDS = ("content", *REASONING_FIELDS)
_NAMES = {"both": REASONING_FIELDS, "inline": (), "hidden": ()}


class DeltaWriter:
    def __init__(self, reading: Reading) -> None:
        self.calls = 0
        field, reasoning = reading.reasoning_field, reading.syntax.reasoning
        self.reasoning_fields = _NAMES.get(field, (field,))
        self._markers = None
        if field == "inline":
            self._markers = (reasoning.opener, reasoning.closer) if reasoning else ("<think>", "</think>")
        self.inside = False

    def write(self, events: Iterable[Event]) -> list[Json]:
        deltas: list[Json] = []
        for event in events:
            if isinstance(event, Reasoning):
                if self.reasoning_fields:
                    deltas.append(dict.fromkeys(self.reasoning_fields, event.text))
                elif self._markers:
                    deltas.append({"content": event.text if self.inside else self._markers[0] + event.text})
                    self.inside = True
                continue
            if self.inside:
                deltas += self.close()
            deltas.append(
                {"content": event.text} if isinstance(event, Content) else {"tool_calls": [self._call(event)]}
            )
        return deltas

    def close(self) -> list[Json]:
        """End an inline reasoning block, if one is open."""
        was_inside, self.inside = self.inside, False
        return [{"content": self._markers[1]}] if was_inside and self._markers else []

    def _call(self, event: Call | CallStart | CallArguments) -> Json:
        if isinstance(event, CallArguments):
            return {"index": self.calls - 1, "function": {"arguments": event.text}}
        self.calls += 1
        function = {"name": event.name, "arguments": event.arguments if isinstance(event, Call) else ""}
        return {"index": self.calls - 1, "id": event.id, "type": "function", "function": function}


def fold(given: Json, deltas: list[Json]) -> Json:
    """The engine's message with its texts and calls replaced by those in the deltas, whose calls are whole."""
    message = {key: value for key, value in given.items() if key not in (*REASONING_FIELDS, "tool_calls") or not value}
    message["content"] = None if deltas or given.get("content") is None else ""
    for name in TEXT_FIELDS:
        if text := "".join(delta.get(name, "") for delta in deltas):
            message[name] = text
    if calls := [call for delta in deltas for call in delta.get("tool_calls", ())]:
        message["tool_calls"] = [{key: value for key, value in call.items() if key != "index"} for call in calls]
    return message
