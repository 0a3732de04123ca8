"""`sidecar_details` on each route, and the token counts of the routes where the client writes the prompt."""

import asyncio
import json

import pytest

from tests.support.engine import Json, Raw, Say, ScriptedEngine
from tests.support.serving import CALL_CLOSES, CALL_OPENS, CHAT, TOOLS, chat, events, eventually, said, sidecar_for

RESPONSES, MESSAGES, COMPLETIONS, GENERATE = "/v1/responses", "/v1/messages", "/v1/completions", "/generate"
MODEL = chat()["model"]
REQUESTS = {CHAT: chat(), RESPONSES: {"model": MODEL, "input": "Hi"}, MESSAGES: chat(max_tokens=99)}
PIECES = ("\nThe se", "cret", " plan.\n", "</think>", "\n\nFo", "ur", ". ")
CALL = CALL_OPENS + '{"city": "Oslo"}' + CALL_CLOSES
DONE = b"data: [DONE]\n\n"

streams = pytest.mark.parametrize("stream", [False, True])
apis = pytest.mark.parametrize("path", REQUESTS)


def details_in(response):
    """Of a stream, only the last JSON event may have them."""
    assert response.data.count(b'"sidecar_details"') == 1
    if response.content_type == "application/json":
        return json.loads(response.data)["sidecar_details"]
    return events(response.data)[-1]["sidecar_details"]


def texts(response):
    return [(each["choice"], each["text"]) for each in details_in(response)["generations"]]


def sse(*values):
    return [b"data: %b\n\n" % json.dumps(value).encode() for value in values]


def result(text, finish=None, tokens=3, **members):
    meta_info = {"finish_reason": finish and {"type": finish}, "prompt_tokens": 10, "completion_tokens": tokens}
    return {"text": text, "meta_info": meta_info, **members}


def completion(*choices, **members):
    listed = [{"index": index, "text": text, "finish_reason": finish} for index, text, finish in choices]
    return {"object": "text_completion", "choices": listed, **members}


def split(generation):
    return generation["message"]["reasoning_content"], generation["message"]["content"]


async def counted_tokens(client):
    await eventually(lambda: client.metric("sidecar_tokens_total"))
    return [await client.metric("sidecar_tokens_total", kind=kind) for kind in ("prompt", "completion")]


@apis
@streams
async def test_the_raw_text_comes_back_and_the_engine_sees_no_difference(engine, client, path, stream):
    engine.say(*PIECES)
    engine.routes |= dict.fromkeys(["/tokenize", "/v1/tokenize"], Json({"count": 3}))
    plain = await client.ask({**REQUESTS[path], "stream": stream, "sidecar_details": False}, path)
    response = await client.ask({**REQUESTS[path], "stream": stream, "sidecar_details": True}, path)

    generation = {"choice": 0, "text": "".join(PIECES), "finish_reason": "stop"}
    assert details_in(response) == {"notes": [], "generations": [generation]}
    assert b"sidecar_details" not in plain.data + engine.requests[0].body
    assert engine.requests[0].body == engine.requests[1].body
    assert len(events(response.data)) == len(events(plain.data))
    assert response.data.endswith(DONE) == plain.data.endswith(DONE)


@apis
@streams
async def test_a_second_generation_is_listed_after_the_first(engine, client, path, stream):
    engine.script(Say("Hm.", "</think>"), Say("Four."))
    response = await client.ask({**REQUESTS[path], "stream": stream, "sidecar_details": True}, path)

    assert texts(response) == [(0, "Hm.</think>"), (0, "Four.")]
    assert details_in(response)["notes"] == ["retried_empty_answer"]


async def test_a_second_generation_has_the_index_of_the_choice_that_it_is_for(engine, client):
    written = ["A</think>a", "B</think>"]
    choices = [{"index": i, "message": {"content": text}, "finish_reason": "stop"} for i, text in enumerate(written)]
    engine.script(Json({"choices": choices}), Say("b"))

    assert texts(await client.ask(chat(n=2, sidecar_details=True))) == [*enumerate(written), (1, "b")]


async def test_tokens_are_not_held_back(engine, client):
    go_on = asyncio.Event()
    engine.say("</think>", "Hello", go_on, "!")
    async with client.post(chat(stream=True, sidecar_details=True)) as response:
        await response.content.readuntil(b"Hello")
        go_on.set()
        assert b"</think>Hello!" in await response.content.read()


@streams
@pytest.mark.parametrize(
    "path, hiding",
    [
        *((path, {"include_reasoning": False}) for path in REQUESTS),
        (MESSAGES, {"thinking": {"type": "adaptive", "display": "omitted"}}),
    ],
)
async def test_hidden_reasoning_stays_hidden(engine, client, path, hiding, stream):
    engine.say("The secret plan.", "</think>", "Four.")
    response = await client.ask({**REQUESTS[path], **hiding, "stream": stream, "sidecar_details": True}, path)

    assert texts(response) == [(0, None)]
    assert b"secret" not in response.data


