"""The fast path for whole replies must give the bytes, and report the facts, that the full pipeline does."""

import json
import random

import pytest

from sidecar.apis.messages import MessagesApi
from sidecar.apis.native import NATIVE
from sidecar.apis.responses import ResponsesApi, ResponsesRequest
from sidecar.body import Body
from sidecar.exchange import Exchange, Purpose
from sidecar.exchange import exchange as exchange_module
from sidecar.exchange.regular_body import RegularBody
from tests.exchange.test_fast_path import SETUPS
from tests.formats.test_regular import nearly_regular
from tests.request.planning import CITY, KIMI, QWEN, VLLM_BARE, VLLM_PARSING, plan, tool
from tests.response.wire import whole
from tests.responses.support import WEATHER, request

MORE_SETUPS = [
    {"on": VLLM_BARE},
    {"on": VLLM_PARSING},
    {"rules": "mend_calls off"},
    {"tools": [tool(parameters={**CITY, "not": {"required": ["days"]}}, strict=True)], "tool_choice": "required"},
    {"tool_choice": "none"},
]
USAGES = [
    {"prompt_tokens": 9, "completion_tokens": 40},
    {"prompt_tokens": 9, "completion_tokens": 40, "reasoning_tokens": 7},
    {"prompt_tokens": 9, "completion_tokens": 2},
    {},
    None,
]


def responses_api():
    asked = ResponsesRequest(Body(json.dumps(request(tools=[WEATHER])).encode()))
    return ResponsesApi(asked, asked.translate(), stored=False)


def engine_reply(family, chance):
    message = {"content": nearly_regular(family, chance)}
    if chance.random() < 0.3:
        message[chance.choice(["reasoning", "reasoning_content"])] = chance.choice(["Hm.\n", "", None])
    row = chance.choice([{}, {}, {"matched_stop": 2}, {"matched_stop": "END"}, {"logprobs": {"content": []}}])
    finish = chance.choices(["stop", "length", "tool_calls"], [8, 1, 1])[0]
    return whole(message, finish=finish, usage=chance.choice(USAGES), row=row)


def all_that_comes_of(planned, api, reply, count):
    """The same reply answers every generation."""
    exchange, sent = Exchange(planned, api), []
    while attempt := exchange.next_attempt():
        sent.append(attempt.body)
        exchange.engine_head(200, streamed=False)
        exchange.feed(count if attempt.purpose is Purpose.COUNT else reply)
        exchange.end_attempt()
    written = exchange.close()
    facts = (exchange.client_head, exchange.outcome, exchange.notes, exchange.usage, exchange.finish)
    return isinstance(exchange._reply, RegularBody), (sent, written, facts)


@pytest.mark.parametrize(("model", "family"), [(KIMI, "kimi_k2"), (QWEN, "hermes")])
def test_the_fast_path_changes_no_byte(model, family, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda length: "0" * length)
    monkeypatch.setattr("time.time", lambda: 1.0)
    chance, regular = random.Random(model), 0
    for setup in SETUPS + MORE_SETUPS:
        planned = plan(**{"model": model, "tools": [tool(), tool("plan", {})], **setup})
        for _ in range(60):
            api = chance.choice([NATIVE, NATIVE, MessagesApi(model), responses_api()])
            given = (planned, api, engine_reply(family, chance), chance.choice([b'{"count": 3}', b"{}"]))
            was_regular, quick = all_that_comes_of(*given)
            with monkeypatch.context() as patch:
                patch.setattr(exchange_module, "as_regular", lambda *_: None)
                assert all_that_comes_of(*given) == (False, quick), given[2]
            regular += was_regular
    assert regular > 60
