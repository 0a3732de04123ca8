"""Reasoning that a client drops is put back, for that client's conversation and no other."""

import contextlib
import json
import tempfile
from pathlib import Path

import pytest

from sidecar.store import reasoning as reasoning_store
from tests.support.engine import Json
from tests.support.serving import CALL_CLOSES, CALL_OPENS, CHAT, TOOLS, command, eventually, sidecar_for
from tests.support.templates.engine import TemplateEngine
from tests.support.templates.model import Model

KIMI = "moonshotai/Kimi-K2.6"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
TEMPLATE = """
{% for m in messages %}<|im_{{ m.role }}|>
{% if m.role == 'assistant' and (SHOWN) %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{ m.content }}{{ m.tool_call_id }}{{ m.tool_calls | default('') | tojson }}<|im_end|>{% endfor %}
{% if add_generation_prompt %}<|im_assistant|><think>{% if thinking is false %}</think>{% endif %}{% endif %}"""
IN_LOOP = "preserve_thinking or 'user' not in messages[loop.index:] | map(attribute='role')"
# The template shows calls as JSON and not as Kimi writes them. Learning would change the format in mid-test.
NO_LEARNING = "learn_format off\n"
ASK = {"role": "user", "content": "Is it cold?"}


def engine_showing(shown):
    return TemplateEngine(Model(TEMPLATE.replace("SHOWN", shown)), KIMI)


@contextlib.asynccontextmanager
async def serving(shown="true", rules=None, **settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "site.rules")
        path.write_text(NO_LEARNING + (rules.read_text() if rules else ""))
        async with engine_showing(shown) as engine, sidecar_for(engine.url, rules=path, **settings) as client:
            client.engine = engine
            yield client


def calling(thought):
    return f'{thought}</think>I will look. {CALL_OPENS}{{"city": "Oslo", "days": 2.0}}{CALL_CLOSES}'


def chat_turn(number=0, **members):
    """As a client sends it back: with an id of its own, and the arguments serialised again."""
    call = {"id": f"c{number}", "function": {"name": "get_weather", "arguments": '{"days":2,"city":"Oslo"}'}}
    turn = {"role": "assistant", "content": "I will look.", "tool_calls": [call], **members}
    return [turn, {"role": "tool", "tool_call_id": f"c{number}", "content": "Yes."}]


def in_chat(turns):
    return {"messages": [ASK, *(each for number in range(turns) for each in chat_turn(number))], "tools": TOOLS}


def in_responses(turns):
    items = [ASK]
    for number in range(turns):
        call = {"type": "function_call", "call_id": f"c{number}", **chat_turn()[0]["tool_calls"][0]["function"]}
        result = {"type": "function_call_output", "call_id": f"c{number}", "output": "Yes."}
        items += [{"role": "assistant", "content": [{"type": "output_text", "text": "I will look."}]}, call, result]
    return {"input": items, "tools": [{"type": "function", **TOOLS[0]["function"]}]}


def in_messages(turns):
    messages = [{"role": "user", "content": [{"type": "text", "text": ASK["content"]}]}]
    for number in range(turns):
        call = {"type": "tool_use", "id": f"c{number}", "name": "get_weather", "input": {"days": 2, "city": "Oslo"}}
        result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": "Yes."}
        messages += [{"role": "assistant", "content": [{"type": "text", "text": "I will look."}, call]}]
        messages += [{"role": "user", "content": [result]}]
    messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    tools = [{"name": "get_weather", "input_schema": {"type": "object"}}]
    return {"messages": messages, "tools": tools, "max_tokens": 2000}


async def sent(client, body, route=CHAT, say="</think>Done.", key="ann", **headers):
    """The reasoning of each of the assistant's turns, as the engine got them."""
    headers["authorization"] = f"Bearer {key}"
    response = client.last = await client.ask({"model": KIMI, "say": say, **body}, route, headers=headers)
    assert response.status == 200, response.data
    messages = client.engine.requests[-1].json["messages"]
    return [message.get("reasoning_content") for message in messages if message["role"] == "assistant"]


