"""The promises about reasoning, content and calls, each as the text that came and what was made of it."""

import re
import weakref

import pytest

from sidecar.formats import Call, CallArguments, CallStart, Content, Parser, Reasoning, Start, Tool
from tests.formats.support import CATALOG, WEATHER, parse, parse_any_split, syntax_of
from tests.formats.wire import WRITERS, schema_for

OSLO, LIMA = ("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Lima"})
MARKED = [name for name in WRITERS if name not in ("llama3_json", "pythonic")]
# In these, nothing but the reasoning closer stands between the reasoning and a call.
PLAIN = [name for name in MARKED if name not in ("harmony", "kimi_k3")]
CALL = WRITERS["hermes"]([OSLO])


@pytest.mark.parametrize("name", CATALOG.formats)
def test_the_sample_at_the_head_of_each_file_parses(name):
    entry = CATALOG.formats[name]
    prompt_opened = entry.reasoning and entry.reasoning.opener.strip() not in entry.sample

    reply = parse_any_split(name, entry.sample, Start.INSIDE if prompt_opened else Start.BEFORE)

    assert (reply.reasoning, reply.content) == (("Need data.", "Checking.") if entry.reasoning else ("", ""))
    assert reply.calls == ([OSLO] if entry.calls else [])


@pytest.mark.parametrize(
    ("start", "text", "reasoning", "content"),
    [
        (Start.INSIDE, "<think>\nHm.</think>Hi", "Hm.", "Hi"),
        (Start.INSIDE, "Hm, <think> again.</think>It ends at </think>.", "Hm, <think> again.", "It ends at </think>."),
        (Start.INSIDE, "Hm.\n</think>\n\n    indented\n", "Hm.", "    indented\n"),
        (Start.INSIDE, "Hm. </thi", "Hm. </thi", ""),
        (Start.BEFORE, "</think>\nHi", "", "Hi"),
        (Start.BEFORE, "Write <think>x</think>.", "", "Write <think>x</think>."),
        (Start.BEFORE, " \n<thin", "", " \n<thin"),
        (Start.AFTER, "<think>x</think>y", "", "<think>x</think>y"),
        (Start.AFTER, "  a < b <tool_ ", "", "  a < b <tool_ "),
    ],
)
def test_a_marker_counts_only_where_it_has_a_meaning(start, text, reasoning, content):
    reply = parse_any_split("hermes", text, start)
    assert (reply.reasoning, reply.content) == (reasoning, content)


@pytest.mark.parametrize(
    ("name", "text", "when_cut"),
    [
        ("hermes", "Hi <tool_ca", "Hi <tool_ca"),
        ("kimi_k3", "Hi<|clo", "Hi<|clo"),
        ("kimi_k3", "Hi<|close|>resp", "Hi"),
        ("minimax_m3", "Hi]<]minimax[>[<tool", "Hi"),
        ("deepseek_v4", "Hi\n\n<｜DSML｜tool", "Hi"),
        ("harmony", "<|channel|>fin", ""),
    ],
)
def test_half_a_marker_is_text_unless_length_cut_it_after_a_control_token(name, text, when_cut):
    assert parse_any_split(name, text).content == text
    assert parse_any_split(name, text, cut=True).content == when_cut


@pytest.mark.parametrize("name", PLAIN)
def test_a_call_in_a_block_that_closes_is_a_draft(name):
    draft, closer = f"Maybe {WRITERS[name]([LIMA])} no.", syntax_of(name).reasoning.closer
    reply = parse_any_split(name, draft + closer + WRITERS[name]([OSLO]), Start.INSIDE)
    assert (reply.reasoning, reply.content, reply.calls) == (draft, "", [OSLO])


@pytest.mark.parametrize("name", PLAIN)
def test_an_unfinished_draft_does_not_swallow_the_closer(name):
    closer = syntax_of(name).reasoning.closer
    draft = f"Maybe {WRITERS[name]([LIMA]).partition('Lima')[0]}Li"
    reply = parse_any_split(name, draft + closer + WRITERS[name]([OSLO]), Start.INSIDE)
    assert (reply.reasoning, reply.content, reply.calls) == (draft, "", [OSLO])


