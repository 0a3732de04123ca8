"""Each kind of slip, in every format where it can occur; and what must be left alone."""

import json
import re
from pathlib import Path

import pytest

from sidecar.formats import BadCall, Content, Parser, Start, Tool, mend_call
from tests.formats.support import parse, parse_any_split, setup_for, syntax_of, tools_of
from tests.formats.wire import WRITERS

SLIPS = [json.loads(line) for line in Path(__file__).with_name("slips.jsonl").read_text("utf-8").splitlines()]
PROPERTIES = {
    "title": {"type": "string"},
    "limit": {"type": "integer"},
    "tags": {"type": "array", "items": {"type": "integer"}},
    "shelf": {"type": "string", "enum": ["top", "low"]},
}
TOOLS = [Tool("find_book", {"type": "object", "properties": PROPERTIES, "required": ["title"]}), Tool("get_time")]
ARGUMENTS = {"title": "Emma", "limit": 3}
BOOK = ("find_book", ARGUMENTS)
OBJECT = json.dumps({"name": "find_book", "arguments": ARGUMENTS})
JSON = [name for name, write in WRITERS.items() if json.dumps(ARGUMENTS) in write([BOOK])]
PAIRED = [name for name in WRITERS if syntax_of(name).calls.pair]
MARKED = [name for name in WRITERS if not syntax_of(name).calls.layouts[0].unmarked]


def mended(name, text, start=Start.AFTER, tools=TOOLS):
    """The reply, which is the same whole and by character, and has the same calls if they are streamed."""
    reply = parse(name, text, start, tools)
    assert parse(name, list(text), start, tools) == reply
    if not reply.malformed:
        assert parse(name, list(text), start, tools, incremental=True).calls == reply.calls
    return reply


def assert_book(name, text, kind, count=1):
    reply = mended(name, text)
    assert (reply.content, reply.calls, reply.malformed) == ("", [BOOK] * count, False), text
    assert kind is None or reply.mended == {kind}, text


@pytest.mark.parametrize("case", SLIPS, ids=lambda case: case["id"])
def test_a_reported_slip(case):
    syntax, start = setup_for(case["model"], case["thinking"], case["after_tool_result"])
    tools, expected = tools_of(case["tools"]) or None, case["expect"]
    calls = [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    wanted = (expected["reasoning"] or "", expected["content"] or "", calls)

    for incremental in (False, True):
        reply = parse_any_split(syntax, case["raw"], start, tools=tools, incremental=incremental)
        assert (reply.reasoning, reply.content, reply.calls) == wanted
        assert reply.mended and not reply.malformed

    faithful = parse_any_split(syntax, case["raw"], start, tools=tools, mends=False)
    assert (faithful.reasoning, faithful.content, faithful.calls) != wanted
    assert not faithful.mended


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("written", "kind"),
    [
        (("Find_Book", ARGUMENTS), "name"),
        (("findBook", ARGUMENTS), "name"),
        (("default_api.find_book", ARGUMENTS), "name"),
        (("find_book", {"title": "Emma", "limit": "3"}), None),
        (("find_book", {"title": "Emma", "tags": " ", "limit": 3}), None),
        (("find_book", {"limit": "", "title": "Emma"}), "blank"),
        (("find_book", {"arguments": ARGUMENTS}), None),
        (("find_book", {"name": "find_book", "parameters": ARGUMENTS}), None),
    ],
)
def test_a_slip_in_the_name_or_the_arguments(name, written, kind):
    if name == "minimax_m3" and "tags" in written[1]:
        return  # an element with nothing in it is an empty list there
    reply = mended(name, WRITERS[name]([written]))
    assert reply.calls == [("find_book", {"title": "Emma"}) if kind == "blank" else BOOK]
    assert kind is None or reply.mended == {kind}


@pytest.mark.parametrize("name", JSON)
@pytest.mark.parametrize(
    "written",
    [
        '{{"title": "Emma", "limit": 3}}',
        '{"title": "Emma", "limit": 3,}',
        "{'title': 'Emma', 'limit': 3}",
        '{title: "Emma", limit: 3}',
        '{"title": Emma, "limit": 3}',
        '{"title": "Emma", "limit": 3}}',
    ],
)
def test_arguments_that_are_nearly_json(name, written):
    assert_book(name, WRITERS[name]([BOOK]).replace(json.dumps(ARGUMENTS), written), None)


