"""What a reply promises, streamed and whole."""

import json

import pytest

from sidecar.formats import Parser
from tests.planner.planning import CALL, CLOSES, OPENS, PARSING, QWEN, TOOLS, VLLM_PARSING, engine, kimi_call, plan
from tests.reply.wire import DONE, chunk, event, events, piece, read, rewrite, stream, streaming, usage_chunk, whole

OSLO = ("functions.get_weather:0", "get_weather", '{"city": "Oslo"}')


def both(text, finish="stop", row=None, **request):
    """The result and the outcome, which must not depend on streaming."""
    streamed = rewrite(plan(stream=True, **request), stream(*text, finish=finish, row=row))
    unstreamed = rewrite(plan(**request), whole(text, finish=finish, row=row))
    results = [(*read(data), exchange.outcome) for exchange, data in (streamed, unstreamed)]
    assert results[0] == results[1]
    return results[0]


def test_reasoning_content_and_a_call_are_separated():
    assert both("Hm.</think>Sure." + CALL, tools=TOOLS) == ("Hm.", "Sure.", [OSLO], "tool_calls", "ok")


def test_text_streams_as_it_arrives():
    exchange = streaming(plan(stream=True))
    assert read(exchange.feed(chunk({"content": "Let me"})))[0] == "Let me"
    assert read(exchange.feed(chunk({"content": " see</th"})))[0] == " see"
    assert read(exchange.feed(chunk({"content": "ink>Yes"})))[1] == "Yes"


def test_length_wins_and_only_complete_calls_are_sent():
    text = "</think>" + OPENS + kimi_call() + kimi_call(index=1)[:-22]
    assert both(text, "length", tools=TOOLS) == ("", "", [OSLO], "length", "call_cut_off")


def test_a_stop_string_inside_a_call_cuts_it_off():
    result = both("</think>" + CALL[:-50], row={"matched_stop": "Oslo"}, tools=TOOLS)
    assert result == ("", "", [], "stop", "call_cut_off")


def test_a_malformed_call_comes_back_as_content():
    markup = OPENS + kimi_call(arguments="{oops}") + CLOSES
    assert both("</think>" + markup, tools=TOOLS) == ("", markup, [], "stop", "call_malformed")


def test_running_out_of_tokens_while_thinking_has_its_own_outcome():
    assert both("Hm, and", "length") == ("Hm, and", "", [], "length", "length_in_reasoning")


def test_markup_is_text_when_no_tool_may_be_called():
    assert both("</think>" + CALL, tools=TOOLS, tool_choice="none")[1:3] == (CALL, [])


def test_each_choice_has_its_own_parser():
    texts = ["A</think>one", "B</think>" + CALL]
    pieces = [chunk({"content": text[at : at + 3]}, index=i) for at in range(0, 200, 3) for i, text in enumerate(texts)]
    data = b"".join(pieces) + chunk({}, "stop") + chunk({}, "stop", index=1) + DONE
    for reply, streamed in ((data, True), (whole(*texts), False)):
        _, written = rewrite(plan(n=2, tools=TOOLS, stream=streamed), reply)
        assert [read(written, index) for index in (0, 1)] == [("A", "one", [], "stop"), ("B", "", [OSLO], "tool_calls")]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("both", {"content": "Yes", "reasoning_content": "Hm.", "reasoning": "Hm."}),
        ("reasoning", {"content": "Yes", "reasoning": "Hm."}),
        ("reasoning_content", {"content": "Yes", "reasoning_content": "Hm."}),
        ("inline", {"content": "<think>Hm.</think>Yes"}),
    ],
)
@pytest.mark.parametrize(
    ("on", "given"), [(engine(), "Hm.</think>Yes"), (PARSING, {"reasoning": "Hm.", "content": "Yes"})]
)
def test_reasoning_field(field, message, on, given):
    _, data = rewrite(plan(f"reasoning_field {field}", on), whole(given))
    assert json.loads(data)["choices"][0]["message"] == {"role": "assistant", **message}


def test_hidden_reasoning():
    assert both("Hm.</think>Yes", include_reasoning=False)[:2] == ("", "Yes")


