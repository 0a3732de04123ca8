"""Under `tool_stream auto` a call streams if nothing can withdraw it, and one that fails never looks like a success."""

import json
import random

import pytest

from sidecar.apis.messages import MessagesApi
from sidecar.apis.responses import ResponsesApi, ResponsesRequest
from sidecar.body import Body
from sidecar.formats import CallArguments, Content, Parser, Start
from sidecar.profile import profile_for
from sidecar.rules import parse_rules
from tests.exchange.test_demands import PAY, called, calls, error_in, responses_api
from tests.planner.planning import CITY, KIMI, PARSING, QWEN, TOOLS, VLLM_BARE, VLLM_PARSING, engine, plan, tool
from tests.reply.wire import bodies, converse, events, piece, read, stream

OSLO = ("get_weather", {"city": "Oslo"})
STRICT = tool(parameters={**CITY, "additionalProperties": False}, strict=True)
CUT = calls(OSLO).partition("lo")[0]


def object_with(keys, **more):
    return {"type": "object", "properties": {key: {"type": "string"} for key in keys}, "required": list(keys), **more}


def forced(rules="", on=VLLM_BARE, **fields):
    return plan(rules, on, **{"stream": True, "thinking": False, "tools": TOOLS, "tool_choice": "required", **fields})


def pieces_in(data):
    deltas = [choice["delta"] for event in events(data) for choice in event.get("choices", ())]
    return [call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls") or ()]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"on": PARSING},
        {"on": PARSING, "rules": "structural_tag off"},
        {"tool_choice": "auto", "tools": [STRICT]},
        {"tool_choice": "auto", "tools": [STRICT, PAY]},
        {"tool_choice": "auto", "parallel_tool_calls": False},
        {"tools": [tool(parameters=object_with("abcdefg"), strict=False)]},
        {"tools": [tool(parameters=object_with("abcdefg"), strict=True)]},
        {"tools": [tool(parameters=object_with(["k" * 70], additionalProperties=False))]},
        {"stop": "END"},
    ],
)
def test_a_call_that_a_grammar_holds_streams(fields):
    assert forced(**fields).parse_options.streamed_tools == {"get_weather"}


@pytest.mark.parametrize(
    "fields",
    [
        {"stream": False},
        {"rules": "tool_stream whole"},
        {"tool_choice": "auto"},
        {"rules": "structural_tag off"},
        {"on": PARSING, "rules": "structural_tag off", "tools": [STRICT]},
        {"tools": [PAY]},
        {"tools": [tool(parameters=object_with("abcdef"))]},
        {"tools": [tool(parameters=object_with(["k" * 70]))]},
        {"stop": "END", "rules": "stop_applies everywhere"},
        {"on": engine("sglang", "reasoning", reasoning_parser="gpt-oss")},
        {"on": engine("vllm", "tools"), "model": "zai-org/GLM-4.7", "tool_choice": "auto", "tools": [STRICT]},
        {"rules": "tool_parser llama3_json", "tool_choice": "auto", "tools": [STRICT]},
    ],
)
def test_a_call_that_could_be_withdrawn_waits(fields):
    assert not forced(**fields).parse_options.streamed_tools


def test_the_pieces_go_out_as_they_come():
    exchange, data = converse(forced(), stream(*calls(OSLO)))
    assert pieces_in(data)[-5:] == ["s", "l", "o", '"', "}"]
    assert (called(data), read(data)[3], exchange.outcome) == ([OSLO], "tool_calls", "ok")


@pytest.mark.parametrize(("new_api", "member"), [(MessagesApi, b'"partial_json"'), (responses_api, b'"delta":')])
def test_the_other_apis_stream_them_too(new_api, member):
    _, data = converse(forced(), stream(*calls(OSLO)), api=new_api())
    assert data.count(member) > len("Oslo")


def test_after_the_engine_refused_the_tag_a_call_waits():
    refusal = (400, b'{"error": {"message": "invalid structural tag"}}')
    _, data = converse(forced(tool_choice="auto", tools=[STRICT]), refusal, stream(*calls(OSLO)))
    assert pieces_in(data) == ['{"city": "Oslo"}']


def test_a_repeated_call_arrives_once():
    _, data = converse(forced(), stream(*calls(*[OSLO] * 40)))
    assert (called(data), read(data)[3]) == ([OSLO], "tool_calls")


def test_calls_keep_their_order_around_one_that_is_written_again():
    bergen = ("get_weather", {"city": "Bergen"})
    first, second = calls(OSLO, ("pay", {"n": 150}), bergen), calls(("pay", {"n": 100}))
    exchange, data = converse(forced(tools=[STRICT, PAY]), stream(*first), stream(*second))
    assert (called(data), exchange.outcome) == ([OSLO, ("pay", {"n": 100}), bergen], "ok")


def test_no_call_streams_after_one_that_was_withheld():
    first = calls(("pay", {"n": 150}), OSLO)
    exchange, data = converse(forced(tools=[STRICT, PAY]), stream(*first), stream("No."))
    assert "`multipleOf`" in error_in(exchange, data)
    assert called(data) == []


def test_a_call_that_breaks_its_strict_schema_is_never_closed():
    exchange, data = converse(forced(tools=[STRICT]), stream(*calls(("get_weather", {"town": "}"}), OSLO), "Done."))
    assert "strict schema" in error_in(exchange, data)
    assert ("".join(pieces_in(data)), read(data)[1]) == ('{"town": "}"', "")
    assert len(bodies(exchange)) == 1