@pytest.mark.parametrize("name", PLAIN)
def test_a_call_in_a_block_that_never_closes_is_a_call(name):
    quoting = ("get_weather", {"city": syntax_of(name).reasoning.closer})
    reply = parse_any_split(name, f"Need data. {WRITERS[name]([OSLO, quoting])}", Start.INSIDE)
    assert (reply.reasoning, reply.content, reply.calls) == ("Need data.", "", [OSLO, quoting])


def test_a_block_cut_by_length_keeps_its_drafts_and_drops_a_cut_call():
    thinking_on = parse_any_split("hermes", f"Try {CALL} or rather", Start.INSIDE, cut=True)
    assert (thinking_on.reasoning, thinking_on.calls) == (f"Try {CALL} or rather", [])

    calling = parse_any_split("hermes", f"Go. {CALL}\n{CALL[:40]}", Start.INSIDE, cut=True)
    assert (calling.reasoning, calling.content, calling.calls, calling.cut_off) == ("Go.", "", [OSLO], True)


def test_a_mention_of_the_opener_does_not_hold_the_reasoning_back():
    parser = Parser(syntax_of("hermes"), Start.INSIDE, [WEATHER])
    assert parser.feed("I could use <tool_call> here") == [Reasoning("I could use <tool_call> here")]


@pytest.mark.parametrize("name", MARKED)
def test_prose_about_the_opener_is_content(name):
    text = f"A call begins with {syntax_of(name).calls.openers[0]} and that is all there is to it, really."
    for cut in (False, True):
        assert parse_any_split(name, text, cut=cut).content == text


@pytest.mark.parametrize("name", MARKED)
def test_a_call_that_a_finished_reply_leaves_unfinished_is_content(name):
    text = WRITERS[name]([OSLO]).partition("Oslo")[0] + "Os"
    reply = parse_any_split(name, text)
    assert (reply.calls, reply.malformed, reply.cut_off) == ([], True, False)
    assert reply.content == text.removeprefix("<|close|>response<|sep|>")


@pytest.mark.parametrize(
    "bad",
    [
        '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Os}}\n</tool_call>',
        '<tool_call>\n{"name": "get_weather", "arguments": {"city": NaN}}\n</tool_call>',
        '<tool_call>\n{"name": "get_weather", "arguments": [1]}\n</tool_call>',
        '<tool_call>\n{"name": "get_weather", "city": "Oslo"}\n</tool_call>',
        '<tool_call>\n{"arguments": {}}\n</tool_call>',
        '<tool_call>\n{"name": "get_weather", "arguments": {"a": ' + "[" * 200 + "]" * 200 + "}}\n</tool_call>",
    ],
)
def test_a_malformed_call_is_content_and_spares_its_neighbours(bad):
    reply = parse_any_split("hermes", f"{CALL}\n{bad}\n{CALL}")
    assert (reply.content, reply.calls, reply.malformed) == (bad, [OSLO, OSLO], True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hermes", '<tool_call>{"arguments": {"city": "Oslo"}, "name": "get_weather"}'),
        ("hermes", '<tool_call>[{"name": "get_weather", "parameters": "{\\"city\\": \\"Oslo\\"}"}]</tool_call>'),
        ("kimi_k2", '<|tool_call_begin|>functions.get_weather<|tool_call_argument_begin|>{"city":"Oslo"}'),
        ("qwen3_coder", "<tool_call><function=get_weather><parameter=city>Oslo</parameter></function>"),
        ("qwen3_coder", '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'),
        ("deepseek_v4", '<｜DSML｜invoke name="get_weather">\n{"city": "Oslo"}\n</｜DSML｜invoke>'),
        ("minimax_m2", '<minimax:tool_call><invoke name="get_weather"><parameter name="city">Oslo</invoke>'),
        ("mistral", '[TOOL_CALLS]get_weather{"city": "Oslo"}'),
        ("harmony", '<|channel|>commentary to=get_weather json<|message|>{"city": "Oslo"}<|call|>'),
        ("harmony", '<|channel|>analysis to=functions.get_weather code<|message|>{"city": "Oslo"}'),
        ("harmony", '<|channel|>commentary to=functions.get_weather <|constrain|> JSON<|message|>{"city": "Oslo"}'),
        ("harmony", '<|channel|>commentary to=functions.get_weather<|channel|>commentary<|message|>{"city": "Oslo"}'),
        ("harmony", '<|channel|>commentary json to=functions.get_weather<|message|>{"city": "Oslo"}'),
        ("harmony", ' to=get_weather<|channel|>analysis<|message|>{"city": "Oslo"}'),
        ("kimi_k2", WRITERS["kimi_k2"]([OSLO]).replace("calls_section", "call_section")),
        ("kimi_k3", WRITERS["kimi_k3"]([OSLO]).replace('tool="get_weather" index="1"', 'index="1" tool="get_weather"')),
        ("mistral", '[TOOL_CALLS]{"name": "get_weather", "arguments": {"city": "Oslo"}}'),
        ("llama3_json", '[{"name": "get_weather", "parameters": {"city": "Oslo"}}]'),
        ("llama3_json", "[get_weather(city='Oslo',)]"),
        ("pythonic", '\n{"type": "function", "name": "get_weather", "parameters": {"city": "Oslo"}}'),
    ],
)
def test_slips_that_leave_no_doubt_are_forgiven(name, text):
    reply = parse_any_split(name, text)
    assert (reply.content, reply.calls, reply.malformed) == ("", [OSLO], False)


