"""A tool's way from a request to a tag, for any format."""

import json

from sidecar.formats.tags import calls_tag
from sidecar.planner.grammar.toolset import ToolSet
from tests.formats.grammar import accepts
from tests.formats.support import syntax_of
from tests.formats.wire import WRITERS

# One format for each way to write arguments.
NOTATIONS = ("kimi_k2", "qwen3_coder", "glm47", "deepseek_v32", "kimi_k3", "minimax_m3", "pythonic", "gemma4")
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def an_object(required=(), /, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def holding(value):
    return an_object(["v"], v=value)


def toolset(schema, strict=None):
    function = {"name": "f", "parameters": schema, "strict": strict}
    return ToolSet(json.dumps([{"type": "function", "function": function}]).encode())


def tag_for(name, schema, strict=None, exact=False, undeclared_keys=False, read_by=None):
    tools = toolset(schema, strict).for_grammar(("f",), False, exact, undeclared_keys)
    return calls_tag(syntax_of(name), tools, required=True, parallel=False, read_by=read_by)


def takes(name, schema, arguments, **options):
    return accepts(tag_for(name, schema, **options), WRITERS[name]([("f", arguments)]))


def broken(schema, arguments, strict=True):
    check = toolset(schema, strict).argument_check(("f",), False)
    return check and check("f", json.dumps(arguments))
