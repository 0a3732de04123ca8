"""A seeded set of ordinary requests, each with what the model wants to say to it."""

import json
import random
from dataclasses import dataclass, field

from tests.real.setups import ARGUMENTS, REQUIRED, kimi_calls
from tests.support.serving import CHAT

SEED = 1


@dataclass(frozen=True)
class Wish:
    reasoning: str = ""
    content: str = ""
    calls: tuple = ()
    """Each is a name and its arguments."""

    def segments(self):
        thought = [self.reasoning, "</think>"] if self.reasoning else []
        calls = [kimi_calls(*self.calls)] if self.calls else []
        return [segment for segment in (*thought, self.content, *calls) if segment]


@dataclass(frozen=True)
class Case:
    name: str
    body: dict
    wish: Wish | None = None
    path: str = CHAT
    method: str = "POST"
    is_fitted: bool = False
    """It holds something that the model cannot take as it stands."""


@dataclass
class _Draft:
    """A chat, as one choice after another shapes it."""

    body: dict
    thinks: bool = True
    content: str = ""
    calls: tuple = ()
    labels: list = field(default_factory=list)


def _tool(name, properties, required=(), **keywords):
    parameters = {"type": "object", "properties": properties, "required": list(required), **keywords}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_POINT = {"type": "object", "properties": {"x": {"type": "number"}, "y": {"type": "number"}}, "required": ["x"]}
WEATHER = REQUIRED["tools"][0]
# Each tool, and valid arguments that a careless grammar would refuse.
_TOOLS = [
    (WEATHER, {"unit": "celsius", "location": "Zürich"}),
    (_tool("fetch", {"url": {**_STRING, "format": "uri"}}, ["url"]), {"url": "https://example.org/München"}),
    (
        _tool("read", {"path": _STRING, "end_line": _INTEGER, "start_line": _INTEGER}, ["path"]),
        {"path": "a.txt", "start_line": 3, "end_line": 9},
    ),
    (_tool("write", {"text": {**_STRING, "pattern": "\\S"}}, ["text"]), {"text": "one\ntwo"}),
    (_tool("commit", {"title": {**_STRING, "maxLength": 200}}, ["title"]), {"title": 'Fix "Save" \\ 保存 🎉'}),
    (_tool("tune", {"rate": {"type": "number", "exclusiveMinimum": 0}}, ["rate"]), {"rate": 1e-05}),
    (_tool("label", {}, patternProperties={"^x-": _STRING}), {"x-id": "7"}),
    (_tool("search", {"query": _STRING}, ["query"]), {"query": "", "limit": None}),
    (
        _tool("plot", {"points": {"type": "array", "items": {"$ref": "#/$defs/p"}}}, **{"$defs": {"p": _POINT}}),
        {"points": [{"y": -0.5, "x": 2}]},
    ),
    ({"type": "function", "function": {"name": "get-time"}}, {}),
]
_ANSWERS = ["Hi there!", "Grüße, 世界 🎉", "Use `a < b`:\n\n    x = [1]\n", '{"a": "b"}', "A <b>bold</b> claim."]
_THOUGHTS = ["Hm.", "Let me see.\nYes: 1 < 2."]
_PLACE = {"type": "object", "properties": {"city": _STRING, "size": _INTEGER}, "required": ["city", "size"]}

