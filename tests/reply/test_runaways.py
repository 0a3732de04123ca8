"""A generation that runs away is ended, and one that only repeats itself is not."""

import json
from random import Random

import pytest

from sidecar.apis.messages import MessagesApi
from sidecar.apis.native import NATIVE
from sidecar.apis.responses import ResponsesApi, ResponsesRequest
from sidecar.body import Body
from sidecar.exchange import Exchange
from sidecar.formats import Call, CallArguments, CallStart, Content
from sidecar.profile import profile_for
from sidecar.reply.runaways.repeats import RepeatedCalls
from sidecar.rules import parse_rules
from tests.formats.wire import WRITERS
from tests.planner.planning import BARE, CITY, KIMI, PARSING, TOOLS, VLLM_BARE, VLLM_PARSING, engine, plan
from tests.reply.model import take_turn
from tests.reply.wire import answer, begin, chunk, converse, piece, read, whole

GLM = "zai-org/GLM-4.7"
FAMILIES = {GLM: "glm47", KIMI: "kimi_k2"}
SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": CITY}}}
both_ways = pytest.mark.parametrize("stream", [False, True])


def calls_to(cities):
    return [("get_weather", {"city": city}) for city in cities]


def turn_with(cities, before="Hm.</think>", model=GLM, api=NATIVE, **fields):
    planned = plan(**{"model": model, "tools": TOOLS, "tool_choice": "required", **fields})
    return take_turn(Exchange(planned, api), before + WRITERS[FAMILIES[model]](calls_to(cities)))


@both_ways
@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("before", ["Hm.</think>", "Hm."])
@pytest.mark.parametrize(("first", "cycle"), [("", "A"), ("", "ABC"), ("XAY", "AAB")])
def test_calls_that_are_written_over_and_over_arrive_once(stream, model, before, first, cycle):
    turn = turn_with(first + cycle * 300, before, model, stream=stream)
    assert turn.said == ("Hm.", "", calls_to(first + cycle), "tool_calls")
    assert turn.tokens < 1200
    assert turn.exchange.outcome == "ok"
    assert "calls_repeated" in turn.exchange.notes


@pytest.mark.parametrize("rules", ["", "tool_stream incremental"])
@pytest.mark.parametrize("max_tokens", range(200, 215))
def test_a_runaway_that_uses_up_its_tokens_first_is_usable_too(rules, max_tokens):
    turn = turn_with("A" * 300, rules=rules, max_tokens=max_tokens, stream=bool(rules))
    assert turn.said[2:] == (calls_to("A"), "tool_calls")
    assert turn.exchange.outcome == "ok"


@both_ways
@pytest.mark.parametrize(
    "cities", [list(map(str, range(300))), "A" * 20, "AB" * 10 + "C", Random(0).choices("AB", k=200)]
)
def test_many_calls_all_arrive_in_order(stream, cities):
    assert turn_with(cities, stream=stream).said[2:] == (calls_to(cities), "tool_calls")


def test_under_on_loop_pass_every_call_arrives():
    assert len(turn_with("A" * 50, rules="on_loop pass", stream=True).said[2]) == 50


@both_ways
def test_the_translated_apis_end_a_runaway_under_auto(stream):
    request = ResponsesRequest(Body(json.dumps({"model": GLM, "input": "Hi", "stream": stream}).encode()))
    responses = ResponsesApi(request, request.to_chat(profile_for(GLM, parse_rules({}), BARE)), stored=False)
    for api, ending in ((MessagesApi(GLM), b'"stop_reason":"tool_use"'), (responses, b'"status":"completed"')):
        few, many = (
            turn_with("A" * n, "", api=api, tool_choice="auto", thinking=False, stream=stream) for n in (1, 300)
        )
        assert ending in many.data
        assert many.data.count(b"get_weather") == few.data.count(b"get_weather") > 0
        assert many.tokens < 500


@pytest.mark.parametrize("on", [PARSING, VLLM_PARSING])
def test_calls_from_the_engines_parser_are_watched_too(on):
    pieces = [piece(index, "get_weather", '{"city": "A"}') for index in range(300)]
    exchange = begin(plan(on=on, tools=TOOLS, stream=True))
    streamed = answer(exchange, *map(chunk, pieces)) + exchange.close()
    message = {"tool_calls": [each["tool_calls"][0] for each in pieces]}
    _, at_once = converse(plan(on=on, tools=TOOLS), whole(message, finish="length"))
    assert read(streamed) == read(at_once)
    assert read(streamed)[2:] == ([("functions.get_weather:0", "get_weather", '{"city": "A"}')], "tool_calls")