@streams
async def test_what_a_rule_wrote_or_cut_off_is_not_shown(engine, rules, stream):
    engine.say("I say STOP later.", "</think>", "\nFour.", " STOP secret")
    text = 'force system_prompt "secret"\nforce stop "STOP"\nforce field.sidecar_details true'
    async with sidecar_for(engine.url, rules=rules(text)) as client:
        response = await client.ask(chat(stream=stream, tools=TOOLS))

    assert texts(response) == [(0, "I say STOP later.</think>\nFour. ")]
    assert b"secret" not in response.data


async def test_a_budgets_message_is_in_no_raw_text(engine, rules):
    engine.script(Say(*["word "] * 40), Say("Four."))
    text = 'force thinking_budget 5\ndefault thinking_budget_message "Time is up."\nstructural_tag off'
    async with sidecar_for(engine.url, rules=rules(text)) as client:
        response = await client.ask(chat(stream=True, sidecar_details=True))

    first, second = details_in(response)["generations"]
    assert "Time is up." in said(response.data, "reasoning_content")
    assert set(first["text"].split()) == {"word"}
    assert second["text"] == "Four."


@pytest.mark.parametrize(
    "rule, asked, given",
    [
        ("drop field.sidecar_details", True, False),
        ("force field.sidecar_details false", True, False),
        ("default field.sidecar_details true", None, True),
        ("default field.sidecar_details true", False, False),
    ],
)
async def test_rules_on_the_field(engine, rules, rule, asked, given):
    engine.routes[GENERATE] = Json(result("Hi", "stop"))
    async with sidecar_for(engine.url, rules=rules(rule)) as client:
        for path, body in {**REQUESTS, GENERATE: {"text": "Hi"}}.items():
            response = await client.ask({**body, "sidecar_details": asked}, path)
            assert (b"sidecar_details" in response.data) == given
            assert response.status == 200
    assert not any(b"sidecar_details" in request.body for request in engine.seen)


@streams
async def test_a_stored_response_has_no_details(engine, client, stream):
    response = await client.ask({**REQUESTS[RESPONSES], "stream": stream, "sidecar_details": True}, RESPONSES)
    made = events(response.data)[-1]["response"] if stream else json.loads(response.data)
    stored = await (await client.get(f"{RESPONSES}/{made['id']}")).json()

    assert texts(response) == [(0, "</think>Hello")]
    assert stored == {name: value for name, value in made.items() if name != "sidecar_details"}


@pytest.mark.parametrize(
    "parsers, rule, fields, is_raw",
    [
        ({"reasoning_parser": "kimi_k2"}, "", {}, False),
        ({"reasoning_parser": "kimi_k2"}, "reasoning_parser kimi_k2 in sidecar", {}, True),
        ({"tool_call_parser": "kimi_k2"}, "", {"tools": TOOLS}, False),
        ({"tool_call_parser": "kimi_k2"}, "", {}, True),
    ],
)
async def test_text_that_an_engines_parser_has_seen_is_null(rules, parsers, rule, fields, is_raw):
    async with ScriptedEngine(**parsers) as engine, sidecar_for(engine.url, rules=rules(rule or "#")) as client:
        response = await client.ask(chat(sidecar_details=True, **fields))

    assert texts(response) == [(0, "</think>Hello" if is_raw else None)]


@streams
async def test_a_model_with_no_format(stream):
    async with ScriptedEngine("acme/plain") as engine, sidecar_for(engine.url) as client:
        engine.say("Fo", "ur")
        response = await client.ask(chat(model="acme/plain", stream=stream, n=2, sidecar_details=True))

    assert texts(response) == [(0, "Four"), (1, "Four")]


@streams
async def test_an_error_shows_what_was_generated(engine, client, stream):
    response = await client.ask(chat(stream=stream, tools=TOOLS, tool_choice="required", sidecar_details=True))

    assert b"made none" in response.data
    assert [choice for choice, _ in texts(response)] == [0, 0]


async def test_a_refusal_passes_as_it_is(engine, client):
    engine.script(Json({"error": {"message": "no"}}, 400))
    response = await client.ask({"prompt": "Hi", "sidecar_details": True}, COMPLETIONS)

    assert json.loads(response.data) == {"error": {"message": "no"}}


@pytest.mark.parametrize(
    "value, cause",
    [
        ("true", "sidecar_details must be true, false or an object"),
        (1, "sidecar_details must be true, false or an object"),
        ({"tool": []}, "sidecar_details has no member 'tool'"),
        ({"tools": "all"}, "sidecar_details.tools must be an array"),
        ({"tools": [{}]}, "sidecar_details.tools[0].function.name is missing"),
    ],
)
async def test_a_wrong_value_is_refused(engine, client, value, cause):
    for path, body in {**REQUESTS, COMPLETIONS: {"prompt": "Hi"}, GENERATE: {"text": "Hi"}}.items():
        response = await client.ask({**body, "sidecar_details": value}, path)
        assert response.status == 400
        assert cause in response.data.decode()
    assert engine.requests == []


