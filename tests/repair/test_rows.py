import copy
import json
import random

import pytest

from sidecar.commands.repair import Mender, Splitter
from sidecar.errors import SidecarError
from sidecar.formats import Tool
from sidecar.rules import parse_rules

KIMI, QWEN = "moonshotai/Kimi-K2.6", "Qwen/Qwen3-8B"
RULES = parse_rules({"my.rules": f'alias "fast" = "{QWEN}"'})
HERMES_CALL = '<tool_call>\n{"name": "f", "arguments": {"a": "x"}}\n</tool_call>'
KIMI_CALL = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"
    '{"a": "x"}<|tool_call_end|><|tool_calls_section_end|>'
)
RAW = "<think>Hm.</think>Hello."
MENDED = {"role": "assistant", "content": "Hello.", "reasoning_content": "Hm.", "reasoning": "Hm."}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def response(message, finish="stop"):
    return {"id": "r", "choices": [{"index": 0, "message": message, "finish_reason": finish}]}


def mended(row, model=QWEN, **options):
    row = copy.deepcopy(row)
    Mender(Splitter.for_model(model, RULES), **options).mend(row)
    return row


def calls(message):
    return [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in message["tool_calls"]]


@pytest.mark.parametrize(
    "wrap",
    [
        response,
        lambda message: message,
        lambda message: {"messages": [{"role": "user", "content": RAW}, message, {"role": "tool", "content": RAW}]},
        lambda message: {"custom_id": "1", "response": {"status_code": 200, "body": response(message)}, "error": None},
        lambda message: {"request": {"messages": [{"role": "system", "content": RAW}]}, "response": response(message)},
    ],
)
def test_only_the_assistant_changes_in_each_shape_of_row(wrap):
    assert mended(wrap(assistant(RAW, reasoning_content=""))) == wrap(MENDED)


@pytest.mark.parametrize("model", [KIMI, QWEN, "fast", "hermes"])
@pytest.mark.parametrize(
    "text", [RAW, "Hm.</think>Hello.", "<think>\nHm.\n</think>\n\nHello.", "Hm.\n</think>\n\nHello."]
)
def test_the_block_may_have_been_opened_by_the_model_or_by_the_prompt(model, text):
    assert mended(assistant(text), model) == MENDED


@pytest.mark.parametrize("model", [KIMI, QWEN])
@pytest.mark.parametrize(
    "text",
    [
        "  Just an answer.\n",
        "",
        None,
        "The tag `</think>` ends it.",
        'It writes "</think>" there.',
        "The tag </think> ends it.",
        "It ends with </think>.",
        "Like so:\n```\nthoughts\n</think>\n```",
        "Models write <think>this</think> first.",
        "Calls stand between <tool_call> and </tool_call>.",
        [{"type": "image_url"}, {"type": "text", "text": RAW}],
    ],
)
def test_a_plain_answer_never_becomes_reasoning(model, text):
    assert mended(assistant(text), model) == assistant(text)


def test_a_model_that_never_thinks_has_no_unopened_block():
    assert mended(assistant("a</think>b"), "moonshotai/Kimi-K2-Instruct") == assistant("a</think>b")


@pytest.mark.parametrize("model", ["harmony", "openai/gpt-oss-20b"])
def test_a_closer_that_ends_an_answer_makes_no_reasoning(model):
    assert mended(assistant("<|channel|>final<|message|>Hello.<|end|>"), model) == assistant("Hello.")


def test_a_closer_inside_arguments_is_an_argument():
    message = mended(assistant(KIMI_CALL.replace('"x"', '"a</think>b"')), KIMI)

    assert calls(message) == [("f", {"a": "a</think>b"})]
    assert "reasoning" not in message


def test_a_call_drafted_in_the_reasoning_stays_there():
    message = mended(assistant(f"Perhaps {KIMI_CALL}? No.</think>Hello."), KIMI)

    assert (message["content"], message.get("tool_calls")) == ("Hello.", None)


def test_a_call_in_a_code_fence_stays_text():
    row = assistant(f"I will not run this:\n```\n{HERMES_CALL}\n```\nIt deletes data.")
    assert mended(row) == row


def test_a_call_that_prose_follows_in_unclosed_reasoning_stays_there():
    thought = f"I could write {HERMES_CALL} but that is wrong."
    message = mended(assistant(f"<think>{thought}"))
    assert message["reasoning"] == thought
    assert "tool_calls" not in message


def test_a_quoted_closer_does_not_end_stored_reasoning():
    message = mended(assistant("<think>It cuts at `</think>` here.</think>Line 9."))
    assert message["reasoning"] == "It cuts at `</think>` here."
    assert message["content"] == "Line 9."


def test_a_stored_call_keeps_its_namespace():
    row = assistant(HERMES_CALL.replace('"f"', '"staging.f"'))
    assert calls(mended(row, tools=[Tool("f")])) == [("staging.f", {"a": "x"})]


@pytest.mark.parametrize("value", [r"sed s/a\/b\.c/x/", r"echo it\'s"])
def test_a_stored_string_with_two_readings_stays_text(value):
    row = assistant(HERMES_CALL.replace('"x"', f'"{value}"'))
    assert mended(row) == row