def test_short_of_a_runaway_no_event_is_lost_or_moved():
    chance = Random(0)
    for _ in range(300):
        events = []
        for _ in range(chance.randrange(8)):
            name, arguments = chance.choice("fg"), chance.choice(["{}", '{"a": 1}', '{"a": 2}'])
            in_pieces = [CallStart("id", name), CallArguments(arguments[:3]), CallArguments(arguments[3:])]
            events += chance.choice([[Call("id", name, arguments)], in_pieces, [Content("So")]])
        repeats = RepeatedCalls()
        passed = [each for event in events for each in repeats.feed([event])]
        assert passed + repeats.finish(out_of_tokens=chance.random() < 0.5) == events


@pytest.mark.parametrize("on", [BARE, PARSING, VLLM_BARE, VLLM_PARSING])
@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("fields", [SCHEMA, {"response_format": {"type": "json_object"}}])
def test_a_json_answer_has_its_whitespace_bounded(on, thinking, fields):
    assert b'"max_whitespace_cnt":32' in plan(on=on, thinking=thinking, **fields).body


@pytest.mark.parametrize(
    ("on", "schema"), [(VLLM_PARSING, {"type": "integer", "multipleOf": 5}), (engine("vllm", takes_tags=False), CITY)]
)
def test_a_schema_that_no_tag_can_hold_stays_with_the_engine_and_its_whitespace_is_ended(on, schema):
    asked = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    turn = take_turn(Exchange(plan(on=on, thinking=False, stream=True, response_format=asked)), '{"city":' + " " * 9000)
    assert turn.asked[0]["response_format"] == asked
    assert turn.said[3] == "length"
    assert turn.tokens < 1100
    assert "blank_answer_ended" in turn.exchange.notes


def test_indented_json_is_left_alone():
    text = json.dumps({"city": "Oslo", "rows": [[[row]] for row in range(200)]}, indent=8)
    assert take_turn(Exchange(plan(thinking=False, stream=True, **SCHEMA)), text).said[1:] == (text, [], "stop")


@pytest.mark.parametrize("rounds", [50, 100])
def test_reasoning_may_draft_one_sentence_many_times(rounds):
    reasoning = "I write:" + " I will not talk in class, nor will I pass any notes." * rounds + " Done."
    turn = take_turn(Exchange(plan(stream=True)), reasoning + "</think>Here.")
    assert turn.said == (reasoning, "Here.", [], "stop")


@pytest.mark.parametrize("fields", [{}, {"stop": ["END"]}, {"tools": TOOLS}, {"tools": TOOLS, "on": PARSING}])
def test_writing_out_the_default_changes_nothing(fields):
    unwritten, written = plan(**fields), plan("on_loop answer", **fields)
    assert written.body == unwritten.body
    assert written.retry == unwritten.retry


@pytest.mark.parametrize("tokens_a_chunk", [1, 4, 7])
def test_a_budget_counts_tokens_and_not_chunks(tokens_a_chunk):
    planned = plan("structural_tag off\ndefault thinking_budget 100", stream=True)
    turn = take_turn(Exchange(planned), " ".join(map(str, range(900))), "Hi", tokens_a_chunk=tokens_a_chunk)
    assert 100 <= len(turn.said[0].split()) < 100 + tokens_a_chunk
    assert turn.said[1] == "Hi"


@pytest.mark.parametrize("model", FAMILIES)
def test_a_loop_after_a_drafted_call_is_closed(model):
    draft = "Maybe " + WRITERS[FAMILIES[model]](calls_to("A"))
    looping = draft + "No, wait, let me think about that again. " * 1000
    turn = take_turn(Exchange(plan(model=model, tools=TOOLS, stream=True)), looping, "Paris")
    assert turn.said[1:] == ("Paris", [], "stop")
    assert turn.tokens < 3000
    assert "loop_closed" in turn.exchange.notes


@pytest.mark.parametrize("model", FAMILIES)
def test_a_call_in_open_reasoning_may_repeat_itself_in_its_arguments(model):
    city = "No, wait, let me think about that again. " * 400
    turn = turn_with([city + "Paris"], "Hm.", model, stream=True, tool_choice="auto")
    assert turn.said == ("Hm.", "", calls_to([city + "Paris"]), "tool_calls")
