"""The kinds of request that the model is given, six of each, and what a user would call a right reply.

Nothing is scripted. To make a recovery run, a kind biases one token, and the model does the rest.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tests.model.asking import Reply, Request, ask_chat, ask_messages, ask_responses

BUDGET = 24
LOOP_IS_SEEN = 128  # tokens; after that, the answer has as much room as it has after a budget
END_OF_TURN, ARGUMENTS, DASHES = "128012", "16774", "99574"  # in SmolLM3's vocabulary
_MARKUP = re.compile(r"</?think>|</?tool_(call|response)>|<\|")

FACTS = (
    ("What is the capital of Australia?", "Canberra"),
    ("Which planet is closest to the sun?", "Mercury"),
    ("Who wrote Hamlet?", "Shakespeare"),
    ("What is 12 times 12?", "144"),
    ("Which gas do plants take in?", "carbon dioxide"),
    ("What is the largest ocean?", "Pacific"),
)
CITIES = ("Paris", "Oslo", "Lima", "Cairo", "Tokyo", "Rome")
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city.", "parameters": _CITY}
TIME = {"name": "get_time", "description": "The time in a city.", "parameters": _CITY}
STRICT_WEATHER = WEATHER | {"strict": True, "parameters": _CITY | {"additionalProperties": False}}
ANSWER = {
    "type": "object",
    "properties": {"answer": {"type": "string"}},
    "required": ["answer"],
    "additionalProperties": False,
}


class Case(NamedTuple):
    request: Request
    is_right: Callable[[Reply], bool]
    result: str | None = None
    """If there is one, the model's own call gets it, and the next reply is the one that is judged."""


@dataclass(frozen=True)
class Kind:
    title: str
    case: Callable[[int], Case]
    """One of the six."""
    apis: tuple = (ask_chat, ask_responses, ask_messages)
    """Those that can put the request."""
    rules: str = ""
    streams: tuple = (False, True)


def user(text):
    return {"role": "user", "content": text}


def _holds(reply, word):
    is_clean = not reply.calls and not _MARKUP.search(reply.text)
    return reply.has_ended and is_clean and word.lower() in reply.text.lower()


def says(word):
    """In prose: a call without its markers is no answer."""
    return lambda reply: _holds(reply, word) and "{" not in reply.text


def says_in_json(word):
    return lambda reply: _holds(reply, word) and json.loads(reply.text).keys() == {"answer"}


def calls_for(*cities):
    def is_right(reply):
        is_clean = reply.has_ended and not _MARKUP.search(reply.text)
        return is_clean and reply.calls == [("get_weather", {"city": city}) for city in cities]

    return is_right


def fact(**fields):
    def case(number):
        question, answer = FACTS[number]
        judge = says_in_json if "schema" in fields else says
        return Case(Request([user(f"{question} Answer in one short sentence.")], 72, **fields), judge(answer))

    return case


def call(question="What is the weather in {}?", tools=(WEATHER,), **fields):
    def case(number):
        city = CITIES[number]
        return Case(Request([user(question.format(city))], 72, tools=tools, **fields), calls_for(city))

    return case


def two_calls(number):
    cities = CITIES[number], CITIES[number - 1]
    question = user("What is the weather in {} and in {}?".format(*cities))
    return Case(Request([question], 72, tools=(WEATHER,), tool_choice="required"), calls_for(*cities))


def with_result(request, reply, result):
    """The next turn, as a client sends it that keeps the reasoning."""
    ((name, arguments),) = reply.calls
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    turn = {"role": "assistant", "tool_calls": [call]} | ({"content": reply.text} if reply.text else {})
    if reply.reasoning:
        turn["reasoning"] = reply.reasoning
    return replace(
        request, messages=[*request.messages, turn, {"role": "tool", "tool_call_id": "call_1", "content": result}]
    )


