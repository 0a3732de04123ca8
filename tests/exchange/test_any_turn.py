"""Seeded turns over every API, with a model and an engine that may go wrong at any attempt."""

import json
import re
from dataclasses import dataclass
from functools import cache
from random import Random

import pytest

from sidecar.apis.messages import MessagesApi, read_request, to_chat
from sidecar.apis.native import NATIVE
from sidecar.apis.responses import ResponsesApi, ResponsesRequest
from sidecar.body import Body
from sidecar.errors import EngineError
from sidecar.exchange import Exchange, Purpose
from sidecar.planner import CHAT, plan_request
from sidecar.profile import profile_for
from sidecar.rules import parse_rules
from tests.formats.wire import WRITERS
from tests.messages.support import events_in
from tests.planner.planning import BARE, CITY, KIMI, PARSING, QWEN, VLLM_BARE, VLLM_PARSING, tool
from tests.reply.wire import DONE, chunk, events, read, usage_chunk, whole
from tests.responses.support import response_in

MODELS = {KIMI: "kimi_k2", QWEN: "hermes", "Qwen/Qwen3.5-9B": "qwen3_coder", "zai-org/GLM-4.7": "glm47"}
RULES = ["", "", "", "tool_stream incremental", "on_loop watch", "mend_calls off", "default thinking_budget 5"]
MAX_TOKENS = 3000
FAILURES = ("refuses", "error event", "no connection")


@dataclass(frozen=True)
class Generation:
    text: str
    finish: str = "stop"
    failure: str | None = None


def any_generation(family, chance):
    call = WRITERS[family]([("get_weather", {"city": "Oslo"})])
    at = chance.randrange(len(call))
    thought = chance.choice(["Hm, so.", "Hm END so.", "", "Let me think it over once more. " * 160])
    opener = "<think>" if family == "hermes" else ""
    reasoning = chance.choice([f"{opener}{thought}</think>"] * 3 + [opener + thought, ""])
    calls = [call, call, call * 2, call[:at], call[:at] + call[at + 3 :], call.replace("city", "town")]
    answer = chance.choice(["", "", "\n\n", "It is warm.", "One END two"]) + chance.choice([*calls, "", "", ""])
    failure = chance.choice([*FAILURES, "breaks off", *[None] * 20])
    return Generation(reasoning + answer, chance.choice(["stop", "stop", "stop", "length"]), failure)


@cache
def _rules(text):
    return parse_rules({"a.rules": text})


def any_request(api, chance):
    """The plan, and a function that makes the Api."""
    model, rules = chance.choice(list(MODELS)), _rules(chance.choice(RULES))
    engine = chance.choice([BARE, PARSING, VLLM_BARE, VLLM_PARSING])
    asked = {"model": model, "stream": chance.random() < 0.5}
    choice, strict, stops = chance.choice(["auto", "auto", "required"]), chance.random() < 0.3, chance.random() < 0.2
    messages = [{"role": "user", "content": "Hi"}]
    if api == "responses":
        tools = [{"type": "function", "name": "get_weather", "parameters": CITY, "strict": strict}]
        asked |= {"input": "Hi", "max_output_tokens": MAX_TOKENS, "tools": tools, "tool_choice": choice}
        request = ResponsesRequest(Body(json.dumps(asked).encode()))
        translation = request.to_chat(profile_for(model, rules, engine))
        return plan_request(CHAT, translation.chat, rules, engine), lambda: ResponsesApi(
            request, translation, stored=False
        )
    asked |= {"messages": messages, "max_tokens": MAX_TOKENS}
    if api == "messages":
        tools = [{"name": "get_weather", "input_schema": CITY, "strict": strict}]
        asked |= {"tools": tools, "tool_choice": {"type": choice.replace("required", "any")}}
        asked |= {"stop_sequences": ["END"] * stops}
        chat = to_chat(read_request(json.dumps(asked).encode()), profile_for(model, rules, engine)).chat
        return plan_request(CHAT, chat, rules, engine), lambda: MessagesApi(model)
    asked |= {"tools": [tool(strict=strict)], "tool_choice": choice, "stop": ["END"] * stops}
    return plan_request(CHAT, json.dumps(asked).encode(), rules, engine), lambda: NATIVE


@cache
def _token_chunk(text):
    return chunk({"content": text})


