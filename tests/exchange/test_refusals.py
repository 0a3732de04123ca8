"""The engine refuses a request before any output, and the sidecar finds out whether that was its own doing."""

import json

import pytest

from sidecar.engines import Overflow, Refusal
from sidecar.errors import EngineError
from sidecar.exchange import Head, Purpose
from tests.planner.planning import CALL, PARSING, TOOLS, plan, tool
from tests.reply.wire import DONE, answer, begin, bodies, converse, event, events, read, stream, whole

TOO_MUCH = (
    "Requested token count exceeds the model's maximum context length. This model's maximum context length is 4096 "
    "tokens on this server. You requested a total of 6096 tokens: 2096 tokens from the input messages and 4000 tokens "
    "for the completion."
)
TOO_LONG = "Input length (10009 tokens) exceeds the maximum allowed length (4090 tokens)."
NO_GRAMMAR = "Failed to compile structural_tag grammar"


def refusal(message, status=400):
    return status, json.dumps({"error": {"message": message, "code": status}}).encode()


def in_stream(message):
    return event({"error": {"message": message, "code": 400}}) + DONE


def required(rules="", **fields):
    return plan(rules, PARSING, **{"tools": TOOLS, "tool_choice": "required", **fields})


def has_tag(body):
    return body.get("response_format", {}).get("type") == "structural_tag"


@pytest.mark.parametrize(
    ("message", "prompt", "context"),
    [
        (TOO_MUCH, 2096, 4096),
        (TOO_LONG, 10009, 4090),
        ("The input (5000 tokens) is longer than the model's context length (4096 tokens).", 5000, 4096),
        ("max_completion_tokens is too large: 9999.This model supports at most 4096 completion tokens.", None, 4096),
        ("This model's maximum context length is 2048 tokens. Your prompt has at least 2049 input tokens", 2049, 2048),
        ("max_tokens=9000 cannot be greater than max_model_len=max_total_tokens=2048.", None, 2048),
        ("You passed 49 input tokens and requested 2000 output tokens. The context length is only 2048", 49, 2048),
        ("The maximum context length is 2048 tokens. 90000 characters (the bound for 2048 input tokens)", None, 2048),
    ],
)
def test_an_overflow_is_read_in_each_engines_words(message, prompt, context):
    assert Refusal(400, message).overflow == Overflow(prompt, context)


@pytest.mark.parametrize(("rules", "fields"), [("", {"max_tokens": 4000}), ("default max_tokens 4000", {})])
def test_a_length_that_does_not_fit_is_left_to_the_engine(rules, fields):
    exchange, data = converse(plan(rules, **fields), refusal(TOO_MUCH), whole("</think>Hi"))
    assert [body.get("max_tokens") for body in bodies(exchange)] == [4000, None]
    assert (read(data)[1], exchange.notes, exchange.outcome) == ("Hi", {"length_fitted"}, "ok")


def test_a_prompt_that_is_too_long_by_itself_is_not_sent_again():
    exchange, data = converse(plan(max_tokens=4000), refusal(TOO_LONG))
    assert (exchange.client_head, json.loads(data)["error"]["message"]) == (Head(400, False), TOO_LONG)


def test_a_second_try_gets_what_is_left_of_the_fitted_length_and_obeys_limits():
    replies = (refusal(TOO_MUCH), whole({"reasoning_content": "Hm."}), whole(CALL))
    assert bodies(converse(required(max_tokens=4000), *replies)[0])[2]["max_tokens"] == 4096 - 2096 - 4
    limited = required("when thinking off { limit max_tokens 100 }", max_tokens=4000)
    assert bodies(converse(limited, *replies)[0])[2]["max_tokens"] == 100


def test_a_second_try_is_rendered_like_the_first():
    tokens, call = b'{"tokens": [1, 2]}', CALL.replace("get_weather", "files/read")
    exchange, data = converse(
        required(tools=[tool("files/read")]), tokens, whole({"reasoning_content": "Hm."}), tokens, whole(call)
    )
    purposes = [attempt.purpose for attempt in exchange.sent]
    assert purposes == [Purpose.RENDER, Purpose.ANSWER, Purpose.RENDER, Purpose.RECOVER]
    assert ("tools" in bodies(exchange)[3], read(data)[2][0][1]) == (False, "files/read")


@pytest.mark.parametrize("first", [refusal(NO_GRAMMAR), refusal("", 500), in_stream(NO_GRAMMAR)])
def test_a_refused_tag_is_left_out_and_the_client_sees_nothing_of_it(first):
    exchange, data = converse(required(stream=True), first, stream(CALL))
    assert [has_tag(body) for body in bodies(exchange)] == [True, False]
    assert (read(data)[3], b"error" in data, data.count(b"[DONE]")) == ("tool_calls", False, 1)
    assert (exchange.notes, exchange.outcome) == ({"resent", "without_tag"}, "markup_recovered")


