"""What is concluded from a template's renderings."""

import json
import random
import re

import pytest

from sidecar.formats import Call, Catalog, Content, Parser, Reasoning, Start, Syntax, Tool
from sidecar.learn import is_derived
from tests.learn import templates as t
from tests.learn.support import learned_from
from tests.support.templates.model import TOOLS


def read(syntax, output):
    opened = syntax.reasoning is not None and syntax.reasoning.reasoning_starts == "prompt"
    tools = [Tool(tool["function"]["name"], tool["function"]["parameters"]) for tool in TOOLS]
    parser = Parser(syntax, Start.INSIDE if opened else Start.BEFORE, tools)
    events = [event for character in output for event in parser.feed(character)] + parser.finish(cut=False)
    texts = ["".join(event.text for event in events if isinstance(event, kind)) for kind in (Reasoning, Content)]
    calls = [(event.name, json.loads(event.arguments)) for event in events if isinstance(event, Call)]
    return *map(str.strip, texts), calls


def facts(learned):
    reasoning = learned.reasoning
    return reasoning.thinking_switch, reasoning.native_thinking, reasoning.reasoning_starts


@pytest.mark.parametrize("shape", t.DERIVED)
def test_the_printed_file_of_a_derived_format_reads_other_turns(shape):
    source = t.DERIVED[shape]
    learned = learned_from(source)
    assert is_derived(learned.calls) and learned.tag_accepts
    kept = Catalog.builtin().extended({"mine.format.toml": learned.text}).formats["mine"]
    assert kept.sample
    as_the_model_writes = source.replace("{{ c.id }}", "functions.{{ f.name }}:{{ loop.index0 }}")
    for output, parts in t.model(as_the_model_writes).turns():
        assert read(Syntax(kept.reasoning, kept.calls), output) == parts


def test_a_shipped_format_is_chosen_by_its_main_form():
    """`qwen3_coder` also reads these calls, but its tag would write others."""
    learned, shipped = learned_from(t.HERMES), Catalog.builtin().tool_names
    assert (learned.reasoning.name, learned.calls) == ("qwen3", shipped["hermes"])
    assert shipped["qwen3_coder"] in learned.contradicted and shipped["hermes"] not in learned.contradicted


def test_json_calls_after_a_wrapped_text_are_learned():
    """As Llama 4 writes them under its JSON template."""
    text = "{% if m.tool_calls %}<|python_start|>{{ m.content }}<|python_end|>{% else %}{{ m.content }}{% endif %}"
    source = t.template(text + t.each_call(t.OBJECT.replace("'arguments':", "'parameters':")))
    learned = learned_from(source)
    for output, parts in t.model(source).turns():
        assert read(Syntax(learned.reasoning, learned.calls), output) == parts


def test_a_format_that_would_take_a_values_line_breaks_for_padding_is_not_chosen():
    arguments = t.each_argument(f"<parameter={{{{ k }}}}>{t.VALUE}</parameter>\n")
    call = f"<tool_call>\n<function={{{{ f.name }}}}>\n{arguments}</function>\n</tool_call>"
    learned = learned_from(t.template(t.TEXT + t.each_call(call, separator="\n")))
    assert learned.calls.pair.padding == ("", "")


def test_shipped_calls_go_with_derived_reasoning():
    learned = learned_from(t.template(t.MUSING + t.HERMES_CALLS))
    assert (learned.reasoning.opener, learned.reasoning.closer, learned.calls.name) == ("<muse>", "</muse>", "hermes")


_BY_EFFORT = "<muse>{% if reasoning_effort not in ('low', 'high') %}</muse>{% endif %}"
_BY_WORDS = "<muse>{% if '/no_think' in messages[0].content %}</muse>{% endif %}"


@pytest.mark.parametrize(
    ("prompt", "wanted"),
    [
        (t.OPENS_UNLESS_OFF, ("kwargs", "on", "prompt")),
        ("{% if thinking %}<muse>{% endif %}", ("kwargs", "off", "prompt")),
        ("{% if enable_thinking is false %}<muse></muse>{% endif %}", ("kwargs", "on", "output")),
        (_BY_EFFORT, ("effort", "off", "prompt")),
        (_BY_WORDS, ("kwargs", "on", "prompt")),
        ("<muse>", ("none", "always", "prompt")),
        ("", ("none", "adaptive", "output")),
    ],
)
def test_the_switch_is_learned(prompt, wanted):
    learned = learned_from(t.template(t.MUSING, prompt))
    assert facts(learned) == wanted
    assert (learned.reasoning.prompt_switch is not None) == (prompt is _BY_WORDS)


def test_a_block_that_stays_shut_after_a_tool_result_is_noticed():
    prompt = "<think>{% if messages[-1].role == 'tool' %}</think>{% endif %}"
    assert learned_from(t.template(t.THINKING + t.HERMES_CALLS, prompt)).reasoning.starts_after_tool == "closed"


