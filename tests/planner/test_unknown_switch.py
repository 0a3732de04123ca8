"""A template argument that the sidecar does not know may switch thinking either way."""

import contextlib
import json

import pytest

from sidecar.exchange import opening
from tests.learn import templates as t
from tests.support.serving import sidecar_for
from tests.support.templates.engine import TemplateEngine

QWEN = "Qwen/Qwen3-8B"
THINKS = "{% if deep is true or (deep is undefined and enable_thinking is not false) %}"
# The end of the prompt, and what the model then writes with thinking on.
MODELS = {
    "the prompt opens": (THINKS + "<think>{% else %}<think></think>{% endif %}", "Hm.</think>Four."),
    "the model opens": (THINKS + "{% else %}<think></think>{% endif %}", "<think>Hm.</think>Four."),
    "no block when off": (THINKS + "<think>{% endif %}", "Hm.</think>Four."),
}
ONLY_DEEP = "<think>{% if deep is not true %}</think>{% endif %}"


@pytest.fixture
def serving(tmp_path):
    @contextlib.asynccontextmanager
    async def serve(prompt, rule):
        opening._prompt_ends.clear()
        (tmp_path / "a.rules").write_text(f"learn_format off\n{rule}")
        engine = TemplateEngine(t.model(t.template(t.THINKING, prompt)), QWEN)
        async with engine, sidecar_for(engine.url, rules=tmp_path / "a.rules") as client:
            yield client

    return serve


async def ask(client, say, stream=False, **arguments):
    messages = [{"role": "user", "content": "Hi"}]
    body = {"model": QWEN, "messages": messages, "say": say, "stream": stream, "chat_template_kwargs": arguments}
    return await client.ask(body)


async def parts(client, say, **arguments):
    message = json.loads((await ask(client, say, **arguments)).data)["choices"][0]["message"]
    return message.get("reasoning_content"), message["content"]


@pytest.mark.parametrize("model", [*MODELS, "no switch that we know"])
async def test_the_reply_is_read_as_the_prompt_ends(serving, model):
    prompt, thought = MODELS.get(model, (ONLY_DEEP, "Hm.</think>Four."))
    async with serving(prompt, "default thinking off") as client:
        assert await parts(client, thought, deep=True) == ("Hm.", "Four.")
        assert await parts(client, "Hm.", deep=False, enable_thinking=True) == (None, "Hm.")
        assert await parts(client, "Four.", other=True) == (None, "Four.")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("rule", "deep"), [("force thinking off", True), ("limit thinking off", True), ("force thinking on", False)]
)
async def test_it_cannot_get_round_a_rule(serving, model, rule, deep):
    prompt, thought = MODELS[model]
    async with serving(prompt, rule) as client:
        for stream in (False, True):
            refusal = await ask(client, thought, stream, deep=deep)
            assert refusal.status == 400
            assert json.loads(refusal.data)["error"]["param"] == "chat_template_kwargs"
        assert (await ask(client, "Four." if deep else thought, deep=not deep)).status == 200