def test_a_refused_default_is_left_out():
    exchange, _ = converse(plan("default min_p 0.1"), refusal("min_p is not supported here"), whole("</think>a"))
    assert [body.get("min_p") for body in bodies(exchange)] == [0.1, None]


@pytest.mark.parametrize("rules", ["force min_p 0.1", "limit min_p 0.1"])
def test_what_a_force_or_a_limit_wrote_is_never_left_out(rules):
    exchange = begin(plan(rules, min_p=0.5))
    refuse_all(exchange, refusal("min_p is not supported here"))
    assert {body["min_p"] for body in bodies(exchange)} == {0.1}
    assert exchange.client_head.status == 400


@pytest.mark.parametrize("status", [401, 404, 429, 503])
def test_a_refusal_that_is_not_about_the_request_is_passed_on(status):
    exchange, _ = converse(required(), refusal(NO_GRAMMAR, status))
    assert exchange.client_head == Head(status, False)


def refuse_all(exchange, *messages):
    """Refuses each attempt with the next message, or the last."""
    messages, written = list(messages), b""
    while attempt := exchange.next_attempt():
        exchange.sent.append(attempt)
        reply = messages.pop(0) if len(messages) > 1 else messages[0]
        status, data = reply if isinstance(reply, tuple) else (200, reply)
        exchange.engine_head(status, streamed=status == 200)
        written += exchange.feed(data) + exchange.end_attempt()
    return written + exchange.close()


@pytest.mark.parametrize(
    "messages", [("unknown role", "no parser"), (NO_GRAMMAR, "unknown role"), (NO_GRAMMAR, "unknown role", "no parser")]
)
def test_the_client_is_told_the_error_that_is_about_its_own_request(messages):
    data = refuse_all(begin(required()), *map(refusal, messages))
    assert json.loads(data)["error"]["message"] == "unknown role"


def test_an_error_inside_a_200_stays_there_on_chat():
    exchange = begin(required(stream=True))
    data = refuse_all(exchange, in_stream("unknown role"))
    assert (exchange.client_head, data, exchange.outcome) == (
        Head(200, True),
        in_stream("unknown role"),
        "engine_error",
    )


def test_a_refusal_after_a_heartbeat_becomes_an_error_event():
    exchange = begin(required(stream=True))
    exchange.next_attempt()
    exchange.engine_head(200, streamed=True)
    exchange.heartbeat()
    assert exchange.client_head == Head(200, True)
    assert exchange.feed(in_stream(NO_GRAMMAR)) + exchange.end_attempt() == b""
    assert events(refuse_all(exchange, refusal("unknown role")))[0]["error"]["message"] == "unknown role"


def test_a_connection_that_breaks_before_any_event_is_an_error_of_its_own():
    with pytest.raises(EngineError, match="gone"):
        answer(begin(plan(stream=True)), b": ping\n\n", error="gone")


@pytest.mark.parametrize(
    "message",
    [
        "truncate_prompt_tokens=2047 cannot be greater than max_model_len - max_tokens = 2044.",
        "The maximum context length is 2048 tokens, and you passed 20 input tokens with a wrong option.",
    ],
)
@pytest.mark.parametrize(
    "rules", ["limit max_tokens 4", "force max_tokens 4", "default max_tokens 2\nlimit max_tokens 4"]
)
def test_a_length_is_left_out_only_if_the_context_leaves_less(rules, message):
    exchange = begin(plan(rules))
    refuse_all(exchange, refusal(message))
    assert all(body["max_tokens"] <= 4 for body in bodies(exchange))
    assert exchange.client_head.status == 400


@pytest.mark.parametrize("first", [refusal("busy", 503), refusal("skip_special_tokens is not allowed")])
def test_no_resend_escapes_a_budget_that_the_sidecar_watches(first):
    exchange = begin(plan("structural_tag off\nlimit thinking_budget 3"))
    refuse_all(exchange, first)
    assert all(body["stream"] for body in bodies(exchange))


def test_a_resend_that_leaves_a_budget_to_the_sidecars_watch_is_a_stream():
    exchange = begin(plan("limit thinking_budget 3", PARSING))
    answer(exchange, b'{"tokens": [1, 2]}')
    answer(exchange, refusal("input_ids are not taken here")[1], status=400)
    assert json.loads(exchange.next_attempt().body)["stream"] is True


@pytest.mark.parametrize("status", [400, 500])
def test_a_resend_that_worked_changes_no_later_request(status):
    planned = required(rules="default temperature 0.3")
    refused, _ = converse(planned, refusal("", status), whole(CALL))
    later, _ = converse(planned, whole(CALL))
    assert "resent" in refused.notes
    assert bodies(later) == bodies(refused)[:1]
