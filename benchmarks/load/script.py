"""What the load asks the mock engine to say, and how a reply is checked against it.

The script travels in the last message, so that it survives any proxy. Each has its own name, which the reply
carries in every chunk's id, its reasoning, its content and its call, so that crossed replies cannot pass.
"""

import json
import re
import secrets
from dataclasses import dataclass, field
from itertools import count, islice

import msgspec

MODEL = "moonshotai/Kimi-K2.6"
# Prose with what takes a stream off the fastest path: line ends, quotes, other scripts and a `<`.
WORDS = re.findall(
    r" ?[^ ,.]+|[,.]\n*",
    ' The user wants the weather in Paris, so I should look it up rather than guess. They wrote "today", which means '
    "the forecast for the next few hours matters most.\n\n If the chance of rain is < 20 percent, a coat will do. "
    "Otherwise I will suggest an umbrella and a café near the river, with the temperature in both units.\n",
)
_ORDER = re.compile(rb"@@ (\d+) (\d+) (\d+) (\w+) @@")


def words_of_prose(length: int) -> list[str]:
    """A figure changes from round to round, or the sidecar would rightly take the reasoning for a loop."""
    rounds = (word.replace("20", str(20 + number)) for number in count() for word in WORDS)
    return list(islice(rounds, length))


def tool(name: str) -> dict:
    properties = {
        "city": {"type": "string", "description": "The city's name, in English."},
        "days": {"type": "integer", "minimum": 1, "maximum": 14},
        "unit": {"type": "string", "enum": ["celsius", "fahrenheit"]},
    }
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    return {"type": "function", "function": {"name": name, "description": "Looks it up.", "parameters": parameters}}


@dataclass
class Script:
    """Half of `words` as reasoning and half as content, then one call, with `call_words` more in its argument."""

    words: int
    pace_ms: int = 0
    call_words: int = 0
    name: str = field(default_factory=lambda: secrets.token_hex(8))

    @classmethod
    def found_in(cls, request: bytes) -> "Script | None":
        found = _ORDER.search(request, max(request.rfind(b" @@") - 64, 0))
        return found and cls(int(found[1]), int(found[2]), int(found[3]), found[4].decode())

    def request(self, history: tuple = (), **fields: object) -> bytes:
        order = f"@@ {self.words} {self.pace_ms} {self.call_words} {self.name} @@"
        question = {"role": "user", "content": f"Weather in Paris? {order}"}
        body = {"model": MODEL, "messages": [*history, question], "tools": [tool("get_weather")], **fields}
        return msgspec.json.encode(body)

    def prose(self) -> list[str]:
        return [self.name, *words_of_prose(max(self.words // 2 - 2, 0)), "."]

    def arguments(self) -> dict:
        return {"city": self.name + "".join(words_of_prose(self.call_words))}

    def pieces(self) -> list[str]:
        opening = ["<|tool_calls_section_begin|>", "<|tool_call_begin|>", "functions.get_weather:0"]
        escaped = [json.dumps(word, ensure_ascii=False)[1:-1] for word in words_of_prose(self.call_words)]
        arguments = ["<|tool_call_argument_begin|>", '{"city": "', self.name, *escaped, '"}']
        closing = ["<|tool_call_end|>", "<|tool_calls_section_end|>"]
        return [*self.prose(), "</think>", *self.prose(), *opening, *arguments, *closing]


@dataclass
class Heard:
    """A reply, streamed or whole, put together."""

    ids: set[str] = field(default_factory=set)
    texts: dict[str, str] = field(default_factory=dict)
    calls: list[dict] = field(default_factory=list)
    finish: str | None = None
    error: bool = False

    @classmethod
    def of(cls, body: bytes) -> "Heard":
        heard = cls()
        events = [body] if body.startswith(b"{") else re.findall(rb"^data: (\{.*\})\n", body, re.MULTILINE)
        for event in map(msgspec.json.decode, events):
            heard.error |= "error" in event
            for choice in event.get("choices", ()):
                heard.ids.add(event["id"])
                heard._add(choice.get("delta") or choice.get("message") or {})
                heard.finish = choice.get("finish_reason") or heard.finish
        return heard

    def _add(self, part: dict) -> None:
        for key in ("reasoning", "reasoning_content", "content"):
            if part.get(key):
                self.texts[key] = self.texts.get(key, "") + part[key]
        for call in part.get("tool_calls") or ():
            if call["function"].get("name"):
                self.calls.append(call["function"])
            else:
                self.calls[-1]["arguments"] += call["function"]["arguments"]

    def is_raw(self, script: Script) -> bool:
        return self.texts == {"content": "".join(script.pieces())} and self.finish == "stop"

    def is_parsed(self, script: Script) -> bool:
        calls = [(call["name"], json.loads(call["arguments"])) for call in self.calls]
        return (
            (self.ids, self.finish, self.error) == ({script.name}, "tool_calls", False)
            and "content" in self.texts
            and len(self.texts) > 1
            and set(self.texts.values()) == {"".join(script.prose())}
            and calls == [("get_weather", script.arguments())]
        )

    def is_start_of(self, script: Script) -> bool:
        """Whether all that arrived of a reply that was cut short is right."""
        prose = "".join(script.prose())
        return self.ids <= {script.name} and all(prose.startswith(text) for text in self.texts.values())
