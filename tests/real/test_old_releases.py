"""SGLang 0.5.9 and vLLM 0.17.1."""

import asyncio
import itertools
import json
import random
import subprocess
from contextlib import suppress

import aiohttp
import jsonschema
import pytest

from sidecar.engines.probe import probe_url
from sidecar.errors import RequestError
from sidecar.formats import Start
from sidecar.formats.tags import after_gate, basic_tag, calls_tag, with_reasoning
from tests.formats.support import CATALOG, WEATHER, syntax_of
from tests.planner.planning import engine, sent, tool
from tests.real.client import Caller
from tests.real.setups import (
    ARGUMENTS,
    CALL,
    HOME,
    OLD_SGLANG,
    OLD_SGLANG_PARSERS,
    OLD_VLLM,
    OLD_VLLM_PARSERS,
    OLD_VLLM_PINNED,
    REQUIRED,
    kimi_calls,
)
from tests.real.test_doctor import doctor
from tests.schema.test_any_schema import any_schema
from tests.support.serving import Client, events

WITH_PARSERS = (OLD_SGLANG_PARSERS, OLD_VLLM_PARSERS, OLD_VLLM_PINNED)
ALL = (OLD_SGLANG, OLD_VLLM, *WITH_PARSERS)
TOOLS = REQUIRED["tools"]
STRICT_TOOLS = [{"type": "function", "function": {**TOOLS[0]["function"], "strict": True}}]
NAMED = {"type": "function", "function": {"name": "get_weather"}}
QUESTION = "What is the weather in Paris?"


def in_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def wishing_a_forced_call(setup, choice):
    """Where no tag of ours is sent, the grammar is one for bare JSON, in which a real model would write the same."""
    if setup.kind == "sglang" or setup is OLD_VLLM_PINNED:
        return setup.wishing("Hm.", "</think>", CALL)
    array = json.dumps([{"name": "get_weather", "parameters": ARGUMENTS}])
    if not setup.has_parsers:
        return setup.wishing(array)
    return setup.wishing("Hm.", "</think>", json.dumps(ARGUMENTS) if choice == NAMED else array)


@pytest.mark.on(OLD_VLLM_PARSERS)
async def test_nothing_of_ours_fixes_vllms_backend_or_makes_it_exit(setup, serve):
    """It has to be this server's first test. Only the guidance backend enforces `multipleOf`, and a tag crashes it."""
    await asyncio.to_thread(doctor, setup)
    caller = await serve()
    for fields in ({"tools": STRICT_TOOLS}, {"tools": TOOLS, "parallel_tool_calls": False}):
        assert (await caller.ask(False, QUESTION, **fields)).calls

    sevens = in_schema({"type": "integer", "multipleOf": 7, "minimum": 10, "maximum": 19})
    async with Caller(setup.url, setup.model) as bare:
        assert (await bare.ask(False, **sevens, **setup.wishing("Hm.", "</think>", "15"))).content == "14"

    await asyncio.to_thread(doctor, setup)
    caller = await serve()
    named = await caller.ask(False, tools=TOOLS, tool_choice=NAMED, **wishing_a_forced_call(setup, NAMED))
    assert named.calls == [("get_weather", ARGUMENTS)]
    assert (await caller.ask(False, **sevens, **setup.wishing("Hm.", "</think>", "15"))).content == "14"


@pytest.mark.on(*ALL)
async def test_the_probe_reads_an_old_release(setup):
    engine = await probe_url(setup.url)
    assert engine.version == setup.release
    assert engine.parses_reasoning == engine.parses_tools == engine.gate == setup.has_parsers
    assert engine.takes_tags == (setup.kind == "sglang" or setup is OLD_VLLM_PINNED)


@pytest.mark.on(*ALL)
async def test_plain_chat(setup, serve, stream):
    reply = await (await serve()).ask(stream, **setup.wishing("Hm.", "</think>", "Hi there!"))
    assert (reply.reasoning, reply.content, reply.finish) == ("Hm.", "Hi there!", "stop")


@pytest.mark.on(*ALL)
async def test_calls_that_the_model_chooses(setup, serve, stream):
    caller, wish = await serve(), setup.wishing("Hm.", "</think>", CALL)
    for fields in ({"tools": TOOLS}, {"tools": STRICT_TOOLS}, {"tools": TOOLS, "parallel_tool_calls": False}):
        reply = await caller.ask(stream, **fields, **wish)
        assert (reply.reasoning, reply.content, reply.finish) == ("Hm.", "", "tool_calls"), fields
        assert reply.calls == [("get_weather", ARGUMENTS)]


@pytest.mark.on(OLD_SGLANG, *WITH_PARSERS)
async def test_one_call_at_most_keeps_its_arguments_as_the_model_wrote_them(setup, serve, stream):
    call = ("get_weather", {"unit": "celsius", "location": "München"})
    wish = setup.wishing("Hm.", "</think>", kimi_calls(call, call))
    reply = await (await serve()).ask(stream, tools=TOOLS, parallel_tool_calls=False, **wish)
    assert reply.calls == [call]


@pytest.mark.on(*ALL)
@pytest.mark.parametrize("choice", ["required", NAMED], ids=["required", "named"])
async def test_forced_calls(setup, serve, stream, choice):
    caller = await serve()
    for tools in (TOOLS, STRICT_TOOLS):
        reply = await caller.ask(stream, tools=tools, tool_choice=choice, **wishing_a_forced_call(setup, choice))
        assert (reply.content, reply.calls) == ("", [("get_weather", ARGUMENTS)])
        assert reply.reasoning == ("" if setup is OLD_VLLM else "Hm.")