@pytest.mark.parametrize("text", [CUT, calls(OSLO).replace('"}', '" 1}')])
def test_a_call_that_breaks_off_is_an_error(text):
    exchange, data = converse(forced(), stream(*text))
    assert "broke off or is malformed" in error_in(exchange, data)
    assert (read(data)[1], len(bodies(exchange))) == ("", 1)


def test_a_call_that_its_length_cut_says_so():
    exchange, data = converse(forced(), stream(*CUT, finish="length"))
    assert ("".join(pieces_in(data)), read(data)[3], exchange.outcome) == ('{"city": "Os', "length", "call_cut_off")


def test_a_failed_call_has_no_stop_in_a_message():
    _, data = converse(forced(), stream(*CUT), api=MessagesApi())
    assert events(data)[-1]["type"] == "error"
    assert b"content_block_stop" not in data


def test_only_the_cut_call_of_a_response_is_incomplete():
    text = calls(OSLO, ("get_weather", {"city": "Bergen"})).partition("gen")[0]
    _, data = converse(forced(), stream(*text, finish="length"), api=responses_api())
    response = events(data)[-1]["response"]
    assert response["status"] == "incomplete"
    assert [item["status"] for item in response["output"]] == ["completed", "incomplete"]


@pytest.mark.parametrize(("end", "finish", "inputs"), [(None, "stop", ["rm -r build/x"]), ("/x", "length", [])])
def test_a_custom_tools_input_comes_whole_or_not_at_all(end, finish, inputs):
    body = {"model": KIMI, "input": "Hi", "stream": True, "tools": [{"type": "custom", "name": "sh"}]}
    request = ResponsesRequest(Body(json.dumps(body).encode()))
    api = ResponsesApi(request, request.to_chat(profile_for(KIMI, parse_rules({}), VLLM_BARE)), stored=False)
    planned = forced(tools=[tool("sh", object_with(["input"]))])
    text = calls(("sh", {"input": "rm -r build/x"})).split(end)[0] if end else calls(("sh", {"input": inputs[0]}))
    _, data = converse(planned, stream(*text, finish=finish), api=api)
    items = [event["item"] for event in events(data) if "item" in event]
    assert [item["input"] for item in items] == (["", *inputs] if inputs else [])


def from_parser(*pieces, **fields):
    deltas = [each if isinstance(each, dict) else piece(arguments=each) for each in pieces]
    said = stream(piece(name="get_weather"), *deltas, finish="tool_calls")
    return converse(forced(on=VLLM_PARSING, **fields), said)


def test_the_engines_pieces_are_mended_as_they_stream():
    counted = tool(parameters={"type": "object", "properties": {"n": {"type": "integer"}}}, strict=True)
    exchange, data = from_parser('{"n": "1', '2"', "}", "<|tool_call_end|>", tools=[counted])
    assert (pieces_in(data)[-1], called(data), exchange.outcome) == ("}", [("get_weather", {"n": 12})], "ok")


def test_text_between_the_engines_pieces_follows_the_call():
    _, data = from_parser('{"city": "Os', {"content": "Hi"}, 'lo"}')
    assert (called(data), read(data)[1]) == ([OSLO], "Hi")
    assert data.index(b"lo") < data.rindex(b'lo\\"}') < data.index(b'"Hi"')


@pytest.mark.parametrize("rules", ["", "mend_calls off"])
@pytest.mark.parametrize("pieces", [['{"city": "Os'], ['{"city": "Oslo"}', '{"city": "Rome"}']])
def test_an_engines_broken_call_is_an_error(rules, pieces):
    assert "broke off or is malformed" in error_in(*from_parser(*pieces, rules=rules))


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("hermes", '<tool_call>\n{"name": "get_weather", "arguments": {"city": "'),
        ("qwen3_coder", "<tool_call>\n<function=get_weather>\n<parameter=city>\n"),
        ("glm47", "<tool_call>get_weather<arg_key>city</arg_key><arg_value>"),
    ],
)
def test_a_passer_gives_what_the_parser_would(name, head, streams):
    options, chance = plan(f"tool_parser {name}", model=QWEN, tools=TOOLS).parse_options, random.Random(name)
    odd = [
        "\\n",
        "\\",
        '\\"',
        "\n",
        "\n",
        ":\n\n\n",
        " ",
        "<",
        "</",
        "}",
        "é",
        "\\u00",
        "e9",
        '"',
        "</parameter>",
        "</arg_value>",
        "\t",
    ]
    passed = 0
    for _ in range(100):
        parser = Parser(options.syntax, Start.AFTER, options.tools, incremental=streams, max_held=120)
        parser.feed(head + "a")
        passer = None
        for text in chance.choices([*odd, "word"], [1] * len(odd) + [30], k=25):
            passer = passer or parser.arguments_passer(may_emit=True)
            given = passer(text) if passer else None
            emitted = parser.feed(text)
            if given is not None:
                passed += 1
                assert emitted == ([CallArguments(given)] if given else [])
                assert streams or not given
                assert not parser.overflowed
                continue
            passer = None
            if any(isinstance(event, Content) for event in emitted):
                break
    assert passed > 500