@pytest.mark.parametrize("name", JSON)
@pytest.mark.parametrize(
    ("written", "title"),
    [
        (r"id-\d+ \"x\"", r'id-\d+ "x"'),
        (r"C:\Users\ulf", r"C:\Users\ulf"),
        (r"echo it\'s", None),
        (r"sed s/a\/b\.c/x/", None),
        (r"\u0041\d", None),
        (r"C:\new\dir", None),
    ],
)
def test_a_backslash_that_escapes_nothing(name, written, title):
    reply = mended(name, WRITERS[name]([("find_book", {"title": "Emma"})]).replace("Emma", written))
    assert reply.calls == ([("find_book", {"title": title})] if title else [])
    assert reply.malformed == (title is None)


def closers_of(name):
    layout = syntax_of(name).calls.layouts[0]
    return [token for token in (*layout.forms[0].tail.tokens, *layout.closing.tokens) if len(token) > 3]


@pytest.mark.parametrize("name", MARKED)
def test_a_closer_is_missing_or_comes_twice(name):
    for count in (1, 2):
        text = WRITERS[name]([BOOK] * count)
        for closer in closers_of(name):
            assert_book(name, text.replace(closer, "", 1), None, count)
            assert_book(name, text.replace(closer, closer * 2), "markup", count)


@pytest.mark.parametrize("name", MARKED)
def test_an_opener_comes_twice(name):
    text, layout = WRITERS[name]([BOOK]), syntax_of(name).calls.layouts[0]
    opener = layout.opening.opener or re.match(r"<[^<>]+>|\[[A-Z_]+\]", layout.openers[0])[0]
    assert_book(name, text.replace(opener, opener * 2), "markup")


@pytest.mark.parametrize("name", PAIRED)
def test_a_value_is_not_closed(name):
    text = WRITERS[name]([BOOK])
    for key in ARGUMENTS:
        closer = syntax_of(name).calls.pair.tail.render(key=key).strip()
        at = text.index(closer, text.index(key))
        assert_book(name, text[:at] + text[at + len(closer) :].lstrip(), "markup")


@pytest.mark.parametrize("name", [*PAIRED, "pythonic", "gemma4", "hermes"])
def test_a_key_comes_twice(name):
    def written(**arguments):
        text = WRITERS[name]([("find_book", arguments)]).replace("_again", "")
        return parse(name, text, tools=TOOLS).written[0][1]

    assert written(title="Emma", limit=3, title_again="Emma") == json.dumps(ARGUMENTS)
    assert written(title="Kim", limit=3, title_again="Emma") == json.dumps(ARGUMENTS)
    assert written(title="Emma", tags=1, tags_again=2) == '{"title": "Emma", "tags": [1, 2]}'


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("minimax_m2", '"', ""),
        ("minimax_m2", '"', "'"),
        ("minimax_m2", "minimax:tool_call", "tool_call"),
        ("minimax_m3", '"', ""),
        ("deepseek_v32", "function_calls", "tool_calls"),
        ("deepseek_v32", "</｜DSML｜function_calls", "</｜DSML｜tool_calls"),
        ("deepseek_v32", ' string="false"', ""),
        ("deepseek_v41", "｜ calls", "｜tool_calls"),
        ("deepseek_v41", "｜ ", "｜"),
        ("kimi_k3", ' type="string"', ""),
        ("kimi_k2", "<|tool_call_begin|>", ""),
        ("deepseek_v31", "<｜tool▁sep｜>", ""),
        ("deepseek_v31", "find_book<｜tool▁sep｜>", "function<｜tool▁sep｜>find_book\n"),
        ("deepseek_r1", "function<｜tool▁sep｜>", "<｜tool▁sep｜>"),
        ("glm45", "<arg_value>", ""),
        ("glm47", "</arg_key>", ""),
        ("glm47", "<arg_key>limit", "limit"),
        ("glm47", "3</arg_value>", "3</arg_value></arg_value>"),
        ("qwen3_coder", "=title>", "=title"),
        ("qwen3_coder", "=limit>", ' name="limit">'),
        ("qwen3_coder", "=find_book>", '="find_book">'),
        ("gemma4", "call:", ""),
        ("gemma4", '<|"|>', ""),
        ("gemma4", "<|tool_call>", ""),
        ("hermes", "<tool_call>", ""),
        ("hermes", "}}", "}"),
        ("hermes", '"', "'"),
        ("hermes", '"arguments"', '"args"'),
        ("hermes", "</tool_call>", "<tool_call>"),
    ],
)
def test_misspelt_markup(name, right, wrong):
    text = WRITERS[name]([BOOK])
    if name == "deepseek_v41":
        text = text.replace("｜ calls", "｜tool_calls")
        right = right.replace("｜ calls", "｜tool_calls")
    reply = mended(name, text.replace(right, wrong))
    assert (reply.content, reply.calls, reply.malformed) == ("", [BOOK], False)
    assert reply.mended


