"""`sidecar_details` against what the bare engine writes."""

import asyncio
import json

import pytest

from tests.real.setups import CALL, FOUR, KIMI
from tests.support.serving import CHAT, TOOLS, Client, chat, events, eventually, said

SGLANG, _, VLLM, VLLM_PARSERS = FOUR
SEEDS, SAMPLES_A_SEED, AT_ONCE = 125, 8, 3
PIPELINE = """
caller "pipeline" = user "pipeline"
when caller "pipeline" { on_empty_answer pass; on_loop pass; default field.sidecar_details true }
"""


def details_in(response):
    assert response.status == 200, response.data
    last = events(response.data)[-1] if response.content_type == "text/event-stream" else json.loads(response.data)
    return last["sidecar_details"]


def patient(sidecar, url):
    """A client of either server. The samples of a busy engine take longer than the usual client waits."""
    client = Client(url, sidecar.session)
    return lambda body, path=CHAT: client.ask(body, path, timeout=120)


@pytest.mark.on(VLLM)  # SGLang obeys a seed only with deterministic inference
async def test_a_thousand_raw_texts_are_the_bare_engines(setup, serve):
    sidecar = (await serve(PIPELINE)).sidecar
    ask_bare, ask = patient(sidecar, setup.url), patient(sidecar, sidecar.url)
    marked = setup.post("/tokenize", {"prompt": "</think>\n", "add_special_tokens": False})["tokens"]
    sampling = {"temperature": 2, "max_tokens": 4, "logit_bias": dict.fromkeys(map(str, marked), 21)}
    turns = asyncio.Semaphore(AT_ONCE)

    async def both(seed):
        body = chat(seed=seed * SAMPLES_A_SEED, n=SAMPLES_A_SEED, user="pipeline", **sampling)
        async with turns:
            bare = json.loads((await ask_bare({**body, "skip_special_tokens": False})).data)
            response = await ask({**body, "stream": seed % 2 == 1})
        return [
            ((choice["message"]["content"] or "", choice["finish_reason"]), (raw["text"], raw["finish_reason"]))
            for choice, raw in zip(bare["choices"], details_in(response)["generations"], strict=True)
        ]

    pairs = []
    for seed, of_seed in enumerate(await asyncio.gather(*map(both, range(SEEDS)))):
        # The engine's rounding depends on what shares a batch, which can tip a sample. Such a seed runs again, alone.
        pairs += of_seed if all(bare == raw for bare, raw in of_seed) else await both(seed)

    assert len(pairs) == 1000
    assert [(bare, raw) for bare, raw in pairs if bare != raw] == []
    texts = {text for (text, _), _ in pairs}
    assert len(texts) > 500
    assert sum("</think>" in text for text in texts) > 50


async def test_a_chats_text_is_raw_or_null(setup, serve, stream):
    sidecar = (await serve()).sidecar
    body = chat(stream=stream, temperature=0, max_tokens=40, **setup.wishing("Hm.\n", "</think>", "\nHi"))
    response = await patient(sidecar, sidecar.url)({**body, "sidecar_details": True})

    text = None if setup.has_parsers else "Hm.\n</think>\nHi"
    assert details_in(response)["generations"] == [{"choice": 0, "text": text, "finish_reason": "stop"}]
    assert not stream or said(response.data).strip() == "Hi"


async def test_a_completion_is_parsed_and_counted(setup, serve, stream):
    sidecar = (await serve()).sidecar
    ask, wish = patient(sidecar, sidecar.url), setup.wishing("Hm.", "</think>", CALL)
    sampling = {"temperature": 0, "skip_special_tokens": False}
    bodies = {"/v1/completions": {"model": KIMI, "prompt": "Hi<think>", "max_tokens": 90, **sampling, **wish}}
    if setup.kind == "sglang":
        params = {"max_new_tokens": 90, "custom_params": wish.pop("custom_params"), **sampling}
        bodies["/generate"] = {"text": "Hi<think>", "sampling_params": params, **wish}

    for path, body in bodies.items():
        before = await sidecar.metric("sidecar_tokens_total", kind="completion")
        response = await ask({**body, "stream": stream, "sidecar_details": {"tools": TOOLS}}, path)

        [generation] = details_in(response)["generations"]
        assert generation["text"] == f"Hm.</think>{CALL}"
        assert generation["message"]["reasoning_content"] == "Hm."
        assert [call["function"]["name"] for call in generation["message"]["tool_calls"]] == ["get_weather"]

        async def is_counted(before=before):
            return await sidecar.metric("sidecar_tokens_total", kind="completion") > before

        await eventually(is_counted)


@pytest.mark.on(SGLANG, VLLM_PARSERS)
async def test_a_streamed_completion_shows_nothing_of_its_counting(setup, serve):
    sidecar = (await serve()).sidecar
    body = {"model": KIMI, "prompt": "Hi", "max_tokens": 1, "temperature": 0, "stream": True}
    replies = [await patient(sidecar, url)(body, "/v1/completions") for url in (setup.url, sidecar.url)]

    bare, passed = ([{**event, "id": "", "created": 0} for event in events(reply.data)] for reply in replies)
    assert passed == bare