@pytest.mark.parametrize(("route", "history"), [(CHAT, in_chat), (RESPONSES, in_responses), (MESSAGES, in_messages)])
async def test_a_loop_gets_its_reasoning_back_from_whole_and_streamed_replies(route, history):
    thoughts = [f"Step {number}: think of the weather, and then of a coat." for number in range(4)]
    async with serving(IN_LOOP) as client:
        for turns, thought in enumerate(thoughts):
            body = history(turns) | {"stream": turns % 2 == 1}
            assert await sent(client, body, route, calling(thought)) == thoughts[:turns]
        await client.counted("ok", 4)
        assert await client.metric("sidecar_notes_total", note="reasoning_restored") == 3


async def test_no_other_key_model_caller_or_conversation_gets_it(rules):
    path = rules(f'alias "other" = "{KIMI}" caller "team" = header "x-team" "a"')
    turn, result = chat_turn()
    other_call = {"id": "c0", "function": {"name": "get_weather", "arguments": '{"days":2,"city":"Rome"}'}}
    others = [
        {"model": "other"},
        {"messages": [ASK | {"content": "Is it warm?"}, turn, result]},
        {"messages": [{"role": "system", "content": "Be brief."}, ASK, turn, result]},
        {"messages": [ASK, turn | {"content": "I will see."}, result]},
        {"messages": [ASK, turn | {"tool_calls": [other_call]}, result]},
        {"tools": [{"type": "function", "function": TOOLS[0]["function"] | {"description": "Secret."}}]},
        {"chat_template_kwargs": {"persona": "Secret."}},
        {"cache_salt": "another tenant"},
    ]
    async with serving(rules=path) as client:
        await sent(client, in_chat(0), say=calling("Mine."))
        for other in others:
            assert await sent(client, in_chat(1) | other) == [None], other
        assert await sent(client, in_chat(1), key="bob") == [None]
        assert await sent(client, in_chat(1), **{"x-team": "a"}) == [None]
        assert await sent(client, in_chat(1)) == ["Mine."]


async def test_a_clients_own_reasoning_stays_and_a_blank_is_filled():
    async with serving() as client:
        await sent(client, in_chat(0), say=calling("First."))
        await sent(client, in_chat(0), say=calling("Again."))
        for members, expected in [
            ({"reasoning_content": "Own."}, "Own."),
            ({"reasoning": "Own."}, "Own."),
            ({"reasoning_content": " "}, "Again."),
        ]:
            assert await sent(client, in_chat(1) | {"messages": [ASK, *chat_turn(**members)]}) == [expected]


async def test_it_is_restored_only_where_the_template_shows_it():
    answer = {"role": "assistant", "content": "It is."}
    later = in_chat(1) | {"messages": [ASK, *chat_turn(), answer, ASK]}
    async with serving(IN_LOOP) as client:
        for members, expected in [({}, [None, None]), ({"chat_template_kwargs": {"preserve_thinking": True}}, None)]:
            await sent(client, in_chat(0) | members, say=calling("Look."))
            assert await sent(client, in_chat(1) | members, say="Tell.</think>It is.") == ["Look."]
            assert await sent(client, later | members) == (expected or ["Look.", "Tell."])
    async with serving("false") as client:
        await sent(client, in_chat(0), say=calling("Look."))
        assert await sent(client, in_chat(1)) == [None]


async def test_a_chat_without_tools_is_restored_but_a_turn_that_is_continued_is_not():
    messages = [ASK, {"role": "assistant", "content": "It is."}]
    async with serving() as client:
        await sent(client, {"messages": [ASK], "n": 2, "stream": True}, say="Tell.</think>\nIt is.\n")
        assert await sent(client, {"messages": [*messages, ASK]}) == ["Tell."]
        await sent(client, {"messages": messages, "continue_final_message": True})
        assert b"Tell." not in client.engine.requests[-1].body


