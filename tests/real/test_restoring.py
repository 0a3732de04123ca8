"""The probe sees that the template shows reasoning, and a client that drops it gets the prompt of one that keeps it."""

from tests.real.setups import kimi_calls
from tests.support.serving import TOOLS

THOUGHT = "The user wants the weather."


async def test_dropped_reasoning_reaches_the_prompt(setup, serve):
    caller, ask = await serve(), {"role": "user", "content": "What is the weather in Paris?"}
    wish = setup.wishing(THOUGHT, "</think>", kimi_calls(("get_weather", {"city": "Paris"})))
    [(call_id, name, arguments)] = (await caller.ask(True, messages=[ask], tools=TOOLS, **wish)).parts.values()
    calls = [{"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}]

    async def prompt_tokens(**members):
        turn = {"role": "assistant", "content": None, "tool_calls": calls, **members}
        messages = [ask, turn, {"role": "tool", "tool_call_id": call_id, "content": "Sunny."}]
        return (await caller.ask(False, messages=messages, tools=TOOLS, max_tokens=1)).usage.prompt_tokens

    kept = await prompt_tokens(reasoning_content=THOUGHT)
    assert await prompt_tokens() == kept
    assert await prompt_tokens(reasoning_content="No.") < kept
