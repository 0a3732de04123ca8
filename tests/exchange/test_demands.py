"""What a client demands holds, or the reply says that it failed."""

import json

import pytest

from sidecar.apis.messages import MessagesApi
from sidecar.apis.responses import ResponsesApi, ResponsesRequest
from sidecar.body import Body
from sidecar.profile import profile_for
from sidecar.rules import parse_rules
from tests.planner.planning import BARE, CLOSES, KIMI, OPENS, VLLM_BARE, VLLM_PARSING, kimi_call, plan, tool
from tests.reply.wire import bodies, converse, events, piece, read, stream, whole

HUNDREDS = {"type": "object", "properties": {"n": {"type": "integer", "multipleOf": 100}}, "required": ["n"]}
PAY = tool("pay", HUNDREDS, strict=True)
RUN_OR_DELETE = [tool("run", {}), tool("delete", {})]
ONLY_RUN = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "run"}}]}}
AS_JSON = {"type": "json_schema", "json_schema": {"name": "a", "schema": HUNDREDS}}
shapes = pytest.mark.parametrize("shape", [whole, stream])


def planned(shape, rules="", on=VLLM_BARE, **fields):
    return plan(rules, on, **{"stream": shape is stream, "thinking": False, **fields})


def calls(*made):
    written = (kimi_call(name, json.dumps(arguments), index) for index, (name, arguments) in enumerate(made))
    return OPENS + "".join(written) + CLOSES


def pays(amount):
    return calls(("pay", {"n": amount}))


def called(data):
    return [(name, json.loads(arguments)) for _, name, arguments in read(data)[2]]


def error_in(exchange, data):
    """A whole reply has it as a status, and a stream as its last event."""
    assert exchange.client_head.status == (200 if exchange.client_head.streamed else 502)
    assert read(data)[3] in (None, "error")
    return (events(data)[-1] if exchange.client_head.streamed else json.loads(data))["error"]["message"]


@shapes
@pytest.mark.parametrize("rules", ["", "structural_tag off"])
def test_a_call_that_breaks_a_strict_schema_twice_is_an_error(shape, rules):
    exchange, data = converse(planned(shape, rules, tools=[PAY]), shape(pays(150)), shape(pays(150)))
    assert "`multipleOf`" in error_in(exchange, data)
    assert called(data) == []
    assert exchange.outcome == "call_invalid"


@shapes
def test_a_strict_schema_holds_behind_an_engine_that_ignores_its_grammar(shape):
    wrong, right = calls(("get_weather", {"town": "Oslo"})), calls(("get_weather", {"city": "Oslo"}))
    strict = tool(strict=True)
    strict["function"]["parameters"] = {**strict["function"]["parameters"], "additionalProperties": False}
    _, data = converse(planned(shape, "tool_stream whole", tools=[strict]), shape(wrong), shape(right))
    assert called(data) == [("get_weather", {"city": "Oslo"})]


def test_a_call_that_was_streamed_as_it_was_written_is_followed_by_the_error():
    exchange, data = converse(planned(stream, "tool_stream incremental", tools=[PAY]), stream(*pays(150)))
    assert "`multipleOf`" in error_in(exchange, data)


def test_no_call_is_delivered_after_one_that_was_withheld():
    first = calls(("pay", {"n": 100}), ("pay", {"n": 150}), ("pay", {"n": 200}))
    _, data = converse(planned(stream, tools=[PAY]), stream(first), stream("No."))
    assert called(data) == [("pay", {"n": 100})]


@shapes
def test_a_reply_that_its_length_cut_says_only_that(shape):
    _, data = converse(planned(shape, tools=[PAY]), shape(pays(150), finish="length"))
    assert read(data)[2:] == ([], "length")
    _, data = converse(planned(shape, response_format=AS_JSON), shape('{"n": 1', finish="length"))
    assert read(data)[1:] == ('{"n": 1', [], "length")


@shapes
def test_a_call_to_a_tool_that_is_not_allowed_is_written_again_or_is_an_error(shape):
    request, forbidden = planned(shape, tools=RUN_OR_DELETE, tool_choice=ONLY_RUN), shape(calls(("delete", {})))
    _, data = converse(request, forbidden, shape(calls(("run", {}))))
    assert read(data)[2:] == ([("functions.run:1", "run", "{}")], "tool_calls")
    exchange, data = converse(request, forbidden, forbidden)
    assert "does not allow" in error_in(exchange, data)
    assert called(data) == []


def test_a_tool_that_is_not_allowed_is_not_streamed_from_the_engines_parser():
    request = planned(stream, "tool_stream incremental", VLLM_PARSING, tools=RUN_OR_DELETE, tool_choice=ONLY_RUN)
    exchange, data = converse(request, stream(piece(name="delete"), piece(arguments="{}"), finish="tool_calls"))
    assert "does not allow" in error_in(exchange, data)
    assert called(data) == []


