"""Each of several choices gets the second generation that it needs."""

import json

import pytest

from tests.planner.planning import CALL, CLOSES, OPENS, TOOLS, VLLM_BARE, kimi_call, plan
from tests.reply.wire import DONE, answer, begin, bodies, chunk, converse, events, read, stream, usage_chunk, whole

BUDGET = "structural_tag off\ndefault thinking_budget 4"
BUSY = b'{"message": "busy"}'
either_way = pytest.mark.parametrize("streamed", [False, True])


def counts(completion):
    return {"prompt_tokens": 100, "completion_tokens": completion, "total_tokens": 100 + completion}


def budgeted(streamed):
    options = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
    return begin(plan(BUDGET, VLLM_BARE, n=2, max_tokens=50, **options))


def writes(index, *texts, after=0):
    """Two tokens a chunk, each with that choice's own running count."""
    numbered = enumerate(texts, after + 1)
    return [chunk({"content": text}, index=index, usage=counts(2 * number)) for number, text in numbered]


def answers(text):
    return stream(text, end=usage_chunk(counts(3)) + DONE)


def usage_in(data):
    chunks = [json.loads(data)] if data.startswith(b"{") else events(data)
    (usage,) = [each["usage"] for each in chunks if each.get("usage")]
    return usage


@either_way
def test_each_choice_goes_on_from_its_own_reasoning(streamed):
    exchange = budgeted(streamed)
    data = answer(exchange, *writes(1, "c", " d", " late", " later"), *writes(0, "a", " b", " unsent"))
    data += answer(exchange, answers("One.")) + answer(exchange, answers("Two.")) + exchange.close()
    assert read(data, 0) == ("a b", "One.", [], "stop")
    assert read(data, 1) == ("c d", "Two.", [], "stop")
    seconds = bodies(exchange)[1:]
    assert [body["messages"][-1]["reasoning"] for body in seconds] == ["a b", "c d"]
    assert [(body["n"], body["max_tokens"]) for body in seconds] == [(1, 46), (1, 46)]
    assert usage_in(data)["completion_tokens"] == 8 + 4 + 3 + 3
    assert usage_in(data)["prompt_tokens"] == 3 * 100
    assert exchange.recovery_tokens == 3 + 3


def test_a_whole_reply_lists_its_choices_in_order():
    exchange = budgeted(streamed=False)
    answer(exchange, *writes(1, "c", " d"), *writes(0, "a", " b"))
    answer(exchange, answers("One."))
    answer(exchange, answers("Two."))
    assert [choice["index"] for choice in json.loads(exchange.close())["choices"]] == [0, 1]


@either_way
def test_a_choice_within_its_budget_is_left_to_end(streamed):
    exchange = budgeted(streamed)
    first = *writes(1, "c", " d"), *writes(0, "a</think>", "One", " more."), chunk({}, "stop", usage=counts(7))
    data = answer(exchange, *first, *writes(1, " late", after=2))
    data += answer(exchange, answers("Two.")) + exchange.close()
    assert read(data, 0) == ("a", "One more.", [], "stop")
    assert read(data, 1) == ("c d", "Two.", [], "stop")
    assert exchange.attempts == 2


@either_way
def test_if_the_engine_refuses_to_continue_one_no_other_is_tried(streamed):
    exchange = budgeted(streamed)
    data = answer(exchange, *writes(0, "a", " b"), *writes(1, "c", " d")) + answer(exchange, BUSY, status=503)
    assert exchange.next_attempt() is None
    assert b"did not continue the reply" in data + exchange.close()
    assert exchange.outcome == "engine_error"


def test_choices_that_lack_different_things_are_both_mended():
    broken = "Hm.</think>" + OPENS + kimi_call(arguments='{"city" "Oslo" 3 ]') + CLOSES
    replies = whole("Hm.</think>", broken), whole("Sunny."), whole(CALL)
    exchange, data = converse(plan("", VLLM_BARE, n=2, tools=TOOLS), *replies)
    assert read(data, 0)[1] == "Sunny."
    assert [call[1] for call in read(data, 1)[2]] == ["get_weather"]
    assert exchange.notes == {"retried_empty_answer", "retried_bad_call"}
