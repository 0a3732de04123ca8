"""A required call that did not come, or came with bad arguments, is asked for once more, in the same reply."""

import dataclasses
import json

import pytest

from sidecar.planner.plan import Retry
from sidecar.recovery import BAD_CALL
from tests.planner.planning import BARE, CALL, CLOSES, OPENS, PARSING, TOOLS, VLLM_PARSING, kimi_call, plan
from tests.reply.wire import (
    DONE,
    answer,
    begin,
    bodies,
    chunk,
    converse,
    event,
    events,
    read,
    stream,
    usage_chunk,
    whole,
)

OSLO = ("functions.get_weather:0", "get_weather", '{"city": "Oslo"}')
THOUGHT = {"reasoning_content": "Hm."}
BOTH_TRIES = {"prompt_tokens": 20, "completion_tokens": 8, "total_tokens": 28}
BOTH_TRIES["completion_tokens_details"] = {"reasoning_tokens": 4}
MISSING = b"requires a tool call"
BUSY = (503, b'{"message": "busy"}')


def required(rules="", on=PARSING, **fields):
    return plan(rules, on, tools=TOOLS, tool_choice="required", **fields)


def test_a_whole_reply():
    exchange, data = converse(required(max_tokens=50), whole(THOUGHT), whole(CALL))
    asked = bodies(exchange)[1]
    assert (asked["chat_template_kwargs"]["thinking"], asked["max_tokens"]) == (False, 46)
    assert asked["require_reasoning"] is False
    assert read(data) == ("Hm.", "", [OSLO], "tool_calls")
    assert (json.loads(data)["usage"], exchange.notes) == (BOTH_TRIES, {"retried"})


@pytest.mark.parametrize("wants_usage", [True, False])
def test_a_stream_has_one_id_role_finish_and_end(wants_usage):
    options = {"stream_options": {"include_usage": True}} if wants_usage else {}
    second = stream(CALL, end=usage_chunk() + DONE).replace(b'"id":"a"', b'"id":"b"')
    planned = required(max_completion_tokens=50, stream=True, **options)
    exchange, data = converse(planned, stream(THOUGHT, end=usage_chunk() + DONE), second)
    first, again = bodies(exchange)
    assert (first["stream_options"], again["max_completion_tokens"]) == ({"include_usage": True}, 46)
    assert read(data) == ("Hm.", "", [OSLO], "tool_calls")
    assert (data.count(b"[DONE]"), data.count(b'"role"'), {each["id"] for each in events(data)}) == (1, 1, {"a"})
    assert [each["usage"] for each in events(data) if "usage" in each] == [BOTH_TRIES] * wants_usage


def test_only_the_choices_without_a_call_are_asked_for():
    first = chunk({"content": CALL}) + chunk(THOUGHT, index=1) + chunk({}, "stop") + chunk({}, "stop", index=1) + DONE
    for streamed, replies in ((True, (first, stream(CALL))), (False, (whole(CALL, THOUGHT), whole(CALL)))):
        exchange, data = converse(required(n=2, stream=streamed), *replies)
        assert bodies(exchange)[1]["n"] == 1
        assert [read(data, index) for index in (0, 1)] == [(text, "", [OSLO], "tool_calls") for text in ("", "Hm.")]


@pytest.mark.parametrize("first", [whole(THOUGHT), stream(THOUGHT)])
@pytest.mark.parametrize(
    "second", [BUSY, event({"error": {"message": "busy", "code": 503}}), b"{}", chunk({"content": OPENS})]
)
def test_the_call_is_reported_missing_if_the_second_fails(first, second):
    exchange, data = converse(required(), first, second)
    assert MISSING in data
    assert (exchange.outcome, exchange.notes) == ("required_call_missing", {"retried", "retry_failed"})


def test_the_call_is_reported_missing_if_the_connection_breaks_during_the_second():
    exchange = begin(required(stream=True))
    data = answer(exchange, stream(THOUGHT)) + answer(exchange, chunk({"content": OPENS}), error="gone")
    data += exchange.close()
    assert read(data) == ("Hm.", "", [], "error")
    assert MISSING in data


