"""Tells reasoning that has fallen into a loop from reasoning that merely repeats something.

A loop is the same characters again and again, up to the very end of the text, and it does not stop. So a table, a list
or code whose rows differ in anything is never one. A task can also ask for one sentence a hundred times, or for equal
rows, so a loop has to go on for longer than that.
"""

import re

_LONGEST_UNIT = 4096
_PROBE = 48  # characters at the end, whose earlier copies give the candidates for a unit's length
_MOST_CANDIDATES = 8
_ROUNDS_OF_A_LOOP = 128  # or as many as fit in the window
_PROSE_SPAN = 4096
_OTHER_SPAN = 8192

WINDOW = 4 * _LONGEST_UNIT
"""The characters at the end of a text that decide."""

_WORD = re.compile(r"[^\W\d_]")
_STRUCTURE = re.compile(r"[|{}\[\]<>=_\t]|\w\(|^\s*(?:[-*+•]|\d+[.)]) |^ {2}", re.MULTILINE)
_LEAST_LETTERS = 0.6  # of a unit of prose
_SHORTEST_PROSE = 5


def repeated_unit(tail: str) -> str | None:
    """What the end of this text is a loop of, if it is one."""
    if len(tail) < _PROSE_SPAN:
        return None
    probe, end = tail[-_PROBE:], len(tail) - 1
    for _ in range(_MOST_CANDIDATES):
        found = tail.rfind(probe, max(0, len(tail) - _LONGEST_UNIT - _PROBE), end)
        if found < 0:
            return None
        length = len(tail) - _PROBE - found
        if _repeats(tail, length, _PROSE_SPAN):
            is_loop = _repeats(tail, length, _OTHER_SPAN) or _is_prose(tail, length)
            return tail[-length:] if is_loop else None
        end = found + _PROBE - 1
    return None


def without_loop(text: str) -> str:
    """The text up to the end of its loop's first round. A model that is shown the rest tends to go on with it."""
    unit = repeated_unit(text[-WINDOW:])
    if unit is None:
        return text
    end = len(text)
    while text.endswith(unit, 0, end - len(unit)):
        end -= len(unit)
    return text[:end]


def _repeats(tail: str, length: int, least_span: int) -> bool:
    span = max(least_span, min(_ROUNDS_OF_A_LOOP * length, WINDOW))
    return span <= len(tail) and tail[-span:-length] == tail[length - span :]


def _is_prose(tail: str, length: int) -> bool:
    is_in_code_block = tail.count("```") % 2 == 1
    if length < _SHORTEST_PROSE or is_in_code_block:
        return False
    rounds = tail[-3 * length :]
    mostly_letters = len(_WORD.findall(rounds)) >= _LEAST_LETTERS * len(rounds)
    whole_lines = [line for line in rounds.split("\n")[1:-1] if line.strip()] or [rounds.strip()]
    structured = [line for line in whole_lines if _STRUCTURE.search(line)]
    return mostly_letters and len(structured) <= len(whole_lines) / 2
