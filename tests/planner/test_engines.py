"""What one engine needs for one family of models."""

import json

import pytest

from sidecar.formats import Start
from sidecar.planner.plan import Upstream
from tests.formats.grammar import accepts
from tests.planner.planning import BARE, CALL, CITY, PARSING, QWEN, TOOLS, VLLM_PARSING, engine, plan, sent, tool

KWARGS = "chat_template_kwargs"
K3, V41, GLM = "moonshotai/Kimi-K3", "deepseek-ai/DeepSeek-V4.1", "zai-org/GLM-4.7"
USER = {"role": "user", "content": "Hi"}
IN_SCHEMA = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}


@pytest.mark.parametrize(
    ("model", "on", "asked", "taken"),
    [
        (V41, VLLM_PARSING, "medium", "high"),
        ("MiniMaxAI/MiniMax-M3", PARSING, "minimal", "low"),
        (K3, VLLM_PARSING, "medium", "high"),
        ("moonshotai/Kimi-K3.1", VLLM_PARSING, "medium", "medium"),
        (QWEN, VLLM_PARSING, 10**400, "max"),
    ],
)
def test_an_effort_becomes_one_that_the_model_takes_on_this_engine(model, on, asked, taken):
    assert sent(model=model, on=on, reasoning_effort=asked)["reasoning_effort"] == taken


@pytest.mark.parametrize("on", [PARSING, VLLM_PARSING])
@pytest.mark.parametrize("fields", [{KWARGS: {"reasoning_effort": 30}}, {"reasoning_effort": 30}])
def test_a_whole_effort_goes_among_the_templates_arguments(on, fields):
    body = sent(model=V41, on=on, **fields)
    assert (repr(body[KWARGS]["reasoning_effort"]), "reasoning_effort" in body) == ("30", False)


@pytest.mark.parametrize(("on", "taken"), [(PARSING, "minimal"), (VLLM_PARSING, "low")])
def test_messages_gets_an_effort_that_it_takes(on, taken):
    assert sent("default effort minimal", on, "/v1/messages")["output_config"] == {"effort": taken}


def test_half_an_emoji_is_replaced():
    made = plan(messages=[{"role": "user", "content": "done \ud83c, 🎉, \\ud83c"}])
    assert (json.loads(made.body)["messages"][0]["content"], made.notes) == (
        "done \ufffd, 🎉, \\ud83c",
        ("text_mended",),
    )


def test_either_of_sglangs_harmony_parsers_alone_is_gone_round():
    def planned(has):
        made = plan(model="openai/gpt-oss-20b", on=engine(has=has), tools=TOOLS)
        return b'"separate_reasoning":false' in made.body, made.upstream is Upstream.TOKEN_IDS_WITHOUT_TOOLS

    assert list(map(planned, ("reasoning", "tools", "reasoning tools"))) == [
        (True, False),
        (False, True),
        (False, False),
    ]


def test_a_parser_that_splits_nothing_is_gone_round():
    made = plan(model="MiniMaxAI/MiniMax-M2", on=engine(has="reasoning", reasoning_parser="minimax-append-think"))
    assert (json.loads(made.body)["separate_reasoning"], made.parse_options.start) == (False, Start.INSIDE)


def test_tools_declared_in_a_system_message_are_offered():
    made = plan(
        messages=[{"role": "system", "content": "", "tools": TOOLS}, USER], tool_choice="required", thinking=False
    )
    assert [each.name for each in made.parse_options.tools] == ["get_weather"]
    assert (accepts(made.tag, CALL), "tools" in json.loads(made.body)) == (True, False)


def test_a_continued_answer_keeps_its_finished_reasoning_on_sglang():
    turn = {"role": "assistant", "reasoning_content": "Easy.", "content": "The sky is"}
    for on in (BARE, PARSING):
        made = plan(model=GLM, on=on, messages=[USER, turn], continue_final_message=True)
        rendered = json.loads(made.prerender.body if made.prerender else made.body)
        assert (rendered["messages"][1]["content"], KWARGS in rendered) == ("Easy.</think>The sky is", False)
        assert (made.parse_options.start, made.parse_options.continues) == (Start.AFTER, True)


def test_the_reading_knows_the_stops_and_an_exact_answer():
    made = plan(stop="END", regex=" y")
    assert (made.parse_options.requested_stops, made.parse_options.exact_answer) == (("END",), True)
    assert [accepts(made.tag, f"Hm.</think>{gap}y") for gap in (" ", "\n ")] == [True, False]


@pytest.mark.parametrize("on", [PARSING, VLLM_PARSING])
def test_a_prompt_that_prints_the_choice_and_the_format_still_gets_them(on):
    assert sent(model=K3, on=on, tools=TOOLS, tool_choice="required")[KWARGS]["tool_choice"] == "required"
    body = sent(model=K3, on=on, tools=TOOLS, response_format=IN_SCHEMA)
    assert (body[KWARGS]["response_format"], "response_format" in body) == (IN_SCHEMA, on is PARSING)
    assert ("structured_outputs" in body) == (on is VLLM_PARSING)


def test_a_prompt_that_prints_only_the_requests_own_format_is_rendered_first():
    made = plan(model=V41, thinking=True, response_format=IN_SCHEMA)
    assert (json.loads(made.prerender.body)["response_format"], made.tag is not None) == (IN_SCHEMA, True)


@pytest.mark.parametrize(("effort", "owner"), [(None, "sidecar"), ("high", "engine")])
def test_magistrals_gate_on_sglang_needs_an_effort(effort, owner):
    made = plan(model="mistralai/Magistral-Small-2509", on=PARSING, reasoning_effort=effort, response_format=IN_SCHEMA)
    assert made.decisions["reasoning_owner"].value == owner


@pytest.mark.parametrize(("model", "on"), [(GLM, VLLM_PARSING), ("zai-org/GLM-4.5", VLLM_PARSING)])
def test_an_engine_that_offers_its_own_tag_sees_only_the_allowed_tools_and_their_strictness(model, on):
    tools = [tool(strict=True), tool("f")]
    allowed = {"type": "allowed_tools", "allowed_tools": ["get_weather"]}
    assert sent(model=model, on=on, tools=tools, tool_choice=allowed)["tools"] == tools[:1]
    named = {"type": "function", "function": {"name": "f"}}
    body = sent(model=model, on=on, tools=tools, tool_choice=named)
    assert (body["tools"], body["tool_choice"], "response_format" in body) == (tools, named, False)


@pytest.mark.parametrize(
    ("request_", "keeps"),
    [
        ({"on": PARSING}, True),
        ({"on": PARSING, "ignore_eos": True}, False),
        ({"on": VLLM_PARSING, "ignore_eos": True}, False),
        ({"on": PARSING, "ignore_eos": True, "tools": TOOLS}, True),
        ({"on": PARSING, "ignore_eos": True, "separate_reasoning": False}, True),
        ({"on": BARE, "ignore_eos": True}, True),
        ({"on": PARSING, "no_stop_trim": True}, False),
        ({"on": BARE, "no_stop_trim": True}, True),
    ],
)
def test_where_the_end_token_would_show_special_tokens_are_kept_only_to_read_a_marker(request_, keeps):
    assert (sent(**request_).get("skip_special_tokens") is False) == keeps
