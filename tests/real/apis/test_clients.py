"""Real client libraries finish a two-turn tool conversation. The prompt carries the script, as they own the loop."""

import json

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.real.setups import ARGUMENTS, CALL, FOUR, REQUIRED

pytestmark = pytest.mark.on(FOUR[2], FOUR[3])

ANSWER = "It is 21 degrees."


def saying(*segments):
    return " SAY:" + json.dumps(segments).encode().hex()


QUESTION = "What is the weather in Paris?" + saying("Look it up.", "</think>", CALL)


def get_weather(location: str, unit: str) -> str:
    """Get the current weather."""
    assert {"location": location, "unit": unit} == ARGUMENTS
    return "21" + saying("Got it.", "</think>", ANSWER)


async def test_the_openai_stream_helper(setup, serve):
    chats = (await serve()).openai.chat.completions
    messages = [{"role": "user", "content": QUESTION}]

    async def turn():
        async with chats.stream(model=setup.model, messages=messages, tools=REQUIRED["tools"]) as stream:
            return (await stream.get_final_completion()).choices[0].message

    first = await turn()
    [call] = first.tool_calls
    result = get_weather(**json.loads(call.function.arguments))
    messages += [first, {"role": "tool", "tool_call_id": call.id, "content": result}]
    second = await turn()
    assert (first.reasoning_content, second.reasoning_content, second.content) == ("Look it up.", "Got it.", ANSWER)


async def test_langchain(setup, serve, stream):
    weather = tool(get_weather)
    url = (await serve()).url + "/v1"
    model = ChatOpenAI(model=setup.model, base_url=url, api_key="unused", streaming=stream).bind_tools([weather])
    messages = [HumanMessage(QUESTION)]
    first = await model.ainvoke(messages)
    second = await model.ainvoke([*messages, first, weather.invoke(first.tool_calls[0])])
    assert (first.content, second.content) == ("", ANSWER)


async def test_pydantic_ai(setup, serve, stream):
    provider = OpenAIProvider(openai_client=(await serve()).openai)
    agent = Agent(OpenAIChatModel(setup.model, provider=provider), tools=[get_weather])
    if stream:
        async with agent.run_stream(QUESTION) as result:
            output = await result.get_output()
    else:
        result = await agent.run(QUESTION)
        output = result.output
    parts = [part for message in result.all_messages() for part in message.parts]
    assert output == ANSWER
    assert [part.content for part in parts if part.part_kind == "thinking"] == ["Look it up.", "Got it."]