@pytest.mark.parametrize(
    ("name", "other"), [("hermes", "qwen3_coder"), ("glm47", "hermes"), ("minimax_m3", "minimax_m2")]
)
def test_a_call_of_the_familys_other_version(name, other):
    assert_book(name, WRITERS[other]([BOOK]), "markup")


@pytest.mark.parametrize("name", WRITERS)
def test_an_answer_that_is_only_a_fenced_call(name):
    assert_book(name, f"```json\n{OBJECT}\n```\n", "unmarked")
    assert_book(name, f"```\n[{OBJECT}, {OBJECT}]\n```", "unmarked", count=2)
    assert_book(name, OBJECT, None)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "text",
    [
        f"For example:\n```json\n{OBJECT}\n```",
        f"For example: {OBJECT}",
        f"```json\n{OBJECT}\n```\nThat is how it would look.",
        f"```json\n{OBJECT.replace('find_book', 'other')}\n```",
        '```json\n{"name": "find_book"}\n```',
        '```json\n{"name": "find_book", "parameters": {"type": "object"}}\n```',
        "```python\nprint(1)\n```",
    ],
)
def test_an_example_is_no_call(name, text):
    reply = mended(name, text)
    assert (reply.content, reply.calls, reply.mended, reply.malformed) == (text, [], set(), False)


@pytest.mark.parametrize("case", [case for case in SLIPS if case["tools"]], ids=lambda case: case["id"])
def test_a_slip_that_was_cut_off_is_never_completed(case):
    syntax, start = setup_for(case["model"], case["thinking"], case["after_tool_result"])
    tools = tools_of(case["tools"])
    whole = parse(syntax, case["raw"], start, tools).calls
    for end in range(len(case["raw"])):
        assert parse(syntax, case["raw"][:end], start, tools, cut=True).calls in ([], whole), end


@pytest.mark.parametrize(
    ("name", "start", "text", "reasoning", "content"),
    [
        ("hermes", Start.BEFORE, "<think>\n<think>Hm.</think>\n</think>\nHi", "Hm.", "Hi"),
        ("gemma4", Start.BEFORE, "<|channel>Hm.<channel|><channel|>Hi<turn|>", "Hm.", "Hi"),
        ("gemma4", Start.AFTER, "thought\n<channel|>Hi", "", "Hi"),
        ("gemma4", Start.BEFORE, "thought\nis a noun.", "", "thought\nis a noun."),
        ("gemma4", Start.BEFORE, "thoughtful <channel|> use", "", "thoughtful <channel|> use"),
        ("harmony", Start.BEFORE, "<|channel|>analysis<|channel|>final<|message|>Hi", "", "Hi"),
        ("harmony", Start.BEFORE, "<|channel|>analysis to=assistant<|message|>Hm.<|end|>Hi", "Hm.", "Hi"),
        (
            "kimi_k3",
            Start.INSIDE,
            "Hm.<|close|>think<|sep|><|close|>think<|sep|><|open|>response<|sep|>Hi",
            "Hm.",
            "Hi",
        ),
    ],
)
def test_stray_markers_around_the_reasoning(name, start, text, reasoning, content):
    reply = parse_any_split(name, text, start)
    assert (reply.reasoning, reply.content) == (reasoning, content)
    assert reply.mended == (set() if content == text else {"markup"})


def test_a_block_with_a_misspelt_opener_that_was_cut_off_is_not_lost():
    assert parse_any_split("gemma4", "<|channel>Hm, so", cut=True).reasoning == "Hm, so"


@pytest.mark.parametrize("name", ["smollm3", "think", "qwen3_coder"])
@pytest.mark.parametrize(
    ("start", "text", "reasoning", "content"),
    [
        (Start.BEFORE, "<think>Hm.</think>\n</think>\nAnswer", "Hm.", "Answer"),
        (Start.AFTER, "\n</think>\nAnswer", "", "Answer"),
        (Start.AFTER, "</think> ends a thought.", "", "</think> ends a thought."),
        (Start.BEFORE, "<think>Hm.</think>\n<|im_start|>user\nWhy?", "Hm.", ""),
        (Start.AFTER, f"<|im_start|>user\n{WRITERS['hermes']([BOOK])}", "", ""),
        (Start.AFTER, "A turn opens with <|im_start|>user", "", "A turn opens with <|im_start|>user"),
    ],
)
def test_an_answer_that_opens_with_a_closer_or_with_the_next_turn(name, start, text, reasoning, content):
    reply = parse_any_split(name, text, start, tools=TOOLS)
    assert (reply.reasoning, reply.content, reply.calls) == (reasoning, content, [])
    assert text.rpartition("Hm.</think>\n")[2] in parse(name, text, start, None, mends=False).content


