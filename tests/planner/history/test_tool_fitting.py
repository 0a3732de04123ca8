"""The prompt shows what a tool takes, also where the template does not follow a `$ref`."""

import asyncio
import json
from functools import cache

import pytest

from sidecar.engines import probe_histories
from sidecar.planner.history.tools import with_references_in_place
from tests.planner.planning import QWEN, engine, plan, sent, tool

ADDRESS = {"type": "object", "properties": {"street": {"type": "string"}}, "required": ["street"]}
TO_ADDRESS = {"$ref": "#/$defs/Address"}


def holding(**properties):
    return {"type": "object", "properties": properties}


LETTER = holding(to=TO_ADDRESS) | {"$defs": {"Address": ADDRESS}}


def fields(schema):
    return {name: fields(inner) for name, inner in schema.get("properties", {}).items()}


def describing(function):
    """Walks the properties, and needs every member."""
    return function["description"] + json.dumps(fields(function["parameters"]))


@cache
def serving(show):
    async def render(chat):
        try:
            return "".join(show(each["function"]) for each in chat.get("tools", ())) + json.dumps(chat["messages"])
        except KeyError:
            return None

    return engine(histories=asyncio.run(probe_histories(render)))


def test_fields_behind_a_reference_are_written_in_place_and_the_grammar_stays_the_same():
    members = {"model": QWEN, "tools": [tool(parameters=LETTER, description="Send")], "tool_choice": "required"}
    planned = plan(on=serving(describing), **members)
    fitted, untouched = json.loads(planned.body), sent(on=serving(json.dumps), **members)
    assert fitted["tools"][0]["function"]["parameters"] == holding(to=ADDRESS)
    assert planned.notes == ("tools_fitted",)
    assert untouched["tools"] == members["tools"]
    assert fitted["response_format"] == untouched["response_format"]


def test_a_missing_description_and_missing_parameters_are_given_only_where_the_template_needs_them():
    bare = [{"type": "function", "function": {"name": "now"}}]
    assert sent(on=serving(describing), model=QWEN, tools=bare)["tools"] == [tool("now", holding(), description="")]
    assert sent(on=serving(json.dumps), model=QWEN, tools=bare)["tools"] == bare
    assert sent("fit_history off", serving(describing), model=QWEN, tools=bare)["tools"] == bare


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (TO_ADDRESS | {"description": "Where"}, ADDRESS | {"description": "Where"}),
        ({"allOf": [TO_ADDRESS], "description": "Where"}, ADDRESS | {"description": "Where"}),
        ({"type": "array", "items": TO_ADDRESS}, {"type": "array", "items": ADDRESS}),
        ({"anyOf": [TO_ADDRESS, {"type": "null"}]}, {"anyOf": [ADDRESS, {"type": "null"}]}),
        ({"$ref": "#/$defs/Alias"}, ADDRESS),
    ],
)
def test_a_reference_is_followed_wherever_it_stands(given, wanted):
    schema = holding(to=given) | {"$defs": {"Address": ADDRESS, "Alias": TO_ADDRESS}}
    assert with_references_in_place(schema) == holding(to=wanted)


@pytest.mark.parametrize("given", [TO_ADDRESS | {"required": ["city"]}, {"$ref": "#/$defs/Gone"}, {"$ref": 1}])
def test_a_reference_that_cannot_be_written_out_stays(given):
    schema = holding(to=given) | {"$defs": {"Address": ADDRESS}}
    assert with_references_in_place(schema) == schema


def test_a_recursive_schema_is_shown_once():
    node = {"$ref": "#/$defs/Node"}
    definitions = {"$defs": {"Node": holding(next=node)}}
    wanted = holding(head=holding(next=node | {"type": "object"}))
    assert with_references_in_place(holding(head=node) | definitions) == wanted | definitions


def test_a_schema_that_doubles_at_each_level_grows_in_proportion_and_from_the_top():
    levels = {str(at): holding(**{key: {"$ref": f"#/$defs/{at + 1}"} for key in "ab"}) for at in range(40)}
    schema = holding(first={"$ref": "#/$defs/0"}, last=TO_ADDRESS) | {"$defs": levels | {"Address": ADDRESS}}
    fitted = with_references_in_place(schema)
    assert len(json.dumps(fitted)) < 12 * len(json.dumps(schema))
    assert fitted["properties"]["last"] == ADDRESS
