"""A Messages request becomes the chat that says the same."""

import copy
import json
import random

import pytest

from sidecar.engines import Histories
from sidecar.errors import RequestError
from sidecar.planner import CHAT, plan_request
from sidecar.rules import parse_rules
from tests.messages.support import PICTURE, WEATHER, assistant, chat_of, request, result, text, translation, use, user
from tests.planner.planning import BARE, CITY, VLLM_BARE, VLLM_PARSING, engine

THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "x"}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
NOTES = {"type": "document", "title": "Notes", "source": {"type": "text", "media_type": "text/plain", "data": "Rain"}}
FOUND = {"type": "search_result", "title": "Oslo", "source": "wiki", "content": [text("Cold")]}
DEFERRED = {"name": "fetch", "input_schema": {}, "defer_loading": True}
CLAUDE_CODE = request(
    user(text("Context"), text("Weather?")),
    {"role": "system", "content": [text("A reminder")]},
    assistant(THOUGHT, text("Looking."), use()),
    user(text("Hurry"), result([text("21"), text("dry")], is_error=False, cache_control={"type": "ephemeral"})),
    system=[text("x-anthropic-billing-header: cc_version=2.1.358.02e;"), text("Be brief."), text('Say "é".')],
    tools=[WEATHER, DEFERRED],
    metadata={"user_id": "u1"},
    thinking={"type": "adaptive", "display": "omitted"},
    context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    output_config={"effort": "high"},
    stop_sequences=["END"],
    stream=True,
)


def names(chat):
    return [tool["function"]["name"] for tool in chat.get("tools", ())]


def test_a_request_like_claude_codes():
    made = translation(json.dumps(CLAUDE_CODE).encode())
    call = {"id": "toolu_1", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
    function = {"name": "get_weather", "description": "The weather.", "parameters": CITY}
    assert json.loads(made.chat) == {
        "model": CLAUDE_CODE["model"],
        "max_tokens": 64,
        "messages": [
            {"role": "system", "content": 'Be brief.\nSay "é".'},
            {"role": "user", "content": "Context\nWeather?"},
            {"role": "system", "content": "A reminder"},
            {"role": "assistant", "content": "Looking.", "reasoning_content": "Hm.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "toolu_1", "content": "21\ndry"},
            {"role": "user", "content": "Hurry"},
        ],
        "tools": [{"type": "function", "function": function}],
        "thinking": {"type": "enabled", "budget_tokens": None, "effort": None},
        "reasoning_effort": "high",
        "stop": ["END"],
        "user": "u1",
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert (made.call_ids, made.notes) == ({"toolu_1"}, set())


def test_the_engines_own_members_and_long_texts_pass_as_they_were_written():
    data = rb'{"vllm_xargs":{"a": 1.50},"top_k":3,"messages":[{"role":"user","content":"caf\u00e9 \/"}]}'
    assert translation(data).chat == data


def test_images_follow_the_results_in_a_message_of_the_users():
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    *_, answer, shown = chat_of(assistant(use()), user(result([text("Shot"), PICTURE]), linked, text("See")))[
        "messages"
    ]
    assert answer["content"] == "Shot"
    assert shown["content"] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        text("See"),
    ]


@pytest.mark.parametrize(
    ("block", "content"),
    [
        (NOTES, "Title: Notes\nRain"),
        ({"type": "document", "source": {"type": "content", "content": [text("a"), text("b")]}}, "a\nb"),
        (FOUND, "Title: Oslo\nSource: wiki\nCold"),
        (result("No such file", is_error=True), "Error: No such file"),
        (result(None), ""),
        (text("cut \ud83d"), "cut \ufffd"),
    ],
)
def test_a_block_becomes_text(block, content):
    assert [message["content"] for message in chat_of(user(block))["messages"]] == [content]


def test_a_result_that_cannot_be_read_does_not_end_the_session():
    made = translation(request(user(result([text("Read it"), PDF]))))
    assert "cannot read" in json.loads(made.chat)["messages"][0]["content"]
    assert made.notes == {"block_skipped"}


def test_what_the_engines_own_routes_tolerate_is_served():
    nulls = dict.fromkeys(("stream", "system", "tools", "tool_choice", "thinking", "metadata", "top_k"))
    assert chat_of(**nulls) == chat_of(user({"type": "text"}, THOUGHT, text("Hi"))) == chat_of()
    assert "continue_final_message" not in chat_of(assistant(text("Hello")))


def test_neighbouring_turns_of_the_assistants_are_one():
    _, turn, *_ = chat_of(user(text("Hi")), assistant(use("a")), assistant(use("b")), user(result()))["messages"]
    assert [call["id"] for call in turn["tool_calls"]] == ["a", "b"]


def test_a_last_turn_of_the_assistants_is_continued_unless_it_is_empty():
    assert chat_of(user(text("Hi")), assistant(text("{")))["continue_final_message"] is True
    assert chat_of(user(text("Hi")), assistant(text(""))) == chat_of(user(text("Hi")))


def test_a_system_message_for_one_turn_is_cleared_by_the_next():
    turns = [user(text("Hi")), {"role": "system", "content": "Now", "clear_at": "next_user_message"}]
    assert chat_of(*turns)["messages"][-1]["content"] == "Now"
    assert "Now" not in json.dumps(chat_of(*turns, assistant(text("Hello")), user(text("More"))))


@pytest.mark.parametrize(("rules", "roles"), [("", ["user"]), ("fit_history off", ["user", "system"])])
def test_a_system_message_stays_in_its_place_where_the_template_would_move_it(rules, roles):
    body = request(user(text("Hi")), {"role": "system", "content": "Now"})
    messages = json.loads(translation(body, engine(histories=Histories(moves_system=True)), rules).chat)["messages"]
    assert ([message["role"] for message in messages], "Now" in messages[-1]["content"]) == (roles, True)


def test_a_deferred_tool_is_offered_last_once_it_is_named():
    loaded = user(result([{"type": "tool_reference", "tool_name": "fetch"}]))
    chat = chat_of(loaded, tools=[DEFERRED, WEATHER])
    assert (names(chat), chat["messages"][0]["content"]) == (
        ["get_weather", "fetch"],
        "The tool fetch is now available.",
    )
    assert chat["tools"][1]["function"]["parameters"] == {"type": "object"}
    assert names(chat_of(tools=[DEFERRED, WEATHER], tool_choice={"type": "tool", "name": "fetch"}))[-1] == "fetch"
    hosted_search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert names(chat_of(tools=[hosted_search, DEFERRED, WEATHER])) == ["fetch", "get_weather"]


def test_system_messages_add_and_remove_tools():
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "fetch"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {**WEATHER, "name": "new"}}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "get_weather"}},
    ]
    turns = [user(text("Hi")), {"role": "system", "content": changes}]
    assert names(chat_of(*turns, tools=[WEATHER, DEFERRED])) == ["fetch", "new"]


