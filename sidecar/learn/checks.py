"""Whether a format reads the outputs back, and whether its tag accepts them."""

import json
from collections.abc import Iterable, Sequence

from sidecar.formats import Call, Content, Enforcement, Event, Parser, Reasoning, Start, Syntax, Tool, text_of
from sidecar.formats.tags import Node, answer_tag, any_text, calls_tag, with_reasoning
from sidecar.learn.markup import ends_with
from sidecar.learn.matching import accepts
from sidecar.learn.outputs import RenderedOutput
from sidecar.learn.turns import FIRST_TOOL, PARAMETERS, SECOND_TOOL, TEXT_AND_CALL
from sidecar.schema.relax import relax

_TOOLS = [Tool(name, PARAMETERS) for name in (FIRST_TOOL, SECOND_TOOL)]
_PLAIN_PARAMETERS = relax(PARAMETERS, strict=False, is_object=True).schema


def reads_back(syntax: Syntax, prompt: str, outputs: Sequence[RenderedOutput]) -> bool:
    """Whether each output comes back exactly. A mend must neither be needed for that, nor spoil it."""
    # Most formats fail at the first call, and so never build the patterns of their mends.
    return all(_reads(syntax, prompt, output, mends) for mends in (False, True) for output in outputs)


def tag_accepts(syntax: Syntax, prompt: str, outputs: Iterable[RenderedOutput]) -> bool:
    """Whether the tags for an answer and for a required call let the model write as its template does."""
    for output in outputs:
        if output.turn is TEXT_AND_CALL:
            continue  # a required call has no text beside it
        text, start = output.text, _start(syntax, prompt, output)
        if not output.thought:
            text, start = _without_empty_block(syntax, text), Start.AFTER
        tag = with_reasoning(syntax, _after_reasoning(syntax, output), start, optional=False, budget=None)
        if not accepts(tag, text) and not accepts(tag, text.lstrip()):
            return False
    return True


def _reads(syntax: Syntax, prompt: str, output: RenderedOutput, mends: bool) -> bool:
    parser = Parser(syntax, _start(syntax, prompt, output), _TOOLS, mends=mends)
    events = parser.feed(output.text) + parser.finish(cut=False)
    calls = [(event.name, json.loads(event.arguments)) for event in events if isinstance(event, Call)]
    if json.dumps(calls, sort_keys=True) != json.dumps(output.calls, sort_keys=True):  # in which 1 is not true
        return False
    texts = _joined(events, Reasoning), _joined(events, Content)
    # Some templates take the text beside a call for reasoning.
    may_be_thought = output.turn is TEXT_AND_CALL and not output.thought
    return texts == (output.thought, output.answer) or (may_be_thought and texts == (output.answer, ""))


def _joined(events: list[Event], kind: type[Reasoning] | type[Content]) -> str:
    return text_of(events, kind).strip()


def _start(syntax: Syntax, prompt: str, output: RenderedOutput) -> Start:
    if syntax.reasoning and output.thought and ends_with(prompt, syntax.reasoning.opener):
        return Start.INSIDE
    return Start.BEFORE


def _without_empty_block(syntax: Syntax, text: str) -> str:
    if syntax.reasoning is None:
        return text
    inside = text.lstrip().removeprefix(syntax.reasoning.opener.strip()).lstrip()
    if inside.startswith(syntax.reasoning.closer):
        return inside.removeprefix(syntax.reasoning.closer)
    return text


def _after_reasoning(syntax: Syntax, output: RenderedOutput) -> Node:
    if not output.calls:
        return answer_tag(syntax, any_text())
    tools = [Tool(tool.name, _PLAIN_PARAMETERS, Enforcement.ANY_ORDER) for tool in _TOOLS]
    return calls_tag(syntax, tools, required=True, parallel=True)
