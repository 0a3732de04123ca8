"""Asks through the official `openai` client, and gives a stream and a whole reply the same shape."""

import json
from dataclasses import dataclass, field

from openai import AsyncOpenAI


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    finish: str | None = None
    parts: dict = field(default_factory=dict)  # by index: id, name and the text of the arguments
    usage: object = None
    pieces: int = 0  # of calls

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for _, name, arguments in self.parts.values()]

    @property
    def ids(self):
        return [call_id for call_id, _, _ in self.parts.values()]

    def add(self, choice, message):
        self.reasoning += getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or ""
        self.content += message.content or ""
        self.finish = choice.finish_reason or self.finish
        for position, call in enumerate(message.tool_calls or ()):
            self.pieces += 1
            parts = self.parts.setdefault(getattr(call, "index", None) or position, ["", "", ""])
            for slot, piece in enumerate((call.id, call.function.name, call.function.arguments)):
                parts[slot] += piece or ""


class Caller:
    def __init__(self, url, model):
        self.url, self.model = url, model
        self.openai = AsyncOpenAI(base_url=url + "/v1", api_key="unused", max_retries=0, timeout=120)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await self.openai.close()

    async def ask(self, stream, text="Hi, how are you?", **fields):
        [reply] = await self.choices(stream, text, **fields)
        return reply

    async def choices(self, stream, text="Hi, how are you?", **fields):
        messages = [{"role": "user", "content": text}]
        fields = {"model": self.model, "messages": messages, "max_tokens": 200, "temperature": 0, **fields}
        if "n" in fields:
            fields["temperature"] = 0.1  # vLLM refuses several greedy choices
        response = await self.openai.chat.completions.create(
            model=fields.pop("model"), messages=fields.pop("messages"), stream=stream, extra_body=fields
        )
        replies, usage = {}, None
        for chunk in [chunk async for chunk in response] if stream else [response]:
            usage = chunk.usage or usage
            for choice in chunk.choices:
                replies.setdefault(choice.index, Reply()).add(choice, choice.delta if stream else choice.message)
        for reply in replies.values():
            reply.usage = usage
        return [replies[index] for index in sorted(replies)]
