"""Our tags against canitoolcall's fixtures, and against xgrammar's built-in tags."""

import re

import pytest
from canitoolcall.fixtures import load_fixtures
from xgrammar import get_model_structural_tag

from sidecar.formats import Start
from sidecar.formats.tags import calls_tag, with_reasoning
from tests.formats.grammar import accepts
from tests.formats.support import XGRAMMAR_NAMES, setup_for, syntax_of, tools_of
from tests.formats.wire import WRITERS

FIXTURES = [f for f in load_fixtures() if f.expected and not {"truncated", "malformed"} & set(f.tags)]
BY_FORMAT = {
    name: [fixture for fixture in FIXTURES if setup_for(fixture.models[0])[0].calls is syntax_of(name).calls]
    for name in WRITERS
}
with_fixtures = pytest.mark.parametrize("name", [name for name in WRITERS if BY_FORMAT[name]])

# What the parser forgives and a grammar should not invite.
REFUSED = {
    "whitespace that the template does not write": """
        glm/glm47-vllm-whitespace-only-content kimi/k2i-vllm-single-call-content-before kimi/k2i-vllm-three-tool-calls
        kimi/k2i-vllm-multiline-json kimi/k2i-vllm-content-after-tool-section
        llama/l4-vllm-pythonic-parallel-no-spaces mistral/vllm-v3-no-space mistral/vllm-v3-parallel
        mistral/vllm-v3-content-before-call qwen3-hermes/vllm-no-newlines-no-spaces
        qwen3-hermes/vllm-text-then-call-no-separator qwen3-hermes/vllm-two-calls-no-separator
        qwen3-hermes/vllm-content-and-call-single-chunk qwen3-hermes/sglang-text-before-call-with-space
        qwen3-xml/bug-coder-text-after-call qwen3-xml/bug-coder-number-outside-int64""",
    "key order": """
        mistral/vllm-v3-arguments-before-name mistral/vllm-v3-name-inside-arguments
        llama/l3-meta-python-tag-type-function""",
    "a marker as text, where it ends the value or the reasoning": """
        kimi/k3-control-marker-text-in-value qwen3-xml/q38-marker-in-arguments
        mistral/llamacpp-ministral3-marker-in-reasoning mistral/v13think-marker-in-arguments""",
    "a tool or a key that was not offered": """
        gpt-oss/llamacpp-builtin-python-recipient kimi/k3-vllm-call-thinking-disabled""",
    "a form that the template does not write": """
        deepseek/sglang-v4-self-closing-invoke gpt-oss/vllm-call-then-final
        kimi/k2i-vllm-id-without-functions-prefix kimi/k2i-vllm-empty-tool-section
        kimi/k3-bug-response-only-completion""",
    "an undeclared key with spaces, which xgrammar's style refuses": "gemma4/bug-ollama-18390-key-with-spaces",
}
REFUSED_IDS = {fixture_id for ids in REFUSED.values() for fixture_id in ids.split()}

# The built-in tags take these only by missing their trigger: as free text, which no schema constrains.
ESCAPED = {
    "llama/l3-meta-python-tag-type-function",
    "qwen3-xml/bug-coder-text-after-call",
    "qwen3-xml/bug-coder-number-outside-int64",
}


def ours(fixture, required):
    syntax, start = setup_for(fixture.models[0], fixture.thinking)
    rest = calls_tag(syntax, tools_of(fixture.tools), required=required, parallel=True)
    return with_reasoning(syntax, rest, start, optional=True, budget=None)


def only_calls(fixture):
    return bool(fixture.expected.tool_calls) and not fixture.expected.content


@with_fixtures
def test_well_formed_fixtures_are_accepted(name):
    refused = {
        fixture.id
        for fixture in BY_FORMAT[name]
        if not all(accepts(ours(fixture, required), fixture.raw_output) for required in {False, only_calls(fixture)})
    }
    assert refused == REFUSED_IDS & {fixture.id for fixture in BY_FORMAT[name]}


@with_fixtures
def test_required_refuses_every_fixture_that_chats(name):
    chatty = [fixture for fixture in BY_FORMAT[name] if fixture.tools and not only_calls(fixture)]
    assert [fixture.id for fixture in chatty if accepts(ours(fixture, required=True), fixture.raw_output)] == []


def theirs(name, fixture, required):
    _, start = setup_for(fixture.models[0], fixture.thinking)
    mode = {Start.INSIDE: "enabled", Start.BEFORE: "auto", Start.AFTER: "disabled"}[start]
    choice = "required" if required else "auto"
    return get_model_structural_tag(XGRAMMAR_NAMES[name], list(fixture.tools), choice, mode).model_dump()["format"]


@pytest.mark.parametrize("name", [name for name in XGRAMMAR_NAMES if BY_FORMAT[name]])
def test_we_accept_every_fixture_that_xgrammars_own_tag_does(name):
    stop = {"harmony": "<|call|>"}.get(name, "")
    missed = [
        fixture.id
        for fixture in BY_FORMAT[name]
        for required in {False, only_calls(fixture)}
        if accepts(theirs(name, fixture, required), fixture.raw_output + stop)
        and not accepts(ours(fixture, required), fixture.raw_output)
    ]
    assert set(missed) <= ESCAPED


@pytest.mark.parametrize("name", XGRAMMAR_NAMES)
def test_both_tags_judge_damaged_calls_alike(name):
    schema = {"type": "object", "properties": {"city": {"type": "string"}, "n": {"type": "integer"}}, "required": ["n"]}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    syntax = syntax_of(name)
    start = Start.INSIDE if syntax.reasoning and name not in ("gemma4", "harmony") else Start.AFTER
    rest = calls_tag(syntax, tools_of(tools), required=True, parallel=True)
    our_tag = with_reasoning(syntax, rest, start, optional=False, budget=None)
    mode = "enabled" if start is Start.INSIDE else "disabled"
    their_tag = get_model_structural_tag(XGRAMMAR_NAMES[name], tools, "required", mode).model_dump()["format"]

    gap = {"hermes": "\n\n", "qwen3_coder": "\n\n", "minimax_m2": "\n\n\n", "kimi_k3": "<|open|>response<|sep|>"}
    lead = f"Hm.{syntax.reasoning.closer}{gap.get(name, '')}" if start is Start.INSIDE else ""
    call = WRITERS[name]([("f", {"city": "Oslo", "n": 3})])
    if name == "harmony":
        call = call.replace(" <|constrain|>", "<|constrain|>") + "<|call|>"
    assert accepts(our_tag, lead + call) and accepts(their_tag, lead + call)

    letters = [match.start() for match in re.finditer(r"\w", call)]
    damaged = [lead + call[:at] + "#" + call[at + 1 :] for at in letters]
    assert [text for text in damaged if accepts(our_tag, text) != accepts(their_tag, text)] == []
