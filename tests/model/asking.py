"""Puts one request in the words of each of the three APIs, through their own SDKs, and reads the reply."""

import json
from dataclasses import dataclass, field, replace

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

MODEL = "HuggingFaceTB/SmolLM3-3B"
PATIENCE = 3600  # seconds: every request is sent at once, and the model is slow


@dataclass(frozen=True)
class Request:
    messages: list[dict]
    """In chat's words. A last message of the assistant's is a prefill."""
    max_tokens: int
    budget: int | None = None
    """With none, thinking is off."""
    tools: tuple[dict, ...] = ()
    tool_choice: str = "auto"
    """`auto`, `required`, or a tool's name."""
    schema: dict | None = None
    stop: list[str] | None = None
    members: dict = field(default_factory=dict)
    """More members for a chat."""

    @property
    def switches(self):
        """Spelled as vLLM reads them, so that the bare engine gets its chance."""
        budget = {} if self.budget is None else {"thinking_token_budget": self.budget}
        return {"chat_template_kwargs": {"enable_thinking": self.budget is not None}, **budget}


@dataclass(frozen=True)
class Reply:
    text: str
    calls: list[tuple[str, object]]
    """Each call's name and arguments."""
    has_ended: bool
    """The turn ended by itself, and not for want of tokens."""
    reasoning: str = field(default="", repr=False)
    others: tuple["Reply", ...] = ()
    """A chat's later choices."""


def openai_client(url):
    return AsyncOpenAI(base_url=f"{url}/v1", api_key="none", timeout=PATIENCE, max_retries=0)


def anthropic_client(url):
    return AsyncAnthropic(base_url=url, api_key="none", timeout=PATIENCE, max_retries=0)


async def ask_chat(url, request, stream):
    fields = {"model": MODEL, "messages": request.messages, "max_tokens": request.max_tokens, "temperature": 0}
    extra = request.switches | request.members
    if request.tools:
        fields["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        named = {"type": "function", "function": {"name": request.tool_choice}}
        fields["tool_choice"] = request.tool_choice if request.tool_choice in ("auto", "required") else named
    if request.schema:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": request.schema}}
    if request.stop:
        fields["stop"] = request.stop
    if request.messages[-1]["role"] == "assistant":
        extra |= {"continue_final_message": True, "add_generation_prompt": False}
    async with openai_client(url) as client:
        answer = await client.chat.completions.create(**fields, stream=stream, extra_body=extra)
        if stream:
            pieces = [choice async for chunk in answer for choice in chunk.choices]
            first, *others = (_joined(pieces, index) for index in range(request.members.get("n", 1)))
        else:
            first, *others = map(_whole, answer.choices)
    return replace(first, others=tuple(others))


def _whole(choice):
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]
    return Reply(choice.message.content or "", calls, choice.finish_reason != "length", _reasoning_in(choice.message))


def _reasoning_in(message):
    return getattr(message, "reasoning", None) or ""


def _joined(pieces, index):
    text, reasoning, names, arguments, finish = "", "", {}, {}, None
    for choice in (choice for choice in pieces if choice.index == index):
        text += choice.delta.content or ""
        reasoning += _reasoning_in(choice.delta)
        finish = choice.finish_reason or finish
        for call in choice.delta.tool_calls or ():
            names[call.index] = names.get(call.index, "") + (call.function.name or "")
            arguments[call.index] = arguments.get(call.index, "") + (call.function.arguments or "")
    calls = [(name, json.loads(arguments[number])) for number, name in names.items()]
    return Reply(text, calls, finish not in (None, "length"), reasoning)


async def ask_responses(url, request, stream):
    items = [item for message in request.messages for item in _items(message)]
    fields = {"model": MODEL, "input": items, "max_output_tokens": request.max_tokens, "temperature": 0}
    if request.tools:
        fields["tools"] = [{"type": "function", "strict": False, **tool} for tool in request.tools]
        named = {"type": "function", "name": request.tool_choice}
        fields["tool_choice"] = request.tool_choice if request.tool_choice in ("auto", "required") else named
    if request.schema:
        fields["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": request.schema}}
    async with openai_client(url) as client:
        response = await client.responses.create(**fields, store=False, stream=stream, extra_body=request.switches)
        if stream:
            response = [event.response async for event in response if hasattr(event, "response")][-1]
    calls = [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]
    return Reply(response.output_text, calls, response.status == "completed")


def _items(message):
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    calls = message.get("tool_calls", ())
    return [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls] or [message]


async def ask_messages(url, request, stream):
    fields = {"model": MODEL, "messages": list(map(_turn, request.messages)), "max_tokens": request.max_tokens}
    extra = {"temperature": 0, **request.switches}
    if request.tools:
        fields["tools"] = list(map(_anthropic_tool, request.tools))
        choices = {"auto": {"type": "auto"}, "required": {"type": "any"}}
        fields["tool_choice"] = choices.get(request.tool_choice, {"type": "tool", "name": request.tool_choice})
    if request.schema:
        extra["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
    if request.stop:
        fields["stop_sequences"] = request.stop
    async with anthropic_client(url) as client:
        if stream:
            async with client.messages.stream(**fields, extra_body=extra) as events:
                message = await events.get_final_message()
        else:
            message = await client.messages.create(**fields, extra_body=extra)
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
    reasoning = "".join(block.thinking for block in message.content if block.type == "thinking")
    return Reply(text, calls, message.stop_reason not in (None, "max_tokens"), reasoning)


def _anthropic_tool(tool):
    return {"input_schema" if key == "parameters" else key: value for key, value in tool.items()}


def _turn(message):
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    if "tool_calls" not in message:
        return message | {"role": message["role"].replace("developer", "system")}
    blocks = [{"type": "thinking", "thinking": message["reasoning"], "signature": ""}] if "reasoning" in message else []
    if "content" in message:
        blocks.append({"type": "text", "text": message["content"]})
    for call in message["tool_calls"]:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {"role": "assistant", "content": blocks}