def test_web_search_is_skipped_and_noted():
    made = translation(request(tools=[{"type": "web_search_20250305", "name": "web_search"}, WEATHER]))
    assert (names(json.loads(made.chat)), made.notes) == (["get_weather"], {"tool_skipped"})


@pytest.mark.parametrize(
    ("choice", "members"),
    [
        ({"type": "any"}, {"tool_choice": "required"}),
        ({"type": "none"}, {"tool_choice": "none"}),
        ({"type": "auto", "disable_parallel_tool_use": True}, {"tool_choice": "auto", "parallel_tool_calls": False}),
        (
            {"type": "tool", "name": "get_weather"},
            {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}},
        ),
    ],
)
def test_tool_choice(choice, members):
    assert members.items() <= chat_of(tools=[WEATHER], tool_choice=choice).items()


def test_structured_output_in_both_spellings():
    wanted = {"type": "json_schema", "schema": CITY}
    chat = chat_of(output_config={"format": wanted})
    assert (chat["response_format"]["json_schema"]["schema"], chat_of(output_format=wanted)) == (CITY, chat)


def test_an_unknown_model_gets_thinking_in_the_engines_own_spelling():
    off = chat_of(on=VLLM_PARSING, model="x", thinking={"type": "disabled"}, output_config={"effort": "high"})
    assert (off["chat_template_kwargs"]["enable_thinking"], "reasoning_effort" in off) == (False, False)
    on = chat_of(on=VLLM_PARSING, model="x", thinking={"type": "enabled", "budget_tokens": 2000})
    assert (on["chat_template_kwargs"]["enable_thinking"], on["thinking_token_budget"]) == (True, 2000)


@pytest.mark.parametrize(
    ("body", "member"),
    [
        (request(user(text(5))), "messages[0].content[0].text"),
        (request(assistant({**use(), "id": 5})), "messages[0].content[0].id"),
        (request({"role": "tool", "content": "x"}), "messages[0].role"),
        ({"model": "x"}, "messages"),
        ({"model": "x", "messages": []}, "messages"),
        (request(system=5), "system"),
        (request(tools=[{"type": "web_fetch_20250910", "name": "f"}], tool_choice={"type": "any"}), "tool_choice"),
        (request(tools=[{"name": "f"}]), "tools[0].input_schema"),
        (request(tools=[WEATHER], tool_choice={"type": "tool", "name": "f"}), "tool_choice.name"),
        (request(tool_choice={"type": "any"}), "tool_choice"),
        (request(thinking={"type": "hard"}), "thinking.type"),
        (request(output_config={"format": {"type": "json_schema", "schema": 5}}), "output_config.format.schema"),
        (request(mcp_servers=[{"url": "https://example.com"}]), "mcp_servers"),
    ],
)
def test_what_cannot_be_translated_is_named(body, member):
    with pytest.raises(RequestError) as refusal:
        translation(body)
    assert (refusal.value.status, str(refusal.value).partition(":")[0]) == (400, member)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_any_value_of_any_member_is_planned_or_refused():
    odd = [None, True, -1, 1.5, 10**30, float("nan"), "", "text", "\ud83d", [], {}, [[]], [None], [{}], {"type": 1}]
    odd += [PDF, PICTURE, NOTES, FOUND, use(), result(), [use()], [result([FOUND])], "tool_addition", "assistant"]
    whole = {**CLAUDE_CODE, "tool_choice": {"type": "tool", "name": "get_weather"}, "output_format": {"schema": CITY}}
    whole["messages"] = [*whole["messages"], user(NOTES, FOUND, PICTURE)]
    rng, rules, refused = random.Random(1), parse_rules({}), 0
    for _ in range(1500):
        body = copy.deepcopy(whole)
        for holder, key in rng.sample(list(places(body)), rng.randint(1, 2)):
            holder[key] = copy.deepcopy(rng.choice(odd))
        on = rng.choice([BARE, VLLM_BARE])
        try:
            json.loads(plan_request(CHAT, translation(json.dumps(body).encode(), on).chat, rules, on).body)
        except RequestError as error:
            assert error.status == 400
            refused += 1
    assert 300 < refused < 1300