async def test_nothing_is_kept_where_the_request_or_the_operator_says_so(rules):
    path = rules("""
        caller "off" = header "x-team" "off"            when caller "off" { restore_reasoning off }
        caller "private" = header "x-team" "private"    when caller "private" { force field.store false }
    """)
    async with serving(rules=path) as client:
        for route, history in [(CHAT, in_chat), (RESPONSES, in_responses), (MESSAGES, in_messages)]:
            for members, team in [({"store": False}, ""), ({}, "off"), ({}, "private")]:
                await sent(client, history(0) | members, route, calling("Secret."), **{"x-team": team})
                assert await sent(client, history(1), route, **{"x-team": team}) == [None], (route, team)
    async with serving(store="off") as client:
        await sent(client, in_chat(0), say=calling("Secret."))
        assert await sent(client, in_chat(1)) == [None]


async def test_deleting_a_response_erases_its_reasoning():
    async with serving() as client:
        await sent(client, in_responses(0), RESPONSES, calling("Secret."))
        made = json.loads(client.last.data)
        assert await sent(client, in_responses(1), RESPONSES) == ["Secret."]
        path, ann = f"{RESPONSES}/{made['id']}", {"authorization": "Bearer ann"}
        assert json.loads((await client.get(path, headers=ann)).data) == made
        assert (await client.ask(path=path, method="DELETE", headers=ann)).status == 200
        assert await sent(client, in_responses(1), RESPONSES) == [None]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "The input (5000 tokens) is longer than the model's context length (4096 tokens)."),
        (400, "The template cannot take this."),
        (500, ""),
    ],
)
async def test_if_the_engine_refuses_the_restored_prompt_it_gets_what_the_client_wrote(status, message):
    async with serving() as client:
        await sent(client, in_chat(0), say=calling("Long."))
        engine, usual = client.engine, client.engine.script_for

        def refusing(request):
            script = usual(request)
            return Json({"message": message}, status) if b"Long." in request.body else script

        engine.script_for = refusing
        assert await sent(client, in_chat(1) | {"max_tokens": 99}) == [None]
        assert b"Long." in engine.requests[-2].body
        assert engine.requests[-1].json["max_tokens"] == 99
        await client.counted("ok", 2)
        assert await client.metric("sidecar_notes_total", note="without_restored_reasoning") == 1
        assert await client.metric("sidecar_notes_total", note="reasoning_restored") == 0


async def test_another_sidecar_on_the_same_store_restores_it(tmp_path, monkeypatch):
    monkeypatch.setattr(reasoning_store, "WAIT_SECONDS", 10)
    store = f"sqlite:{tmp_path}/a.db"
    async with serving(store=store) as client:
        await sent(client, in_chat(0), say=calling("Shared."))
    async with serving(store=store) as client:
        assert await sent(client, in_chat(1)) == ["Shared."]


async def test_workers_share_it(tmp_path):
    """Each request has a connection of its own, so either worker may get it."""
    (rules := tmp_path / "site.rules").write_text(NO_LEARNING)
    flags = ("--rules", rules, "--workers", 2)
    async with engine_showing("true") as engine, command(tmp_path, "--upstream", engine.url, *flags) as client:
        client.engine = engine

        async def is_restored_ten_times():
            return [await sent(client, in_chat(1)) for _ in range(10)] == [["Shared."]] * 10

        await sent(client, in_chat(0), say=calling("Shared."))
        await eventually(is_restored_ten_times)


async def test_with_no_length_it_is_not_restored_if_that_leaves_little_room_for_the_reply():
    """The engine's context has 4,096 tokens, and it would cut the reply rather than refuse the prompt."""
    thought = " ".join(f"step{number}" for number in range(1600))
    async with serving() as client:
        await sent(client, in_chat(0), say=calling(thought))
        assert await sent(client, in_chat(1)) == [None]
        assert await sent(client, in_chat(1) | {"max_tokens": 99}) == [thought]


@pytest.mark.parametrize(
    ("thought", "budget", "is_restored"),
    [("I have a function that", 5, False), ("I will call it.", 5, True), ("I have a function that", 500, True)],
)
async def test_reasoning_that_a_budget_cut_in_mid_sentence_is_not_restored(thought, budget, is_restored):
    async with serving() as client:
        await sent(client, in_chat(0) | {"thinking_token_budget": budget}, say=calling(thought))
        assert await sent(client, in_chat(1)) == [thought if is_restored else None]