@shapes
def test_without_parallel_calls_only_the_first_is_delivered(shape):
    request = planned(shape, tools=RUN_OR_DELETE, parallel_tool_calls=False)
    exchange, data = converse(request, shape(calls(("run", {}), ("delete", {}))))
    assert called(data) == [("run", {})]
    assert "surplus_calls_dropped" in exchange.notes


@shapes
@pytest.mark.parametrize("call", [("pay", {"n": 150}), ("pay", {}), ("steal", {})])
def test_a_call_that_does_not_fit_an_ordinary_tool_is_delivered_and_reported(shape, call):
    exchange, data = converse(planned(shape, tools=[tool("pay", HUNDREDS)]), shape(calls(call)))
    assert called(data) == [call]
    assert exchange.outcome == "call_invalid"


@shapes
@pytest.mark.parametrize(("text", "keyword"), [('{"n": 7}', "multipleOf"), ("Seven.", "type")])
def test_an_answer_that_breaks_its_schema_is_an_error(shape, text, keyword):
    request = planned(shape, on=BARE, thinking=True, response_format=AS_JSON)
    exchange, data = converse(request, shape("Hm.</think>" + text))
    assert f"`{keyword}`" in error_in(exchange, data)
    assert exchange.outcome == "answer_invalid"


@shapes
def test_the_answer_of_a_second_generation_is_the_one_that_is_checked(shape):
    request = planned(shape, thinking=True, response_format={"type": "json_object"})
    exchange, data = converse(request, shape("Hm."), shape('{"n": 100}'))
    assert (read(data)[1], exchange.outcome) == ('{"n": 100}', "ok")


@shapes
@pytest.mark.parametrize("begun", ['{"n": ', 'Hm.</think>{"n": ', '<think>Hm.</think>\n{"n": '])
@pytest.mark.parametrize(("text", "outcome"), [("100}", "ok"), ('{"n": 100}', "ok"), ("7}", "answer_invalid")])
def test_an_answer_that_the_client_began_is_checked_with_its_start_or_alone(shape, begun, text, outcome):
    messages = [{"role": "user", "content": "How many?"}, {"role": "assistant", "content": begun}]
    request = planned(shape, messages=messages, continue_final_message=True, response_format=AS_JSON)
    assert converse(request, shape(text))[0].outcome == outcome


def test_an_answer_too_long_to_check_is_an_error():
    request = planned(stream, response_format=AS_JSON)
    exchange, data = converse(request, stream('{"n": 100,', ' "note": "', "long " * 20, '"}'), max_held=64)
    assert "too long to check" in error_in(exchange, data)


def test_one_failed_choice_does_not_cost_the_others():
    exchange, data = converse(planned(whole, n=2, response_format=AS_JSON), whole('{"n": 7}', '{"n": 100}'))
    assert [read(data, index)[3] for index in (0, 1)] == ["error", "stop"]
    assert exchange.client_head.status == 200


@shapes
def test_pass_gives_what_the_model_wrote(shape):
    rules = "on_bad_call pass\non_missing_call pass"
    assert called(converse(planned(shape, rules, tools=[PAY]), shape(pays(150)))[1]) == [("pay", {"n": 150})]
    assert read(converse(planned(shape, rules, tools=[PAY], tool_choice="required"), shape("No."))[1])[3] == "stop"
    assert read(converse(planned(shape, rules, response_format=AS_JSON), shape('{"n": 7}'))[1])[3] == "stop"


def responses_api():
    request = ResponsesRequest(Body(json.dumps({"model": KIMI, "input": "Hi"}).encode()))
    return ResponsesApi(request, request.to_chat(profile_for(KIMI, parse_rules({}), VLLM_BARE)), stored=False)


@shapes
@pytest.mark.parametrize(("new_api", "last_event"), [(MessagesApi, "error"), (responses_api, "response.failed")])
def test_each_api_fails_in_its_own_way(shape, new_api, last_event):
    exchange, data = converse(planned(shape, tools=[PAY]), shape(pays(150)), shape(pays(150)), api=new_api())
    assert len(bodies(exchange)) == 2
    assert b"multipleOf" in data
    assert b"150}" not in data
    if shape is stream:
        assert events(data)[-1]["type"] == last_event
    else:
        assert exchange.client_head.status == 502


@pytest.mark.parametrize(("limits", "outcome"), [({}, "ok"), ({"pattern": "^2", "maxLength": 20}, "answer_invalid")])
def test_a_format_is_checked_only_where_the_grammar_had_to_leave_it_out(limits, outcome):
    schema = {"type": "string", "format": "date", **limits}
    as_json = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    exchange, _ = converse(plan(response_format=as_json), whole('Hm.</think>"2026-02-31"'))
    assert exchange.outcome == outcome
