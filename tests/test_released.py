"""What the first release offered to programs still works as it did."""

import importlib
import inspect
import json

import pytest

from sidecar.response import Rewriter, error_body, rewriter_for
from tests.request.planning import CALL, PARSING, TOOLS, plan
from tests.response.wire import DONE, chunk, events, read, stream, whole

OSLO = ("functions.get_weather:0", "get_weather", '{"city": "Oslo"}')
THOUGHT = {"reasoning_content": "Hm."}

# Each released name, with the parameters of one that can be called, in their order. `*` begins those taken by keyword.
RELEASED = {
    "sidecar.doctor": {
        "Examination": "engine profile seen_format rows findings",
        "Replay": "subject request trip truth verdict",
        "Subject": "client engine rules model default_thinking",
        "examine": "subject max_tokens progress",
        "replay": "subject request",
    },
    "sidecar.engines": {
        "KINDS": "",
        "THINKING_KWARGS": "",
        "VLLM": (
            "version roots context_length parses_reasoning parses_tools reasoning_parser tool_parser gate "
            "takes_tags first_token_in own_thinking_default template_defaults prompts endings tools_in_kwargs "
        ),
        "Engine": (
            "version roots context_length parses_reasoning parses_tools reasoning_parser tool_parser gate "
            "takes_tags first_token_in own_thinking_default template_defaults prompts endings "
        ),
        "SGLang": (
            "version roots context_length parses_reasoning parses_tools reasoning_parser tool_parser gate "
            "takes_tags first_token_in own_thinking_default template_defaults prompts endings strict_thinking "
        ),
        "assumed_engine": "kind has",
    },
    "sidecar.formats": {
        "Call": "id name arguments",
        "CallArguments": "text",
        "CallFormat": (
            "name names aliases framing layouts pair quote name_key argument_keys escapes id_template id_length "
            "tag engine_owns_tag "
        ),
        "CallStart": "id name",
        "Catalog": "",
        "Content": "text",
        "Event": "",
        "Format": "name reasoning calls sample prompt_marks",
        "Parser": "syntax start tools * first_index incremental max_held",
        "PromptSwitch": "role on off",
        "Reasoning": "text",
        "ReasoningFormat": (
            "name names aliases framing opener closer other_closers reopens newline_after_prompt native_thinking "
            "native_by_engine reasoning_starts starts_after_tool thinking_switch prompt_switch effort_kwarg "
            "efforts "
        ),
        "Start": "",
        "Syntax": "reasoning calls",
        "Tool": "name parameters",
        "after_gate": "syntax rest",
        "answer_tag": "syntax constraint",
        "calls_tag": "syntax tools * required parallel",
        "with_reasoning": "syntax rest start * optional budget",
        "without_reasoning": "syntax tag",
    },
    "sidecar.repair": {
        "Counts": "mended already_split no_markers unclear no_assistant_turn unreadable reasoning calls",
        "Mender": "splitter field reasoning_fields tools",
        "Splitter": "syntax reasoning_starts",
        "repair_file": "source output mender report progress",
    },
    "sidecar.request": {
        "CHAT": "",
        "PLANNED_ROUTES": "",
        "Decision": "value why overruled",
        "Plan": (
            "route body stream model_label decisions unmet notes alias reading strays encoded_tag prelude retry "
            "supplied_length "
        ),
        "Reading": (
            "syntax start tools first_index choices reasoning_field incremental needs_call call_array "
            "engine_parses_reasoning engine_parses_calls stops "
        ),
        "describe_format": "rules engine",
        "parsers_for": "model rules",
        "plan_request": "route body rules engine default_thinking",
        "unmet_rules": "rules engine",
    },
    "sidecar.response": {
        "Rewriter": "",
        "error_body": "message status param",
        "list_models": "body rules",
        "rewriter_for": "plan status event_stream max_held",
    },
    "sidecar.rules": {
        "EFFORTS": "",
        "Alias": "name target place",
        "ParserChoice": "name in_sidecar",
        "Policy": "default force limit",
        "RuleSet": "digest files catalog aliases exposed tests own builtin",
        "Ruled": "value origin builtin overruled",
        "Scope": "blocks",
        "parse_rules": "files catalog format_texts",
    },
    "sidecar.server": {
        "Settings": "upstream host port rules default_thinking engine api_key max_body max_held drain_timeout",
        "Sidecar": "settings rules listener shared",
        "running": "settings",
    },
}


def parameters(function):
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


@pytest.mark.parametrize(("module", "name"), [(module, name) for module in RELEASED for name in RELEASED[module]])
def test_a_name_is_exported_and_takes_its_arguments(module, name):
    package = importlib.import_module(module)
    assert name in package.__all__
    offered = getattr(package, name)
    positional, _, by_keyword = (part.split() for part in RELEASED[module][name].partition("*"))
    if positional or by_keyword:
        assert [each.name for each in parameters(offered)][: len(positional)] == positional
        inspect.signature(offered).bind(*positional, **dict.fromkeys(by_keyword))


@pytest.mark.parametrize("shape", [whole, stream])
def test_a_rewriter_parses_and_asks_for_a_second_try(shape):
    rewriter = rewriter_for(plan(on=PARSING, tools=TOOLS, tool_choice="required"), 200, shape is stream)
    data = rewriter.feed(shape(THOUGHT)) + rewriter.end()
    assert isinstance(rewriter, Rewriter)
    assert json.loads(rewriter.retry)["chat_template_kwargs"]["thinking"] is False
    rewriter.resume()
    data += rewriter.feed(shape(CALL)) + rewriter.end()
    assert read(data) == ("Hm.", "", [OSLO], "tool_calls")
    assert (rewriter.retry, rewriter.outcome, rewriter.notes) == (None, "markup_recovered", {"retried"})


@pytest.mark.parametrize("shape", [whole, stream])
def test_a_rewriter_gives_the_second_try_up(shape):
    rewriter = rewriter_for(plan(on=PARSING, tools=TOOLS, tool_choice="required"), 200, shape is stream)
    data = rewriter.feed(shape(THOUGHT)) + rewriter.end() + rewriter.give_up()
    assert read(data) == ("Hm.", "", [], "stop")
    assert (rewriter.faults, rewriter.notes) == ({"required_call_missing"}, {"retried", "retry_failed"})


def test_a_rewriter_ends_a_broken_stream():
    rewriter = rewriter_for(plan(stream=True), 200, True)
    data = rewriter.feed(chunk({"content": "a</thi"})) + rewriter.broken("gone")
    assert (read(data)[0], events(data)[-1], data.endswith(DONE)) == (
        "a</thi",
        json.loads(error_body("gone", 502)),
        True,
    )
    assert (rewriter.stopped, rewriter.outcome) == (True, "engine_error")


def test_a_rewriter_passes_an_error():
    rewriter = rewriter_for(plan(), 400, False)
    data = rewriter.feed(b'{"message": "no"}') + rewriter.end()
    assert (json.loads(data)["error"], rewriter.outcome) == ({"message": "no"}, "engine_error")
