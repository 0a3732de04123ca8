"""A client that offers the older `functions` gets its call in that form."""

import json

from tests.planner.planning import CLOSES, OPENS, TOOLS, kimi_call, plan
from tests.reply.wire import events, rewrite, stream, whole

FUNCTIONS = [TOOLS[0]["function"]]
SAID = ("Hm.", "</think>", OPENS + kimi_call() + kimi_call(arguments="{}", index=1) + CLOSES)
WANTED = {"name": "get_weather", "arguments": '{"city": "Oslo"}'}


def test_whole():
    _, written = rewrite(plan(functions=FUNCTIONS), whole({"content": "".join(SAID)}))
    (choice,) = json.loads(written)["choices"]
    assert (choice["message"]["function_call"], choice["finish_reason"]) == (WANTED, "function_call")
    assert b"tool_calls" not in written


def test_streamed():
    exchange, written = rewrite(plan(functions=FUNCTIONS, stream=True), stream(*SAID))
    choices = [choice for event in events(written) for choice in event["choices"]]
    pieces = [choice["delta"]["function_call"] for choice in choices if "function_call" in choice["delta"]]
    assert {key: "".join(piece.get(key, "") for piece in pieces) for key in WANTED} == WANTED
    assert (choices[-1]["finish_reason"], b"tool_calls" in written) == ("function_call", False)
    assert (written.endswith(b"data: [DONE]\n\n"), exchange.delivered) == (True, True)
