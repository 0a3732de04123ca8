"""A turn that would end unusable gets one more generation, which goes on from what the client has been sent."""

import json
from pathlib import Path

import pytest

from sidecar.engines import Engine, Histories, Shape
from sidecar.exchange import Exchange, Purpose
from sidecar.planner.plan import Streaming
from sidecar.recovery import BAD_CALL
from tests.planner.planning import (
    BARE,
    CALL,
    CLOSES,
    OPENS,
    PARSING,
    TOOLS,
    VLLM_BARE,
    VLLM_PARSING,
    engine,
    kimi_call,
    plan,
)
from tests.reply.model import take_turn
from tests.reply.wire import (
    DONE,
    answer,
    begin,
    bodies,
    chunk,
    converse,
    events,
    piece,
    read,
    stream,
    usage_chunk,
    whole,
)

OSLO = ("functions.get_weather:0", "get_weather", '{"city": "Oslo"}')
BROKEN = OPENS + kimi_call(arguments='{"city" "Oslo" 3 ]') + CLOSES
BUSY = (503, b'{"message": "busy"}')
AGAIN = "Wait, let me check that again."
USAGE = {"stream_options": {"include_usage": True}}
shapes = pytest.mark.parametrize("shape", [whole, stream])


def planned(shape, rules="", on=VLLM_BARE, **fields):
    return plan(rules, on, stream=shape is stream, **fields)


def resumed_turn(exchange):
    asked = bodies(exchange)[-1]
    assert asked["continue_final_message"] is True
    return asked["messages"][-1]


def usage_in(data):
    chunks = [json.loads(data)] if data.startswith(b"{") else events(data)
    (usage,) = [each["usage"] for each in chunks if each.get("usage")]
    return usage


@shapes
@pytest.mark.parametrize("first", ["Hm.", "Hm.</think>", "Hm.</think>\n\n"])
def test_an_empty_answer_is_asked_for(shape, first):
    exchange, data = converse(planned(shape, max_tokens=50), shape(first), shape("Hello"))
    assert (read(data), exchange.outcome) == (("Hm.", "Hello", [], "stop"), "ok")
    assert resumed_turn(exchange) == {"role": "assistant", "content": "", "reasoning": "Hm."}
    assert bodies(exchange)[1]["max_tokens"] < 50
    assert "retried_empty_answer" in exchange.notes


@shapes
@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize(
    ("second", "expected"),
    [("</think>\n\nHello", "Hello"), ("<think>More.</think>Hello", "Hello"), ("So.</think>\n\nHello", "So.\n\nHello")],
)
def test_a_second_generation_puts_no_reasoning_marker_in_the_answer(shape, tools, second, expected):
    _, data = converse(planned(shape, tools=tools), shape("Hm."), shape(second))
    assert read(data)[:2] == ("Hm.", expected)


@shapes
@pytest.mark.parametrize(("second", "outcome"), [("</think>Hi", "ok"), ("Still hm.</think>Hi", "markup_in_answer")])
def test_a_second_generation_that_thinks_on_in_its_answer_is_reported(shape, second, outcome):
    assert converse(planned(shape), shape("Hm.</think>"), shape(second))[0].outcome == outcome


@shapes
@pytest.mark.parametrize(("answer", "outcome"), [("Hi", "ok"), ('Hi"}' + CLOSES, "markup_in_answer")])
def test_with_mends_off_a_marker_that_stays_in_the_answer_is_reported(shape, answer, outcome):
    exchange, data = converse(planned(shape, "mend_calls off", tools=TOOLS), shape("Hm.</think>" + answer))
    assert read(data)[1] == answer
    assert exchange.outcome == outcome


def test_behind_sglangs_gate_the_prompt_is_rendered_with_the_reasoning_closed():
    tokens = b'{"tokens": [1, 2]}'
    exchange, data = converse(plan(on=PARSING), whole({"reasoning_content": "Hm."}), tokens, whole("Hello"))
    _, rendering, second = bodies(exchange)
    assert rendering["messages"][-1]["content"] == "Hm.</think>"
    assert (second["input_ids"], second["chat_template_kwargs"]["thinking"]) == ([1, 2], False)
    assert read(data)[:2] == ("Hm.", "Hello")


@shapes
@pytest.mark.parametrize("second", ["", "\n\n", "</think>", "<think>More.", BUSY])
def test_if_no_answer_comes_the_reply_is_what_it_was(shape, second):
    exchange, data = converse(planned(shape), shape("Hm."), second if second is BUSY else shape(second))
    assert (read(data), exchange.notes >= {"retry_failed", "empty_answer"}) == (("Hm.", "", [], "stop"), True)
    assert exchange.outcome == "empty_answer"