def after_own_call(number):
    degrees = str(11 + 3 * number)
    return Case(call(budget=BUDGET)(number).request, says(degrees), f"Sunny, {degrees} degrees.")


def looping(number):
    """The token of 96 dashes wins wherever it is allowed, which the answer's schema does not."""
    question, answer = FACTS[number]
    schema = ANSWER | {"properties": {"answer": {"enum": [each for _, each in FACTS]}}}
    members = {"logit_bias": {DASHES: 100}, "chat_template_kwargs": {"enable_thinking": True}}
    return Case(Request([user(question)], LOOP_IS_SEEN + 48, schema=schema, members=members), says_in_json(answer))


def after_result(max_tokens=72, **fields):
    def case(number):
        city, degrees = CITIES[number], str(11 + 3 * number)
        first = Request([user(f"What is the weather in {city}?")], max_tokens, tools=(WEATHER,), **fields)
        called = Reply("", [("get_weather", {"city": city})], has_ended=True)
        return Case(with_result(first, called, f"Sunny, {degrees} degrees."), says(degrees))

    return case


def late_instructions(number):
    city = CITIES[number]
    messages = [
        user("Hello."),
        {"role": "assistant", "content": "Hello!"},
        {"role": ("developer", "system")[number % 2], "content": f"The user lives in {city}."},
        user("Where do I live? Answer in one short sentence."),
    ]
    return Case(Request(messages, 32), says(city))


def prefill(number):
    question, answer = FACTS[number]
    messages = [user(f"{question} Answer in one short sentence."), {"role": "assistant", "content": "The answer is"}]
    return Case(Request(messages, 32), says(answer))


_STOPS_EARLY = {"logit_bias": {END_OF_TURN: 100}, "min_tokens": BUDGET // 2}
_TWO_CHOICES = {"n": 2, "temperature": 0.1, "seed": 1}  # vLLM refuses two greedy ones
_GREETING = "Hi, I live in {}."
_CHAT, _NOT_RESPONSES = (ask_chat,), (ask_chat, ask_messages)

KINDS = (
    Kind("An answer", fact()),
    Kind("An answer after a budget", fact(budget=BUDGET)),
    Kind("The same, with no tag", fact(budget=BUDGET), rules="structural_tag off"),
    Kind("The same, with a message", fact(budget=BUDGET), rules='default thinking_budget_message "I must answer now."'),
    Kind("The same, with two choices", fact(budget=BUDGET, members=_TWO_CHOICES), _CHAT),
    Kind("A schema after a budget", fact(budget=BUDGET, schema=ANSWER)),
    Kind("A stop string in the reasoning", fact(budget=BUDGET, stop=["Okay"]), _NOT_RESPONSES),
    Kind("A prefill", prefill, _NOT_RESPONSES),
    Kind("Instructions in mid-conversation", late_instructions),
    Kind("A call", call()),
    Kind("A named, strict call", call(_GREETING, (TIME, STRICT_WEATHER), tool_choice="get_weather")),
    Kind("Two required calls", two_calls),
    Kind("A call after a budget", call(budget=BUDGET)),
    Kind("A required call after a budget", call(_GREETING, budget=BUDGET, tool_choice="required")),
    Kind("An answer after a result", after_result()),
    Kind("The same, after a budget", after_result(budget=BUDGET)),
    Kind("The same, after a whole thought", after_result(96, budget=2 * BUDGET)),
    Kind("The same, after its own call", after_own_call, _NOT_RESPONSES),
    Kind("A stop before the required call", call(budget=BUDGET, tool_choice="required", members=_STOPS_EARLY), _CHAT),
    Kind("A stop before the answer", fact(budget=BUDGET, schema=ANSWER, members=_STOPS_EARLY), _CHAT),
    Kind("A broken call", call(members={"logit_bias": {ARGUMENTS: -100}}), _CHAT),
    Kind("A loop in the reasoning", looping, _CHAT, streams=(True,)),
)
