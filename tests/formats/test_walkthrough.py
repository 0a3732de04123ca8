"""The walk-through of docs/adding-a-format.md, with its own text, against a sidecar that keeps running."""

import json
import re

from tests.formats.grammar import accepts
from tests.formats.replay import replay, request_for
from tests.formats.wire import schema_for
from tests.support.engine import ScriptedEngine
from tests.support.serving import ROOT, command, eventually

PAGE = (ROOT / "docs" / "adding-a-format.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)\n```", PAGE, re.DOTALL))
MODEL, OUTPUT = "acme/owl-7b", BLOCKS["text"]
FUNCTION = {"name": "get_weather", "parameters": schema_for({"city": "", "days": 0}) | {"additionalProperties": False}}
REQUEST = request_for(MODEL, [{"type": "function", "function": FUNCTION}], thinking=None, after_tool=False)


def message(reply):
    calls = [{"function": {"name": call.name, "arguments": call.arguments_raw}} for call in reply.tool_calls]
    return {"reasoning_content": reply.reasoning_content, "content": reply.content, "tool_calls": calls}


async def test_a_format_is_added_with_no_restart(tmp_path):
    rules = tmp_path / "rules"
    rules.mkdir()
    (rules / "main.rules").write_text("limit max_tokens 4096\n")
    async with ScriptedEngine(MODEL) as engine, command(tmp_path, "--upstream", engine.url, "--rules", rules) as client:

        async def parses():
            reply, _ = await replay(engine, client, REQUEST, OUTPUT)
            return reply.content != OUTPUT

        assert not await parses()

        (rules / "owl.format.toml").write_text(BLOCKS["toml"])
        (rules / "owl.rules").write_text(BLOCKS["rules"])
        await eventually(parses)

        for text in (OUTPUT, list(OUTPUT)):
            reply, finish = await replay(engine, client, REQUEST, text)
            assert (message(reply), finish) == (json.loads(BLOCKS["json"]), "tool_calls")

        await replay(engine, client, {**REQUEST, "tool_choice": "required"}, OUTPUT)
        tag = engine.requests[-1].json["response_format"]["format"]
        only_a_call = OUTPUT.replace("Checking.", "")
        assert accepts(tag, only_a_call)
        assert not accepts(tag, OUTPUT)
        assert not accepts(tag, only_a_call.replace(">3<", ">three<"))
