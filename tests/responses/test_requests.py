"""A request becomes the chat that means the same, or a 400 that names what cannot be said in one."""

import json

import pytest

from sidecar.apis.sealed import seal
from sidecar.errors import RequestError
from tests.formats.grammar import accepts
from tests.planner.planning import CITY, plan
from tests.responses.support import WEATHER, calling, chat, translation, user

SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}


def function(name, **more):
    return {"type": "function", "name": name, **more}


def namespace(name, *tools, **more):
    return {"type": "namespace", "name": name, "tools": list(tools), **more}


def custom(syntax, definition):
    return {"type": "custom", "name": "run", "format": {"type": "grammar", "syntax": syntax, "definition": definition}}


def names(body):
    return [tool["function"]["name"] for tool in body["tools"]]


def text(words, kind="input_text"):
    return {"type": kind, "text": words}


def test_one_generations_items_become_one_message():
    history = [
        {"type": "message", "role": "developer", "content": [text("A"), text("B")]},
        {"role": "user", "content": [text("Weather?")]},
        {"type": "reasoning", "summary": [], "content": [text('Say "it"\n', "reasoning_text")]},
        {"type": "message", "role": "assistant", "content": [text("Looking.", "output_text")]},
        {"type": "function_call", "call_id": "a", "name": "get_weather", "arguments": '{"city": "Oslo"}'},
        {"type": "custom_tool_call", "call_id": "b", "namespace": "shell", "name": "run", "input": "ls\né"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": [text("x"), text("y")]},
        {"type": "function_call_output", "call_id": "a", "output": "Cold"},
    ]
    calls = [("a", "get_weather", '{"city": "Oslo"}'), ("b", "shell__run", '{"input":"ls\\né"}')]
    assert chat(instructions="Be brief.", input=history)["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [text("A", "text"), text("B", "text")]},
        user("Weather?"),
        {
            "role": "assistant",
            "content": "Looking.",
            "reasoning_content": 'Say "it"\n',
            "tool_calls": [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls],
        },
        {"role": "tool", "tool_call_id": "b", "content": "x\ny"},
        {"role": "tool", "tool_call_id": "a", "content": "Cold"},
    ]


def test_texts_and_unknown_members_are_copied_unread():
    body = translation(b'{"input": [{"role": "user", "content": "\\u00e9\\/"}], "top_k": 1.50, "x": {"a" : NaN}}').chat
    assert body == b'{"top_k":1.5,"x":{"a":NaN},"messages":[{"role":"user","content":"\xc3\xa9/"}]}'
    body = translation(b'{"input": [{"role": "user", "content": "\\u00e9\\/"}], "top_k": 1.50, "x": {"a" : 1}}').chat
    assert body == b'{"top_k":1.50,"x":{"a" : 1},"messages":[{"role":"user","content":"\\u00e9\\/"}]}'


def test_half_a_character_is_mended():
    assert chat(input=[user("a\ud83d")])["messages"] == [user("a\ufffd")]


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ({"content": [text("full", "reasoning_text")], "summary": [text("short", "summary_text")]}, "full"),
        ({"encrypted_content": seal("full 思考"), "summary": [text("short", "summary_text")]}, "full 思考"),
        ({"encrypted_content": "gAAAAAforeign", "summary": [text("short", "summary_text")]}, "short"),
        ({"encrypted_content": "sidecar1.!", "content": None}, None),
    ],
)
def test_reasoning_comes_from_the_fullest_copy(kept, expected):
    history = [user("Hi"), {"type": "reasoning", **kept}, {"role": "assistant", "content": "Hello"}, user("And?")]
    assert chat(input=history)["messages"][1].get("reasoning_content") == expected


def test_options_take_chats_names():
    body = chat(
        max_output_tokens=9,
        stream=True,
        reasoning={"effort": "low", "summary": "auto"},
        text={"format": {"type": "json_schema", "name": "c", "schema": CITY, "strict": True}, "verbosity": "low"},
        user="ann",
        store=False,
        client_metadata={"turn": "1"},
        tools=[{"type": "web_search"}],
        tool_choice="auto",
        n=2,
        max_tokens=2,
        echo=True,
    )
    del body["model"], body["messages"]
    assert body == {
        "max_completion_tokens": 9,
        "stream": True,
        "stream_options": {"include_usage": True},
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"name": "c", "schema": CITY, "strict": True}},
        "user": "ann",
    }


