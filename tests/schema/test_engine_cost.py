"""What keeps a tag cheap for the engine must not change what it allows. `benchmarks/grammar_cost.py` has the times."""

import itertools
import json
import os
import subprocess
import sys

import pytest
import xgrammar

from sidecar.formats import Enforcement, Tool
from sidecar.formats.tags import after_gate, calls_tag
from sidecar.planner.grammar.toolset import ToolSet
from tests.formats.grammar import accepts
from tests.formats.support import syntax_of
from tests.formats.wire import WRITERS
from tests.schema.agent_tools import CALLS, TOOLS, tool
from tests.schema.support import INTEGER, NOTATIONS, STRING, an_object, holding, tag_for
from tests.support.serving import ROOT

PRINT_TAGS = """
import json
from tests.schema.agent_tools import TOOLS, record, strict, tool
from sidecar.engines import assumed_engine
from sidecar.loader import load
from sidecar.planner import CHAT, plan_request

unions = tool("unions", "", "a b", a={"type": ["null", "string", "integer", "array"]}, b={}, c={"enum": [1, "x", None]},
              d={"allOf": [record("p q r", p={}, q={}, r={}), record("s t", s={"type": "number"}, t={})]})
tools = [unions, *TOOLS[:8]]
allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools[:5]}}
messages = [{"role": "user", "content": "Hi"}]
rules, engine = load(None), assumed_engine("vllm")
for model in ("Kimi-K2.6", "Qwen3-8B", "Qwen3.5-27B", "DeepSeek-V3.2", "gemma-4-31B-it", "MiniMax-M3", "gpt-oss-20b"):
    for offered, choice in ((tools, "required"), (tools, allowed), (strict(tools), "auto")):
        body = {"model": model, "messages": messages, "tools": offered, "tool_choice": choice}
        print(plan_request(CHAT, json.dumps(body).encode(), rules, engine).body.decode())
"""


def test_equal_requests_give_byte_equal_tags_in_every_process():
    """An engine's grammar cache is keyed on the text, which any worker or replica may have written."""

    def bodies(seed):
        variables = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", PRINT_TAGS], cwd=ROOT, env=variables).splitlines()

    first = bodies("1")
    assert [json.loads(body)["response_format"]["type"] for body in first] == ["structural_tag"] * 21
    assert bodies("2") == first


def tag_of_many(name, tools):
    return calls_tag(syntax_of(name), tools, required=True, parallel=True)


@pytest.mark.parametrize("name", NOTATIONS)
def test_many_tools_share_one_grammar(name):
    offered = ToolSet(json.dumps(TOOLS).encode())
    tag = tag_of_many(name, offered.for_grammar(offered.names, False, undeclared_keys=True))
    assert json.dumps(tag).count('"type": "grammar"') <= len(syntax_of(name).calls.layouts)
    assert accepts(tag, WRITERS[name](CALLS))
    assert not accepts(tag, WRITERS[name]([("write_file", {"path": "/a"})]))


@pytest.mark.parametrize("name", NOTATIONS)
def test_each_tool_keeps_its_own_schema_and_references(name):
    shared = holding({"$ref": "#/$defs/V"}) | {"additionalProperties": False}
    tools = [
        Tool("get", shared | {"$defs": {"V": INTEGER}}),
        Tool("get_all", shared | {"$defs": {"V": {"enum": ["all"]}}}),
        Tool("get_one", shared | {"$defs": {"V": {"enum": ["one"]}}}, Enforcement.STRICT),
    ]
    tag, values = tag_of_many(name, tools), {"get": 1, "get_all": "all", "get_one": "one"}
    for called, value in itertools.product(values, values.values()):
        assert accepts(tag, WRITERS[name]([(called, {"v": value})])) == (value == values[called]), (called, value)


LISTED = an_object(["b", "d"], a=STRING, b=INTEGER, c=STRING, d=STRING, e=STRING) | {"additionalProperties": False}


@pytest.mark.parametrize("name", ["kimi_k2", "qwen3_coder"])
def test_a_strict_tool_in_the_shared_grammar_has_its_keys_in_order_and_all_that_are_required(name):
    tag = tag_of_many(name, [Tool("f", LISTED, Enforcement.STRICT)])
    assert "json_schema" not in json.dumps(tag)
    for keys in ("bd", "abd", "bcd", "bde", "abcde", "", "b", "d", "abc", "acde", "db", "bda", "bdz"):
        arguments = {key: 1 if key == "b" else "x" for key in keys}
        is_valid = {"b", "d"} <= set(keys) <= set("abcde") and list(keys) == sorted(keys)
        assert accepts(tag, WRITERS[name]([("f", arguments)])) == is_valid, keys
    assert not accepts(tag, WRITERS[name]([("f", {"b": 1.0, "d": "x"})]))


