"""The members that ask the engine for a stream, or for its running counts."""

import json

import pytest

from sidecar.exchange.fetching import Fetching
from sidecar.planner import CHAT, plan_request
from sidecar.rules import parse_rules
from tests.planner.planning import BARE, KIMI, TOOLS, plan
from tests.reply.wire import DONE, begin, bodies, converse, read, stream, usage_chunk

MESSAGES = [{"role": "user", "content": 'Is {"stream": false}, valid in the café?'}]


@pytest.mark.parametrize("fetching", [Fetching(True), Fetching(True, counts=True), Fetching(counts=True)])
@pytest.mark.parametrize(
    "members",
    [
        {},
        {"model": KIMI},
        {"model": KIMI, "stream": False, "user": "a", "seed": 1, "tools": TOOLS, "tool_choice": "required"},
        {"model": KIMI, "stream": True, "stream_options": {"include_usage": False, "other": 1}},
    ],
)
def test_skipping_the_messages_gives_the_same_bytes(fetching, members):
    request = json.dumps({**members, "messages": MESSAGES}).encode()
    plan = plan_request(CHAT, request, parse_rules({"a.rules": "tool_parser kimi_k2"}), BARE)

    written = fetching.written_into(plan.body, plan.passed_bytes)

    assert plan.passed_bytes or not members
    assert written == fetching.written_into(plan.body)
    assert json.loads(written)["messages"] == MESSAGES
    assert json.loads(written)["stream_options"]["include_usage"] is True


def test_a_whole_chat_that_is_fetched_as_a_stream_names_the_weights_as_sglangs_would():
    exchange, data = converse(plan("on_loop watch", BARE), stream("Hm.</think>Hi", end=usage_chunk() + DONE))
    assert bodies(exchange)[0]["stream"] is True
    assert json.loads(data)["metadata"] == {"weight_version": "step-7"}


def test_the_reply_stands_if_the_engine_does_not_name_them():
    exchange = begin(plan("on_loop watch", BARE))
    exchange.next_attempt()
    exchange.engine_head(200, streamed=True)
    exchange.feed(stream("Hm.</think>", "Hi", end=usage_chunk({"prompt_tokens": 1, "completion_tokens": 3}) + DONE))
    exchange.end_attempt()
    assert exchange.next_attempt().method == "GET"
    exchange.end_attempt("too slow")
    assert read(exchange.close()) == ("Hm.", "Hi", [], "stop")