_THINKING_ON = [
    {},
    {},
    {"chat_template_kwargs": {"thinking": True}},
    {"chat_template_kwargs": {"enable_thinking": True, "unrelated": 1}},
    {"reasoning_effort": "low"},
    {"reasoning_effort": "high"},
    {"reasoning": {"effort": "medium"}},
    {"thinking": {"type": "enabled"}},
]
_THINKING_OFF = [
    {"chat_template_kwargs": {"thinking": False}},
    {"chat_template_kwargs": {"thinking": False, "enable_thinking": False}},
    {"thinking": {"type": "disabled"}},
    {"reasoning_effort": "none"},
]
QUESTION = {"role": "user", "content": "Go on, please."}
_EARLIER_CALL = {
    "id": "functions.get_weather:0",
    "type": "function",
    "function": {"name": "get_weather", "arguments": json.dumps(ARGUMENTS)},
}
_HISTORIES = {
    "one turn": [QUESTION],
    "system": [{"role": "system", "content": "Be brief."}, QUESTION],
    "parts": [{"role": "user", "content": [{"type": "text", "text": "Ça va?"}]}],
    "turns": [QUESTION, {"role": "assistant", "content": "Yes.", "reasoning_content": "Easy."}, QUESTION],
    "tool result": [
        QUESTION,
        {"role": "assistant", "content": None, "tool_calls": [_EARLIER_CALL]},
        {"role": "tool", "tool_call_id": _EARLIER_CALL["id"], "content": "21 °C"},
    ],
}
_EXTRAS = [
    {},
    {"stop": ["ZZZ"]},
    {"stop": "\n\nUser:"},
    {"n": 2, "temperature": 0.1},
    {"logprobs": True},
    {"logprobs": True, "top_logprobs": 2},
    {"return_token_ids": True},
    {"seed": 7, "top_p": 0.9, "user": "u-1", "frequency_penalty": 0.1},
    {"max_tokens": None, "max_completion_tokens": 150},
    {"metadata": {"a": "b"}, "some_new_field": [1]},
    {"response_format": {"type": "text"}},
]


def _plain(draft, pick):
    draft.content = pick.choice(_ANSWERS)


def _offer(draft, pick, **fields):
    """Two tools, of which the model wants the first."""
    (tool, arguments), (other, _) = pick.sample(_TOOLS, 2)
    draft.body |= {"tools": pick.sample([tool, other], 2), **fields}
    draft.calls = ((tool["function"]["name"], arguments),)
    draft.labels.append(tool["function"]["name"])


def _auto(draft, pick):
    _offer(draft, pick, **pick.choice([{}, {"tool_choice": "auto"}]))
    draft.content = pick.choice(["", "Sure."])
    draft.calls *= pick.choice([1, 2])


def _auto_with_no_call(draft, pick):
    _offer(draft, pick, **pick.choice([{}, {"tool_choice": "none"}, {"parallel_tool_calls": False}]))
    draft.content, draft.calls = pick.choice(_ANSWERS), ()


def _one_call_at_most(draft, pick):
    _offer(draft, pick, parallel_tool_calls=False)


def _required(draft, pick):
    _offer(draft, pick, tool_choice="required")


def _named(draft, pick):
    _offer(draft, pick)
    draft.body["tool_choice"] = {"type": "function", "function": {"name": draft.calls[0][0]}}


def _strict(draft, pick):
    parameters = {**WEATHER["function"]["parameters"], "additionalProperties": False}
    tool = {"type": "function", "function": {**WEATHER["function"], "parameters": parameters, "strict": True}}
    draft.body |= {"tools": [tool], "tool_choice": pick.choice(["auto", "required"])}
    draft.calls = (("get_weather", {"location": "München", "unit": "celsius"}),)


def _json_answer(draft, pick):
    in_schema = {"type": "json_schema", "json_schema": {"name": "place", "schema": _PLACE}}
    draft.body["response_format"] = pick.choice([in_schema, in_schema, {"type": "json_object"}])
    draft.content = '{"city": "München", "size": 15}'


_KINDS = [_plain, _auto, _auto_with_no_call, _one_call_at_most, _required, _named, _strict, _json_answer]


