"""The SSE around the text: framing, what passes through, and how a stream ends."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.planner.planning import CALL, OPENS, TOOLS, plan
from tests.reply.wire import DONE, USAGE, chunk, event, events, read, rewrite, stream, streaming, usage_chunk, whole

PLAN = plan(tools=TOOLS, stream=True)
UNPARSED = plan(model="acme/unknown", stream=True)
REPLY = stream("Zür", "ich 🌧", "</think>", "Ja.", CALL[:40], CALL[40:])
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_reads_may_end_anywhere(ending):
    data, expected = REPLY.replace(b"\n", ending), rewrite(PLAN, REPLY)[1]
    for at in range(1, len(data)):
        assert rewrite(PLAN, data[:at], data[at:])[1] == expected
    assert rewrite(PLAN, *(data[at : at + 1] for at in range(len(data))))[1] == expected


def test_data_may_lack_its_space_or_span_lines():
    data = REPLY.replace(b"data: {", b"data:{").replace(b',"choices"', b',\ndata: "choices"')
    assert read(rewrite(PLAN, data)[1]) == read(rewrite(PLAN, REPLY)[1])


def test_comments_usage_logprobs_and_unknown_fields_pass_once():
    logprobs = {"content": [{"token": "<", "logprob": float("-inf")}]}
    held = chunk({"content": "a</think>b<", "audio": 1}, row={"logprobs": logprobs, "token_ids": [7]}, extra={"k": 1})
    with_usage = plan(stream=True, stream_options={"include_usage": True})
    _, data = rewrite(with_usage, b": ping\n\n" + held + chunk({}, "stop") + usage_chunk() + DONE)
    for passed in (b": ping\n\n", b"-Infinity", b'"token_ids":[7]', b'"extra":{"k":1}', b'"audio":1'):
        assert data.count(passed) == 1
    assert events(data)[-1]["usage"].items() >= USAGE.items()
    assert read(data)[:2] == ("a", "b<")


def test_lone_surrogates_and_nan_pass_in_a_whole_reply():
    _, data = rewrite(plan(), whole("\ud83d</think>b", row={"logprobs": {"x": float("nan")}}))
    assert read(data)[:2] == ("\ud83d", "b")
    assert b"NaN" in data


@pytest.mark.parametrize("end", [b"", b"data: [DONE]", b"data: [DONE]\n"])
def test_a_missing_done_is_supplied(end):
    exchange, data = rewrite(PLAN, stream("a", end=end))
    assert (data.count(b"[DONE]"), data.endswith(DONE), exchange.outcome) == (1, True, "ok")


@pytest.mark.parametrize("planned", [PLAN, UNPARSED])
def test_a_stream_that_ends_before_its_finish_is_an_error(planned):
    exchange, data = rewrite(planned, chunk({"content": "a</thi"}) + b'data: {"choi')
    assert "".join(read(data)[:2]) == "a</thi"
    assert "before the reply was finished" in events(data)[-1]["error"]["message"]
    assert exchange.outcome == "engine_error"


def test_held_text_comes_before_the_error_when_the_engine_dies():
    exchange = streaming(PLAN)
    data = exchange.feed(chunk({"content": "a</thi"})) + exchange.end_attempt("gone")
    assert (read(data)[0], events(data)[-1]["error"]["message"]) == ("a</thi", "gone")


def test_the_engines_error_event_passes_after_the_held_text():
    error = event({"error": {"message": "timeout", "code": 503}})
    exchange, data = rewrite(PLAN, chunk({"content": "a</thi"}) + error + DONE)
    assert (read(data)[0], exchange.outcome) == ("a</thi", "engine_error")
    assert data.endswith(error + DONE)


def test_a_flat_error_gains_the_member_that_openai_clients_read():
    exchange, data = rewrite(PLAN, b'{"object":"error","message":"too long","code":400}', status=400)
    assert json.loads(data)["error"] == {"message": "too long", "code": 400}
    assert (json.loads(data)["message"], exchange.outcome) == ("too long", "engine_error")


@pytest.mark.parametrize("reply", [REPLY.replace(b"\n", b"\r\n"), whole("a</think>b")])
def test_a_model_with_no_format_passes_byte_for_byte_and_its_markers_are_noticed(reply):
    exchange, data = rewrite(UNPARSED, reply[:33], reply[33:])
    assert (data, exchange.outcome, exchange.notes) == (reply, "ok", {"markers_without_format"})


def test_an_alias_is_echoed_on_routes_that_are_not_parsed():
    planned = plan('alias "fast" = "big" {}', route="/v1/messages", model="fast", stream=True)
    start = b"event: message_start\n" + event({"message": {"model": "big"}})
    text = b"event: content_block_delta\n" + event({"delta": {"text": '"model":"big"'}})
    assert rewrite(planned, start + text)[1] == start.replace(b"big", b"fast") + text


TEXTS = st.sampled_from(
    ["a", " b", "\n", " ", "é", '"', "\\", "<", "</think>", "</thi", "nk>", OPENS, CALL, '"},"x":"', ""]
)


@seeded
@given(st.lists(TEXTS, max_size=8).map("".join), st.lists(st.integers(0, 300)), st.sampled_from(["stop", "length"]))
def test_any_split_gives_what_no_streaming_gives(text, cuts, finish):
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text)])]
    streamed, data = rewrite(PLAN, stream(*pieces, finish=finish))
    unstreamed, expected = rewrite(plan(tools=TOOLS), whole(text, finish=finish))
    assert (read(data), streamed.outcome) == (read(expected), unstreamed.outcome)