def test_calls_are_split_out_and_change_the_finish_reason():
    [choice] = mended(response(assistant(f"<think>Hm.</think>\n{HERMES_CALL}\n{HERMES_CALL}")))["choices"]

    assert calls(choice["message"]) == [("f", {"a": "x"})] * 2
    assert (choice["message"]["content"], choice["finish_reason"]) == (None, "tool_calls")


def test_a_cut_reply_keeps_its_whole_calls_and_its_finish_reason():
    [choice] = mended(response(assistant(f"{HERMES_CALL}\n{HERMES_CALL[:30]}"), "length"))["choices"]

    assert calls(choice["message"]) == [("f", {"a": "x"})]
    assert (choice["message"]["content"], choice["finish_reason"]) == (HERMES_CALL[:30], "length")


def test_a_turn_that_is_already_split_is_left_alone():
    message = assistant("a</think>b", reasoning="Hm.")

    assert mended(message, KIMI) == message


def test_a_half_split_turn_gets_the_other_half():
    with_reasoning = mended(assistant(HERMES_CALL, reasoning="Hm."))
    with_calls = mended(assistant(RAW, tool_calls=[{"id": "1"}]))

    assert (with_reasoning["reasoning"], calls(with_reasoning)) == ("Hm.", [("f", {"a": "x"})])
    assert with_calls == {**MENDED, "tool_calls": [{"id": "1"}]}


def test_a_role_is_read_whatever_its_case_and_padding():
    assert mended({"role": " Assistant ", "content": RAW})["content"] == "Hello."


def test_an_empty_block_is_removed():
    assert mended(assistant("<think>\n\n</think>\n\nHello.")) == assistant("Hello.")


def test_kimi_ids_count_over_the_conversation():
    messages = [assistant(None, tool_calls=[{"id": "functions.g:0"}]), assistant(KIMI_CALL), assistant(KIMI_CALL)]
    row = mended({"messages": messages}, KIMI)

    assert [each["tool_calls"][0]["id"] for each in row["messages"][1:]] == ["functions.f:1", "functions.f:2"]


def test_a_call_takes_the_id_that_its_result_refers_to():
    row = mended({"messages": [assistant(HERMES_CALL), {"role": "tool", "tool_call_id": "call_7", "content": "ok"}]})

    assert row["messages"][0]["tool_calls"][0]["id"] == "call_7"


@pytest.mark.parametrize("stored", [lambda tools: tools, json.dumps])
def test_the_rows_own_tools_type_the_arguments(stored):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}}
    arguments = "<parameter=a>\n1\n</parameter>\n<parameter=b>\n1\n</parameter>\n"
    text = f"<tool_call>\n<function=f>\n{arguments}</function>\n</tool_call>"
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    row = mended({"tools": stored(tools), "messages": [assistant(text)]}, "qwen3_coder")

    assert calls(row["messages"][0]) == [("f", {"a": 1, "b": "1"})]


def test_text_parts_stay_parts():
    message = mended(assistant([{"type": "text", "text": "<think>Hm."}, {"type": "text", "text": "</think>Hello."}]))

    assert message == {**MENDED, "content": [{"type": "text", "text": "Hello."}]}


SPLIT = {"text": "Hello.", "reasoning": "Hm."}


@pytest.mark.parametrize(
    ("field", "row", "expected"),
    [
        ("text", {"prompt": RAW, "text": RAW}, {"prompt": RAW, **SPLIT}),
        ("out.text", {"out": {"text": RAW}}, {"out": SPLIT}),
        ("out.text", {"out": [{"text": RAW}, {"text": RAW}]}, {"out": [SPLIT, SPLIT]}),
        ("out.1.text", {"out": [{"text": RAW}, {"text": RAW}]}, {"out": [{"text": RAW}, SPLIT]}),
        ("a.b", {"a.b": RAW}, {"a.b": "Hello.", "reasoning": "Hm."}),
        ("chosen", {"chosen": [assistant(RAW)]}, {"chosen": [assistant("Hello.", reasoning="Hm.")]}),
        ("turns.text", {"turns": [{"role": "user", "text": RAW}]}, {"turns": [{"role": "user", "text": RAW}]}),
        ("text", {"text": 7}, {"text": 7}),
    ],
)
def test_a_named_field(field, row, expected):
    assert mended(row, paths=[field], reasoning_fields=["reasoning"]) == expected


def test_an_unknown_model_is_an_error_that_lists_the_formats():
    with pytest.raises(SidecarError, match=r"(?s)no format is known for the model `acme/m`.*hermes"):
        Splitter.for_model("acme/m", RULES)


@pytest.mark.parametrize("name", sorted(RULES.catalog.formats))
def test_a_second_run_changes_nothing(name):
    chance = random.Random(name)
    pieces = [*Splitter.for_model(name, RULES).syntax.markers, HERMES_CALL, KIMI_CALL, "a", " ", "\n", "`"]
    for length in (0, *chance.choices(range(1, 8), k=120)):
        text = "".join(chance.choices(pieces, k=length))
        once = mended(response(assistant(text), chance.choice(["stop", "length"])), name)

        assert mended(once, name) == once, text