def test_an_alias_is_echoed():
    rules = 'alias "fast" = "moonshotai/Kimi-K2.6" {}'
    _, data = rewrite(plan(rules, model="fast", stream=True), stream("a", "b", "c"))
    assert {each["model"] for each in events(data)} == {"fast"}
    assert json.loads(rewrite(plan(rules, model="fast"), whole("a"))[1])["model"] == "fast"


def test_an_answer_after_empty_reasoning_is_content_when_the_engine_parses():
    assert both("Yes", on=PARSING)[:2] == ("", "Yes")


def test_markup_that_the_engines_parsers_miss_is_recovered():
    wrong = engine("vllm", "reasoning tools", first_token_in="content")
    assert both("Hm.</think>" + CALL, tools=TOOLS, on=wrong) == ("Hm.", "", [OSLO], "tool_calls", "markup_recovered")


def test_a_json_array_of_calls_becomes_calls():
    request = {"rules": "structural_tag off", "tools": TOOLS, "tool_choice": "required"}
    array = '[{"name": "get_weather", "parameters": {"city": "Oslo"}}'
    assert both(array + "]", **request) == ("", "", [OSLO], "tool_calls", "ok")
    assert both(array + ', {"name": "ge', "length", **request) == ("", "", [OSLO], "length", "call_cut_off")


def test_a_parser_fault_costs_only_the_parsing(monkeypatch, caplog):
    feed = Parser.feed

    def faulty(parser, text):
        if "boom" in text:
            raise KeyError(text)
        return feed(parser, text)

    monkeypatch.setattr(Parser, "feed", faulty)
    exchange, data = rewrite(plan(stream=True), stream("Hm</th", "boom<", "ink>Yes"))
    assert read(data) == ("Hm", "</thboom<ink>Yes", [], "stop")
    assert exchange.notes == {"parser_fault"}
    assert "KeyError" in caplog.text
    assert "boom<" not in caplog.text


@pytest.mark.parametrize(
    ("on", "pieces"),
    [
        (engine(), ["</think>" + CALL[:-48], *["x" * 100] * 20]),
        (PARSING, [piece(0, "get_weather", '{"city": "'), *[piece(0, None, "x" * 100)] * 20]),
    ],
)
def test_a_call_beyond_the_limit_ends_the_stream_with_an_error(on, pieces):
    exchange, data = rewrite(plan(on=on, tools=TOOLS, stream=True), stream(*pieces), max_held=1000)
    assert "limit of 1000 characters" in events(data)[-1]["error"]["message"]
    assert exchange.abandon_attempt
    assert b"xxx" not in data


def from_engine(*pieces, finish="tool_calls", rules="", **request):
    exchange, data = rewrite(plan(rules, PARSING, tools=TOOLS, stream=True, **request), stream(*pieces, finish=finish))
    return (*read(data)[1:], exchange.outcome)


@pytest.mark.parametrize("rules", ["", "tool_stream incremental"])
def test_the_engines_calls_get_the_familys_ids_once(rules):
    pieces = [
        piece(0, "get_weather", '{"city"', "call_1"),
        piece(0, "get_weather", ': "Oslo"}'),
        piece(1, "now", "", "b"),
    ]
    calls = [OSLO, ("functions.now:1", "now", "{}")]
    assert from_engine("\n", *pieces, finish="stop", rules=rules) == ("", calls, "tool_calls", "ok")


def test_interleaved_calls_from_the_engine():
    pieces = [
        piece(0, "get_weather", '{"city"'),
        piece(1, "now", "{"),
        piece(0, None, ': "Oslo"}'),
        piece(1, None, "}"),
    ]
    assert from_engine(*pieces)[1] == [OSLO, ("functions.now:1", "now", "{}")]


@pytest.mark.parametrize("arguments", ['{"city": "Os', '{"city": ', '{"city": tr', '{"city": "a",', "{"])
def test_a_call_that_the_engine_reports_but_did_not_finish_is_dropped(arguments):
    assert from_engine(piece(0, "get_weather", arguments)) == ("", [], "stop", "call_cut_off")


