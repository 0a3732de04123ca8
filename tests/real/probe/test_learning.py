"""A toy under a name that no rule knows, on engines with no parser flags, behind a sidecar with no rules."""

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.formats import Catalog
from tests.real.setups import ARGUMENTS, REQUIRED, Setup

pytestmark = pytest.mark.on(
    Setup("vllm-anonymous", "vllm", 31120, model="prod-model"),
    Setup("sglang-anonymous", "sglang", 31121, model="prod-model"),
)


async def test_the_reasoning_is_split_and_can_be_switched_off(setup, serve, stream):
    caller = await serve()
    reply = await caller.ask(stream, **setup.greeting())
    assert reply.reasoning and reply.content and "think>" not in reply.reasoning + reply.content
    reply = await caller.ask(stream, thinking=False, **setup.naturally("Hi there!"))
    assert reply.content and not reply.reasoning


async def test_a_required_call_follows_the_reasoning(setup, serve, stream):
    caller = await serve()
    reply = await caller.ask(stream, tools=REQUIRED["tools"], tool_choice="required", **setup.greeting())
    [(name, arguments)] = reply.calls
    assert (name, arguments.keys(), reply.content, reply.finish) == ("get_weather", ARGUMENTS.keys(), "", "tool_calls")
    assert reply.reasoning


def test_learn_prints_a_file_that_loads(setup):
    printed = CliRunner().invoke(main, ["learn", "--upstream", setup.url]).stdout
    kept = Catalog.builtin().extended({"mine.format.toml": printed}).formats["mine"]
    assert (kept.calls.name, kept.reasoning.reasoning_starts) == ("kimi_k2", "prompt")
