"""The turns that the engine is asked to render. Every name and value is one that no template prints by itself."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from sidecar.jsonio import Json

QUESTION = "Find me a probe route."
NEXT_QUESTION = "And the way back?"
# Both hold the signs that markers are made of, so that half a marker cannot pass for a whole one.
THOUGHT = "Weigh it: 2 < 3 > 1, [a] or {b} | @c #d $e %f ~g *h =i +j ^k!\nSo/then, go on."
TEXT = "Here it is: <b>bold</b>, [1] & {x} | @y #z $5 %6 ~7 *8 =9 +0 ^1!\nThat/this is all."
RESULT = "Twelve hours."

FIRST_TOOL, SECOND_TOOL = "find_route", "read_clock"
TEXT_KEY, NUMBER_KEY = "from_city", "max_stops"  # in alphabetical order, which some templates impose
FIRST_TEXT, SECOND_TEXT, NUMBER = "Lisbon", "Nairobi", 4172
ZIP = "01310"
LINE_KEY, LINE = "zone", "Harbour"  # it is given between line breaks, which a format could take for padding

_TYPES: dict[str, Json] = {
    TEXT_KEY: {"type": "string"},
    NUMBER_KEY: {"type": "integer"},
    "nonstop": {"type": "boolean"},
    "price": {"type": "object", "additionalProperties": {"type": "number"}},
    "via": {"type": "array", "items": {"type": "string"}},
    "zip": {"type": "string"},
    LINE_KEY: {"type": "string"},
}
AWKWARD_TEXT = 'São "Paulo"\nwhere 2 < 3 & so on'
AWKWARD_LIST = ["Rio", "Lima"]
_AWKWARD: Json = {
    TEXT_KEY: AWKWARD_TEXT,
    NUMBER_KEY: 3,
    "nonstop": True,
    "price": {"most": 2.5},
    "via": AWKWARD_LIST,
    "zip": ZIP,
    LINE_KEY: f"\n{LINE}\n",
}
PARAMETERS: Json = {
    "type": "object",
    "properties": {key: {**schema, "description": "A detail."} for key, schema in _TYPES.items()},
    "required": [],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": PARAMETERS}}
    for name in (FIRST_TOOL, SECOND_TOOL)
]

CallId = Callable[[str, int], str]
"""An id for a call, from its tool's name and its place in the turn."""

NAMING_ID = "functions.{name}:{index}"


def plain_id(name: str, index: int) -> str:
    return f"probeid0{index}"  # Mistral's templates take nine letters or digits only


def naming_id(name: str, index: int) -> str:
    """For a template that prints a call's id and not its name."""
    return NAMING_ID.format(name=name, index=index)


class TurnCall(NamedTuple):
    name: str
    arguments: Json


@dataclass(frozen=True, eq=False)
class SampleTurn:
    """A finished turn of the assistant's. Each has reasoning: SGLang 1.0.1 may take one without it for the user's."""

    title: str
    text: str = ""
    calls: tuple[TurnCall, ...] = ()

    def message(self, call_id: CallId = plain_id) -> Json:
        # vLLM 0.35's tokenize route reads only the first of these fields, and older templates only the second.
        message: Json = {"role": "assistant", "content": self.text, "reasoning": THOUGHT, "reasoning_content": THOUGHT}
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call_id(call.name, index),
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
                }
                for index, call in enumerate(self.calls)
            ]
        return message


_FIRST_CALL = TurnCall(FIRST_TOOL, {TEXT_KEY: FIRST_TEXT})

ANSWER = SampleTurn("an answer", TEXT)
CALL = SampleTurn("a call", calls=(TurnCall(FIRST_TOOL, {TEXT_KEY: FIRST_TEXT, NUMBER_KEY: NUMBER}),))
TWO_CALLS = SampleTurn("two calls", calls=(_FIRST_CALL, TurnCall(SECOND_TOOL, {TEXT_KEY: SECOND_TEXT})))
TEXT_AND_CALL = SampleTurn("text and a call", TEXT, (_FIRST_CALL,))
AWKWARD_CALL = SampleTurn("a call with awkward values", calls=(TurnCall(FIRST_TOOL, _AWKWARD),))
EMPTY_CALL = SampleTurn("a call with no arguments", calls=(TurnCall(SECOND_TOOL, {}),))
TURNS = (ANSWER, CALL, TWO_CALLS, TEXT_AND_CALL, AWKWARD_CALL, EMPTY_CALL)
