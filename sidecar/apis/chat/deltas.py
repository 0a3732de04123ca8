"""Writes one choice's events as chat deltas."""

from collections.abc import Iterable

from sidecar.engines import REASONING_FIELDS
from sidecar.formats import Call, CallArguments, CallStart, Content, Reasoning
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions
from sidecar.reply.events import CallPieces, ChoiceEvent, Finish, TextKind

TEXT_FIELDS = ("content", *REASONING_FIELDS)
TOKEN_MEMBERS = ("logprobs", "token_ids", "response_token_ids")
"""The members of a choice that spell out its tokens, those of the reasoning too."""

_REASONING_FIELDS_BY_RULE = {"both": REASONING_FIELDS, "inline": (), "hidden": ()}


def as_shown(choice: Json, parse_options: ParseOptions) -> Json:
    """Hidden reasoning could be read from the tokens, so they are withheld, as vLLM 0.35 does."""
    if parse_options.reasoning_field != "hidden":
        return choice
    return {**choice, **{name: None for name in TOKEN_MEMBERS if name in choice}}


class DeltaWriter:
    """Calls are numbered from 0. An inline reasoning block is closed before anything else is written."""

    def __init__(self, parse_options: ParseOptions) -> None:
        rule = parse_options.reasoning_field
        self._reasoning_fields: tuple[str, ...] = _REASONING_FIELDS_BY_RULE.get(rule, (rule,))
        self._inline = rule == "inline"
        self._opener, self._closer = "<think>", "</think>"
        if reasoning := parse_options.syntax.reasoning:
            self._opener, self._closer = reasoning.opener, reasoning.closer
        self._in_block = False
        self._calls = 0

    def fields_for(self, kind: TextKind) -> tuple[str, ...] | None:
        """The fields that such a text would now be copied to; None if a marker has to be written first."""
        if self._inline:
            continues = self._in_block == (kind is Reasoning)
            return ("content",) if continues else None
        return self._reasoning_fields if kind is Reasoning else ("content",)

    def arguments_delta(self, arguments: object) -> Json:
        """For a piece of the last call."""
        return {"tool_calls": [self._arguments(arguments)]}

    def write(self, events: Iterable[ChoiceEvent]) -> list[Json]:
        deltas: list[Json] = []
        for event in events:
            if isinstance(event, Reasoning):
                deltas += self._reasoning(event.text)
                continue
            if self._in_block and not (isinstance(event, Finish) and event.reason == "length"):  # cut inside it
                self._in_block = False
                deltas.append({"content": self._closer})
            if isinstance(event, Content):
                deltas.append({"content": event.text})
            elif isinstance(event, CallPieces):
                deltas.append({"tool_calls": event.pieces})
            elif isinstance(event, (Call, CallStart, CallArguments)):
                deltas.append({"tool_calls": [self._call(event)]})
        return deltas

    def _reasoning(self, text: str) -> list[Json]:
        if self._reasoning_fields:
            return [dict.fromkeys(self._reasoning_fields, text)]
        if not self._inline:
            return []
        if not self._in_block:
            self._in_block = True
            text = self._opener + text
        return [{"content": text}]

    def _arguments(self, piece: object) -> Json:
        return {"index": self._calls - 1, "function": {"arguments": piece}}

    def _call(self, event: Call | CallStart | CallArguments) -> Json:
        if isinstance(event, CallArguments):
            return self._arguments(event.text)
        self._calls += 1
        function = {"name": event.name, "arguments": event.arguments if isinstance(event, Call) else ""}
        return {"index": self._calls - 1, "id": event.id, "type": "function", "function": function}