@pytest.mark.parametrize(
    ("name", "empty"),
    [
        ("kimi_k2", "{}"),
        ("kimi_k2", "<|tool_call_argument_begin|>{}"),
        ("deepseek_v31", "{}"),
        ("mistral", "{}"),
        ("harmony", "{}"),
        ("gemma4", "{}"),
    ],
)
def test_empty_arguments_may_be_left_out(name, empty):
    reply = parse_any_split(name, WRITERS[name]([("now", {}), OSLO]).replace(empty, ""))
    assert (reply.content, reply.calls) == ("", [("now", {}), OSLO])


@pytest.mark.parametrize("name", ["qwen3_coder", "glm47", "deepseek_v4", "minimax_m2", "kimi_k3"])
def test_a_value_that_quotes_a_call_ends_at_its_own_closer(name):
    quoted = WRITERS[name]([LIMA])
    opening_only = ("get_weather", {"city": quoted.partition("Lima")[0] + "x"})
    assert parse_any_split(name, WRITERS[name]([opening_only, OSLO])).calls == [opening_only, OSLO]

    text = WRITERS[name]([OSLO, ("get_weather", {"city": f"{quoted} and so on"})]).partition(" on")[0]
    cut = parse_any_split(name, text, cut=True)
    assert (cut.content, cut.calls, cut.cut_off) == ("", [OSLO], True)


@pytest.mark.parametrize(
    ("name", "text", "content"),
    [
        ("harmony", "Hm.<|channel|>final<|message|>Hi", "Hi"),
        ("harmony", "Hm.<|return|>", ""),
        ("kimi_k3", "Hm.<|close|>response<|sep|><|close|>message<|sep|>", ""),
    ],
)
def test_the_answers_markers_end_a_block_that_was_left_open(name, text, content):
    reply = parse_any_split(name, text, Start.INSIDE)
    assert (reply.reasoning, reply.content) == ("Hm.", content)


def test_a_stray_recipient_before_an_answer_is_no_call():
    assert not parse_any_split("harmony", '<|channel|>commentary to=assistant<|channel|>final<|message|>{"a": 1}').calls


def test_text_around_calls_is_joined_as_written():
    assert parse_any_split("hermes", f"Before. {CALL} After.\n").content == "Before.  After.\n"


