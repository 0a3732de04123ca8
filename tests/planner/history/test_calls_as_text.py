"""A template that does not show earlier calls gets them as text, exactly as the model writes them."""

import json
from dataclasses import replace

import pytest

from sidecar.engines import Histories, ReasoningBlock, Shape, probe_histories
from sidecar.formats import Call, Catalog, Padding, Parser, Start, Tool
from sidecar.planner.history.call_text import EarlierCall, calls_text
from tests.formats.wire import WRITERS, schema_for
from tests.planner.history.test_fitting import call, serving, two_roles, without_calls
from tests.planner.planning import SMOL, engine, plan, sent

CATALOG = Catalog.builtin()
FORMATS = {calls.name: calls for calls in CATALOG.tool_names.values()}
TRIP = {"city": 'São "Paulo"', "days": 3, "direct": True, "stops": ["Rio", "Lima"], "budget": {"max": 2.5}}
CALLS = [("book_trip", TRIP), ("get_time", {"city": "Oslo"})]
OSLO = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
RESULT = "<tool_response>\n21\n</tool_response>"


def written(syntax):
    calls = [EarlierCall(syntax.history_id("abcdefghi", each[0], index), *each) for index, each in enumerate(CALLS)]
    return calls_text(calls, syntax)


def loop(text=None, **members):
    turn = {"role": "assistant", "content": text, "tool_calls": [call('{"city":"Oslo"}')], **members}
    return [{"role": "user", "content": "Weather?"}, turn, {"role": "tool", "tool_call_id": "a", "content": "21"}]


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_every_format_reads_back_what_is_written_for_it(name):
    tools = tuple(Tool(tool, schema_for(arguments)) for tool, arguments in CALLS)
    parser = Parser(CATALOG.syntax(None, FORMATS[name]), Start.AFTER, tools)
    events = [*parser.feed(written(FORMATS[name])), *parser.finish(cut=False)]
    assert [(event.name, json.loads(event.arguments)) for event in events if isinstance(event, Call)] == CALLS


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"kimi_k3", "pythonic", "harmony", "minimax_m3"}))
def test_the_line_breaks_are_those_of_the_familys_template(name):
    assert written(CATALOG.tool_names[name]) == WRITERS[name](CALLS).lstrip()


@pytest.mark.parametrize(("text", "before"), [(None, ""), ("Checking.\n\n", "Checking.\n")])
def test_the_call_follows_the_turns_text(text, before):
    planned = plan(on=serving(without_calls), model=SMOL, messages=loop(text))
    user, _, result = loop()
    turn, marked = {"role": "assistant", "content": before + OSLO}, result | {"content": RESULT}
    assert json.loads(planned.body)["messages"] == [user, turn, marked]
    assert planned.notes == ("calls_fitted", "results_fitted")


@pytest.mark.parametrize(
    ("thinks", "turn", "before"),
    [
        (True, {}, "<think>\n\n</think>\n"),
        (True, {"reasoning_content": "Hm."}, "<think>\n\n</think>\n"),
        (True, {"text": "<think>Hm.</think>"}, "<think>Hm.</think>\n"),
        (False, {}, ""),  # the template then writes an empty block itself
    ],
)
def test_a_thinking_models_call_follows_a_block_as_in_training(thinks, turn, before):
    block = ReasoningBlock(Padding("\n", "\n", "\n"), keeps_field=False, opener_in_text="<think>")
    verbatim = replace(serving(without_calls), roots={SMOL: SMOL}, blocks={"</think>": block})
    body = sent(on=verbatim, model=SMOL, messages=loop(**turn), chat_template_kwargs={"enable_thinking": thinks})
    assert body["messages"][1] == {"role": "assistant", "content": before + OSLO}


def test_a_result_that_the_client_has_marked_is_not_marked_again():
    *earlier, result = loop()
    messages = sent(on=serving(without_calls), model=SMOL, messages=[*earlier, result | {"content": RESULT}])
    assert messages["messages"][-1]["content"] == RESULT


def test_a_call_that_opens_with_its_name_gets_a_block_of_its_own():
    messages = sent("tool_parser functionary_v32", serving(without_calls), model="other", messages=loop())["messages"]
    assert messages[1]["content"] == '>>>get_weather\n{"city": "Oslo"}'


def test_a_result_becomes_the_users_text_where_the_template_has_no_role_for_it():
    messages = sent(on=serving(two_roles), model=SMOL, messages=loop())["messages"]
    assert messages[-1] == {"role": "user", "content": "The result of the tool call:\n" + RESULT}


def test_calls_stay_if_only_the_engine_knows_their_syntax():
    on = engine(has="tools", histories=Histories(unfit=frozenset({Shape.CALL})))
    assert sent(on=on, model="unknown", messages=loop())["messages"] == loop()


@pytest.mark.parametrize(("channel", "wanted"), [("analysis", "Need data."), ("commentary", None)])
async def test_reasoning_becomes_the_text_of_a_turn_with_calls_where_that_is_shown_as_reasoning(channel, wanted):
    async def render(chat):
        turns = [(message["content"], message.get("tool_calls")) for message in chat["messages"]]
        return "".join(f"<|channel|>{channel}<|message|>{text}{calls}<|end|>" for text, calls in turns)

    on = engine(histories=await probe_histories(render))
    messages = sent(on=on, model="openai/gpt-oss-120b", messages=loop(reasoning="Need data."))["messages"]
    assert messages[1]["content"] == wanted