@pytest.mark.parametrize("shape", [whole, stream])
def test_it_is_asked_only_once(shape):
    exchange, data = converse(required(), shape(THOUGHT), shape(""))
    assert (MISSING in data, exchange.outcome) == (True, "required_call_missing")


@pytest.mark.parametrize(
    ("planned", "finish", "outcome"),
    [
        (required("on_missing_call pass"), "stop", "required_call_missing"),
        (required(max_tokens=4), "stop", "required_call_missing"),
        (required(thinking=False), "stop", "required_call_missing"),
        (required("native_thinking always"), "stop", "required_call_missing"),  # SGLang's gate would wait again
        (required(), "length", "length_in_reasoning"),
    ],
)
def test_no_second_try(planned, finish, outcome):
    exchange, data = converse(planned, whole(THOUGHT, finish=finish))
    assert (exchange.outcome, exchange.attempts) == (outcome, 1)
    assert MISSING in data or read(data)[3] == finish


@pytest.mark.parametrize(
    ("on", "first", "message"),
    [(VLLM_PARSING, THOUGHT, {"content": "", "reasoning": "Hm."}), (BARE, "Hm.", {"content": "Hm.</think>"})],
)
def test_a_model_with_no_switch_is_continued_with_its_reasoning_closed(on, first, message):
    exchange, data = converse(required("native_thinking always", on), whole(first), whole(CALL))
    asked = bodies(exchange)[1]
    assert (asked["messages"][-1], asked["continue_final_message"]) == ({"role": "assistant", **message}, True)
    assert "</think>" not in json.dumps(asked["response_format"])
    assert read(data) == ("Hm.", "", [OSLO], "tool_calls")


@pytest.mark.parametrize("reply", [whole, stream])
def test_a_second_try_does_not_repeat_the_content(reply):
    _, data = converse(required(stream=reply is stream), reply("Hello"), reply("Hello" + CALL))
    assert read(data) == ("", "Hello", [OSLO], "tool_calls")


@pytest.mark.parametrize("shape", [whole, stream])
@pytest.mark.parametrize(
    "asked", [{"logprobs": True}, {"prompt_logprobs": 0}, {"return_token_ids": True}, {"return_sampling_mask": True}]
)
def test_a_request_for_the_details_of_its_tokens_gets_one_generation(shape, asked):
    planned = plan(on=PARSING, stream=shape is stream, **asked)
    exchange, data = converse(planned, shape(THOUGHT))
    assert planned.retry is None
    assert (exchange.attempts, read(data)) == (1, ("Hm.", "", [], "stop"))


def calls(*cities):
    arguments = (json.dumps({"city": city} if city else {}) for city in cities)
    return OPENS + "".join(kimi_call(arguments=each, index=index) for index, each in enumerate(arguments)) + CLOSES


def checked():
    """A plan whose tag, like any that cannot enforce a keyword, leaves `required` to a check."""
    planned = required(on=BARE, thinking=False)
    parse_options = dataclasses.replace(
        planned.parse_options, check_arguments=lambda name, arguments: None if "city" in arguments else "required"
    )
    return dataclasses.replace(planned, parse_options=parse_options, retry=Retry(None, frozenset({BAD_CALL})))


@pytest.mark.parametrize("shape", [whole, stream])
@pytest.mark.parametrize(
    ("rewritten", "cities", "outcome"),
    [
        ("Rome", ["Oslo", "Rome", "Bern"], "ok"),
        (None, ["Oslo", None, "Bern"], "call_invalid"),
        ("Oslo", ["Oslo", None, "Bern"], "call_invalid"),  # it would be run twice
    ],
)
def test_an_invalid_call_is_written_again_in_its_place(shape, rewritten, cities, outcome):
    exchange, data = converse(checked(), shape(calls("Oslo", None, "Bern")), shape(calls(rewritten)))
    _, _, made, finish = read(data)
    assert [json.loads(arguments).get("city") for _, _, arguments in made] == cities
    assert ([call_id[-1] for call_id, _, _ in made], finish, exchange.outcome) == (list("012"), "tool_calls", outcome)
