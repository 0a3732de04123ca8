"""A model that is only a chat template. Its output is a finished turn as the template renders it, less the prompt."""

import json
import re
import time
from typing import NamedTuple

import jinja2.sandbox

THOUGHT, TEXT = "The user wants a trip planned.", "Let me look that up."
_TRIP = {
    "city": 'São "Paulo"\nBrazil',
    "days": 3,
    "direct": True,
    "stops": ["Rio", "Lima"],
    "budget": {"max": 2.5},
    "zip": "01310",
}
CALLS = [("book_trip", _TRIP), ("get_time", {"city": "Oslo"})]
ASK = [{"role": "user", "content": "Plan my trip."}]
_TURNS = [(TEXT, []), ("", CALLS[:1]), (TEXT, CALLS)]
_TYPES = {
    str: {"type": "string"},
    int: {"type": "integer"},
    bool: {"type": "boolean"},
    list: {"type": "array", "items": {"type": "string"}},
    dict: {"type": "object", "additionalProperties": {"type": "number"}},
}


def _tool(name, arguments):
    properties = {key: {**_TYPES[type(value)], "description": key} for key, value in arguments.items()}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    return {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}


TOOLS = [_tool(*call) for call in CALLS]


def _refuse(message):
    raise jinja2.TemplateError(message)


def _to_json(value, ensure_ascii=False, **options):
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


# As transformers sets it up.
_JINJA = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
_JINJA.filters["tojson"] = _to_json
_JINJA.globals.update(raise_exception=_refuse, strftime_now=time.strftime, bos_token="<s>", eos_token="</s>")


class Parts(NamedTuple):
    reasoning: str
    content: str
    calls: list


class Model:
    def __init__(self, source, stops=(), thinking_on=None, renaming=None):
        without_loss_mask = re.sub(r"(\{%-?\s*(?:end)?)generation(?=\s*-?%\})", r"\1with", source)
        self.thinking_on = thinking_on or {"enable_thinking": True, "thinking": True}
        self._template = _JINJA.from_string(without_loss_mask)
        self._stops = ["</s>", *stops]
        self._rename = renaming.apply if renaming else str
        self._undo_renaming = renaming.undo if renaming else str

    @property
    def stops(self):
        return [self._rename(stop) for stop in self._stops]

    def render(self, messages, tools, with_prompt, arguments):
        messages = [{**message, "content": self._undo_renaming(message["content"])} for message in messages]
        return self._rename(self._render(messages, tools, with_prompt, arguments))

    def turns(self):
        """Each output that the template can give, with its parts. Raises ValueError if none of them has a call."""
        turns, why = [], "the template renders no calls"
        for text, calls in _TURNS:
            try:
                output = self._output(text, calls)
            except Exception as error:  # a template may raise anything
                why = f"no turn with calls: {error}"
                continue
            shown = [call for call in calls if call[0] in output]
            parts = Parts(THOUGHT if THOUGHT in output else "", text if text in output else "", shown)
            turns.append((self._rename(output), parts))
        if not any(parts.calls for _, parts in turns):
            raise ValueError(why)
        return turns

    def _render(self, messages, tools, with_prompt, arguments):
        return self._template.render(messages=messages, tools=tools, add_generation_prompt=with_prompt, **arguments)

    def _finished(self, text, calls, spell):
        """Unlike an engine, this gives the template whatever it needs."""
        reasoning = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT)
        turn = {"role": "assistant", "content": text, **reasoning}
        if calls:
            turn["tool_calls"] = [
                {"id": f"callid00{index}", "type": "function", "function": {"name": name, "arguments": spell(given)}}
                for index, (name, given) in enumerate(calls)
            ]
        return self._render([*ASK, turn], TOOLS, False, self.thinking_on)

    def _output(self, text, calls):
        prompt = self._render(ASK, TOOLS, True, self.thinking_on)
        try:
            whole = self._finished(text, calls, dict)
        except TypeError:
            whole = self._finished(text, calls, json.dumps)
        output, continues = _after(prompt, whole)
        if prompt.rstrip().endswith("<think>") and THOUGHT not in output:  # history drops what the model must write
            output = f"{THOUGHT}\n</think>\n\n" + output.removeprefix("</think>").lstrip()
        elif not continues and not output.lstrip().startswith(THOUGHT):
            _refuse("the finished turn does not continue the prompt")
        return re.split("|".join(map(re.escape, self._stops)), output)[0]


def _after(prompt, whole):
    """What a rendering has beyond the prompt, whitespace aside, and whether it holds all of the prompt."""
    if whole.startswith(prompt):
        return whole[len(prompt) :], True
    in_prompt, in_whole = ([found.end() for found in re.finditer(r"\S", text)] for text in (prompt, whole))
    pairs = enumerate(zip(in_prompt, in_whole, strict=False))
    differing = (count for count, (one, other) in pairs if prompt[one - 1] != whole[other - 1])
    shared = next(differing, min(len(in_prompt), len(in_whole)))
    without_half_a_marker = re.sub(r"<[^<>\n]*\Z", "", whole[: in_whole[shared - 1]])
    return whole[len(without_half_a_marker) :], shared == len(in_prompt)
