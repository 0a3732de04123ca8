"""Earlier turns go back as the template needs them."""

import re

import pytest

from sidecar.errors import RequestError
from tests.planner.planning import BARE, QWEN, TOOLS, VLLM_BARE, plan, sent

USER = {"role": "user", "content": "Hi"}


def called(*ids, name="get_weather"):
    calls = [{"id": each, "type": "function", "function": {"name": name, "arguments": "{}"}} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "21"}


def ids(body):
    calls = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
    return calls, [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]


def test_kimi_ids_count_over_the_conversation_and_results_follow_their_calls():
    messages = [USER, called("a", "b"), result("b"), result("a"), called("a", name="f"), result("a")]
    calls, results = ids(sent("fit_history off", messages=messages))
    assert calls == ["functions.get_weather:0", "functions.get_weather:1", "functions.f:2"]
    assert results == [calls[1], calls[0], calls[2]]
    assert plan(messages=messages, tools=TOOLS).parse_options.first_index == 3


def test_calls_that_share_an_id_are_answered_in_order():
    calls, results = ids(sent(messages=[USER, called("", ""), result(""), result("")]))
    assert (results, len(set(calls))) == (calls, 2)


def test_mistral_ids_are_nine_alphanumerics_and_stay_the_same_from_turn_to_turn():
    messages = [USER, called("call_0123456789", "abcDEF123"), result("call_0123456789"), result("abcDEF123")]
    calls, results = ids(sent(model="mistralai/Mistral-Large", messages=messages))
    assert (results, calls[1], bool(re.fullmatch("[A-Za-z0-9]{9}", calls[0]))) == (calls, "abcDEF123", True)
    assert ids(sent(model="mistralai/Mistral-Large", messages=[*messages, USER]))[0] == calls


def test_other_families_keep_their_ids():
    assert ids(sent(model=QWEN, messages=[USER, called("x"), result("x")])) == (["x"], ["x"])


@pytest.mark.parametrize(("on", "name"), [(BARE, "reasoning_content"), (VLLM_BARE, "reasoning")])
@pytest.mark.parametrize(
    "given",
    [
        {"reasoning": "Hm."},
        {"reasoning_content": "Hm."},
        {"reasoning": "Hm.", "reasoning_content": "Hm."},
        {"reasoning": None, "reasoning_content": "Hm."},
        {"reasoning": "Hm.", "reasoning_content": ""},
    ],
)
def test_reasoning_goes_under_the_one_name_that_the_engine_reads(on, name, given):
    turn = {"role": "assistant", "content": "Hello"}
    assert sent(on=on, messages=[USER, {**turn, **given}, USER])["messages"][1] == {**turn, name: "Hm."}


def test_inline_reasoning_is_lifted_out_again():
    messages = [USER, {"role": "assistant", "content": "<think>Hm.</think>Hello"}, USER]
    turn = sent("reasoning_field inline", messages=messages)["messages"][1]
    assert turn == {"role": "assistant", "content": "Hello", "reasoning_content": "Hm."}


@pytest.mark.parametrize("calls", ["x", [1], [{"id": "a"}]])
def test_a_broken_call_in_the_history_is_named(calls):
    with pytest.raises(RequestError, match=re.escape("messages[1].tool_calls")):
        plan(messages=[USER, {"role": "assistant", "tool_calls": calls}])


@pytest.mark.parametrize(
    ("messages", "index"),
    [
        ([USER, called("functions.get_weather:1"), result("functions.get_weather:1")], 2),
        ([USER, result("functions.other:7")], 8),
        ([USER, called("call_123456"), result("call_123456")], 1),
    ],
)
def test_a_new_kimi_id_is_none_that_a_compacted_history_holds(messages, index):
    assert plan(messages=messages, tools=TOOLS).parse_options.first_index == index
