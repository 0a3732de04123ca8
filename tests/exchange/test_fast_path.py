"""The fast path for chunks that differ only in their text must give the bytes that decoding each one gives."""

import json
import random
import re
from itertools import pairwise

import pytest

from sidecar.apis.native import NATIVE
from sidecar.formats import Parser
from tests.planner.planning import CALL, KIMI, OPENS, PARSING, QWEN, TOOLS, VLLM_PARSING, plan
from tests.reply.wire import DONE, chunk, parsed_stream, piece, read

WORDS = ["a", " b", "é", " 思考", "🙂", '"', "\\", "\x7f", "\0", "x\ny", '"},"x":"', "END"]
ODD = ["", "\n", " ", ".\n\n", "<", "</thi", "nk>", "\ud83d", '{"name": "get_weather", "arguments": {}}']
SETUPS = [
    {},
    {"on": PARSING},
    {"on": VLLM_PARSING, "stop": ["END", "a b"]},
    {"on": VLLM_PARSING, "stop": ["END", "a b"], "rules": "stop_applies everywhere"},
    {"rules": "structural_tag off\ndefault thinking_budget 9"},
    {"thinking": False, "stop": ["\n\n", " b🙂", "y"]},
    {"thinking": False},
    {"tool_choice": "required"},
    {"tool_choice": "required", "on": PARSING},
    {"tool_choice": "required", "rules": "structural_tag off\non_missing_call pass"},
    {"include_reasoning": False},
    {"no_stop_trim": True},
    {"rules": "reasoning_field inline"},
    {"rules": "reasoning_field inline", "thinking": False},
    {"rules": "reasoning_field reasoning\ntool_stream incremental"},
    {"rules": f'alias "fast" = "{KIMI}" {{}}', "model": "fast"},
]
CALL_FRAMES = [
    CALL.split('{"city": "Oslo"}'),
    ('<tool_call>\n{"name": "get_weather", "arguments": ', "}\n</tool_call>"),
    ("<tool_call>\n<function=get_weather>\n<parameter=city>\n", "\n</parameter>\n</function>\n</tool_call>"),
]
MODELS = [KIMI, QWEN, "deepseek-ai/DeepSeek-V3.1", "openai/gpt-oss-20b", "mistralai/Magistral-Small-2509"]
MODELS += ["Qwen/Qwen3-Coder-30B-A3B-Instruct"]


def call_reads(chance, markers):
    """A call with a long string, as the model writes it or as the engine's parser sends it."""
    inside = ["a", " b", "é", "\\n", '\\"', " ", "}", "%b", "\\\\"]
    odd = ["\\", "\\u00", "e9", "\n", '"', "<", "", '", "city": "', *markers]
    texts = ['{"city', '": "', *(chance.choice(chance.choices([inside, odd], [12, 1])[0]) for _ in range(20)), '"}']
    if chance.random() < 0.3:
        return [chunk(piece(name="get_weather", arguments="")), *(chunk(piece(arguments=text)) for text in texts)]
    opens, closes = chance.choice(CALL_FRAMES)
    return [chunk({"content": text}) for text in ("</think>", opens, *texts, closes)]


def engine_reads(chance, markers):
    """Runs of like chunks, mostly one to a read, with all that can interrupt such a run."""
    reads = []
    for _ in range(chance.randrange(1, 7)):
        field = chance.choice(["content", "content", "content", "reasoning_content"])
        for _ in range(chance.randrange(12)):
            text = chance.choice(chance.choices([WORDS, ODD, markers], [8, 1, 1])[0])
            string = json.dumps(text, ensure_ascii=text == "\ud83d" or chance.random() < 0.1)
            reads.append(chunk({field: "@"}).replace(b'"@"', string.encode()))
        others = [
            chunk({"content": "a", "reasoning": "b"}),
            chunk({"content": chance.choice(markers)}, row={"logprobs": {"content": []}}),
            chunk({"reasoning_content": "a"}, row={"logprobs": {"content": []}}),
            chunk(piece(name="get_weather", arguments="{}")),
            chunk({field: "@"}).replace(b"@", chance.choice([b"\xff", b"\\", b'a"\n\n"b'])),
            chunk({field: "a"}).replace(b"\n", b"\r\n"),
            b"data: " + chunk({field: "a"}),
            b": ping\n\n",
        ]
        reads += chance.sample(others, chance.randrange(2))
        if chance.random() < 0.2:
            reads += call_reads(chance, markers)
    reads += [chunk({}, chance.choice(["stop", "length"])), chunk({"content": "late"}), DONE]
    data, cuts = b"".join(reads), [0]
    for event in reads:
        end = cuts[-1] + len(event)
        cuts += [cuts[-1] + chance.choice([6, chance.randrange(len(event))]), end] if chance.random() < 0.1 else [end]
    cuts = [0, *(cut for cut in cuts if chance.random() < 0.9), len(data)]
    return [data[start:end] for start, end in pairwise(cuts)]


