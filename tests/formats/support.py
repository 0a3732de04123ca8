"""Drives a parser, and sums up its events so that how the text was split cannot matter."""

import json
from dataclasses import dataclass, field
from functools import cache, cached_property

from sidecar.engines import assumed_engine
from sidecar.formats import Call, CallArguments, CallStart, Catalog, Content, Parser, Reasoning, Start, Tool
from sidecar.planner import CHAT, plan_request
from sidecar.rules import parse_rules
from tests.formats.replay import request_for

CATALOG = Catalog.builtin()
RULES = parse_rules({})
XGRAMMAR_NAMES = {
    "deepseek_r1": "deepseek_r1",
    "deepseek_v31": "deepseek_v3_1",
    "deepseek_v32": "deepseek_v3_2",
    "deepseek_v4": "deepseek_v4",
    "deepseek_v41": "deepseek_v4_1",
    "gemma4": "gemma_4",
    "glm47": "glm_4_7",
    "harmony": "harmony",
    "hermes": "qwen_3",
    "kimi_k2": "kimi",
    "kimi_k3": "kimi_k3",
    "llama3_json": "llama",
    "minimax_m2": "minimax",
    "minimax_m3": "minimax_m3",
    "qwen3_coder": "qwen_3_5",
}
WEATHER = Tool("get_weather", {"type": "object", "properties": {"city": {"type": "string"}}})


def syntax_of(name, catalog=CATALOG):
    entry = catalog.formats[name]
    return catalog.syntax(entry.reasoning, entry.calls)


def wiring_of(model):
    return {key: getattr(ruled.value, "name", ruled.value) for key, ruled in RULES.scope(model).options.items()}


@cache
def setup_for(model, thinking=None, after_tool=False):
    """The syntax of a model under the built-in rules, and where its output starts, as the planner has them."""
    tools = [{"type": "function", "function": {"name": WEATHER.name, "parameters": WEATHER.parameters}}]
    body = json.dumps(request_for(model, tools, thinking, after_tool)).encode()
    parse_options = plan_request(CHAT, body, RULES, assumed_engine("sglang", [])).parse_options
    return parse_options.syntax, parse_options.start


def tools_of(listed):
    return [Tool(tool["function"]["name"], tool["function"].get("parameters")) for tool in listed]


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    written: list = field(default_factory=list)  # each call's name and JSON text
    cut_off: bool = False
    malformed: bool = False
    overflowed: bool = False
    mended: set = field(default_factory=set)

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.written]


def parse(syntax, pieces, start=Start.AFTER, tools=(WEATHER,), cut=False, **options):
    """`syntax` may be a format's name, and `pieces` one text."""
    parser = Parser(syntax_of(syntax) if isinstance(syntax, str) else syntax, start, tools, **options)
    events = [event for piece in ([pieces] if isinstance(pieces, str) else pieces) for event in parser.feed(piece)]
    events += parser.finish(cut)
    assert parser.held() == ""
    reply = reply_of(events)
    assert parser.calls == len(reply.written)
    reply.cut_off, reply.malformed = parser.cut_off, parser.malformed
    reply.overflowed, reply.mended = parser.overflowed, parser.mended
    return reply


def reply_of(events):
    written = []
    for event in events:
        if isinstance(event, Call | CallStart):
            written.append((event.name, [getattr(event, "arguments", "")]))
        elif isinstance(event, CallArguments):
            written[-1][1].append(event.text)
    return Reply(
        reasoning="".join(event.text for event in events if isinstance(event, Reasoning)),
        content="".join(event.text for event in events if isinstance(event, Content)),
        written=[(name, "".join(parts)) for name, parts in written],
    )


class _ToolWithOneView(Tool):
    """A schema with a `$ref` is otherwise read anew for each reply, and here one reply is parsed hundreds of times."""

    _view = cached_property(Tool.schema)

    def schema(self):
        return self._view


def parse_any_split(syntax, text, start=Start.AFTER, tools=(WEATHER,), **options):
    """The reply, which must be the same whole, by character and split in two at any point."""
    whole = parse(syntax, text, start, tools, **options)
    assert parse(syntax, list(text), start, tools, **options) == whole
    tools = tools and [_ToolWithOneView(tool.name, tool.parameters) for tool in tools]
    for at in range(1, len(text)):
        assert parse(syntax, [text[:at], text[at:]], start, tools, **options) == whole, at
    return whole