@pytest.mark.on(OLD_SGLANG_PARSERS)
async def test_a_forced_call_to_a_name_that_the_engines_parser_cannot_read(setup, serve, stream):
    tools = [{"type": "function", "function": {**TOOLS[0]["function"], "name": "get-weather"}}]
    wish = setup.wishing("Hm.", "</think>", json.dumps([{"name": "get-weather", "parameters": ARGUMENTS}]))
    reply = await (await serve("on_missing_call pass")).ask(stream, tools=tools, tool_choice="required", **wish)
    assert (reply.reasoning, reply.calls) == ("Hm.", [("get-weather", ARGUMENTS)])


@pytest.mark.on(OLD_VLLM_PARSERS)
async def test_usage_that_empty_stream_options_bring_is_kept(setup, serve):
    asked = {"model": setup.model, "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    async with aiohttp.ClientSession() as session:
        for url in (setup.url, (await serve()).url):
            response = await Client(url, session).ask({**asked, "max_tokens": 40, "stream_options": {}})
            assert events(response.data)[-1]["usage"]["completion_tokens"] > 0, url


@pytest.mark.on(OLD_SGLANG, OLD_SGLANG_PARSERS, OLD_VLLM_PINNED)
async def test_a_basic_tag_forces_a_model_that_would_rather_chat(setup, serve, stream):
    reply = await (await serve("on_missing_call pass")).ask(stream, **REQUIRED)
    assert (reply.reasoning, reply.content, reply.finish) == ("This is a simple greeting.", "", "tool_calls")
    jsonschema.validate(reply.calls[0][1], TOOLS[0]["function"]["parameters"])


@pytest.mark.on(OLD_SGLANG, *WITH_PARSERS)
async def test_a_json_schema(setup, serve, stream):
    wish = setup.wishing("Hm.", "</think>", json.dumps(ARGUMENTS))
    reply = await (await serve()).ask(stream, **in_schema(TOOLS[0]["function"]["parameters"]), **wish)
    assert (reply.reasoning, json.loads(reply.content)) == ("Hm.", ARGUMENTS)


@pytest.mark.on(*ALL)
@pytest.mark.parametrize(("effort", "thinks"), [("none", False), ("minimal", True)])
async def test_efforts_that_the_release_does_not_know(setup, serve, stream, effort, thinks):
    reply = await (await serve()).ask(stream, reasoning_effort=effort)
    assert (bool(reply.reasoning), reply.content.startswith("Hi there!")) == (thinks, True)


_COMPILE_EACH = """
import json, sys, xgrammar
for line in sys.stdin:
    xgrammar.Grammar.from_structural_tag(json.dumps({"type": "structural_tag", "format": json.loads(line)}))
"""


@pytest.mark.on(OLD_SGLANG)
def test_its_xgrammar_compiles_every_basic_tag_of_every_format(setup):
    tags = []
    for name, required, parallel in itertools.product(CATALOG.formats, (True, False), (True, False)):
        syntax = syntax_of(name)
        calls = calls_tag(syntax, [WEATHER], required=required, parallel=parallel)
        tags.append(after_gate(syntax, calls))
        for start, optional in itertools.product(Start, (True, False)):
            tags.append(with_reasoning(syntax, calls, start, optional=optional, budget=None))
    basic = {json.dumps(simpler) for tag in tags if (simpler := basic_tag(tag))}
    assert len(basic) > 100
    subprocess.run(
        [HOME / "sglang" / "venv" / "bin" / "python", "-c", _COMPILE_EACH],
        input="\n".join(basic).encode(),
        env={"PYTHONPATH": str(HOME / "sglang-0.5.9" / "site")},
        check=True,
    )


_VALIDATE_EACH = """
import sys
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.structured_output.backend_guidance import validate_guidance_grammar
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar
for line in sys.stdin:
    for validate in (validate_xgrammar_grammar, validate_guidance_grammar):
        validate(SamplingParams(structured_outputs=StructuredOutputsParams(json=line)))
"""


@pytest.mark.on(OLD_VLLM)
def test_both_of_its_backends_take_every_call_array(setup):
    """Whichever the first request chose compiles all later schemas, and one that it refuses ends the server."""
    chance, unpinned, schemas = random.Random(1), engine("vllm", version=setup.release, takes_tags=False), []
    values = [{"type": "string", "format": "uri"}, {"type": "integer", "minimum": 10**18}]
    values += [any_schema(chance, 2) for _ in range(300)]
    for value, strict in itertools.product(values, ({}, {"strict": True})):
        parameters = {"type": "object", "properties": {"a": value}}
        with suppress(RequestError):
            body = sent(on=unpinned, tools=[tool(parameters=parameters, **strict)], tool_choice="required")
            schemas.append(json.dumps(body["response_format"]["json_schema"]["schema"]))
    assert len(schemas) > 300
    subprocess.run(
        [HOME / "vllm" / "venv" / "bin" / "python", "-c", _VALIDATE_EACH],
        input="\n".join(schemas).encode(),
        env={"PYTHONPATH": str(HOME / "vllm-0.17.1" / "site")},
        check=True,
    )