@pytest.mark.parametrize(
    ("fields", "reply"),
    [
        ({"rules": "on_empty_answer pass"}, whole("Hm.")),
        ({"thinking": False}, whole("")),
        ({"stop_token_ids": [7]}, whole("Hm.")),
        ({"stop": "</think>"}, whole("Hm.", row={"stop_reason": "</think>"})),
        ({"max_tokens": 4}, whole("Hm.")),
        ({}, whole("Hm.", finish="length")),
    ],
)
def test_an_empty_answer_that_is_left_as_it_is(fields, reply):
    exchange, data = converse(planned(whole, **fields), reply)
    assert (len(exchange.sent), read(data)[1]) == (1, "")


def looping(rounds=400):
    return [chunk({"content": text}) for text in ("So.", *[f" {word}" for word in AGAIN.split()] * rounds)]


@pytest.mark.parametrize("on", [VLLM_BARE, BARE])
def test_a_loop_is_closed_and_the_model_answers(on):
    exchange = begin(planned(stream, on=on, max_tokens=2000, **USAGE))
    data = answer(exchange, *looping()) + answer(exchange, stream("Hello", end=usage_chunk() + DONE))
    reasoning, content, _, finish = read(data + exchange.close())
    words = len(reasoning.split())
    assert (content, finish, words < 900, "loop_closed" in exchange.notes) == ("Hello", "stop", True, True)
    assert json.dumps(resumed_turn(exchange)).count("check") == 1
    assert bodies(exchange)[1]["max_tokens"] == 2000 - words
    assert exchange.usage == (20, words + 4, words)


@shapes
@pytest.mark.parametrize(
    ("second", "error", "status"),
    [
        (BUSY, None, 503),
        ((429, b"{}"), None, 429),
        ((404, b"{}"), None, 502),
        ((200, chunk({"role": "assistant"})), "gone", 502),
        ((200, chunk({"role": "assistant"}) + b'data: {"error": {"message": "busy", "code": 503}}\n\n'), None, 503),
    ],
)
@pytest.mark.parametrize("rules", ["on_loop watch", "structural_tag off\ndefault thinking_budget 3"])
def test_reasoning_that_was_ended_and_then_not_continued_is_an_error_to_retry(shape, rules, second, error, status):
    exchange = begin(planned(shape, rules))
    data = answer(exchange, *looping()) + answer(exchange, second[1], status=second[0], error=error) + exchange.close()
    last = events(data)[-1] if shape is stream else json.loads(data)
    assert last["error"]["code"] == status
    assert exchange.client_head.status == (200 if shape is stream else status)
    assert b'"length"' not in data
    assert exchange.outcome == "engine_error"


@pytest.mark.parametrize("rules", ["on_loop watch", "structural_tag off\ndefault thinking_budget 3"])
def test_on_an_unknown_engine_no_generation_is_cut(rules):
    exchange = begin(planned(stream, rules, on=Engine()))
    data = answer(exchange, *looping(), chunk({"content": "</think>Hello"}, "stop"), DONE) + exchange.close()
    assert read(data)[1:] == ("Hello", [], "stop")
    assert exchange.attempts == 1


def test_a_template_that_continues_no_turn_gets_a_second_try_with_thinking_off():
    on = engine("vllm", histories=Histories(unfit=frozenset({Shape.CONTINUATION})))
    exchange, data = converse(plan(on=on), whole("Hm."), whole("Hello"))
    second = bodies(exchange)[1]
    assert "continue_final_message" not in second
    assert second["chat_template_kwargs"]["thinking"] is False
    assert read(data)[:2] == ("Hm.", "Hello")


def test_reasoning_too_long_to_keep_is_not_continued_from_its_start():
    exchange, data = converse(planned(stream), stream("Hm, ", "let ", "me ", "see."), max_held=8)
    assert exchange.attempts == 1
    assert read(data)[0] == "Hm, let me see."


def test_a_whole_reply_that_is_fetched_as_a_stream_keeps_to_the_limit_on_replies():
    exchange = begin(planned(whole, "on_loop watch"), max_reply=2000)
    answer(exchange, chunk({"content": "Hm.</think>"}), *[chunk({"content": "A word"})] * 1000, chunk({}, "stop"), DONE)
    assert "--max-reply-mb" in json.loads(exchange.close())["error"]["message"]
    assert exchange.client_head.status == 502


