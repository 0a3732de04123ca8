"""Makes every one-step edit to the markers around a format's reasoning and answer, and judges the result."""

import re
from enum import Enum
from random import Random

from sidecar.formats import Parser, Start
from tests.formats.slips import TOOLS, Slip, misspelt
from tests.formats.support import CATALOG, parse, reply_of, syntax_of

THOUGHT, ANSWER = "Two and two.", "It is four."
_MARKER = re.compile(r"<[^<>\n]+>|\[/?[A-Z_ ]+\]|◁[^▷]+▷")
FORMATS = [name for name, entry in sorted(CATALOG.formats.items()) if entry.reasoning]


class Verdict(Enum):
    MENDED = "read as it was meant"
    SECOND_TRY = "no answer, which gets a second try"
    UNOPENED = "nothing opens the thought, so it reads as the first of two blocks of the answer, with no markup"
    REPORTED = "markup or reasoning in the answer, and the parser says so"
    WRONG = "markup or reasoning in an answer that looks sound, or a part of the answer lost"


def _valid(name):
    """Each way to write a thought and an answer, and where the output then starts."""
    syntax = syntax_of(name)
    reasoning, answer = syntax.reasoning, syntax.answer
    block = f"{answer.joiner}{answer.openers[0].render()}{ANSWER}{answer.closers[0]}{answer.end}" if answer else ANSWER
    yield f"{reasoning.opener}{THOUGHT}{reasoning.closer}{block}", Start.BEFORE
    if reasoning.reasoning_starts == "prompt":
        yield f"{THOUGHT}{reasoning.closer}{block}", Start.INSIDE


def _edits(valid, empty_block, chance):
    markers = list(_MARKER.finditer(valid))
    for marker in markers:
        before, after = valid[: marker.start()], valid[marker.end() :]
        yield "drop", before + after
        yield "double", before + marker[0] * 2 + after
        yield "misspell", before + misspelt(marker[0], chance) + after
        if others := sorted({other[0] for other in markers} - {marker[0]}):
            yield "replace", before + chance.choice(others) + after
    yield "add an empty block", empty_block + valid


def slips(name, seed=0):
    reasoning, chance = syntax_of(name).reasoning, Random(f"{name} {seed}")
    for valid, start in _valid(name):
        sound = parse(name, valid, start, TOOLS)
        assert (sound.reasoning, sound.content) == (THOUGHT, ANSWER), (name, valid)
        for edit, text in _edits(valid, reasoning.opener + reasoning.closer, chance):
            yield Slip(edit, text, start, ANSWER, [])


def read(name, slip, piece=None):
    parser = Parser(syntax_of(name), slip.start, TOOLS)
    size = piece or len(slip.text)
    events = [event for at in range(0, len(slip.text), size) for event in parser.feed(slip.text[at : at + size])]
    events += parser.finish(cut=False)
    return reply_of(events), parser.has_stray_marker or parser.malformed


def judge(name, slip):
    reply, is_reported = read(name, slip)
    content = reply.content.strip()
    if reply.calls:
        return Verdict.WRONG
    if is_reported:
        return Verdict.REPORTED if ANSWER in content else Verdict.WRONG
    if not content:
        return Verdict.SECOND_TRY if THOUGHT in reply.reasoning else Verdict.WRONG
    if content == ANSWER and THOUGHT in reply.reasoning:
        return Verdict.MENDED
    is_in_two_blocks = syntax_of(name).answer and content == THOUGHT + ANSWER
    return Verdict.UNOPENED if is_in_two_blocks else Verdict.WRONG
