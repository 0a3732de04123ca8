"""A task that takes two tools, one after the other, under the tool runner of Anthropic's SDK."""

import sys

from anthropic import beta_async_tool

from tests.model.asking import MODEL, anthropic_client

MOST_TURNS = 4
TASK = "Find the city of order 7. When you know the city, get its weather. Then tell me the temperature."


async def finishes_task(url):
    used = []

    @beta_async_tool
    async def get_order_city(order: int) -> str:
        """The city that an order goes to."""
        used.append(order)
        return "Lisbon"

    @beta_async_tool
    async def get_weather(city: str) -> str:
        """The weather in a city."""
        used.append(city)
        return "23 degrees" if city == "Lisbon" else "There is no such city."

    async with anthropic_client(url) as client:
        runner = client.beta.messages.tool_runner(
            model=MODEL,
            max_tokens=72,
            max_iterations=MOST_TURNS,
            tools=[get_order_city, get_weather],
            tool_choice={"type": "auto", "disable_parallel_tool_use": True},  # else it guesses the second argument
            messages=[{"role": "user", "content": TASK}],
            extra_body={"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}},
        )
        last = await runner.until_done()
    text = "".join(block.text for block in last.content if block.type == "text")
    print(f"{url} task: the tools got {used}, and the last turn was {last.content}", file=sys.stderr)
    return last.stop_reason == "end_turn" and {7, "Lisbon"} <= set(used) and "23" in text