def test_a_loop_in_the_answer_or_under_on_loop_pass_goes_on():
    for fields in ({"thinking": False}, {"rules": "on_loop pass"}):
        exchange = begin(planned(stream, **fields))
        data = answer(exchange, *looping(), chunk({}, "length"), DONE)
        assert ("".join(read(data)[:2]).count("check"), exchange.next_attempt()) == (400, None)


def test_a_whole_reply_that_looped_to_the_end_of_the_context_gets_its_answer():
    exchange, data = converse(planned(whole), whole(f" {AGAIN}" * 400, finish="length"), whole("Hello"))
    assert (read(data)[1:], "stream" in bodies(exchange)[0] and bodies(exchange)[0]["stream"]) == (
        ("Hello", [], "stop"),
        False,
    )


def test_under_a_rule_a_whole_reply_is_watched_as_a_stream():
    exchange = begin(planned(whole, "on_loop watch", max_tokens=2000))
    data = answer(exchange, *looping()) + answer(exchange, stream("Hello", end=usage_chunk() + DONE))
    assert (data, exchange.client_head, exchange.heartbeat()) == (b"", None, b"")
    data = exchange.close()
    assert [body["stream"] for body in bodies(exchange)] == [True, True]
    assert (read(data)[1:], exchange.client_head) == (("Hello", [], "stop"), (200, False))
    assert (json.loads(data)["object"], usage_in(data)["prompt_tokens"]) == ("chat.completion", 20)


def test_a_watched_whole_reply_has_its_errors_as_a_status():
    watched = planned(whole, "on_loop watch")
    exchange = begin(watched)
    answer(exchange, chunk({"content": "So"}), b'data: {"error": {"message": "lost", "code": 500}}\n\n')
    assert (json.loads(exchange.close())["error"]["message"], exchange.client_head) == ("lost", (500, False))

    exchange, _ = converse(watched, BUSY, BUSY)
    assert ([body["stream"] for body in bodies(exchange)], exchange.client_head) == ([True, False], (503, False))


def test_a_watched_whole_reply_stands_if_the_connection_breaks_during_its_second_generation():
    exchange = begin(planned(whole, "on_loop watch"))
    answer(exchange, stream("Hm."))
    answer(exchange, chunk({"role": "assistant"}), error="gone")
    assert (read(exchange.close()), exchange.client_head) == (("Hm.", "", [], "stop"), (200, False))


def test_behind_sglangs_gate_a_tag_holds_the_budget():
    made = plan("default thinking_budget 3", PARSING)
    sent = json.loads(made.body)
    assert (sent["chat_template_kwargs"]["thinking"], sent["separate_reasoning"], made.unmet) == (False, False, ())
    assert '"max_tokens": 3' in json.dumps(made.tag)
    assert "false" not in json.dumps(json.loads(made.prerender.body).get("chat_template_kwargs", {}))


@shapes
def test_where_no_tag_can_the_sidecar_ends_the_reasoning_at_its_budget(shape):
    exchange = begin(planned(shape, "structural_tag off\ndefault thinking_budget 3"))
    data = answer(exchange, *(chunk({"content": f" {word}"}) for word in "abcdef")) + answer(exchange, stream("Hi"))
    reasoning, content, _, _ = read(data + exchange.close())
    assert (reasoning.split(), content, exchange.plan.unmet) == (["a", "b", "c"], "Hi", ())
    assert "budget_closed" in exchange.notes


@shapes
def test_a_bad_call_is_written_again_and_the_client_sees_only_that(shape):
    exchange, data = converse(planned(shape, tools=TOOLS), shape("Hm.</think>Sure." + BROKEN), shape(CALL))
    assert (read(data), exchange.outcome) == (("Hm.", "Sure.", [OSLO], "tool_calls"), "ok")
    assert resumed_turn(exchange) == {"role": "assistant", "content": "Sure.", "reasoning": "Hm."}
    assert bodies(exchange)[1]["response_format"]["type"] == "structural_tag"


@shapes
@pytest.mark.parametrize("second", ["No.", BUSY])
def test_a_bad_call_that_is_not_written_again_comes_as_it_would_have(shape, second):
    first = shape("Hm.</think>Sure." + BROKEN)
    _, unarmed = converse(planned(shape, "on_bad_call pass", tools=TOOLS), first)
    exchange, data = converse(planned(shape, tools=TOOLS), first, second if second is BUSY else shape(second))
    assert (read(data), exchange.outcome) == (read(unarmed), "call_malformed")