@pytest.mark.parametrize(("name", "before"), [("kimi_k2", '"d"'), ("qwen3_coder", "<parameter=d>")])
def test_whitespace_between_a_strict_tools_arguments_is_bounded(name, before):
    tag = tag_of_many(name, [Tool("f", LISTED, Enforcement.STRICT)])
    head, _, rest = WRITERS[name]([("f", {"b": 1, "d": "x"})]).partition(before)
    assert accepts(tag, head.rstrip() + " " * 32 + before + rest)
    assert not accepts(tag, head.rstrip() + " " * 33 + before + rest)


@pytest.mark.parametrize(
    ("value", "broken"),
    [
        (STRING | {"pattern": "^a$"}, "b"),
        (STRING | {"maxLength": 1}, "ab"),
        ({"type": "number", "maximum": 1}, 1.5),
        (INTEGER | {"maximum": 1}, 2),
        ({"type": "array", "items": INTEGER, "maxItems": 130}, [1] * 131),
        (an_object(a=INTEGER) | {"additionalProperties": True}, {"a": "x"}),
    ],
)
def test_a_strict_tool_keeps_every_limit_whichever_grammar_holds_it(value, broken):
    tag = tag_of_many("kimi_k2", [Tool("f", holding(value), Enforcement.STRICT)])
    assert not accepts(tag, WRITERS["kimi_k2"]([("f", {"v": broken})]))


def test_tools_that_require_the_same_keys_share_their_rules():
    def rules_for(*names):
        offered = ToolSet(json.dumps([tool(name, "", "a b", a=STRING, b=STRING) for name in names]).encode())
        return json.dumps(tag_of_many("kimi_k2", offered.for_grammar(names, False, undeclared_keys=True))).count("::=")

    assert rules_for("f", "g", "h") == rules_for("f", "g")


def test_free_text_has_no_gap_before_it_and_still_takes_whitespace():
    syntax = syntax_of("kimi_k2")
    text_or_calls = calls_tag(syntax, [Tool("f", holding(STRING))], required=False, parallel=True)
    assert after_gate(syntax, text_or_calls) == text_or_calls
    assert accepts(text_or_calls, "\n\n" + WRITERS["kimi_k2"]([("f", {"v": "x"})]))


PUNCTUATION = ["".join(token) for size in (2, 3) for token in itertools.product('", :\n{}[]\\1nt', repeat=size)]
TOKENS = [*map(chr, range(128)), *PUNCTUATION, " true", " null", '": "', '", "', '",\n  "', '"}]}', "\\u00e9"]
NESTED = an_object(["a", "b"], a=STRING, b={"type": "array", "items": an_object(["c"], c=STRING, d=INTEGER)}, e=STRING)
FILLED = {"a": "é\n", "b": [{"d": 1, "c": ""}, {"c": "t"}], "e": "n"}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("schema", "arguments", "undeclared_keys"),
    [(NESTED, FILLED, False), (NESTED, FILLED | {"t": [True, "", {}]}, True), (an_object(), {}, False)],
)
def test_a_mask_allows_just_the_tokens_that_the_grammar_takes(schema, arguments, undeclared_keys, indent):
    """Lookaheads settle tokens that span several rules, so a wrong one shows only with such tokens."""
    tag = tag_for("kimi_k2", schema, undeclared_keys=undeclared_keys)
    head = WRITERS["kimi_k2"]([("f", {})]).partition("{")[0]
    assert_masks_are_exact(tag, TOKENS, head, json.dumps(arguments, indent=indent))


@pytest.mark.parametrize("name", ["qwen3_coder", "glm47", "minimax_m3"])
def test_the_same_holds_for_a_strict_tool_between_markers(name):
    tokens = [*map(chr, range(128)), *map("".join, itertools.product(" \n>", " \n<]", ["", "/", "p", "<", "x"]))]
    tag = tag_of_many(name, [Tool("f", LISTED, Enforcement.STRICT)])
    assert_masks_are_exact(tag, tokens, "", WRITERS[name]([("f", {"b": 1, "d": "x"})]))


def assert_masks_are_exact(node, tokens, head, text):
    tag = {"type": "structural_tag", "format": node}
    tokenizer = xgrammar.TokenizerInfo([*tokens, "<stop>"], stop_token_ids=[len(tokens)])
    matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(tokenizer, max_threads=1).compile_structural_tag(tag))
    mask = xgrammar.allocate_token_bitmask(1, tokenizer.vocab_size)

    def is_taken(token):
        taken = matcher.accept_string(token)
        if taken:
            matcher.rollback(1)
        return taken

    assert matcher.accept_string(head)
    for place, character in enumerate(text):
        matcher.fill_next_token_bitmask(mask)
        words = mask[0].tolist()
        allowed = [token for number, token in enumerate(tokens) if words[number // 32] >> number % 32 & 1]
        assert allowed == list(filter(is_taken, tokens)), text[:place]
        assert matcher.accept_string(character)