def reply_for(planned, max_held, fast_path):
    encoder = NATIVE.encoder(planned, planned.parse_options, streamed=True)
    return parsed_stream(encoder, planned.parse_options, max_held, retry=planned.retry, fast_path=fast_path)


@pytest.mark.parametrize("model", MODELS)
def test_the_fast_path_changes_no_byte(model, monkeypatch):
    chance = random.Random(model)
    for setup in SETUPS:
        planned = plan(**{"model": model, "tools": TOOLS, "stream": True, **setup})
        monkeypatch.setattr(
            type(planned.parse_options.syntax.calls), "new_id", lambda _, name, index: f"{name}:{index}"
        )
        for _ in range(12):
            reads = engine_reads(chance, [*planned.parse_options.syntax.markers, OPENS, CALL])
            quick, plain = (reply_for(planned, 300, use) for use in (True, False))
            assert [quick.feed(data) for data in reads] == [plain.feed(data) for data in reads]
            assert quick.end() == plain.end()
            assert (quick.faults, quick.notes) == (plain.faults, plain.notes)
            assert quick.assembler.shortfalls() == plain.assembler.shortfalls()
            assert quick.usage() == plain.usage()


@pytest.mark.parametrize("fields", [{}, {"tool_choice": "required"}, {"stop": "END"}])
def test_plain_text_does_not_wake_the_parser_even_with_a_second_try_armed(monkeypatch, fields):
    fed, feed = [], Parser.feed
    monkeypatch.setattr(Parser, "feed", lambda parser, text: fed.append(text) or feed(parser, text))
    planned = plan(tools=TOOLS, stream=True, **fields)
    reply = reply_for(planned, 10**6, True)
    texts = ["So", " 思考", " on", "</think>", "It", " is", " <", " 3", " km"]
    data = b"".join(reply.feed(chunk({"content": text})) for text in texts)
    assert read(data)[:2] == ("So 思考 on", "It is < 3 km")
    assert fed == ["So", "</think>", "It"]


def test_quotes_and_inner_line_breaks_are_plain_text(monkeypatch):
    reply = reply_for(plan(tools=TOOLS, stream=True), 10**6, True)
    data = reply.feed(chunk({"content": "So"}))
    monkeypatch.delattr(Parser, "pass_text")
    data += b"".join(reply.feed(chunk({"content": text})) for text in (' "a"', "\nb", "\\"))
    assert read(data)[0] == 'So "a"\nb\\'


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_the_inside_of_a_long_string_is_parsed_in_one_piece(monkeypatch, tool_choice):
    fed, feed = [], Parser.feed
    monkeypatch.setattr(Parser, "feed", lambda parser, text: fed.append(text) or feed(parser, text))
    reply = reply_for(plan(tools=TOOLS, stream=True, tool_choice=tool_choice), 10**6, True)
    opens, closes = CALL_FRAMES[0]
    texts = ["</think>", opens, '{"city": "', "It", " is", "\\n", " far", '"}', closes]
    data = b"".join(reply.feed(chunk({"content": text})) for text in texts) + reply.feed(chunk({}, "stop"))
    assert fed[-3].endswith(" is\\n far")
    pieces = re.findall(rb'"arguments":("(?:[^"\\]|\\.)*")', data)
    assert "".join(map(json.loads, pieces)) == '{"city": "It is\\n far"}'
