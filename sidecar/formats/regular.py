"""Reads a finished reply in one step, if it is regular: written just as the format's first layout has it, with no slip.

Most replies are. Any other is left to the Parser, and a property test holds the two equal.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from sidecar.formats.codecs.json_text import end_of_value
from sidecar.formats.events import Call, Content, Event, Reasoning
from sidecar.formats.mends.arguments import mended_arguments
from sidecar.formats.model import CallFormat, Codec, Start, Tool
from sidecar.formats.syntax import Syntax
from sidecar.formats.tape import WHITESPACE, Mismatch
from sidecar.formats.template import Field
from sidecar.formats.whitespace import trimmed

_GAP = f"[{WHITESPACE}]{{0,16}}"
_NAME = r"(\w[\w-]{0,127}+)"
_INDEX = "[0-9]{1,9}"


class _Run:
    """The markup around the JSON arguments of a run of calls. The first two patterns capture the next call's name."""

    def __init__(self, opening: str, head: str, tail: str, separator: str, closing: str) -> None:
        self.first = re.compile(f"{opening}{head}{_GAP}(?={{)").match
        self.next = re.compile(f"{tail}{separator}{head}{_GAP}(?={{)").match
        self.last = re.compile(f"{tail}{closing}{_GAP}").fullmatch


def read_regular(
    text: str, syntax: Syntax, start: Start, tools: Sequence[Tool] | None, first_index: int, *, mends: bool
) -> list[Event] | None:
    """What a Parser makes of a text that was not cut. None unless it is regular, and has an answer or a call."""
    if syntax.answer is not None:
        return None
    parses_calls = tools is not None and syntax.calls is not None
    thought, rest = _split_reasoning(text, syntax, start, parses_calls)
    if thought is None:
        return None
    follows_prompts_closer = syntax.reasoning is not None and syntax.reasoning.newline_after_prompt
    after_marker = len(rest) < len(text) or follows_prompts_closer
    markup = syntax.text_stops(parses_calls, mends).whole(rest)
    written = rest if markup is None else rest[: markup.start()]
    answer = trimmed(written, after_marker=after_marker, before_marker=markup is not None)
    if answer is None or syntax.may_begin_markup(answer.lstrip(WHITESPACE)[:1]):
        return None

    events: list[Event] = [Reasoning(thought)] if thought else []
    if answer:
        events.append(Content(answer))
    if markup is None:
        return events if answer else None
    if tools is None or syntax.calls is None:
        return None
    calls = _read_calls(rest, markup.start(), syntax.calls, tools, first_index)
    return None if calls is None else [*events, *calls]


def _split_reasoning(text: str, syntax: Syntax, start: Start, parses_calls: bool) -> tuple[str | None, str]:
    """The reasoning, which is None unless it is one closed block with no markup in it, and the text after that."""
    reasoning = syntax.reasoning
    if reasoning is None:
        return "", text
    opener = reasoning.opener.strip()
    if start is Start.BEFORE and text.startswith(opener):
        text = text[len(opener) :]
    elif start is not Start.INSIDE:
        return "", text
    closer = syntax.reasoning_stops[parses_calls].whole(text)
    if closer is None or closer.group() not in reasoning.closers or opener in text[: closer.end()]:
        return None, text
    return trimmed(text[: closer.start()], after_marker=True, before_marker=True), text[closer.end() :]


def _read_calls(text: str, start: int, form: CallFormat, tools: Sequence[Tool], first_index: int) -> list[Call] | None:
    """None unless one run of calls goes from `start` to the end of the text."""
    run = _run_of(form)
    if run is None:
        return None
    offered = {tool.name: tool for tool in tools}
    calls: list[Call] = []
    head = run.first(text, start)
    while head is not None:
        tool, end = offered.get(head[1]), end_of_value(text, head.end())
        if tool is None or end is None or _needs_mending(arguments := text[head.end() : end], tool):
            return None
        calls.append(Call(form.new_id(tool.name, first_index + len(calls)), tool.name, arguments))
        if run.last(text, end):
            return calls
        head = run.next(text, end)
    return None


def _needs_mending(arguments: str, tool: Tool) -> bool:
    mends: set[str] = set()
    try:
        return mended_arguments(arguments, tool.name, tool.schema(), mends) != arguments or bool(mends)
    except Mismatch:
        return True


@lru_cache(maxsize=64)
def _run_of(calls: CallFormat) -> _Run | None:
    """None for a format whose calls have no marker, or whose arguments are not JSON."""
    layout = calls.layouts[0]
    form = layout.forms[0]
    if layout.unmarked or layout.at_start or layout.after_text:
        return None
    fields, tail = form.head.fields, _pattern(form.tail.tokens)
    if form.codec is Codec.JSON and fields == ("name",):
        head = _pattern(form.head.steps, _NAME)
    elif form.codec is Codec.JSON and fields == ("id",) and calls.id_template and "name" in calls.id_template.fields:
        written_id = re.escape(calls.id_template.render(name="\0", index="\1"))
        head = _pattern(form.head.steps, written_id.replace("\0", _NAME).replace("\1", _INDEX))
    elif form.codec is Codec.OBJECT and not fields:
        name_member = ("{", f'"{calls.name_key}"', ":", Field("name"), ",")
        head = _pattern((*form.head.steps, *name_member, f'"{calls.argument_keys[0]}"', ":"), f'"{_NAME}"')
        tail = _pattern(("}", *form.tail.tokens))
    else:
        return None
    if not layout.opening.steps:  # each call is a run of its own
        return _Run("", head, tail, "", "")
    opening, closing = _pattern(layout.opening.tokens), _pattern(layout.closing.tokens)
    return _Run(opening, head, tail, _pattern(layout.separator.tokens), closing)


def _pattern(steps: Iterable[str | Field], for_field: str = "") -> str:
    return "".join(_GAP + (re.escape(step) if isinstance(step, str) else for_field) for step in steps)
