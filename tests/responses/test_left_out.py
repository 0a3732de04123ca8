"""Nothing in a history or among the tools ends a run, and the model is told what it was not given."""

import base64
import json

import pytest

from sidecar.apis.responses.wire import EngineOnlyError
from tests.planner.planning import BARE, PARSING, VLLM_BARE, VLLM_PARSING
from tests.responses.support import WEATHER, chat, request, translation, user

GPT_OSS = "openai/gpt-oss-20b"
CALL = {"type": "function_call", "call_id": "a", "name": "get_weather", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "a", "output": "Cold"}


def text(words):
    return {"type": "input_text", "text": words}


def roles(messages):
    return [message["role"] for message in messages]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_image", "file_id": "f"},
        {"type": "input_file", "file_url": "https://example.com/a"},
        {"type": "input_file", "filename": "a.pdf", "file_data": base64.b64encode(b"%PDF-1.7").decode()},
        {"type": "encrypted_content", "encrypted_content": "gAAAA"},
        {"type": "hologram", "text": 5},
        {"id": 5},
    ],
)
def test_a_part_that_cannot_be_read_becomes_a_line_in_its_place(part):
    parts = [text("Before"), part, text("After")]
    made = translation(request(input=[user(parts), CALL, {**RESULT, "output": parts}]))
    asked, _, result = json.loads(made.chat)["messages"]
    before, line, after = result["content"].split("\n")
    assert (before, after) == ("Before", "After")
    assert "cannot read" in line
    assert asked["content"][1]["text"] == line
    assert made.notes == {"item_skipped"}


@pytest.mark.parametrize(
    "item",
    [
        {"type": "compaction", "encrypted_content": "x"},
        {"type": "mcp_list_tools", "id": "l", "tools": []},
        {"type": "hologram", "id": 5, "input": {}, "status": []},
    ],
)
def test_an_item_that_cannot_be_read_becomes_a_line_that_parts_no_call_from_its_result(item):
    made = translation(request(input=[user("Hi"), CALL, item, RESULT]))
    messages = json.loads(made.chat)["messages"]
    assert roles(messages) == ["user", "assistant", "tool", "user"]
    assert item["type"] in messages[-1]["content"]
    assert made.notes == {"item_skipped"}


@pytest.mark.parametrize("kind", ["web_search_call", "code_interpreter_call", "computer_call", "function_call"])
def test_a_call_that_cannot_be_read_stays_in_the_assistants_turn(kind):
    messages = chat(input=[user("Hi"), {"type": kind, "id": "c"}, CALL, RESULT])["messages"]
    assert roles(messages) == ["user", "assistant", "tool"]
    assert kind in messages[1]["content"]


def test_an_mcp_call_keeps_its_result():
    call = {"type": "mcp_call", "id": "m", "name": "ask", "arguments": "{}", "output": "Yes"}
    _, turn, result = chat(input=[user("Hi"), call])["messages"]
    assert turn["tool_calls"][0]["id"] == result["tool_call_id"]
    assert result["content"] == "Yes"


def test_one_agents_message_to_another_is_said_to_the_model():
    parts = [text("Payload:"), {"type": "encrypted_content", "encrypted_content": "Count the files."}]
    item = {"type": "agent_message", "author": "/lead", "recipient": "/lead/counter", "content": parts}
    assert chat(input=[item])["messages"] == [user("Payload:\nCount the files.")]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"type": "function_call_output", "name": "f", "output": "x"}, {"role": "tool", "content": "x"}),
        ({**RESULT, "output": {"a": 1}}, {"role": "tool", "content": '{"a": 1}'}),
        ({"role": "function", "name": "f", "content": "x"}, {"role": "tool", "content": "x"}),
        ({"role": "latest_reminder", "content": "x"}, {"role": "system", "content": "x"}),
        ({"role": "critic", "content": "x"}, {"role": "user"}),
        (
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, text("x")]},
            {"reasoning_content": "Hm.", "content": "x"},
        ),
    ],
)
def test_a_loose_item_becomes_the_nearest_message(item, message):
    assert message.items() <= chat(input=[user("Hi"), item])["messages"][1].items()


@pytest.mark.parametrize("on", [BARE, PARSING, VLLM_BARE])
@pytest.mark.parametrize("kind", ["web_search_preview", "file_search", "code_interpreter", "mcp", "clock", "abacus"])
def test_the_model_is_told_of_a_tool_that_nothing_can_run(on, kind):
    made = translation(request(instructions="Be brief.", tools=[{"type": kind}, WEATHER]), on)
    body = json.loads(made.chat)
    assert body["messages"][0]["content"] == f"Be brief.\n\n[These tools are not available here: {kind}.]"
    assert len(body["tools"]) == 1
    assert made.notes <= {"tool_skipped", "web_search_skipped"}
    assert made.notes


@pytest.mark.parametrize(
    ("on", "fields"),
    [
        (BARE, {"model": GPT_OSS, "tools": [{"type": "web_search"}]}),
        (VLLM_BARE, {"model": GPT_OSS, "tools": [{"type": "code_interpreter"}]}),
        (VLLM_PARSING, {"tools": [{"type": "mcp", "server_label": "a"}]}),
    ],
)
def test_a_tool_that_the_engine_can_run_and_parse_is_left_to_it(on, fields):
    with pytest.raises(EngineOnlyError):
        chat(on, **fields)


def test_the_search_that_codex_always_offers_is_not_left_to_the_engine():
    assert "tools" not in chat(model=GPT_OSS, tools=[{"type": "web_search", "external_web_access": False}])


def test_allowed_tools_may_list_a_namespace_or_an_absent_tool():
    group = {"type": "namespace", "name": "sky", "tools": [WEATHER]}
    listed = [{"type": "namespace", "name": "sky"}, {"type": "function", "name": "gone"}]
    body = chat(tools=[WEATHER, group], tool_choice={"type": "allowed_tools", "mode": "auto", "tools": listed})
    assert [tool["function"]["name"] for tool in body["tool_choice"]["allowed_tools"]["tools"]] == ["sky__get_weather"]