def test_empty_arguments_under_length_are_not_trusted():
    assert from_engine(piece(0, "get_weather", "{}"), finish="length") == ("", [], "length", "call_cut_off")


@pytest.mark.parametrize("arguments", ['{"a" 1, "b": 2}', "[1]", "city=Oslo", '"Oslo"'])
def test_a_call_from_the_engine_stays_a_call_whatever_its_arguments(arguments):
    result = from_engine(piece(0, "f", arguments))
    assert result == ("", [("functions.f:0", "f", arguments)], "tool_calls", "call_malformed")


def test_arguments_that_the_engine_gives_as_a_json_string_become_the_object():
    assert from_engine(piece(0, "get_weather", json.dumps(OSLO[2]))) == ("", [OSLO], "tool_calls", "ok")


@pytest.mark.parametrize(("stop", "calls"), [([], [("functions.now:0", "now", "{}")]), (["<end>"], [])])
def test_only_a_stop_string_that_was_asked_for_makes_empty_arguments_doubtful(stop, calls):
    reply = stream(piece(0, "now", "{}"), finish="tool_calls", row={"matched_stop": "<end>"})
    assert read(rewrite(plan(on=PARSING, tools=TOOLS, stream=True, stop=stop), reply)[1])[2] == calls


@pytest.mark.parametrize("finish", ["abort", "server_interrupted"])
def test_an_aborted_generation_is_the_engines_error(finish):
    assert both("Hm", finish)[3:] == (finish, "engine_error")


@pytest.mark.parametrize(("reasoned", "outcome"), [(7, "call_cut_off"), (12, "length_in_reasoning")])
def test_a_cut_call_that_sglang_swallowed_shows_in_its_token_count(reasoned, outcome):
    usage = {"completion_tokens": 12, "completion_tokens_details": {"reasoning_tokens": reasoned}}
    reply = whole({"reasoning_content": "Hm.", "content": ""}, finish="length", usage=usage)
    assert rewrite(plan(on=PARSING, tools=TOOLS), reply)[0].outcome == outcome


def test_a_whole_call_keeps_the_engines_other_members():
    call = {"id": OSLO[0], "index": 0, "type": "function", "function": {"name": OSLO[1], "arguments": OSLO[2]}}
    _, data = rewrite(plan(on=PARSING, tools=TOOLS), whole({"tool_calls": [call]}, finish="tool_calls"))
    assert json.loads(data)["choices"][0]["message"]["tool_calls"] == [call]


def test_sglangs_null_reasoning_is_in_every_delta():
    deltas = [{"reasoning_content": None, "content": text} for text in ("Hm", "</think>", "Yes", " so", CALL)]
    reply = b"".join(map(chunk, deltas)) + chunk({"reasoning_content": None}, "stop") + DONE
    chunks = events(rewrite(plan(tools=TOOLS, stream=True), reply)[1])
    assert [each["choices"][0]["delta"]["reasoning_content"] for each in chunks] == ["Hm", None, None, None, None]


@pytest.mark.parametrize("streamed", [True, False])
def test_hidden_reasoning_cannot_be_read_from_the_tokens(streamed):
    tokens = {"logprobs": {"content": [{"token": "secret"}]}, "token_ids": [987]}
    text = "secret</think>Yes"
    reply = chunk({"content": text}, "stop", row=tokens) + DONE if streamed else whole(text, row=tokens)
    _, data = rewrite(plan(include_reasoning=False, logprobs=True, stream=streamed), reply)
    assert (read(data)[1], b"secret" in data, b"987" in data) == ("Yes", False, False)


