"""Derives a `[calls]` table. With the arguments masked, the two renderings are

    one call:   opening head ARGUMENTS tail closing
    two calls:  opening head ARGUMENTS tail separator head ARGUMENTS tail closing

so what lies between two calls' arguments tells a call's own markers from those of the section around them.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sidecar.jsonio import Json
from sidecar.learn import markup
from sidecar.learn.arguments import ArgumentSyntax, notations
from sidecar.learn.frame import Frame, after_reasoning
from sidecar.learn.outputs import RenderedOutput
from sidecar.learn.turns import AWKWARD_CALL, CALL, NAMING_ID, TWO_CALLS, CallId, SampleTurn, naming_id

_FIELD = re.compile(r"\{[a-z_]+\}")
_NUMBER = re.compile(r"\b[0-9]+\b")


class _CallMarkup(NamedTuple):
    opening: str
    head: str
    tail: str
    separator: str
    closing: str


def call_tables(outputs: Mapping[SampleTurn, RenderedOutput], frame: Frame, call_id: CallId) -> Iterator[Json]:
    """Candidates, the likeliest first. Only reading the outputs back shows whether one is right."""
    for notation in notations(outputs[CALL].text, CALL.calls[0]):
        one = _masked(outputs[CALL], notation, frame, call_id)
        if one is None:
            continue
        two = None
        if TWO_CALLS in outputs and len(outputs[TWO_CALLS].calls) == 2:
            two = _masked(outputs[TWO_CALLS], notation, frame, call_id)
        for layout in _layouts(one, two):
            table = _table(layout, notation, frame)
            if call_id is naming_id:
                table["id"] = NAMING_ID
            table |= notation.habits(outputs[AWKWARD_CALL].text)
            yield table
            if table.get("unmarked"):
                yield table | {"after_text": True}


def _masked(output: RenderedOutput, notation: ArgumentSyntax, frame: Frame, call_id: CallId) -> list[str] | None:
    """The markup before, between and after the calls' arguments, with fields for what differs from call to call."""
    text = _only_calls(output.text, frame)
    for index, call in enumerate(output.calls):
        masked = notation.mask(text, call)
        if masked is None:
            return None
        text = masked.replace(call_id(call.name, index), "{id}").replace(call.name, "{name}")
    parts = text.split(f"{{{notation.field_name}}}")
    if len(parts) == 3:
        parts[:2] = _with_index(parts[0], parts[1])
    return parts


def _only_calls(text: str, frame: Frame) -> str:
    text = after_reasoning(text, frame)
    if frame.answer_always:
        for marker in (frame.answer_openers[0], frame.answer_closers[0], frame.joiner):
            text = text.removeprefix(marker).lstrip()
    for marker in (frame.answer_end, *frame.answer_closers):
        text = text.removesuffix(marker).rstrip()
    return text


def _with_index(before_first: str, before_second: str) -> tuple[str, str]:
    """A number that has gone up by one in the second call's head counts the calls."""
    first, second = markup.pieces(before_first), markup.pieces(before_second)
    for back in range(1, min(len(first), len(second)) + 1):
        one, other = first[-back], second[-back]
        if one == other:
            continue
        if not (_NUMBER.fullmatch(one) and _NUMBER.fullmatch(other)):
            break
        first[-back] = second[-back] = "{index}"
    return "".join(first), "".join(second)


def _layouts(one: list[str], two: list[str] | None) -> Iterator[_CallMarkup]:
    if two is None:  # the template renders no second call
        before, after = one
        if before.rstrip().endswith("[") and after.lstrip().startswith("]"):
            yield _CallMarkup(before, "", "", ", ", after)
        yield _CallMarkup("", before, after, "", "")
        return

    before, between, after = two
    cuts = []
    for rest, head in markup.splits(between):
        if before.endswith(head) and not head[:1].isspace() and not _FIELD.search(rest):
            cuts.append((rest, head))
    cuts.sort(key=lambda cut: (not markup.is_clean_cut(*cut), -len(cut[1])))
    for rest, head in cuts:
        tails = [(tail, separator) for tail, separator in markup.splits(rest) if after.startswith(tail)]
        tails.sort(key=lambda cut: (not markup.is_clean_cut(*cut), -len(cut[0])))
        for tail in list(dict.fromkeys(tail.rstrip() for tail, _ in tails))[:2]:
            yield _CallMarkup(before.removesuffix(head), head, tail, rest.removeprefix(tail), after.removeprefix(tail))


def _table(layout: _CallMarkup, notation: ArgumentSyntax, frame: Frame) -> Json:
    table: Json = {}
    if layout.opening or layout.closing:
        table["section"] = _with_room(layout.opening, "{calls}", layout.closing)
    table["call"] = f"{layout.head}{{{notation.field_name}}}{layout.tail}"
    if layout.separator:
        table["separator"] = layout.separator
    start = _FIELD.split(layout.opening + layout.head)[0]
    has_marker = markup.has_marker(start)
    if frame.joiner and not has_marker:
        table["at_start"] = True  # a word or a name, which an answer may hold too
    elif not has_marker and not re.search(r"\w", start):
        table["unmarked"] = True
    return table | notation.keys


def _with_room(opening: str, calls: str, closing: str) -> str:
    """Models differ from their templates on the whitespace between a marker and the bracket of a list."""
    opening = re.sub(r"(?<=\S) ?\[(\s*)\Z", r"{space}[\1", opening)
    closing = re.sub(r"\A(\s*)\] ?(?=\S)", r"\1]{space}", closing) if "{space}[" in opening else closing
    return opening + calls + closing