def test_stray_text_in_a_section_is_content_without_the_markers():
    text = WRITERS["kimi_k2"]([OSLO]).replace("<|tool_call_begin|>", "well <|tool_call_begin|>")
    reply = parse_any_split("kimi_k2", text.replace("<|tool_call_end|>", "<|tool_call_end|>then"))
    assert (reply.content, reply.calls) == ("well then", [OSLO])


@pytest.mark.parametrize("name", WRITERS)
def test_a_tool_that_was_not_offered_is_called_only_behind_a_marker(name):
    text = WRITERS[name]([("other.tool", {"city": "Oslo"})])
    reply = parse_any_split(name, text)
    assert (reply.content, reply.calls) == (("", [("other.tool", {"city": "Oslo"})]) if name in MARKED else (text, []))
    assert not reply.malformed


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("tool", ["a.b-c", "ns:tool/v2", 'say "hi" & <go>', "天気", "9lives"])
def test_an_offered_name_may_hold_anything(name, tool):
    assert parse_any_split(name, WRITERS[name]([(tool, {})]), tools=[WEATHER, Tool(tool)]).calls == [(tool, {})]


@pytest.mark.parametrize("name", PLAIN)
def test_without_tools_markup_stays_text(name):
    text = WRITERS[name]([OSLO]).strip()
    assert parse_any_split(name, text, tools=None).content == text


def test_a_foreign_id_is_resolved_by_the_arguments_or_else_malformed():
    text = WRITERS["kimi_k2"]([OSLO]).replace("functions.get_weather:0", "call_x7")
    assert parse_any_split("kimi_k2", text, tools=[Tool("run", schema_for({"cmd": ""})), WEATHER]).calls == [OSLO]
    assert parse_any_split("kimi_k2", text, tools=[Tool("twin", WEATHER.parameters), WEATHER]).content == text


def test_ids_follow_the_family():
    def ids(name):
        parser = Parser(syntax_of(name), Start.AFTER, [WEATHER], first_index=3)
        return [event.id for event in parser.feed(WRITERS[name]([OSLO, LIMA])) + parser.finish(False)]

    assert ids("kimi_k2") == ["functions.get_weather:3", "functions.get_weather:4"]
    assert len({call_id for call_id in ids("mistral") if re.fullmatch("[A-Za-z0-9]{9}", call_id)}) == 2
    assert len({call_id for call_id in ids("hermes") if call_id.startswith("call_")}) == 2


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "pythonic"])
def test_a_call_is_sent_as_soon_as_it_is_complete(name):
    text = WRITERS[name]([OSLO, LIMA])
    events = Parser(syntax_of(name), Start.AFTER, [WEATHER]).feed(text.partition("Lima")[0])
    assert [type(event) for event in events] == [Call]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("schema", [{"type": "string"}, {"anyOf": [{"type": "string"}, {"type": "null"}]}, {}])
def test_incremental_arguments_go_out_as_they_are_written(name, schema):
    text = WRITERS[name]([("write", {"text": "line " * 40 + "END"})])
    parser = Parser(syntax_of(name), Start.AFTER, [Tool("write", {"properties": {"text": schema}})], incremental=True)

    start, arguments = parser.feed(text.partition("END")[0])

    assert (type(start), start.name, type(arguments)) == (CallStart, "write", CallArguments)
    assert arguments.text.count("line") == 40


def test_a_streamed_call_that_proves_to_be_an_answer_is_counted():
    text = '{"name": "get_weather", "parameters": {"city": "Oslo"}, "note": 1}'
    assert not parse("llama3_json", text).malformed
    assert parse("llama3_json", text, incremental=True).malformed


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("size", [7, 10_000])
def test_a_call_longer_than_the_limit_comes_back_as_content(name, size):
    text = WRITERS[name]([("get_weather", {"city": "x" * 2000})]).strip().removeprefix("<|close|>response<|sep|>")
    reply = parse(name, [text[at : at + size] for at in range(0, len(text), size)], max_held=500)
    assert (reply.content, reply.calls) == (text.removesuffix("<|close|>message<|sep|>"), [])
    assert reply.overflowed