@pytest.mark.parametrize(
    ("pieces", "finish", "fields", "expected"),
    [
        (["Hi", "<|im_end|>"], "stop", {}, ("Hi", [])),
        (["Hi", "<|box|>", " there", "<end_of_turn>"], "stop", {}, ("Hi<|box|> there", [])),
        ([CALL, "<|im_end|>"], "stop", {"tools": TOOLS}, ("", [OSLO])),
        (["Hi", "<|box|>"], "length", {}, ("Hi<|box|>", [])),
        (["Hi", "<|im_end|>"], "stop", {"skip_special_tokens": False}, ("Hi<|im_end|>", [])),
    ],
)
@pytest.mark.parametrize("flag", ["no_stop_trim", "include_stop_str_in_output"])
def test_keeping_a_stop_string_does_not_show_the_end_token(flag, pieces, finish, fields, expected):
    pieces, request = ["Hm.", "</think>", *pieces], {flag: True, **fields}
    streamed = rewrite(plan(stream=True, **request), stream(*pieces, finish=finish))[1]
    unstreamed = rewrite(plan(**request), whole("".join(pieces), finish=finish))[1]
    assert read(streamed)[1:3] == read(unstreamed)[1:3] == expected


def test_hidden_reasoning_leaves_the_engines_member_null():
    reply = whole({"reasoning": "secret", "content": "Yes"})
    _, data = rewrite(plan(on=VLLM_PARSING, include_reasoning=False), reply)
    message = json.loads(data)["choices"][0]["message"]
    assert (message["reasoning"], message["content"], "reasoning_content" in message) == (None, "Yes", False)


def test_usage_that_the_operator_forced_on_is_kept_in_a_forced_call():
    planned = plan(on=VLLM_PARSING, tools=TOOLS, tool_choice="required", max_tokens=50, stream=True)
    first = chunk({"content": CALL}, "stop", usage={"completion_tokens": 3})
    chunks = events(rewrite(planned, first + usage_chunk() + DONE)[1])
    assert [each["usage"]["completion_tokens"] for each in chunks if each.get("usage")] == [3, 4]


def test_the_fingerprint_of_a_usage_chunk_that_is_dropped_goes_with_the_finish():
    planned = plan(on=VLLM_PARSING, tools=TOOLS, tool_choice="required", max_tokens=50, stream=True)
    usage = event({"choices": [], "usage": {"completion_tokens": 3}, "system_fingerprint": "v1"})
    last = events(rewrite(planned, stream(CALL, end=usage + DONE))[1])[-1]
    assert (last["system_fingerprint"], last["choices"][0]["finish_reason"]) == ("v1", "tool_calls")


def test_a_forced_call_has_empty_content_as_from_the_engines_parser():
    _, data = rewrite(plan(on=VLLM_PARSING, tools=TOOLS, tool_choice="required"), whole(CALL))
    assert json.loads(data)["choices"][0]["message"]["content"] == ""


def test_closing_markers_in_the_engines_arguments_are_dropped():
    assert from_engine(piece(0, "get_weather", OSLO[2] + "<|tool_call_end|>" + CLOSES))[1] == [OSLO]


def test_tool_parser_engine_is_hands_off():
    result = from_engine(piece(0, "f", '{"a', "call_1"), rules="tool_parser engine")
    assert result == ("", [("call_1", "f", '{"a')], "tool_calls", "ok")


@pytest.mark.parametrize(
    ("pieces", "row", "content"),
    [
        (["Hi E", "N", "D"], {"stop_reason": "END"}, "Hi "),
        (["Hi E", "N"], None, "Hi EN"),
        (["Hi EN", "ough"], None, "Hi ENough"),
        (["EEN", "END"], {"stop_reason": "END"}, "EEN"),
    ],
)
def test_stop_strings_that_vllm_was_told_to_keep_are_taken_out(pieces, row, content):
    planned = plan("stop_applies everywhere", VLLM_PARSING, model=QWEN, tools=TOOLS, stream=True, stop="END")
    assert json.loads(planned.body)["include_stop_str_in_output"] is True
    assert read(rewrite(planned, stream(*pieces, row=row))[1])[1] == content


def test_the_end_token_that_comes_with_them_is_taken_out():
    planned = plan("stop_applies everywhere", VLLM_PARSING, model=QWEN, tools=TOOLS, stream=True, stop="END")
    assert read(rewrite(planned, chunk({"content": "Hi<|im_end|>"}, "stop") + DONE)[1])[1] == "Hi"