def generate(exchange, body, generation):
    """Plays the engine for one attempt. Returns what the client is sent, and the tokens that were generated."""
    if generation.failure == "no connection":
        return exchange.end_attempt("the connection broke"), 0
    if generation.failure == "refuses" or (generation.failure == "error event" and not body.get("stream")):
        exchange.engine_head(503, streamed=False)
        return exchange.feed(b'{"error": {"message": "busy"}}') + exchange.end_attempt(), 0
    exchange.engine_head(200, streamed=bool(body.get("stream")))
    text, finish, row = generation.text, generation.finish, None
    if "END" in (body.get("stop") or ()) and "END" in text:
        text, finish, row = text.partition("END")[0], "stop", {"matched_stop": "END"}
    tokens = re.findall(r"<[^<>\s]*>|\s?\w+|\s|.", text)
    usage = {"prompt_tokens": 10, "completion_tokens": len(tokens) + 1, "total_tokens": len(tokens) + 11}
    reads = [whole(text, finish=finish, usage=usage, row=row)]
    if body.get("stream"):
        reads = [chunk({"role": "assistant", "content": ""}), *map(_token_chunk, tokens)]
        reads += [chunk({}, finish, row=row), usage_chunk(usage), DONE]
    if generation.failure == "error event":
        reads, tokens = [b'data: {"error": {"message": "busy", "code": 503}}\n\n', DONE], []
    error = None
    if generation.failure == "breaks off":
        reads, error = reads[: len(reads) // 2], "the connection broke"
    written = b"".join(exchange.feed(data) for data in reads if not exchange.abandon_attempt)
    return written + exchange.end_attempt(error), len(tokens)


def run(plan, api, first, second, **options):
    """The Exchange, and what the client got: None if that is the server's own 502."""
    exchange, written, used = Exchange(plan, api, **options), b"", 0
    try:
        while attempt := exchange.next_attempt():
            if not attempt.purpose.generates:
                exchange.engine_head(200, streamed=False)
                written += exchange.feed(b'{"count": 3, "tokens": [1, 2, 3]}') + exchange.end_attempt()
                continue
            body, is_first = json.loads(attempt.body), attempt.purpose is Purpose.ANSWER
            assert 0 < (body.get("max_tokens") or body["max_completion_tokens"]) <= MAX_TOKENS - bool(used)
            sent, tokens = generate(exchange, body, first if is_first else second)
            written, used = written + sent, used + tokens
        return exchange, written + exchange.close()
    except EngineError:
        assert written == b""
        return exchange, None


def heard(api, exchange, data):
    """The texts, the calls and the ending of a reply, which must be well formed. None for an error."""
    if data is None or exchange.client_head.status != 200:
        assert data is None or "error" in json.loads(data)
        return None
    reasoning, content, calls, ending = {"chat": _chat, "responses": _response, "messages": _message}[api](data)
    assert len({call[0] for call in calls}) == len(calls)
    return ending and (reasoning, content, [call[1:] for call in calls], ending)


def _chat(data):
    if data.startswith(b"{"):
        return read(data)
    assert data.endswith(DONE) and data.count(DONE) == 1
    *said, ending = read(data)
    has_failed = any("error" in event for event in events(data))
    assert ending or has_failed
    return *said, None if has_failed else ending


def _response(data):
    response = response_in(data)
    items = response["output"]
    texts = [
        [item["content"][0]["text"] for item in items if item["type"] == kind] for kind in ("reasoning", "message")
    ]
    calls = [(item["call_id"], item["name"], item["arguments"]) for item in items if item["type"] == "function_call"]
    return *map("".join, texts), calls, response["status"].replace("failed", "") or None


def _message(data):
    message = json.loads(data) if data.startswith(b"{") else _folded_message(events_in(data))
    blocks = message["content"]
    texts = ["".join(block.get(name, "") for block in blocks) for name in ("thinking", "text")]
    calls = [
        (block["id"], block["name"], block.get("partial_json") or block["input"]) for block in blocks if "id" in block
    ]
    return *texts, calls, message.get("stop_reason")


def _folded_message(stream):
    names = " ".join(event["type"].removeprefix("content_block_") for event in stream)
    assert re.fullmatch(
        r"message_start( start( delta)* stop)*( message_delta message_stop|( start( delta)*)? error)", names
    )
    blocks = [event["content_block"] for event in stream if "content_block" in event]
    for event in stream:
        if event["type"] == "content_block_delta":
            for name, text in event["delta"].items():
                blocks[event["index"]][name] = blocks[event["index"]].get(name, "") + text
    return {"content": blocks, **(stream[-2]["delta"] if names.endswith("message_stop") else {})}


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_every_turn_ends_well_formed_and_a_failed_recovery_costs_nothing(api, turns=400):
    chance, compared = Random(api), 0
    for _ in range(turns):
        plan, new_api = any_request(api, chance)
        family = MODELS[json.loads(plan.body)["model"]]
        first, second = any_generation(family, chance), any_generation(family, chance)
        heard(api, *run(plan, new_api(), first, second))

        exchange, data = run(plan, new_api(), first, Generation("", failure=chance.choice(FAILURES)))
        was_ended_early = not exchange.notes.isdisjoint({"loop_closed", "budget_closed"})
        if "retry_failed" in exchange.notes and not was_ended_early:
            demands = plan.parse_options.demands
            if heard(api, exchange, data) is None and (demands.call or demands.strict_tools):
                continue
            compared += 1
            alone = run(plan, new_api(), first, second, recovers=False)
            assert heard(api, exchange, data) == heard(api, *alone), (first, plan.body)
    assert compared > turns // 40