@shapes
def test_good_calls_beside_a_bad_one_are_kept_once_and_ids_do_not_repeat(shape):
    rome = kimi_call(arguments='{"city": "Rome"}', index=1)
    first = OPENS + kimi_call() + kimi_call(arguments='{"city" "Rome" 3 ]', index=1) + CLOSES
    replies = shape(first), shape(OPENS + kimi_call() + rome + CLOSES)
    _, content, calls, _ = read(converse(planned(shape, tools=TOOLS, thinking=False), *replies)[1])
    assert (content, [json.loads(call[2])["city"] for call in calls]) == ("", ["Oslo", "Rome"])
    assert len({call[0] for call in calls}) == 2


@pytest.mark.parametrize("arguments", ['{"city" "Oslo" 3 ]', '{"city": "Os'])
def test_a_bad_call_from_the_engines_parser_is_written_again(arguments):
    first = stream(piece(name="get_weather", arguments=arguments), finish="tool_calls")
    second = stream(piece(name="get_weather", arguments=OSLO[2]), finish="tool_calls")
    exchange, data = converse(planned(stream, on=VLLM_PARSING, tools=TOOLS, thinking=False), first, second)
    assert ([call[1:] for call in read(data)[2]], exchange.outcome) == ([OSLO[1:]], "ok")


NAME_ALONE = stream(piece(name="get_weather"), finish="tool_calls")


def test_a_call_whose_arguments_the_engines_parser_lost_is_written_again():
    second = stream(piece(name="get_weather", arguments=OSLO[2]), finish="tool_calls")
    exchange, data = converse(planned(stream, on=VLLM_PARSING, tools=TOOLS, thinking=False), NAME_ALONE, second)
    assert [call[1:] for call in read(data)[2]] == [OSLO[1:]]
    assert exchange.outcome == "ok"


def test_if_it_is_not_written_again_it_comes_with_no_arguments():
    exchange, data = converse(planned(stream, on=VLLM_PARSING, tools=TOOLS, thinking=False), NAME_ALONE, BUSY)
    assert [call[1:] for call in read(data)[2]] == [("get_weather", "{}")]
    assert exchange.outcome == "call_invalid"


def test_a_tool_that_needs_no_arguments_is_called_by_its_name_alone():
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": {"type": "object"}}}]
    exchange, data = converse(planned(stream, on=VLLM_PARSING, tools=tools, thinking=False), NAME_ALONE)
    assert [call[1:] for call in read(data)[2]] == [("get_weather", "{}")]
    assert exchange.outcome == "ok"


@pytest.mark.parametrize(
    ("text", "finish"), [(f"Write {BROKEN} and then wait.", "stop"), (OPENS + kimi_call()[:-30], "length")]
)
def test_neither_an_example_nor_a_call_that_was_cut_off_is_written_again(text, finish):
    exchange, data = converse(planned(whole, tools=TOOLS, thinking=False), whole(text, finish=finish))
    assert (len(exchange.sent), read(data)[2]) == (1, [])


@pytest.mark.parametrize(("on", "member"), [(BARE, "matched_stop"), (VLLM_BARE, "stop_reason")])
def test_in_a_stream_a_stop_string_ends_only_the_answer(on, member):
    exchange = begin(planned(stream, on=on, stop=["END"], **USAGE))
    texts = ["An END here.", "</think>", "Hi E", "ND more", " and more"]
    data = answer(exchange, *(chunk({"content": text}) for text in texts)) + exchange.close()
    assert ("stop" in bodies(exchange)[0], read(data)) == (False, ("An END here.", "Hi ", [], "stop"))
    assert (events(data)[-2]["choices"][0][member], data.count(DONE)) == ("END", 1)
    assert usage_in(data)["prompt_tokens"] == 10


def test_a_stop_string_inside_a_call_ends_nothing():
    _, data = converse(planned(stream, tools=TOOLS, stop="Os"), stream("Hm.</think>So O", CALL))
    assert read(data) == ("Hm.", "So O", [OSLO], "tool_calls")


def test_a_whole_reply_that_a_stop_string_ends_in_its_answer_is_the_engines():
    exchange, data = converse(planned(whole, stop="END"), whole("Hm.</think>Hi ", row={"stop_reason": "END"}))
    assert (bodies(exchange)[0]["stop"], read(data)[:2]) == ("END", ("Hm.", "Hi "))


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (whole("An END here.</think>Hi END more"), ("An END here.", "Hi ", [], "stop")),
        (BUSY, ("An", "", [], "stop")),
    ],
)
def test_a_whole_reply_that_stopped_in_its_reasoning_is_asked_for_again(second, expected):
    exchange, data = converse(planned(whole, stop="END"), whole("An", row={"stop_reason": "END"}), second)
    assert ("stop" in bodies(exchange)[1], read(data)) == (False, expected)


