"""A required call that did not come is asked for once more, and delivered in the same reply."""

import json

import pytest

from tests.request.planning import BARE, CALL, PARSING, TOOLS, VLLM_PARSING, plan
from tests.response.wire import DONE, chunk, events, read, rewrite, stream, usage_chunk, whole

OSLO = ("functions.get_weather:0", "get_weather", '{"city": "Oslo"}')
THOUGHT = {"reasoning_content": "Hm."}
BOTH_TRIES = {"prompt_tokens": 20, "completion_tokens": 8, "total_tokens": 28}


def required(rules="", on=PARSING, **fields):
    return plan(rules, on, tools=TOOLS, tool_choice="required", **fields)


def again(rewriter, reply):
    rewriter.resume()
    return rewriter.feed(reply) + rewriter.end()


def test_a_whole_reply():
    rewriter, first = rewrite(required(max_tokens=50), whole(THOUGHT))
    asked = json.loads(rewriter.retry)
    assert (first, asked["chat_template_kwargs"]["thinking"], asked["max_tokens"]) == (b"", False, 46)
    assert asked["require_reasoning"] is False
    data = again(rewriter, whole(CALL))
    assert read(data) == ("Hm.", "", [OSLO], "tool_calls")
    assert (json.loads(data)["usage"], rewriter.notes, rewriter.retry) == (BOTH_TRIES, {"retried"}, None)


@pytest.mark.parametrize("wants_usage", [True, False])
def test_a_stream_has_one_id_role_finish_and_end(wants_usage):
    options = {"stream_options": {"include_usage": True}} if wants_usage else {}
    planned = required(max_completion_tokens=50, stream=True, **options)
    assert json.loads(planned.body)["stream_options"] == {"include_usage": True}
    rewriter, data = rewrite(planned, stream(THOUGHT, end=usage_chunk() + DONE))
    assert json.loads(rewriter.retry)["max_completion_tokens"] == 46
    data += again(rewriter, stream(CALL, end=usage_chunk() + DONE).replace(b'"id":"a"', b'"id":"b"'))
    assert read(data) == ("Hm.", "", [OSLO], "tool_calls")
    assert (data.count(b"[DONE]"), data.count(b'"role"'), {each["id"] for each in events(data)}) == (1, 1, {"a"})
    assert [each["usage"] for each in events(data) if "usage" in each] == [BOTH_TRIES] * wants_usage


def test_only_the_choices_without_a_call_are_asked_for():
    first = chunk({"content": CALL}) + chunk(THOUGHT, index=1) + chunk({}, "stop") + chunk({}, "stop", index=1) + DONE
    for streamed, replies in ((True, (first, stream(CALL))), (False, (whole(CALL, THOUGHT), whole(CALL)))):
        rewriter, data = rewrite(required(n=2, stream=streamed), replies[0])
        assert json.loads(rewriter.retry)["n"] == 1
        data += again(rewriter, replies[1])
        assert [read(data, index) for index in (0, 1)] == [(text, "", [OSLO], "tool_calls") for text in ("", "Hm.")]


@pytest.mark.parametrize("reply", [whole(THOUGHT), stream(THOUGHT)])
def test_the_first_reply_stands_if_the_engine_refuses_the_second(reply):
    rewriter, data = rewrite(required(), reply)
    assert read(data + rewriter.give_up()) == ("Hm.", "", [], "stop")
    assert (rewriter.outcome, rewriter.notes) == ("required_call_missing", {"retried", "retry_failed"})


@pytest.mark.parametrize("shape", [whole, stream])
def test_it_is_asked_only_once(shape):
    rewriter, data = rewrite(required(), shape(THOUGHT))
    assert read(data + again(rewriter, shape(""))) == ("Hm.", "", [], "stop")
    assert (rewriter.retry, rewriter.outcome) == (None, "required_call_missing")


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
    rewriter, data = rewrite(planned, whole(THOUGHT, finish=finish))
    assert (rewriter.retry, rewriter.outcome, read(data)[3]) == (None, outcome, finish)


@pytest.mark.parametrize(
    ("on", "first", "message"),
    [(VLLM_PARSING, THOUGHT, {"content": "", "reasoning": "Hm."}), (BARE, "Hm.", {"content": "Hm.</think>"})],
)
def test_a_model_with_no_switch_is_continued_with_its_reasoning_closed(on, first, message):
    rewriter, _ = rewrite(required("native_thinking always", on), whole(first))
    asked = json.loads(rewriter.retry)
    assert (asked["messages"][-1], asked["continue_final_message"]) == ({"role": "assistant", **message}, True)
    assert "</think>" not in json.dumps(asked["response_format"])
    assert read(again(rewriter, whole(CALL))) == ("Hm.", "", [OSLO], "tool_calls")


@pytest.mark.parametrize("reply", [whole, stream])
def test_a_second_try_does_not_repeat_the_content(reply):
    rewriter, data = rewrite(required(stream=reply is stream), reply("Hello"))
    assert read(data + again(rewriter, reply("Hello" + CALL))) == ("", "Hello", [OSLO], "tool_calls")