def _chat(number, pick):
    history = pick.choice(list(_HISTORIES))
    draft = _Draft({"messages": _HISTORIES[history], "max_tokens": 150, "temperature": 0}, thinks=pick.random() < 0.75)
    options = pick.choice(_THINKING_ON if draft.thinks else _THINKING_OFF) | pick.choice(_EXTRAS)
    if pick.random() < 0.5:
        options |= {"stream": True} | pick.choice([{}, {"stream_options": {"include_usage": True}}])
    draft.body |= options
    kind = _KINDS[number % len(_KINDS)]
    kind(draft, pick)
    name = " ".join([f"#{number}", kind.__name__.strip("_"), *draft.labels, f"({history})", json.dumps(options)])
    reasoning = pick.choice(_THOUGHTS) if draft.thinks else ""
    return Case(name, draft.body, Wish(reasoning, draft.content, draft.calls))


def mixed_chats(count):
    pick = random.Random(SEED)
    return [_chat(number, pick) for number in range(count)]


def both_ways(name, body, wish=None, path=CHAT):
    return [Case(name, body, wish, path), Case(f"{name}, streamed", {**body, "stream": True}, wish, path)]


def awkward_arguments():
    """Every tool, under each choice that brings on a grammar."""
    cases = []
    for tool, arguments in _TOOLS:
        name = tool["function"]["name"]
        body = {"messages": [QUESTION], "max_tokens": 150, "temperature": 0, "tools": [tool]}
        wish = Wish("Hm.", calls=((name, arguments),))
        cases.append(Case(f"{name}, one call at most", {**body, "parallel_tool_calls": False}, wish))
        cases.append(Case(f"{name}, required", {**body, "tool_choice": "required", "stream": True}, wish))
    return cases


def endings():
    """Replies that a length or a stop string ends."""
    body = {"messages": [QUESTION], "max_tokens": 150, "temperature": 0}
    words = Wish("Let me think about it.", "One, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve.")
    call = Wish("Hm.", calls=(("get_weather", ARGUMENTS),))
    prefilled = {
        "messages": [QUESTION, {"role": "assistant", "content": "I am"}],
        "continue_final_message": True,
        "add_generation_prompt": False,
        "chat_template_kwargs": {"thinking": False},
    }
    return [
        *both_ways("with no length", {**body, "max_tokens": None}, words),
        *both_ways("cut in the reasoning", {**body, "max_tokens": 2}, words),
        *both_ways("cut in the answer", {**body, "max_tokens": 22}, words),
        *both_ways("cut in a call", {**body, "max_tokens": 14, "tools": [WEATHER]}, call),
        *both_ways("stopped in the answer", {**body, "stop": ["three"]}, words),
        *both_ways("stopped in the answer, with tools", {**body, "stop": ["three"], "tools": [WEATHER]}, words),
        *both_ways("stopped in the reasoning", {**body, "stop": ["think about"]}, words),
        *both_ways("continued", body | prefilled, Wish(content=" fine.")),
        *both_ways("with no answer, and token ids", {**body, "return_token_ids": True}, Wish("Hm.")),
        *both_ways("with no answer, and logprobs", {**body, "logprobs": True}, Wish("Hm.")),
    ]


def errors():
    body = {"messages": [QUESTION], "max_tokens": 8, "temperature": 0}
    unknown_tool = {"type": "function", "function": {"name": "other"}}
    faults = {
        "no messages": {"messages": None},
        "an unknown role": {"messages": [{"role": "narrator", "content": "Hi"}]},
        "an unknown model": {"model": "nobody"},
        "a negative temperature": {"temperature": -1},
        "a negative length": {"max_tokens": -1},
        "a length past the context": {"max_tokens": 100_000},
        "a prompt past the context": {"messages": [{"role": "user", "content": "far too long " * 3000}]},
        "a forced call with no tools": {"tool_choice": "required"},
        "a choice of an unknown tool": {"tools": [WEATHER], "tool_choice": unknown_tool},
        "a schema format with no schema": {"response_format": {"type": "json_schema"}},
    }
    wish = Wish("Hm.", "Hi")
    return [case for name, fields in faults.items() for case in both_ways(name, body | fields, wish)]
