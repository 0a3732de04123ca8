"""Every grammar gets exactly one reasoning owner. Real xgrammar judges the tags."""

import json

import pytest
import xgrammar
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.errors import RequestError
from sidecar.formats import Start
from sidecar.planner import Amendments, plan_attempt
from sidecar.planner.plan import SecondTry
from sidecar.recovery import MISSING_CALL
from tests.formats import wire
from tests.formats.grammar import accepts
from tests.formats.support import CATALOG, parse
from tests.planner.planning import BARE, CALL, PARSING, TOOLS, VLLM_BARE, VLLM_PARSING, engine, plan, sent, tool

REQUIRED = {"tools": TOOLS, "tool_choice": "required"}
MOOD = {"type": "object", "properties": {"mood": {"enum": ["good"]}}, "required": ["mood"]}
IN_SCHEMA = {"type": "json_schema", "json_schema": {"name": "mood", "schema": MOOD}}
ANSWER = '{"mood": "good"}'
BRIDGES = {"harmony": "<|start|>assistant", "kimi_k3": "<|open|>response<|sep|>"}  # from reasoning to calls
UNKNOWN_GATE = engine(gate=None, parses_reasoning=None)


def builtin_tag(section):
    made = xgrammar.get_model_structural_tag("kimi", tools=TOOLS, tool_choice="required", reasoning=section)
    return made.model_dump(exclude_none=True)


def test_behind_a_gate_a_doubled_tag_accepts_chatter_and_ours_does_not():
    """The gate has consumed the reasoning and its closer; a tag sees what comes after."""
    chatter = "Hi there! I am doing well.</think>" + CALL
    ours = plan(on=PARSING, **REQUIRED).tag
    assert accepts(builtin_tag("enabled")["format"], chatter)
    assert (accepts(ours, chatter), accepts(ours, "Hi" + CALL), accepts(ours, CALL)) == (False, False, True)


@pytest.mark.parametrize(
    ("rules", "on", "thinking", "owner", "unmet"),
    [
        ("", PARSING, True, "engine", False),
        ("", BARE, True, "sidecar", False),
        ("", PARSING, False, "nobody", False),
        ("", BARE, False, "nobody", False),
        ("", UNKNOWN_GATE, True, "engine", False),
        ("reasoning_grammar sidecar", UNKNOWN_GATE, True, "sidecar", False),
        ("reasoning_grammar sidecar", PARSING, True, "sidecar", False),
        ("reasoning_grammar sidecar", engine(has="reasoning", version="1.1.0"), True, "engine", True),
        ("reasoning_grammar sidecar", VLLM_PARSING, True, "engine", True),
        ("reasoning_grammar engine", BARE, True, "sidecar", True),
    ],
)
def test_the_owner(rules, on, thinking, owner, unmet):
    made = plan(rules, on, thinking=thinking, **REQUIRED)
    body = json.loads(made.body)
    assert (made.decisions["reasoning_owner"].value, bool(made.unmet)) == (owner, unmet)
    assert accepts(made.tag, "Hm.</think>" + CALL) == (owner == "sidecar")
    assert body.get("require_reasoning") == (owner == "engine" if on.kind == "sglang" else None)
    assert ("custom_params" in body) == (on is PARSING and owner == "sidecar")


