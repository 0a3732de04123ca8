"""The usage of a stream that the sidecar ends, before the engine has sent its own."""

import json

import pytest

from sidecar.apis.messages import MessagesApi
from sidecar.exchange import Purpose
from tests.planner.planning import BARE, VLLM_BARE, engine, plan
from tests.reply.wire import DONE, answer, begin, bodies, chunk, events, read, stream, usage_chunk

USAGE = {"stream": True, "stream_options": {"include_usage": True}}
TEXTS = ("So it is.", "</think>", "One two three", " four five six", " seven END eight", " nine")
CACHED = {"prompt_tokens_details": {"cached_tokens": 64}}


def counts(completion, **more):
    return {"prompt_tokens": 100, "completion_tokens": completion, "total_tokens": 100 + completion, **more}


def counted(texts):
    """Four tokens a chunk, with the cached ones in the first chunk alone, as vLLM has them."""
    chunks = [chunk({"content": text}, usage=counts(4 * number)) for number, text in enumerate(texts, 1)]
    return [chunk({"role": "assistant", "content": ""}, usage=counts(0, **CACHED)), *chunks]


def usages_in(data):
    return [each["usage"] for each in events(data) if each.get("usage")]


@pytest.mark.parametrize("read_size", [7, 100_000, None])
def test_at_a_stop_string_the_counts_are_the_engines(read_size):
    exchange, sent = begin(plan(on=VLLM_BARE, stop="END", **USAGE)), b"".join(counted(TEXTS))
    reads = [sent[at : at + read_size] for at in range(0, len(sent), read_size)] if read_size else counted(TEXTS)
    data = answer(exchange, *reads) + exchange.close()
    assert bodies(exchange)[0]["stream_options"]["continuous_usage_stats"] is True
    assert read(data)[1] == "One two three four five six seven "
    assert usages_in(data) == [counts(20, **CACHED, completion_tokens_details={"reasoning_tokens": 3})]


def test_a_stream_that_ends_by_itself_has_its_usage_once():
    exchange = begin(plan(on=VLLM_BARE, stop="END", **USAGE))
    data = answer(exchange, *counted(TEXTS[:3]), chunk({}, "stop", usage=counts(13)), usage_chunk(counts(13)), DONE)
    assert [usage["completion_tokens"] for usage in usages_in(data + exchange.close())] == [13]


def test_a_client_that_asks_for_the_counts_in_every_chunk_gets_them():
    options = {"include_usage": True, "continuous_usage_stats": True}
    exchange = begin(plan(on=VLLM_BARE, stop="END", stream=True, stream_options=options))
    usages = usages_in(answer(exchange, *counted(TEXTS)) + exchange.close())
    assert len(usages) > 3
    assert (usages[-1]["completion_tokens"], usages[-1]["prompt_tokens_details"]) == (20, {"cached_tokens": 64})


def test_other_streams_do_not_cost_the_engine_running_counts():
    for fields in (USAGE, {"stream": True, "stop": "END"}):
        assert b"continuous_usage_stats" not in begin(plan(**fields)).next_attempt().body


def test_without_running_counts_the_tokenizer_counts_the_answer():
    exchange = begin(plan(on=VLLM_BARE, stop="END", **USAGE))
    (usage,) = usages_in(answer(exchange, *(chunk({"content": text}) for text in TEXTS)) + exchange.close())
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (10, 3 + 7)


@pytest.mark.parametrize("status", [None, 500])
def test_a_prompt_that_the_engine_does_not_count_is_estimated(status):
    messages = [{"role": "user", "content": "the " * 100_000}]
    exchange = begin(plan(on=VLLM_BARE, stop="END", messages=messages, **USAGE))
    exchange.next_attempt()
    exchange.engine_head(200, streamed=True)
    data = exchange.feed(stream(*TEXTS)) + exchange.end_attempt()
    while attempt := exchange.next_attempt():
        assert attempt.purpose is Purpose.COUNT
        if status:
            exchange.engine_head(status, streamed=False)
        data += exchange.end_attempt(None if status else "too slow")
    (usage,) = usages_in(data + exchange.close())
    assert usage["prompt_tokens"] == pytest.approx(100_000, rel=0.01)
    assert "tokens_estimated" in exchange.notes


def test_both_places_for_the_reasoning_tokens_agree_after_a_second_generation():
    exchange = begin(plan("on_loop watch", BARE))
    answer(exchange, *[chunk({"content": f" {word}"}) for word in ["Wait,", "let", "me", "check", "that."] * 400])
    answer(exchange, stream("Hello", end=usage_chunk(counts(2, reasoning_tokens=0)) + DONE))
    usage = json.loads(exchange.close())["usage"]
    assert usage["reasoning_tokens"] == usage["completion_tokens_details"]["reasoning_tokens"] > 100


@pytest.mark.parametrize("first_has_counts", [True, False])
def test_a_message_begins_with_its_input_tokens(first_has_counts):
    chunks = counted(TEXTS)
    if not first_has_counts:
        chunks[0] = chunk({"role": "assistant", "content": ""})
    exchange = begin(plan(on=VLLM_BARE, **USAGE), api=MessagesApi())
    first, *_, last, _ = events(
        answer(exchange, *chunks, chunk({}, "stop"), usage_chunk(counts(25)), DONE) + exchange.close()
    )
    usage = first["message"]["usage"]
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == 100
    assert last["usage"]["output_tokens"] == 25


def test_after_a_loop_the_cached_tokens_are_kept_if_the_engine_reports_them():
    exchange = begin(plan(on=engine("vllm", reports_cached_tokens=True), **USAGE))
    data = answer(exchange, *counted([f" {word}" for word in ["Wait,", "let", "me", "check", "that."] * 400]))
    data += answer(exchange, stream("Hello", end=usage_chunk(counts(2)) + DONE)) + exchange.close()
    assert bodies(exchange)[0]["stream_options"]["continuous_usage_stats"] is True
    assert "loop_closed" in exchange.notes
    assert [usage["prompt_tokens_details"] for usage in usages_in(data)] == [{"cached_tokens": 64}]


def test_a_count_of_more_tokens_than_were_allowed_does_not_cost_the_answer():
    """Here each token holds six words, and the tokenizer makes one token of each word."""
    exchange = begin(plan(on=VLLM_BARE, max_tokens=300, **USAGE))
    data = answer(exchange, *[chunk({"content": " Wait, let me check that again."})] * 290)
    data += answer(exchange, stream("Hello", end=usage_chunk(counts(2)) + DONE)) + exchange.close()
    assert read(data)[1] == "Hello"
    assert [usage["completion_tokens"] for usage in usages_in(data)] == [192 + 2]
