"""Nothing in a history or among the tools ends a run, and the model is told what it was not given."""

import json

import pytest

from tests.messages.support import PICTURE, WEATHER, assistant, chat_of, request, result, text, translation, use, user

PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
UNREADABLE = [
    PDF,
    {"type": "document", "source": {"type": "content", "content": [PDF]}},
    {"type": "image", "source": {"type": "file", "file_id": "f"}},
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"type": "web_search_result"}]},
    {"type": "hologram", "id": 5, "title": {"a": 1}},
    {"id": 5},
]
PLACES = {
    "user": lambda blocks: request(user(*blocks)),
    "assistant": lambda blocks: request(user(text("Hi")), assistant(*blocks), user(text("More"))),
    "result": lambda blocks: request(assistant(use()), user(result(blocks))),
    "system": lambda blocks: request(system=blocks),
}


def functions(chat):
    return {tool["function"]["name"]: tool["function"] for tool in chat["tools"]}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("block", UNREADABLE, ids=lambda block: block.get("type"))
def test_a_block_that_cannot_be_read_becomes_a_line_in_its_place(place, block):
    made = translation(PLACES[place]([text("Before"), block, text("After")]))
    [content] = [each["content"] for each in json.loads(made.chat)["messages"] if "Before" in each["content"]]
    before, line, after = content.split("\n")
    assert (before, after) == ("Before", "After")
    assert "cannot read" in line
    assert made.notes == {"block_skipped"}


def test_the_model_is_told_of_an_image_in_the_system_prompt():
    assert "cannot read it: an image" in chat_of(system=[PICTURE])["messages"][0]["content"]


def test_a_block_of_another_type_keeps_its_text():
    chat = chat_of(user({"type": "compaction", "content": "So far"}, {"type": "text", "text": "Go", "id": 5}))
    assert chat["messages"][0]["content"] == "So far\nGo"


def test_an_odd_call_and_a_change_to_an_unknown_tool_are_served():
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "gone"}}
    turns = [assistant({**use(), "input": "x"}, use(name="")), user(result()), {"role": "system", "content": [removal]}]
    turn = chat_of(*turns)["messages"][0]
    assert turn["tool_calls"][0]["function"]["arguments"] == '"x"'
    assert "cannot read" in turn["content"]


@pytest.mark.parametrize("kind", ["web_search_20250305", "code_execution_20250825", "abacus_20990101"])
@pytest.mark.parametrize("system", [None, "Be brief."])
def test_the_model_is_told_of_a_tool_that_nothing_can_run(kind, system):
    made = translation(request(tools=[{"type": kind, "name": "theirs"}, WEATHER], system=system))
    chat = json.loads(made.chat)
    assert chat["messages"][0]["content"] == f"{system or 'Hi'}\n\n[These tools are not available here: theirs.]"
    assert list(functions(chat)) == ["get_weather"]
    assert made.notes == {"tool_skipped"}


@pytest.mark.parametrize(
    ("kind", "name", "argument"),
    [
        ("bash_20250124", "bash", "command"),
        ("text_editor_20250124", "str_replace_editor", "new_str"),
        ("text_editor_20250728", "str_replace_based_edit_tool", "insert_text"),
        ("memory_20250818", "memory", "new_path"),
        ("computer_20250124", "computer", "scroll_amount"),
    ],
)
def test_anthropics_tools_that_the_client_runs_are_offered_with_their_schemas(kind, name, argument):
    made = translation(request(tools=[{"type": kind, "name": name}], tool_choice={"type": "tool", "name": name}))
    assert argument in functions(json.loads(made.chat))[name]["parameters"]["properties"]
    assert made.notes == set()


def test_a_tool_of_any_type_is_offered_if_it_brings_a_schema():
    assert list(functions(chat_of(tools=[{**WEATHER, "type": "function"}]))) == ["get_weather"]


def test_chats_own_members_have_no_effect():
    assert chat_of(max_completion_tokens=2, stop=["a"], response_format={"type": "json_object"}, echo=True) == chat_of()