def test_a_request_with_no_grammar_gets_no_require_reasoning():
    assert "require_reasoning" not in sent(on=PARSING, tools=TOOLS)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    name=st.sampled_from(sorted(wire.WRITERS)),
    thinking=st.sampled_from(["enabled", "disabled", "adaptive"]),
    on=st.sampled_from([BARE, engine(has="reasoning"), VLLM_BARE, engine("vllm", "reasoning")]),
    choice=st.sampled_from(["auto", "required", {"type": "function", "function": {"name": "get_weather"}}]),
    thought=st.text("abc <>{}\n", max_size=12).map(lambda text: f"I{text}."),
)
def test_in_every_format_the_model_reasons_once_and_then_calls(name, thinking, on, choice, thought):
    entry = CATALOG.formats[name]
    rules = f"structural_tag always\ntool_parser {entry.calls.name}\n"
    rules += f"reasoning_parser {entry.reasoning.name}" if entry.reasoning else "reasoning_parser none"
    made = plan(rules, on, model="acme/x", tools=[tool(), tool("f")], tool_choice=choice, thinking={"type": thinking})
    owner, inside = made.decisions["reasoning_owner"].value, made.decisions["starts_in_reasoning"].value
    calls = wire.WRITERS[name]([("get_weather", {"city": "Oslo"})])
    if entry.reasoning is None:
        assert accepts(made.tag, calls)
        return
    mode, native, switch = (made.decisions[key].value for key in ("thinking", "native_thinking", "thinking_switch"))
    thinks = mode != "off" and (mode, native, switch) != ("adaptive", "off", "kwargs")
    adaptive = entry.reasoning.native_thinking == thinking == "adaptive"
    gated = on.gate and not (adaptive and on.kind == "sglang")
    assert owner == ("nobody" if not thinks else "engine" if gated else "sidecar")

    section = ("" if inside else entry.reasoning.opener) + thought + entry.reasoning.closer
    if thinks:
        calls = BRIDGES.get(name, "") + calls
    assert accepts(made.tag, section + calls if owner == "sidecar" else calls)
    if choice != "auto":
        once_more = section * (2 if owner == "sidecar" else 1) + calls
        chatter = (section if owner == "sidecar" else "") + "Hi there!"
        assert not any(accepts(made.tag, text) for text in (once_more, chatter, chatter + calls))
    if owner == "sidecar":
        reply = parse(made.parse_options.syntax, section + calls, made.parse_options.start, made.parse_options.tools)
        assert (reply.reasoning, reply.content, reply.calls) == (thought, "", [("get_weather", {"city": "Oslo"})])


@pytest.mark.parametrize("section", ["enabled", "disabled"])
@pytest.mark.parametrize(("on", "thinking"), [(BARE, True), (BARE, False), (PARSING, True), (VLLM_BARE, True)])
def test_a_clients_tag_ends_up_with_a_section_only_if_the_sidecar_owns_it(section, on, thinking):
    if on.kind == "vllm":
        body = sent(on=on, thinking=thinking, structured_outputs={"structural_tag": json.dumps(builtin_tag(section))})
        fitted = json.loads(body["structured_outputs"]["structural_tag"])
    else:
        fitted = sent(on=on, thinking=thinking, response_format=builtin_tag(section))["response_format"]
    assert accepts(fitted["format"], "Hm.</think>" + CALL) == (thinking and not on.gate)


def test_a_tag_that_cannot_be_classified_is_left_alone_and_counted():
    odd = {"type": "structural_tag", "format": {"type": "regex", "pattern": "[a-z]*</think>yes"}}
    made = plan(on=PARSING, response_format=odd)
    assert (json.loads(made.body)["response_format"], made.notes) == (odd, ("tag_unclassified",))


@pytest.mark.parametrize(
    ("on", "fields", "answer"),
    [
        (BARE, {"response_format": IN_SCHEMA}, ANSWER),
        (BARE, {"response_format": {"type": "json_object"}}, ANSWER),
        (BARE, {"regex": "y+"}, "yy"),
        (BARE, {"ebnf": 'root ::= "y"'}, "y"),
        (VLLM_BARE, {"structured_outputs": {"json": json.dumps(MOOD)}}, ANSWER),
        (VLLM_BARE, {"structured_outputs": {"choice": ["a|b", "c"]}}, "a|b"),
        (VLLM_BARE, {"structured_outputs": {"grammar": 'start: "y"'}}, "y"),
    ],
)
def test_with_no_gate_a_constraint_holds_the_answer_and_not_the_reasoning(on, fields, answer):
    made = plan(on=on, **fields)
    assert (accepts(made.tag, "Hm.</think>" + answer), accepts(made.tag, "Hm.</think>Hi")) == (True, False)
    assert json.loads(made.body).keys().isdisjoint(("regex", "ebnf", "structured_outputs"))
    unthinking = plan(on=on, thinking=False, **fields)
    if answer == ANSWER:  # for the tag's limit on whitespace
        assert accepts(unthinking.tag, answer)
        assert not accepts(unthinking.tag, answer.replace(" ", " " * 33))
    else:
        assert json.loads(unthinking.body).items() >= fields.items()


def test_with_tools_and_a_schema_the_model_may_do_either():
    tag = plan(on=PARSING, tools=TOOLS, response_format=IN_SCHEMA).tag
    assert [accepts(tag, text) for text in (CALL, ANSWER, "Hi")] == [True, True, False]