def test_an_empty_content_is_still_text_after_a_second_generation_with_no_answer():
    first = whole({"reasoning_content": "Hm.", "content": ""}, row={"matched_stop": "Hi"})
    exchange, data = converse(
        planned(whole, on=PARSING, stop="Hi"), first, whole({"reasoning_content": "Hm.", "content": "Hi"})
    )
    assert (exchange.attempts, json.loads(data)["choices"][0]["message"]["content"]) == (2, "")


def test_a_whole_reply_that_is_fetched_as_a_stream_has_its_stop_strings_found_like_one():
    exchange, data = converse(planned(whole, "on_loop watch", stop="END"), stream("An END.</think>", "Hi END", " more"))
    assert ("stop" in bodies(exchange)[0], read(data)) == (False, ("An END.", "Hi ", [], "stop"))
    assert planned(whole, stop="END").retry.streaming is Streaming.AS_ASKED


@pytest.mark.parametrize("fields", [{"rules": "stop_applies everywhere"}, {"thinking": False}, {"min_tokens": 5}])
def test_stop_strings_that_stay_with_the_engine(fields):
    assert json.loads(planned(stream, stop=["END"], **fields).body)["stop"] == ["END"]


@pytest.mark.parametrize("has", ["", "reasoning tools"])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_bad_call_brings_no_grammar_to_an_old_vllm_whose_backend_is_not_pinned(has, is_pinned):
    old = engine("vllm", has, version="0.17.1", takes_tags=is_pinned)
    assert (BAD_CALL in planned(whole, on=old, tools=TOOLS).retry.recoveries) == is_pinned


def test_behind_a_gate_that_never_opens_a_required_call_is_asked_for_round_it():
    wrong = engine("vllm", "reasoning tools", version="0.35.0", first_token_in="content")
    exchange = begin(planned(stream, on=wrong, tools=TOOLS, tool_choice="required"))
    data = answer(exchange, *(chunk({"content": text}) for text in ("Hm.", "</think>", "Hello", " there")))
    data += answer(exchange, stream("</think>" + CALL)) + exchange.close()
    assert (read(data), bodies(exchange)[1]["include_reasoning"]) == (("Hm.", "", [OSLO], "tool_calls"), False)


@pytest.mark.parametrize(("on", "expected"), [(BARE, 4), (VLLM_BARE, 3)])
def test_reasoning_tokens_are_counted_as_the_engines_own_parser_would(on, expected):
    usage = {"prompt_tokens": 10, "completion_tokens": 9, "total_tokens": 19}
    text = "One two three</think>Hello"
    for shape, reply in ((whole, whole(text, usage=usage)), (stream, stream(text, end=usage_chunk(usage) + DONE))):
        _, data = converse(planned(shape, on=on, **(USAGE if shape is stream else {})), reply)
        assert usage_in(data) == {**usage, "completion_tokens_details": {"reasoning_tokens": expected}}


def test_a_stream_with_a_token_in_each_chunk_needs_no_counting():
    exchange = begin(planned(stream, **USAGE))
    exchange.next_attempt()
    exchange.engine_head(200, streamed=True)
    data = exchange.feed(stream("Hm.", "</think>", "Hi", end=usage_chunk() + DONE))
    assert (usage_in(data)["completion_tokens_details"], exchange.delivered) == ({"reasoning_tokens": 2}, True)


def test_if_the_engine_cannot_count_the_figure_is_estimated():
    exchange = begin(planned(whole))
    for status, reply in ((200, whole("One two six</think>Yes")), (404, b"{}")):
        attempt = exchange.next_attempt()
        exchange.engine_head(status, streamed=False)
        exchange.feed(reply)
        exchange.end_attempt()
    assert attempt.purpose is Purpose.COUNT
    assert usage_in(exchange.close())["completion_tokens_details"] == {"reasoning_tokens": 2}
    assert exchange.notes == {"tokens_estimated"}


@shapes
@pytest.mark.parametrize(("text", "choice"), [("Hm.", "auto"), ("Hm.</think>No.", "required")])
def test_the_faithful_rules_give_the_first_generation_as_it_is(shape, text, choice):
    rules = (Path(__file__).parents[2] / "examples/faithful.rules").read_text()
    exchange, data = converse(planned(shape, rules=rules, tools=TOOLS, tool_choice=choice), shape(text))
    assert read(data) == ("Hm.", text.partition("</think>")[2], [], "stop")
    assert len(exchange.sent) == 1
    assert exchange.recovery_tokens is None


def test_the_tokens_of_a_second_generation_are_known_apart():
    turn = take_turn(Exchange(planned(whole)), "One two three.", "Hello there")
    assert turn.exchange.recovery_tokens == 2
    assert turn.exchange.usage.completion == 6