def test_images_and_text_files():
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "low"}
    file = {"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,w6k="}
    assert chat(input=[user([image, file])])["messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": image["image_url"], "detail": "low"}},
        text("a.txt:\né", "text"),
    ]


def test_an_unfinished_last_message_is_continued():
    last = {"type": "message", "role": "assistant", "content": "Once"}
    assert chat(input=[user("Hi"), {**last, "status": "incomplete"}])["continue_final_message"] is True
    assert "continue_final_message" not in chat(input=[user("Hi"), {**last, "status": "completed"}])


def test_every_tool_gets_a_name_of_its_own():
    tools = [function("a__b"), namespace("a", function("b"), description="Of a."), namespace("mcp__s__", function("c"))]
    more = {"type": "additional_tools", "tools": [namespace("functions", function("d"))]}
    call = {"type": "function_call", "call_id": "1", "namespace": "a", "name": "b", "arguments": {"k": 1}}
    body = chat(tools=tools, input=[more, user("Hi"), call], tool_choice=function("b", namespace="a"))
    assert names(body) == ["a__b", "a__b_1", "mcp__s__c", "d"]
    assert "Of a." in body["tools"][1]["function"]["description"]
    assert body["messages"][1]["tool_calls"][0]["function"] == {"name": "a__b_1", "arguments": '{"k": 1}'}
    assert body["tool_choice"] == {"type": "function", "function": {"name": "a__b_1"}}


def test_allowed_tools_narrow_the_choice():
    choice = {"type": "allowed_tools", "mode": "required", "tools": [function("b"), {"type": "web_search"}]}
    tag = plan(**chat(tools=[WEATHER, namespace("a", function("b", strict=False))], tool_choice=choice)).tag
    assert accepts(tag, "</think>" + calling("a__b"))
    assert not accepts(tag, "</think>" + calling())


def test_a_search_adds_deferred_tools_at_the_end():
    late = function("late", defer_loading=True)
    searched = [
        user("Hi"),
        {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "l"}},
        {"type": "tool_search_output", "call_id": "s", "tools": [late, namespace("n", function("new"))]},
    ]
    assert names(chat(tools=[late, SEARCH])) == ["tool_search"]
    assert names(chat(tools=[late, {"type": "tool_search"}])) == ["late"]
    body = chat(tools=[late, SEARCH], input=searched)
    assert names(body) == ["tool_search", "n__new", "late"]
    assert body["messages"][2]["content"].endswith("late, n__new")


def test_a_custom_tools_grammar_is_shown_and_enforced():
    body = chat(tools=[custom("lark", 'start: "ls " /[a-z]+/ "\\n"')])
    assert body["tools"][0]["function"]["parameters"]["properties"]["input"]["description"].startswith("start:")
    tag = plan(**body).tag
    assert accepts(tag, "</think>" + calling("run", input="ls abc\n"))
    assert accepts(tag, "</think>No need.")
    assert not accepts(tag, "</think>" + calling("run", input="rm abc\n"))


SUMS = 'start: sum\nsum: INT | "(" sum "+" sum ")"\n%import common.INT'
PAIR = 'start: CNAME "=" ESCAPED_STRING\n%import common (CNAME, ESCAPED_STRING, WS)\n%ignore WS\n%ignore ";"'