@pytest.mark.parametrize(
    ("turn", "prompt"),
    [
        (t.TEXT, t.OPENS_UNLESS_OFF),
        ("{{ m.content.split('</muse>')[-1] }}", "<muse>\n"),
        ("</muse>" + t.TEXT, "<muse>"),
    ],
)
def test_reasoning_that_history_drops_is_found_in_the_prompt(turn, prompt):
    reasoning = learned_from(t.template(turn + t.HERMES_CALLS, prompt)).reasoning
    assert (reasoning.opener, reasoning.closer, reasoning.reasoning_starts) == ("<muse>", "</muse>", "prompt")


@pytest.mark.parametrize(
    ("turn", "prompt", "before"),
    [
        (t.TEXT, "<muse>", ""),  # nothing shows a closer
        (t.MUSING, "<muse></muse>", ""),
        ("<bot>" + t.TEXT, "<bot>{% if enable_thinking is false %}<quick>{% endif %}", ""),
        ("<bot>" + t.TEXT, "<bot>", "Close a turn with </bot>."),
    ],
)
def test_a_prompt_is_not_taken_for_open_without_evidence(turn, prompt, before):
    """Every answer would arrive as reasoning."""
    reasoning = learned_from(t.template(turn + t.HERMES_CALLS, prompt, before)).reasoning
    assert reasoning is None or reasoning.reasoning_starts == "output"


@pytest.mark.parametrize(
    "arguments",
    [t.each_argument("{{ k }}={{ v }}", ", "), t.each_argument('{{ k }}="{{ v }}"', ", "), t.each_argument("{{ k }}")],
    ids=["no quotes", "all quoted", "no values"],
)
def test_calls_that_do_not_come_back_exactly_are_not_learned(arguments):
    learned = learned_from(t.template(t.TEXT + t.each_call("{{ f.name }}(" + arguments + ")", "<py>[", ", ", "]</py>")))
    assert not learned.has_format and not learned.contradicted
    assert "no format reads the template's calls back exactly" in learned.summary


def test_a_tag_that_refuses_the_renderings_is_not_offered():
    call = "<fn>{{ {'name': f.name, 'arguments': f.arguments, 'type': 'call'} | tojson }}</fn>"
    learned = learned_from(t.template(t.TEXT + t.each_call(call)))
    assert learned.calls and not learned.tag_accepts
    assert "no structural tag" in learned.summary


def test_a_stop_token_that_follows_only_calls_is_no_closer():
    source = t.template(t.TEXT + t.each_call(f"<fn>{t.OBJECT}</fn>")).replace(
        "<|stop|>{% endfor %}", "{{ '<|wait|>' if m.tool_calls else '<|stop|>' }}{% endfor %}"
    )
    [layout] = learned_from(source).calls.layouts
    assert (layout.closing.render(), layout.forms[0].tail.render()) == ("", "</fn>")


def test_an_engine_that_refuses_to_leave_out_the_prompt_is_learned_from():
    learned = learned_from(t.PAIRS, refuses=lambda request: "add_generation_prompt" in request)
    assert learned.text.partition("version")[2] == learned_from(t.PAIRS).text.partition("version")[2]


def test_a_list_of_parts_printed_beside_a_call_is_not_taken_for_markup():
    text = "{{ [{'type': 'text', 'text': m.content}] if m.tool_calls and m.content else m.content }}"
    source = t.template(text + t.HERMES_CALLS)

    def as_vllm(message):
        return message | {"content": " "} if message.get("content") == "" else message

    assert learned_from(source, reads=as_vllm).calls.name == "hermes"


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("{{ raise_exception('no') }}", "does not render a chat"),
        ("{{ messages[0].content }}", "does not render a finished turn"),
        (t.template(t.TEXT, "Now answer. " * 8), "does not continue its prompt"),
        (t.template(t.TEXT), "renders no calls"),
        (t.template(t.TEXT + t.each_call("{{ f.name + f.arguments }}")), "refuses to render a call"),
    ],
)
def test_nothing_is_learned_for_a_stated_reason(source, why):
    learned = learned_from(source)
    assert not learned.has_format and why in learned.summary


def test_a_templates_text_stays_text_in_the_file():
    learned = learned_from(t.template(t.TEXT + t.each_call(f"<f\x1b'\"\\>{t.OBJECT}</f>")))
    assert learned.calls.openers == ("<f\x1b'\"\\>",)
    assert all(line.isprintable() for line in learned.text.split("\n"))


def test_no_template_makes_learning_raise():
    chance = random.Random(0)
    scraps = ("", " ", "\n", "<", ">", "[", "]", "}", '"', "<|stop|>", "</muse>", "{name}", "find_route", "Lisbon")
    for source in chance.choices(list(t.DERIVED.values()), k=40):
        texts = [found.span() for found in re.finditer(r"(?<=[}%]\})[^{]+(?=\{[{%])", source)]
        start, end = chance.choice(texts)
        assert learned_from(source[:start] + "".join(chance.choices(scraps, k=2)) + " " + source[end:]).summary
