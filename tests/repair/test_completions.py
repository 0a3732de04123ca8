"""Replies to /v1/completions and /generate, and replies that were cut off while thinking."""

import json

import pytest

from sidecar.commands.repair import Mender, Splitter, repair_file
from sidecar.rules import parse_rules

KIMI, QWEN = "moonshotai/Kimi-K2.6", "Qwen/Qwen3-8B"
RULES = parse_rules({})
CALL = "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|>"


def completion(text, finish):
    holder = {"index": 0, "text": text, "finish_reason": finish}
    return {"object": "text_completion", "choices": [holder]}, holder, "text"


def generated(text, finish):
    holder = {"text": text, "meta_info": {"finish_reason": {"type": finish}}}
    return holder, holder, "text"


def batch(text, finish):
    _, holder, key = generated(text, finish)
    return [generated("Fine.", "stop")[0], holder], holder, key


def chat(text, finish):
    holder = {"role": "assistant", "content": text, "reasoning_content": None}
    return {"choices": [{"message": holder, "finish_reason": finish}]}, holder, "content"


def parts(shape, text, finish, model=KIMI, **beside):
    reply, holder, key = shape(text, finish)
    row = {"response": reply, **beside}
    mender = Mender(Splitter.for_model(model, RULES))
    mender.mend(row)
    assert not mender.mend(row).mended
    return holder.get("reasoning"), holder[key] or ""


shapes = pytest.mark.parametrize("shape", [completion, generated, batch, chat])


@shapes
@pytest.mark.parametrize(
    "text, finish, expected",
    [
        ("Hm.</think>Four.", "stop", ("Hm.", "Four.")),
        ("Hm.</think>Fo", "length", ("Hm.", "Fo")),
        ("</think>Fo", "length", ("", "Fo")),
        ("Hm, so", "length", ("Hm, so", "")),
        ("Hm, so", "abort", ("Hm, so", "")),
        (f"Hm.{CALL}", "length", ("Hm.", "")),
        ("Four.", "stop", (None, "Four.")),
    ],
)
def test_a_reply_is_split(shape, text, finish, expected):
    assert parts(shape, text, finish, prompt="Q<think>") == expected


@shapes
@pytest.mark.parametrize(
    "model, beside, is_thinking",
    [
        (KIMI, {"prompt": "Q<think></think>"}, False),
        (KIMI, {"request": {"text": ["Q<think></think>"]}}, False),
        (KIMI, {"request": {"chat_template_kwargs": {"thinking": False}}}, False),
        (KIMI, {"sidecar_details": {"generations": [{"message": {"content": "So"}}]}}, False),
        (KIMI, {"sidecar_details": {"generations": [{"text": "So"}]}}, False),
        (KIMI, {}, False),
        (KIMI, {"request": {"chat_template_kwargs": {"thinking": True}}}, True),
        (KIMI, {"request": {"thinking": {"type": "enabled"}, "continue_final_message": True}}, False),
        (QWEN, {"request": {"chat_template_kwargs": {"enable_thinking": True}}}, False),
        (QWEN, {}, False),
        ("hermes", {}, False),
        (QWEN, {"request": {"prompt": "Q<think>\n"}}, True),
    ],
)
def test_only_the_row_shows_whether_a_cut_text_is_thinking(shape, model, beside, is_thinking):
    assert parts(shape, "So", "length", model, **beside) == (("So", "") if is_thinking else (None, "So"))


@pytest.mark.parametrize("order", [(generated, batch), (batch, generated)])
def test_a_batch_may_be_a_line_and_an_unclear_cut_is_left_and_reported(tmp_path, order):
    (tmp_path / "in").write_text("".join(json.dumps(shape("Hm", "length")[0]) + "\n" for shape in order))
    warnings = []
    mender = Mender(Splitter.for_model(KIMI, RULES))
    counts = repair_file(tmp_path / "in", tmp_path / "out", mender, lambda *warning: warnings.append(warning))

    assert (counts.reasoning, counts.unclear, counts.unreadable) == (0, 2, 0)
    assert [line for line, _ in warnings] == [1, 2]
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()