def test_two_constraints_are_a_400():
    with pytest.raises(RequestError, match="response_format and regex both"):
        plan(response_format=IN_SCHEMA, regex="a")


def test_hidden_reasoning_is_hidden_here_and_not_by_the_engine():
    made = plan(on=VLLM_PARSING, response_format=IN_SCHEMA, include_reasoning=False)
    assert (b"include_reasoning" in made.body, made.parse_options.reasoning_field) == (False, "hidden")


def test_a_continued_message_that_has_closed_its_reasoning_disarms_the_gate_but_keeps_its_prompt():
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hm.</think>"}]
    made = plan(on=PARSING, messages=messages, continue_final_message=True, **REQUIRED)
    assert (made.decisions["reasoning_owner"].value, made.parse_options.start) == ("nobody", Start.AFTER)
    assert "chat_template_kwargs" not in json.loads(made.prerender.body)
    body = json.loads(made.prerender.apply(b'{"tokens": [1, 2]}'))
    assert (body["input_ids"], body["chat_template_kwargs"]["thinking"]) == ([1, 2], False)


def test_the_second_try_has_the_grammar_in_force_from_its_first_token():
    first = plan("force thinking on", PARSING, max_tokens=100, **REQUIRED)
    second = plan_attempt(first.request, Amendments(SecondTry("Hm.", 1, 60)))
    body = json.loads(second.body)
    assert (body["chat_template_kwargs"]["thinking"], body["require_reasoning"], body["max_tokens"]) == (
        False,
        False,
        60,
    )
    assert second.retry is None
    assert MISSING_CALL not in plan("on_missing_call pass", PARSING, **REQUIRED).retry.recoveries


def generated(on, text, params, **fields):
    return sent(on=on, route="/generate", text=text, sampling_params=params, **fields)


@pytest.mark.parametrize("section", ["enabled", "disabled"])
@pytest.mark.parametrize(
    ("on", "ending", "given", "required", "has_section"),
    [
        (PARSING, "<think>", None, True, False),
        (PARSING, "<think>", False, False, True),
        (PARSING, "<think></think>", None, False, False),
        (BARE, "<think>", None, False, True),
        (BARE, "<think>", True, True, True),
    ],
)
def test_generate(section, on, ending, given, required, has_section):
    body = generated(on, "Hi" + ending, {"structural_tag": json.dumps(builtin_tag(section))}, require_reasoning=given)
    fitted = json.loads(body["sampling_params"]["structural_tag"])["format"]
    assert (body["require_reasoning"], accepts(fitted, "Hm.</think>" + CALL)) == (required, has_section)


def test_a_mixed_batch_has_no_gate_and_a_tag_for_each_prompt():
    params = {"structural_tag": json.dumps(builtin_tag("disabled"))}
    body = generated(PARSING, ["Hi<think>", "Hi<think></think>"], params)
    tags = [json.loads(entry["structural_tag"])["format"] for entry in body["sampling_params"]]
    assert (body["require_reasoning"], [accepts(tag, "Hm.</think>" + CALL) for tag in tags]) == (False, [True, False])


def test_generate_with_no_grammar_is_untouched():
    assert "require_reasoning" not in generated(PARSING, "Hi<think>", {"temperature": 0})


@pytest.mark.parametrize(
    ("ids", "required"),
    [([5, 7], True), ([5, 7, 8], False), ([5], True), ([[7], [5, 7]], True), ([[5, 7], [5, 8]], False)],
)
def test_token_ids_are_read_by_how_the_template_ends_a_prompt(ids, required):
    on = engine(has="reasoning", endings={(7,): "on", (8,): "off"})
    assert generated(on, None, {"regex": "a"}, input_ids=ids)["require_reasoning"] is required


@pytest.mark.parametrize("pattern", ["(?i)yes", r"\p{L}{3}", "(?=a)a"])
def test_a_regex_that_no_tag_can_hold_is_left_to_the_engine(pattern):
    made = plan(on=VLLM_BARE, structured_outputs={"regex": pattern})
    assert (json.loads(made.body)["structured_outputs"], made.tag) == ({"regex": pattern}, None)
    assert made.parse_options.start is Start.AFTER