@streams
async def test_each_completion_is_read_from_where_its_prompt_ends(engine, client, stream):
    written = [(0, f"Hm.</think>{CALL}", "stop"), (1, "Hm, so", "length"), (2, "Four", "length"), (3, "Hi", "stop")]
    sent = [*sse(*map(completion, written)), DONE] if stream else [json.dumps(completion(*written)).encode()]
    engine.raw(*sent, content_type="text/event-stream" if stream else "application/json")
    body = {"prompt": ["Q<think>Well,", "Q<think></think>"], "n": 2, "stream": stream}
    response = await client.ask({**body, "sidecar_details": {"tools": TOOLS}}, COMPLETIONS)

    details = details_in(response)
    generations = details["generations"]
    assert [(each["choice"], each["text"], each["finish_reason"]) for each in generations] == written
    assert list(map(split, generations)) == [("Hm.", None), ("Hm, so", None), (None, "Four"), (None, "Hi")]
    [call] = generations[0]["message"]["tool_calls"]
    assert call["function"] == {"name": "get_weather", "arguments": '{"city": "Oslo"}'}
    added = b',"sidecar_details":' + json.dumps(details, separators=(",", ":")).encode()
    assert response.data.replace(added, b"") == b"".join(sent)


@pytest.mark.parametrize(
    "fields, text, finish, parts",
    [
        ({"prompt": "Q<think>", "echo": True}, "Q<think>Hm.</think>Hi", "stop", ("Hm.", "Hi")),
        ({"prompt": "Once upon"}, " a time", "length", (None, " a time")),
        ({"prompt": [1, 2]}, "Hm.</think>Hi", "stop", ("Hm.", "Hi")),
        ({"prompt": [1, 2]}, "Hm, so", "length", ("Hm, so", None)),
        ({"prompt": [1, 2]}, "Hi", "stop", (None, "Hi")),
    ],
)
async def test_other_prompts(engine, client, fields, text, finish, parts):
    engine.script(Json(completion((0, text, finish))))
    response = await client.ask({**fields, "sidecar_details": True}, COMPLETIONS)

    assert split(details_in(response)["generations"][0]) == parts


async def test_each_result_of_a_batch_has_its_own_details(engine, client):
    results = [result("Hm.</think>Hi", "stop"), result("Hm", "length"), result("A", "stop"), result("B", "stop")]
    engine.script(Json(results))
    body = {"text": ["Q<think>", "Q<think></think>"], "sampling_params": {"n": 2}, "sidecar_details": True}
    reply = await (await client.ask(body, GENERATE)).json()

    generations = [generation for each in reply for generation in each.pop("sidecar_details")["generations"]]
    assert reply == results
    assert list(map(split, generations)) == [("Hm.", "Hi"), ("Hm", None), (None, "A"), (None, "B")]
    assert await counted_tokens(client) == [20, 12]


@pytest.mark.parametrize("increments", [False, True])
async def test_a_stream_of_generate(increments):
    rest = ["</think>Hi", "b"] if increments else ["Hm</think>Hi", "bb"]
    sent = sse(result("Hm", index=0), result("b", index=1), result(rest[0], "stop", 4, index=0))
    sent += sse(result(rest[1], "length", 5, index=1))
    async with ScriptedEngine(incremental_streaming_output=increments) as engine, sidecar_for(engine.url) as client:
        engine.raw(*sent, DONE)
        response = await client.ask({"text": ["<think>", "a"], "stream": True, "sidecar_details": True}, GENERATE)

    assert texts(response) == [(0, "Hm</think>Hi"), (1, "bb")]
    assert response.data.startswith(b"".join(sent[:-1]))
    assert response.data.endswith(DONE)


@streams
async def test_the_tokens_of_generate_are_counted_unasked(engine, client, stream):
    sent = [*sse(result("H", tokens=1), result("Hi", "stop", 2)), DONE]
    engine.script(Raw(*sent) if stream else Json(result("Hi", "stop", 2)))
    response = await client.ask({"text": "Q", "stream": stream}, GENERATE)

    assert response.data == (b"".join(sent) if stream else json.dumps(result("Hi", "stop", 2)).encode())
    assert await counted_tokens(client) == [10, 2]


@pytest.mark.parametrize("asks", [False, True])
async def test_a_streamed_completion_is_counted_and_has_a_usage_only_if_it_asks(engine, client, asks):
    text, usage = sse(
        completion((0, "Hi", "stop")),
        completion(usage={"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}),
    )
    engine.raw(text, usage + DONE)
    options = {"stream_options": {"include_usage": True}} if asks else {}
    response = await client.ask({"prompt": "Q", "stream": True, **options}, COMPLETIONS)

    assert engine.requests[0].json["stream_options"] == {"include_usage": True}
    assert response.data == text + usage * asks + DONE
    assert await counted_tokens(client) == [10, 2]
