"""Makes every one-step edit to the markup of a format's calls, and judges what the parser makes of the result."""

import json
import re
from dataclasses import dataclass
from enum import Enum
from random import Random

from sidecar.formats import BadCall, Codec, Parser, Start, Tool
from tests.formats.support import CATALOG, reply_of, syntax_of
from tests.formats.wire import schema_for

CALLS = [("find_book", {"title": "Emma", "limit": 3}), ("save_note", {"body": "Read it."})]
TOOLS = [Tool(name, schema_for(arguments) | {"required": [*arguments][:1]}) for name, arguments in CALLS]
_MARKER = re.compile(r"(?:\]<\]minimax\[>\[)?<[^<>\n]+>|\[/?[A-Z_]+\]")
_PAYLOAD = re.compile("find_book|save_note|title|limit|body")
_VALUE_OR_NAME = re.compile(r"\s*(Emma|3|Read it\.|find_book|save_note|title|limit|body|functions\.|call_)")
FORMATS = [name for name, entry in sorted(CATALOG.formats.items()) if entry.calls]


class Verdict(Enum):
    MENDED = "read as it was meant"
    SECOND_TRY = "a bad call that names its tool, and so gets a second try"
    REPORTED = "a bad call that names no tool"
    WRONG = "a different call, or markup in a reply that looks sound"


@dataclass(frozen=True)
class Slip:
    edit: str
    text: str
    start: Start
    content: str
    calls: list


def written(calls, arguments_by_tool):
    """Calls in the format's first layout that has a marker."""
    layout = next((each for each in calls.layouts if not each.unmarked), calls.layouts[0])
    form = layout.forms[0]
    texts = []
    for index, (name, arguments) in enumerate(arguments_by_tool):
        call_id = calls.new_id(name, index) if calls.id_template else f"call_{index}"
        head = form.head.render(name=name, id=call_id, index=str(index + 1))
        texts.append(head + _arguments(calls, form, name, arguments) + form.tail.render())
    return layout.opening.render() + layout.separator.render().join(texts) + layout.closing.render()


def _arguments(calls, form, name, arguments):
    match form.codec:
        case Codec.JSON:
            return json.dumps(arguments)
        case Codec.OBJECT:
            return json.dumps({calls.name_key: name, calls.argument_keys[0]: arguments})
        case Codec.PYTHON:
            return ", ".join(f"{key}={value!r}" for key, value in arguments.items())
        case Codec.LITERAL:
            members = (f"{key}:{json.dumps(value)}".replace('"', calls.quote) for key, value in arguments.items())
            return "{" + ",".join(members) + "}"
    pair, pairs = calls.pair, []
    for key, value in arguments.items():
        kind = pair.string_type if isinstance(value, str) else pair.json_type or "number"
        pairs.append(pair.head.render(key=key, type=kind) + str(value) + pair.tail.render(key=key))
    return ("\n" if form.tail.source.startswith("\n") else "").join(pairs)


def _lead(name):
    """What the format's sample has before its call, and where the output then starts."""
    entry, syntax = CATALOG.formats[name], syntax_of(name)
    sample, joiner = entry.sample, syntax.answer.joiner if syntax.answer else ""
    if joiner and joiner in sample:
        end = sample.rindex(joiner) + len(joiner)
    else:
        end = min((sample.index(opener) for opener in syntax.call_openers if opener in sample), default=0)
    is_opened = entry.reasoning and entry.reasoning.opener.strip() not in sample
    return sample[:end], Start.INSIDE if is_opened else Start.BEFORE


def misspelt(marker, chance):
    """Without one letter of its first word, or with that letter twice."""
    word = re.search(r"[A-Za-z_▁]{3,}", re.sub("DSML|GCML|minimax(?=\\[)", lambda token: "·" * len(token[0]), marker))
    if word is None:
        return marker[:1] + marker[2:]
    at = chance.randrange(*word.span())
    return marker[:at] + marker[at] * chance.choice([0, 2]) + marker[at + 1 :]


def _edits(valid, empty_block, chance):
    markers = list(_MARKER.finditer(valid))
    bare = sorted({marker[0] for marker in markers if not _PAYLOAD.search(marker[0])})
    for marker in markers:
        before, after = valid[: marker.start()], valid[marker.end() :]
        if len(markers) > 1:  # with no marker left, a call after some text is an example
            yield "drop", before + after
        yield "double", before + marker[0] * 2 + after
        yield "misspell", before + misspelt(marker[0], chance) + after
        if others := [other for other in bare if other != marker[0]]:
            yield "replace", before + chance.choice(others) + after
        # What is added to a value, a name or a key is another one, and what is added to half a marker is two edits.
        is_in_literal = before.count("{") > before.count("}")
        if not (_VALUE_OR_NAME.match(after) or is_in_literal or after[:1].isalpha()):
            yield "add a closer", f"{before}{marker[0]}</end_of_call>{after}"
            yield "add a separator", before + marker[0] + chance.choice(",;") + after
    if empty_block:
        yield "add an empty block", empty_block + valid
        yield "add an empty block", valid + empty_block


def slips(name, seed=0):
    calls, chance = syntax_of(name).calls, Random(f"{name} {seed}")
    lead, start = _lead(name)
    layout = calls.layouts[0]
    opening, closing = layout.opening.render(), layout.closing.render()
    if not opening and not layout.at_start:
        markers = _MARKER.findall(written(calls, CALLS[:1]))
        opening, closing = markers[0], markers[-1] if layout.forms[0].tail.steps else ""
    empty_block = opening + closing if closing and not layout.unmarked and not _PAYLOAD.search(opening) else ""
    for meant in (CALLS[:1], CALLS):
        valid = written(calls, meant)
        sound = read(name, Slip("none", lead + valid, start, "", meant))[0]
        assert sound.calls == meant, (name, lead + valid)
        for edit, text in _edits(valid, empty_block, chance):
            yield Slip(edit, lead + text, start, sound.content, meant)


def read(name, slip, piece=None):
    parser = Parser(syntax_of(name), slip.start, TOOLS, marks_bad_calls=True)
    size = piece or len(slip.text)
    events = [event for at in range(0, len(slip.text), size) for event in parser.feed(slip.text[at : at + size])]
    events += parser.finish(cut=False)
    return reply_of(events), [event.name for event in events if isinstance(event, BadCall)]


def judge(name, slip):
    reply, bad_calls = read(name, slip)
    if any(call not in slip.calls for call in reply.calls):
        return Verdict.WRONG
    if not bad_calls:
        is_right = (reply.content, reply.calls) == (slip.content, slip.calls)
        return Verdict.MENDED if is_right else Verdict.WRONG
    return Verdict.SECOND_TRY if any(tool in dict(slip.calls) for tool in bad_calls) else Verdict.REPORTED