@pytest.mark.parametrize(
    ("syntax", "definition", "good", "bad"),
    [
        ("lark", 'start: "ls " /[a-zé😀]+/ "\\n"', "ls é😀\n", "ls a\n\n"),
        ("lark", SUMS, "((1+2)+3)", "(1-2)"),
        ("lark", SUMS, "((1+2)+(3+4))", "((1+2)+(3-4))"),
        ("lark", PAIR, ' ab =\n"c\\"d" ;', 'a b="c"'),
        ("regex", r"a{2,3}|(b|)", "", "aaaa"),
        ("regex", r"(?=.*\d)\w+", "é1", "ab"),
        ("regex", r"(a|b)\1", "bb", "ab"),
        ("regex", r"\p{Lu}+", "ÉA", "Éa"),
    ],
)
def test_a_custom_tools_input_is_checked_whatever_the_engine_enforced(syntax, definition, good, bad):
    planned = plan(**chat(tools=[custom(syntax, definition)]))
    unmet_by_call = planned.parse_options.demands.unmet_by_call
    assert not good.isascii() or accepts(planned.tag, "</think>" + calling("run", input=good))
    assert unmet_by_call("run", json.dumps({"input": good})) is None
    assert "`grammar`" in unmet_by_call("run", json.dumps({"input": bad}))


@pytest.mark.parametrize(
    ("pattern", "given"),
    [(r"(?:(a|aa)+\1b|a*c)", "a" * 99 + "c"), ("(?=a)a*", "a" * 5000), ("(a{1,999}){1,999}", "a" * 500)],
    ids=range(3),
)
def test_an_input_that_cannot_be_checked_is_no_success(pattern, given):
    demands = plan(**chat(tools=[custom("regex", pattern)])).parse_options.demands
    assert "too long to check" in demands.unmet_by_call("run", json.dumps({"input": given}))


def test_a_grammar_that_can_be_neither_enforced_nor_checked_is_refused():
    with pytest.raises(RequestError, match="look-around"):
        chat(tools=[custom("lark", "start: /(?!rm).+/")])


def test_ignored_text_is_enforced_between_terminals_and_not_inside_them():
    assert not accepts(plan(**chat(tools=[custom("lark", PAIR)])).tag, "</think>" + calling("run", input='a b="c"'))


@pytest.mark.parametrize(
    ("syntax", "definition", "given"),
    [
        ("regex", r"(a{1,30} ?){1,50}", "a" * 500),
        ("lark", "start: r0\n" + "".join(f"r{n}: r{n + 1} r{n + 1}?\n" for n in range(60)) + 'r60: "a"', "aaa"),
    ],
    ids=range(2),
)
def test_a_grammar_that_is_vast_when_written_out_is_still_checked(syntax, definition, given):
    demands = plan(**chat(tools=[custom(syntax, definition)])).parse_options.demands
    assert "`grammar`" in demands.unmet_by_call("run", json.dumps({"input": given + "b"}))
    assert demands.unmet_by_call("run", json.dumps({"input": given})) is None


@pytest.mark.parametrize(
    ("fields", "member"),
    [
        ({"input": 5}, "input"),
        ({"input": []}, "input"),
        ({"input": ["Hi"]}, "input[0]"),
        ({"input": [user("a"), {"type": "compaction_trigger"}]}, "input"),
        ({"input": [{"role": 1}]}, "input[0].role"),
        ({"input": [{"content": "a"}]}, "input[0].role"),
        ({"input": [user([text(5)])]}, "input[0].content[0].text"),
        ({"instructions": ["a"]}, "instructions"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "p"}}, "prompt"),
        ({"tools": [{"name": "abacus"}]}, "tools[0].type"),
        ({"tools": [namespace("a", {"type": "function"})]}, "tools[0].tools[0].name"),
        ({"tools": [namespace("a" * 257)]}, "tools[0].name"),
        ({"tools": [custom("peg", "a")]}, "tools[0].format.syntax"),
        ({"tools": [WEATHER], "tool_choice": function("other")}, "tool_choice"),
        ({"tools": [WEATHER, {"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [function("a")]}}, "tool_choice"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "yaml"}}}, "text.format.type"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"max_output_tokens": "many"}, "max_output_tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else json.dumps(value)[:30],
)
def test_a_refusal_names_the_member(fields, member):
    with pytest.raises(RequestError) as refusal:
        chat(**fields)
    assert (refusal.value.status, refusal.value.param) == (400, member)
    assert member in str(refusal.value)