@pytest.mark.parametrize(
    ("start", "opening", "filler"),
    [
        (Start.AFTER, "Hi", " \n"),
        (Start.BEFORE, "", " \n"),
        (Start.INSIDE, CALL, "on and on "),
        (Start.AFTER, "<tool_call>", " \n"),
        (Start.AFTER, '<tool_call>{"name": "', "long "),
    ],
)
def test_held_text_is_bounded_and_none_is_lost(start, opening, filler):
    parser = Parser(syntax_of("hermes"), start, [WEATHER], max_held=2000)
    events = parser.feed(opening)
    for _ in range(3000):
        events += parser.feed(filler)
        assert len(parser.held()) <= 2100
    assert "".join(event.text for event in events + parser.finish(False)) == opening + filler * 3000


def test_held_gives_the_raw_text_that_has_not_come_out():
    parser = Parser(syntax_of("hermes"), Start.AFTER, [WEATHER])
    assert parser.feed("Look.\n") + parser.feed(CALL[:20]) + parser.feed(CALL[20:30]) == [Content("Look.")]
    assert parser.held() == "\n" + CALL[:30]


def test_the_state_that_a_caller_reads():
    parser = Parser(syntax_of("hermes"), Start.BEFORE, [WEATHER])
    assert (parser.plain_text_kind, parser.in_reasoning) == (None, False)
    parser.feed("<think>Hm")
    assert (parser.plain_text_kind, parser.in_reasoning) == (Reasoning, True)
    parser.feed("</think>Hi")
    assert (parser.plain_text_kind, parser.in_reasoning) == (Content, False)
    parser.feed(" <tool")
    assert parser.plain_text_kind is None


def test_any_reasoning_pairs_with_any_calls():
    syntax = CATALOG.syntax(CATALOG.reasoning_names["mistral"], CATALOG.tool_names["llama3"])
    reply = parse_any_split(syntax, f"[THINK]Hm.[/THINK]\n{WRITERS['llama3_json']([OSLO])}", Start.BEFORE)
    assert (reply.reasoning, reply.content, reply.calls) == ("Hm.", "", [OSLO])
    assert parse(CATALOG.syntax(None, None), " <think>a ", Start.INSIDE).content == " <think>a "


@pytest.mark.parametrize("arguments", ["(Paris)", "[1]", "Paris", "city=Paris"])
@pytest.mark.parametrize("name", sorted(WRITERS))
def test_arguments_that_are_not_json_never_become_part_of_a_name(name, arguments):
    text = WRITERS[name]([("get_weather", {"city": "Oslo"})]).replace('{"city": "Oslo"}', arguments)
    assert parse_any_split(name, text).calls in ([], [("get_weather", {"city": "Oslo"})])


@pytest.mark.parametrize("name", ["llama3_json", "pythonic"])
def test_llama_4_puts_markers_around_the_text_before_a_json_call(name):
    reply = parse_any_split(name, f"<|python_start|>One moment.<|python_end|>{WRITERS['llama3_json']([OSLO])}")
    assert (reply.content, reply.calls, reply.mended) == ("One moment.", [OSLO], set())


def test_a_space_may_follow_each_special_token_of_a_call():
    syntax = CATALOG.syntax(CATALOG.reasoning_names["harmony"], CATALOG.tool_names["llm_jp"])
    text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant" + WRITERS["harmony"]([OSLO])
    reply = parse_any_split(syntax, text.replace("|>", "|> "), Start.BEFORE)
    assert (reply.reasoning, reply.content, reply.calls) == ("Hm.", "", [OSLO])


def test_a_finished_parser_is_freed_without_the_collector():
    parser = Parser(syntax_of("hermes"), Start.INSIDE, [Tool("get_weather", None)], marks_bad_calls=True)
    parser.feed(f"Hm.</think>{CALL}")
    parser.finish(cut=False)
    reference = weakref.ref(parser)

    del parser

    assert reference() is None