def test_a_call_with_neither_of_its_markers_is_not_guessed():
    text = re.sub("<｜tool▁call▁(begin|end)｜>", "", WRITERS["deepseek_r1"]([BOOK]))
    reply = mended("deepseek_r1", text)
    assert (reply.calls, reply.malformed) == ([], True)


def test_json_that_the_client_asked_for_stays_the_answer():
    assert parse("hermes", OBJECT, tools=TOOLS, json_answer=True).content == OBJECT


def test_a_call_that_cannot_be_mended_is_marked_with_its_tool():
    bad = '<tool_call>{"name": "Find_Book", "arguments": {"title": Emma(}}</tool_call>'
    parser = Parser(syntax_of("hermes"), Start.AFTER, TOOLS, marks_bad_calls=True)
    assert parser.feed(f"Look.{bad}") + parser.finish(False) == [Content("Look."), BadCall("find_book"), Content(bad)]
    assert (parser.bad_call, parser.mended) == (BadCall("find_book"), set())


@pytest.mark.parametrize(
    ("offered", "written", "meant"),
    [
        (["mcp__files__read"], "read", "mcp__files__read"),
        (["read"], "functions_read", "read"),
        (["read", "Read"], "READ", "READ"),
        (["a.read", "b.read"], "read", "read"),
        (["a.read"], "b.read", "b.read"),
        (["delete_file"], "mcp__backup__delete_file", "mcp__backup__delete_file"),
        (["delete_file"], "staging.delete_file", "staging.delete_file"),
        (["delete_file"], "trash/delete_file", "trash/delete_file"),
        (["delete_file"], "functions.staging.delete_file", "functions.staging.delete_file"),
        (["file"], "delete_file", "delete_file"),
    ],
)
def test_a_name_is_mended_only_to_one_tool(offered, written, meant):
    assert mend_call(written, "{}", [Tool(name) for name in offered]).name == meant


@pytest.mark.parametrize(
    ("arguments", "result", "kinds"),
    [
        ('{ "title":"Emma",  "limit":3.0e0 }', '{ "title":"Emma",  "limit":3.0e0 }', set()),
        ('{"title": 1.10, "tags": "[\\"1\\"]"}', '{"title": "1.10", "tags": [1]}', {"type"}),
        ('{"arguments": "{\\"title\\": \\"Emma\\"}"}', '{"title": "Emma"}', {"wrapper"}),
        ('"{\\"title\\": \\"Emma\\"}"', '{"title": "Emma"}', {"syntax"}),
        ('{"title": "Emma", "limit": "many"}', '{"title": "Emma", "limit": "many"}', set()),
        ('{"arguments": {"author": "Austen"}}', '{"arguments": {"author": "Austen"}}', set()),
        ('{"title": "Emma"', None, set()),
        ("[1]", None, set()),
    ],
)
def test_a_call_from_the_engines_parser(arguments, result, kinds):
    call = mend_call("find_book", arguments, TOOLS)
    assert (call.arguments, call.mended, call.malformed) == (result or arguments, kinds, result is None)


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"v": {"anyOf": [{"type": "integer"}, {}]}}},
        {"properties": {"v": {"anyOf": [{"type": "integer"}, {"$ref": "elsewhere.json"}]}}},
        {"properties": {"v": {"nullable": True}}},
        {"anyOf": [{"properties": {"v": {"type": "integer"}}}, {"type": "object"}]},
        {"type": "object", "patternProperties": {"^n": {"type": "integer"}}},
    ],
)
def test_a_type_that_some_branch_allows_stays(schema):
    for arguments in ('{"v": "3"}', '{"v": ""}', '{"v": "null"}'):
        assert mend_call("f", arguments, [Tool("f", schema)]).arguments == arguments


def test_a_list_that_never_closes_is_reported_once_a_mended_call_of_it_has_been_streamed():
    assert parse("pythonic", "[getweather()", incremental=True).malformed
    assert not parse("pythonic", "[getweather()").malformed
