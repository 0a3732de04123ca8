"""A reply is the same whole and streamed, however the engine groups its tokens."""

from random import Random

import pytest

from sidecar.exchange import Exchange
from sidecar.reply.stops import StopFinder
from tests.formats.wire import WRITERS
from tests.planner.planning import BARE, CALL, KIMI, PARSING, QWEN, TOOLS, VLLM_BARE, VLLM_PARSING, plan
from tests.reply.model import take_turn
from tests.reply.wire import converse, piece, read, whole

MODELS = {KIMI: "kimi_k2", QWEN: "hermes", "Qwen/Qwen3.5-9B": "qwen3_coder", "zai-org/GLM-4.7": "glm47"}
STOPS = ["\n\n", "\n", "END", "Paris", ".", "two END", " t", ">", '"', "ZZZ"]
PROSE = ["One", " two", " END", ".", "\n\n", "\n", " Paris", " three", " 思考", " > 3"]


def any_text(family, thinks, chance):
    def prose():
        return "So" + "".join(chance.choices(PROSE, k=chance.randrange(6)))

    def calls():
        cities = chance.choices(["Paris", "Oslo", "The END.\n\nOr not"], k=chance.randrange(1, 4))
        return WRITERS[family]([("get_weather", {"city": city}) for city in cities])

    reasoning = ""
    if thinks:
        draft = chance.choice(["", "", f" Maybe {calls()}\n\nNo."])
        gap = chance.choice(["", "\n"])
        reasoning = "<think>" * (family == "hermes") + gap + prose() + draft + gap + "</think>" + gap * 2
    return reasoning + chance.choice([prose(), prose(), calls(), prose() + calls()])


@pytest.mark.parametrize(("model", "family"), MODELS.items())
def test_whole_and_streamed_replies_agree(model, family):
    chance = Random(model)
    for _ in range(150):
        fields = {"model": model, "on": chance.choice([BARE, VLLM_BARE]), "thinking": chance.random() < 0.7}
        fields["stop"] = chance.sample(STOPS, chance.randrange(3))
        if chance.random() < 0.6:
            fields |= {"tools": TOOLS, "max_tokens": chance.choice([None, None, chance.randrange(1, 80)])}
        text = any_text(family, fields["thinking"], chance)
        at_once = take_turn(Exchange(plan(**fields)), text)
        for tokens_a_chunk in (1, chance.randrange(2, 9)):
            streamed = take_turn(Exchange(plan(**fields, stream=True)), text, tokens_a_chunk=tokens_a_chunk)
            assert streamed.said == at_once.said, (fields, text)


def test_a_draft_before_a_stop_string_is_no_call():
    turn = take_turn(Exchange(plan(tools=TOOLS, stop=["\n\n"])), f"Maybe {CALL}\n\nNo.</think>Paris")
    assert turn.said[1:] == ("Paris", [], "stop")
    assert len(turn.asked) == 1


@pytest.mark.parametrize("on", [PARSING, VLLM_PARSING])
def test_an_engine_whose_parser_reads_the_calls_is_sent_no_stop_strings(on):
    call = piece(name="get_weather", arguments='{"city": "Paris"}')
    reply = whole({"reasoning_content": "Hm.", "content": "Checking.", **call}, finish="tool_calls")
    exchange, data = converse(plan(on=on, tools=TOOLS, stop=["Paris"]), reply)
    assert b'"stop"' not in exchange.sent[0].body
    assert read(data)[1:] == (
        "Checking.",
        [("functions.get_weather:0", "get_weather", '{"city": "Paris"}')],
        "tool_calls",
    )


def test_a_stop_string_ends_the_generation_of_a_whole_reply_with_tools():
    turn = take_turn(Exchange(plan(tools=TOOLS, stop=["END"])), "Hm.</think>One END" + " more" * 500)
    assert turn.said == ("Hm.", "One ", [], "stop")
    assert turn.tokens < 10


@pytest.mark.parametrize("member", ["return_output_ids_in_sglext", "return_cached_tokens_details"])
def test_the_engine_keeps_the_stop_strings_if_it_has_more_to_send_after_its_finish(member):
    assert b'"stop"' in plan(stream=True, stop=["there"], **{member: True}).body


def test_of_many_stop_strings_the_one_that_ends_first_is_found():
    chance = Random(0)
    for _ in range(500):
        stops = tuple("".join(chance.choices("abc", k=chance.randrange(2, 7))) for _ in range(chance.randrange(1, 12)))
        text, finder, passed = "".join(chance.choices("abcd", k=30)), StopFinder(stops, keeps_stop=False), ""
        size = chance.randrange(1, 9)
        for start in range(0, len(text), size):
            passed += "" if finder.found else finder.feed(text[start : start + size])
        places = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
        end, start = min(places, default=(len(text), len(text)))
        assert passed + finder.rest() == text[:start]
        assert finder.found == (text[start:end] or None)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("on", [BARE, VLLM_BARE])
def test_end_tokens_that_the_model_writes_past_are_dropped(on, streamed):
    text = f"Hm.<|im_end|></think>Hello<|im_end|> there<|endoftext|> <b>{CALL}<|im_end|>"
    fields = {"on": on, "stream": streamed, "ignore_eos": True, "tools": TOOLS}
    said = take_turn(Exchange(plan(**fields)), text).said
    assert said[:3] == ("Hm.", "Hello there <b>", [("get_weather", {"city": "Oslo"})])
    assert "Hello<|im_end|>" in take_turn(Exchange(plan(**fields, skip_special_tokens=False)), text).said[1]
